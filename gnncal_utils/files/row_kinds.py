from .prediction_tables import ENDS as ENDS  # moved
