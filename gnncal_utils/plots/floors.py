"""An error beside what a calibrated model would score."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from .style import BAND, BLUE, GREY, ORANGE


def against_floor(table: pd.DataFrame, ax: Axes, *, label: str = "ECE (%)") -> Axes:
    """A row for each index entry: `observed` on the band `low` to `high`. `sd` and `published` are optional."""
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
    """The `floor` with its band `low` to `high` along the index, and `observed` if there is one."""
    ax.fill_between(table.index, 100 * table["low"], 100 * table["high"], color=BAND, linewidth=0, label=label)
    ax.plot(table.index, 100 * table["floor"], color=GREY, linewidth=1, linestyle="--")
    if "observed" in table:
        ax.plot(table.index, 100 * table["observed"], color=BLUE, marker="o", markersize=3.5, label="observed")
    return ax
