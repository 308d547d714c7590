"""What the top-label metrics see of each node: a confidence, and whether it was right."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.interpolate import BSpline
from torch import Tensor

from ..core.arrays import UNLABELLED, ArrayLike, as_scores
from ..core.errors import InputError


def labelled(probs: ArrayLike, labels: ArrayLike) -> tuple[Tensor, Tensor, Tensor]:
    """The checked rows that have a label, and the mask that picks them."""
    probs, labels = as_scores("probs", probs, labels)
    known = labels != UNLABELLED
    if known.all():
        return probs, labels, known
    if not known.any():
        raise InputError("labels are all -1, which marks unlabelled nodes; there is nothing to score")
    if probs.shape[1] == 2 and len(labels) > 10 and not (labels == 0).any():
        raise InputError("labels are -1 and 1; classes run from 0 to 1, and -1 marks an unlabelled node")
    return probs[known], labels[known], known


@dataclass(frozen=True)
class Outcomes:
    """The labelled rows of `probs` and `labels`."""

    confidence: np.ndarray  # float64
    correct: np.ndarray  # bool
    known: Tensor  # which of the caller's rows these are
    predicted: np.ndarray  # the most probable class
    probs: Tensor

    @classmethod
    def of(cls, probs: ArrayLike, labels: ArrayLike) -> "Outcomes":
        probs, labels, known = labelled(probs, labels)
        confidence, predicted = probs.max(1)
        return cls(confidence.double().numpy(), (predicted == labels).numpy(), known, predicted.numpy(), probs)

    @property
    def gap(self) -> np.ndarray:
        """Confidence minus correctness: positive means over-confident."""
        return self.confidence - self.correct

    def per_row(self, values: np.ndarray) -> Tensor:
        """One value for each of the caller's rows; NaN for the unlabelled."""
        result = torch.full(self.known.shape, torch.nan, dtype=torch.float64)
        result[self.known] = torch.from_numpy(values).double()
        return result


class GlobalCurve:
    """Accuracy as a smooth function of confidence: the model's global error, and nothing local.

    A least-squares cubic spline, so that refitting it to redrawn labels is one projection.
    """

    def __init__(self, outcomes: Outcomes) -> None:
        confidence = outcomes.confidence
        low = confidence.min() - 1e-9
        high = confidence.max() + 1e-9
        levels = np.linspace(0, 1, min(12, round(len(confidence) ** 0.2) + 1))[1:-1]
        inner = (np.quantile(confidence, levels) + low + levels * (high - low)) / 2  # between equal mass and width
        design = BSpline.design_matrix(confidence, np.r_[[low] * 4, inner, [high] * 4], 3).toarray()
        basis, sizes, _ = np.linalg.svd(design, full_matrices=False)
        self.basis = basis[:, sizes > 1e-6 * sizes[0]]
        self.residual = self.remove(outcomes.gap)
        self.accuracy = np.clip(outcomes.correct + self.residual, 0, 1)

    def remove(self, gap: np.ndarray) -> np.ndarray:
        """The part of confidence minus correctness that confidence does not explain."""
        return gap - self.basis @ (self.basis.T @ gap)
