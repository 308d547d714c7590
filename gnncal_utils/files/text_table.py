from .cells import escape as escape  # moved
