"""Second opinions: two ridge regressions of the known labels on a node's description, one linear and one curved.

A node is described by a vector of its own and, in the graph part, by that vector averaged one and two steps away.

The regressions learn from training and validation nodes alike. A validation node must not vouch for itself, so it gets
the opinion of the regression that leaves it out. Ridge regression gives that exactly, without fitting again.
"""

import numpy as np
import torch
from torch import Tensor

from ..state import State

PENALTIES = (0.03, 0.1, 0.3, 1, 3, 10, 30, 100)
LANDMARKS = 300


def ridge(x: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The weights, the intercept and each row's leave-one-out prediction, at the penalty that predicts best so.

    With the leverage h of a row, its error when left out is its ordinary error divided by 1 - h (Allen 1974).
    """
    centred = x - x.mean(0)
    deviations = targets - targets.mean(0)
    variances, axes = torch.linalg.eigh((centred.T @ centred).double())
    variances = variances.float().clamp(min=0)
    axes = axes.float()
    rotated = centred @ axes  # uncorrelated columns, in which every penalty is a division
    squares = rotated.square()
    covariances = rotated.T @ deviations

    fits = []
    for penalty in PENALTIES:
        slopes = covariances / (variances + penalty)[:, None]
        leverage = squares @ (1 / (variances + penalty)) + 1 / len(x)
        errors = (deviations - rotated @ slopes) / (1 - leverage).clamp(min=1e-3)[:, None]
        fits.append((slopes, errors))
    slopes, errors = min(fits, key=lambda fit: float(fit[1].square().sum()))
    weights = axes @ slopes
    return weights, targets.mean(0) - x.mean(0) @ weights, targets - errors


def _squared_distances(x: Tensor, landmarks: Tensor) -> Tensor:
    lengths = x.square().sum(1, keepdim=True) + landmarks.square().sum(1)
    return torch.addmm(lengths, x, landmarks.T, alpha=-2).clamp_(min=0)


def _closeness(x: Tensor, state: State) -> Tensor:
    """(n, landmarks): a Gaussian kernel between each description and each landmark."""
    return _squared_distances(x, state["landmarks"]).div_(-state["bandwidth"]).clamp_(min=-30).exp_()


def fit_opinions(x: Tensor, targets: Tensor, rng: np.random.Generator) -> tuple[State, dict[str, Tensor]]:
    """Both regressions on the descriptions `x`, and what leaving each row out adds to their predictions for it.

    The curved one is kernel ridge regression on some of the rows as landmarks (Williams and Seeger 2001).
    """
    landmarks = x[rng.permutation(len(x))[:LANDMARKS]]
    bandwidth = _squared_distances(landmarks, landmarks).median() / 2
    state = {"landmarks": landmarks, "bandwidth": bandwidth.clamp(min=0.01)}
    variances, axes = torch.linalg.eigh(_closeness(landmarks, state).double())
    whitening = (axes / variances.clamp(min=1e-3).sqrt()).float()

    state["linear"], state["linear_intercept"], linear = ridge(x, targets)
    weights, state["curved_intercept"], curved = ridge(_closeness(x, state) @ whitening, targets)
    state["curved"] = whitening @ weights
    in_sample = opinions(x, state)
    return state, {"linear": linear - in_sample["linear"], "curved": curved - in_sample["curved"]}


def opinions(x: Tensor, state: State) -> dict[str, Tensor]:
    """(n, K) each: roughly the probability of each class, though a regression may leave [0, 1]."""
    return {
        "linear": torch.addmm(state["linear_intercept"], x, state["linear"]),
        "curved": torch.addmm(state["curved_intercept"], _closeness(x, state), state["curved"]),
    }
