from .local_bias import local_bias as local_bias  # moved
