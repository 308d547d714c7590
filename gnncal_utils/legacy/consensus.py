"""Applying a `consensus` that was saved in format version 2, and the evidence that `support_ts` shares with it.

Such a fit has one part, and needs the whole graph. It recognises the nodes of its fit: by a hash of their features, so
that the classifiers can leave them out; and validation nodes by a *signature*, which is a few numbers made of their
logits, their neighbours' logits and their degree.
"""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from sklearn.neighbors import KDTree
from torch import Tensor

from ..calibrators.consensus.evidence import (
    MOST_ROWS,
    TRAINING_WEIGHT,
    Describer,
    View,
    beliefs,
    fit_ridge,
    learn_beliefs,
    with_surroundings,
)
from ..calibrators.consensus.parts import NO_EXAMPLE, Part
from ..calibrators.features import learn_scales, products, row_hashes, times, unit_rows
from ..calibrators.inputs import Inputs
from ..calibrators.state import State, within
from ..core.graph import degrees, neighbour_mean, propagation
from ..core.notes import Note, ShiftWarning, warn
from ..core.sparse import Operator

PROPAGATION_STEPS = 10
FOLDS = 4  # of the ridge regression
NEW = -1  # the fold of a node that took no part in the fit
TOLERANCE = 2e-4  # of a signature
DEGREE_SCALE = 0.3  # the saved scale of the log-degrees is this, over their standard deviation


def assign_folds(nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each node's fold, and the nodes that the regression learns from."""
    rng = np.random.default_rng(0)
    folds = rng.integers(FOLDS, size=nodes)
    return folds, np.sort(rng.permutation(nodes)[:MOST_ROWS])


def learn_evidence(inputs: Inputs) -> State:
    state, belief = learn_beliefs(inputs)
    if inputs.features is None:
        return state
    state |= learn_scales(inputs.features)
    x = unit_rows(inputs.features, state)
    state["centroids"] = products(x)[1](belief)
    folds, rows = assign_folds(len(belief))
    outside_fold = torch.from_numpy(folds[rows, None] != np.arange(FOLDS))
    weights = outside_fold * torch.where(inputs.train_mask[rows], TRAINING_WEIGHT, 1.0)[:, None]
    state["prior"] = belief.mean(0)
    state["ridge"] = fit_ridge(x[rows], belief[rows] - state["prior"], weights)
    distinct, first = np.unique(row_hashes(inputs.features), return_index=True)
    return state | {"fingerprints": torch.from_numpy(distinct), "folds": torch.from_numpy(folds[first].astype(np.int8))}


def _classified(x: Any, belief: Tensor, folds: np.ndarray, state: State) -> dict[str, Tensor]:
    """A node of the fit is first taken out of the centroids. A new node gets the mean of the folds' regressions."""
    dots = times(x, state["centroids"])
    added = (folds != NEW) & np.asarray(abs(x).sum(1) > 0)
    share = belief * torch.from_numpy(added)[:, None]  # how much of the node each centroid holds
    squared_length = state["centroids"].square().sum(0) - 2 * share * dots + share * share

    solutions = dict(enumerate(state["ridge"].chunk(FOLDS, dim=1)))
    solutions[NEW] = torch.stack(list(solutions.values())).mean(0)
    opinion = torch.empty_like(belief)
    for fold in np.unique(folds).tolist():
        opinion[folds == fold] = times(x[folds == fold], solutions[fold])
    linear = (opinion + state["prior"]).clamp_(min=0).add_(0.1).log_()
    return {"centroid": (dots - share) / squared_length.clamp_(min=1e-6).sqrt_(), "linear": linear}


def _propagated_labels(inputs: Inputs) -> Tensor:
    spread = Operator(propagation(inputs.edges)).times
    known = torch.zeros(inputs.logits.shape)
    known[inputs.train.nodes] = F.one_hot(inputs.train.labels, inputs.classes).float()
    reached = known
    for _ in range(PROPAGATION_STEPS):
        reached = spread(reached).lerp_(known, 0.1)
    return (reached / (reached.sum(1, keepdim=True) + 1e-3)).add_(0.05).log_()


def gather_evidence(inputs: Inputs, state: State, folds: np.ndarray | None = None) -> dict[str, Tensor]:
    """As many supports as the inputs allow, by name. By default each node's fold is found by its hash."""
    belief = beliefs(inputs.scores, state)
    belief[inputs.train.nodes] = F.one_hot(inputs.train.labels, inputs.classes).float()
    found = {}
    if "class_share" in state:
        found["class_share"] = state["class_share"].expand_as(belief)
    if inputs.features is not None:
        if folds is None:
            known = state["fingerprints"].numpy()
            hashes = row_hashes(inputs.features)
            places = np.searchsorted(known, hashes).clip(max=len(known) - 1)
            folds = np.where(known[places] == hashes, state["folds"].numpy()[places], NEW)
        found |= _classified(unit_rows(inputs.features, state), belief, folds, state)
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


def _describer(source: str, x: Any, edges: sp.csr_array | None, state: State) -> Describer:
    """A node's vector, that vector one and two steps away, and its own and its neighbours' log-degrees."""
    view = within(state, f"view_{source}_")
    own = times(x if source == "logits" else unit_rows(x, view), view["directions"])
    if edges is None:
        return own.__getitem__
    mean = neighbour_mean(edges)
    log_degree = np.log1p(degrees(edges))
    degree = torch.from_numpy(np.column_stack([log_degree, mean @ log_degree])).float()
    degree = (degree - state["degree_centre"]) * state["degree_scale"]
    describe = with_surroundings(own, mean)
    return lambda nodes: torch.cat([describe(nodes), degree[nodes]], dim=1)


def _recognised(inputs: Inputs, state: State) -> tuple[np.ndarray, np.ndarray]:
    """The nodes whose signature is among the remembered ones, and the place of each there."""
    waves = np.cos(np.outer(np.arange(inputs.classes), [1.0, 2.4]))
    waves -= waves.mean(0)
    waves /= np.linalg.norm(waves, axis=0)
    signatures = float(state["sharpness"]) * (inputs.logits.double().numpy() @ waves)
    if inputs.edges is not None:
        signatures = np.column_stack([signatures, neighbour_mean(inputs.edges) @ signatures, degrees(inputs.edges)])
    if not len(state["signatures"]):
        return np.zeros(0, dtype=int), np.zeros(0, dtype=int)
    distances, places = KDTree(state["signatures"].numpy(), metric="chebyshev").query(signatures)
    nodes = np.flatnonzero(distances < TOLERANCE)
    return nodes, places[nodes, 0]


def _errors_nearby(edges: sp.csr_array, nodes: np.ndarray, errors: Tensor) -> Tensor:
    """(N, K): the mean of the `errors` of those other `nodes` that one or two steps reach, shrunk toward 0."""
    mean = neighbour_mean(edges)
    returning = torch.from_numpy(mean @ (1 / np.maximum(degrees(edges), 1))).float()[:, None]
    start = torch.zeros(edges.shape[0], errors.shape[1] + 1)  # the last column counts the nodes
    start[nodes] = F.pad(errors, (0, 1), value=1)
    one_step = Operator(mean).times(start)
    two_steps = Operator(mean).times(one_step) - returning * start
    reached = one_step.add_(two_steps, alpha=2)
    return reached[:, :-1] / (reached[:, -1:] + 0.2)


def _warn_of_lost_edges(name: str, degree: np.ndarray, state: State) -> None:
    """The fit kept the mean and the spread of its log-degrees, and nothing else of them."""
    spread = DEGREE_SCALE / float(state["degree_scale"][0])
    fall = float(state["degree_centre"][0]) - np.log1p(degree).mean()
    if fall > max(0.2, 3.5 * spread / math.sqrt(len(degree))):
        text = (
            f"these nodes have far fewer edges than those that {name} was fitted on. It was saved in format version 2, "
            "and can do harm on part of a graph. Give it the whole graph, or fit it again"
        )
        warn(Note("degrees_moved", text), ShiftWarning)


def only_part(name: str, inputs: Inputs, state: State, nodes: np.ndarray) -> Part:
    """The saved fit, ready to give the logits of `nodes`."""
    supports = gather_evidence(inputs, state)
    known, places = _recognised(inputs, state)
    if inputs.edges is not None:
        _warn_of_lost_edges(name, degrees(inputs.edges)[nodes], state)
        probs = (inputs.exact(known) / state["temperature"]).softmax(1).float()
        errors = F.one_hot(state["labels"][places], inputs.classes) - probs
        supports["errors_nearby"] = _errors_nearby(inputs.edges, known, errors)
        if inputs.features is not None:
            mean = Operator(neighbour_mean(inputs.edges)).times
            supports["linear_2_hop"] = mean(mean(supports["linear"].exp())).clamp_(min=0.1).log_()

    sources = {"features": inputs.features, "embedding": inputs.embedding}
    if inputs.embedding is None:
        sources["logits"] = inputs.logits - inputs.logits.mean(1, keepdim=True)
    describers = {
        source: _describer(source, x.float() if isinstance(x, Tensor) else x, inputs.edges, state)
        for source, x in sources.items()
        if x is not None
    }

    examples = state.get("teachers", torch.empty(0, dtype=torch.long))  # the places of the opinions' examples
    example_of_place = torch.full([len(state["labels"])], NO_EXAMPLE)
    example_of_place[examples] = torch.arange(len(examples))
    example = torch.full([len(inputs.logits)], NO_EXAMPLE)
    example[known] = example_of_place[places]

    lacks_labels = "unlabelled_weights" in state and "propagation" not in supports
    fitted = state | within(state, "unlabelled_" if lacks_labels else "main_")
    view = View(inputs.scores, supports, describers)
    return Part(view, fitted, example, focus=math.inf)  # a pooled class hands over to the runner-up alone
