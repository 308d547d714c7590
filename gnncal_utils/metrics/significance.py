"""Could a result be chance? The statistics that the tests share.

A test compares a statistic t with its values t_1, ..., t_B in B draws of a null: simulations without the fault that
the test looks for. Mostly they are of a calibrated model, with the same confidences and redrawn correctness. Then

    floor   = the mean of the t_b, which is what noise alone gives;
    p-value = (1 + the number of t_b ≥ t) / (1 + B).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
from scipy.special import betaincinv
from scipy.stats import false_discovery_control, norm, pearson3, skew

from ..core.arrays import ArrayLike, as_tensor
from ..core.errors import InputError

Z = norm.ppf(0.975)  # 95 % of a normal distribution lies within this many standard deviations of its mean
LEAST_SKEW = 0.4  # our statistics lean to the right, and a few draws can hide that
LEAST_P = 0.001  # a fitted tail is not to be trusted further out


@dataclass(frozen=True)
class NullTest:
    """A statistic beside its distribution under the null.

    Attributes:
        observed: the statistic.
        floor: its mean under the null.
        low, high: the ends of its middle 95 % under the null.
        p_value: the chance under the null of a value at least as large as `observed`.
    """

    observed: float
    floor: float
    low: float
    high: float
    p_value: float

    @classmethod
    def of(cls, observed: float, drawn: np.ndarray, *, fit_tail: bool = False) -> Self:
        """From its `drawn` values. `fit_tail` fits a gamma distribution to them, where they are too few to count."""
        low, high = np.quantile(drawn, [0.025, 0.975])
        as_large = np.count_nonzero(drawn >= observed - 1e-6 * abs(observed) - 1e-12)  # a tie up to rounding counts
        p_value = float((1 + as_large) / (1 + len(drawn)))
        if fit_tail and drawn.std() > 1e-9:
            fitted = pearson3(max(LEAST_SKEW, skew(drawn)), drawn.mean(), drawn.std(ddof=1))
            high = fitted.ppf(0.975)
            p_value = max(LEAST_P, fitted.sf(observed))
        return cls(float(observed), float(drawn.mean()), float(low), float(high), float(p_value))


def cells_of(*partitions: np.ndarray) -> sp.csr_array:
    """Sets of nodes, called cells, as a 0/1 matrix (cells, nodes). So `cells @ values` sums within each cell.

    Each partition numbers its cells from 0, and gives -1 to a node that is in none.
    """
    blocks = []
    for cell_of_node in partitions:
        inside = np.flatnonzero(cell_of_node >= 0)
        ones = np.ones(len(inside), dtype=np.float32)
        shape = (cell_of_node.max(initial=-1) + 1, len(cell_of_node))
        blocks.append(sp.csr_array((ones, (cell_of_node[inside], inside)), shape))
    return sp.vstack(blocks, format="csr")


def count_p_values(cells: sp.csr_array, chance: np.ndarray, excess: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """For each cell, the two-sided p-value of a count's `excess` over its mean. Each node counts with its `chance`.

    The tail is a gamma distribution's (Pearson's type III). A normal one is far too thin where few errors are expected.
    """
    node_variance = chance * (1 - chance)
    node_cumulant = node_variance * (1 - 2 * chance)  # the third one, which makes the skew
    # Only the nodes that thicken the tail on the side of the excess add to the skew.
    cumulant = np.where(excess > 0, cells @ np.maximum(node_cumulant, 0), cells @ np.maximum(-node_cumulant, 0))
    variance = np.maximum(variance, 1e-9)
    inflation = variance / np.maximum(cells @ node_variance, 1e-9)
    cumulant *= inflation * np.maximum(1, 2 * inflation - 1)  # as for a negative binomial
    z_score = (np.abs(excess) - 0.5) / np.sqrt(variance)  # the 0.5 is the continuity correction
    tail = pearson3.sf(z_score, cumulant / variance**1.5)
    return np.where(z_score > 0, np.minimum(1, 2 * tail), 1)


def rate_interval(
    count: np.ndarray, size: np.ndarray, inflation: np.ndarray | float, level: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """Clopper and Pearson's interval for `count` out of `size`, as if there were `inflation` times fewer nodes."""
    hits = count / inflation
    misses = (size - count) / inflation
    low = np.where(hits > 0, betaincinv(hits, misses + 1, level / 2), 0.0)
    high = np.where(misses > 0, betaincinv(hits + 1, misses, 1 - level / 2), 1.0)
    return low, high


def adjust_p_values(p_values: ArrayLike) -> np.ndarray:
    """Benjamini and Hochberg's correction for a table of many tests.

    Among the tests whose adjusted value is at most 0.05, false alarms are expected to make up at most 5 %.
    That holds for tests that are independent, or positively related as runs on one graph are.

    Args:
        p_values: an array of any shape, which the result has too. NaN marks no test, and stays.

    >>> gu.adjust_p_values([0.01, 0.04, float("nan"), 0.5]).round(2).tolist()
    [0.03, 0.06, nan, 0.5]
    """
    adjusted = as_tensor("p_values", p_values).double().numpy().copy()
    if ((adjusted < 0) | (adjusted > 1)).any():
        raise InputError("p_values must lie between 0 and 1")
    tested = ~np.isnan(adjusted)
    adjusted[tested] = false_discovery_control(adjusted[tested])
    return adjusted
