from .networks import GCN as GCN  # moved
from .networks import Features as Features  # moved
from .networks import Matrix as Matrix  # moved
from .networks import divide_rows as divide_rows  # moved
from .networks import gcn_weights as gcn_weights  # moved
from .networks import normalized as normalized  # moved
