"""What the graph and the features say about each node's class. No validation label is used.

A node's *belief* is the model's probabilities at a fixed sharpness, or its label if it is a training node.
A *support* is an (N, K) array that is large where something speaks for that class at that node.
`learn_evidence` takes every statistic of the whole graph, once, so that `gather_evidence` need take none.

Two simple classifiers on the features learn from the beliefs of all nodes of the fit. A node must not vouch for
itself. So the fit keeps a hash of each node's features, and a node that is recognised by it is judged by classifiers
that leave it out. A new node was never in them.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.graph import neighbour_mean, propagation
from ...core.networks import Matrix
from ...core.sparse import Operator
from ..features import learn_scales, products, row_hashes, times, unit_rows
from ..inputs import Inputs, lead_of
from ..state import State

BELIEF_LEAD = 3  # the median lead of the largest logit in a belief, whatever the model's own temperature
PROPAGATION_STEPS = 10
FOLDS = 4  # of the ridge regression
STEPS = 12  # of conjugate gradients
MOST_ROWS = 40_000  # in the ridge regression
TRAINING_WEIGHT = 5  # of a node whose label is known, against one that has only a belief
NEW = -1  # the fold of a node that took no part in the fit


def _ridge(x: Matrix, targets: Tensor, weights: Tensor) -> Tensor:
    """Solve (xᵀ W x + I) β = xᵀ W y by conjugate gradients, for each column y of `targets` and W of `weights`."""
    x_times, transposed_times = products(x)
    residual = transposed_times(weights * targets)
    direction = residual
    solution = torch.zeros_like(residual)
    for _ in range(STEPS):
        curved = transposed_times(weights * x_times(direction)) + direction
        size = residual.square().sum(0).clamp(min=1e-20)
        step = size / (direction * curved).sum(0).clamp(min=1e-20)
        solution = solution + step * direction
        residual = residual - step * curved
        direction = residual + residual.square().sum(0) / size * direction
    return solution


def assign_folds(nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each node's fold, and the nodes that the regression learns from."""
    rng = np.random.default_rng(0)
    folds = rng.integers(FOLDS, size=nodes)
    return folds, np.sort(rng.permutation(nodes)[:MOST_ROWS])


def _learn_classifiers(features: Matrix, belief: Tensor, train: Tensor) -> State:
    """Each class's centroid, and for each fold a ridge regression of the beliefs that leaves that fold out."""
    state = learn_scales(features)
    x = unit_rows(features, state)
    _, transposed_times = products(x)
    state["centroids"] = transposed_times(belief)

    folds, rows = assign_folds(len(belief))
    outside_fold = torch.from_numpy(folds[rows, None] != np.arange(FOLDS))
    weights = outside_fold * torch.where(train[rows], TRAINING_WEIGHT, 1.0)[:, None]
    state["prior"] = belief.mean(0)
    targets = (belief[rows] - state["prior"]).repeat(1, FOLDS)  # the K columns of each fold, side by side
    state["ridge"] = _ridge(x[rows], targets, weights.repeat_interleave(belief.shape[1], dim=1))

    distinct, first = np.unique(row_hashes(features), return_index=True)
    state["fingerprints"] = torch.from_numpy(distinct)
    state["folds"] = torch.from_numpy(folds[first].astype(np.int8))
    return state


def _centroid_similarity(x: Matrix, belief: Tensor, folds: np.ndarray, state: State) -> Tensor:
    """(N, K) cosines between unit rows and the centroids. A node of the fit is first taken out of them."""
    centroids = state["centroids"]
    dots = times(x, centroids)
    added = (folds != NEW) & (abs(x).sum(axis=1) > 0)
    share = belief * torch.from_numpy(added)[:, None]  # how much of the node each centroid holds
    squared_length = centroids.square().sum(0) - 2 * share * dots + share * share
    return (dots - share) / squared_length.clamp_(min=1e-6).sqrt_()


def _linear_opinion(x: Matrix, folds: np.ndarray, state: State) -> Tensor:
    """(N, K) logs of what the regression gives. A new node gets the mean of the folds' regressions."""
    solutions = dict(enumerate(state["ridge"].chunk(FOLDS, dim=1)))
    solutions[NEW] = torch.stack(list(solutions.values())).mean(0)
    opinion = torch.empty(x.shape[0], len(state["prior"]))
    for fold, solution in solutions.items():
        members = folds == fold
        if members.any():
            opinion[members] = times(x[members], solution)
    return (opinion + state["prior"]).clamp_(min=0).add_(0.1).log_()


def _beliefs(inputs: Inputs, state: State) -> Tensor:
    belief = inputs.masked(state["sharpness"] * inputs.logits.float(), inputs.everyone).softmax(1)
    belief[inputs.train.nodes] = F.one_hot(inputs.train.labels, inputs.classes).float()
    return belief


def learn_evidence(inputs: Inputs) -> State:
    """It uses the labels of training nodes, and no others."""
    state = {"sharpness": BELIEF_LEAD / lead_of(inputs.logits.float()).median().clamp(min=1e-3)}
    belief = _beliefs(inputs, state)
    if "train" in inputs.given:
        counts = torch.bincount(inputs.train.labels, minlength=inputs.classes)
        state["class_share"] = ((counts + 1) / (belief.sum(0) + 1)).log()
    if inputs.features is not None:
        state |= _learn_classifiers(inputs.features, belief, inputs.train_mask)
    return state


def _propagated_labels(inputs: Inputs) -> Tensor:
    """(N, K) logs of what label propagation brings from the training nodes."""
    spread = Operator(propagation(inputs.edges)).times
    known = torch.zeros(inputs.logits.shape)
    known[inputs.train.nodes] = F.one_hot(inputs.train.labels, inputs.classes).float()
    reached = known
    for _ in range(PROPAGATION_STEPS):
        reached = spread(reached).lerp_(known, 0.1)
    return (reached / (reached.sum(1, keepdim=True) + 1e-3)).add_(0.05).log_()


def gather_evidence(inputs: Inputs, state: State, folds: np.ndarray | None = None) -> dict[str, Tensor]:
    """As many supports as the inputs allow, by name. By default each node's fold is found by its hash."""
    belief = _beliefs(inputs, state)
    found = {}
    if "class_share" in state:
        found["class_share"] = state["class_share"].expand_as(belief)
    if inputs.features is not None:
        if folds is None:
            known = state["fingerprints"].numpy()
            hashes = row_hashes(inputs.features)
            places = np.searchsorted(known, hashes).clip(max=len(known) - 1)
            folds = np.where(known[places] == hashes, state["folds"].numpy()[places], NEW)
        x = unit_rows(inputs.features, state)
        found["centroid"] = _centroid_similarity(x, belief, folds, state)
        found["linear"] = _linear_opinion(x, folds, state)
        del x  # it may be gigabytes
    if inputs.edges is None:
        return found

    mean = Operator(neighbour_mean(inputs.edges)).times
    similarity = found.get("centroid")
    for hops in (1, 2):
        belief = mean(belief)
        found[f"belief_{hops}_hop"] = (belief + 0.05).log_()
        if similarity is not None:
            similarity = mean(similarity)
            found[f"centroid_{hops}_hop"] = similarity
    if "train" in inputs.given:
        found["propagation"] = _propagated_labels(inputs)
    return found
