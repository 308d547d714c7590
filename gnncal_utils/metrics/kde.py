"""KDE-ECE as the code of Hsu et al. computes it, which is not the estimator of their appendix."""

import numpy as np

from ..core.arrays import ArrayLike
from .outcomes import Outcomes

GRID, STEP = np.linspace(-0.6, 1.6, 2**14, retstep=True)


def _density(values: np.ndarray, width: float) -> np.ndarray:
    """A triweight estimate of standard deviation `width`, mirrored at 0 and 1."""
    position = (np.r_[values, np.where(values < 0.5, -values, 2 - values)] - GRID[0]) / STEP
    below = np.floor(position).astype(int)
    share = position % 1
    mass = np.bincount(below, 1 - share, len(GRID)) + np.bincount(below + 1, share, len(GRID))
    reach = int(3 * width / STEP)
    kernel = 35 / (96 * width) * (1 - (np.arange(-reach, reach + 1) * STEP / (3 * width)) ** 2) ** 3
    return np.convolve(mass, kernel, "same") / max(len(values), 1) * ((GRID > 0) & (GRID < 1))


def kde_ece(probs: ArrayLike, labels: ArrayLike) -> float:
    """Top-label calibration error with a kernel density estimate in place of bins (Zhang et al. 2020).

    Args:
        probs, labels: as in `ece`.

    >>> confidence = np.linspace(0.6, 0.9, 400)
    >>> round(gu.kde_ece(confidence, [1, 0] * 200), 2)
    0.25
    """
    outcomes = Outcomes.of(probs, labels)
    confidence = outcomes.confidence
    correct = outcomes.correct
    spread = confidence[correct].std() if correct.any() else 0
    width = max(spread * (2 * len(confidence)) ** -0.2, 2 * STEP)  # equal confidences still need a kernel
    among_correct = _density(confidence[correct], width)
    overall = _density(confidence, width)
    dense = np.maximum(among_correct, overall) > 1e-6
    right = np.minimum(1, correct.mean() * among_correct / np.where(overall > 0, overall, 1))
    error = np.where(dense, np.abs(GRID - right) * overall, 0)
    error[1:] = np.where(dense[1:], error[1:], error[:-1])  # the first point of a gap repeats its neighbour
    inside = (GRID >= 0) & (GRID <= 1)
    return float(np.trapezoid(error[inside]) / np.trapezoid(overall[inside]))
