"""WATS, wavelet-aware temperature scaling (Li et al. 2026)."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from scipy.special import ive
from torch import Tensor

from ...core.graph import degrees, symmetric_norm
from ...core.loop import Weights
from ...core.randomness import Noise
from .. import options
from ..inputs import Inputs, needed
from ..state import State
from .learned import Learned, Network, perceptron


def heat_wavelets(matrix: sp.csr_array, order: int, scale: float) -> Tensor:
    """The Chebyshev terms of the heat kernel exp(-scale L) on the log degree, side by side, in rows of size 1."""
    isolated = sp.diags_array((degrees(matrix) == 0).astype(np.float32))
    shifted = -symmetric_norm(matrix) - isolated  # L - I, for the normalised Laplacian L
    terms = [np.log(2.0 * degrees(matrix) + 3)]
    terms.append(shifted @ terms[0])
    while len(terms) <= order:
        terms.append(2 * (shifted @ terms[-1]) - terms[-2])
    orders = np.arange(order + 1)
    coefficients = np.where(orders, 2, 1) * (-1) ** orders * ive(orders, scale)
    return F.normalize(torch.from_numpy(np.stack(terms, axis=1) * coefficients), p=1).float()


@dataclass(kw_only=True)
class WATS(Learned):
    """A temperature from the graph alone: `order` Chebyshev terms of a heat kernel at `scale` on log degree."""

    name = "wats"
    summary = "gives each node a temperature from the degrees around it"
    preserves_class = True
    needs = ("edges",)
    max_epochs: int = options.whole(1000)
    patience: int = options.whole(50)
    order: int = options.whole(3)
    scale: float = options.number(2.0)
    hidden: int = options.whole(32)
    dropout: float = options.number(0.4, below=1)

    def _prepare(self, inputs: Inputs, state: State) -> Inputs:
        return replace(inputs, derived=heat_wavelets(inputs.edges, self.order, self.scale))

    def _initial(self, inputs: Inputs, noise: Noise) -> Weights:
        return noise.linear("hidden", self.order + 1, self.hidden) | noise.linear("output", self.hidden, 1)

    def _network(self, inputs: Inputs, nodes: np.ndarray) -> Network:
        logits = self.tensor(inputs.logits[nodes])
        wavelets = self.tensor(needed(inputs.derived)[nodes])
        return lambda weights, noise: logits / (F.softplus(perceptron(wavelets, weights, self.dropout, noise)) + 1e-6)
