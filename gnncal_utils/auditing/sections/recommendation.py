"""The recommended calibrator, and what the scored nodes look like after it. `advice` puts that into words."""

from typing import Any

from ...calibrators.registry import CALIBRATORS
from ...core.base_rate import other_rate
from ...core.predictions import Predictions
from ...metrics.checks import Checks
from ...metrics.classes import binary_scores
from ...metrics.comparison import compare
from ..blocks import Aside, Block, Heading
from ..choice import choose
from ..results import Results
from ..section import Need, Section
from ..subject import Subject
from ..verdict import class_error, region_error
from ..wording import points, reworded
from .comparison import HOW, differences_table
from .evidence import outcomes_of
from .overall import scores


def _errors(checks: Checks, row: str) -> dict[str, str]:
    """The kinds of error that the tests found, each with its size in words."""
    errors = {}
    if checks.rejected["overall"]:
        gap = points(checks.overall.observed)
        errors["overall"] = f"an overall error (confidence and accuracy are {gap} apart on average)"
    if checks.rejected["classes"]:
        errors["classes"] = f"an error in the classes ({class_error(checks.classes)})"
    if checks.local is not None and checks.rejected["local"]:
        errors["local"] = f"a local error (similar {row}s share errors of about {points(checks.local.rms)})"
    elif checks.locally_miscalibrated:
        errors["local"] = f"a local error ({region_error(checks.regions.query('beyond_global').iloc[0])})"
    return errors


def _may_remain(before: Checks, after: Checks) -> bool:
    """A local error that a test no longer finds is not yet mended: its old size must lie outside the new interval."""
    if before.local is None or after.local is None or not before.rejected["local"]:
        return False
    return after.local.high >= before.local.rms


def _effect(subject: Subject, calibrated: Predictions) -> dict[str, Any]:
    """What a calibrator does to the scored nodes. They are tested again, so that no mending is taken on trust."""
    pred = subject.pred
    changes = calibrated.scored()[0].argmax(1) != pred.scored()[0].argmax(1)
    if calibrated is pred:
        gain = None
        checks = subject.checks
    else:
        gain = compare(pred, calibrated, bins=subject.bins, seed=subject.seed).to_dict("index")
        checks = subject.checks_after(calibrated)
    before = _errors(subject.checks, subject.row)
    after = _errors(checks, subject.row)
    gone = [kind for kind in before if kind not in after]
    return {
        "after": scores(calibrated, subject.bins),
        "changed_predictions": int(changes.sum()),
        "gain": gain,
        "mends": [kind for kind in gone if kind != "local" or not _may_remain(subject.checks, checks)],
        "leaves": {kind: size for kind, size in after.items() if kind in before},
        "adds": {kind: size for kind, size in after.items() if kind not in before},
        "tests_after": outcomes_of(checks),
        "local_after": checks.local and {name: getattr(checks.local, name) for name in ("rms", "low", "high")},
        "binary_after": binary_scores(*calibrated.scored()) if len(pred.class_names) == 2 else None,
    }


def _measure(subject: Subject, results: Results) -> None:
    pred = subject.pred
    calibrator, auto = choose(pred, subject.seed, subject.device)
    method = auto.chosen if calibrator is auto else calibrator.name
    results.calibrator = calibrator
    results.recommendation = {
        "method": method,
        "summary": reworded(CALIBRATORS[method].summary, subject.row) if method in CALIBRATORS else None,
        "changes_predictions": not calibrator.preserves_class,
        "validation_nodes": int(pred.mask("val").sum()),
        "cross_validated_nll": auto.scores,
        **_effect(subject, pred if method == "none" else calibrator.transform(pred)),
    }


def _page(results: Results) -> list[Block]:
    if results.recommendation is None or results.recommendation["gain"] is None:
        return []
    table = differences_table(results.recommendation["gain"], "Before", "After")
    return [Heading("Before and after recalibrating"), table, Aside(HOW)]


SECTION = Section(
    name="recommended calibrator",
    needs=[
        Need(
            lambda subject: bool(subject.pred.mask("val").any()),
            "Mark validation nodes in the split (val), apart from the test nodes.",
        ),
        Need(
            lambda subject: other_rate(subject.pred, "val") is None,
            "The validation nodes have another base rate than these probabilities. Calibrate before with_base_rate.",
        ),
    ],
    early=True,
    measure=_measure,
    page=_page,
)
