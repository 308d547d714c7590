"""WATS, wavelet-aware temperature scaling (Li et al. 2026)."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from scipy.special import ive

from ..graph import degrees, symmetric_norm
from ..predictions import Predictions, changed, graph_of
from ..tools.loop import Weights
from ..tools.noise import Noise
from .learned import Learned, Network, perceptron


@dataclass(kw_only=True)
class WATS(Learned):
    """A temperature from the graph alone: `order` Chebyshev terms of a heat kernel at `scale` on log degree."""

    name, preserves_class = "wats", True
    max_epochs: int = 1000
    patience: int = 50
    order: int = 3
    scale: float = 2.0
    hidden: int = 32
    dropout: float = 0.4

    def _inputs(self, pred: Predictions) -> Predictions:
        """The embedding becomes the wavelet features."""
        matrix = graph_of(pred, self.name)
        shifted = -symmetric_norm(matrix) - sp.diags_array((degrees(matrix) == 0).astype(np.float32))
        terms = [np.log(2.0 * degrees(matrix) + 3)]
        terms.append(shifted @ terms[0])
        while len(terms) <= self.order:
            terms.append(2 * (shifted @ terms[-1]) - terms[-2])
        orders = np.arange(self.order + 1)
        features = np.stack(terms, axis=1) * np.where(orders, 2, 1) * (-1) ** orders * ive(orders, self.scale)
        return changed(pred, embedding=F.normalize(torch.from_numpy(features), p=1))

    def _weights(self, pred: Predictions, noise: Noise) -> Weights:
        return noise.linear("hidden", self.order + 1, self.hidden) | noise.linear("output", self.hidden, 1)

    def _network(self, pred: Predictions, nodes: np.ndarray) -> Network:
        logits, features = self._on_device(pred.logits[nodes]), self._on_device(pred.embedding)[nodes]
        return lambda weights, noise: logits / (F.softplus(perceptron(features, weights, self.dropout, noise)) + 1e-6)
