from .trainer import Run as Run  # moved
from .trainer import class_count as class_count  # moved
