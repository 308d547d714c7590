from .networks import Noise as Noise  # moved
from .networks import dropout as dropout  # moved
from .numerics import generator as generator  # moved
from .numerics import seeded as seeded  # moved
