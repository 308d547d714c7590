"""Correcting a table of many tests."""

import numpy as np
from scipy.stats import false_discovery_control

from ..core.arrays import ArrayLike, as_tensor
from ..core.errors import InputError


def adjust_p_values(p_values: ArrayLike) -> np.ndarray:
    """Benjamini and Hochberg's adjusted p-values, in the shape of `p_values`. NaN marks no test, and stays.

    Among the tests whose adjusted value is at most 0.05, false alarms are expected to make up at most 5 %.
    That holds for tests that are independent, or positively related as runs on one graph are.

    >>> gu.adjust_p_values([0.01, 0.04, float("nan"), 0.5]).round(2).tolist()
    [0.03, 0.06, nan, 0.5]
    """
    adjusted = as_tensor("p_values", p_values).double().numpy().copy()
    if ((adjusted < 0) | (adjusted > 1)).any():
        raise InputError("p_values must lie between 0 and 1")
    tested = ~np.isnan(adjusted)
    adjusted[tested] = false_discovery_control(adjusted[tested])
    return adjusted
