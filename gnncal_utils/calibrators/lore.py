"""LoRe, local recalibration (Luo et al. 2022)."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..errors import check_positive
from ..predictions import Predictions, changed
from ..tools.binning import bin_of
from .base import Calibrator, Labelled, State, check_width
from .curves import with_confidence

MOST_NODES = 3000  # validation nodes kept; every node is compared with those of its bin


@dataclass(kw_only=True)
class LoRe(Calibrator):
    """The new confidence is the kernel-weighted accuracy of the validation nodes in the same bin.

    The kernel is Laplacian, on the embedding or else on the logits. Without `gamma`, the bandwidth
    of lowest leave-one-out Brier score is taken. The confidence stays above 1/K and below 1.
    """

    name, preserves_class = "lore", True
    bins: int = 15
    gamma: float | None = None

    def _inputs(self, pred: Predictions) -> Predictions:
        return changed(pred, embedding=(pred.logits if pred.embedding is None else pred.embedding).float())

    def _estimates(
        self, pred: Predictions, state: State, nodes: np.ndarray, gammas: Tensor, *, leave_out: bool
    ) -> Tensor:
        """(γ, node). With `leave_out`, `nodes` are the stored ones."""
        confidence, points = pred.probs[nodes].amax(1).double(), torch.as_tensor(pred.embedding)[nodes]
        groups, result = torch.from_numpy(bin_of(confidence.numpy(), self.bins)), confidence.repeat(len(gammas), 1)
        for group in state["groups"].unique():
            members = (state["groups"] == group).nonzero()[:, 0]
            if len(members) > leave_out:
                for rows in (groups == group).nonzero()[:, 0].split(1 + 2**20 // len(members)):
                    distance = torch.cdist(points[rows], state["points"][members], p=1) / points.shape[1]
                    distance.masked_fill_((rows[:, None] == members) & leave_out, torch.inf)
                    result[:, rows] = (
                        (-distance / gammas[:, None, None]).softmax(2) @ state["correct"][members]
                    ).double()
        return result

    def _fit(self, pred: Predictions, val: Labelled) -> State:
        val = val.sample(MOST_NODES, self.seed)
        confidence, predicted = pred.probs[val.nodes].max(1)
        points, correct = torch.as_tensor(pred.embedding)[val.nodes], (predicted == val.labels).float()
        state = {
            "points": points,
            "correct": correct,
            "groups": torch.from_numpy(bin_of(confidence.double().numpy(), self.bins)),
        }
        if self.gamma is not None:
            return state | {"gamma": torch.tensor([check_positive("gamma", self.gamma)])}
        gammas = (points - points.mean(0)).abs().mean().clamp(min=1e-12) * torch.logspace(-2, 2, 9)
        estimates = self._estimates(pred, state, val.nodes, gammas, leave_out=True)
        return state | {"gamma": gammas[(estimates - correct).square().mean(1).argmin(), None]}

    def _logits(self, pred: Predictions, state: State, nodes: np.ndarray) -> Tensor:
        check_width("an embedding", pred.embedding, state["points"].shape[1])
        classes, predicted = pred.logits.shape[1], pred.probs[nodes].argmax(1, keepdim=True)
        confidence = self._estimates(pred, state, nodes, state["gamma"], leave_out=False).T
        confidence = confidence.clamp(max=1 - 0.5 / len(state["points"])).clamp(min=1.001 / classes)
        probs = with_confidence(pred.logits[nodes], predicted, confidence)
        # Where a rival would overtake, the rivals are evened out just enough to keep the class.
        even = with_confidence(torch.zeros_like(probs), predicted, confidence)
        rival, share = probs.scatter(1, predicted, 0).amax(1, keepdim=True), (1 - confidence) / (classes - 1)
        evened = ((rival - confidence * 0.9999) / (rival - share).clamp(min=1e-12)).clamp(0, 1)
        return probs.lerp(even, evened).clamp(min=1e-30).log()
