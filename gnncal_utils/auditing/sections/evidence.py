"""The tests behind the verdict, and how far they could allow for neighbours that err together."""

from typing import Any

from ...metrics.checks import BUDGET, Checks
from ..blocks import Block, Cell, Heading, Paragraph, Table
from ..results import Results
from ..section import Section
from ..subject import Subject
from ..verdict import LEAST_NODES
from ..wording import p_value, percent

NO_EDGES = (
    "Without edges, the tests take the nodes' errors to be independent. On a graph neighbours tend to err together, "
    "so the p-values may be optimistic and the intervals too narrow."
)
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
        results.notes.append(NO_EDGES)


def _correlation(results: Results) -> list[str]:
    if results.edge_correlation is None:
        return []
    return [
        f"The correlation of errors along edges is {results.edge_correlation:.2f} (0 if neighbours err independently). "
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
