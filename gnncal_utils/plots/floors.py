"""An error beside what a calibrated model would score."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from .style import BAND, BLUE, GREY, ORANGE


def against_floor(table: pd.DataFrame, ax: Axes, *, label: str = "ECE (%)") -> Axes:
    """Draw each error as a dot on the band that a calibrated model would score in.

    Args:
        table: a row for each dot, named by the index. The columns are fractions: `observed`, the band's
            `low` and `high`, and optionally a standard deviation `sd` and a `published` value.
        ax: the axes to draw on, which are returned.
        label: the text under the horizontal axis.

    >>> import pandas as pd
    >>> from matplotlib.figure import Figure
    >>> table = pd.DataFrame({"observed": [0.08], "low": [0.02], "high": [0.05]}, index=["GCN"])
    >>> gu.plots.against_floor(table, Figure().subplots()).get_yticklabels()[0].get_text()
    'GCN'
    """
    rows = np.arange(len(table))
    ax.barh(rows, 100 * (table["high"] - table["low"]), 0.7, 100 * table["low"], color=BAND, label="noise floor (95 %)")
    spread = 100 * table["sd"].fillna(0) if "sd" in table else None
    ax.errorbar(
        100 * table["observed"], rows, xerr=spread, color=BLUE, fmt="o", markersize=4.5, elinewidth=1, label="ours"
    )
    if "published" in table and table["published"].notna().any():
        ax.plot(100 * table["published"], rows, "D", color=ORANGE, markersize=4.5, label="quoted")
    ax.set_yticks(rows, list(map(str, table.index)), parse_math=False)
    ax.set(xlabel=label, xlim=(0, None), ylim=(len(table) - 0.5, -0.5))
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0, columnspacing=1, handletextpad=0.4)
    return ax


def floor_curve(table: pd.DataFrame, ax: Axes, *, label: str = "noise floor (95 %)") -> Axes:
    """Draw a noise floor and its band as a curve, with the observed error if there is one.

    Args:
        table: its index gives the horizontal positions. The columns are fractions: `floor`, the band's
            `low` and `high`, and optionally `observed`.
        ax: the axes to draw on, which are returned.
        label: the band's name in a legend.

    >>> import pandas as pd
    >>> from matplotlib.figure import Figure
    >>> table = pd.DataFrame({"floor": [0.5, 0.25], "low": [0.4, 0.2], "high": [0.6, 0.3]}, index=[10, 40])
    >>> gu.plots.floor_curve(table, Figure().subplots()).lines[0].get_ydata().tolist()
    [50.0, 25.0]
    """
    ax.fill_between(table.index, 100 * table["low"], 100 * table["high"], color=BAND, linewidth=0, label=label)
    ax.plot(table.index, 100 * table["floor"], color=GREY, linewidth=1, linestyle="--")
    if "observed" in table:
        ax.plot(table.index, 100 * table["observed"], color=BLUE, marker="o", markersize=3.5, label="observed")
    return ax
