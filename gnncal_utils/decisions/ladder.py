from .acceptance import candidate_thresholds as build  # noqa: F401  # moved
from .acceptance import labels_needed as labels_needed  # moved
from .acceptance import loosest_passing as walk  # noqa: F401  # moved
