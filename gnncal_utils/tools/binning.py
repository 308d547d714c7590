"""Confidence bins."""

import numpy as np

from ..errors import check_choice, check_integer


def bin_of(values: np.ndarray, bins: int, strategy: str = "width") -> np.ndarray:
    """Each value's bin. Bins are [low, high), the last is closed, and equal values share a bin."""
    check_integer("bins", bins, 1, 10**6)
    check_choice("strategy", strategy, ("width", "mass"))
    if strategy == "mass":
        return np.searchsorted(np.sort(values)[np.arange(1, bins) * len(values) // bins], values, side="right")
    return np.minimum((values * bins).astype(np.int64), bins - 1)
