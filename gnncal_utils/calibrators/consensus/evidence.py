"""What a row's own inputs, and the graph around it, say about its class. No validation label is used.

A node's *belief* is the model's probabilities at a fixed sharpness. A *support* is an (N, K) array that is large where
something speaks for that class at that node. `learn_evidence` takes every statistic of the whole graph, once, so that
`own_view` and `graph_view` need take none.

Two simple classifiers on the features learn from the beliefs of all nodes of the fit, and from the training labels.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from ...core.graph import neighbour_mean
from ..features import learn_scales, products, times, unit_rows
from ..inputs import Inputs, Scores, lead_of
from ..state import State, prefixed, within

BELIEF_LEAD = 3  # the median lead of the largest logit in a belief, whatever the model's own temperature
STEPS = 12  # of conjugate gradients
MOST_ROWS = 40_000  # in the ridge regression
TRAINING_WEIGHT = 5  # of a node whose label is known, against one that has only a belief
# A row's vectors have from 16 to 128 columns: fewer in a large graph.
MOST_COLUMNS = 128
LEAST_COLUMNS = 16
MOST_CELLS = 11_000_000
MOST_FOR_DIRECTIONS = 8000  # rows
LEAST_SPREAD = 0.03  # of an embedding's column, as a share of its mean and of the largest spread

Describer = Callable[[Any], Tensor]  # from n rows to their (n, D) descriptions


@dataclass(frozen=True)
class View:
    """What one part of a fit sees of N rows.

    Attributes:
        scores: the model's.
        supports: (N, K) each, by name.
        describers: for the second opinions, one for each source: the features, the embedding or else the logits,
            and in the row part `joint`, which has those and the beliefs side by side.
    """

    scores: Scores
    supports: dict[str, Tensor]
    describers: dict[str, Describer]


def beliefs(scores: Scores, state: State) -> Tensor:
    return (state["sharpness"] * scores.logits.float()).masked_fill(~scores.allowed, -torch.inf).softmax(1)


def learn_beliefs(inputs: Inputs) -> tuple[State, Tensor]:
    """The sharpness and each class's share of the training labels; and the beliefs, with those labels filled in."""
    state = {"sharpness": BELIEF_LEAD / lead_of(inputs.logits.float()).median().clamp(min=1e-3)}
    belief = beliefs(inputs.scores, state)
    belief[inputs.train.nodes] = F.one_hot(inputs.train.labels, inputs.classes).float()
    if "train" in inputs.given:
        counts = torch.bincount(inputs.train.labels, minlength=inputs.classes)
        state["class_share"] = ((counts + 1) / (belief.sum(0) + 1)).log()
    return state, belief


def fit_ridge(x: Any, belief: Tensor, weights: Tensor) -> Tensor:
    """(F, K) for each column W of `weights`: it solves (xᵀ W x + I) β = xᵀ W belief by conjugate gradients."""
    targets = belief.repeat(1, weights.shape[1])
    weights = weights.repeat_interleave(belief.shape[1], dim=1)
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


def _learn_classifiers(x: Any, belief: Tensor, train: Tensor, rng: np.random.Generator) -> State:
    """Each class's centroid, and a ridge regression of the beliefs. `x` has the unit rows."""
    _, transposed_times = products(x)
    prior = belief.mean(0)
    rows = np.sort(rng.permutation(len(belief))[:MOST_ROWS])
    ridge = fit_ridge(x[rows], belief[rows] - prior, torch.where(train[rows], TRAINING_WEIGHT, 1.0)[:, None])
    return {"centroids": F.normalize(transposed_times(belief), dim=0), "prior": prior, "ridge": ridge}


def _classified(x: Any, state: State) -> dict[str, Tensor]:
    """The supports `centroid`, which is a cosine, and `linear`, which is the log of what the regression gives."""
    regression = times(x, state["ridge"]) + state["prior"]
    return {"centroid": times(x, state["centroids"]), "linear": (regression.clamp(min=0) + 0.1).log()}


def _sources(logits: Tensor, embedding: Tensor | None, features: Any, state: State) -> dict[str, Any]:
    """The features and the embedding in rows of length 1. Logits keep their length, which is the confidence."""
    sources = {} if features is None else {"features": unit_rows(features, state)}
    if embedding is None:
        return sources | {"logits": (logits - logits.mean(1, keepdim=True)).float()}
    return sources | {"embedding": unit_rows(embedding.float(), within(state, "view_embedding_"))}


def _main_directions(x: Any, rng: np.random.Generator) -> Tensor:
    """(D, width) by a truncated SVD, scaled so that a row's vector has about the length 1."""
    sample = x[np.sort(rng.permutation(x.shape[0])[:MOST_FOR_DIRECTIONS])]
    width = int(np.clip(MOST_CELLS // max(x.shape), LEAST_COLUMNS, MOST_COLUMNS))
    if x.shape[1] > width:
        matrix = sample.numpy() if isinstance(sample, Tensor) else sample
        _, _, main = randomized_svd(matrix, width, n_oversamples=0, n_iter=1, random_state=0)
        directions = torch.from_numpy(main.T).float().contiguous()
    else:
        directions = torch.eye(x.shape[1])
    spread = times(sample, directions).var(0, correction=0).sum().sqrt()
    return directions / spread if spread > 1e-6 else 0 * directions


def _embedding_scales(embedding: Tensor) -> State:
    """A unit that is all but dead, or all but constant, must not be magnified: in half precision it is mostly noise."""
    scales = learn_scales(embedding.float().numpy())
    spread = scales["feature_spread"]
    spread[spread < LEAST_SPREAD * scales["feature_mean"].abs()] = torch.inf
    spread.clamp_(min=LEAST_SPREAD * float(spread.nan_to_num(posinf=0).max()))
    return scales


def learn_evidence(inputs: Inputs, rng: np.random.Generator) -> State:
    """It uses the labels of training nodes, and no others."""
    state, belief = learn_beliefs(inputs)
    if inputs.features is not None:
        state |= learn_scales(inputs.features)
    if inputs.embedding is not None:
        state |= prefixed(_embedding_scales(inputs.embedding), "view_embedding_")
    for name, x in _sources(inputs.logits, inputs.embedding, inputs.features, state).items():
        state[f"view_{name}_directions"] = _main_directions(x, rng)
        if name == "features":
            state |= _learn_classifiers(x, belief, inputs.train_mask, rng)
    return state


def own_view(scores: Scores, embedding: Tensor | None, features: Any, state: State) -> View:
    """What each row says of itself. With dense tensors, this runs on any device and can be exported."""
    sources = _sources(scores.logits, embedding, features, state)
    supports = {} if features is None else _classified(sources["features"], state)
    if "class_share" in state:
        supports["class_share"] = state["class_share"].expand_as(scores.logits)
    vectors = {name: times(x, state[f"view_{name}_directions"]) for name, x in sources.items()}
    vectors["joint"] = torch.cat([*vectors.values(), beliefs(scores, state)], dim=1)
    return View(scores, supports, {name: own.__getitem__ for name, own in vectors.items()})


def with_surroundings(own: Tensor, mean: sp.csr_array) -> Describer:
    """A node's vector, beside that vector averaged one and two steps away. `mean` averages over neighbours."""
    around = times(mean, own)
    return lambda nodes: torch.cat([own[nodes], around[nodes], times(mean[nodes], around)], dim=1)


def graph_view(own: View, edges: sp.csr_array, state: State) -> View:
    """The `own` view, and its means over the neighbours. No degree counts, so a sample of them gives about the same."""
    mean = neighbour_mean(edges)
    step, _ = products(mean)
    supports = dict(own.supports)
    one_hop = step(beliefs(own.scores, state))
    two_hops = step(one_hop)
    supports |= {"belief_1_hop": (one_hop + 0.05).log_(), "belief_2_hop": (two_hops + 0.05).log_()}
    if "centroid" in supports:
        supports["centroid_1_hop"] = step(supports["centroid"])
        supports["centroid_2_hop"] = step(supports["centroid_1_hop"])
        supports["linear_2_hop"] = step(step(supports["linear"].exp())).clamp_(min=0.1).log_()
    sources = [name for name in own.describers if name != "joint"]  # here the neighbours' beliefs do its job
    describers = {name: with_surroundings(own.describers[name](slice(None)), mean) for name in sources}
    return View(own.scores, supports, describers)
