"""The report's figures. Each function fills an empty figure, its last argument."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .. import plots
from ..plots.figures import BAND, BLUE, RED

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COMPACT = 0.75  # a region is numbered on the map if its spread is under this share of all nodes'
LEAST_AT_LEVEL = 10  # nodes; a factor's level with fewer is too noisy to draw
MAPS_IN_ROW = 4


def reliability(table: pd.DataFrame, figure: Figure) -> None:
    plots.reliability(table, figure.subplots())


def positive_reliability(table: pd.DataFrame, rows: str, figure: Figure) -> None:
    ax = plots.reliability(table, figure.subplots(), positive=True)
    ax.set_ylabel(f"positive {rows} (%)")


def _spread(places: np.ndarray) -> float:
    return float(np.median(np.linalg.norm(places - np.median(places, axis=0), axis=1)))


def local_map(places: np.ndarray, errors: np.ndarray, nodes: np.ndarray, regions: pd.DataFrame, figure: Figure) -> None:
    """The map of these `nodes`, with each compact region's number at its middle, or as far right as makes room."""
    ax = plots.local_map(places, errors, figure.subplots())
    ax.set(xlabel="principal component 1", ylabel="principal component 2")
    room = 0.08 * np.ptp(places, axis=0)
    taken: list[np.ndarray] = []
    for number, members in regions["nodes"].items():
        inside = places[np.isin(nodes, members)]
        if len(inside) and _spread(inside) < COMPACT * _spread(places):
            place = np.median(inside, axis=0)
            while any(np.all(np.abs(place - other) < room) for other in taken):
                place[0] += room[0] / 4
            taken.append(place)
            ring = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "alpha": 0.85}
            ax.text(place[0], place[1], str(number), ha="center", va="center", weight="bold", bbox=ring)


def region_maps(places: np.ndarray, nodes: np.ndarray, regions: pd.DataFrame, figure: Figure) -> None:
    """A small copy of the map for each region, with its nodes in colour."""
    for column, region in enumerate(regions.itertuples(), 1):
        ax = figure.add_subplot(1, MAPS_IN_ROW, column, xticks=[], yticks=[], frame_on=False)
        inside = np.isin(nodes, region.nodes)
        colour = RED if region.confidence > region.accuracy else BLUE
        ax.scatter(places[~inside, 0], places[~inside, 1], s=2, color=BAND, linewidths=0)
        ax.scatter(places[inside, 0], places[inside, 1], s=3, color=colour, linewidths=0)
        ax.set_title(str(region.Index), weight="bold", pad=2)


def factor_curve(curve: pd.DataFrame, label: str, figure: Figure) -> None:
    names = {"gap": "observed", "gap_redrawn": "floor", "gap_low": "low", "gap_high": "high"}
    shown = curve[curve["count"] >= min(LEAST_AT_LEVEL, curve["count"].max())].rename(columns=names)
    ax = plots.floor_curve(shown, figure.subplots())
    ax.set(xlabel=label, ylabel="over-confidence (points)")
