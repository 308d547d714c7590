"""Where the error sits."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..core.arrays import ArrayLike
from .style import BLUE, ORANGE

MOST_POINTS = 5000


def _within_frame(points: np.ndarray) -> np.ndarray:
    """Move far outliers to the frame. On each axis it lies one span beyond the middle 90 % of the points."""
    if not len(points):
        return points
    low, high = np.quantile(points, [0.05, 0.95], axis=0)
    span = np.where(high > low, high - low, np.inf)
    return np.clip(points, low - span, high + span)


def local_map(points: ArrayLike, values: ArrayLike, ax: Axes, *, signed: bool = True, limit: float = 0.25) -> Axes:
    """Draw the nodes as dots, coloured by their local error.

    Far outliers are drawn at the edge, so that they do not squash the rest. Of more than 5,000 nodes,
    an even sample is drawn.

    Args:
        points: (N, 2) positions, such as two principal components of the embedding.
        values: (N,) local errors as fractions, such as `local_bias(...).per_node`. NaN is not drawn.
        ax: the axes to draw on, which are returned.
        signed: whether the values have a sign, with over-confidence positive.
        limit: the error that gets the strongest colour.

    >>> from matplotlib.figure import Figure
    >>> ax = gu.plots.local_map([[0, 0], [1, 1], [2, 0]], [0.1, -0.2, np.nan], Figure().subplots())
    >>> len(ax.collections[0].get_offsets())
    2
    """
    values = np.asarray(values)
    shown = np.flatnonzero(np.isfinite(values))
    shown = shown[:: 1 + max(len(shown) - 1, 0) // MOST_POINTS]
    places = _within_frame(np.asarray(points)[shown])
    dots = ax.scatter(
        places[:, 0],
        places[:, 1],
        c=100 * values[shown],
        s=float(np.clip(14000 / max(len(shown), 1), 4, 20)),
        cmap="RdBu_r" if signed else "viridis",
        vmin=-100 * limit if signed else 0,
        vmax=100 * limit,
        edgecolors="#00000030",
        linewidths=0.3,
    )
    label = "over-confidence (points)" if signed else "local error (%)"
    ax.figure.colorbar(dots, ax=ax, label=label, extend="both" if signed else "max", shrink=0.9)
    ax.set(xticks=[], yticks=[])
    return ax


def regions(table: pd.DataFrame, ax: Axes) -> Axes:
    """Draw each region's confidence against its accuracy and that accuracy's interval.

    Args:
        table: rows of `gnncal_utils.worst_regions`, or of `Report.regions`.
        ax: the axes to draw on, which are returned.

    >>> from matplotlib.figure import Figure
    >>> pred = gu.Predictions(probs=[0.9] * 100, labels=[0, 1] * 50)
    >>> gu.plots.regions(gu.worst_regions(pred), Figure().subplots()).get_yticklabels()[0].get_text()
    'predicted class 1 (100)'
    """
    if table.empty:
        ax.text(0.5, 0.5, "No region differs by more than chance.", ha="center", transform=ax.transAxes)
        ax.set_axis_off()
        return ax
    rows = np.arange(len(table))
    accuracy = 100 * table["accuracy"]
    whiskers = np.array([accuracy - 100 * table["low"], 100 * table["high"] - accuracy])
    ax.errorbar(accuracy.to_numpy(), rows, xerr=whiskers, fmt="o", color=BLUE, markersize=4.5, label="accuracy")
    ax.plot(100 * table["confidence"], rows, "D", color=ORANGE, markersize=4.5, label="confidence")
    names = [
        f"{textwrap.shorten(name, 60)} ({size:,})" for name, size in zip(table["region"], table["size"], strict=True)
    ]
    ax.set_yticks(rows, names, parse_math=False)
    ax.set(xlabel="accuracy and confidence (%)", ylim=(len(table) - 0.5, -0.5))
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    return ax
