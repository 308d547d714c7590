"""Which labels fit a rule's estimate, and which set its threshold. None does both, and test labels do neither."""

from typing import NamedTuple

import numpy as np

from ..calibrators.labelled import Labelled
from ..core.errors import InputError
from ..core.notes import warn
from ..core.predictions import Predictions
from ..core.randomness import generator

LEAST_TO_DIVIDE = 100  # validation labels; an estimate learns too little from half of fewer
STREAM = 80


class Roles(NamedTuple):
    fit: np.ndarray  # the rows whose labels the estimate may learn from
    threshold: Labelled  # the rows that set the threshold
    pool: np.ndarray  # those and all rows that stand as they do: neither the model nor the estimate learned from them
    source: str  # where the threshold's rows came from: "calib", "val" or "half of val"
    notes: list[str]

    def shortage(self, needed: int) -> str:
        """How to come by `needed` labels for the threshold."""
        counts = f"needs at least {needed:,} labels to set its threshold, and has {len(self.threshold.nodes):,}"
        return f"{counts} (from {self.source}). Label more rows at random, and mark them calib in the split"


def deal(pred: Predictions, *, learns: bool, seed: int) -> Roles:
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
    note = f"{division}. If the model was stopped or tuned on them, that weakens the guarantee."
    if pred.calibrated_by:
        warn(
            f"these predictions are already calibrated, by {pred.calibrated_by}, probably on the val rows that now set "
            "the threshold. Then the guarantee does not hold. Pass the model's own output, or mark other rows calib"
        )
    return Roles(fit, val.take(~fitting), np.flatnonzero(untrained), "half of val" if len(fit) else "val", [note])
