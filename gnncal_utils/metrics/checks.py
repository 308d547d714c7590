from .verdict import BUDGET as BUDGET  # moved
from .verdict import LEAST_FOR_LOCAL as LEAST_FOR_LOCAL  # moved
from .verdict import Checker as Checker  # moved
from .verdict import Checks as Checks  # moved
from .verdict import run_checks as run_checks  # moved
