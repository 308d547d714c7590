"""Seeded random numbers: a NumPy generator for each purpose, and the global ones on loan for users' code."""

import math
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from .errors import check_integer

_ON_LOAN = threading.RLock()  # the threads of a Dask worker share the global generators


def generator(seed: int, stream: int) -> np.random.Generator:
    """A stream of its own, which differs from the one that a user's simulation has from the same seed."""
    return np.random.default_rng(np.random.SeedSequence(check_integer("seed", seed), spawn_key=[7001, stream]))


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators of PyTorch, NumPy and Python. Afterwards they are as they were."""
    seed = check_integer("seed", seed, 0, 2**63 - 1)
    gpus = [device] if device.type == "cuda" else []
    with _ON_LOAN, torch.random.fork_rng(devices=gpus):
        python_state = random.getstate()
        numpy_state = np.random.get_state()
        try:
            random.seed(seed)
            np.random.seed(seed % 2**32)
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                with torch.cuda.device(gpu):
                    torch.cuda.manual_seed(seed)
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


class Noise:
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

    def mask(self, like: Tensor, rate: float) -> Tensor:
        """Dropout factors. Each 64-bit draw serves four or eight values, so rates step by 2⁻¹⁶."""
        dtype, levels = (torch.int8, 256) if (rate * 256).is_integer() else (torch.int16, 65536)
        dropped, size = min(round(rate * levels), levels - 1), like.numel()
        words = torch.empty(size * dtype.itemsize // 8 + 1, dtype=torch.int64, device=self.device)
        draws = words.random_(-(2**63), None, generator=self._local).view(dtype)[:size].float()
        return draws.ge_(dropped - levels // 2).mul_(levels / (levels - dropped)).view(like.shape)


def dropout(values: Tensor, rate: float, noise: Noise | None) -> Tensor:
    """Without `noise`, the model is being evaluated and nothing is dropped."""
    return values * noise.mask(values, rate) if noise and rate else values
