"""The temperature of lowest NLL, which most calibrators start from. Here a logit may be -inf."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import brentq, minimize
from torch import Tensor

from ..core.notes import Note

REACH = 1e4  # the search goes this many times beyond 1, and beyond the size of the logits


def fit_temperature(logits: Tensor, labels: Tensor, limit: float | None = None) -> float:
    """NLL is convex in 1/T, so this is the root of its slope. With `limit`, T lies between 1/limit and limit."""
    logits = logits.double()
    margins = logits - logits.gather(1, labels[:, None])  # how far each class is ahead of the label
    finite = margins.nan_to_num(neginf=0)

    def slope(log_t: float) -> float:
        return float((torch.softmax(margins * math.exp(-log_t), 1) * finite).sum())

    size = float(finite.abs().mean()) if finite.any() else 1.0
    lowest = 1 / limit if limit else min(1, size) / REACH
    highest = limit if limit else max(1, size) * REACH
    sharpest = slope(math.log(lowest))
    softest = slope(math.log(highest))
    if sharpest == softest:
        return 1.0
    if softest >= 0:
        return highest
    if sharpest <= 0:
        return lowest
    return math.exp(brentq(slope, math.log(lowest), math.log(highest), xtol=1e-10))


def _centred(logits: Tensor) -> Tensor:
    """Each row minus the mean of its finite logits. The others become 0."""
    allowed = logits.isfinite()
    finite = logits.double().masked_fill(~allowed, 0)
    return (finite - finite.sum(1, keepdim=True) / allowed.sum(1, keepdim=True)) * allowed


def fit_with_intercepts(logits: Tensor, labels: Tensor) -> tuple[float, Tensor]:
    """T and b of lowest NLL for logits / T + b. A slight ridge keeps both finite."""
    centred = _centred(logits)
    size = float(centred.std(0, correction=0).mean()) or 1.0
    truth = F.one_hot(labels, logits.shape[1])
    ruled_out = logits.isinf()
    ridge = 1e-3

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.from_numpy(values)  # size / T, and then b
        trial = (weights[0] * centred / size + weights[1:]).masked_fill(ruled_out, -torch.inf)
        error = trial.softmax(1) - truth
        gradient = np.r_[float((error * centred).sum()) / size, error.sum(0).numpy()]
        loss = float(F.cross_entropy(trial, labels, reduction="sum"))
        return loss + ridge * values @ values / 2, gradient + ridge * values

    start = np.r_[1.0, np.zeros(logits.shape[1])]
    bounds = [(1 / REACH, None)] + [(None, None)] * logits.shape[1]
    best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    return size / best[0], torch.from_numpy(best[1:])


def obstacle(logits: Tensor, labels: Tensor, *, intercept: bool = False, row: str = "node") -> Note | None:
    """Why no finite temperature fits these validation nodes, if none does. `row` is what the note calls one.

    A model can be mostly wrong just because it favours a class. If the calibrator moves the `intercept`, that is no
    obstacle, as long as the logits rise with their class and the labels differ.
    """
    right = int((logits.argmax(1) == labels).sum())
    if right == len(labels):
        text = f"all validation {row}s are right ({right} of {right}), so the fit would push every confidence to 1"
        return Note("validation_all_right", text)
    centred = _centred(logits)
    if right * logits.shape[1] >= len(labels) and centred.gather(1, labels[:, None]).mean() >= 0:
        return None
    if intercept and len(labels.unique()) > 1:
        without_favour = centred - centred.mean(0)
        if without_favour.gather(1, labels[:, None]).mean() > -1e-9:
            return None
    text = f"the validation {row}s are mostly wrong or no better than chance ({right} of {len(labels)} right)"
    return Note("validation_mostly_wrong", text)
