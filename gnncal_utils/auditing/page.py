"""What a page is made of, its figures, and how it becomes HTML. All text is plain, and the template escapes it."""

from __future__ import annotations

import base64
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .. import plots
from ..plots.figures import BAND, BLUE, GREEN, GREY, ORANGE, RED
from .advice import Step
from .results import Results
from .verdict import finds_few

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PIXELS_PER_INCH = 96  # as CSS defines them
# A 10-point label is 13 pixels high on the page. Twice the resolution keeps it sharp on a phone.
PAGE_STYLE = plots.STYLE | {
    "font.size": 10,
    "legend.fontsize": 9,
    "savefig.dpi": 2 * PIXELS_PER_INCH,
    "savefig.bbox": "standard",
    "text.parse_math": False,
}
COMPACT = 0.75  # a region is numbered on the map if its spread is under this share of all nodes'
LEAST_AT_LEVEL = 10  # nodes; a factor's level with fewer is too noisy to draw
MAPS_IN_ROW = 4
LONGEST_LABEL = 24  # characters of a user's name in a figure


@dataclass(frozen=True)
class Aside:
    """A paragraph in grey, on how to read what stands above it."""

    text: str


@dataclass(frozen=True)
class Code:
    """A line of `print` that is never wrapped, so that it can be copied."""

    text: str


@dataclass(frozen=True)
class Steps:
    steps: Sequence[Step]


@dataclass(frozen=True)
class Items:
    texts: Sequence[str]


@dataclass(frozen=True)
class Cell:
    """A table's cell. `detail` is grey text under it. That of a row's first cell runs under the whole row."""

    text: str
    detail: str = ""


@dataclass(frozen=True)
class PageTable:
    """A first column of names, and at most three of numbers: more do not fit a phone."""

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""


@dataclass(frozen=True)
class Picture:
    """`draw` fills an empty figure of `size` inches. Up to 3.7 inches wide, a phone shows it at full size."""

    draw: Callable[[Figure], object]
    description: str
    caption: str = ""
    size: tuple[float, float] = (3.7, 3.5)


@dataclass(frozen=True)
class SideBySide:
    """Side by side where there is room, else one under the other."""

    blocks: Sequence[Block]


Block = str | Aside | Steps | Items | PageTable | Picture | SideBySide  # a str is a paragraph


@dataclass(frozen=True)
class Section:
    """The `heading` and the `blocks` go on the page. `print` shows the lines of `text` instead."""

    heading: str = ""
    blocks: Sequence[Block] = ()
    text: Sequence[str | Code] = ()


def draw_overview(curves: dict[str, pd.DataFrame], xlabel: str, ylabel: str, figure: Figure) -> None:
    """What the model says against what happens. The axes end where the points do, so that a rare class shows too."""
    ax = figure.subplots()
    for (name, table), colour, marker in zip(curves.items(), (ORANGE, BLUE, GREEN), "os^", strict=False):
        bins = 100 * table[table["count"] > 0]
        label = name if len(name) <= LONGEST_LABEL else f"{name[:LONGEST_LABEL]}…"
        ax.plot(bins["confidence"], bins["accuracy"], color=colour, marker=marker, markersize=4, label=f" {label}")
    values = 100 * pd.concat(curves.values())[["confidence", "accuracy"]].to_numpy()
    high = 1.05 * np.nanmax(values) or 1
    low = max(0, np.nanmin(values) - 0.1 * high) - 0.02 * high
    ax.axline((low, low), slope=1, color=GREY, linewidth=0.8, linestyle="--", label=" perfect", zorder=1)
    ax.set(xlim=(low, high), ylim=(low, high), xlabel=xlabel, ylabel=ylabel, aspect="equal")
    ax.legend(handletextpad=0.3)


def draw_positives(table: pd.DataFrame, rows: str, figure: Figure) -> None:
    ax = plots.reliability(table, figure.subplots(), positive=True)
    ax.set_ylabel(f"positive {rows} (%)")


def _spread(places: np.ndarray) -> float:
    return float(np.median(np.linalg.norm(places - np.median(places, axis=0), axis=1)))


def draw_map(places: np.ndarray, errors: np.ndarray, nodes: np.ndarray, regions: pd.DataFrame, figure: Figure) -> None:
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


def draw_regions(places: np.ndarray, nodes: np.ndarray, regions: pd.DataFrame, figure: Figure) -> None:
    """A small copy of the map for each region, with its nodes in colour."""
    for column, region in enumerate(regions.itertuples(), 1):
        ax = figure.add_subplot(1, MAPS_IN_ROW, column, xticks=[], yticks=[], frame_on=False)
        inside = np.isin(nodes, region.nodes)
        colour = RED if region.confidence > region.accuracy else BLUE
        ax.scatter(places[~inside, 0], places[~inside, 1], s=2, color=BAND, linewidths=0)
        ax.scatter(places[inside, 0], places[inside, 1], s=3, color=colour, linewidths=0)
        ax.set_title(str(region.Index), weight="bold", pad=2)


def draw_factor(curve: pd.DataFrame, label: str, figure: Figure) -> None:
    names = {"gap": "observed", "gap_redrawn": "floor", "gap_low": "low", "gap_high": "high"}
    shown = curve[curve["count"] >= min(LEAST_AT_LEVEL, curve["count"].max())].rename(columns=names)
    ax = plots.floor_curve(shown, figure.subplots())
    ax.set(xlabel=label, ylabel="over-confidence (points)")


def _encoded(picture: Picture) -> str:
    from matplotlib import style  # only a report that is shown as a page pays for Matplotlib and Jinja
    from matplotlib.figure import Figure

    image = io.BytesIO()
    with style.context(["default", PAGE_STYLE]):
        figure = Figure(picture.size)
        picture.draw(figure)
        figure.savefig(image, format="png", metadata={"Software": None})
    return base64.b64encode(image.getvalue()).decode()


def render(results: Results, sections: Sequence[Section], *, whole: bool) -> str:
    """A `whole` document, or else a fragment for a notebook's output."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gnncal_utils", "auditing"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.filters["encoded"] = _encoded
    environment.filters["pixels"] = lambda inches: round(inches * PIXELS_PER_INCH)
    colour = {"calibrated": BLUE, "too_few_nodes": "#999999"}.get(results.findings[0], RED)
    colour = RED if finds_few(results) else colour
    return environment.get_template("report.html").render(
        results=results, sections=sections, colour=colour, whole=whole
    )
