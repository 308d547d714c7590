"""CaGCN and WATS: a small network on the graph gives each node its own temperature."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from scipy.special import ive
from torch import Tensor

from ...core.gcn import GCN, gcn_weights
from ...core.graph import degrees, propagation, symmetric_norm
from ...core.loop import Weights
from ...core.randomness import Noise
from ...core.sparse import pick_device
from .. import options
from ..inputs import Inputs, Labelled, needed
from ..state import State
from .learned import Learned, Loss, Network, WarmStarted, perceptron


@dataclass(kw_only=True)
class CaGCN(WarmStarted):
    """A two-layer GCN on the logits gives each node a factor for them (Wang et al. 2021).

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
    """Wavelet-aware temperature scaling (Li et al. 2026), which reads the graph alone.

    A node is described by `order` Chebyshev terms of a heat kernel at `scale`, applied to the log degrees.
    """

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
