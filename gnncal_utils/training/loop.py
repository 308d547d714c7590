"""The one training loop, for backbones and learned calibrators alike."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError

Weights = dict[str, Tensor]


def minimise(
    groups: Sequence[dict[str, Any]],
    loss: Callable[[int], Tensor],
    monitor: Callable[[], Tensor],
    *,
    max_epochs: int,
    patience: int,
) -> int:
    """Run Adam on `loss(epoch)`, leave the best weights in place, and return the epochs run.

    After each step `monitor()` gives one or more criteria, lower being better. The weights are kept
    when all criteria are at their best, and patience is renewed when any is. Reading them is the
    loop's only synchronisation with the device.
    """
    weights = [weight.requires_grad_() for group in groups for weight in group["params"]]
    optimiser = torch.optim.Adam(groups, fused=True)
    kept: list[Tensor] = []
    best: list[float] = []
    waited = 0
    for epoch in range(max_epochs):
        with torch.enable_grad():
            loss(epoch).backward()
        optimiser.step()
        for weight in weights:
            weight.grad = None
        with torch.no_grad():
            criteria = monitor().reshape(-1).tolist()
        if not all(map(math.isfinite, criteria)):
            break
        best = list(map(min, best or criteria, criteria))
        at_best = [value == record for value, record in zip(criteria, best, strict=True)]
        if all(at_best):
            kept = [weight.detach().clone() for weight in weights]
        waited = 0 if any(at_best) else waited + 1
        if waited == patience:
            break
    if not kept:
        raise InputError("training diverged in its first step; lower lr, or scale the inputs")
    for weight, value in zip(weights, kept, strict=True):
        weight.requires_grad_(False).copy_(value)
    return epoch + 1
