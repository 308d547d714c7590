"""The probabilities that a rule decides on, and the labels that they may be learned from.

The *estimate* is the model's own probabilities, or those of `consensus_free`. No label both fits it and sets a
threshold, and test labels do neither.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from ..calibrators.base import Calibrator
from ..calibrators.consensus.calibrator import FreeConsensus
from ..calibrators.inputs import Inputs, Labelled, is_cut_out, usual_lead
from ..calibrators.matching import in_order_of, match_classes
from ..calibrators.shift import Summary, check_update, summarise, warn_if_moved, with_examples
from ..calibrators.state import Fit
from ..calibrators.updating import new_labels
from ..core.arrays import UNLABELLED
from ..core.errors import InputError
from ..core.notes import Note, caught_notes, option, warn
from ..core.numerics import generator
from ..core.predictions import Predictions, changed, indices
from ..core.split import Split
from ..core.values import ABSENT, places_of

NAME = "the rule"  # in messages
LEAST = 1e-300  # probability, so that log-odds are finite
LEAST_TO_DIVIDE = 100  # validation labels; an estimate learns too little from half of fewer
LEAST_TO_CORRECT = 20  # labels of an update
STREAM = 80


class Roles(NamedTuple):
    """Which labelled rows do which job."""

    fit: np.ndarray  # the rows whose labels the estimate may learn from
    threshold: Labelled  # the rows that set the threshold
    pool: np.ndarray  # those and all rows that stand as they do: neither the model nor the estimate learned from them
    source: str  # where the threshold's rows came from: "calib", "val", "half of val" or "the update"
    notes: list[Note]

    def shortage(self, needed: int) -> str:
        """How to come by `needed` labels for the threshold."""
        counts = f"needs at least {needed:,} labels to set its threshold, and has {len(self.threshold.nodes):,}"
        return f"{counts} (from {self.source}). Label more rows at random, and mark them calib in the split"


def assign_roles(pred: Predictions, *, learns: bool, seed: int, needs_labels: bool = True) -> Roles:
    """The calib rows set the threshold. Without them the val rows do, but half go to an estimate that `learns`."""
    val = Labelled.of(pred, "val")
    threshold = Labelled.of(pred, "calib")
    if pred.split is None or (needs_labels and not len(val.nodes) + len(threshold.nodes)):
        raise InputError(
            "a threshold needs labelled rows that the model was not trained on; mark them with calib (or val) in the "
            "split column, or with Split(train, val, test, calib=)"
        )
    untrained = ~pred.split.train.numpy()
    if len(threshold.nodes) or not len(val.nodes):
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


def roles_in_update(pred: Predictions, pool: np.ndarray, *, learns: bool, needed: int, seed: int) -> Roles:
    """The calib rows set the threshold, and the val rows correct an estimate that `learns`.

    Other labels are divided here. A third corrects the estimate, if that leaves the threshold twice what is `needed`.
    """
    known = new_labels(pred, pool, ("calib", "val"))
    fit = np.intersect1d(indices(pred.mask("val")), pool)
    if not pred.mask("calib")[known.nodes].any():
        count = min(len(known.nodes) // 3, len(known.nodes) - 2 * needed)
        shuffled = generator(seed, STREAM).permutation(known.nodes)
        fit = np.sort(shuffled[: count if learns and count >= LEAST_TO_CORRECT else 0])
    return Roles(fit, known.take(~np.isin(known.nodes, fit)), np.setdiff1d(pool, fit), "the update", [])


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
    without_graph: np.ndarray  # (N,): the rows that `consensus_free` judged by its row part, though it has a graph part
    positive: int  # the place of the fit's positive class, or ABSENT

    @property
    def chance(self) -> np.ndarray:
        """(N,): the probability of the model's class."""
        return self.probs[np.arange(len(self.probs)), self.predicted]

    @cached_property
    def log_odds(self) -> np.ndarray:
        """(N,): they rank as `chance` does, and still tell rows apart where that has rounded to 1."""
        return log_odds_of(torch.from_numpy(self.probs), torch.from_numpy(self.predicted)).numpy()

    @cached_property
    def positive_log_odds(self) -> np.ndarray:
        """(N,): of the positive class against all others."""
        return log_odds_of(torch.from_numpy(self.probs), torch.full([len(self.probs)], self.positive)).numpy()


def as_chance(thresholds: np.ndarray) -> np.ndarray:
    """Thresholds on log-odds, as thresholds on probabilities. One that no row can reach stays infinite."""
    return np.where(thresholds == np.inf, np.inf, (expit(thresholds) - LEAST).clip(min=0))


def log_odds_of(probs: Tensor, predicted: Tensor) -> Tensor:
    chance = probs.gather(1, predicted[:, None])[:, 0]
    others = probs.scatter(1, predicted[:, None], 0).sum(1)
    return (chance + LEAST).log() - (others + LEAST).log()


def _only_labels_of(pred: Predictions, rows: np.ndarray) -> Predictions:
    """`pred` with the labels of its training rows and of `rows`, which become its val rows."""
    split = Split(pred.mask("train"), np.isin(np.arange(len(pred.labels)), rows))
    return changed(pred, labels=torch.where(split.train | split.val, pred.labels, UNLABELLED), split=split)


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
    positive: str | None = None  # one of `class_names`, if the fit had a positive class

    @classmethod
    def fit(cls, pred: Predictions, rows: np.ndarray, seed: int, fitted: Calibrator | None = None) -> "Estimate":
        """`consensus_free` is handed the labels of the training rows and of `rows`, and no others.

        Without `rows` nothing is learned. A `consensus` that is `fitted` to `pred` may then lend its weights.
        """
        reads = ("edges", "embedding") if len(rows) else ("edges",)
        labelled = indices(pred.mask("val") | pred.mask("calib"))
        summary = summarise(pred, labelled if len(labelled) else np.arange(len(pred.labels)), reads)
        summary = with_examples(summary, Labelled(rows, pred.labels[rows]))
        estimate = cls(list(pred.class_names), usual_lead(pred.logits), pred.calibrated_by, summary)
        estimate.positive = pred.positive
        if len(rows):
            with caught_notes():  # a poor fit costs some size or some accepted rows, but cannot break the guarantee
                fitted = _RuleConsensus(seed=seed).fit(_only_labels_of(pred, rows))
        if fitted is not None:
            meta, arrays = fitted.dump_fit()
            meta["record"]["scores"] = None  # the estimate has its own summary
            arrays = {name: values for name, values in arrays.items() if not name.endswith("_rule")}  # no ties
            estimate.consensus = _RuleConsensus(seed=fitted.seed).load_fit(meta, arrays)
        return estimate

    def update(self, pred: Predictions, roles: Roles) -> "Estimate":
        """A new estimate for `pred`, whose classes are those of the fit. Only the labels of `roles.fit` correct it."""
        summary = check_update(NAME, self.summary, pred, roles.threshold, roles.pool, self._reads)
        result = replace(self, calibrated_by=pred.calibrated_by, summary=summary)
        if self.consensus is not None and len(roles.fit):
            with caught_notes():
                result.consensus = self.consensus.update(changed(_only_labels_of(pred, roles.fit), calibrated_by=None))
        return result

    @property
    def _reads(self) -> list[str]:
        """Degrees count for every rule, since a model errs differently on nodes with other degrees."""
        return ["edges", *(self.consensus.record.inputs if self.consensus else ())]

    @property
    def has_two_parts(self) -> bool:
        return self.consensus is not None and "graph_weights" in self.consensus.state

    def positive_in(self, pred: Predictions) -> int:
        """Where the fit's positive class stands among the classes of `pred`."""
        return match_classes(NAME, self.class_names, pred.class_names)[self.class_names.index(str(self.positive))]

    def check_positive(self, pred: Predictions, *, decides: bool) -> None:
        """Refuse new data that was told another positive class. Its default gives way to the class of the fit.

        But classes without names are matched by their order alone. Where the positive class `decides`, a default
        that speaks against that order is refused too.
        """
        if self.positive is None or pred.positive is None:
            return
        own = pred.class_names[self.positive_in(pred)]
        by_order = ABSENT in places_of(self.class_names, pred.class_names)
        if own != pred.positive and by_order and (decides or pred.positive_told):
            raise InputError(
                f"{NAME} was fitted to find {self.positive!r} among {self.class_names}. In that order it is {own!r} "
                f"here, but the positive class here is {pred.positive!r}. Name the classes as in the fit, or if the "
                f"order is right, pass {option('positive', own)}"
            )
        if own != pred.positive and pred.positive_told:
            raise InputError(
                f"{NAME} was fitted to find {self.positive!r}, but these predictions have "
                f"{option('positive', pred.positive)}. Leave that out, or fit a rule for that class"
            )

    def warn_if_unlike(self, pred: Predictions, rows: np.ndarray) -> None:
        """Warn of each way in which these `rows` of new data are not like those of the fit."""
        if pred.calibrated_by != self.calibrated_by:
            now, old = (
                f"calibrated by {by}" if by else "not calibrated" for by in (pred.calibrated_by, self.calibrated_by)
            )
            text = f"these scores are {now}, but {NAME}'s were {old}, so its guarantee may not hold"
            warn(Note("calibration_differs", text))
        if self.has_two_parts and pred.edge_index is None:
            text = (
                f"these rows have no graph, so {NAME} judged them by their own inputs alone. Its guarantee holds only "
                "if the model saw their neighbours. If that is how you serve, fit it without edges"
            )
            warn(Note("graph_lacking", text))
        whole_for_the_model = self.has_two_parts and is_cut_out(pred)
        reads = [name for name in self._reads if name != "edges" or not whole_for_the_model]
        warn_if_moved(NAME, self.summary, pred, rows, reads)

    def apply(self, pred: Predictions) -> Estimated:
        """It reads no label, not even of training rows, so a threshold means the same on data that has none."""
        blind = changed(pred, labels=torch.full_like(pred.labels, UNLABELLED), split=None)
        ordered, order = in_order_of(NAME, self.class_names, blind)
        everyone = np.arange(len(pred.labels))
        scores = Inputs.of(ordered, (), self.lead).scores
        probs = ordered.probs.double() if ordered.score_kind == "probs" else ordered.logits.double().softmax(1)
        calibrated = bool(pred.calibrated_by)
        notes = []
        without_graph = np.zeros(len(everyone), dtype=bool)
        if self.consensus is not None:
            applied = self.consensus.apply_fit(ordered, everyone)
            probs = applied.scores.logits.double().softmax(1)
            calibrated |= not torch.equal(applied.scores.logits, ordered.logits)
            notes = [note for note in applied.notes if note.code != "no_training_labels"]  # they were hidden just now
            without_graph = without_graph if applied.without_graph is None else applied.without_graph
        predicted = np.argsort(order)[pred.probs.argmax(1).numpy()]
        ruled_out = ~scores.allowed.numpy()
        positive = ABSENT if self.positive is None else self.class_names.index(self.positive)
        return Estimated(blind, order, probs.numpy(), ruled_out, predicted, calibrated, notes, without_graph, positive)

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
