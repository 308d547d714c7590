from .graphs import synthetic_graph as synthetic_graph  # moved
