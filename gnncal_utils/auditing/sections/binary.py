"""Two classes, seen from the positive one, which is the second."""

from functools import partial
from typing import TYPE_CHECKING, Any

from ...metrics.classes import binary_scores, positive_reliability
from ..blocks import Block, Cell, Heading, Picture, Row, Table
from ..results import Results
from ..section import Need, Section
from ..subject import Subject
from ..wording import noun, percent, short

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _measure(subject: Subject, results: Results) -> None:
    scored = subject.pred.scored()
    results.binary = {"positive": subject.pred.class_names[1], **binary_scores(*scored)}
    results.binary["reliability"] = positive_reliability(*scored, subject.bins)


def _rows(binary: dict[str, Any], row: str) -> list[tuple[str, str, str]]:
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


def _draw(binary: dict[str, Any], row: str, figure: "Figure") -> None:
    from ... import plots

    plots.reliability(binary["reliability"], figure.subplots(), positive=True).set_ylabel(f"positive {row}s (%)")


def _page(results: Results) -> list[Block]:
    if results.binary is None:
        return []
    rows = [[Cell(name, meaning), Cell(value)] for name, value, meaning in _rows(results.binary, noun(results))]
    caption = (
        f"Below the diagonal, the model overstates the chance of a positive. Grey bars count the {noun(results)}s."
    )
    description = "The rate of positives against P(positive), bin by bin"
    picture = Picture(partial(_draw, results.binary, noun(results)), description, caption, (3.7, 4.3))
    heading = Heading(f"The positive class: {short(results.binary['positive'])}")
    return [heading, Row([Table(["Metric", "Observed"], rows), picture])]


def _text(results: Results) -> list[str]:
    if results.binary is None:
        return []
    lines = [f"  {name} {value}: {meaning}" for name, value, meaning in _rows(results.binary, noun(results))]
    return [f"The positive class is {short(results.binary['positive'])}:", *lines]


SECTION = Section(
    name="positive class",
    needs=[Need(lambda subject: len(subject.pred.class_names) == 2)],
    measure=_measure,
    page=_page,
    text=_text,
)
