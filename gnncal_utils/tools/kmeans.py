"""Seeded k-means, on a sample where there are many points."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from .streams import generator

KMEANS_SAMPLE = 50_000


def cluster(points: np.ndarray, count: int, seed: int) -> KMeans:
    if len(points) > KMEANS_SAMPLE:
        points = points[generator(seed, 4).choice(len(points), KMEANS_SAMPLE, replace=False)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # fewer distinct points than clusters
        return KMeans(min(count, len(points)), n_init=1, random_state=seed).fit(points)
