"""Each function draws a computed result on `ax`, in percent, and returns `ax`. None changes a global style.

>>> from matplotlib.figure import Figure
>>> table = gu.reliability([0.9, 0.8, 0.3], [1, 0, 0])
>>> gu.plots.reliability(table, Figure().subplots()).get_xlabel()
'confidence (%)'
"""

from .floors import against_floor, floor_curve
from .local import local_map, regions
from .reliability import reliability, reliability_runs
from .style import STYLE

__all__ = ["STYLE", "against_floor", "floor_curve", "local_map", "regions", "reliability", "reliability_runs"]
