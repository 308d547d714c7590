"""Each figure draws a computed result on `ax`, in percent, and returns `ax`. None changes a global style."""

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
