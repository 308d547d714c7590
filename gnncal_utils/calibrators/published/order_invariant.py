"""Order-invariant calibration (Rahimi et al. 2020)."""

from dataclasses import dataclass

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from ...core.loop import Weights
from ...core.randomness import Noise
from .. import options
from ..base import State
from ..inputs import Inputs
from ..labelled import Labelled
from .learned import Learned, Loss, Network, fit_weights, nll_loss, perceptron, started, warm_start


@dataclass(kw_only=True)
class OrderInvariant(Learned):
    """A small network stretches each gap between the sorted logits, which keeps their whole order."""

    name = "oi"
    summary = "stretches the gaps between a node's sorted logits"
    preserves_class = True
    recipe: str = options.recipe()
    weight_decay: float = options.number(0.01)

    def _network(self, inputs: Inputs, nodes: np.ndarray) -> Network:
        rising, order = self.tensor(inputs.logits[nodes]).sort(1)
        falling = rising.flip(1)
        gaps = rising.diff()
        ranks = order.argsort(1)

        def network(weights: Weights, _: Noise | None) -> Tensor:
            stretch = F.softplus(perceptron(falling, weights)[:, 1:])
            rebuilt = F.pad((gaps * stretch).cumsum(1), (1, 0))  # the lowest logit becomes 0
            return rebuilt.gather(1, ranks)

        return network

    def _fit(self, inputs: Inputs, val: Labelled) -> State:
        start = warm_start(inputs, val, self.recipe)
        inputs = started(inputs, start)
        classes = inputs.classes

        def initial(noise: Noise) -> Weights:
            return noise.linear("hidden", classes, classes) | noise.linear("output", classes, classes)

        def loss_on(part: Labelled) -> Loss:
            return nll_loss(self, inputs, self._network(inputs, part.nodes), part)

        return start | fit_weights(self, inputs, val, usual_stop="holdout", initial=initial, loss_on=loss_on)

    def _logits(self, inputs: Inputs, state: State, nodes: np.ndarray) -> Tensor:
        return self._network(started(inputs, state), nodes)(self.weights(state), None)
