"""Calibrators without a formula, which read the new probabilities off the validation nodes' accuracy."""

from collections.abc import Collection

import numpy as np
import torch
from scipy.interpolate import CubicSpline, make_interp_spline
from sklearn.isotonic import IsotonicRegression
from torch import Tensor

from ...core.arrays import TINY
from ...core.numerics import bin_of
from .. import options
from ..base import Calibrator
from ..inputs import Inputs, Labelled
from ..state import State

MOST_NODES = 3000  # validation nodes that LoRe keeps; every node is compared with those of its bin
PAIRS_AT_ONCE = 2**20


def _with_confidence(logits: Tensor, predicted: Tensor, confidence: Tensor) -> Tensor:
    """Probabilities with that `confidence` (N, 1) in the `predicted` class (N, 1), and the rest in proportion."""
    rivals = logits.double().scatter(1, predicted, -torch.inf).softmax(1).nan_to_num_()  # all may be ruled out
    return (rivals * (1 - confidence)).scatter_(1, predicted, confidence)


class Isotonic(Calibrator):
    """One rising map for all classes' probabilities (IRM; Zhang et al. 2020). By default it never gives 0."""

    name = "irm"
    preserves_class = True
    recipe: str = options.recipe()

    def _fit(self, inputs: Inputs, val: Labelled) -> State:
        allowed = inputs.exact(val.nodes).isfinite().numpy()
        probs = inputs.probs[val.nodes].double().numpy()[allowed]
        hits = (np.arange(inputs.classes) == val.labels.numpy()[:, None])[allowed]
        curve = IsotonicRegression(y_min=0 if self.recipe == "hsu" else 0.5 / probs.size).fit(probs, hits)
        return {"x": torch.tensor(curve.X_thresholds_), "y": torch.tensor(curve.y_thresholds_)}

    def _logits(self, inputs: Inputs, state: State, nodes: np.ndarray) -> Tensor:
        probs = inputs.probs[nodes].double().numpy()
        mapped = np.interp(probs, state["x"].numpy(), state["y"].numpy())
        return torch.from_numpy(np.log(mapped + 1e-9 * probs + TINY))  # the small slope keeps the order on a step


class Spline(Calibrator):
    """The slope of a spline through the cumulative gap corrects the confidence (Gupta et al. 2021).

    By default the result stays half a validation node away from 0 and 1.
    """

    name = "spline"
    recipe: str = options.recipe()
    knots: int = options.whole(7, low=2)

    def _fit(self, inputs: Inputs, val: Labelled) -> State:
        x, merged = np.unique(inputs.probs[val.nodes].amax(1).double().numpy(), return_inverse=True)
        gap = np.bincount(merged, inputs.correct(val).numpy()) / np.bincount(merged) - x
        knots = min(self.knots, len(x) // 3)
        if knots < 2:  # too few distinct confidences for a curve, so shift them all alike
            x = np.array([0.0, 1.0])
            y = x + gap[merged].mean()
        else:
            basis = CubicSpline(np.linspace(0, 1, knots), np.eye(knots), bc_type="natural")
            rank = np.linspace(0, 1, len(x))
            coefficients = np.linalg.lstsq(basis(rank), np.cumsum(gap) / len(x))[0]
            y = x + basis(rank, 1) @ coefficients
        margin = 0 if self.recipe == "hsu" else 0.5 / len(val.nodes)
        return {"x": torch.tensor(x), "y": torch.tensor(y), "margin": torch.tensor(margin)}

    def _logits(self, inputs: Inputs, state: State, nodes: np.ndarray) -> Tensor:
        confidence, predicted = inputs.probs[nodes].max(1, keepdim=True)
        curve = make_interp_spline(state["x"].numpy(), state["y"].numpy(), k=1)
        margin = float(state["margin"])
        corrected = torch.from_numpy(curve(confidence.double().numpy())).clamp(margin, 1 - margin)
        return (_with_confidence(inputs.exact(nodes), predicted, corrected) + TINY).log()


def _points(inputs: Inputs, nodes: np.ndarray) -> Tensor:
    return (inputs.logits if inputs.embedding is None else inputs.embedding)[nodes].float()


class LoRe(Calibrator):
    """Local recalibration (Luo et al. 2022).

    The new confidence is the kernel-weighted accuracy of the validation nodes in the same bin.
    The kernel is Laplacian, on the embedding or else on the logits. Without `gamma`, the bandwidth
    of lowest leave-one-out Brier score is taken. The confidence stays above 1/K and below 1.
    """

    name = "lore"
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
        points = _points(inputs, val.nodes)
        correct = inputs.correct(val).float()
        groups = torch.from_numpy(bin_of(inputs.probs[val.nodes].amax(1).double().numpy(), self.bins))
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
        probs = _with_confidence(logits, predicted, confidence)
        # Where a rival would overtake, the rivals are evened out just enough to keep the class.
        even = _with_confidence(inputs.masked(torch.zeros_like(probs), nodes), predicted, confidence)
        rival = probs.scatter(1, predicted, 0).amax(1, keepdim=True)
        even_rival = (1 - confidence) / (classes - 1).clamp(min=1)
        evened = ((rival - confidence * 0.9999) / (rival - even_rival).clamp(min=1e-12)).clamp(0, 1)
        return probs.lerp(even, evened).clamp(min=1e-30).log()
