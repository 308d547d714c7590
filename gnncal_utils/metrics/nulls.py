from .ece import ece_test as ece_test  # moved
from .ece import piece as piece  # moved
from .scores import expected_scores as expected_scores  # moved
