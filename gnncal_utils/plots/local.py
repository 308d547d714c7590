"""Where the error sits."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..arrays import ArrayLike
from .style import BLUE, ORANGE

MOST_POINTS = 5000


def local_map(points: ArrayLike, values: ArrayLike, ax: Axes, *, signed: bool = True, limit: float = 0.25) -> Axes:
    """Nodes at `points` (N, 2), coloured by local error up to `limit`. Of many nodes, an even sample is drawn."""
    points, values = np.asarray(points), np.asarray(values)
    shown = np.flatnonzero(np.isfinite(values))
    shown = shown[:: 1 + len(shown) // MOST_POINTS]
    dots = ax.scatter(
        points[shown, 0],
        points[shown, 1],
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
    """A table from `gnncal_utils.worst_regions`: each region's confidence against its accuracy's interval."""
    if table.empty:
        ax.text(0.5, 0.5, "No region differs by more than chance.", ha="center", transform=ax.transAxes)
        ax.set_axis_off()
        return ax
    rows, right = np.arange(len(table)), 100 * table["accuracy"]
    spans = [right - 100 * table["low"], 100 * table["high"] - right]
    ax.errorbar(right, rows, xerr=spans, fmt="o", color=BLUE, markersize=4.5, label="accuracy")
    ax.plot(100 * table["confidence"], rows, "D", color=ORANGE, markersize=4.5, label="confidence")
    names = [
        f"{textwrap.shorten(name, 60)} ({size:,})" for name, size in zip(table["region"], table["size"], strict=True)
    ]
    ax.set_yticks(rows, names, parse_math=False)
    ax.set(xlabel="%", ylim=(len(table) - 0.5, -0.5))
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    return ax
