"""CaGCN (Wang et al. 2021)."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.gcn import GCN, gcn_weights
from ...core.graph import propagation
from ...core.loop import Weights
from ...core.randomness import Noise
from ...core.sparse import pick_device
from .. import options
from ..inputs import Inputs, Labelled
from .learned import Loss, Network, WarmStarted


@dataclass(kw_only=True)
class CaGCN(WarmStarted):
    """A two-layer GCN on the logits gives each node a factor for them.

    `margin` weighs the paper's margin loss: 0.5 there, and 0 in the code of Hsu et al.
    """

    name = "cagcn"
    summary = "gives each node a temperature from a small GCN on the logits"
    preserves_class = True
    needs = ("edges",)
    _usual_stop = "holdout"
    weight_decay: float = options.number(5e-3)
    hidden: int = options.whole(16)
    dropout: float = options.number(0.5, below=1)
    margin: float = options.number(0.0)

    def _initial(self, inputs: Inputs, noise: Noise) -> Weights:
        return gcn_weights([inputs.classes, self.hidden, 1], noise)

    def _network(self, inputs: Inputs, nodes: np.ndarray) -> Network:
        matrix = propagation(inputs.edges)
        device = pick_device(self.device)
        gcn = GCN(matrix, inputs.logits.numpy(), nodes, layers=2, rate=self.dropout, input_rate=0, device=device)
        logits = self.tensor(inputs.logits[nodes])
        return lambda weights, noise: logits * F.softplus(gcn(weights, noise)[0])

    def _loss(self, inputs: Inputs, part: Labelled) -> Loss:
        """The NLL, and a term that widens the lead of right nodes and narrows that of wrong ones."""
        if not self.margin:
            return self._nll(inputs, part)
        network = self._network(inputs, part.nodes)
        mask = self._mask(inputs, part.nodes)
        labels = self.tensor(part.labels)
        correct = self.tensor(inputs.probs[part.nodes].argmax(1) == part.labels)

        def loss(weights: Weights, noise: Noise | None) -> Tensor:
            logits = mask(network(weights, noise))
            lead = -logits.softmax(1).topk(2).values.diff()[:, 0]
            return F.cross_entropy(logits, labels) + self.margin * torch.where(correct, 1 - lead, lead).mean()

        return loss

    def _criterion(self, inputs: Inputs, part: Labelled) -> Loss:
        return self._nll(inputs, part)
