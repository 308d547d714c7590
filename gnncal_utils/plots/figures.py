"""The figures, and the one look that they share. They draw on the caller's axes, and so import no Matplotlib."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from cycler import cycler

from ..core.arrays import ArrayLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The colours are Okabe and Ito's, which colour-blind readers can tell apart.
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
CURVE: dict[str, Any] = {"color": BLUE, "marker": "o", "markersize": 3.5}
DOTS: dict[str, Any] = {"color": BLUE, "fmt": "o", "markersize": 4.5}

TALLEST_BAR = 18  # of a reliability diagram's counts, in points of accuracy
MOST_ON_MAP = 5000  # dots
MOST_ON_CURVE = 2000  # points of a risk-coverage curve


def _reliability_frame(ax: Axes) -> Axes:
    ax.plot([0, 100], [0, 100], color=GREY, linewidth=0.8, linestyle="--", zorder=1)
    ax.set(xlim=(0, 102), ylim=(-2, 102), xlabel="confidence (%)", ylabel="accuracy (%)", aspect="equal")
    return ax


def _count_bars(table: pd.DataFrame, ax: Axes, bottom: float) -> None:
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
        ax: the axes to draw on.
        positive: whether the table is `Report.binary["reliability"]`, that of P(positive); by default False.

    >>> from matplotlib.figure import Figure
    >>> table = gu.reliability([0.55, 0.95, 0.95], [1, 1, 0])
    >>> [count.get_text() for count in gu.plots.reliability(table, Figure().subplots()).texts]
    ['1', '2']
    """
    strip = TALLEST_BAR + 4 + 3 * len(f"{table['count'].max():,}")  # room for the tallest bar and its label
    _count_bars(table, ax, -strip if positive else 0)
    filled = 100 * table[table["count"] > 0]
    whiskers = [filled["accuracy"] - filled["low"], filled["high"] - filled["accuracy"]]
    ax.errorbar(filled["confidence"], filled["accuracy"], whiskers, elinewidth=0.8, label="95 % interval", **CURVE)
    _reliability_frame(ax)
    if positive:
        ax.axhline(0, color=GREY, linewidth=0.5)
        ax.set(xlabel="P(positive) (%)", ylabel="positive nodes (%)", yticks=range(0, 101, 20), ylim=(-strip, 102))
    return ax


def reliability_runs(tables: Sequence[pd.DataFrame], ax: Axes) -> Axes:
    """Draw each run thinly, and the mean ± one standard deviation over the runs in which a bin has nodes.

    Args:
        tables: a result of `gnncal_utils.reliability` for each run, all with the same bins.
        ax: the axes to draw on.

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
    ax.errorbar(mean["confidence"], mean["accuracy"], spread, elinewidth=0.8, **CURVE)
    return _reliability_frame(ax)


def against_floor(table: pd.DataFrame, ax: Axes, *, label: str = "ECE (%)") -> Axes:
    """Draw each error as a dot on the band that a calibrated model would score in.

    Args:
        table: fractions `observed`, `low`, `high`, and optionally `sd` and `published`. The index names the dots.
        ax: the axes to draw on.
        label: the text under the horizontal axis; by default `ECE (%)`.

    >>> from matplotlib.figure import Figure
    >>> import pandas as pd
    >>> table = pd.DataFrame({"observed": [0.08], "low": [0.02], "high": [0.05]}, index=["GCN"])
    >>> gu.plots.against_floor(table, Figure().subplots()).get_yticklabels()[0].get_text()
    'GCN'
    """
    rows = np.arange(len(table))
    ax.barh(rows, 100 * (table["high"] - table["low"]), 0.7, 100 * table["low"], color=BAND, label="noise floor (95 %)")
    spread = 100 * table["sd"].fillna(0) if "sd" in table else None
    ax.errorbar(100 * table["observed"], rows, xerr=spread, elinewidth=1, label="ours", **DOTS)
    if "published" in table and table["published"].notna().any():
        ax.plot(100 * table["published"], rows, "D", color=ORANGE, markersize=4.5, label="quoted")
    ax.set_yticks(rows, list(map(str, table.index)), parse_math=False)
    ax.set(xlabel=label, xlim=(0, None), ylim=(len(table) - 0.5, -0.5))
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0, columnspacing=1, handletextpad=0.4)
    return ax


def floor_curve(table: pd.DataFrame, ax: Axes, *, label: str = "noise floor (95 %)") -> Axes:
    """Draw a noise floor and its band as a curve, with the observed error if there is one.

    Args:
        table: fractions `floor`, `low`, `high`, and optionally `observed`. The index is the horizontal position.
        ax: the axes to draw on.
        label: the band's name in a legend; by default `noise floor (95 %)`.

    >>> from matplotlib.figure import Figure
    >>> import pandas as pd
    >>> table = pd.DataFrame({"floor": [0.5, 0.25], "low": [0.4, 0.2], "high": [0.6, 0.3]}, index=[10, 40])
    >>> gu.plots.floor_curve(table, Figure().subplots()).lines[0].get_ydata().tolist()
    [50.0, 25.0]
    """
    ax.fill_between(table.index, 100 * table["low"], 100 * table["high"], color=BAND, linewidth=0, label=label)
    ax.plot(table.index, 100 * table["floor"], color=GREY, linewidth=1, linestyle="--")
    if "observed" in table:
        ax.plot(table.index, 100 * table["observed"], label="observed", **CURVE)
    return ax


def local_map(points: ArrayLike, values: ArrayLike, ax: Axes, *, signed: bool = True, limit: float = 0.25) -> Axes:
    """Draw the nodes as dots, coloured by their local error: at most 5,000 of them, with far outliers at the edge.

    Args:
        points: (N, 2) positions, such as two principal components of the embedding.
        values: (N,) local errors as fractions, such as `local_bias(...).per_node`. NaN is not drawn.
        ax: the axes to draw on.
        signed: whether the values have a sign, with over-confidence positive; by default True.
        limit: the error that gets the strongest colour; by default 0.25.

    >>> from matplotlib.figure import Figure
    >>> ax = gu.plots.local_map([[0, 0], [1, 1], [2, 0]], [0.1, -0.2, np.nan], Figure().subplots())
    >>> len(ax.collections[0].get_offsets())
    2
    """
    values = np.asarray(values)
    shown = np.flatnonzero(np.isfinite(values))
    shown = shown[:: 1 + max(len(shown) - 1, 0) // MOST_ON_MAP]
    places = np.asarray(points)[shown]
    if len(shown):  # on each axis, the edge lies one span beyond the middle 90 % of the points
        low, high = np.quantile(places, [0.05, 0.95], axis=0)
        span = np.where(high > low, high - low, np.inf)
        places = np.clip(places, low - span, high + span)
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
        ax: the axes to draw on.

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
    ax.errorbar(accuracy.to_numpy(), rows, xerr=whiskers, label="accuracy", **DOTS)
    ax.plot(100 * table["confidence"], rows, "D", color=ORANGE, markersize=4.5, label="confidence")
    names = [f"{textwrap.shorten(row.region, 60)} ({row.size:,})" for row in table.itertuples()]
    ax.set_yticks(rows, names, parse_math=False)
    ax.set(xlabel="accuracy and confidence (%)", ylim=(len(table) - 0.5, -0.5))
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    return ax


def risk_coverage(table: pd.DataFrame, ax: Axes, *, label: str | None = None, error: float | None = None) -> Axes:
    """Draw a risk-coverage curve. Call it again on the same axes to add another.

    Args:
        table: as `gu.risk_coverage` gives it.
        ax: the axes to draw on.
        label: the curve's name in the legend, which also gives its area (AURC); by default none.
        error: an allowed error, as a fraction, to mark with a line; by default none.

    >>> from matplotlib.figure import Figure
    >>> table = gu.risk_coverage(gu.Predictions(probs=[0.9, 0.6], labels=[1, 0]))
    >>> gu.plots.risk_coverage(table, Figure().subplots()).lines[0].get_ydata().tolist()
    [0.0, 50.0]
    """
    shown = table.iloc[:: -(1 + len(table) // MOST_ON_CURVE)].iloc[::-1]
    area = f"AURC {100 * table['risk'].mean():.1f} %"
    ax.plot(100 * shown["coverage"], 100 * shown["risk"], label=f"{label} ({area})" if label else area)
    if error is not None:
        ax.axhline(100 * error, color=GREY, linewidth=1, linestyle="--", label="allowed error")
    ax.set(xlabel="accepted, surest first (%)", ylabel="error among the accepted (%)", xlim=(0, 100))
    ax.set_ylim(bottom=0, auto=None)
    for text in ax.legend(loc="upper left").get_texts():
        text.set_parse_math(False)
    return ax
