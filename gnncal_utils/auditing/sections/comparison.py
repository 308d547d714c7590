"""The audited model beside another, on the same nodes."""

from typing import Any

import numpy as np
import pandas as pd

from ...core.arrays import UNLABELLED
from ...core.errors import InputError
from ...core.notes import Note
from ...core.predictions import Predictions, changed
from ...core.split import Split
from ...metrics.comparison import compare
from ..page import Aside, Block, Cell, Heading, PageTable, Paragraph
from ..section import Need, Results, Section
from ..subject import Subject, with_test_nodes
from ..wording import METRICS, change, in_a_list, interval, score, short

Differences = dict[str, dict[str, Any]]  # the table of `compare`, by metric and then by column
HOW = "The ranges are 95 % intervals for the paired difference. For accuracy and ECE it is in points."


def differences_table(differences: Differences, first: str, second: str) -> PageTable:
    rows = []
    for metric, (name, _) in METRICS.items():
        row = differences[metric]
        difference = Cell(change(metric, row["difference"]), interval(metric, row))
        rows.append([Cell(name), Cell(score(metric, row["a"])), Cell(score(metric, row["b"])), difference])
    return PageTable(["Metric", first, second, "Change"], rows)


def _scored_alike(other: Predictions, pred: Predictions, notes: list[Note]) -> Predictions:
    """The other model with test nodes. If it comes without a split or labels, it borrows those of `pred`."""
    labelled = bool((other.labels != UNLABELLED).any())
    if labelled and (other.split is not None or pred.split is None):
        return with_test_nodes(other)
    rows = np.arange(len(pred.labels))  # for each of the other's rows, that of `pred`
    if other.node_ids is not None and pred.node_ids is not None:
        rows = pd.Index(pred.node_ids).get_indexer(other.node_ids)
    if len(rows) != len(other.labels) or (not labelled and other.class_names != pred.class_names):
        return other  # `compare` says what is amiss
    test = (rows >= 0) & pred.mask().numpy()[rows]
    borrowed = f"test {pred.about}" if labelled else f"test {pred.about} and labels"
    notes.append(Note("comparison_borrowed_rows", f"The other model was scored with the {borrowed} of this one."))
    return changed(other, labels=other.labels if labelled else pred.labels[rows], split=Split(None, None, test))


def _measure(subject: Subject, results: Results) -> None:
    assert subject.against is not None
    try:
        other = _scored_alike(subject.against, subject.pred, results.notes)
        table = compare(other, subject.pred, bins=subject.bins, seed=subject.seed)
    except InputError as error:
        raise InputError(f"cannot compare the other model (a) with the audited one (b): {error}") from None
    results.comparison = {"name": subject.against.name, "metrics": table.to_dict("index")}


def _summary(comparison: dict[str, Any]) -> str:
    better: list[str] = []
    worse: list[str] = []
    for metric, (name, _) in METRICS.items():
        row = comparison["metrics"][metric]
        if row["low"] > 0 or row["high"] < 0:
            gained = row["difference"] > 0 if metric == "accuracy" else row["difference"] < 0
            (better if gained else worse).append("accuracy" if metric == "accuracy" else name)
    other = f"the other model ({short(comparison['name'])})" if comparison["name"] else "the other model"
    parts = [f"{word} in {in_a_list(names)}" for word, names in (("better", better), ("worse", worse)) if names]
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
        difference = f"{change(metric, row['difference'])}, {interval(metric, row, '95 % interval ')}"
        lines.append(f"  {name}: {score(metric, row['b'])} against {score(metric, row['a'])} ({difference})")
    return lines


COMPARISON = Section(
    name="comparison",
    needs=[Need(lambda subject: subject.against is not None)],
    early=True,
    measure=_measure,
    page=_page,
    text=_text,
)
