"""What backbones and learned calibrators are both made of: initial weights, dropout, GCN layers and the training loop.

A network here is a function of a dict of tensors, its `Weights`.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.optim.adam import adam

from .errors import InputError, check_integer
from .graph import receptive_field, scale_rows
from .sparse import Operator

Matrix: TypeAlias = sp.csr_array | np.ndarray
Weights = dict[str, Tensor]


class Noise:
    """The random numbers of one training run."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self.device = device
        # Weights are drawn on the CPU, so a seed starts from the same model on every device.
        self._host = torch.Generator().manual_seed(check_integer("seed", seed, 0, 2**63 - 1))
        self._local = self._host if device.type == "cpu" else torch.Generator(device).manual_seed(int(seed))

    def uniform(self, bound: float, *shape: int) -> Tensor:
        return torch.empty(shape).uniform_(-bound, bound, generator=self._host).to(self.device)

    def glorot(self, *shape: int) -> Tensor:
        return self.uniform(math.sqrt(6 / sum(shape)), *shape)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._local, device=self.device)

    def linear(self, name: str, inputs: int, outputs: int) -> dict[str, Tensor]:
        """A weight and a bias, drawn as `torch.nn.Linear` draws them."""
        bound = inputs**-0.5
        weight = self.uniform(bound, outputs, inputs).T.contiguous()
        return {f"{name}_weight": weight, f"{name}_bias": self.uniform(bound, outputs)}

    def draws(self, size: int, rate: float) -> Tensor:
        """Random integers for `dropout_factors`. Each 64-bit draw serves four or eight, so rates step by 2⁻¹⁶."""
        dtype = torch.int8 if (rate * 256).is_integer() else torch.int16
        words = torch.empty(size * dtype.itemsize // 8 + 1, dtype=torch.int64, device=self.device)
        return words.random_(-(2**63), None, generator=self._local).view(dtype)[:size]

    def mask(self, like: Tensor, rate: float) -> Tensor:
        return dropout_factors(self.draws(like.numel(), rate), rate).view(like.shape)


def dropout_factors(draws: Tensor, rate: float) -> Tensor:
    """0 for the lowest share `rate` of the possible draws, and for the others what keeps the mean at 1."""
    levels = 256**draws.dtype.itemsize
    dropped = min(round(rate * levels), levels - 1)
    return draws.float().ge_(dropped - levels // 2).mul_(levels / (levels - dropped))


def dropout(values: Tensor, rate: float, noise: Noise | None) -> Tensor:
    """Without `noise`, the model is being evaluated and nothing is dropped."""
    return values * noise.mask(values, rate) if noise and rate else values


def divide_rows(x: Matrix, divisors: np.ndarray) -> Matrix:
    return scale_rows(x, 1 / divisors) if sp.issparse(x) else x / divisors[:, None]


def normalized(x: Matrix) -> Matrix:
    return divide_rows(x, np.maximum(abs(x).sum(axis=1), 1))


class DeviceFeatures:
    """Sparse or dense features on a device. Dropout touches only the stored values."""

    def __init__(self, x: Matrix, device: torch.device) -> None:
        self.x = Operator(x, device) if sp.issparse(x) else torch.as_tensor(x, dtype=torch.float32, device=device)

    def project(
        self, weight: Tensor, rate: float = 0, noise: Noise | None = None, known: Tensor | None = None
    ) -> Tensor:
        if isinstance(self.x, Tensor):
            return dropout(self.x, rate, noise) @ weight
        return self.x.product(weight, dropout(self.x.values, rate, noise) if noise and rate else None, known)


def gcn_weights(widths: Sequence[int], noise: Noise) -> Weights:
    weights = {}
    for layer, (inputs, outputs) in enumerate(pairwise(widths)):
        weights[f"weight{layer}"] = noise.glorot(inputs, outputs)
        weights[f"bias{layer}"] = torch.zeros(outputs, device=noise.device)
    return weights


class GCN:
    """The network's output on `targets`, as a function of its weights."""

    def __init__(
        self,
        matrix: sp.csr_array,
        x: Matrix,
        targets: np.ndarray,
        *,
        layers: int,
        rate: float,
        input_rate: float,
        device: torch.device,
    ) -> None:
        blocks = receptive_field(matrix, targets, layers)
        self.rate, self.input_rate, self.inputs = rate, input_rate, blocks[0].inputs
        # Dense features that are never dropped are aggregated once, here.
        self.aggregated = not sp.issparse(x) and input_rate == 0
        self.features = DeviceFeatures(blocks[0].matrix @ x[self.inputs] if self.aggregated else x[self.inputs], device)
        self.operators = [Operator(block.matrix, device) for block in blocks]

    def __call__(
        self, weights: Weights, noise: Noise | None = None, known: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Logits and the last hidden layer. `known` is the features times the first weight."""
        output = self.features.project(weights["weight0"], self.input_rate, noise, known)
        hidden = output = (output if self.aggregated else self.operators[0] @ output) + weights["bias0"]
        for layer, operator in enumerate(self.operators[1:], 1):
            hidden = output.relu_()
            output = operator @ (dropout(hidden, self.rate, noise) @ weights[f"weight{layer}"])
            output = output + weights[f"bias{layer}"]
        return output, hidden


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
