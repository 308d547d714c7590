"""The probabilities that a rule decides on: the model's own, or those of `consensus_free`."""

import warnings
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch

from ..calibrators.base import Record
from ..calibrators.cautions import match_classes
from ..calibrators.consensus.calibrator import FreeConsensus
from ..calibrators.inputs import Inputs, usual_lead
from ..calibrators.shift import Summary, summarise, warn_if_moved
from ..core import storage
from ..core.arrays import UNLABELLED, as_tensor
from ..core.errors import InputError
from ..core.notes import CalibrationWarning, warn
from ..core.predictions import Predictions, changed
from ..core.split import Split

NAME = "the rule"  # in messages
LEAST = 1e-300  # probability, so that log-odds are finite


@dataclass(frozen=True, eq=False)
class View:
    """N rows as a rule sees them. The K classes are in the order of the fit, and `pred` has no labels."""

    pred: Predictions
    order: list[int]  # where each class of the fit stands in the caller's predictions
    probs: np.ndarray  # (N, K)
    ruled_out: np.ndarray  # (N, K): the model masked the class, as with a logit of -inf
    predicted: np.ndarray  # (N,): the model's class
    calibrated: bool  # whether a calibrator made `probs`
    notes: list[str]

    @property
    def chance(self) -> np.ndarray:
        """(N,): the probability of the model's class."""
        return self.probs[np.arange(len(self.probs)), self.predicted]

    @property
    def log_odds(self) -> np.ndarray:
        """(N,): they rank as `chance` does, and still tell rows apart where that has rounded to 1."""
        others = self.probs.sum(1, where=np.arange(len(self.order)) != self.predicted[:, None])
        return np.log(self.chance + LEAST) - np.log(others + LEAST)


def _probs(pred: Predictions) -> np.ndarray:
    return (pred.probs.double() if pred.rows.scores.kind == "probs" else pred.logits.double().softmax(1)).numpy()


def _origin(calibrated_by: str | None) -> str:
    return f"calibrated by {calibrated_by}" if calibrated_by else "not calibrated"


def _fit_consensus(pred: Predictions, rows: np.ndarray, seed: int) -> FreeConsensus:
    """It is handed the labels of the training rows and of `rows`, and no others."""
    split = Split(pred.mask("train"), np.isin(np.arange(len(pred.labels)), rows))
    labels = torch.where(split.train | split.val, pred.labels, UNLABELLED)
    # A poor fit costs a rule some size or some accepted rows. It cannot break the guarantee.
    with warnings.catch_warnings(action="ignore", category=CalibrationWarning):
        return FreeConsensus(seed=seed).fit(changed(pred, labels=labels, split=split))


@dataclass(eq=False)
class Estimate:
    """What a rule knows before it sets a threshold."""

    class_names: list[str]
    lead: float  # see `usual_lead`
    calibrated_by: str | None  # the calibrator that had made the scores of the fit
    summary: Summary  # of those scores
    consensus: FreeConsensus | None = None

    def __post_init__(self) -> None:
        if self.consensus is not None:  # `view` does the warning, so the calibrator need not
            self.consensus.record = replace(self.consensus.record, scores=None)

    @classmethod
    def of(cls, pred: Predictions, consensus: FreeConsensus | None) -> "Estimate":
        return cls(list(pred.class_names), usual_lead(pred.logits), pred.calibrated_by, summarise(pred), consensus)

    @classmethod
    def fit(cls, pred: Predictions, rows: np.ndarray, seed: int) -> "Estimate":
        """`consensus_free`, fitted on `rows`. Without any, the model's probabilities stay as they are."""
        return cls.of(pred, _fit_consensus(pred, rows, seed) if len(rows) else None)

    def view(self, pred: Predictions, *, new: bool = True) -> View:
        """It reads no label, not even of training rows, so a threshold means the same on data that has none.

        Data that is `new` gets one warning if its scores are not like those of the fit.
        """
        order = match_classes(NAME, self.class_names, pred.class_names)
        if pred.calibrated_by != self.calibrated_by:
            old = _origin(self.calibrated_by)
            now = _origin(pred.calibrated_by)
            warn(f"{NAME} was fitted on scores that were {old}, but these are {now}, so its guarantee may not hold")
        if new:
            warn_if_moved(NAME, self.summary, pred)
        labels = torch.full_like(pred.labels, UNLABELLED)
        blind = changed(pred, labels=labels, split=None, notes=(), calibrated_by=None)
        estimated = self._transform(blind)
        ruled_out = Inputs.of(blind, (), self.lead).ruled_out
        return View(
            blind,
            order,
            probs=_probs(estimated)[:, order],
            ruled_out=np.zeros(pred.probs.shape, dtype=bool) if ruled_out is None else ruled_out.numpy()[:, order],
            predicted=np.argsort(order)[pred.probs.argmax(1).numpy()],
            calibrated=bool(pred.calibrated_by or estimated.calibrated_by),
            notes=[note.replace(FreeConsensus.name, "The rule") for note in estimated.notes if "labels" not in note],
        )

    def _transform(self, blind: Predictions) -> Predictions:
        if self.consensus is None:
            return blind
        try:
            return self.consensus.transform(blind)
        except InputError as error:
            raise InputError(str(error).replace(FreeConsensus.name, NAME)) from None

    def pack(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Plain values and arrays, for a file."""
        meta = {name: value for name, value in vars(self).items() if name != "consensus"}
        if self.consensus is None:
            return meta, {}
        meta["consensus"] = {"seed": self.consensus.seed, "record": asdict(self.consensus.record)}
        return meta, self.consensus.state

    @classmethod
    def unpack(cls, meta: dict[str, Any], arrays: storage.Arrays) -> "Estimate":
        saved = meta.pop("consensus", None)
        if saved is None:
            return cls(**meta)
        consensus = FreeConsensus(seed=saved["seed"])
        consensus.record = Record(**saved["record"])
        consensus.class_names = meta["class_names"]
        consensus.state = {name: as_tensor(name, values) for name, values in arrays.items()}
        return cls(**meta, consensus=consensus)
