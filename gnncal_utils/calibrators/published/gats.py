"""GATS, graph attention temperature scaling (Hsu et al. 2022).

Node i divides its logits z_i by the temperature

    T_i = T0 + mean over heads h of softplus(ω δ_i + Σ_j α_ij γ_j θ_h · s_j),

where j runs over i and its neighbours, and

    s_j   is j's logits, rescaled to [0, 1] and sorted;
    γ_j   is γ_t for a training node, γ_n for a neighbour of one, and 1 for the rest;
    α_ij  is the attention: the softmax over j of LeakyReLU(z_i · z_j / (γ_i γ_j));
    δ_i   is i's confidence minus the mean confidence of the nodes j.
"""

from collections.abc import Collection, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.errors import check_choice
from ...core.graph import neighbour_mean, receptive_field, training_role, with_loops
from ...core.networks import Noise, Weights
from ...core.notes import Note
from ...core.sparse import Operator
from .. import options
from ..inputs import Inputs
from .learned import Network, WarmStarted

PARTS = ("t0", "gamma", "relative_confidence", "attention", "sorting")
LEAST_DIVISOR = 1e-12  # weight decay takes a γ to 0 when no validation node depends on it


class GATS(WarmStarted):
    """Each node's temperature comes from attention over its neighbours' sorted logits.

    `without` names the parts to leave out: `t0`, `gamma`, `relative_confidence`, `attention`, `sorting`.
    After a fit, `state["theta"]` holds each head's weights by logit rank, lowest first.
    """

    name = "gats"
    preserves_class = True
    needs = ("edges",)
    _usual_stop = "val"
    weight_decay: float = options.number(5e-3)
    heads: int = options.whole(8)
    t0: float = options.number(1.0)
    without: Sequence[str] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.without = tuple(self.without) if isinstance(self.without, list | tuple) else (str(self.without),)
        for part in self.without:
            check_choice("without", part, PARTS)

    def _unless_left_out(self, part: str, values: Tensor) -> Tensor:
        return torch.zeros_like(values) if part in self.without else values

    def _initial(self, inputs: Inputs, noise: Noise) -> Weights:
        return {
            "t0": self.tensor(float(self.t0)),
            "omega": self.tensor(0.0),
            "gamma": self.tensor([1.0, 1.0]),
            "theta": noise.glorot(inputs.classes, self.heads),
        }

    def _network(self, inputs: Inputs, nodes: np.ndarray) -> Network:
        # One row of `edges` for each node i, and one column for each node j that some i attends to.
        (block,) = receptive_field(with_loops(inputs.edges), nodes, 1)
        edges = Operator(block.matrix, self._device)
        z_i = self.tensor(inputs.logits[nodes])
        z_j = self.tensor(inputs.logits[block.inputs])
        similarity = self._unless_left_out("attention", edges.sampled(z_i, z_j))

        low, high = z_j.aminmax(dim=1, keepdim=True)
        s_j = (z_j - low) / (high - low).clamp(min=1e-12)
        if "sorting" not in self.without:
            s_j = s_j.sort(1).values

        confidence = inputs.probs.amax(1).numpy()
        delta = confidence[nodes] - neighbour_mean(block.matrix) @ confidence[block.inputs]
        delta = self._unless_left_out("relative_confidence", self.tensor(delta)[:, None])

        # A one-hot row picks γ_t, γ_n or neither. Each edge has such a row for its j, and one for its i.
        role = F.one_hot(training_role(inputs.edges, inputs.train_mask), 3)[:, :2].float()
        role = self._unless_left_out("gamma", role)
        role_j = self.tensor(role[block.inputs]).index_select(0, edges.columns)
        role_i = self.tensor(role[nodes]).index_select(0, edges.rows)
        roles = torch.cat([role_j, role_i])

        def network(weights: Weights, _: Noise | None) -> Tensor:
            gamma_j, gamma_i = (1 + roles @ (weights["gamma"] - 1)).chunk(2)
            divisor = gamma_i * gamma_j
            divisor = divisor.masked_fill(divisor.abs() < LEAST_DIVISOR, LEAST_DIVISOR)
            scores = F.leaky_relu(similarity / divisor, 0.2)
            largest = edges.by_row(scores.detach(), "max").index_select(0, edges.rows)
            alpha = (scores - largest).clamp(min=-60).exp()  # still to be divided by its row's total
            total = z_i.new_zeros(len(z_i)).index_add(0, edges.rows, alpha)
            attended = edges.times(s_j, alpha * gamma_j) / total[:, None]  # Σ_j α_ij γ_j s_j
            by_head = F.softplus(torch.addmm(weights["omega"] * delta, attended, weights["theta"]))
            temperature = by_head.mean(1, keepdim=True)
            if "t0" not in self.without:
                temperature = temperature + weights["t0"]
            return z_i / temperature.clamp(min=1e-3)

        return network

    def _notes(self, given: Collection[str]) -> list[Note]:
        if "train" in self.record.inputs and "train" not in given:
            text = "These predictions mark no labelled training nodes, so gats took every node as far from them."
            return [Note("no_training_labels", text)]
        return []
