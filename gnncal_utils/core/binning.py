from .numerics import bin_of as bin_of  # moved
from .numerics import cluster as cluster  # moved
