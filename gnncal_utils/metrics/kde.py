from .ece import kde_ece as kde_ece  # moved
