"""GATS, graph attention temperature scaling (Hsu et al. 2022)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import check_choice
from ..graph import neighbour_mean, receptive_field, training_role, with_loops
from ..predictions import Predictions, graph_of
from ..sparse import Operator, pick_device
from ..tools.loop import Weights
from ..tools.noise import Noise
from .learned import LearnedWithRecipe, Network

PARTS = ("t0", "gamma", "relative_confidence", "attention", "sorting")


@dataclass(kw_only=True)
class GATS(LearnedWithRecipe):
    """Each node's temperature comes from attention over its neighbours' sorted logits.

    `without` names the parts to leave out: `t0`, `gamma`, `relative_confidence`, `attention`, `sorting`.
    After a fit, `state["theta"]` holds each head's weights by logit rank, lowest first.
    """

    name, preserves_class, default_stop = "gats", True, "val"
    weight_decay: float = 5e-3
    heads: int = 8
    t0: float = 1.0
    without: Sequence[str] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.without = tuple(self.without) if isinstance(self.without, list | tuple) else (str(self.without),)
        for part in self.without:
            check_choice("without", part, PARTS)

    def _weights(self, pred: Predictions, noise: Noise) -> Weights:
        start = {"t0": float(self.t0), "omega": 0.0, "gamma": [1.0, 1.0]}
        return {name: self._on_device(value) for name, value in start.items()} | {
            "theta": noise.glorot(pred.logits.shape[1], self.heads)
        }

    def _network(self, pred: Predictions, nodes: np.ndarray) -> Network:
        matrix = graph_of(pred, self.name)
        (block,) = receptive_field(with_loops(matrix), nodes, 1)
        edges = Operator(block.matrix, pick_device(self.device))
        own, seen = self._on_device(pred.logits[nodes]), self._on_device(pred.logits[block.inputs])
        similarity = edges.sampled(own, seen)
        low, high = seen.aminmax(dim=1, keepdim=True)
        shape = (seen - low) / (high - low).clamp(min=1e-12)
        shape = shape if "sorting" in self.without else shape.sort(1).values
        confidence = pred.probs.amax(1).numpy()
        relative = self._on_device(confidence[nodes] - neighbour_mean(block.matrix) @ confidence[block.inputs])[:, None]
        relative = relative * ("relative_confidence" not in self.without)
        # One-hot rows pick γ_t, γ_n or neither, for the two ends of each edge.
        role = F.one_hot(training_role(matrix, pred.mask("train")), 3)[:, :2] * ("gamma" not in self.without)
        roles = self._on_device(role[block.inputs].float()).index_select(0, edges.columns)
        roles = torch.cat([roles, self._on_device(role[nodes].float()).index_select(0, edges.rows)])
        similarity = similarity * ("attention" not in self.without)

        def network(weights: Weights, _: Noise | None) -> Tensor:
            theirs, ours = (1 + roles @ (weights["gamma"] - 1)).chunk(2)
            scores = F.leaky_relu(similarity / (ours * theirs), 0.2)
            shares = (scores - edges.by_row(scores.detach(), "max").index_select(0, edges.rows)).clamp(min=-60).exp()
            total = own.new_zeros(len(own)).index_add(0, edges.rows, shares)
            heard = edges.times(shape, shares * theirs) / total[:, None]
            temperature = F.softplus(torch.addmm(weights["omega"] * relative, heard, weights["theta"])).mean(
                1, keepdim=True
            )
            return own / (temperature if "t0" in self.without else temperature + weights["t0"]).clamp(min=1e-3)

        return network
