"""Confidence bins."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from .errors import check_choice, check_integer
from .randomness import generator


def bin_of(values: np.ndarray, bins: int, strategy: str = "width") -> np.ndarray:
    """Each value's bin. Bins are [low, high), the last is closed, and equal values share a bin."""
    check_integer("bins", bins, 1, 10**6)
    check_choice("strategy", strategy, ("width", "mass"))
    if strategy == "mass":
        return np.searchsorted(np.sort(values)[np.arange(1, bins) * len(values) // bins], values, side="right")
    return np.minimum((values * bins).astype(np.int64), bins - 1)


KMEANS_SAMPLE = 50_000


def cluster(points: np.ndarray, count: int, seed: int) -> KMeans:
    if len(points) > KMEANS_SAMPLE:
        points = points[generator(seed, 4).choice(len(points), KMEANS_SAMPLE, replace=False)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # fewer distinct points than clusters
        return KMeans(min(count, len(points)), n_init=1, random_state=seed).fit(points)
