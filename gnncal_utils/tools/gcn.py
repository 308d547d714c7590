"""A GCN that computes only what its target nodes can see. It equals a stack of PyG's `GCNConv`."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ..graph import receptive_field
from ..sparse import Operator
from .features import Features, Matrix
from .loop import Weights
from .noise import Noise, dropout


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
