"""Calibrators with one temperature for each group of nodes."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.cluster.vq import vq
from torch import Tensor

from ...core.binning import cluster
from ...core.graph import degrees, neighbour_mean
from ...core.loop import Weights
from ...core.randomness import Noise
from ...core.sparse import Operator
from .. import options
from ..base import Calibrator
from ..inputs import Inputs, Labelled, needed
from ..state import State
from ..temperature import fit_temperature, obstacle
from .learned import Learned, Loss, Network


def _groups(inputs: Inputs) -> Tensor:
    """(N,): the group of each node, which `_prepare` has found."""
    return needed(inputs.derived)


@dataclass(kw_only=True)
class RatioBinned(Calibrator):
    """RBS (Liu et al. 2022): groups by the neighbours' mean probability of the node's predicted class.

    A group that no finite temperature fits takes the temperature of all validation nodes.
    """

    name = "rbs"
    summary = "groups the nodes by how far their neighbours agree with them, and gives each group a temperature"
    preserves_class = True
    needs = ("edges",)
    bins: int = options.whole(2)

    def _prepare(self, inputs: Inputs, state: State) -> Inputs:
        around = torch.from_numpy(neighbour_mean(inputs.edges) @ inputs.probs.numpy())
        ratio = around.gather(1, inputs.probs.argmax(1, keepdim=True))[:, 0]
        ratio[degrees(inputs.edges) == 0] = 1
        groups = (ratio * self.bins).ceil().long() - 1  # bins are closed on the right
        return replace(inputs, derived=groups.clamp(0, self.bins - 1))

    def _fit(self, inputs: Inputs, val: Labelled) -> State:
        temperatures = []
        for group in range(self.bins):
            part = val.take(_groups(inputs).numpy()[val.nodes] == group)
            if obstacle(inputs.exact(part.nodes), part.labels):
                part = val
            temperatures.append(fit_temperature(inputs.exact(part.nodes), part.labels))
        return {"temperatures": torch.tensor(temperatures)}

    def _logits(self, inputs: Inputs, state: State, nodes: np.ndarray) -> Tensor:
        return inputs.logits[nodes] / state["temperatures"][_groups(inputs)[nodes], None]


def _confidence_and_similarity(inputs: Inputs) -> Tensor:
    """(N, 2). The similarity is the mean over the neighbours j of sigmoid(z_i · z_j)."""
    edges = Operator(neighbour_mean(inputs.edges))
    logits = inputs.logits.float()
    similarity = edges.times(torch.ones(len(logits), 1), edges.sampled(logits, logits).sigmoid() * edges.values)
    return torch.cat([inputs.probs.amax(1, keepdim=True).float(), similarity], dim=1)


@dataclass(kw_only=True)
class SimiMailbox(Learned):
    """Simi-Mailbox (Seo et al. 2025): k-means groups by confidence and similarity to the neighbours.

    `penalty` ties each group's mean confidence to the accuracy of its validation nodes. The authors'
    code takes that accuracy over all nodes, test nodes included.
    """

    name = "simi_mailbox"
    summary = "groups the nodes by confidence and likeness to their neighbours, and gives each group a temperature"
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
        points = (_confidence_and_similarity(inputs) - state["low"]) / state["span"]
        nearest, _ = vq(points.numpy(), state["centres"].numpy())
        return replace(inputs, derived=torch.from_numpy(nearest).long())

    def _initial(self, inputs: Inputs, noise: Noise) -> Weights:
        return {"temperatures": self.tensor(np.ones(self.clusters))}

    def _network(self, inputs: Inputs, nodes: np.ndarray) -> Network:
        logits = self.tensor(inputs.logits[nodes])
        groups = self.tensor(_groups(inputs)[nodes])
        return lambda weights, _: logits / weights["temperatures"].clamp(min=1e-3).index_select(0, groups)[:, None]

    def _loss(self, inputs: Inputs, part: Labelled) -> Loss:
        """The NLL, and each group's squared distance between its mean confidence and its accuracy."""
        nll = self._nll(inputs, part)
        everywhere = self._network(inputs, inputs.everyone)
        mask = self._mask(inputs, inputs.everyone)
        groups = self.tensor(_groups(inputs))
        size = groups.bincount(minlength=self.clusters).clamp(min=1)
        labelled = groups[part.nodes].bincount(minlength=self.clusters)
        correct = self.tensor((inputs.probs[part.nodes].argmax(1) == part.labels).float())
        accuracy = groups[part.nodes].bincount(correct, self.clusters) / labelled.clamp(min=1)

        def loss(weights: Weights, noise: Noise | None) -> Tensor:
            logits = mask(everywhere(weights, noise)).T.contiguous()  # a softmax along the long side is faster
            confidence = logits.new_zeros(self.clusters).index_add(0, groups, logits.softmax(0).amax(0)) / size
            distances = (confidence - accuracy).square().masked_fill(labelled == 0, 0)
            return nll(weights, noise) + self.penalty * distances.sum()

        return loss

    def _criterion(self, inputs: Inputs, part: Labelled) -> Loss:
        """ECE with ten bins, on the device."""
        network = self._network(inputs, part.nodes)
        mask = self._mask(inputs, part.nodes)
        labels = self.tensor(part.labels)

        def ece(weights: Weights, noise: Noise | None) -> Tensor:
            confidence, predicted = mask(network(weights, noise)).softmax(1).max(1)
            gaps = confidence - (predicted == labels).float()
            bins = (confidence * 10).long().clamp_(0, 9)
            return gaps.new_zeros(10).index_add_(0, bins, gaps).abs().sum() / len(gaps)

        return ece
