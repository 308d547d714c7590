"""The one training loop, for backbones and learned calibrators alike."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from .errors import InputError

Weights = dict[str, Tensor]


def _adam(params: list[Tensor], lr: float, weight_decay: float = 0.0) -> Callable[[], None]:
    """One step of fused Adam, without the optimiser class, whose bookkeeping would be a fifth of a small epoch."""
    state = [(weight, torch.zeros_like(weight), torch.zeros_like(weight), weight.new_zeros(())) for weight in params]
    options: dict[str, Any] = {"lr": lr, "weight_decay": weight_decay, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8}

    def step() -> None:
        if used := [(weight, weight.grad, *rest) for weight, *rest in state if weight.grad is not None]:
            weights, grads, means, squares, counts = (list(part) for part in zip(*used, strict=True))
            adam(weights, grads, means, squares, [], counts, fused=True, amsgrad=False, maximize=False, **options)
            for weight in weights:
                weight.grad = None

    return step


def minimise(
    groups: Sequence[dict[str, Any]],
    loss: Callable[[int], Tensor],
    monitor: Callable[[], Tensor],
    *,
    max_epochs: int,
    patience: int,
    buffers: Callable[[], Iterable[Tensor]] = tuple,
) -> int:
    """Run Adam on `loss(epoch)`, leave the best weights in place, and return the epochs run.

    After each step `monitor()` gives one or more criteria, lower being better. The weights are kept
    when all criteria are at their best, and patience is renewed when any is. Reading them is the
    loop's only synchronisation with the device. `buffers()` gives other tensors that belong to an
    epoch, such as BatchNorm's running means.
    """
    weights = [weight.requires_grad_() for group in groups for weight in group["params"]]
    steps = [_adam(**group) for group in groups]
    kept: list[Tensor] = []
    best: list[float] = []
    waited = 0
    for epoch in range(max_epochs):
        with torch.enable_grad():
            loss(epoch).backward()
        with torch.no_grad():
            for step in steps:
                step()
            criteria = monitor().reshape(-1).tolist()
        if not all(map(math.isfinite, criteria)):
            break
        best = list(map(min, best or criteria, criteria))
        at_best = [value == record for value, record in zip(criteria, best, strict=True)]
        if all(at_best):
            kept = [weight.detach().clone() for weight in (*weights, *buffers())]
        waited = 0 if any(at_best) else waited + 1
        if waited == patience:
            break
    if not kept:
        raise InputError("training diverged in its first step; lower lr, or scale the inputs")
    for weight, value in zip((*weights, *buffers()), kept, strict=True):
        weight.detach().copy_(value)
    for weight in weights:
        weight.requires_grad_(False)
    return epoch + 1
