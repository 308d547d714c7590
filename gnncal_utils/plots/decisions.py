"""How the error grows as more predictions are accepted."""

import pandas as pd
from matplotlib.axes import Axes

from .style import GREY

MOST_POINTS = 2000


def risk_coverage(table: pd.DataFrame, ax: Axes, *, label: str | None = None, error: float | None = None) -> Axes:
    """Draw a risk-coverage curve. Call it again on the same axes to add another.

    Args:
        table: as `gu.risk_coverage` gives it.
        ax: the axes to draw on, which are returned.
        label: the curve's name in the legend, which also gives its area (AURC).
        error: an allowed error, as a fraction, to mark with a line.

    >>> from matplotlib.figure import Figure
    >>> table = gu.risk_coverage(gu.Predictions(probs=[0.9, 0.6], labels=[1, 0]))
    >>> gu.plots.risk_coverage(table, Figure().subplots()).lines[0].get_ydata().tolist()
    [0.0, 50.0]
    """
    shown = table.iloc[:: -(1 + len(table) // MOST_POINTS)].iloc[::-1]
    area = f"AURC {100 * table['risk'].mean():.1f} %"
    ax.plot(100 * shown["coverage"], 100 * shown["risk"], label=f"{label} ({area})" if label else area)
    if error is not None:
        ax.axhline(100 * error, color=GREY, linewidth=1, linestyle="--", label="allowed error")
    ax.set(xlabel="accepted, surest first (%)", ylabel="error among the accepted (%)", xlim=(0, 100))
    ax.set_ylim(bottom=0, auto=None)
    for text in ax.legend(loc="upper left").get_texts():
        text.set_parse_math(False)
    return ax
