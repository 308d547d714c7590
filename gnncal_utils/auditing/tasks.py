"""The audit of several yes/no tasks: each is tested on its own, and all share one error budget.

A task faces the test of `class_test` for its label 1, and that of `group_rates` if there are groups. Their p-values
come from a formula, so they can reach a level that is divided among hundreds of tasks, which simulated ones cannot.

The random fields of the graph's null are drawn once. Only their shares are fitted to each task, since neighbours err
together far more in some tasks than in others.
"""

from typing import Any

import numpy as np
import pandas as pd

from ..core.arrays import UNLABELLED
from ..core.multilabel import MultiLabel
from ..core.notes import Note, listed
from ..core.predictions import Predictions, changed, indices
from ..metrics.classes import binary_scores, class_row, group_rates
from ..metrics.ece import ece
from ..metrics.fields import RandomFields, fields_of
from ..metrics.graph_null import GraphNull, fit_graph_null
from ..metrics.outcomes import Outcomes
from ..metrics.significance import cells_of
from ..metrics.verdict import BUDGET
from .checks import claims_of, outcome
from .measuring import (
    INDEPENDENT,
    overview,
    positives_for_threshold,
    reading_of,
    scores_of,
    small_groups,
    with_test_nodes,
)
from .recommendation import why_none
from .results import Options, Results, row_columns
from .sanity import notes_on_copies, suspect_labels
from .verdict import COARSEST, LEAST_NODES, LEAST_TO_PASS, class_error, missed_tasks, too_rare
from .wording import counted, percent, short

LEVEL = round(sum(BUDGET.values()), 6)
LEAST_IN_GROUP = 20  # scored nodes
TASKS_DRAWN = 3
FAULTS = ["miscalibrated", "locally_miscalibrated"]


class TaskTable:
    """What the table of nodes needs, so that it can be built later."""

    def __init__(self, rows: dict[str, np.ndarray], tasks: MultiLabel, distrust: np.ndarray) -> None:
        self.rows = rows | {"distrust": distrust}
        self.names = tasks.task_names
        self.probs = tasks.probs.numpy()
        self.labels = tasks.labels.numpy()

    def build(self, results: Results) -> pd.DataFrame:
        columns: dict[str, Any] = dict(self.rows)
        for name, probs, labels in zip(self.names, self.probs.T, self.labels.T, strict=True):
            columns[f"prob_{name}"] = probs.astype(np.float64)
            columns[f"label_{name}"] = pd.arrays.IntegerArray(labels, labels == UNLABELLED)
        return pd.DataFrame(columns)


def _group_rates(task: Predictions, groups: dict[str, pd.Categorical], null: GraphNull | None) -> pd.DataFrame:
    """`group_rates` for the groups that are large enough in this task, each with its `column` and `region`."""
    scored = task.mask().numpy()
    names = []
    partitions = []
    for column, regions in groups.items():
        sizes = regions[scored].value_counts()
        large = regions[scored].set_categories(sizes.index[sizes >= LEAST_IN_GROUP].tolist())
        names += [(column, region) for region in large.categories]
        partitions.append(large.codes.astype(np.int64))
    table = pd.DataFrame(names, columns=["column", "region"])
    if not names:
        return table
    return table.join(group_rates(cells_of(*partitions), table["column"].to_numpy(), *claims_of(task), null))


def _finding(row: dict[str, float], nodes: int, rates: pd.DataFrame) -> tuple[str, str]:
    """A task's keyword and its error in words, from its `class_row` and its groups."""
    if row["p_value"] <= LEVEL:
        return "miscalibrated", class_error(row, "yes")
    if len(rates) and rates["beyond_global"].any():
        group = rates.loc[rates["p_value"].idxmin()]
        figures = f"{percent(group['rate'])} for a predicted {percent(group['probability'])}"
        return "locally_miscalibrated", f"the group “{short(group['region'])}” has a true rate of {figures}"
    coarse = nodes < LEAST_TO_PASS or row["high"] - row["low"] > 2 * COARSEST
    return "too_few_nodes" if coarse or too_rare(nodes, row["probability"], row["rate"]) else "calibrated", ""


def _tested(
    task: Predictions, groups: dict[str, pd.Categorical], fields: RandomFields | None, count: int
) -> tuple[dict[str, Any], pd.DataFrame]:
    """The result for one among `count` tasks, and the table of its groups. The p-values allow for all tasks."""
    outcomes = Outcomes(*task.scored())
    nodes = len(outcomes.labels)
    if nodes < LEAST_NODES:
        return {"finding": "too_few_nodes", "error": "", "p_value": 1.0, "nodes": nodes}, pd.DataFrame()
    partitions = [regions.codes[task.mask().numpy()].astype(np.int64) for regions in groups.values()]
    null = fit_graph_null(fields, outcomes, *partitions)
    row = class_row(outcomes, 1, null)
    rates = _group_rates(task, groups, null)
    tests = 2 * count if len(rates) else count
    p_value = row["p_value"] = min(1, tests * row["p_value"])
    if len(rates):
        rates[["p_value", "p_unusual"]] = np.minimum(1, tests * rates[["p_value", "p_unusual"]])
        own = rates["p_unusual" if p_value <= LEVEL else "p_value"] <= LEVEL
        rates = rates.assign(found=own | (rates["p_value"] <= LEVEL), beyond_global=own).drop(columns="p_unusual")
        p_value = min(p_value, rates["p_value"].min())
    finding, error = _finding(row, nodes, rates)
    return {"finding": finding, "error": error, "p_value": p_value, "nodes": nodes}, rates


def _measured(task: Predictions, bins: int) -> dict[str, Any]:
    scores = scores_of(task, bins) | {"ece": ece(*task.scored(), bins, kind="positive")}
    return scores | binary_scores(*task.scored()) | {"positives_for_threshold": positives_for_threshold(task)}


def _suspects(results: Results, scored: dict[str, Predictions], seed: int) -> None:
    doubts = {name: doubt for name, task in scored.items() if (doubt := suspect_labels(task, seed))}
    if doubts:
        results.notes.append(Note("suspect_labels", f"The labels do not seem to fit the scores of {listed(doubts)}."))
    if 2 * len(doubts) > len(scored):
        name, doubt = next(iter(doubts.items()))
        results.more["suspect_labels"] = doubt | {"reason": f"for “{short(name)}”, {doubt['reason']}"}


def _calibration(results: Results, tasks: pd.DataFrame) -> tuple[list[str], str]:
    faulted = tasks[tasks["finding"].isin(FAULTS)]
    undecided = int((tasks["finding"] == "too_few_nodes").sum())
    of_all = f"of {counted(len(tasks), 'task')}"
    if len(faulted):
        findings = ["miscalibrated"] if (faulted["finding"] == "miscalibrated").any() else []
        findings += ["locally_miscalibrated"] if results.distrusted else []
        worst = faulted.iloc[0]
        most = f"most in “{short(worst['task'])}”: {worst['error']}"
        return findings, f"miscalibrated in {len(faulted):,} {of_all}, and {most}"
    if 2 * undecided > len(tasks):
        reason = f"in {undecided:,} {of_all} a large error could hide"
        return ["too_few_nodes"], f"cannot tell whether it is calibrated: {reason}"
    nodes = counted(results.metrics["nodes"], results.row)
    text = f"calibrated in {len(tasks) - undecided:,} {of_all}, as far as {nodes} can show"
    return ["calibrated"], f"{text}; the tests cannot tell for the rest" if undecided else text


def _verdict(results: Results, tasks: pd.DataFrame) -> tuple[list[str], str]:
    if doubt := results.more.get("suspect_labels"):
        return ["suspect_labels"], f"Check the labels: {doubt['reason']}."
    findings, text = _calibration(results, tasks)
    if missed_tasks(tasks).empty:
        return findings, f"{text[0].upper()}{text[1:]}."
    missed = f"{len(missed_tasks(tasks)):,} of {counted(len(tasks), 'task')}"
    subject = "the tests" if findings == ["too_few_nodes"] else "its probabilities are"
    return findings, f"The model finds none of the positives in {missed}; {subject} {text}."


def _add_tasks(results: Results, rows: Predictions, scored: dict[str, Predictions], options: Options) -> np.ndarray:
    """The tables of the tasks and their groups. The result marks the nodes of groups with an error of their own."""
    nodes = indices(rows.mask())
    groups = {
        name: pd.Categorical(values).rename_categories(lambda value, name=name: f"{name} = {value}")
        for name, values in rows.groups.items()
    }
    fields = fields_of(rows, nodes, options.seed)
    if fields is None:
        results.notes.append(Note("independence_assumed", INDEPENDENT[rows.about]))

    table = []
    by_group = []
    distrust = np.zeros(len(rows.labels), dtype=bool)
    for name, task in scored.items():
        row, rates = _tested(task, groups, fields and fields.on(task.mask().numpy()[nodes]), len(scored))
        table.append({"task": name, **row, **_measured(task, options.bins)})
        if len(rates):
            by_group.append(rates.assign(task=name))
            for column, names in rates.query("beyond_global").groupby("column")["region"]:
                distrust |= groups[str(column)].isin(names)
    results.tasks = pd.DataFrame(table).astype({"recall": float, "precision": float, "auroc": float})
    if by_group:
        worst_first = pd.concat(by_group).sort_values(["beyond_global", "p_value"], ascending=[False, True])
        results.groups = worst_first.drop(columns="column").reset_index(drop=True)
    for name, values in groups.items():
        sizes = np.bincount(values.codes[nodes])
        if count := np.count_nonzero(sizes[sizes < LEAST_IN_GROUP]):
            results.notes.append(small_groups(name, int(count), rows.about))
    return distrust


def _worst_first(tasks: pd.DataFrame, unscored: list[str]) -> pd.DataFrame:
    """Tasks with a fault go by its size. The others go by how near they came to one."""
    order = np.lexsort([-tasks["ece"], tasks["p_value"].clip(lower=LEVEL)])
    empty = {"finding": "too_few_nodes", "error": "", "nodes": 0, "positives": 0, "flagged": 0, "found": 0}
    return pd.DataFrame([*tasks.iloc[order].to_dict("records"), *({"task": name, **empty} for name in unscored)])


def measure_tasks(results: Results, tasks: MultiLabel, options: Options) -> TaskTable:
    """Fill in `results`. A row counts as labelled if it has a label for any task."""
    any_label = (tasks.labels != UNLABELLED).any(1)
    given = changed(tasks[0], labels=any_label.long() - 1)
    rows = with_test_nodes(given)
    results.reading = reading_of(given, rows) | {"tasks": len(tasks)}
    results.notes = list(rows.notes)
    with_split = {name: changed(task, split=rows.split) for name, task in tasks.items()}
    scored = {name: task for name, task in with_split.items() if task.mask().any()}
    results.notes += notes_on_copies(max(scored.values(), key=lambda task: int((task.labels == 1).sum())))
    _suspects(results, scored, options.seed)

    distrust = _add_tasks(results, rows, scored, options)
    assert results.tasks is not None
    table = results.tasks = _worst_first(results.tasks, [name for name in tasks if name not in scored])
    results.distrusted = int(distrust.sum())
    results.tests = {"tasks": outcome(table["p_value"].min(), LEVEL)}
    results.metrics = {"nodes": results.reading["scored"], "classes": 2, "bins": options.bins}
    results.metrics |= table[["accuracy", "nll", "brier", "ece"]].mean().to_dict()
    results.overview = {name: overview(scored[name]) for name in table["task"][: min(TASKS_DRAWN, len(scored))]}

    if reason := why_none(results, rows):
        results.left_out["recommended calibrator"] = reason
    else:
        validation = int(rows.mask("val").sum())
        results.recommendation = {"method": "auto", "changes_predictions": True, "validation_nodes": validation}
    results.left_out["local error, regions and what can be accepted"] = "Audit one task, with gu.audit(tasks[name])."
    results.findings, results.verdict = _verdict(results, table)
    return TaskTable(row_columns(rows, tasks.split), tasks, distrust)
