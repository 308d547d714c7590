"""Named sets of nodes whose confidence does not fit their accuracy: the worst regions, and the user's own groups."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...core.notes import Note
from ...core.predictions import Predictions
from ...plots.figures import BAND, BLUE, RED
from ..page import Aside, Block, Cell, Heading, PageTable, Paragraph, Picture, SideBySide
from ..section import Need, Results, Section
from ..subject import Subject
from ..wording import counted, percent, short, span

if TYPE_CHECKING:
    from matplotlib.figure import Figure

EXAMPLES = 5  # ids for each region
REGIONS_ON_PAGE = 8
REGIONS_IN_TEXT = 3
GROUPS_ON_PAGE = 20
GROUPS_IN_TEXT = 5
MAPS_IN_ROW = 4


def _node_names(pred: Predictions, rows: np.ndarray) -> np.ndarray:
    """The user's ids of these rows, or else their numbers. A pair goes by its two nodes."""
    if pred.node_ids is None and pred.links is not None:
        return np.array([f"{first}–{second}" for first, second in pred.links.pairs[:, rows].T.tolist()], dtype=object)
    return rows if pred.node_ids is None else pred.node_ids[rows]


def _with_examples(subject: Subject, regions: pd.DataFrame) -> pd.DataFrame:
    """Add the ids that show each region's error best: its surest mistakes, or else its least sure right answers."""
    confidence, predicted = subject.pred.probs.max(1)
    gaps = (confidence - (predicted == subject.pred.labels).to(confidence.dtype)).numpy()
    examples = []
    for members in regions["nodes"]:
        along_error = gaps[members] if gaps[members].mean() > 0 else -gaps[members]
        chosen = members[np.argsort(-along_error, kind="stable")[:EXAMPLES]]
        examples.append(_node_names(subject.pred, chosen).tolist())
    return regions.reset_index(drop=True).assign(examples=pd.Series(examples, dtype=object))


def _measure_regions(subject: Subject, results: Results) -> None:
    results.regions = _with_examples(subject, subject.checks.regions)


def shown_regions(results: Results) -> pd.DataFrame:
    """Those with an error of their own come first: the others only repeat the overall error."""
    return results.regions.sort_values("beyond_global", ascending=False, kind="stable").head(REGIONS_ON_PAGE)


def _region_row(name: Cell, region: Any) -> list[Cell]:
    return [name, Cell(percent(region.confidence)), Cell(percent(region.accuracy), span(region.low, region.high))]


def _examples(region: Any, row: str) -> str:
    ids = ", ".join(short(str(name)) for name in region.examples)
    return f"{counted(region.size, row)}, such as {ids}"


def _draw_maps(results: Results, numbers: range, figure: "Figure") -> None:
    """A small copy of the map for each of these regions, with its nodes in colour."""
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
        description = f"The map, with the {results.row}s of regions {numbers[0]} to {numbers[-1]} in colour"
        pictures.append(Picture(partial(_draw_maps, results, numbers), description, size=(3.7, 1.25)))
    return [SideBySide(pictures), Aside("Each region on the map: red is over-confident, and blue under-confident.")]


def _regions_page(results: Results) -> list[Block]:
    heading = Heading("Worst regions")
    if results.regions.empty:
        return [heading, Paragraph("No region's accuracy differs from its confidence by more than chance.")]
    shown = shown_regions(results)
    rows = []
    for number, region in enumerate(shown.itertuples(), 1):
        kind = (
            "Has an error of its own." if region.beyond_global else "The overall or a class's error could explain it."
        )
        name = Cell(f"({number}) {region.region}", f"{kind} {_examples(region, results.row)}.")
        rows.append(_region_row(name, region))
    how = (
        f"{len(shown)} of the {len(results.regions)} found. Regions overlap, and the intervals are widened for the "
        "number of regions examined. report.node_table(), or --nodes FILE.csv, gives all "
        f"{results.row}s of every region."
    )
    return [heading, PageTable(["Region", "Confidence", "Accuracy"], rows, how), *_maps(results, len(shown))]


def _regions_text(results: Results) -> list[str]:
    if results.regions.empty:
        return []
    lines = [f"Worst regions (report.node_table(), or --nodes FILE.csv, gives their {results.row}s):"]
    for region in shown_regions(results).head(REGIONS_IN_TEXT).itertuples():
        figures = f"confidence {percent(region.confidence, 0)}, accuracy {percent(region.accuracy, 0)}"
        lines.append(f"  {region.region}: {figures}; {_examples(region, results.row)}")
    return lines


REGIONS = Section(name="worst regions", measure=_measure_regions, page=_regions_page, text=_regions_text)


def _measure_groups(subject: Subject, results: Results) -> None:
    """Groups are tested with the other regions, but are all listed, whether or not they have an error."""
    regions = subject.checks.all_regions
    groups = regions[regions["factor"] == "group"].drop(columns=["factor", "column"])
    groups = groups.sort_values("beyond_global", ascending=False, kind="stable")
    results.groups = _with_examples(subject, groups)
    for name in subject.pred.groups:
        if count := subject.checks.checker.regions.too_small.get(f"group: {name}"):
            text = f"{counted(count, 'value')} of {name} had too few scored {subject.row}s to be tested."
            results.notes.append(Note("groups_too_small", text))


def _group_state(group: Any) -> str:
    if not group.found:
        return "no fault found"
    side = "over-confident" if group.confidence > group.accuracy else "under-confident"
    cause = "an error of its own" if group.beyond_global else "which the overall error could explain"
    return f"{side}, {cause}"


def _groups_summary(results: Results) -> str:
    own = int(results.groups["beyond_global"].sum())
    return f"Your groups: {len(results.groups):,} tested, {own:,} with an error of their own."


def _groups_page(results: Results) -> list[Block]:
    if results.groups.empty:
        return []
    rows = []
    for group in results.groups.head(GROUPS_ON_PAGE).itertuples():
        name = Cell(group.region, f"{counted(group.size, results.row)}: {_group_state(group)}")
        rows.append(_region_row(name, group))
    how = f"{_groups_summary(results)} A group is off if its confidence lies outside the interval of its accuracy."
    if len(results.groups) > GROUPS_ON_PAGE:
        how += f" These are the {GROUPS_ON_PAGE} that fit worst; report.groups and the JSON have all."
    return [Heading("Your groups"), PageTable(["Group", "Confidence", "Accuracy"], rows, how)]


def _groups_text(results: Results) -> list[str]:
    if results.groups.empty:
        return []
    found = results.groups[results.groups["beyond_global"]].head(GROUPS_IN_TEXT)
    return [_groups_summary(results), *(f"  {group.region}: {_group_state(group)}" for group in found.itertuples())]


GROUPS = Section(
    name="groups",
    needs=[Need(lambda subject: bool(subject.pred.groups))],
    measure=_measure_groups,
    page=_groups_page,
    text=_groups_text,
)
