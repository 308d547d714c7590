"""The audited model beside another, on the same nodes."""

import math
from typing import Any

from ...errors import InputError
from ...metrics.comparison import compare
from ..blocks import Aside, Block, Cell, Heading, Paragraph, Table
from ..results import Results
from ..section import Need, Section
from ..subject import Subject
from ..wording import METRICS, change, listed, score, short

Differences = dict[str, dict[str, Any]]  # the table of `compare`, by metric and then by column
HOW = "The ranges are 95 % intervals for the paired difference. For accuracy and ECE it is in points."


def interval(metric: str, row: dict[str, Any]) -> str:
    return "no interval" if math.isnan(row["low"]) else f"{change(metric, row['low'])} to {change(metric, row['high'])}"


def differences_table(differences: Differences, first: str, second: str) -> Table:
    rows = []
    for metric, (name, _) in METRICS.items():
        row = differences[metric]
        difference = Cell(change(metric, row["difference"]), interval(metric, row))
        rows.append([Cell(name), Cell(score(metric, row["a"])), Cell(score(metric, row["b"])), difference])
    return Table(["Metric", first, second, "Change"], rows)


def _measure(subject: Subject, results: Results) -> None:
    assert subject.against is not None
    try:
        table = compare(subject.against, subject.pred, bins=subject.bins, seed=subject.seed)
    except InputError as error:
        raise InputError(f"cannot compare the other model (a) with the audited one (b): {error}") from None
    results.comparison = {"name": subject.against.name, "metrics": table.to_dict("index")}


def _summary(comparison: dict[str, Any]) -> str:
    better = []
    worse = []
    for metric, (name, _) in METRICS.items():
        row = comparison["metrics"][metric]
        if row["low"] > 0 or row["high"] < 0:
            gained = row["difference"] > 0 if metric == "accuracy" else row["difference"] < 0
            (better if gained else worse).append("accuracy" if metric == "accuracy" else name)
    other = f"the other model ({short(comparison['name'])})" if comparison["name"] else "the other model"
    parts = [f"{word} in {listed(names)}" for word, names in (("better", better), ("worse", worse)) if names]
    if not parts:
        return f"No difference from {other} is beyond chance."
    return f"Compared with {other}, this one is {', but '.join(parts)}."


def _page(results: Results) -> list[Block]:
    if results.comparison is None:
        return []
    table = differences_table(results.comparison["metrics"], "Other", "This")
    how = f"{HOW} Each is a test on its own, and none covers what another training seed would give."
    return [Heading("Against the other model"), Paragraph(_summary(results.comparison)), table, Aside(how)]


def _text(results: Results) -> list[str]:
    if results.comparison is None:
        return []
    lines = [_summary(results.comparison)]
    for metric, (name, _) in METRICS.items():
        row = results.comparison["metrics"][metric]
        difference = f"{change(metric, row['difference'])}, 95 % interval {interval(metric, row)}"
        lines.append(f"  {name}: {score(metric, row['b'])} against {score(metric, row['a'])} ({difference})")
    return lines


SECTION = Section(
    name="comparison",
    needs=[Need(lambda subject: subject.against is not None)],
    measure=_measure,
    page=_page,
    text=_text,
)
