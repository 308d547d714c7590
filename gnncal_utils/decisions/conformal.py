"""The threshold of split conformal prediction, and how far its coverage wanders by chance."""

import math

import numpy as np

ROUNDING = 1e-9  # 0.9 * 10 must count as 9
DRAWS = 2000


def rank(labels: int, coverage: float) -> int:
    """The threshold is the score of this rank, counted from 1. Beyond `labels` it is infinite."""
    return max(1, math.ceil((labels + 1) * coverage - ROUNDING))


def labels_needed(coverage: float) -> int:
    """The fewest labels that give a finite threshold.

    >>> [labels_needed(coverage) for coverage in (0.9, 0.95, 0.99)]
    [9, 19, 99]
    """
    return max(1, math.ceil((coverage - ROUNDING) / (1 - coverage)))


def threshold(true_scores: np.ndarray, coverage: float) -> float:
    """`true_scores` are those of the calibration rows' true classes.

    >>> threshold(np.arange(1.0, 10), 0.8), threshold(np.arange(1.0, 4), 0.8)
    (8.0, inf)
    """
    place = rank(len(true_scores), coverage) - 1
    return float(np.partition(true_scores, place)[place]) if place < len(true_scores) else math.inf


def noise_floor(labels: np.ndarray, rows: np.ndarray, coverage: float, rng: np.random.Generator) -> np.ndarray:
    """The range in which a correct method's measured coverage lies 95 % of the time.

    Each threshold was set on so many `labels`, and is measured on so many `rows`. Its true coverage has a beta
    distribution (Vovk 2012), and the count of covered rows is binomial given that.
    """
    covered = np.zeros(DRAWS)
    for size, count in zip(labels[rows > 0], rows[rows > 0], strict=True):
        place = rank(size, coverage)
        covered += count if place > size else rng.binomial(count, rng.beta(place, size + 1 - place, DRAWS))
    return np.quantile(covered, [0.025, 0.975], method="inverted_cdf") / rows.sum()
