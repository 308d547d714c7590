"""LoRe, local recalibration (Luo et al. 2022)."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...core.binning import bin_of
from .. import options
from ..base import Calibrator
from ..inputs import Inputs, Labelled
from ..state import State
from .curves import with_confidence

MOST_NODES = 3000  # validation nodes kept; every node is compared with those of its bin
PAIRS_AT_ONCE = 2**20


def _points(inputs: Inputs, nodes: np.ndarray) -> Tensor:
    return (inputs.logits if inputs.embedding is None else inputs.embedding)[nodes].float()


@dataclass(kw_only=True)
class LoRe(Calibrator):
    """The new confidence is the kernel-weighted accuracy of the validation nodes in the same bin.

    The kernel is Laplacian, on the embedding or else on the logits. Without `gamma`, the bandwidth
    of lowest leave-one-out Brier score is taken. The confidence stays above 1/K and below 1.
    """

    name = "lore"
    summary = "replaces a node's confidence by the accuracy of similar validation nodes"
    preserves_class = True
    uses = ("embedding",)
    bins: int = options.whole(15)
    gamma: float | None = options.positive_or_none()

    def _relies_on(self, given: Collection[str]) -> Collection[str]:
        if "embedding_or_logits" in self.state and "embedding" not in given:  # see `upgrade` in legacy/
            return ()
        return self.record.inputs

    def _estimates(self, inputs: Inputs, state: State, nodes: np.ndarray, gammas: Tensor, *, leave_out: bool) -> Tensor:
        """Accuracies of shape (γ, node). With `leave_out`, `nodes` are the stored ones, and none sees itself."""
        confidence = inputs.probs[nodes].amax(1).double()
        points = _points(inputs, nodes)
        groups = torch.from_numpy(bin_of(confidence.numpy(), self.bins))
        result = confidence.repeat(len(gammas), 1)  # a bin without validation nodes keeps its confidences
        for group in state["groups"].unique():
            members = (state["groups"] == group).nonzero()[:, 0]
            if leave_out and len(members) == 1:
                continue
            for rows in (groups == group).nonzero()[:, 0].split(1 + PAIRS_AT_ONCE // len(members)):
                distance = torch.cdist(points[rows], state["points"][members], p=1) / points.shape[1]
                if leave_out:
                    distance.masked_fill_(rows[:, None] == members, torch.inf)
                kernel = (-distance / gammas[:, None, None]).softmax(2)
                result[:, rows] = (kernel @ state["correct"][members]).double()
        return result

    def _fit(self, inputs: Inputs, val: Labelled) -> State:
        val = val.sample(MOST_NODES, self.seed)
        confidence, predicted = inputs.probs[val.nodes].max(1)
        points = _points(inputs, val.nodes)
        correct = (predicted == val.labels).float()
        groups = torch.from_numpy(bin_of(confidence.double().numpy(), self.bins))
        state = {"points": points, "correct": correct, "groups": groups}
        if self.gamma is not None:
            return state | {"gamma": torch.tensor([float(self.gamma)])}
        spread = (points - points.mean(0)).abs().mean().clamp(min=1e-12)
        gammas = spread * torch.logspace(-2, 2, 9)
        estimates = self._estimates(inputs, state, val.nodes, gammas, leave_out=True)
        return state | {"gamma": gammas[(estimates - correct).square().mean(1).argmin(), None]}

    def _logits(self, inputs: Inputs, state: State, nodes: np.ndarray) -> Tensor:
        logits = inputs.exact(nodes)
        classes = logits.isfinite().sum(1, keepdim=True).double()
        predicted = inputs.probs[nodes].argmax(1, keepdim=True)
        confidence = self._estimates(inputs, state, nodes, state["gamma"], leave_out=False).T
        confidence = confidence.clamp(max=1 - 0.5 / len(state["points"])).clamp(min=1.001 / classes.clamp(min=2))
        probs = with_confidence(logits, predicted, confidence)
        # Where a rival would overtake, the rivals are evened out just enough to keep the class.
        even = with_confidence(inputs.masked(torch.zeros_like(probs), nodes), predicted, confidence)
        rival = probs.scatter(1, predicted, 0).amax(1, keepdim=True)
        even_rival = (1 - confidence) / (classes - 1).clamp(min=1)
        evened = ((rival - confidence * 0.9999) / (rival - even_rival).clamp(min=1e-12)).clamp(0, 1)
        return probs.lerp(even, evened).clamp(min=1e-30).log()
