"""Each function draws a computed result on `ax`, in percent, and returns `ax`. None changes a global style.

The exception is `captioned`, which shows a table.

>>> from matplotlib.figure import Figure
>>> table = gu.reliability([0.9, 0.8, 0.3], [1, 0, 0])
>>> gu.plots.reliability(table, Figure().subplots()).get_xlabel()
'confidence (%)'
"""

from .decisions import risk_coverage
from .floors import against_floor, floor_curve
from .local import local_map, regions
from .reliability import reliability, reliability_runs
from .style import STYLE
from .tables import captioned

__all__ = [
    "STYLE",
    "against_floor",
    "captioned",
    "floor_curve",
    "local_map",
    "regions",
    "reliability",
    "reliability_runs",
    "risk_coverage",
]
