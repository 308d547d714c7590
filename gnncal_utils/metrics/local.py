from .lce import GAMMAS as GAMMAS  # moved
from .lce import lce as lce  # moved
from .lce import lce_table as lce_table  # moved
from .lce import lce_test as lce_test  # moved
