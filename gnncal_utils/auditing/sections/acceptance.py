"""How many predictions can be accepted at 1, 5 and 10 % error. It fits no estimate of its own.

The recommended calibrator has learned from the val labels. So it may rank the rows only if calib labels set the
thresholds. Otherwise the val labels set them, on the model's own confidence.
"""

from typing import Any

import numpy as np

from ...calibrators.auto import Auto
from ...calibrators.consensus.calibrator import FreeConsensus
from ...decisions import ladder
from ...decisions.estimate import Estimate
from ...decisions.roles import deal
from ..blocks import Aside, Block, Cell, Heading, Table
from ..results import Results
from ..section import Need, Section
from ..subject import Subject
from ..wording import listed, percent

ERRORS = (0.01, 0.05, 0.1)
CONFIDENCE = 0.9


def _consensus(auto: object) -> FreeConsensus | None:
    """`consensus_free` has the weights of `consensus`, so the audit's fit serves for both."""
    if not isinstance(auto, Auto) or auto.chosen != "consensus":
        return None
    free = FreeConsensus(seed=auto.seed)
    free.state = auto.state
    free.record = auto.record
    free.class_names = auto.class_names
    return free


def _measure(subject: Subject, results: Results) -> None:
    pred = subject.pred
    roles = deal(pred, learns=False, seed=subject.seed)
    consensus = _consensus(results.calibrator) if roles.source == "calib" else None
    view = Estimate.of(pred, consensus).view(pred, new=False)
    log_odds = view.log_odds
    wrong = view.predicted != pred.labels.numpy()
    rows = roles.threshold.nodes
    scored = pred.mask().numpy()
    levels = []
    for error in ERRORS:
        steps = ladder.build(log_odds[roles.pool], len(rows), error, CONFIDENCE, calibrated=view.calibrated)
        accepted = log_odds[scored] >= ladder.walk(steps, log_odds[rows], wrong[rows], error, CONFIDENCE)
        found = float(wrong[scored][accepted].mean()) if accepted.any() else np.nan
        level = {"error": error, "accepted": float(accepted.mean()), "wrong": found}
        levels.append(level | {"labels_needed": ladder.labels_needed(error, CONFIDENCE)})
    results.acceptance = {"confidence": CONFIDENCE, "score": "auto" if consensus else "model"}
    results.acceptance |= {"part": roles.source, "labels": len(rows), "levels": levels}


def _share(level: dict[str, Any], labels: int) -> Cell:
    if level["accepted"]:
        return Cell(percent(level["accepted"], 0))
    return Cell("none", f"needs {level['labels_needed']} labels" if labels < level["labels_needed"] else "")


def _how(found: dict[str, Any]) -> str:
    text = f"Each bound holds with {percent(CONFIDENCE, 0)} confidence, from {found['labels']:,} {found['part']} labels"
    text += "." if found["part"] == "calib" else "; less surely if those stopped the model."
    if found["score"] == "auto":
        return f"{text} gu.Acceptance and gnncal decide make the rule."
    return f"{text} This ranks by the model's confidence. gu.Acceptance and gnncal decide use more evidence."


def _page(results: Results) -> list[Block]:
    found = results.acceptance
    if found is None:
        return []
    rows = []
    for level in found["levels"]:
        wrong = Cell(percent(level["wrong"]) if level["accepted"] else "")
        rows.append([Cell(percent(level["error"], 0)), _share(level, found["labels"]), wrong])
    table = Table(["Allowed error", "Accepted", "Wrong among those"], rows)
    return [Heading("What can be accepted"), table, Aside(_how(found))]


def _text(results: Results) -> list[str]:
    found = results.acceptance
    if found is None:
        return []
    cells = [_share(level, found["labels"]) for level in found["levels"]]
    shares = listed([f"{cell.text} ({cell.detail})" if cell.detail else cell.text for cell in cells])
    return [f"At 1, 5 and 10 % error, this share can be accepted: {shares}. {_how(found)}"]


def _has(subject: Subject, part: str) -> bool:
    return bool(subject.pred.mask(part).any())


SECTION = Section(
    name="what can be accepted",
    needs=[
        Need(lambda subject: _has(subject, "val") or _has(subject, "calib")),  # the recommendation asks for them
        Need(
            lambda subject: _has(subject, "calib") or not subject.pred.calibrated_by,
            "Mark rows that no calibrator has seen as calib in the split.",
        ),
    ],
    measure=_measure,
    page=_page,
    text=_text,
)
