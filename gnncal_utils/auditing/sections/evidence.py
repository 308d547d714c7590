"""The tests behind the verdict, and how far they could allow for neighbours that err together."""

from typing import Any

from ...metrics.checks import BUDGET, Checks
from ...metrics.fields import MOST_PAIRS
from ..blocks import Block, Cell, Heading, Paragraph, Table
from ..results import Results
from ..section import Section
from ..subject import Subject
from ..verdict import LEAST_NODES
from ..wording import noun, p_value, percent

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


def _measure(subject: Subject, results: Results) -> None:
    results.tests = outcomes_of(subject.checks)
    results.edge_correlation = subject.checks.edge_correlation
    if subject.checks.redraws is None:
        results.notes.append(INDEPENDENT[subject.pred.about])


def _correlation(results: Results) -> list[str]:
    if results.edge_correlation is None:
        return []
    where, who = ("of pairs that share a node", "they") if noun(results) == "pair" else ("along edges", "neighbours")
    return [
        f"The correlation of errors {where} is {results.edge_correlation:.2f} (0 if {who} err independently). "
        "It is no fault in itself, and the tests allow for it."
    ]


def _page(results: Results) -> list[Block]:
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
    table = Table(["Question", "p-value", "Answer"], rows, how)
    return [Heading("The tests behind the verdict"), table, *map(Paragraph, _correlation(results))]


SECTION = Section(name="tests", measure=_measure, page=_page, text=_correlation)
