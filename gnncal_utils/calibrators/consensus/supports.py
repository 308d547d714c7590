"""Step 1: collect the supports. A *support* is an (n, K) array that is large where something speaks for a class.

To those of `evidence.py`, which use no validation label, this adds those that do: the second opinions, and the
model's errors on the validation nodes nearby. None of them lets a validation node see its own label.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.graph import degrees, neighbour_mean
from ...core.sparse import Operator
from ..base import State
from ..evidence import gather_evidence
from ..inputs import Inputs
from ..labelled import Labelled
from ..nesting import prefixed, within
from .opinions import fit_opinions, opinions
from .recall import recall, signatures
from .views import View, make_views

LEAST_TEACHERS = 10  # labelled nodes, without which there is no second opinion
MOST_TEACHERS = 6000


@dataclass(frozen=True)
class Graph:
    """What is computed once for all N nodes, before any validation label is used."""

    inputs: Inputs
    learned: State  # the statistics of the fit's graph
    evidence: dict[str, Tensor]  # (N, K) each
    views: dict[str, View]
    signatures: np.ndarray

    @classmethod
    def of(cls, inputs: Inputs, state: State) -> "Graph":
        evidence = gather_evidence(inputs, state).by_class
        if inputs.edges is not None and inputs.features is not None:
            mean = Operator(neighbour_mean(inputs.edges)).times
            evidence["linear_2_hop"] = mean(mean(evidence["linear"].exp())).clamp_(min=0.1).log_()
        return cls(inputs, state, evidence, make_views(inputs, state), signatures(inputs, float(state["sharpness"])))

    def without_training_labels(self) -> "Graph":
        """As a new graph without labels would be. Only the neighbours' beliefs and the propagation differ."""
        edges_only = self.inputs.only(["edges"])
        evidence = self.evidence | gather_evidence(edges_only, self.learned).by_class
        evidence.pop("propagation", None)
        return replace(self, evidence=evidence)


def learn_opinions(graph: Graph, state: State, seed: int, rng: np.random.Generator) -> State:
    """Teach the second opinions with the remembered validation nodes and the training nodes."""
    recalled = recall(graph.signatures, state)
    val = Labelled(recalled.nodes, state["labels"][recalled.places])
    chosen = rng.permutation(len(val.nodes))[: max(MOST_TEACHERS // 2, MOST_TEACHERS - len(graph.inputs.train.nodes))]
    train = graph.inputs.train.sample(MOST_TEACHERS - len(chosen), seed)
    nodes = np.concatenate([val.nodes[chosen], train.nodes])
    if len(nodes) < LEAST_TEACHERS:
        return {}
    targets = F.one_hot(torch.cat([val.labels[chosen], train.labels]), graph.inputs.classes).float()

    learned = {"teachers": torch.from_numpy(recalled.places[chosen])}
    for name, view in graph.views.items():
        fitted, corrections = fit_opinions(view.describe(nodes), targets, rng)
        fitted |= {f"{kind}_correction": values[: len(chosen)].clone() for kind, values in corrections.items()}
        learned |= prefixed(fitted, f"opinion_{name}_")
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

    def __init__(self, graph: Graph, state: State) -> None:
        self.graph = graph
        self.state = state
        self.nearby = {}
        recalled = recall(graph.signatures, state)
        if graph.inputs.edges is not None:
            labels = F.one_hot(state["labels"][recalled.places], graph.inputs.classes)
            errors = labels - self._probs(recalled.nodes)
            self.nearby["errors_nearby"] = errors_nearby(graph.inputs.edges, recalled.nodes, errors)

        # Each node's row in the opinions' corrections, or -1 if it taught them nothing.
        teachers = state.get("teachers", torch.empty(0, dtype=torch.long)).numpy()
        row_of_place = np.full(len(state["labels"]), -1)
        row_of_place[teachers] = np.arange(len(teachers))
        self.correction_row = np.full(len(graph.signatures), -1)
        self.correction_row[recalled.nodes] = row_of_place[recalled.places]

    def _probs(self, nodes: np.ndarray) -> Tensor:
        return (self.graph.inputs.exact(nodes) / self.state["temperature"]).softmax(1).float()

    def _opinions(self, nodes: np.ndarray) -> dict[str, Tensor]:
        found = {}
        rows = self.correction_row[nodes]
        for name, view in self.graph.views.items():
            if learned := within(self.state, f"opinion_{name}_"):
                for kind, opinion in opinions(view.describe(nodes), learned).items():
                    opinion[rows >= 0] += learned[f"{kind}_correction"][rows[rows >= 0]]
                    found[f"{name}_{kind}"] = opinion.clamp_(min=0).add_(0.1).log_()
        return found

    def of(self, nodes: np.ndarray) -> dict[str, Tensor]:
        """(n, K) each, by name."""
        found = {name: values[nodes] for name, values in (self.graph.evidence | self.nearby).items()}
        found["own_belief"] = (self._probs(nodes) + 0.02).log()  # unlike a logit, it has a floor
        return found | self._opinions(nodes)
