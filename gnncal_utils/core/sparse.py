"""Sparse products with gradients, the same on every device.

The product is `embedding_bag`, whose CPU kernel is about twice as fast as the CSR product's.
"""

import warnings
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

TILE_ROWS = 1024  # rows of a gradient that stay in a core's cache
CPU = torch.device("cpu")


def csr_tensor(offsets: Tensor, columns: Tensor, values: Tensor, shape: tuple[int, int]) -> Tensor:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
        return torch.sparse_csr_tensor(offsets, columns, values, shape, check_invariants=False)


def sparse_tensor(matrix: sp.csr_array) -> Tensor:
    offsets, columns, values = (torch.as_tensor(part) for part in (matrix.indptr, matrix.indices, matrix.data))
    return csr_tensor(offsets, columns, values.float(), matrix.shape)


def scipy_csr(matrix: Tensor) -> sp.csr_array:
    """A dense or CSR tensor as a float32 SciPy matrix."""
    if matrix.layout == torch.strided:
        dense = np.ascontiguousarray(matrix.numpy())
        stored = np.flatnonzero(dense != 0)
        offsets = np.searchsorted(stored, np.arange(len(dense) + 1) * dense.shape[1])
        parts = dense.ravel()[stored], stored % dense.shape[1], offsets
    else:
        parts = matrix.values().numpy(), matrix.col_indices().numpy(), matrix.crow_indices().numpy()
    return sp.csr_array(parts, shape=tuple(matrix.shape), dtype=np.float32)


def compact(matrix: Tensor) -> sp.csr_array | np.ndarray:
    """The form in which products are faster: dense when over half full, else CSR."""
    dense = matrix.layout == torch.strided
    stored = np.count_nonzero(matrix.numpy()) if dense else len(matrix.values())
    return matrix.to_dense().float().numpy() if 2 * stored > matrix.numel() else scipy_csr(matrix)


def _bag(offsets: Tensor, columns: Tensor, values: Tensor, dense: Tensor) -> Tensor:
    """`F.embedding_bag` in the mode `sum`, without its checks, which take as long as a small product."""
    table = dense.detach().contiguous()
    return torch.embedding_bag(table, columns, offsets, per_sample_weights=values, include_last_offset=True)[0]


class Operator:
    """A constant CSR matrix on a device. `operator @ dense` is differentiable in `dense`.

    Args:
        pieces: the matrix has so many blocks of equal shape along its diagonal, and nothing else.
        positions: where each stored entry stands in the `values` that methods take and give; by default as stored.
    """

    def __init__(
        self, matrix: sp.csr_array, device: torch.device = CPU, *, pieces: int = 1, positions: np.ndarray | None = None
    ) -> None:
        self.matrix, self.device, self.shape, self.pieces = matrix, device, matrix.shape, pieces
        self.positions = None if positions is None else self._index(positions)
        self.offsets, self.columns = self._index(matrix.indptr), self._index(matrix.indices)
        self.values = torch.as_tensor(matrix.data, dtype=torch.float32, device=device)

    def _index(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.int32, device=self.device)

    @cached_property
    def rows(self) -> Tensor:
        """The row of each stored value."""
        return self._index(np.repeat(np.arange(self.shape[0], dtype=np.int32), np.diff(self.matrix.indptr)))

    @cached_property
    def _transpose(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Offsets, columns, positions and values of the transpose, stacked in tiles where columns are long."""
        (height, width), stored = self.shape, self.matrix.nnz
        piece_height = height // self.pieces
        tiles = max(1, min(piece_height // TILE_ROWS, stored // (32 * width)))
        tile_of_row = np.arange(height) % piece_height // -(-piece_height // tiles)
        tiled = np.repeat(tile_of_row * width, np.diff(self.matrix.indptr)) + self.matrix.indices
        flipped = sp.csr_array((np.arange(stored), tiled, self.matrix.indptr), shape=(height, tiles * width)).tocsc()
        order = self._index(flipped.data)
        positions = order if self.positions is None else self.positions.index_select(0, order)
        return self._index(flipped.indptr), self._index(flipped.indices), positions, self.values.index_select(0, order)

    @cached_property
    def _entries(self) -> Tensor:
        """The stored entry at each position: the inverse of `positions`."""
        assert self.positions is not None
        entries = torch.arange(len(self.positions), dtype=torch.int32, device=self.device)
        return torch.empty_like(entries).index_copy_(0, self.positions.long(), entries)

    def arranged(self, as_stored: Tensor) -> Tensor:
        """One value for each stored entry, moved to the entry's position."""
        return as_stored if self.positions is None else as_stored.index_select(0, self._entries)

    def times(self, dense: Tensor, values: Tensor | None = None) -> Tensor:
        """The product, with no gradient for `dense`; `values` stands in for the stored values."""
        if values is not None and self.positions is not None:
            values = values.index_select(0, self.positions)
        return _bag(self.offsets, self.columns, self.values if values is None else values, dense)

    def by_row(self, values: Tensor, reduce: str) -> Tensor:
        """The `sum` or `max` of each row, given one value for each stored entry."""
        # For a vector CUDA would take a kernel that is made for long rows.
        return torch.segment_reduce(values[:, None], reduce, offsets=self.offsets, unsafe=True)[:, 0]

    def largest(self, dense: Tensor) -> Tensor:
        """Like the product with a matrix of ones and zeros, but with the maximum in place of the sum."""
        if self.device.type == "cpu" and dense.shape[1] > 1:  # only the CPU has this product
            return torch.sparse.mm(self._tensor, dense.detach(), "amax")
        return torch.segment_reduce(dense.index_select(0, self.columns), "max", offsets=self.offsets, unsafe=True)

    @cached_property
    def _tensor(self) -> Tensor:
        return csr_tensor(self.offsets, self.columns, self.values, self.shape)

    def sampled(self, left: Tensor, right: Tensor) -> Tensor:
        """left[i] · right[j] at each stored entry (i, j)."""
        result = csr_tensor(self.offsets, self.columns, torch.zeros_like(self.values), self.shape)
        torch.sparse.sampled_addmm(result, left, right.T, beta=0, out=result)  # without `out`, it copies the indices
        return self.arranged(result.values())

    def transposed_times(self, dense: Tensor, values: Tensor | None = None) -> Tensor:
        offsets, columns, order, stored = self._transpose
        tiles = _bag(offsets, columns, stored if values is None else values.index_select(0, order), dense)
        return tiles if len(tiles) == self.shape[1] else tiles.view(-1, self.shape[1], dense.shape[1]).sum(0)

    def product(self, dense: Tensor, values: Tensor | None = None, known: Tensor | None = None) -> Tensor:
        """The differentiable product. `known` is its value, where the caller has it already."""
        if not torch.is_grad_enabled():
            return self.times(dense, values) if known is None else known
        return _Product.apply(dense, self, values, known)

    __matmul__ = product


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dense: Tensor, operator: Operator, values: Tensor | None, known: Tensor | None) -> Tensor:
        ctx.operator, ctx.values = operator, values
        return operator.product(dense, values, known)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        return ctx.operator.transposed_times(grad, ctx.values), None, None, None
