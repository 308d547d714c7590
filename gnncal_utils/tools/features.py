"""The first layer's product with node features, which is most of an epoch's work."""

from typing import TypeAlias

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ..graph import scale_rows
from ..sparse import Operator
from .noise import Noise, dropout

Matrix: TypeAlias = sp.csr_array | np.ndarray


def divide_rows(x: Matrix, divisors: np.ndarray) -> Matrix:
    return scale_rows(x, 1 / divisors) if sp.issparse(x) else x / divisors[:, None]


def normalized(x: Matrix) -> Matrix:
    return divide_rows(x, np.maximum(abs(x).sum(axis=1), 1))


class Features:
    """Sparse or dense features on a device. Dropout touches only the stored values."""

    def __init__(self, x: Matrix, device: torch.device) -> None:
        self.x = Operator(x, device) if sp.issparse(x) else torch.as_tensor(x, dtype=torch.float32, device=device)

    def project(
        self, weight: Tensor, rate: float = 0, noise: Noise | None = None, known: Tensor | None = None
    ) -> Tensor:
        if isinstance(self.x, Tensor):
            return dropout(self.x, rate, noise) @ weight
        return self.x.product(weight, dropout(self.x.values, rate, noise) if noise and rate else None, known)
