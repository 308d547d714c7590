"""Calibrators that fit a free curve to the probabilities."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.interpolate import CubicSpline, make_interp_spline
from sklearn.isotonic import IsotonicRegression
from torch import Tensor

from ...core.arrays import TINY
from .. import options
from ..base import Calibrator
from ..inputs import Inputs, Labelled
from ..state import State


def with_confidence(logits: Tensor, predicted: Tensor, confidence: Tensor) -> Tensor:
    """Probabilities with that `confidence` (N, 1) in the `predicted` class (N, 1), and the rest in proportion."""
    rivals = logits.double().scatter(1, predicted, -torch.inf).softmax(1).nan_to_num_()  # all may be ruled out
    return (rivals * (1 - confidence)).scatter_(1, predicted, confidence)


@dataclass(kw_only=True)
class Isotonic(Calibrator):
    """One rising map for all classes' probabilities (IRM; Zhang et al. 2020). By default it never gives 0."""

    name = "irm"
    summary = "sends all probabilities through one rising curve"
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


@dataclass(kw_only=True)
class Spline(Calibrator):
    """The slope of a spline through the cumulative gap corrects the confidence (Gupta et al. 2021).

    By default the result stays half a validation node away from 0 and 1.
    """

    name = "spline"
    summary = "corrects the confidence along a smooth curve"
    preserves_class = False
    recipe: str = options.recipe()
    knots: int = options.whole(7, low=2)

    def _fit(self, inputs: Inputs, val: Labelled) -> State:
        confidence, predicted = inputs.probs[val.nodes].max(1)
        x, merged = np.unique(confidence.double().numpy(), return_inverse=True)
        gap = np.bincount(merged, (predicted == val.labels).numpy()) / np.bincount(merged) - x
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
        return (with_confidence(inputs.exact(nodes), predicted, corrected) + TINY).log()
