"""Random weights and dropout from a private generator, so that the global state is left alone."""

import math

import torch
from torch import Tensor

from ..errors import check_integer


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
