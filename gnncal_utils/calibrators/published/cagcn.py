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
from ..base import State
from ..inputs import Inputs
from ..labelled import Labelled
from .learned import Learned, Loss, Network, barred, fit_weights, nll_loss, started, warm_start


@dataclass(kw_only=True)
class CaGCN(Learned):
    """A two-layer GCN on the logits gives each node a factor for them.

    `margin` weighs the paper's margin loss: 0.5 there, and 0 in the code of Hsu et al.
    """

    name = "cagcn"
    summary = "gives each node a temperature from a small GCN on the logits"
    preserves_class = True
    needs = ("edges",)
    recipe: str = options.recipe()
    weight_decay: float = options.number(5e-3)
    hidden: int = options.whole(16)
    dropout: float = options.number(0.5, below=1)
    margin: float = options.number(0.0)

    def _network(self, inputs: Inputs, nodes: np.ndarray) -> Network:
        matrix = propagation(inputs.edges)
        device = pick_device(self.device)
        gcn = GCN(matrix, inputs.logits.numpy(), nodes, layers=2, rate=self.dropout, input_rate=0, device=device)
        logits = self.tensor(inputs.logits[nodes])
        return lambda weights, noise: logits * F.softplus(gcn(weights, noise)[0])

    def _margin_loss(self, inputs: Inputs, part: Labelled) -> Loss:
        """The NLL, and a term that widens the lead of right nodes and narrows that of wrong ones."""
        network = self._network(inputs, part.nodes)
        bar = barred(self, inputs, part.nodes)
        labels = self.tensor(part.labels)
        correct = self.tensor(inputs.probs[part.nodes].argmax(1) == part.labels)

        def loss(weights: Weights, noise: Noise | None) -> Tensor:
            logits = bar(network(weights, noise))
            lead = -logits.softmax(1).topk(2).values.diff()[:, 0]
            return F.cross_entropy(logits, labels) + self.margin * torch.where(correct, 1 - lead, lead).mean()

        return loss

    def _fit(self, inputs: Inputs, val: Labelled) -> State:
        start = warm_start(inputs, val, self.recipe)
        inputs = started(inputs, start)

        def initial(noise: Noise) -> Weights:
            return gcn_weights([inputs.classes, self.hidden, 1], noise)

        def nll_on(part: Labelled) -> Loss:
            return nll_loss(self, inputs, self._network(inputs, part.nodes), part)

        def loss_on(part: Labelled) -> Loss:
            return self._margin_loss(inputs, part) if self.margin else nll_on(part)

        return start | fit_weights(
            self, inputs, val, usual_stop="holdout", initial=initial, loss_on=loss_on, criterion_on=nll_on
        )

    def _logits(self, inputs: Inputs, state: State, nodes: np.ndarray) -> Tensor:
        return self._network(started(inputs, state), nodes)(self.weights(state), None)
