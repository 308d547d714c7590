"""The probabilities that a rule decides on, and the labels that they may be learned from.

The *estimate* is the model's own probabilities, or those of `consensus_free`. No label both fits it and sets a
threshold, and test labels do neither.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from ..calibrators.base import Calibrator
from ..calibrators.consensus.calibrator import FreeConsensus
from ..calibrators.inputs import Inputs, Labelled, usual_lead
from ..calibrators.matching import Summary, match_classes, summarise, warn_if_moved
from ..calibrators.state import Fit
from ..core.arrays import UNLABELLED
from ..core.errors import InputError
from ..core.notes import Note, caught_notes, warn
from ..core.numerics import generator
from ..core.predictions import Predictions, changed
from ..core.split import Split

NAME = "the rule"  # in messages
LEAST = 1e-300  # probability, so that log-odds are finite
LEAST_TO_DIVIDE = 100  # validation labels; an estimate learns too little from half of fewer
STREAM = 80


class Roles(NamedTuple):
    """Which labelled rows do which job."""

    fit: np.ndarray  # the rows whose labels the estimate may learn from
    threshold: Labelled  # the rows that set the threshold
    pool: np.ndarray  # those and all rows that stand as they do: neither the model nor the estimate learned from them
    source: str  # where the threshold's rows came from: "calib", "val" or "half of val"
    notes: list[Note]

    def shortage(self, needed: int) -> str:
        """How to come by `needed` labels for the threshold."""
        counts = f"needs at least {needed:,} labels to set its threshold, and has {len(self.threshold.nodes):,}"
        return f"{counts} (from {self.source}). Label more rows at random, and mark them calib in the split"


def assign_roles(pred: Predictions, *, learns: bool, seed: int) -> Roles:
    """The calib rows set the threshold. Without them the val rows do, but half go to an estimate that `learns`."""
    val = Labelled.of(pred, "val")
    threshold = Labelled.of(pred, "calib")
    if pred.split is None or not len(val.nodes) + len(threshold.nodes):
        raise InputError(
            "a threshold needs labelled rows that the model was not trained on; mark them with calib (or val) in the "
            "split column, or with Split(train, val, test, calib=)"
        )
    untrained = ~pred.split.train.numpy()
    if len(threshold.nodes):
        pool = np.flatnonzero(untrained & ~pred.split.val.numpy())
        return Roles(val.nodes if learns else val.nodes[:0], threshold, pool, "calib", [])

    fitting = np.zeros(len(val.nodes), dtype=bool)
    if learns and len(val.nodes) >= LEAST_TO_DIVIDE:
        fitting[generator(seed, STREAM).permutation(len(fitting))[: len(fitting) // 2]] = True
    fit = val.nodes[fitting]
    untrained[fit] = False
    division = f"The split has no labelled calib rows, so {int((~fitting).sum()):,} val rows set the threshold"
    if len(fit):
        division += f", and the other {len(fit):,} fitted the estimate"
    caveat = "If the model was stopped or tuned on them, that weakens the guarantee."
    note = Note("threshold_from_val", f"{division}. {caveat}")
    if pred.calibrated_by:
        text = (
            f"these predictions are already calibrated, by {pred.calibrated_by}, probably on the val rows that now set "
            "the threshold. Then the guarantee does not hold. Pass the model's own output, or mark other rows calib"
        )
        warn(Note("threshold_rows_reused", text))
    return Roles(fit, val.take(~fitting), np.flatnonzero(untrained), "half of val" if len(fit) else "val", [note])


@dataclass(frozen=True, eq=False)
class Estimated:
    """N rows as a rule sees them. The K classes are in the order of the fit, and `pred` has no labels."""

    pred: Predictions
    order: list[int]  # where each class stands in the caller's order
    probs: np.ndarray  # (N, K)
    ruled_out: np.ndarray  # (N, K): the model masked the class, as with a logit of -inf
    predicted: np.ndarray  # (N,): the model's class
    calibrated: bool  # whether a calibrator made `probs`
    notes: list[Note]

    @property
    def chance(self) -> np.ndarray:
        """(N,): the probability of the model's class."""
        return self.probs[np.arange(len(self.probs)), self.predicted]

    @cached_property
    def log_odds(self) -> np.ndarray:
        """(N,): they rank as `chance` does, and still tell rows apart where that has rounded to 1."""
        others = self.probs.sum(1, where=np.arange(self.probs.shape[1]) != self.predicted[:, None])
        return np.log(self.chance + LEAST) - np.log(others + LEAST)


class _RuleConsensus(FreeConsensus):
    """`consensus_free` inside a rule, whose messages name the rule."""

    name = NAME


@dataclass(eq=False)
class Estimate:
    """What a rule knows before it sets a threshold."""

    class_names: list[str]
    lead: float  # see `usual_lead`
    calibrated_by: str | None  # the calibrator that had made the scores of the fit
    summary: Summary  # of those scores
    consensus: Calibrator | None = None  # without one, the model's probabilities stay as they are

    @classmethod
    def fit(cls, pred: Predictions, rows: np.ndarray, seed: int, fitted: Calibrator | None = None) -> "Estimate":
        """`consensus_free` is handed the labels of the training rows and of `rows`, and no others.

        Without `rows` nothing is learned. A `consensus` that is `fitted` to `pred` may then lend its weights.
        """
        estimate = cls(list(pred.class_names), usual_lead(pred.logits), pred.calibrated_by, summarise(pred))
        if len(rows):
            split = Split(pred.mask("train"), np.isin(np.arange(len(pred.labels)), rows))
            labels = torch.where(split.train | split.val, pred.labels, UNLABELLED)
            with caught_notes():  # a poor fit costs some size or some accepted rows, but cannot break the guarantee
                fitted = _RuleConsensus(seed=seed).fit(changed(pred, labels=labels, split=split))
        if fitted is not None:
            meta, arrays = fitted.dump_fit()
            meta["record"]["scores"] = None  # `apply` warns of a shift, so the calibrator need not
            estimate.consensus = _RuleConsensus(seed=fitted.seed).load_fit(meta, arrays)
        return estimate

    def apply(self, pred: Predictions, *, new: bool = True) -> Estimated:
        """It reads no label, not even of training rows, so a threshold means the same on data that has none.

        Data that is `new` gets one warning if its scores are not like those of the fit.
        """
        order = match_classes(NAME, self.class_names, pred.class_names)
        if pred.calibrated_by != self.calibrated_by:
            now, old = (
                f"calibrated by {by}" if by else "not calibrated" for by in (pred.calibrated_by, self.calibrated_by)
            )
            text = f"these scores are {now}, but {NAME}'s were {old}, so its guarantee may not hold"
            warn(Note("calibration_differs", text))
        if new:
            warn_if_moved(NAME, self.summary, pred)

        blind = changed(pred, labels=torch.full_like(pred.labels, UNLABELLED), split=None, notes=(), calibrated_by=None)
        result = blind if self.consensus is None else self.consensus.transform(blind)
        probs = result.probs.double() if result.score_kind == "probs" else result.logits.double().softmax(1)
        ruled_out = Inputs.of(blind, (), self.lead).ruled_out
        return Estimated(
            blind,
            order,
            probs=probs.numpy()[:, order],
            ruled_out=np.zeros(probs.shape, bool) if ruled_out is None else ruled_out.numpy()[:, order],
            predicted=np.argsort(order)[pred.probs.argmax(1).numpy()],
            calibrated=bool(pred.calibrated_by or result.calibrated_by),
            notes=[note for note in result.notes if note.code != "no_training_labels"],  # they were hidden just now
        )

    def dump_fit(self) -> Fit:
        if self.consensus is None:
            return {name: value for name, value in vars(self).items() if name != "consensus"}, {}
        meta, arrays = self.consensus.dump_fit()
        return vars(self) | {"consensus": meta | {"seed": self.consensus.seed}}, arrays

    @classmethod
    def load_fit(cls, meta: dict[str, Any], arrays: dict[str, Any]) -> "Estimate":
        estimate = cls(**meta)
        if saved := meta.get("consensus"):  # some files name the classes only for the estimate
            estimate.consensus = _RuleConsensus(seed=saved["seed"]).load_fit(meta | saved, arrays)
        return estimate
