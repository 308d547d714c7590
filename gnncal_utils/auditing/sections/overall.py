"""The model as a whole: its scores beside their noise floors, its classes, and the tests behind the verdict."""

from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from ... import plots
from ...core.notes import Note
from ...core.predictions import Predictions
from ...metrics.classes import binary_scores, positive_reliability
from ...metrics.ece import ece, reliability
from ...metrics.fields import MOST_PAIRS
from ...metrics.scores import accuracy, brier, expected_scores, nll
from ...metrics.verdict import BUDGET, Checks
from ..page import Block, Cell, Heading, PageTable, Paragraph, Picture, SideBySide
from ..section import Need, Results, Section
from ..subject import Subject
from ..verdict import LEAST_NODES, rate_is_off
from ..wording import METRICS, counted, p_value, percent, score, short, span

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# For each metric, the key of what a calibrated model would score.
FLOORS = {"accuracy": "confidence", "ece": "ece_floor", "nll": "nll_floor", "brier": "brier_floor"}
CLASSES_ON_PAGE = 8

# What a report says where the null could not be fitted, by what the rows are about.
INDEPENDENT = {
    "nodes": (
        "Without edges, the tests take the nodes' errors to be independent. On a graph neighbours tend to err "
        "together, so the p-values may be optimistic and the intervals too narrow."
    ),
    "pairs": (
        f"With more than {MOST_PAIRS:,} scored pairs, the tests take their errors to be independent. Pairs that share "
        "a node tend to err together, so the p-values may be optimistic. Audit a random sample to allow for that."
    ),
    "graphs": "The tests take the graphs' errors to be independent, which near-copies of one graph are not.",
}
QUESTIONS = {
    "overall": "Does accuracy match confidence?",
    "classes": "Does each class occur as often as its probabilities say?",
    "local": "Is the error the same all over the embedding?",
    "regions": "Does accuracy match confidence in every named region?",
}


def scores_of(pred: Predictions, bins: int) -> dict[str, float]:
    scored = pred.scored()
    return {
        "accuracy": accuracy(*scored),
        "nll": nll(*scored, floor=pred.floor),
        "brier": brier(*scored),
        "ece": ece(*scored, bins),
    }


def _measure_scores(subject: Subject, results: Results) -> None:
    probs, labels = subject.pred.scored()
    checks = subject.checks
    results.metrics = {"nodes": len(labels), "classes": probs.shape[1], "bins": subject.bins}
    results.metrics |= scores_of(subject.pred, subject.bins)
    results.metrics |= {f"ece_{name}": getattr(checks.overall, name) for name in ("floor", "low", "high", "p_value")}
    results.metrics |= expected_scores(probs)
    results.reliability = reliability(probs, labels, subject.bins)


def _draw_reliability(results: Results, figure: "Figure") -> None:
    plots.reliability(results.reliability, figure.subplots())


def _scores_page(results: Results) -> list[Block]:
    metrics = results.metrics
    rows = []
    for metric, (name, meaning) in METRICS.items():
        band = span(metrics["ece_low"], metrics["ece_high"]) if metric == "ece" else ""
        floor = Cell(score(metric, metrics[FLOORS[metric]]), band)
        rows.append([Cell(name, meaning), Cell(score(metric, metrics[metric])), floor])
    caption = (
        f"{results.row.capitalize()}s in {metrics['bins']} bins of confidence, with 95 % intervals. Above the "
        f"diagonal is under-confident, and below it over-confident. Grey bars count the {results.row}s."
    )
    how = "The last column is what the same probabilities score if they are true; the range holds 95 % of cases."
    table = PageTable(["Metric", "Observed", "If calibrated"], rows, how)
    picture = Picture(partial(_draw_reliability, results), "Accuracy against confidence, bin by bin", caption)
    return [Heading(f"Scores on {counted(metrics['nodes'], results.row)}"), SideBySide([table, picture])]


def _scores_text(results: Results) -> list[str]:
    metrics = results.metrics
    lines = [f"Scores on {counted(metrics['nodes'], results.row)} (in brackets, if it were calibrated):"]
    for metric, (name, meaning) in METRICS.items():
        floor = score(metric, metrics[FLOORS[metric]])
        lines.append(f"  {name} {score(metric, metrics[metric])} ({floor}): {meaning}")
    return lines


SCORES = Section(name="scores", measure=_measure_scores, page=_scores_page, text=_scores_text)


def _measure_binary(subject: Subject, results: Results) -> None:
    """Two classes are seen from the positive one, which is the second."""
    scored = subject.pred.scored()
    results.binary = {"positive": subject.pred.class_names[1], **binary_scores(*scored)}
    results.binary["reliability"] = positive_reliability(*scored, subject.bins)


def _binary_figures(binary: dict[str, Any], row: str) -> list[tuple[str, str, str]]:
    """Each figure's name, value and meaning."""
    rows = [
        ("Base rate", percent(binary["base_rate"]), f"the share of {row}s that are positive"),
        ("Mean prediction", percent(binary["mean_probability"]), "the mean P(positive), which should match it"),
    ]
    if binary["auroc"] is not None:
        meaning = "the chance that a positive ranks above a negative; 0.5 is guessing"
        rows.append(("AUROC", f"{binary['auroc']:.3f}", meaning))
    if binary["recall"] is not None:
        meaning = f"it finds {binary['found']:,} of {binary['positives']:,} positives"
        rows.append(("Recall", percent(binary["recall"]), meaning))
    if binary["precision"] is not None:
        meaning = f"{binary['found']:,} of the {binary['flagged']:,} {row}s that it calls positive are so"
        rows.append(("Precision", percent(binary["precision"]), meaning))
    return rows


def _draw_binary(binary: dict[str, Any], row: str, figure: "Figure") -> None:
    ax = plots.reliability(binary["reliability"], figure.subplots(), positive=True)
    ax.set_ylabel(f"positive {row}s (%)")


def _binary_page(results: Results) -> list[Block]:
    if results.binary is None:
        return []
    figures = _binary_figures(results.binary, results.row)
    rows = [[Cell(name, meaning), Cell(value)] for name, value, meaning in figures]
    caption = f"Below the diagonal, the model overstates the chance of a positive. Grey bars count the {results.row}s."
    description = "The rate of positives against P(positive), bin by bin"
    picture = Picture(partial(_draw_binary, results.binary, results.row), description, caption, (3.7, 4.3))
    heading = Heading(f"The positive class: {short(results.binary['positive'])}")
    return [heading, SideBySide([PageTable(["Metric", "Observed"], rows), picture])]


def _binary_text(results: Results) -> list[str]:
    if results.binary is None:
        return []
    lines = [f"  {name} {value}: {meaning}" for name, value, meaning in _binary_figures(results.binary, results.row)]
    return [f"The positive class is {short(results.binary['positive'])}:", *lines]


POSITIVE_CLASS = Section(
    name="positive class",
    needs=[Need(lambda subject: len(subject.pred.class_names) == 2)],
    measure=_measure_binary,
    page=_binary_page,
    text=_binary_text,
)


def _measure_classes(subject: Subject, results: Results) -> None:
    results.by_class = subject.checks.classes


def _class_fault(row: pd.Series) -> str:
    if rate_is_off(row):
        return "Too likely." if row["probability"] > row["rate"] else "Too unlikely."
    return f"Where it gets about {percent(row['band_probability'])}, its rate is {percent(row['band_rate'])}."


def _classes_page(results: Results) -> list[Block]:
    """Each class's mean probability against its share of the labels. Two classes have a section of their own."""
    if len(results.by_class) <= 2:
        return []
    shown = results.by_class.sort_values("p_value", kind="stable").head(CLASSES_ON_PAGE).sort_index()
    rows = []
    for _, row in shown.iterrows():
        fault = _class_fault(row) if row["rejected"] else ""
        expected = Cell(percent(row["probability"]), span(row["low"], row["high"]))
        rows.append([Cell(row["class"], fault), expected, Cell(percent(row["rate"]))])
    how = "If the probabilities are true, a class's rate lies in the grey range 95 % of the time."
    if len(shown) < len(results.by_class):
        how += f" These are the {len(shown)} of {len(results.by_class)} classes that fit worst."
    return [Heading("Classes"), PageTable(["Class", "Mean probability", "True rate"], rows, how)]


CLASSES = Section(name="classes", measure=_measure_classes, page=_classes_page)


def outcomes_of(checks: Checks) -> dict[str, dict[str, Any]]:
    """For each test that was made: its p-value, its level and its result. Regions are judged by intervals alone."""
    p_values = {"overall": checks.overall.p_value, "classes": float(checks.classes["p_value"].min())}
    if checks.local is not None:
        p_values["local"] = checks.local.test.p_value
    tests = [*p_values, "regions"] if len(checks.all_regions) else list(p_values)
    return {
        test: {"p_value": p_values.get(test), "level": BUDGET[test], "rejected": bool(checks.rejected[test])}
        for test in tests
    }


def _measure_tests(subject: Subject, results: Results) -> None:
    results.tests = outcomes_of(subject.checks)
    results.edge_correlation = subject.checks.edge_correlation
    if subject.checks.redraws is None:
        results.notes.append(Note("independence_assumed", INDEPENDENT[subject.pred.about]))


def _correlation(results: Results) -> list[str]:
    if results.edge_correlation is None:
        return []
    where, who = ("of pairs that share a node", "they") if results.about == "pairs" else ("along edges", "neighbours")
    return [
        f"The correlation of errors {where} is {results.edge_correlation:.2f} (0 if {who} err independently). "
        "It is no fault in itself, and the tests allow for it."
    ]


def _tests_page(results: Results) -> list[Block]:
    if results.metrics["nodes"] < LEAST_NODES or not results.tests:
        return []
    rows = []
    for name, test in results.tests.items():
        evidence = "by intervals" if test["p_value"] is None else p_value(test["p_value"])
        answer = "no" if test["rejected"] else "no fault found"
        rows.append([Cell(QUESTIONS[name]), Cell(evidence, f"level {test['level']:g}"), Cell(answer)])
    how = (
        "A p-value is the chance that a calibrated model looks this bad, and counts as a fault at or under its level. "
        f"The levels add up to at most {percent(sum(BUDGET.values()), 0)}, the chance of faulting a calibrated model."
    )
    table = PageTable(["Question", "p-value", "Answer"], rows, how)
    return [Heading("The tests behind the verdict"), table, *map(Paragraph, _correlation(results))]


TESTS = Section(name="tests", measure=_measure_tests, page=_tests_page, text=_correlation)
