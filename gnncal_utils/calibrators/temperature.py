"""The temperature of lowest NLL, which most calibrators start from."""

import math

import torch
from scipy.optimize import brentq
from torch import Tensor


def fit_temperature(logits: Tensor, labels: Tensor, limit: float = 1e4) -> float:
    """NLL is convex in 1/T, so this is the root of its slope, sought on a log scale within `limit`."""
    logits = logits.double()
    margins = logits - logits.gather(1, labels[:, None])

    def slope(log_t: float) -> float:
        return float((torch.softmax(margins * math.exp(-log_t), 1) * margins).sum())

    bound = math.log(limit)
    sharpest, softest = slope(-bound), slope(bound)
    if sharpest == softest:
        return 1.0
    if softest >= 0 or sharpest <= 0:
        return limit if softest >= 0 else 1 / limit
    return math.exp(brentq(slope, -bound, bound, xtol=1e-10))


def obstacle(logits: Tensor, labels: Tensor) -> str | None:
    """Why no finite temperature fits these nodes, if none does."""
    right = int((logits.argmax(1) == labels).sum())
    if right == len(labels):
        return f"all validation nodes are right ({right} of {right}), so the fit would push every confidence to 1"
    if right * logits.shape[1] < len(labels) or (logits.gather(1, labels[:, None]) - logits).mean() < 0:
        return f"the validation nodes are mostly wrong or no better than chance ({right} of {len(labels)} right)"
    return None
