from .matrices import as_strings as as_strings  # moved
