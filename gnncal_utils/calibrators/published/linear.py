from .scaling import VectorScaling as VectorScaling  # moved
