"""One look for every figure. The colours are Okabe and Ito's, which colour-blind readers can tell apart."""

from typing import Any

from cycler import cycler

BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
RED = "#D55E00"
PINK = "#CC79A7"
SKY = "#56B4E9"
GREY = "#666666"
BAND = "#DADADA"

# For `matplotlib.rc_context`, or for `rcParams.update` in a notebook.
STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=[BLUE, ORANGE, GREEN, RED, PINK, SKY, "#000000", "#999999"]),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "figure.constrained_layout.use": True,
    "figure.dpi": 96,
    "savefig.dpi": 150,
}
