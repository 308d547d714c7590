"""Two simple classifiers on the node features, which learn from the model's beliefs about all nodes of the fit.

A node must not vouch for itself. So the fit keeps a fingerprint of each of its nodes' features, and a node that is
recognised by it is judged by classifiers that leave it out. A new node was never in them.
"""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ..core.gcn import Matrix, divide_rows
from ..core.sparse import Operator
from .base import State

FOLDS = 4  # of the ridge regression
STEPS = 12  # of conjugate gradients
MOST_ROWS = 40_000  # in the ridge regression
TRAINING_WEIGHT = 5  # of a node whose label is known, against one that has only a belief
NEW = -1  # the fold of a node that took no part in the fit


def fingerprints(x: Matrix) -> np.ndarray:
    """A 64-bit hash of each row: the bits of its values times an odd number for each column, summed with overflow.

    Zeros add nothing, so the sparse and the dense form of a row agree.
    """
    factors = np.arange(1, x.shape[1] + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64
        factors = (factors ^ (factors >> np.uint64(shift))) * np.uint64(multiplier)
    factors |= np.uint64(1)

    def bits(values: np.ndarray) -> np.ndarray:
        return (values.astype(np.float32) + np.float32(0)).view(np.uint32).astype(np.uint64)  # adding 0 turns -0 into 0

    if isinstance(x, sp.csr_array):
        return (sp.csr_array((bits(x.data), x.indices, x.indptr), x.shape) @ factors).view(np.int64)
    parts = np.array_split(x, 1 + x.size // 2**20)
    return np.concatenate([bits(part) @ factors for part in parts]).view(np.int64)


def learn_scales(x: Matrix) -> State:
    """Sparse features are weighted by their rarity (TF-IDF), and dense ones are standardised."""
    if isinstance(x, sp.csr_array):
        rarity = np.log((1 + x.shape[0]) / (1 + np.bincount(x.indices, minlength=x.shape[1]))) + 1
        return {"rarity": torch.from_numpy(rarity.astype(np.float32))}
    spread = x.std(0)
    spread[spread < 1e-9] = np.inf  # a column that never varied in the fit says nothing
    return {"feature_mean": torch.from_numpy(x.mean(0)), "feature_spread": torch.from_numpy(spread)}


def unit_rows(x: Matrix, state: State) -> Matrix:
    """The features at the scales of the fit, in rows of length 1."""
    if "rarity" in state:
        rows = sp.csr_array(x)
        x = sp.csr_array((rows.data * state["rarity"].numpy()[rows.indices], rows.indices, rows.indptr), rows.shape)
    else:
        x = (x.toarray() if isinstance(x, sp.csr_array) else x) - state["feature_mean"].numpy()
        x /= state["feature_spread"].numpy()
    squares = (x * x).sum(axis=1) if sp.issparse(x) else np.einsum("ij,ij->i", x, x)
    return divide_rows(x, np.maximum(np.sqrt(squares), 1e-9))


class Products:
    """x @ dense and x.T @ dense, for sparse or dense x."""

    times: Callable[[Tensor], Tensor]
    transposed_times: Callable[[Tensor], Tensor]

    def __init__(self, x: Matrix) -> None:
        if sp.issparse(x):
            operator = Operator(x)
            self.times = operator.times
            self.transposed_times = operator.transposed_times
        else:
            dense = torch.from_numpy(x)
            self.times = dense.matmul
            self.transposed_times = dense.T.matmul


def _ridge(x: Matrix, targets: Tensor, weights: Tensor) -> Tensor:
    """Solve (xᵀ W x + I) β = xᵀ W y by conjugate gradients, for each column y of `targets` and W of `weights`."""
    products = Products(x)
    residual = products.transposed_times(weights * targets)
    direction = residual
    solution = torch.zeros_like(residual)
    for _ in range(STEPS):
        curved = products.transposed_times(weights * products.times(direction)) + direction
        size = residual.square().sum(0).clamp(min=1e-20)
        step = size / (direction * curved).sum(0).clamp(min=1e-20)
        solution = solution + step * direction
        residual = residual - step * curved
        direction = residual + residual.square().sum(0) / size * direction
    return solution


def deal_folds(nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each node's fold, and the nodes that the regression learns from."""
    rng = np.random.default_rng(0)
    folds = rng.integers(FOLDS, size=nodes)
    return folds, np.sort(rng.permutation(nodes)[:MOST_ROWS])


def learn_classifiers(features: Matrix, belief: Tensor, train: Tensor) -> State:
    """Each class's centroid, and for each fold a ridge regression of the beliefs that leaves that fold out."""
    state = learn_scales(features)
    x = unit_rows(features, state)
    state["centroids"] = Products(x).transposed_times(belief)

    folds, rows = deal_folds(len(belief))
    outside_fold = torch.from_numpy(folds[rows, None] != np.arange(FOLDS))
    weights = outside_fold * torch.where(train[rows], TRAINING_WEIGHT, 1.0)[:, None]
    state["prior"] = belief.mean(0)
    targets = (belief[rows] - state["prior"]).repeat(1, FOLDS)  # the K columns of each fold, side by side
    state["ridge"] = _ridge(x[rows], targets, weights.repeat_interleave(belief.shape[1], dim=1))

    distinct, first = np.unique(fingerprints(features), return_index=True)
    state["fingerprints"] = torch.from_numpy(distinct)
    state["folds"] = torch.from_numpy(folds[first].astype(np.int8))
    return state


def recognised_folds(features: Matrix, state: State) -> np.ndarray:
    """The fold that each node had in the fit, or NEW."""
    known = state["fingerprints"].numpy()
    found = fingerprints(features)
    places = np.searchsorted(known, found).clip(max=len(known) - 1)
    return np.where(known[places] == found, state["folds"].numpy()[places], NEW)


def centroid_similarity(x: Matrix, belief: Tensor, folds: np.ndarray, state: State) -> Tensor:
    """(N, K) cosines between unit rows and the centroids. A node of the fit is first taken out of them."""
    centroids = state["centroids"]
    dots = Products(x).times(centroids)
    added = (folds != NEW) & (abs(x).sum(axis=1) > 0)
    share = belief * torch.from_numpy(added)[:, None]  # how much of the node each centroid holds
    squared_length = centroids.square().sum(0) - 2 * share * dots + share * share
    return (dots - share) / squared_length.clamp_(min=1e-6).sqrt_()


def linear_opinion(x: Matrix, folds: np.ndarray, state: State) -> Tensor:
    """(N, K) logs of what the regression gives. A new node gets the mean of the folds' regressions."""
    solutions = dict(enumerate(state["ridge"].chunk(FOLDS, dim=1)))
    solutions[NEW] = torch.stack(list(solutions.values())).mean(0)
    opinion = torch.empty(x.shape[0], len(state["prior"]))
    for fold, solution in solutions.items():
        members = folds == fold
        if members.any():
            opinion[members] = Products(x[members]).times(solution)
    return (opinion + state["prior"]).clamp_(min=0).add_(0.1).log_()
