"""Reliability diagrams."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes

from .style import BAND, BLUE, GREY, SKY


def _frame(ax: Axes) -> Axes:
    ax.plot([0, 100], [0, 100], color=GREY, linewidth=0.8, linestyle="--", zorder=1)
    ax.set(xlim=(0, 102), ylim=(-2, 102), xlabel="confidence (%)", ylabel="accuracy (%)", aspect="equal")
    return ax


def reliability(table: pd.DataFrame, ax: Axes) -> Axes:
    """A table from `gnncal_utils.reliability`: accuracy with its interval, over bars that give the counts."""
    filled = table[table["count"] > 0]
    x, y, low, high = (100 * filled[column] for column in ("confidence", "accuracy", "low", "high"))
    bars = ax.bar(x, 18 * filled["count"] / filled["count"].max(), width=60 / len(table), color=BAND, label="nodes")
    ax.bar_label(bars, [f"{count:,}" for count in filled["count"]], fontsize=6.5, color=GREY, rotation=90, padding=1)
    ax.errorbar(
        x, y, [y - low, high - y], color=BLUE, marker="o", markersize=3.5, elinewidth=0.8, label="95 % interval"
    )
    return _frame(ax)


def reliability_runs(tables: Sequence[pd.DataFrame], ax: Axes) -> Axes:
    """Each run thinly, and the mean ± one standard deviation over the runs in which a bin has nodes."""
    for table in tables:
        ax.plot(100 * table["confidence"], 100 * table["accuracy"], color=SKY, linewidth=0.6, alpha=0.7)
    bins = (100 * pd.concat(tables)[["confidence", "accuracy"]]).groupby(level=0)
    mean, spread = bins.mean(), bins.std(ddof=0)["accuracy"]
    ax.errorbar(mean["confidence"], mean["accuracy"], spread, color=BLUE, marker="o", markersize=3.5, elinewidth=0.8)
    return _frame(ax)
