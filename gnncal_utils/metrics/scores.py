"""Is the model good? Three means over the scored nodes i:

    accuracy = mean of [argmax_k p_ik = y_i]
    NLL      = mean of -ln p_iy, for y = y_i
    Brier    = mean of Σ_k (p_ik - [k = y_i])²,

where p_ik is the probability of class k, y_i is the label, and [...] is 1 if it holds and else 0.

NLL and the Brier score are proper: on average, the true probabilities score best. So they reward calibration, but
also telling the classes apart. ece.py measures calibration alone.
"""

import math

import numpy as np
import torch
from torch import Tensor

from ..core.arrays import TINY, ArrayLike, implied_floor
from ..core.errors import check_number
from ..core.notes import Note, warn
from .outcomes import Outcomes


def accuracy(probs: ArrayLike, labels: ArrayLike) -> float:
    """The share of nodes whose most probable class is their label.

    Args:
        probs: (N, K) probabilities, or (N,) probabilities of class 1.
        labels: (N,) classes from 0. A node whose label is -1 or NaN is skipped.

    >>> gu.accuracy([[0.75, 0.25], [0.25, 0.75]], [0, 0])
    0.5
    """
    return float(Outcomes(probs, labels).correct.mean())


def nll(probs: ArrayLike, labels: ArrayLike, *, floor: float | None = None) -> float:
    """Mean negative log-likelihood: -ln of the probability that the label was given. Lower is better.

    Args:
        probs: (N, K) probabilities, or (N,) probabilities of class 1.
        labels: (N,) classes from 0. A node whose label is -1 or NaN is skipped.
        floor: the least probability. By default a 0 counts as half the step of rounded `probs`, or else as 1e-38.

    >>> round(gu.nll([[0.5, 0.5]], [0]), 3)
    0.693
    """
    outcomes = Outcomes(probs, labels)
    if floor is None:
        floor = TINY
        if zeros := np.count_nonzero(outcomes.of_label == 0):
            floor = implied_floor(outcomes.probs)
            text = (
                f"the label has probability 0 in {zeros:,} of {len(outcomes.labels):,} rows, and each counts as "
                f"{floor:.2g}, or {-math.log(floor):.1f} in the NLL. Pass floor= to choose that value"
            )
            warn(Note("zero_probability", text))
    return float(nll_by_node(outcomes, check_number("floor", floor, 0, 1)).mean())


def nll_by_node(outcomes: Outcomes, floor: float) -> np.ndarray:
    return -outcomes.of_label.double().clamp(min=floor).log().numpy()


def brier(probs: ArrayLike, labels: ArrayLike) -> float:
    """The Brier score: the mean squared distance from the probabilities to the one-hot label, from 0 to 2.

    Args:
        probs: (N, K) probabilities, or (N,) probabilities of class 1.
        labels: (N,) classes from 0. A node whose label is -1 or NaN is skipped.

    >>> gu.brier([[0.75, 0.25]], [0])
    0.125
    """
    return float(brier_by_node(Outcomes(probs, labels)).mean())


def brier_by_node(outcomes: Outcomes) -> np.ndarray:
    error = outcomes.probs.to(torch.float64, copy=True)
    error[np.arange(len(error)), outcomes.labels] -= 1
    return error.square_().sum(1).numpy()


def expected_scores(probs: Tensor) -> dict[str, float]:
    """The accuracy, NLL and Brier score that the model would have on average if its probabilities were right."""
    by_node = {
        "confidence": probs.amax(1),
        "nll_floor": torch.special.entr(probs).sum(1),
        "brier_floor": 1 - probs.square().sum(1),
    }
    return {name: float(values.double().mean()) for name, values in by_node.items()}
