"""Order-invariant calibration (Rahimi et al. 2020)."""

from dataclasses import dataclass

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from ..predictions import Predictions
from ..tools.loop import Weights
from ..tools.noise import Noise
from .learned import LearnedWithRecipe, Network, perceptron


@dataclass(kw_only=True)
class OrderInvariant(LearnedWithRecipe):
    """A small network stretches each gap between the sorted logits, which keeps their whole order."""

    name, preserves_class, default_stop = "oi", True, "holdout"
    weight_decay: float = 0.01

    def _weights(self, pred: Predictions, noise: Noise) -> Weights:
        classes = pred.logits.shape[1]
        return noise.linear("hidden", classes, classes) | noise.linear("output", classes, classes)

    def _network(self, pred: Predictions, nodes: np.ndarray) -> Network:
        rising, order = self._on_device(pred.logits[nodes]).sort(1)
        gaps, ranks, falling = rising.diff(), order.argsort(1), rising.flip(1)

        def network(weights: Weights, _: Noise | None) -> Tensor:
            return F.pad((gaps * F.softplus(perceptron(falling, weights)[:, 1:])).cumsum(1), (1, 0)).gather(1, ranks)

        return network
