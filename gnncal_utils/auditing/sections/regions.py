"""The regions whose confidence does not fit their accuracy, and how to find their nodes."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..blocks import Aside, Block, Cell, Heading, Paragraph, Picture, Row, Table
from ..nodes import node_names
from ..results import Results
from ..section import Section
from ..subject import Subject
from ..wording import counted, noun, percent, short, span

if TYPE_CHECKING:
    from matplotlib.figure import Figure

EXAMPLES = 5
ON_PAGE = 8
IN_TEXT = 3
MAPS_IN_ROW = 4


def with_examples(subject: Subject, regions: pd.DataFrame) -> pd.DataFrame:
    """Add the ids that show each region's error best: its surest mistakes, or else its least sure right answers."""
    confidence, predicted = subject.pred.probs.max(1)
    gaps = (confidence - (predicted == subject.pred.labels).to(confidence.dtype)).numpy()
    examples = []
    for members in regions["nodes"]:
        along_error = gaps[members] if gaps[members].mean() > 0 else -gaps[members]
        chosen = members[np.argsort(-along_error, kind="stable")[:EXAMPLES]]
        examples.append(node_names(subject.pred, chosen).tolist())
    return regions.assign(examples=pd.Series(examples, index=regions.index, dtype=object))


def _measure(subject: Subject, results: Results) -> None:
    results.regions = with_examples(subject, subject.checks.regions.reset_index(drop=True))


def shown_regions(results: Results) -> pd.DataFrame:
    """Those with an error of their own come first: the others only repeat the overall error."""
    return results.regions.sort_values("beyond_global", ascending=False, kind="stable").head(ON_PAGE)


def _examples(region: Any, row: str) -> str:
    ids = ", ".join(short(str(name)) for name in region.examples)
    return f"{counted(region.size, row)}, such as {ids}"


def _draw(results: Results, numbers: range, figure: "Figure") -> None:
    """A small copy of the map for each of these regions, with its nodes in colour."""
    from ...plots.style import BAND, BLUE, RED

    assert results.map is not None
    places = results.map[0]
    regions = shown_regions(results)
    for column, number in enumerate(numbers, 1):
        region = regions.iloc[number - 1]
        ax = figure.add_subplot(1, MAPS_IN_ROW, column, xticks=[], yticks=[], frame_on=False)
        inside = np.isin(results.map_nodes, region["nodes"])
        colour = RED if region["confidence"] > region["accuracy"] else BLUE
        ax.scatter(places[~inside, 0], places[~inside, 1], s=2, color=BAND, linewidths=0)
        ax.scatter(places[inside, 0], places[inside, 1], s=3, color=colour, linewidths=0)
        ax.set_title(str(number), weight="bold", pad=2)


def _maps(results: Results, count: int) -> list[Block]:
    if results.map is None:
        return []
    pictures = []
    for first in range(1, count + 1, MAPS_IN_ROW):
        numbers = range(first, min(first + MAPS_IN_ROW, count + 1))
        description = f"The map, with the {noun(results)}s of regions {numbers[0]} to {numbers[-1]} in colour"
        pictures.append(Picture(partial(_draw, results, numbers), description, size=(3.7, 1.25)))
    return [Row(pictures), Aside("Each region on the map: red is over-confident, and blue under-confident.")]


def _page(results: Results) -> list[Block]:
    if results.regions.empty:
        return [
            Heading("Worst regions"),
            Paragraph("No region's accuracy differs from its confidence by more than chance."),
        ]
    shown = shown_regions(results)
    rows = []
    for number, region in enumerate(shown.itertuples(), 1):
        kind = (
            "Has an error of its own." if region.beyond_global else "The overall or a class's error could explain it."
        )
        name = Cell(f"({number}) {region.region}", f"{kind} {_examples(region, noun(results))}.")
        rows.append(
            [name, Cell(percent(region.confidence)), Cell(percent(region.accuracy), span(region.low, region.high))]
        )
    how = (
        f"{len(shown)} of the {len(results.regions)} found. Regions overlap, and the intervals are widened for the "
        "number of regions examined. report.node_table(), or --nodes FILE.csv, gives all "
        f"{noun(results)}s of every region."
    )
    return [
        Heading("Worst regions"),
        Table(["Region", "Confidence", "Accuracy"], rows, how),
        *_maps(results, len(shown)),
    ]


def _text(results: Results) -> list[str]:
    if results.regions.empty:
        return []
    lines = [f"Worst regions (report.node_table(), or --nodes FILE.csv, gives their {noun(results)}s):"]
    for region in shown_regions(results).head(IN_TEXT).itertuples():
        figures = f"confidence {percent(region.confidence, 0)}, accuracy {percent(region.accuracy, 0)}"
        lines.append(f"  {region.region}: {figures}; {_examples(region, noun(results))}")
    return lines


SECTION = Section(name="worst regions", measure=_measure, page=_page, text=_text)
