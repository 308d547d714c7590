"""Run the sections of an audit that the input allows."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from .. import __version__
from ..core.notes import CalibrationWarning
from ..core.predictions import Predictions
from .nodes import Nodes
from .report import Report
from .sections import SECTIONS
from .subject import Subject
from .verdict import verdict

MOST_QUERIES = 5000  # nodes whose neighbourhoods are computed


@contextmanager
def _warnings_into(notes: list[str], row: str) -> Iterator[None]:
    """The package's own warnings become notes, which stay with the report. All others are passed on."""
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", CalibrationWarning)
            yield
    finally:
        for warning in caught:
            note = f"{str(warning.message).rstrip('.')}.".replace("validation node", f"validation {row}")
            if not issubclass(warning.category, CalibrationWarning):
                warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
            elif note not in notes:
                notes.append(note)


def audit(
    pred: Predictions,
    *,
    against: Predictions | None = None,
    bins: int = 15,
    ess: float = 30,
    seed: int = 0,
    device: str = "auto",
) -> Report:
    """Can these confidences be trusted, where not, and what would help?

    The labelled test nodes are scored, or every labelled node if there is no split. The recommended
    calibrator is chosen on the validation nodes. The same input and `seed` give the same report.
    Rows that are pairs or whole graphs get the sections that apply to them.

    Args:
        pred: the predictions, with labels. Edges let the tests allow for neighbours that err together.
            An embedding adds the local error, and groups are tested like any other region.
        against: another model's predictions for the same nodes, to compare with.
        bins: the number of confidence bins, of equal width.
        ess: about how many similar nodes make up a neighbourhood (its effective sample size).
        seed: of every random choice.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.

    Returns:
        A `Report`. A `CalibrationWarning` that arises on the way is among its `notes`.

    >>> pred = gu.Predictions(probs=[0.9, 0.1] * 100, labels=[1, 0, 0, 1] * 50)
    >>> gu.audit(pred).verdict
    'Over-confident by 40.0 points: mean confidence is 90.0 % and accuracy 50.0 %.'
    """
    subject = Subject(pred, against=against, bins=bins, ess=ess, queries=MOST_QUERIES, seed=seed, device=device)
    report = Report(name=pred.name, seed=subject.seed, version=__version__, notes=list(subject.pred.notes))
    with _warnings_into(report.notes, subject.row):
        for section in sorted(SECTIONS, key=lambda section: not section.early):
            section.run(subject, report)
    report.findings, report.verdict = verdict(report)
    report._nodes = Nodes(subject)
    return report
