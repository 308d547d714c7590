"""Order-invariant calibration (Rahimi et al. 2020)."""

from dataclasses import dataclass

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from ...core.loop import Weights
from ...core.randomness import Noise
from .. import options
from ..inputs import Inputs
from .learned import Network, WarmStarted, perceptron


@dataclass(kw_only=True)
class OrderInvariant(WarmStarted):
    """A small network stretches each gap between the sorted logits, which keeps their whole order."""

    name = "oi"
    summary = "stretches the gaps between a node's sorted logits"
    preserves_class = True
    _usual_stop = "holdout"
    weight_decay: float = options.number(0.01)

    def _initial(self, inputs: Inputs, noise: Noise) -> Weights:
        classes = inputs.classes
        return noise.linear("hidden", classes, classes) | noise.linear("output", classes, classes)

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
