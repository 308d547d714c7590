from .regions import worst_regions as worst_regions  # moved
