"""The global metrics beside their noise floors, and the reliability diagram."""

from functools import partial
from typing import TYPE_CHECKING

from ...core.predictions import Predictions
from ...metrics.nulls import expected_scores
from ...metrics.scores import accuracy, brier, ece, nll, reliability
from ..blocks import Block, Cell, Heading, Picture, Row, Table
from ..results import Results
from ..section import Section
from ..subject import Subject
from ..wording import METRICS, counted, noun, score, span

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FLOORS = {"accuracy": "confidence", "ece": "ece_floor", "nll": "nll_floor", "brier": "brier_floor"}


def scores(pred: Predictions, bins: int) -> dict[str, float]:
    scored = pred.scored()
    return {
        "accuracy": accuracy(*scored),
        "nll": nll(*scored, floor=pred.floor),
        "brier": brier(*scored),
        "ece": ece(*scored, bins),
    }


def _measure(subject: Subject, results: Results) -> None:
    probs, labels = subject.pred.scored()
    checks = subject.checks
    results.metrics = {"nodes": len(labels), "classes": probs.shape[1], "bins": subject.bins}
    results.metrics |= scores(subject.pred, subject.bins)
    results.metrics |= {f"ece_{name}": getattr(checks.overall, name) for name in ("floor", "low", "high", "p_value")}
    results.metrics |= expected_scores(probs)
    results.reliability = reliability(probs, labels, subject.bins)


def _draw(results: Results, figure: "Figure") -> None:
    from ... import plots

    plots.reliability(results.reliability, figure.subplots())


def _page(results: Results) -> list[Block]:
    metrics = results.metrics
    rows = []
    for metric, (name, meaning) in METRICS.items():
        band = span(metrics["ece_low"], metrics["ece_high"]) if metric == "ece" else ""
        floor = Cell(score(metric, metrics[FLOORS[metric]]), band)
        rows.append([Cell(name, meaning), Cell(score(metric, metrics[metric])), floor])
    caption = (
        f"{noun(results).capitalize()}s in {metrics['bins']} bins of confidence, with 95 % intervals. Above the "
        f"diagonal is under-confident, and below it over-confident. Grey bars count the {noun(results)}s."
    )
    how = "The last column is what the same probabilities score if they are true; the range holds 95 % of cases."
    table = Table(["Metric", "Observed", "If calibrated"], rows, how)
    picture = Picture(partial(_draw, results), "Accuracy against confidence, bin by bin", caption)
    return [Heading(f"Scores on {counted(metrics['nodes'], noun(results))}"), Row([table, picture])]


def _text(results: Results) -> list[str]:
    metrics = results.metrics
    lines = [f"Scores on {counted(metrics['nodes'], noun(results))} (in brackets, if it were calibrated):"]
    for metric, (name, meaning) in METRICS.items():
        floor = score(metric, metrics[FLOORS[metric]])
        lines.append(f"  {name} {score(metric, metrics[metric])} ({floor}): {meaning}")
    return lines


SECTION = Section(name="scores", measure=_measure, page=_page, text=_text)
