"""What the graph and the features say about each node's class, apart from the node's own logits.

A node's *belief* is the model's probabilities at a fixed sharpness, or its label if it is a training node.
A *support* is an (N, K) array that is large where something speaks for that class at that node.
`learn_evidence` takes every statistic of the whole graph, once, so that `gather_evidence` need take none.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.graph import degrees, neighbour_mean, propagation
from ..core.sparse import Operator
from .base import State
from .feature_evidence import centroid_similarity, learn_classifiers, linear_opinion, recognised_folds, unit_rows
from .inputs import Inputs

BELIEF_LEAD = 3  # the median lead of the largest logit in a belief, whatever the model's own temperature
PROPAGATION_STEPS = 10


@dataclass(frozen=True)
class Evidence:
    inputs: Inputs
    by_node: dict[str, Tensor]  # (N,) each
    by_class: dict[str, Tensor]  # (N, K) each: the supports


def _lead(logits: Tensor) -> Tensor:
    return -logits.topk(2).values.diff()[:, 0]


def _training_labels(inputs: Inputs) -> Tensor:
    """(N, K): one-hot rows for the training nodes, and zeros for the rest."""
    known = torch.zeros(inputs.logits.shape)
    known[inputs.train.nodes] = F.one_hot(inputs.train.labels, inputs.classes).float()
    return known


def beliefs(inputs: Inputs, state: State) -> Tensor:
    belief = inputs.bar(state["sharpness"] * inputs.logits.float(), inputs.everyone).softmax(1)
    belief[inputs.train.nodes] = F.one_hot(inputs.train.labels, inputs.classes).float()
    return belief


def learn_evidence(inputs: Inputs) -> State:
    """It uses the labels of training nodes, and no others."""
    state = {"sharpness": BELIEF_LEAD / _lead(inputs.logits.float()).median().clamp(min=1e-3)}
    belief = beliefs(inputs, state)
    if "train" in inputs.given:
        counts = torch.bincount(inputs.train.labels, minlength=inputs.classes)
        state["class_share"] = ((counts + 1) / (belief.sum(0) + 1)).log()
    if inputs.features is not None:
        state |= learn_classifiers(inputs.features, belief, inputs.train_mask)
    return state


def _propagated_labels(inputs: Inputs) -> Tensor:
    spread = Operator(propagation(inputs.edges)).times
    known = _training_labels(inputs)
    reached = known
    for _ in range(PROPAGATION_STEPS):
        reached = spread(reached).lerp_(known, 0.1)
    return (reached / (reached.sum(1, keepdim=True) + 1e-3)).add_(0.05).log_()


def _supports(inputs: Inputs, state: State, folds: np.ndarray | None) -> Iterator[tuple[str, Tensor]]:
    belief = beliefs(inputs, state)
    similarity = None
    if "class_share" in state:
        yield "class_share", state["class_share"].expand_as(belief)
    if inputs.features is not None:
        folds = recognised_folds(inputs.features, state) if folds is None else folds
        x = unit_rows(inputs.features, state)
        similarity = centroid_similarity(x, belief, folds, state)
        yield "centroid", similarity
        yield "linear", linear_opinion(x, folds, state)
        del x  # it may be gigabytes
    if inputs.edges is None:
        return
    mean = Operator(neighbour_mean(inputs.edges)).times
    for hops in (1, 2):
        belief = mean(belief)
        yield f"belief_{hops}_hop", (belief + 0.05).log_()
        if similarity is not None:
            similarity = mean(similarity)
            yield f"centroid_{hops}_hop", similarity
    if "train" in inputs.given:
        yield "propagation", _propagated_labels(inputs)


def gather_evidence(inputs: Inputs, state: State, folds: np.ndarray | None = None) -> Evidence:
    """As much as the inputs allow. By default each node's fold is found by its fingerprint."""
    logits = inputs.logits.float()
    by_node = {
        "range": (state["sharpness"] * (logits.amax(1) - logits.amin(1)) + 0.1).log(),
        "lead": (state["sharpness"] * _lead(logits)).log1p(),
    }
    if inputs.edges is not None:
        by_node["degree"] = torch.from_numpy(np.log1p(degrees(inputs.edges)))
    return Evidence(inputs, by_node, dict(_supports(inputs, state, folds)))
