"""Users' tables: predictions, nodes, edges and features."""
