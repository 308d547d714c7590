"""Features for a graph that has none. They are made from the edges, and no label enters them."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ..graph import degrees, scale_rows

COORDINATES = 32
NO_FEATURES = (
    "The graph has no features, so numbers made from its edges stand in: each node's degree, and its place in a "
    "spectral embedding, where well-connected nodes lie close. So the models know nothing but the edges."
)


def stand_in_features(adjacency: sp.csr_array) -> Tensor:
    """(N, 33): the leading singular vectors of the normalised adjacency, and the logarithm of the degree."""
    from sklearn.utils.extmath import randomized_svd  # takes a second, and most graphs do without it

    degree = degrees(adjacency)
    # With the mean degree added, the vectors describe the large parts of the graph and not its small islands.
    factors = (degree + max(1, degree.mean())) ** -0.5
    normalised = scale_rows(scale_rows(adjacency, factors).T.tocsr(), factors)
    vectors, _, _ = randomized_svd(normalised.astype(np.float64), min(COORDINATES, len(degree)), random_state=0)
    vectors[degree == 0] = 0
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)
    size = np.log1p(degree) / np.log1p(max(1, degree.max()))
    return torch.from_numpy(np.column_stack([vectors, size]).astype(np.float32))
