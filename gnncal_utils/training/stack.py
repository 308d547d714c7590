"""A stack: runs that train side by side, so that one operator does the work of all.

Each tensor of a stack has the run as its first axis. A layer's vectors have the shape (runs, nodes, width), and its
weight (runs, inputs, outputs). No operator mixes two runs. Where splits differ, a run with fewer nodes than the others
is padded with nodes that have no edge and no label.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import groupby

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..core.graph import receptive_field
from ..core.networks import Matrix, Noise, dropout_factors
from ..core.sparse import Operator


class Subgraph:
    """All that the output of `nodes` depends on: the graph within `layers` hops. Runs of one split share it.

    Attributes:
        blocks: each layer's part of `matrix`, first layer first.
        inputs: the nodes whose features the first layer reads, and `x` those features.
    """

    def __init__(self, matrix: sp.csr_array, x: Matrix, nodes: np.ndarray, layers: int) -> None:
        self.blocks = receptive_field(matrix, nodes, layers)
        self.inputs = self.blocks[0].inputs
        self.all_x = x

    @cached_property
    def x(self) -> Matrix:
        return self.all_x[self.inputs]


def linear(h: Tensor, weight: Tensor) -> Tensor:
    """Each run's vectors times its own weight. A single run takes the plain product, which rounds as PyG's does."""
    return h @ weight.squeeze(0)


class Dropout:
    """Dropout at each run's own rate. A run draws from its own stream just what it would draw alone."""

    def __init__(self, noises: Sequence[Noise] = (), rates: Sequence[float] = ()) -> None:
        self.noises, self.rates = noises, rates
        self.active = any(rates)

    def __call__(self, h: Tensor, nodes: Sequence[int]) -> Tensor:
        """`nodes` counts each run's nodes, without the padding."""
        if not self.active:
            return h
        _, height, width = h.shape
        return h * self.factors([count * width for count in nodes], pad_to=height * width).view(h.shape)

    def factors(self, sizes: Sequence[int], pad_to: int = 0) -> Tensor:
        """So many factors for each run, one run after the other: 0 to drop a value, and 1 / (1 - rate) to keep it."""
        factors = []
        for rate, runs in groupby(range(len(sizes)), self.rates.__getitem__):
            draws = [self.noises[run].draws(sizes[run], rate) for run in runs]
            if min(sizes) < pad_to:
                padding = draws[0].new_zeros(pad_to)
                draws = [part for own in draws for part in (own, padding[len(own) :])]
            factors.append(dropout_factors(_joined(draws), rate))
        return _joined(factors)


NO_DROPOUT = Dropout()


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def block_diagonal(matrices: Sequence[sp.csr_array]) -> sp.csr_array:
    """The matrices along the diagonal of a larger one, each padded to the greatest height and width."""
    if len(matrices) == 1:
        return matrices[0]
    height, width = np.max([matrix.shape for matrix in matrices], axis=0).tolist()
    row_lengths = np.zeros((len(matrices), height), dtype=np.int64)
    for run, matrix in enumerate(matrices):
        row_lengths[run, : matrix.shape[0]] = np.diff(matrix.indptr)
    offsets = np.append(0, row_lengths.cumsum())
    columns = np.concatenate([matrix.indices + run * width for run, matrix in enumerate(matrices)])
    values = np.concatenate([matrix.data for matrix in matrices])
    return sp.csr_array((values, columns, offsets), (len(matrices) * height, len(matrices) * width))


class StackedMatrix(Operator):
    """A sparse matrix for each run: `matrix @ h` multiplies each run's vectors by its own.

    If all runs have the same matrix, their vectors are laid side by side as one wide vector for each node, and the
    matrix is read only once. Otherwise, or if they must stay `apart`, the runs are the pieces of one larger graph.
    """

    def __init__(self, matrices: Sequence[sp.csr_array], device: torch.device, *, apart: bool = False) -> None:
        self.wide = len(matrices) > 1 and not apart and all(matrix is matrices[0] for matrix in matrices)
        pieces = matrices[:1] if self.wide else matrices
        super().__init__(block_diagonal(pieces), device, pieces=len(pieces))
        self.heights = [matrix.shape[0] for matrix in matrices]
        self.sizes = [matrix.nnz for matrix in matrices]

    def times(self, dense: Tensor, values: Tensor | None = None) -> Tensor:
        return self._for_all_runs(super().times, dense, values)

    def transposed_times(self, dense: Tensor, values: Tensor | None = None) -> Tensor:
        return self._for_all_runs(super().transposed_times, dense, values)

    def _for_all_runs(self, product: Callable[..., Tensor], h: Tensor, values: Tensor | None) -> Tensor:
        runs, _, width = h.shape
        if self.wide:
            return product(h.transpose(0, 1).flatten(1), values).view(-1, runs, width).transpose(0, 1)
        return product(h.flatten(0, 1), values).view(runs, -1, width)


class Features:
    """Each run's features X, sparse or dense. `features @ weight` is X W, with dropout on X's stored values."""

    def __init__(self, xs: Sequence[Matrix], device: torch.device, dropout: Dropout = NO_DROPOUT) -> None:
        self.dropout = dropout
        self.nodes = [x.shape[0] for x in xs]
        self.x: StackedMatrix | Tensor
        if sp.issparse(xs[0]):
            self.x = StackedMatrix(xs, device, apart=dropout.active)
        elif all(x is xs[0] for x in xs):
            self.x = torch.as_tensor(xs[0], dtype=torch.float32, device=device).expand(len(xs), -1, -1)
        else:
            self.x = pad_sequence([torch.as_tensor(x, dtype=torch.float32) for x in xs], batch_first=True).to(device)

    def __matmul__(self, weight: Tensor) -> Tensor:
        if isinstance(self.x, Tensor):
            return linear(self.dropout(self.x, self.nodes), weight)
        if not self.dropout.active:
            return self.x @ weight
        return self.x.product(weight, self.dropout.factors(self.x.sizes).mul_(self.x.values))
