"""Is a count of nodes further from its expectation than chance allows? Cheap enough for thousands of counts."""

import numpy as np
import scipy.sparse as sp
from scipy.special import betaincinv
from scipy.stats import pearson3


def count_p_values(cells: sp.csr_array, chance: np.ndarray, excess: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Two-sided p-values for counts that exceed their expectation by `excess`.

    The tail is that of a gamma distribution (Pearson's type III) with the count's variance and
    skewness. A normal tail would be far too thin where a cell expects only a few errors.

    Args:
        cells: (cells, nodes) 0/1 membership.
        chance: (nodes,) the probability that a node is counted.
        excess, variance: one value for each cell.
    """
    spread = chance * (1 - chance)
    third = spread * (1 - 2 * chance)  # a node's third cumulant; only those that thicken the tail at hand count
    cumulant = np.where(excess > 0, cells @ np.maximum(third, 0), cells @ np.maximum(-third, 0))
    variance = np.maximum(variance, 1e-9)
    inflation = variance / np.maximum(cells @ spread, 1e-9)
    cumulant *= inflation * np.maximum(1, 2 * inflation - 1)  # as for a negative binomial
    distance = (np.abs(excess) - 0.5) / np.sqrt(variance)  # counts move in whole steps
    tail = pearson3.sf(distance, cumulant / variance**1.5)
    return np.where(distance > 0, np.minimum(1, 2 * tail), 1)


def share_interval(
    count: np.ndarray, size: np.ndarray, inflation: np.ndarray, alpha: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Clopper and Pearson's interval for `count / size`, as if there were `inflation` times fewer nodes."""
    hits = count / inflation
    misses = (size - count) / inflation
    low = np.where(hits > 0, betaincinv(hits, misses + 1, alpha / 2), 0.0)
    high = np.where(misses > 0, betaincinv(hits + 1, misses, 1 - alpha / 2), 1.0)
    return low, high
