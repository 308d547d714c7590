"""After a shift, a few new labels correct a fit. Its output z, as log-probabilities, becomes

    a · z + b,

for a factor a and a bias b for each class. These lower the new labels' NLL, under a normal prior around the values
that they had before, at first a = 1 and b = 0. So few labels change little. A calibrator that keeps the model's class
then puts it back on top (ties.py), or else gets no biases.
"""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from torch import Tensor

from ..core.arrays import ArrayLike
from ..core.errors import InputError
from ..core.predictions import Predictions
from ..core.split import as_rows
from .inputs import Labelled, Scores
from .state import State
from .ties import Ties

FACTOR_SPREAD = 0.5  # the prior's standard deviation of log a
BIAS_SPREAD = 0.3  # and of each b
LEAST_LOG_PROBABILITY = -50  # of a class that is not ruled out


def untrained_rows(pred: Predictions, rows: ArrayLike) -> np.ndarray:
    """Those of the `rows` (by default of all) that are not marked as training rows, in rising order."""
    asked = np.unique(as_rows(rows, len(pred.labels)))
    return asked if pred.split is None else asked[~pred.split.train.numpy()[asked]]


def new_labels(pred: Predictions, pool: np.ndarray, parts: tuple[str, str]) -> Labelled:
    """The labelled rows of the `pool` in the first of the `parts` that has any; or else those that are in no part."""
    candidates = [pred.mask(part) for part in parts]
    candidates.append((pred.labels >= 0) & (True if pred.split is None else ~pred.split.test))
    for mask in candidates:
        if len(rows := pool[mask.numpy()[pool]]):
            return Labelled(rows, pred.labels[rows])
    raise InputError(
        "an update needs labelled rows, and never uses those of train or test; "
        f"label some new rows at random, and give no split or mark them {parts[0]}"
    )


def _corrected(scores: Scores, weights: Tensor) -> Tensor:
    """`weights` holds log a, and then b."""
    log_probs = scores.logits.double().masked_fill(~scores.allowed, -torch.inf).log_softmax(1)
    logits = weights[0].exp() * log_probs.clamp(min=LEAST_LOG_PROBABILITY) + weights[1:]
    return logits.masked_fill(~scores.allowed, -torch.inf)


def fit_update(scores: Scores, labels: Tensor, state: State, *, biases: bool) -> Tensor:
    """The weights for a calibrator's `scores` of labelled rows. `state` may hold those of an earlier update."""
    classes = scores.logits.shape[1]
    before = state.get("update_weights", torch.zeros(1 + classes, dtype=torch.float64))
    spreads = torch.tensor([FACTOR_SPREAD] + [BIAS_SPREAD * biases] * classes)
    truth = F.one_hot(labels, classes)

    def loss_and_gradient(steps: np.ndarray) -> tuple[float, np.ndarray]:
        """`steps` are in standard deviations of the prior."""
        weights = before + spreads * torch.from_numpy(steps)
        logits = _corrected(scores, weights)
        errors = logits.softmax(1) - truth
        by_factor = (errors * (logits - weights[1:]))[scores.allowed].sum()
        gradient = spreads * torch.cat([by_factor[None], errors.sum(0)])
        return float(F.cross_entropy(logits, labels, reduction="sum")) + steps @ steps / 2, gradient.numpy() + steps

    steps = minimize(loss_and_gradient, np.zeros(len(before)), jac=True, method="L-BFGS-B").x
    return before + spreads * torch.from_numpy(steps)


def ties_after(scores: Scores, weights: Tensor) -> Ties:
    return Ties(_corrected(scores, weights).softmax(1), scores.predicted, scores.allowed)


def updated(scores: Scores, state: State) -> Tensor:
    """A calibrator's logits after the update in its `state`, if there is one."""
    if "update_rule" in state:
        return ties_after(scores, state["update_weights"]).logits(state["update_rule"])
    return _corrected(scores, state["update_weights"]) if "update_weights" in state else scores.logits
