"""The user's own groups, whether or not they have an error. They are tested with the other regions."""

import pandas as pd

from ..blocks import Block, Cell, Heading, Table
from ..results import Results
from ..section import Need, Section
from ..subject import Subject
from ..wording import counted, noun, percent, span
from .regions import with_examples

ON_PAGE = 20


def _measure(subject: Subject, results: Results) -> None:
    regions = subject.checks.all_regions
    groups = regions[regions["factor"] == "group"].drop(columns=["factor", "column"])
    groups = groups.sort_values("beyond_global", ascending=False, kind="stable")
    results.groups = with_examples(subject, groups.reset_index(drop=True))
    for name in subject.pred.groups:
        if count := subject.checks.checker.regions.too_small.get(f"group: {name}"):
            results.notes.append(f"{counted(count, 'value')} of {name} had too few scored {subject.row}s to be tested.")


def _state(group: pd.Series) -> str:
    if not group["found"]:
        return "no fault found"
    side = "over-confident" if group["confidence"] > group["accuracy"] else "under-confident"
    cause = "an error of its own" if group["beyond_global"] else "which the overall error could explain"
    return f"{side}, {cause}"


def _summary(results: Results) -> str:
    own = int(results.groups["beyond_global"].sum())
    return f"Your groups: {len(results.groups):,} tested, {own:,} with an error of their own."


def _page(results: Results) -> list[Block]:
    if results.groups.empty:
        return []
    rows = []
    for _, group in results.groups.head(ON_PAGE).iterrows():
        name = Cell(group["region"], f"{counted(group['size'], noun(results))}: {_state(group)}")
        accuracy = Cell(percent(group["accuracy"]), span(group["low"], group["high"]))
        rows.append([name, Cell(percent(group["confidence"])), accuracy])
    how = f"{_summary(results)} A group is off if its confidence lies outside the interval of its accuracy."
    if len(results.groups) > ON_PAGE:
        how += f" These are the {ON_PAGE} that fit worst; report.groups and the JSON have all."
    return [Heading("Your groups"), Table(["Group", "Confidence", "Accuracy"], rows, how)]


def _text(results: Results) -> list[str]:
    if results.groups.empty:
        return []
    found = results.groups[results.groups["beyond_global"]].head(5)
    return [_summary(results), *(f"  {group['region']}: {_state(group)}" for _, group in found.iterrows())]


SECTION = Section(
    name="groups",
    needs=[Need(lambda subject: bool(subject.pred.groups))],
    measure=_measure,
    page=_page,
    text=_text,
)
