"""Four ways to give each node a temperature from the graph: by its group, or by a small network."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from scipy.cluster.vq import vq
from scipy.special import ive
from torch import Tensor

from ...core.graph import degrees, neighbour_mean, propagation, symmetric_norm
from ...core.networks import GCN, Noise, Weights, gcn_weights
from ...core.numerics import cluster
from ...core.sparse import Operator
from .. import options
from ..base import Calibrator
from ..inputs import Inputs, Labelled, lead_of
from ..state import State
from ..temperature import fit_temperature, obstacle
from .learned import Learned, Loss, Network, WarmStarted, perceptron


class RatioBinned(Calibrator):
    """RBS (Liu et al. 2022): groups by the neighbours' mean probability of the node's predicted class.

    A group that no finite temperature fits takes the temperature of all validation nodes.
    """

    name = "rbs"
    preserves_class = True
    needs = ("edges",)
    bins: int = options.whole(2)

    def _groups(self, inputs: Inputs) -> Tensor:
        around = torch.from_numpy(neighbour_mean(inputs.edges) @ inputs.probs.numpy())
        ratio = around.gather(1, inputs.probs.argmax(1, keepdim=True))[:, 0]
        ratio[degrees(inputs.edges) == 0] = 1
        groups = (ratio * self.bins).ceil().long() - 1  # bins are closed on the right
        return groups.clamp(0, self.bins - 1)

    def _fit(self, inputs: Inputs, val: Labelled) -> State:
        groups = self._groups(inputs).numpy()[val.nodes]
        temperatures = []
        for group in range(self.bins):
            part = val.take(groups == group)
            if obstacle(inputs.exact(part.nodes), part.labels):
                part = val
            temperatures.append(fit_temperature(inputs.exact(part.nodes), part.labels))
        return {"temperatures": torch.tensor(temperatures)}

    def _logits(self, inputs: Inputs, state: State, nodes: np.ndarray) -> Tensor:
        return inputs.logits[nodes] / state["temperatures"][self._groups(inputs)[nodes], None]


def _confidence_and_similarity(inputs: Inputs) -> Tensor:
    """(N, 2). The similarity is the mean over the neighbours j of sigmoid(z_i · z_j)."""
    edges = Operator(neighbour_mean(inputs.edges))
    logits = inputs.logits.float()
    similarity = edges.times(torch.ones(len(logits), 1), edges.sampled(logits, logits).sigmoid() * edges.values)
    return torch.cat([inputs.probs.amax(1, keepdim=True).float(), similarity], dim=1)


def _ece(logits: Tensor, labels: Tensor) -> Tensor:
    """With ten bins, and without leaving the device."""
    confidence, predicted = logits.softmax(1).max(1)
    gaps = confidence - (predicted == labels).float()
    bins = (confidence * 10).long().clamp_(0, 9)
    return gaps.new_zeros(10).index_add_(0, bins, gaps).abs().sum() / len(gaps)


class SimiMailbox(Learned):
    """Simi-Mailbox (Seo et al. 2025): k-means groups by confidence and similarity to the neighbours.

    `penalty` ties each group's mean confidence to the accuracy of its validation nodes. The authors'
    code takes that accuracy over all nodes, test nodes included.
    """

    name = "simi_mailbox"
    preserves_class = True
    needs = ("edges",)
    clusters: int = options.whole(10)
    penalty: float = options.number(1.0)

    def _learn(self, inputs: Inputs) -> State:
        points = _confidence_and_similarity(inputs)
        low, high = points.aminmax(dim=0)
        span = (high - low).clamp(min=1e-12)
        centres = cluster(((points - low) / span).numpy(), self.clusters, self.seed).cluster_centers_
        return {"low": low, "span": span, "centres": torch.from_numpy(centres)}

    def _prepare(self, inputs: Inputs, state: State) -> Inputs:
        """`derived` is each node's group."""
        points = (_confidence_and_similarity(inputs) - state["low"]) / state["span"]
        nearest, _ = vq(points.numpy(), state["centres"].numpy())
        return replace(inputs, derived=torch.from_numpy(nearest).long())

    def _initial(self, inputs: Inputs, noise: Noise) -> Weights:
        return {"temperatures": self.tensor(np.ones(self.clusters))}

    def _network(self, inputs: Inputs, nodes: np.ndarray) -> Network:
        logits = self.tensor(inputs.logits[nodes])
        groups = self.tensor(inputs.derived[nodes])
        return lambda weights, _: logits / weights["temperatures"].clamp(min=1e-3).index_select(0, groups)[:, None]

    def _loss(self, inputs: Inputs, part: Labelled) -> Loss:
        """The NLL, and each group's squared distance between its mean confidence and its accuracy."""
        nll = self._scored(inputs, part)
        everywhere = self._network(inputs, inputs.everyone)
        groups = self.tensor(inputs.derived)
        size = groups.bincount(minlength=self.clusters).clamp(min=1)
        labelled = groups[part.nodes].bincount(minlength=self.clusters)
        correct = self.tensor(inputs.correct(part).float())
        accuracy = groups[part.nodes].bincount(correct, self.clusters) / labelled.clamp(min=1)

        def loss(weights: Weights, noise: Noise | None) -> Tensor:
            logits = inputs.masked(everywhere(weights, noise), inputs.everyone)
            logits = logits.T.contiguous()  # a softmax along the long side is faster
            confidence = logits.new_zeros(self.clusters).index_add(0, groups, logits.softmax(0).amax(0)) / size
            distances = (confidence - accuracy).square().masked_fill(labelled == 0, 0)
            return nll(weights, noise) + self.penalty * distances.sum()

        return loss

    def _criterion(self, inputs: Inputs, part: Labelled) -> Loss:
        return self._scored(inputs, part, _ece)


class CaGCN(WarmStarted):
    """A two-layer GCN on the logits gives each node a factor for them (Wang et al. 2021).

    `margin` weighs the paper's margin loss: 0.5 there, and 0 in the code of Hsu et al.
    """

    name = "cagcn"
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
        gcn = GCN(matrix, inputs.logits.numpy(), nodes, layers=2, rate=self.dropout, input_rate=0, device=self._device)
        logits = self.tensor(inputs.logits[nodes])
        return lambda weights, noise: logits * F.softplus(gcn(weights, noise)[0])

    def _loss(self, inputs: Inputs, part: Labelled) -> Loss:
        """The NLL, and a term that widens the lead of right nodes and narrows that of wrong ones."""
        correct = self.tensor(inputs.correct(part))

        def with_margin(logits: Tensor, labels: Tensor) -> Tensor:
            lead = lead_of(logits.softmax(1))
            return F.cross_entropy(logits, labels) + self.margin * torch.where(correct, 1 - lead, lead).mean()

        return self._scored(inputs, part, with_margin if self.margin else F.cross_entropy)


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


class WATS(Learned):
    """Wavelet-aware temperature scaling (Li et al. 2026), which reads the graph alone.

    A node is described by `order` Chebyshev terms of a heat kernel at `scale`, applied to the log degrees.
    """

    name = "wats"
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
        wavelets = self.tensor(inputs.derived[nodes])
        return lambda weights, noise: logits / (F.softplus(perceptron(wavelets, weights, self.dropout, noise)) + 1e-6)
