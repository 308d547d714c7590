"""Each function draws a computed result on `ax`, in percent, and returns `ax`. None changes a global style.

The exception is `captioned`, which shows a table.

>>> from matplotlib.figure import Figure
>>> table = gu.reliability([0.9, 0.8, 0.3], [1, 0, 0])
>>> gu.plots.reliability(table, Figure().subplots()).get_xlabel()
'confidence (%)'
"""

from .figures import STYLE, against_floor, floor_curve, local_map, regions, reliability, reliability_runs, risk_coverage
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
