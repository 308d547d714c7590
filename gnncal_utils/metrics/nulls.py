"""Noise floors: what a metric scores when correctness is redrawn so that the model is calibrated."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.stats import pearson3, skew
from sklearn.neighbors import NearestNeighbors
from torch import Tensor

from ..core.arrays import ArrayLike, as_matrix
from ..core.binning import bin_of
from ..core.errors import InputError, check_integer
from ..core.randomness import generator
from .dependence import Redraws, redraws_of
from .fields import fields_for_rows
from .outcomes import Outcomes
from .scores import grouped_error
from .trend import cells_of

NORMAL_FROM = 1000  # above this variance, a bin's count of right nodes is drawn from a normal
LEAST_SKEW = 0.4  # these statistics lean to the right, and a few draws can hide that
LEAST_P = 0.001  # a fitted tail is not to be trusted further out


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
    def of(cls, observed: float, null: np.ndarray, *, smooth: bool = False) -> "NullTest":
        """From draws of the statistic. `smooth` fits a gamma distribution to them, where they are too few to count."""
        low, high = np.quantile(null, [0.025, 0.975])
        as_large = np.count_nonzero(null >= observed - 1e-6 * abs(observed) - 1e-12)
        p_value = float((1 + as_large) / (1 + len(null)))
        if smooth and null.std() > 1e-9:
            fitted = pearson3(max(LEAST_SKEW, skew(null)), null.mean(), null.std(ddof=1))
            high = fitted.ppf(0.975)
            p_value = max(LEAST_P, fitted.sf(observed))
        return cls(float(observed), float(null.mean()), float(low), float(high), float(p_value))


def independent_errors(outcomes: Outcomes, groups: np.ndarray, draws: int, seed: int) -> np.ndarray:
    """Draws of the mean absolute gap within `groups`, for calibrated nodes that err independently."""
    rng = generator(seed, 0)
    total = np.zeros(check_integer("draws", draws, 1))
    order = np.lexsort([outcomes.confidence, groups])
    for confidence in np.split(outcomes.confidence[order], np.flatnonzero(np.diff(groups[order])) + 1):
        variance = confidence @ (1 - confidence)
        if variance > NORMAL_FROM:
            total += np.abs(rng.normal(0, variance**0.5, draws))
        else:
            parts = np.array_split(confidence, 1 + len(confidence) * draws // 2**21)
            total += np.abs(sum((rng.random((draws, len(part))) < part).sum(1) for part in parts) - confidence.sum())
    return total / len(groups)


def grouped_test(outcomes: Outcomes, groups: np.ndarray, errors: np.ndarray, redraws: Redraws | None) -> NullTest:
    """The mean absolute gap within `groups`, against the `independent_errors` or the `redraws`, whichever is wider."""
    observed = grouped_error(outcomes.gap, groups)
    independent = NullTest.of(observed, errors)
    if redraws is None:
        return independent
    cells = cells_of(np.unique(groups, return_inverse=True)[1])
    gaps = (cells @ outcomes.confidence)[:, None] - redraws.counts(cells, outcomes.confidence)
    correlated = NullTest.of(observed, np.abs(gaps).sum(0) / len(groups), smooth=True)
    return correlated if correlated.high > independent.high else independent


def ece_test(
    probs: ArrayLike,
    labels: ArrayLike,
    bins: int = 15,
    seed: int = 0,
    *,
    strategy: str = "width",
    draws: int = 999,
    edge_index: ArrayLike = None,
    nodes: ArrayLike = None,
) -> NullTest:
    """ECE beside the ECE of a perfectly calibrated model with the same confidences.

    Args:
        probs, labels, bins, strategy: as in `ece`.
        draws: how often correctness is redrawn. On a graph, from 59 to 199 of the draws are correlated.
        edge_index: (2, E) edges of the whole graph. With them, the null lets linked nodes err together as much
            as they do here. Without them it takes nodes to be independent, and the p-value may be too small.
        nodes: which nodes of that graph the rows are, as a mask such as `pred.mask()` or as node
            numbers in the order of the rows. By default row i is node i.

    Returns:
        A `NullTest`, whose `observed` is the ECE.

    >>> test = gu.ece_test([0.9] * 100, [1] * 70 + [0] * 30)
    >>> round(test.observed, 2), test.p_value
    (0.2, 0.001)
    """
    outcomes = Outcomes.of(probs, labels)
    groups = bin_of(outcomes.confidence, bins, strategy)
    fields = fields_for_rows(edge_index, nodes, outcomes.known, seed, check_integer("draws", draws, 1))
    return grouped_test(
        outcomes, groups, independent_errors(outcomes, groups, draws, seed), redraws_of(fields, outcomes)
    )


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
    edge_index: ArrayLike = None,
    nodes: ArrayLike = None,
) -> NullTest:
    """Proximity-informed ECE (Xiong et al. 2023), as `.observed`, with its floor.

    Each confidence bin is cut into `groups` quantiles of the mean distance to the nearest `neighbours`.

    Args:
        probs, labels, bins: as in `ece`.
        embedding: (N, D) vectors.
        reference: (M, D) vectors among which neighbours are sought, such as the validation nodes'.
            By default they are the other scored nodes.
        draws, edge_index, nodes: as in `ece_test`.

    Below, ECE is 0, but the two crowded nodes are always right and the two lonely ones half of the time.

    >>> gu.piece([0.75] * 4, [1, 1, 1, 0], [0, 1, 10, 20], groups=2, neighbours=1).observed
    0.25
    """
    outcomes = Outcomes.of(probs, labels)
    points = as_matrix("embedding", embedding, len(outcomes.known))[outcomes.known].numpy()
    others = points if reference is None else as_matrix("reference", reference).numpy()
    if others.shape[1] != points.shape[1]:
        raise InputError(f"reference has {others.shape[1]} columns, but embedding has {points.shape[1]}")
    search = NearestNeighbors(n_neighbors=check_integer("neighbours", neighbours, 1, len(others) - (reference is None)))
    distance = search.fit(others).kneighbors(None if reference is None else points)[0].mean(1)
    cells = bin_of(outcomes.confidence, bins) * check_integer("groups", groups, 1) + bin_of(distance, groups, "mass")
    fields = fields_for_rows(edge_index, nodes, outcomes.known, seed, check_integer("draws", draws, 1))
    redraws = redraws_of(fields, outcomes, bin_of(distance, groups, "mass"))
    return grouped_test(outcomes, cells, independent_errors(outcomes, cells, draws, seed), redraws)


def expected_scores(probs: Tensor) -> dict[str, float]:
    """The accuracy, NLL and Brier score that the model would have on average if its probabilities were right."""
    by_node = {
        "confidence": probs.amax(1),
        "nll_floor": torch.special.entr(probs).sum(1),
        "brier_floor": 1 - probs.square().sum(1),
    }
    return {name: float(values.double().mean()) for name, values in by_node.items()}
