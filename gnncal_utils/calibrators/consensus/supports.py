"""Step 1: collect the supports. A *support* is an (n, K) array that is large where something speaks for a class.

To those of `evidence.py`, which use no validation label, this adds those that do: the second opinions, and the
model's errors on the validation nodes nearby.

A validation node's label says something about the nodes around it, and must say nothing about itself. Both need it
to be recognised among the rows at hand, without ids and in any order. A node's *signature* is a few numbers made of
its logits, its neighbours' logits and its degree. It is matched within a tolerance, since a second run of the same
model rounds differently. On another graph nothing matches.
"""

from copy import copy
from dataclasses import replace

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from scipy.spatial import KDTree
from torch import Tensor

from ...core.graph import degrees, neighbour_mean
from ...core.sparse import Operator
from ..inputs import NOBODY, Inputs, Labelled
from ..state import State, prefixed, within
from .evidence import gather_evidence
from .opinions import describers, fit_opinions, opinions

TOLERANCE = 2e-4  # of a signature, where the median lead of the largest logit is 3
LEAST_EXAMPLES = 10  # labelled nodes, without which there is no second opinion
MOST_EXAMPLES = 6000
EXAMPLES = "teachers"  # the key, fixed by saved files, that says which remembered nodes the opinions were fitted to


def _signatures(inputs: Inputs, sharpness: float) -> np.ndarray:
    """(N, 2), or (N, 5) with edges."""
    waves = np.cos(np.outer(np.arange(inputs.classes), [1.0, 2.4]))  # any two unrelated directions would do
    waves -= waves.mean(0)  # so that adding a constant to a row's logits changes nothing
    waves /= np.linalg.norm(waves, axis=0)
    own = sharpness * (inputs.logits.double().numpy() @ waves)
    if inputs.edges is None:
        return own
    return np.column_stack([own, neighbour_mean(inputs.edges) @ own, degrees(inputs.edges)])


def _recognise(rows: np.ndarray, remembered: Tensor, tolerance: float = TOLERANCE) -> tuple[np.ndarray, np.ndarray]:
    """The nodes whose signature is among the `remembered` ones, and the place of each there."""
    distances, places = KDTree(remembered.numpy()).query(rows, p=np.inf, distance_upper_bound=tolerance)
    nodes = np.flatnonzero(np.isfinite(distances))
    return nodes, places[nodes]


def remember(rows: np.ndarray, val: Labelled) -> State:
    """The signatures and labels of the validation nodes. One that could be taken for another node is left out."""
    distinct, first = np.unique(rows[val.nodes], axis=0, return_index=True)
    _, places = _recognise(rows, torch.from_numpy(distinct), 2 * TOLERANCE)
    unmistakable = val.take(first[np.bincount(places, minlength=len(distinct)) == 1])
    return {"signatures": torch.from_numpy(rows[unmistakable.nodes]), "labels": unmistakable.labels}


class Prepared:
    """What is computed once for all N nodes, before any validation label is used."""

    def __init__(self, inputs: Inputs, state: State) -> None:
        self.inputs = inputs
        self.state = state
        self.evidence = gather_evidence(inputs, state)
        if inputs.edges is not None and inputs.features is not None:
            mean = Operator(neighbour_mean(inputs.edges)).times
            self.evidence["linear_2_hop"] = mean(mean(self.evidence["linear"].exp())).clamp_(min=0.1).log_()
        self.describers = describers(inputs, state)
        self.signatures = _signatures(inputs, float(state["sharpness"]))

    def without_training_labels(self) -> "Prepared":
        """As a new graph without labels would be. Only the neighbours' beliefs and the propagation differ."""
        other = copy(self)
        other.evidence = self.evidence | gather_evidence(replace(self.inputs, features=None, train=NOBODY), self.state)
        del other.evidence["propagation"]
        return other


def learn_opinions(prepared: Prepared, state: State, seed: int, rng: np.random.Generator) -> State:
    """Fit the second opinions to the remembered validation nodes and the training nodes."""
    known, places = _recognise(prepared.signatures, state["signatures"])
    val = Labelled(known, state["labels"][places])
    most_val = max(MOST_EXAMPLES // 2, MOST_EXAMPLES - len(prepared.inputs.train.nodes))
    chosen = rng.permutation(len(val.nodes))[:most_val]
    train = prepared.inputs.train.sample(MOST_EXAMPLES - len(chosen), seed)
    nodes = np.concatenate([val.nodes[chosen], train.nodes])
    if len(nodes) < LEAST_EXAMPLES:
        return {}
    targets = F.one_hot(torch.cat([val.labels[chosen], train.labels]), prepared.inputs.classes).float()

    learned = {EXAMPLES: torch.from_numpy(places[chosen])}
    for source, describe in prepared.describers.items():
        fitted, corrections = fit_opinions(describe(nodes), targets, rng)
        fitted |= {f"{kind}_correction": values[: len(chosen)].clone() for kind, values in corrections.items()}
        learned |= prefixed(fitted, f"opinion_{source}_")
    return learned


def errors_nearby(edges: sp.csr_array, nodes: np.ndarray, errors: Tensor) -> Tensor:
    """(N, K): the mean of the `errors` of those `nodes` that a walk of one or two steps reaches, shrunk toward 0.

    Walks that return to their start are taken out, so that no node sees its own error.
    """
    mean = neighbour_mean(edges)
    returning = torch.from_numpy(mean @ (1 / np.maximum(degrees(edges), 1))).float()[:, None]
    start = torch.zeros(edges.shape[0], errors.shape[1] + 1)  # the last column counts the nodes
    start[nodes] = F.pad(errors, (0, 1), value=1)
    one_step = Operator(mean).times(start)
    two_steps = Operator(mean).times(one_step) - returning * start
    reached = one_step.add_(two_steps, alpha=2)
    return reached[:, :-1] / (reached[:, -1:] + 0.2)


class Supports:
    """All supports of the nodes at hand, worked out for some of them at a time."""

    def __init__(self, prepared: Prepared, state: State) -> None:
        self.prepared = prepared
        self.state = state
        self.opinion_names = {f"{source}_{kind}" for source in prepared.describers for kind in ("linear", "curved")}
        self.nearby = {}
        known, places = _recognise(prepared.signatures, state["signatures"])
        if prepared.inputs.edges is not None:
            errors = F.one_hot(state["labels"][places], prepared.inputs.classes) - self._probs(known)
            self.nearby["errors_nearby"] = errors_nearby(prepared.inputs.edges, known, errors)

        # Each node's row in the opinions' corrections, or -1 if they were not fitted to it.
        examples = state.get(EXAMPLES, torch.empty(0, dtype=torch.long)).numpy()
        row_of_place = np.full(len(state["labels"]), -1)
        row_of_place[examples] = np.arange(len(examples))
        self.correction_row = np.full(len(prepared.signatures), -1)
        self.correction_row[known] = row_of_place[places]

    def _probs(self, nodes: np.ndarray) -> Tensor:
        return (self.prepared.inputs.exact(nodes) / self.state["temperature"]).softmax(1).float()

    def of(self, nodes: np.ndarray) -> dict[str, Tensor]:
        """(n, K) each, by name."""
        found = {name: values[nodes] for name, values in (self.prepared.evidence | self.nearby).items()}
        found["own_belief"] = (self._probs(nodes) + 0.02).log()  # unlike a logit, it has a floor
        rows = self.correction_row[nodes]
        for source, describe in self.prepared.describers.items():
            if learned := within(self.state, f"opinion_{source}_"):
                for kind, opinion in opinions(describe(nodes), learned).items():
                    opinion[rows >= 0] += learned[f"{kind}_correction"][rows[rows >= 0]]
                    found[f"{source}_{kind}"] = opinion.clamp_(min=0).add_(0.1).log_()
        return found
