"""Each function draws a computed result on `ax`, in percent, and returns `ax`. None changes a global style."""

from .floors import against_floor, floor_curve
from .local import local_map, regions
from .reliability import reliability, reliability_runs
from .style import STYLE

__all__ = ["STYLE", "against_floor", "floor_curve", "local_map", "regions", "reliability", "reliability_runs"]
