"""The graph convolutional network, GCN (Kipf and Welling 2017). It equals a stack of PyG's `GCNConv`.

Each layer turns node i's vector h_i, at first its features, into

    h'_i = W Σ_j h_j / √(d_i d_j) + b,

where j runs over i and its neighbours, d counts a node's neighbours plus 1, and W and b are learned. For all nodes at
once that is H' = Â H W + b, with the propagation matrix Â. ReLU and dropout come between the layers, and the last layer
gives the logits.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ..core.networks import Weights
from .config import TrainConfig, input_dropout
from .stack import NO_DROPOUT, Dropout, Features, StackedMatrix, Subgraph, linear


class GCN:
    """The network on each run's subgraph, as a function of the stack's weights."""

    def __init__(
        self,
        subgraphs: Sequence[Subgraph],
        config: TrainConfig,
        device: torch.device,
        dropout: Dropout = NO_DROPOUT,
        on_input: Dropout = NO_DROPOUT,
        first_layer: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        self.dropout = dropout
        self.first_layer = first_layer or FirstLayer(subgraphs, config, device, on_input)
        self.nodes = [[len(part.blocks[layer].inputs) for part in subgraphs] for layer in range(config.layers)]
        self.matrices = {
            layer: StackedMatrix([part.blocks[layer].matrix for part in subgraphs], device)
            for layer in range(1, config.layers)
        }

    def __call__(self, weights: Weights) -> tuple[Tensor, Tensor]:
        """The logits and the last hidden layer."""
        hidden = output = self.first_layer(weights["weight0"]) + weights["bias0"]
        for layer, matrix in self.matrices.items():
            hidden = output.relu_()
            dropped = self.dropout(hidden, self.nodes[layer])
            weight, bias = weights[f"weight{layer}"], weights[f"bias{layer}"]
            # Â (H W) = (Â H) W. A stack shares the cost of Â but not of W, so there W goes last, on fewer nodes.
            output = (linear(matrix @ dropped, weight) if matrix.wide else matrix @ linear(dropped, weight)) + bias
        return output, hidden


class FirstLayer:
    """Â X W, for the features X."""

    def __init__(
        self, subgraphs: Sequence[Subgraph], config: TrainConfig, device: torch.device, dropout: Dropout
    ) -> None:
        self.matrix = None
        if sp.issparse(subgraphs[0].x) or input_dropout(config):
            self.features = Features([part.x for part in subgraphs], device, dropout)
            self.matrix = StackedMatrix([part.blocks[0].matrix for part in subgraphs], device)
        else:  # Â X is no larger than a dense X, and never changes
            aggregated = cache(lambda part: part.blocks[0].matrix @ part.x)
            self.features = Features([aggregated(part) for part in subgraphs], device)

    def __call__(self, weight: Tensor) -> Tensor:
        projected = self.features @ weight
        return projected if self.matrix is None else self.matrix @ projected


class SharedProduct:
    """Â X W for training and for validation, where X is sparse and has no dropout.

    X W is most of a GCN's work. Validation computes it with the weights that the next training step starts from, so it
    adds the rows which that step needs, and keeps them.
    """

    def __init__(self, on_train: Sequence[Subgraph], on_val: Sequence[Subgraph], device: torch.device) -> None:
        train_rows = np.unique(np.concatenate([part.inputs for part in set(on_train)]))
        val_rows = np.concatenate([part.inputs for part in set(on_val)])
        all_rows = np.concatenate([train_rows, np.setdiff1d(val_rows, train_rows)])
        self.train_x, self.train_matrix = self._first_layer(on_train, train_rows, device)
        self.all_x, self.val_matrix = self._first_layer(on_val, all_rows, device)
        self.train_count = len(train_rows)
        self.kept: Tensor | None = None

    def for_training(self, weight: Tensor) -> Tensor:
        return self.train_matrix @ self.train_x.product(weight, known=self.kept)

    def for_validation(self, weight: Tensor) -> Tensor:
        projected = self.all_x @ weight
        self.kept = projected[:, : self.train_count]
        return self.val_matrix @ projected

    @staticmethod
    def _first_layer(
        subgraphs: Sequence[Subgraph], rows: np.ndarray, device: torch.device
    ) -> tuple[StackedMatrix, StackedMatrix]:
        """These rows of X, and each run's Â with a column for each of them."""
        x = subgraphs[0].all_x
        position = np.empty(x.shape[0], dtype=np.int32)
        position[rows] = np.arange(len(rows))

        @cache
        def renumbered(part: Subgraph) -> sp.csr_array:
            matrix = part.blocks[0].matrix
            columns = position[part.inputs][matrix.indices]
            return sp.csr_array((matrix.data, columns, matrix.indptr), (matrix.shape[0], len(rows)))

        matrices = [renumbered(part) for part in subgraphs]
        return StackedMatrix([x[rows]] * len(subgraphs), device), StackedMatrix(matrices, device)
