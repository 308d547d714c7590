"""The first layer's product with node features, which is most of an epoch's work."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from .graph import receptive_field, scale_rows
from .loop import Weights
from .randomness import Noise, dropout
from .sparse import Operator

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
        self.features = Features(blocks[0].matrix @ x[self.inputs] if self.aggregated else x[self.inputs], device)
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
