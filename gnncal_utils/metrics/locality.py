from .neighbourhoods import GraphLocality as GraphLocality  # moved
