"""Calibrators with one temperature for each group of nodes."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.cluster.vq import vq
from torch import Tensor

from ..graph import degrees, neighbour_mean
from ..predictions import Predictions, changed, graph_of
from ..sparse import Operator
from ..tools.kmeans import cluster
from ..tools.loop import Weights
from ..tools.noise import Noise
from .base import Calibrator, Labelled, State
from .learned import Learned, Network
from .temperature import fit_temperature, obstacle


@dataclass(kw_only=True)
class RatioBinned(Calibrator):
    """RBS (Liu et al. 2022): groups by the neighbours' mean probability of the node's predicted class.

    A group that no finite temperature fits takes the temperature of all validation nodes.
    """

    name, preserves_class = "rbs", True
    bins: int = 2

    def _inputs(self, pred: Predictions) -> tuple[Tensor, Tensor]:
        matrix = graph_of(pred, self.name)
        around = torch.from_numpy(neighbour_mean(matrix) @ pred.probs.numpy()).gather(
            1, pred.probs.argmax(1, keepdim=True)
        )
        ratio = torch.where(torch.from_numpy(degrees(matrix) > 0), around[:, 0], 1)
        return pred.logits, ((ratio * self.bins).ceil().long() - 1).clamp(0, self.bins - 1)

    def _fit(self, inputs: tuple[Tensor, Tensor], val: Labelled) -> State:
        logits, groups = (values[val.nodes] for values in inputs)
        parts = [(logits[groups == group], val.labels[groups == group]) for group in range(self.bins)]
        fitted = [fit_temperature(*((logits, val.labels) if obstacle(*part) else part)) for part in parts]
        return {"temperatures": torch.tensor(fitted)}

    def _logits(self, inputs: tuple[Tensor, Tensor], state: State, nodes: np.ndarray) -> Tensor:
        return inputs[0][nodes] / state["temperatures"][inputs[1][nodes], None]


@dataclass(kw_only=True)
class SimiMailbox(Learned):
    """Simi-Mailbox (Seo et al. 2025): k-means groups by confidence and similarity to the neighbours.

    `penalty` ties each group's mean confidence to the accuracy of its validation nodes. The authors'
    code takes that accuracy over all nodes, test nodes included.
    """

    name, preserves_class = "simi_mailbox", True
    clusters: int = 10
    penalty: float = 1.0

    def _inputs(self, pred: Predictions) -> Predictions:
        """The embedding becomes each node's pair of confidence and similarity."""
        edges, logits = Operator(neighbour_mean(graph_of(pred, self.name))), pred.logits.float()
        similarity = edges.times(torch.ones(len(logits), 1), edges.sampled(logits, logits).sigmoid() * edges.values)
        return changed(pred, embedding=torch.cat([pred.probs.amax(1, keepdim=True).float(), similarity], dim=1))

    @staticmethod
    def _grouped(pred: Predictions, state: State) -> Predictions:
        """The embedding becomes each node's group."""
        groups, _ = vq(
            ((torch.as_tensor(pred.embedding) - state["low"]) / state["span"]).numpy(), state["centres"].numpy()
        )
        return changed(pred, embedding=torch.from_numpy(groups))

    def _fit(self, pred: Predictions, val: Labelled) -> State:
        points = torch.as_tensor(pred.embedding)
        low, high = points.aminmax(dim=0)
        span = (high - low).clamp(min=1e-12)
        centres = cluster(((points - low) / span).numpy(), self.clusters, self.seed).cluster_centers_
        state = {"low": low, "span": span, "centres": torch.from_numpy(centres)}
        return state | super()._fit(self._grouped(pred, state), val)

    def _logits(self, pred: Predictions, state: State, nodes: np.ndarray) -> Tensor:
        return super()._logits(self._grouped(pred, state), state, nodes)

    def _weights(self, pred: Predictions, noise: Noise) -> Weights:
        return {"temperatures": self._on_device(np.ones(self.clusters))}

    def _network(self, pred: Predictions, nodes: np.ndarray) -> Network:
        logits, groups = self._on_device(pred.logits[nodes]), self._on_device(pred.embedding).long()[:, 0][nodes]
        return lambda weights, _: logits / weights["temperatures"].clamp(min=1e-3).index_select(0, groups)[:, None]

    def _loss(self, pred: Predictions, part: Labelled) -> Network:
        nll, everywhere = super()._criterion(pred, part), self._network(pred, np.arange(len(pred.logits)))
        groups = self._on_device(pred.embedding).long()[:, 0]
        correct = self._on_device((pred.probs[part.nodes].argmax(1) == part.labels).float())
        size, checked = (members.bincount(minlength=self.clusters) for members in (groups, groups[part.nodes]))
        accuracy = groups[part.nodes].bincount(correct, self.clusters) / checked.clamp(min=1)

        def loss(weights: Weights, noise: Noise | None) -> Tensor:
            logits = everywhere(weights, noise).T.contiguous()  # a softmax along the long side is faster
            total = logits.new_zeros(self.clusters).index_add(0, groups, logits.softmax(0).amax(0))
            return (
                nll(weights, noise)
                + self.penalty * ((total / size.clamp(min=1) - accuracy).square() * (checked > 0)).sum()
            )

        return loss

    def _criterion(self, pred: Predictions, part: Labelled) -> Network:
        """ECE with ten bins, on the device."""
        network, labels = self._network(pred, part.nodes), self._on_device(part.labels)

        def criterion(weights: Weights, noise: Noise | None) -> Tensor:
            confidence, predicted = network(weights, noise).softmax(1).max(1)
            gaps = confidence - (predicted == labels).float()
            return gaps.new_zeros(10).index_add_(0, (confidence * 10).long().clamp_(0, 9), gaps).abs().sum() / len(gaps)

        return criterion
