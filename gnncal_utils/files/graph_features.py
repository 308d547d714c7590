"""The features that a graph is trained on: columns that give the label away, and stand-ins for none."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ..core.arrays import UNLABELLED
from ..core.graph import degrees, scale_rows
from ..core.notes import Note, codes_of, listed

COORDINATES = 32
NO_FEATURES = Note(
    "no_features",
    "The graph has no features, so numbers made from its edges stand in: each node's degree, and its place in a "
    "spectral embedding, where well-connected nodes lie close. So the models know nothing but the edges.",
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


ENOUGH_NODES = 10  # on each side of a threshold, or it may separate the classes by chance
NEAR_COPY = 0.8  # a copy of two balanced classes with 5 % of its values wrong still explains 0.81


def telling_columns(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The columns of `x` that follow from the class, nearly do, or separate one class from all others."""
    classes = [np.flatnonzero(labels == label) for label in np.unique(labels[labels != UNLABELLED])]
    sizes = np.array([len(members) for members in classes])
    if len(classes) < 2 or sizes.sum() < 2 * len(classes):
        return np.zeros(0, dtype=int)
    summaries = []
    for members in classes:
        values = x[members]
        summaries.append([values.min(0), values.max(0), values.mean(0, np.float64), values.var(0, np.float64)])
    lows, highs, means, variances = np.stack(summaries, axis=1)

    telling = (lows == highs).all(0) & (lows != lows[0]).any(0)
    if sizes.sum() >= ENOUGH_NODES * len(classes):
        # The variance of a column is that between the classes plus that within them.
        between = sizes @ (means - np.average(means, axis=0, weights=sizes)) ** 2
        telling |= between > NEAR_COPY * (between + sizes @ variances)
    for place, size in enumerate(sizes):
        if min(size, sizes.sum() - size) >= ENOUGH_NODES:
            apart = (highs[place] < lows) | (lows[place] > highs)
            telling |= np.delete(apart, place, axis=0).all(0)
    return np.flatnonzero(telling)


def leak_remark(x: np.ndarray, labels: np.ndarray, notes: list[Note], titles: list[str] | None = None) -> Note | None:
    """What to tell the user about such columns, if there are any and the `notes` do not say so yet."""
    if "label_leak" in codes_of(notes):
        return None
    columns = telling_columns(x, labels)
    if not len(columns):
        return None
    names = listed(titles[column] if titles else f"x[:, {column}]" for column in columns)
    return Note(
        "label_leak",
        f"These features give the label away, or nearly: {names}. They were kept. If they are made from the label, "
        "or are not known when a prediction is needed, leave them out, or every result will be too good.",
    )
