"""What would help: the recommended calibrator with its effect, and how many predictions can be accepted."""

from typing import Any

from ...calibrators.registry import CALIBRATORS
from ...core.base_rate import other_rate
from ...core.predictions import Predictions
from ...decisions.acceptance import acceptance_levels
from ...metrics.classes import binary_scores
from ...metrics.comparison import compare
from ...metrics.verdict import Checks
from ..choice import choose
from ..page import Aside, Block, Cell, Heading, PageTable
from ..section import Need, Results, Section
from ..subject import Subject
from ..verdict import class_error, region_error
from ..wording import in_a_list, percent, points
from .comparison import HOW, differences_table
from .overall import outcomes_of, scores_of

ALLOWED_ERRORS = (0.01, 0.05, 0.1)
CONFIDENCE = 0.9  # with which the bound on each of those holds

SOUND_LABELS = Need(lambda subject: subject.suspect_labels is None, "Check the labels first.")


def _has(subject: Subject, part: str) -> bool:
    return bool(subject.pred.mask(part).any())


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
    """A local error that a test no longer finds counts as gone only if its old size is above the new interval."""
    if before.local is None or after.local is None or not before.rejected["local"]:
        return False
    return after.local.high >= before.local.rms


def _effect(subject: Subject, calibrated: Predictions) -> dict[str, Any]:
    """What a calibrator does to the scored nodes. They are tested again, so that no gain is taken on trust."""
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
        "after": scores_of(calibrated, subject.bins),
        "changed_predictions": int(changes.sum()),
        "gain": gain,
        "mends": [kind for kind in gone if kind != "local" or not _may_remain(subject.checks, checks)],
        "leaves": {kind: size for kind, size in after.items() if kind in before},
        "adds": {kind: size for kind, size in after.items() if kind not in before},
        "tests_after": outcomes_of(checks),
        "local_after": checks.local and {name: getattr(checks.local, name) for name in ("rms", "low", "high")},
        "binary_after": binary_scores(*calibrated.scored()) if len(pred.class_names) == 2 else None,
    }


def _measure_calibrator(subject: Subject, results: Results) -> None:
    pred = subject.pred
    calibrator, auto = choose(pred, subject.seed, subject.device)
    method = auto.chosen if calibrator is auto else calibrator.name
    results.calibrator = calibrator
    results.recommendation = {
        "method": method,
        "summary": CALIBRATORS[method].summary if method in CALIBRATORS else None,
        "changes_predictions": not calibrator.preserves_class,
        "validation_nodes": int(pred.mask("val").sum()),
        "cross_validated_nll": auto.scores,
        **_effect(subject, pred if method == "none" else calibrator.transform(pred)),
    }


def _calibrator_page(results: Results) -> list[Block]:
    if results.recommendation is None or results.recommendation["gain"] is None:
        return []
    table = differences_table(results.recommendation["gain"], "Before", "After")
    return [Heading("Before and after recalibrating"), table, Aside(HOW)]


CALIBRATOR = Section(
    name="recommended calibrator",
    needs=[
        SOUND_LABELS,
        Need(
            lambda subject: _has(subject, "val"),
            "Mark validation {row}s in the split (val), apart from the test {row}s.",
        ),
        Need(
            lambda subject: other_rate(subject.pred, "val") is None,
            "The validation {row}s have another base rate than these probabilities. Calibrate before with_base_rate.",
        ),
    ],
    early=True,
    measure=_measure_calibrator,
    page=_calibrator_page,
)


def _measure_acceptance(subject: Subject, results: Results) -> None:
    results.acceptance = acceptance_levels(subject.pred, results.calibrator, ALLOWED_ERRORS, CONFIDENCE, subject.seed)


def _accepted_share(level: dict[str, Any], labels: int) -> Cell:
    if level["accepted"]:
        return Cell(percent(level["accepted"], 0))
    return Cell("none", f"needs {level['labels_needed']} labels" if labels < level["labels_needed"] else "")


def _guarantee(found: dict[str, Any]) -> str:
    text = f"Each bound holds with {percent(CONFIDENCE, 0)} confidence, from {found['labels']:,} {found['part']} labels"
    text += "." if found["part"] == "calib" else "; less surely if those stopped the model."
    if found["score"] == "auto":
        return f"{text} gu.Acceptance and gnncal decide make the rule."
    return f"{text} This ranks by the model's confidence. gu.Acceptance and gnncal decide use more evidence."


def _acceptance_page(results: Results) -> list[Block]:
    found = results.acceptance
    if found is None:
        return []
    rows = []
    for level in found["levels"]:
        wrong = Cell(percent(level["wrong"]) if level["accepted"] else "")
        rows.append([Cell(percent(level["error"], 0)), _accepted_share(level, found["labels"]), wrong])
    table = PageTable(["Allowed error", "Accepted", "Wrong among those"], rows)
    return [Heading("What can be accepted"), table, Aside(_guarantee(found))]


def _acceptance_text(results: Results) -> list[str]:
    found = results.acceptance
    if found is None:
        return []
    cells = [_accepted_share(level, found["labels"]) for level in found["levels"]]
    shares = in_a_list([f"{cell.text} ({cell.detail})" if cell.detail else cell.text for cell in cells])
    return [f"At 1, 5 and 10 % error, this share can be accepted: {shares}. {_guarantee(found)}"]


def _has_threshold_rows(subject: Subject) -> bool:
    """Whether labels that no calibrator has seen can set a threshold."""
    return _has(subject, "calib") or (_has(subject, "val") and not subject.pred.calibrated_by)


ACCEPTANCE = Section(
    name="what can be accepted",
    needs=[
        SOUND_LABELS,
        Need(
            lambda subject: _has_threshold_rows(subject) or not subject.given.mask("calib").any(),
            "The calib {row}s were scored. Mark other {row}s as test, so that these can set the thresholds.",
        ),
        Need(lambda subject: _has(subject, "val") or _has(subject, "calib")),  # the recommendation asks for them
        Need(_has_threshold_rows, "Mark rows that no calibrator has seen as calib in the split."),
    ],
    measure=_measure_acceptance,
    page=_acceptance_page,
    text=_acceptance_text,
)
