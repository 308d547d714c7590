"""Calibrators that fit a free curve to the probabilities."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.interpolate import CubicSpline, make_interp_spline
from sklearn.isotonic import IsotonicRegression
from torch import Tensor

from ..arrays import TINY
from ..errors import check_integer
from ..predictions import Predictions
from .base import Labelled, State
from .learned import WithRecipe


def with_confidence(logits: Tensor, predicted: Tensor, confidence: Tensor) -> Tensor:
    """Probabilities with that `confidence` (N, 1) in the `predicted` class (N, 1), and the rest in proportion."""
    rivals = logits.double().scatter(1, predicted, -torch.inf).softmax(1)
    return (rivals * (1 - confidence)).scatter_(1, predicted, confidence)


@dataclass(kw_only=True)
class Isotonic(WithRecipe):
    """One rising map for all classes' probabilities (IRM; Zhang et al. 2020). By default it never gives 0."""

    name, preserves_class = "irm", True

    def _fit(self, pred: Predictions, val: Labelled) -> State:
        probs = pred.probs[val.nodes].double().numpy()
        hits = np.arange(probs.shape[1]) == val.labels.numpy()[:, None]
        curve = IsotonicRegression(y_min=0 if self.recipe == "hsu" else 0.5 / probs.size).fit(
            probs.ravel(), hits.ravel()
        )
        return {"x": torch.tensor(curve.X_thresholds_), "y": torch.tensor(curve.y_thresholds_)}

    def _logits(self, pred: Predictions, state: State, nodes: np.ndarray) -> Tensor:
        probs = pred.probs[nodes].double().numpy()
        return torch.from_numpy(np.log(np.interp(probs, state["x"].numpy(), state["y"].numpy()) + 1e-9 * probs + TINY))


@dataclass(kw_only=True)
class Spline(WithRecipe):
    """The slope of a spline through the cumulative gap corrects the confidence (Gupta et al. 2021).

    By default the result stays half a validation node away from 0 and 1.
    """

    name, preserves_class = "spline", False
    knots: int = 7

    def _fit(self, pred: Predictions, val: Labelled) -> State:
        confidence, predicted = pred.probs[val.nodes].max(1)
        x, merged = np.unique(confidence.double().numpy(), return_inverse=True)
        gap = np.bincount(merged, (predicted == val.labels).numpy()) / np.bincount(merged) - x
        knots = min(check_integer("knots", self.knots, 2), len(x) // 3)
        if knots < 2:  # too few distinct confidences for a curve, so shift them all alike
            x, y = np.array([0.0, 1.0]), np.array([0.0, 1.0]) + gap[merged].mean()
        else:
            basis, rank = (
                CubicSpline(np.linspace(0, 1, knots), np.eye(knots), bc_type="natural"),
                np.linspace(0, 1, len(x)),
            )
            y = x + basis(rank, 1) @ np.linalg.lstsq(basis(rank), np.cumsum(gap) / len(x))[0]
        margin = 0 if self.recipe == "hsu" else 0.5 / len(val.nodes)
        return {"x": torch.tensor(x), "y": torch.tensor(y), "margin": torch.tensor(margin)}

    def _logits(self, pred: Predictions, state: State, nodes: np.ndarray) -> Tensor:
        confidence, predicted = pred.probs[nodes].max(1, keepdim=True)
        curve, margin = make_interp_spline(state["x"].numpy(), state["y"].numpy(), k=1), float(state["margin"])
        corrected = torch.from_numpy(curve(confidence.double().numpy())).clamp(margin, 1 - margin)
        return (with_confidence(pred.logits[nodes], predicted, corrected) + TINY).log()
