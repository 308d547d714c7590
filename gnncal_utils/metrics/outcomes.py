"""What do the metrics see of a node? How sure the model was, and whether it was right.

For node i with probabilities p_i and label y_i,

    c_i = max_k p_ik              is its confidence;
    a_i = [argmax_k p_ik = y_i]   is its correctness, 1 or 0;
    c_i - a_i                     is its gap, whose mean is positive where the model is over-confident;
    f(c)                          is the global curve: the model's accuracy as a smooth function of confidence;
    r_i = f(c_i) - a_i            is its residual: the part of the gap that confidence does not explain.

A model is calibrated if every node is right with a chance equal to its confidence. Then f(c) = c.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.interpolate import BSpline
from torch import Tensor

from ..core.arrays import UNLABELLED, ArrayLike, as_scores
from ..core.errors import InputError
from ..core.predictions import Predictions, check_predictions, indices


def labelled(probs: ArrayLike, labels: ArrayLike) -> tuple[Tensor, Tensor, Tensor]:
    """The checked `probs` and `labels` of the rows that have a label, and the mask that picks those rows."""
    probs, labels = as_scores("probs", probs, labels)
    known = labels != UNLABELLED
    if known.all():
        return probs, labels, known
    if not known.any():
        raise InputError("labels are all -1 or NaN, which mark unlabelled nodes; there is nothing to score")
    if probs.shape[1] == 2 and len(labels) > 10 and not (labels == 0).any():
        raise InputError("labels are -1 and 1; classes run from 0 to 1, and -1 marks an unlabelled node")
    return probs[known], labels[known], known


@dataclass(frozen=True)
class Outcomes:
    """How the model did on the scored nodes, which are the labelled rows of `probs` and `labels`."""

    confidence: np.ndarray  # float64
    correct: np.ndarray  # bool
    known: Tensor  # which of the caller's rows these are
    predicted: np.ndarray  # the most probable class
    probs: Tensor

    @classmethod
    def of(cls, probs: ArrayLike, labels: ArrayLike) -> Self:
        probs, labels, known = labelled(probs, labels)
        confidence, predicted = probs.max(1)
        correct = predicted == labels
        return cls(confidence.double().numpy(), correct.numpy(), known, predicted.numpy(), probs)

    @property
    def gap(self) -> np.ndarray:
        return self.confidence - self.correct

    def per_row(self, values: np.ndarray) -> Tensor:
        """From a value for each scored node to one for each of the caller's rows; NaN for the unlabelled."""
        result = torch.full(self.known.shape, torch.nan, dtype=torch.float64)
        result[self.known] = torch.from_numpy(values).double()
        return result


def scored_nodes(pred: Predictions, part: str = "test") -> tuple[np.ndarray, Outcomes]:
    """The row numbers of the labelled nodes of `part`, and how the model did on them."""
    check_predictions(pred)
    rows = indices(pred.mask(part))
    if not len(rows):
        raise InputError(f"the predictions have no labelled {part} rows, so there is nothing to score")
    return rows, Outcomes.of(*pred.scored(part))


class GlobalCurve:
    """The curve f, which holds the model's global error and nothing local.

    It is a least-squares cubic spline, so that fitting it again to redrawn labels is one projection.

    Attributes:
        basis: (nodes, functions) an orthonormal basis of the splines, at the nodes' confidences.
        residual: each node's r_i.
        accuracy: each node's f(c_i), kept within [0, 1].
    """

    def __init__(self, outcomes: Outcomes) -> None:
        design = BSpline.design_matrix(outcomes.confidence, _knots(outcomes.confidence), 3).toarray()
        basis, singular_values, _ = np.linalg.svd(design, full_matrices=False)
        self.basis = basis[:, singular_values > 1e-6 * singular_values[0]]
        self.residual = self.remove(outcomes.gap)
        self.accuracy = np.clip(outcomes.correct + self.residual, 0, 1)

    def remove(self, gap: np.ndarray) -> np.ndarray:
        """From gaps to residuals, by a curve that is fitted to these gaps."""
        return gap - self.basis @ (self.basis.T @ gap)


def _knots(confidence: np.ndarray) -> np.ndarray:
    """More knots for more nodes. They lie halfway between those of equal mass and those of equal width."""
    low = confidence.min() - 1e-9
    high = confidence.max() + 1e-9
    count = min(12, round(len(confidence) ** 0.2) + 1)
    levels = np.linspace(0, 1, count)[1:-1]
    inner = (np.quantile(confidence, levels) + low + levels * (high - low)) / 2
    return np.concatenate([[low] * 4, inner, [high] * 4])  # a cubic spline has each end four times
