"""Reliability diagrams."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from .style import BAND, BLUE, GREY, SKY

TALLEST_BAR = 18  # in points of accuracy


def _frame(ax: Axes) -> Axes:
    ax.plot([0, 100], [0, 100], color=GREY, linewidth=0.8, linestyle="--", zorder=1)
    ax.set(xlim=(0, 102), ylim=(-2, 102), xlabel="confidence (%)", ylabel="accuracy (%)", aspect="equal")
    return ax


def _counts(table: pd.DataFrame, ax: Axes, bottom: float) -> None:
    """A bar for each bin that has nodes. Bins of equal width get it at their centre, so that no two labels touch."""
    filled = (table["count"] > 0).to_numpy()
    counts = table["count"].to_numpy()[filled]
    places = 100 * table["confidence"].to_numpy()[filled]
    width = 100 / len(table)
    centres = width * (np.flatnonzero(filled) + 0.5)
    if np.all(np.abs(places - centres) <= 0.501 * width):
        places = centres
    heights = TALLEST_BAR * counts / counts.max()
    bars = ax.bar(places, heights, 0.8 * width, bottom, color=BAND, label="nodes")
    size = "small" if len(table) <= 15 else "x-small"
    ax.bar_label(bars, [f"{count:,}" for count in counts], fontsize=size, color=GREY, rotation=90, padding=2)


def reliability(table: pd.DataFrame, ax: Axes, *, positive: bool = False) -> Axes:
    """Draw each bin's accuracy and its interval against its confidence, over bars that count the nodes.

    Points above the diagonal are under-confident, and points below it over-confident.

    Args:
        table: the result of `gnncal_utils.reliability`.
        ax: the axes to draw on, which are returned.
        positive: whether the table is that of P(positive), `Report.binary["reliability"]`. Its curve starts
            near 0, so the bars get a strip of their own.

    >>> from matplotlib.figure import Figure
    >>> table = gu.reliability([0.55, 0.95, 0.95], [1, 1, 0])
    >>> [count.get_text() for count in gu.plots.reliability(table, Figure().subplots()).texts]
    ['1', '2']
    """
    strip = TALLEST_BAR + 4 + 3 * len(f"{table['count'].max():,}")  # room for the tallest bar and its label
    _counts(table, ax, -strip if positive else 0)
    filled = 100 * table[table["count"] > 0]
    whiskers = [filled["accuracy"] - filled["low"], filled["high"] - filled["accuracy"]]
    ax.errorbar(
        filled["confidence"],
        filled["accuracy"],
        whiskers,
        color=BLUE,
        marker="o",
        markersize=3.5,
        elinewidth=0.8,
        label="95 % interval",
    )
    _frame(ax)
    if positive:
        ax.axhline(0, color=GREY, linewidth=0.5)
        ax.set(xlabel="P(positive) (%)", ylabel="positive nodes (%)", yticks=range(0, 101, 20), ylim=(-strip, 102))
    return ax


def reliability_runs(tables: Sequence[pd.DataFrame], ax: Axes) -> Axes:
    """Draw each run thinly, and the mean ± one standard deviation over the runs in which a bin has nodes.

    Args:
        tables: a result of `gnncal_utils.reliability` for each run, all with the same bins.
        ax: the axes to draw on, which are returned.

    >>> from matplotlib.figure import Figure
    >>> runs = [gu.reliability([0.6, 0.9], labels) for labels in ([1, 1], [0, 1])]
    >>> gu.plots.reliability_runs(runs, Figure().subplots()).get_ylabel()
    'accuracy (%)'
    """
    for table in tables:
        ax.plot(100 * table["confidence"], 100 * table["accuracy"], color=SKY, linewidth=0.6, alpha=0.7)
    bins = (100 * pd.concat(tables)[["confidence", "accuracy"]]).groupby(level=0)
    mean = bins.mean()
    spread = bins.std(ddof=0)["accuracy"]
    ax.errorbar(mean["confidence"], mean["accuracy"], spread, color=BLUE, marker="o", markersize=3.5, elinewidth=0.8)
    return _frame(ax)
