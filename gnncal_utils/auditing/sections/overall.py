"""The global metrics beside their noise floors, and the tests behind the verdict."""

from functools import partial
from typing import TYPE_CHECKING

from ...metrics.checks import BUDGET, Checks
from ...metrics.nulls import expected_scores
from ...metrics.scores import accuracy, brier, ece, nll, reliability
from ...predictions import Predictions
from ..blocks import Aside, Block, Cell, Heading, Paragraph, Picture, Pictures, Table
from ..results import Results
from ..section import Section
from ..subject import Subject
from ..verdict import LEAST_NODES
from ..wording import METRICS, counted, p_value, percent, score, span

if TYPE_CHECKING:
    from matplotlib.figure import Figure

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
FLOORS = {"accuracy": "confidence", "ece": "ece_floor", "nll": "nll_floor", "brier": "brier_floor"}


def scores(pred: Predictions, bins: int) -> dict[str, float]:
    scored = pred.scored()
    return {
        "accuracy": accuracy(*scored),
        "nll": nll(*scored, floor=pred.floor),
        "brier": brier(*scored),
        "ece": ece(*scored, bins),
    }


def outcomes_of(checks: Checks) -> dict[str, dict]:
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
    probs, labels = subject.pred.scored()
    checks = subject.checks
    results.metrics = {"nodes": len(labels), "classes": probs.shape[1], "bins": subject.bins}
    results.metrics |= scores(subject.pred, subject.bins)
    results.metrics |= {f"ece_{name}": getattr(checks.overall, name) for name in ("floor", "low", "high", "p_value")}
    results.metrics |= expected_scores(probs)
    results.reliability = reliability(probs, labels, subject.bins)
    results.tests = outcomes_of(checks)
    results.edge_correlation = checks.edge_correlation
    if checks.redraws is None:
        results.notes.append(NO_EDGES)


def _draw(results: Results, figure: "Figure") -> None:
    from ... import plots

    plots.reliability(results.reliability, figure.subplots())


def _correlation(results: Results) -> list[str]:
    if results.edge_correlation is None:
        return []
    return [
        f"The correlation of errors along edges is {results.edge_correlation:.2f} (0 if neighbours err independently). "
        "It is no fault in itself, and the tests allow for it."
    ]


def _tests(results: Results) -> list[Block]:
    if results.metrics["nodes"] < LEAST_NODES or not results.tests:
        return []
    rows = []
    for name, test in results.tests.items():
        evidence = "" if test["p_value"] is None else p_value(test["p_value"])
        answer = "no" if test["rejected"] else "no fault found"
        rows.append(
            [Cell(QUESTIONS[name]), Cell(evidence or "see regions", [f"level {test['level']:g}"]), Cell(answer)]
        )
    how = (
        "A p-value is the chance that a calibrated model looks this bad, and counts as a fault at or under its level. "
        f"The levels add up to at most {percent(sum(BUDGET.values()), 0)}, the chance of faulting a calibrated model."
    )
    table = Table(["Question", "p-value", "Answer"], rows)
    return [Heading("The tests behind the verdict"), table, Aside(how), *map(Paragraph, _correlation(results))]


def _page(results: Results) -> list[Block]:
    metrics = results.metrics
    rows = []
    for metric, (name, meaning) in METRICS.items():
        band = [span(metrics["ece_low"], metrics["ece_high"])] if metric == "ece" else []
        floor = Cell(score(metric, metrics[FLOORS[metric]]), band)
        rows.append([Cell(name, [meaning]), Cell(score(metric, metrics[metric])), floor])
    caption = (
        f"Nodes in {metrics['bins']} bins of confidence, with 95 % intervals. Above the diagonal is under-confident, "
        "and below it over-confident. Grey bars count the nodes."
    )
    return [
        Heading(f"Scores on {counted(metrics['nodes'], 'node')}"),
        Table(["Metric", "Observed", "If calibrated"], rows),
        Aside("The last column is what the same probabilities score if they are true; the range holds 95 % of cases."),
        Pictures([Picture(partial(_draw, results), "Accuracy against confidence, bin by bin", caption)]),
        *_tests(results),
    ]


def _text(results: Results) -> list[str]:
    metrics = results.metrics
    lines = [f"Scores on {counted(metrics['nodes'], 'node')} (in brackets, if it were calibrated):"]
    for metric, (name, meaning) in METRICS.items():
        floor = score(metric, metrics[FLOORS[metric]])
        lines.append(f"  {name} {score(metric, metrics[metric])} ({floor}): {meaning}")
    return lines + _correlation(results)


SECTION = Section(name="scores", measure=_measure, page=_page, text=_text)
