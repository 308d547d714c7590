"""What do the metrics see of a node? How sure the model was, and whether it was right.

Node i has the label y_i, and the model gives class k the probability p_ik. Then

    c_i = max_k p_ik              is its confidence;
    a_i = [argmax_k p_ik = y_i]   is its correctness: 1 if the most probable class is the label, and else 0;
    c_i - a_i                     is its gap. A mean gap above 0 is over-confidence, and one below 0 under-confidence;
    f(c)                          is the global curve: the model's accuracy as a smooth function of confidence;
    r_i = f(c_i) - a_i            is its residual: the part of the gap that confidence does not explain.

A model is calibrated if every node is right with a chance equal to its confidence. Then f(c) = c.
"""

from functools import cached_property

import numpy as np
import torch
from scipy.interpolate import BSpline
from torch import Tensor

from ..core.arrays import UNLABELLED, ArrayLike, as_scores
from ..core.errors import InputError
from ..core.predictions import Predictions, check_predictions, indices


class Outcomes:
    """How the model did on the scored nodes, which are the rows whose label is `known`."""

    def __init__(self, probs: ArrayLike, labels: ArrayLike) -> None:
        probs, labels = as_scores(probs, labels)
        self.known = labels != UNLABELLED
        if not self.known.any():
            raise InputError("labels are all -1 or NaN, which mark unlabelled nodes; there is nothing to score")
        if not self.known.all():
            if probs.shape[1] == 2 and len(labels) > 10 and not (labels == 0).any():
                raise InputError("labels are -1 and 1; classes run from 0 to 1, and -1 marks an unlabelled node")
            probs, labels = probs[self.known], labels[self.known]
        confidence, predicted = probs.max(1)
        self.probs: Tensor = probs
        self.labels: np.ndarray = labels.numpy()
        self.of_label = probs.gather(1, labels[:, None])[:, 0]  # the probability that the label was given
        self.predicted: np.ndarray = predicted.numpy()
        self.confidence: np.ndarray = confidence.double().numpy()
        self.correct: np.ndarray = self.predicted == self.labels
        self.gap: np.ndarray = self.confidence - self.correct

    @cached_property
    def curve(self) -> "GlobalCurve":
        return GlobalCurve(self)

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
    return rows, Outcomes(*pred.scored(part))


class GlobalCurve:
    """The curve f: a least-squares cubic spline, so that fitting it again to redrawn labels is one projection."""

    def __init__(self, outcomes: Outcomes) -> None:
        confidence = outcomes.confidence
        low = confidence.min() - 1e-9
        high = confidence.max() + 1e-9
        # More knots for more nodes. They lie halfway between those of equal mass and those of equal width.
        levels = np.linspace(0, 1, min(12, round(len(confidence) ** 0.2) + 1))[1:-1]
        inner = (np.quantile(confidence, levels) + low + levels * (high - low)) / 2
        knots = np.concatenate([[low] * 4, inner, [high] * 4])  # a cubic spline has each end four times
        design = BSpline.design_matrix(confidence, knots, 3).toarray()
        basis, singular_values, _ = np.linalg.svd(design, full_matrices=False)
        self.basis = basis[:, singular_values > 1e-6 * singular_values[0]]  # (nodes, functions), orthonormal
        self.residual = self.remove(outcomes.gap)  # r_i
        self.accuracy = np.clip(outcomes.correct + self.residual, 0, 1)  # f(c_i)

    def remove(self, gap: np.ndarray) -> np.ndarray:
        """From gaps to residuals, by a curve that is fitted to these gaps."""
        return gap - self.basis @ (self.basis.T @ gap)
