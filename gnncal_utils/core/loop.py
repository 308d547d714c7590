from .networks import Weights as Weights  # moved
from .networks import minimise as minimise  # moved
