"""CaGCN (Wang et al. 2021)."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..graph import propagation
from ..predictions import Predictions, graph_of
from ..sparse import pick_device
from ..tools.gcn import GCN, gcn_weights
from ..tools.loop import Weights
from ..tools.noise import Noise
from .base import Labelled
from .learned import LearnedWithRecipe, Network


@dataclass(kw_only=True)
class CaGCN(LearnedWithRecipe):
    """A two-layer GCN on the logits gives each node a factor for them.

    `margin` weighs the paper's margin loss: 0.5 there, and 0 in the code of Hsu et al.
    """

    name, preserves_class, default_stop = "cagcn", True, "holdout"
    weight_decay: float = 5e-3
    hidden: int = 16
    dropout: float = 0.5
    margin: float = 0.0

    def _weights(self, pred: Predictions, noise: Noise) -> Weights:
        return gcn_weights([pred.logits.shape[1], self.hidden, 1], noise)

    def _network(self, pred: Predictions, nodes: np.ndarray) -> Network:
        matrix, x, logits = (
            propagation(graph_of(pred, self.name)),
            pred.logits.numpy(),
            self._on_device(pred.logits[nodes]),
        )
        gcn = GCN(matrix, x, nodes, layers=2, rate=self.dropout, input_rate=0, device=pick_device(self.device))
        return lambda weights, noise: logits * F.softplus(gcn(weights, noise)[0])

    def _loss(self, pred: Predictions, part: Labelled) -> Network:
        if not self.margin:
            return super()._loss(pred, part)
        network, labels = self._network(pred, part.nodes), self._on_device(part.labels)
        correct = self._on_device(pred.probs[part.nodes].argmax(1) == part.labels)

        def loss(weights: Weights, noise: Noise | None) -> Tensor:
            logits = network(weights, noise)
            lead = -logits.softmax(1).topk(2).values.diff()[:, 0]
            return F.cross_entropy(logits, labels) + self.margin * torch.where(correct, 1 - lead, lead).mean()

        return loss
