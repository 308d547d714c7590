"""Noise floors: what a metric scores when correctness is redrawn so that the model is calibrated."""

from dataclasses import dataclass

import numpy as np
import torch
from sklearn.neighbors import NearestNeighbors
from torch import Tensor

from ..arrays import ArrayLike, as_matrix
from ..errors import InputError, check_integer
from ..tools.binning import bin_of
from ..tools.streams import generator
from .outcomes import Outcomes
from .scores import grouped_error

NORMAL_FROM = 1000  # above this variance, a bin's count of right nodes is drawn from a normal


@dataclass(frozen=True)
class NullTest:
    """A statistic beside its distribution under the null.

    `floor` is that distribution's mean, `low` to `high` holds its middle 95 %, and `p_value` is the
    chance of a value at least as large as `observed`.
    """

    observed: float
    floor: float
    low: float
    high: float
    p_value: float

    @classmethod
    def of(cls, observed: float, null: np.ndarray) -> "NullTest":
        low, high = np.quantile(null, [0.025, 0.975])
        as_large = np.count_nonzero(null >= observed - 1e-6 * abs(observed) - 1e-12)
        return cls(
            float(observed), float(null.mean()), float(low), float(high), float((1 + as_large) / (1 + len(null)))
        )


def grouped_test(outcomes: Outcomes, groups: np.ndarray, draws: int, seed: int) -> NullTest:
    rng, total = generator(seed, 0), np.zeros(check_integer("draws", draws, 1))
    order = np.lexsort([outcomes.confidence, groups])
    for confidence in np.split(outcomes.confidence[order], np.flatnonzero(np.diff(groups[order])) + 1):
        variance = confidence @ (1 - confidence)
        if variance > NORMAL_FROM:
            total += np.abs(rng.normal(0, variance**0.5, draws))
        else:
            parts = np.array_split(confidence, 1 + len(confidence) * draws // 2**21)
            total += np.abs(sum((rng.random((draws, len(part))) < part).sum(1) for part in parts) - confidence.sum())
    return NullTest.of(grouped_error(outcomes.gap, groups), total / len(groups))


def ece_test(
    probs: ArrayLike, labels: ArrayLike, bins: int = 15, seed: int = 0, *, strategy: str = "width", draws: int = 999
) -> NullTest:
    """ECE beside the ECE of a perfectly calibrated model with the same confidences."""
    outcomes = Outcomes.of(probs, labels)
    return grouped_test(outcomes, bin_of(outcomes.confidence, bins, strategy), draws, seed)


def piece(
    probs: ArrayLike,
    labels: ArrayLike,
    embedding: ArrayLike,
    bins: int = 15,
    *,
    reference: ArrayLike = None,
    groups: int = 10,
    neighbours: int = 10,
    seed: int = 0,
    draws: int = 999,
) -> NullTest:
    """Proximity-informed ECE (Xiong et al. 2023), as `.observed`, with its floor.

    Each confidence bin is cut into `groups` quantiles of the mean distance to the nearest
    `neighbours` rows of `reference`: the validation nodes' embedding, or else the other scored nodes.
    """
    outcomes = Outcomes.of(probs, labels)
    points = as_matrix("embedding", embedding, len(outcomes.known))[outcomes.known].numpy()
    others = points if reference is None else as_matrix("reference", reference).numpy()
    if others.shape[1] != points.shape[1]:
        raise InputError(f"reference has {others.shape[1]} columns, but embedding has {points.shape[1]}")
    search = NearestNeighbors(n_neighbors=check_integer("neighbours", neighbours, 1, len(others) - (reference is None)))
    distance = search.fit(others).kneighbors(None if reference is None else points)[0].mean(1)
    cells = bin_of(outcomes.confidence, bins) * check_integer("groups", groups, 1) + bin_of(distance, groups, "mass")
    return grouped_test(outcomes, cells, draws, seed)


def expected_scores(probs: Tensor) -> dict[str, float]:
    """The accuracy, NLL and Brier score that the model would have on average if its probabilities were right."""
    by_node = {
        "confidence": probs.amax(1),
        "nll_floor": torch.special.entr(probs).sum(1),
        "brier_floor": 1 - probs.square().sum(1),
    }
    return {name: float(values.double().mean()) for name, values in by_node.items()}
