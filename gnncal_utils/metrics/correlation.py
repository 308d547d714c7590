from .graph_null import edge_correlation as edge_correlation  # moved
