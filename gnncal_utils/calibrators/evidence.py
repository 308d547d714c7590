"""What the graph and the features say about each node's class, apart from the node's own logits."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor

from ..graph import degrees, neighbour_mean, propagation
from ..predictions import Predictions, graph_of
from ..sparse import Operator, compact
from ..tools.features import Matrix, divide_rows

RIDGE_FOLDS, RIDGE_STEPS, RIDGE_ROWS, TRAINING_WEIGHT = 4, 12, 40_000, 5


@dataclass(frozen=True)
class Evidence:
    logits: Tensor
    by_node: dict[str, Tensor]  # (N,) each
    by_class: dict[str, Tensor]  # (N, K) each: the support for each class


def _unit_rows(features: Tensor) -> Matrix:
    """Sparse features weighted by their rarity (TF-IDF), dense ones standardised; then rows of length 1."""
    x = compact(features)
    if isinstance(x, sp.csr_array):
        rarity = np.log((1 + x.shape[0]) / (1 + np.bincount(x.indices, minlength=x.shape[1]))) + 1
        x = sp.csr_array((x.data * rarity.astype(np.float32)[x.indices], x.indices, x.indptr), x.shape)
    else:
        x = (x - x.mean(0)) / np.maximum(x.std(0), 1e-9)
    return divide_rows(x, np.maximum(np.sqrt((x * x).sum(axis=1)), 1e-9))


class _Products:
    times: Callable[[Tensor], Tensor]
    transposed_times: Callable[[Tensor], Tensor]

    def __init__(self, x: Matrix) -> None:
        if sp.issparse(x):
            operator = Operator(x)
            self.times, self.transposed_times = operator.times, operator.transposed_times
        else:
            dense = torch.from_numpy(x)
            self.times, self.transposed_times = dense.matmul, dense.T.matmul


def _centroid_similarity(x: Matrix, belief: Tensor) -> Tensor:
    """The cosine between a node's features and each class's centroid, with the node itself taken out."""
    products = _Products(x)
    centroids = products.transposed_times(belief)
    dots = products.times(centroids)
    own = belief * torch.from_numpy(abs(x).sum(axis=1) > 0)[:, None]
    return (dots - own) / (centroids.square().sum(0) - 2 * belief * dots + belief * own).clamp_(min=1e-6).sqrt_()


def _linear_opinion(x: Matrix, belief: Tensor, train: Tensor) -> Tensor:
    """Ridge regression of the beliefs on the features, cross-fitted so that no node predicts itself."""
    (nodes, classes), prior, rng = belief.shape, belief.mean(0), np.random.default_rng(0)
    fold, rows = rng.integers(RIDGE_FOLDS, size=nodes), np.sort(rng.permutation(nodes)[:RIDGE_ROWS])
    used = (
        torch.from_numpy(fold[rows, None] != np.arange(RIDGE_FOLDS))
        * torch.where(train[rows], TRAINING_WEIGHT, 1.0)[:, None]
    )
    products, weights = _Products(x[rows]), used.repeat_interleave(classes, dim=1)
    # Conjugate gradients, for all folds and classes at once.
    direction = residual = products.transposed_times(weights * (belief[rows] - prior).repeat(1, RIDGE_FOLDS))
    solution = torch.zeros_like(residual)
    for _ in range(RIDGE_STEPS):
        curved = products.transposed_times(weights * products.times(direction)) + direction
        size = residual.square().sum(0).clamp(min=1e-20)
        step = size / (direction * curved).sum(0).clamp(min=1e-20)
        solution, residual = solution + step * direction, residual - step * curved
        direction = residual + residual.square().sum(0) / size * direction
    opinion = torch.empty_like(belief)
    for held_out, part in enumerate(solution.chunk(RIDGE_FOLDS, dim=1)):
        opinion[fold == held_out] = _Products(x[fold == held_out]).times(part)
    return (opinion + prior).clamp_(min=0).add_(0.1).log_()


def _supports(pred: Predictions, matrix: sp.csr_array | None, belief: Tensor) -> Iterator[tuple[str, Tensor]]:
    train = pred.mask("train")
    known = torch.zeros_like(belief)
    belief[train] = known[train] = F.one_hot(pred.labels[train], belief.shape[1]).float()
    if train.any():
        yield "class_share", ((known.sum(0) + 1) / (belief.sum(0) + 1)).log().expand_as(belief)
    if pred.features is not None:
        x = _unit_rows(pred.features)
        yield "centroid", (similarity := _centroid_similarity(x, belief))
        yield "linear", _linear_opinion(x, belief, train)
    if matrix is None:
        return
    mean = Operator(neighbour_mean(matrix)).times
    for hops in (1, 2):
        yield f"belief_{hops}_hop", ((belief := mean(belief)) + 0.05).log_()
        if pred.features is not None:
            yield f"centroid_{hops}_hop", (similarity := mean(similarity))
    if train.any():
        spread, reached = Operator(propagation(matrix)).times, known
        for _ in range(10):
            reached = spread(reached).lerp_(known, 0.1)
        yield "propagation", (reached / (reached.sum(1, keepdim=True) + 1e-3)).add_(0.05).log_()


def gather_evidence(pred: Predictions) -> Evidence:
    """As much as the inputs allow. It uses the labels of training nodes, and no others."""
    logits = pred.logits.float()
    lead = -logits.topk(2).values.diff()[:, 0]
    scale = 3 / lead.median().clamp(min=1e-3)  # so that beliefs do not depend on the model's own temperature
    by_node = {"range": (scale * (logits.amax(1) - logits.amin(1)) + 0.1).log(), "lead": (scale * lead).log1p()}
    matrix = None if pred.edge_index is None else graph_of(pred, "support")
    if matrix is not None:
        by_node["degree"] = torch.from_numpy(np.log1p(degrees(matrix)))
    return Evidence(pred.logits, by_node, dict(_supports(pred, matrix, (scale * logits).softmax(1))))
