"""One look for every figure. The colours are Okabe and Ito's, which colour-blind readers can tell apart."""

from typing import Any

from cycler import cycler

BLUE, ORANGE, GREEN, RED, PINK, SKY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9"
GREY, BAND = "#666666", "#DADADA"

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
