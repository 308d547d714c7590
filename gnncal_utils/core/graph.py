"""Neighbourhoods. Every graph is taken as undirected, without loops or repeated edges."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import dijkstra
from torch import Tensor


def adjacency(edge_index: Tensor, nodes: int) -> sp.csr_array:
    """The symmetric 0/1 adjacency matrix."""
    source, target = edge_index.numpy().astype(np.int32)
    proper = source != target
    directed = sp.csr_array((np.ones(proper.sum(), dtype=bool), (source[proper], target[proper])), (nodes, nodes))
    return (directed + directed.T).astype(np.float32)


def edge_list(matrix: sp.csr_array) -> Tensor:
    return torch.from_numpy(np.stack(matrix.tocoo().coords).astype(np.int64))


def degrees(matrix: sp.csr_array) -> np.ndarray:
    return np.diff(matrix.indptr)


def with_loops(matrix: sp.csr_array) -> sp.csr_array:
    return matrix + sp.eye_array(matrix.shape[0], dtype=np.float32, format="csr")


def scale_rows(matrix: sp.csr_array, factors: np.ndarray) -> sp.csr_array:
    values = matrix.data * np.repeat(factors.astype(np.float32), degrees(matrix))
    return sp.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def neighbour_mean(matrix: sp.csr_array) -> sp.csr_array:
    """D⁻¹A. An isolated node gets an empty row."""
    return scale_rows(matrix, 1 / np.maximum(degrees(matrix), 1))


def symmetric_norm(matrix: sp.csr_array) -> sp.csr_array:
    """D^(-1/2) A D^(-1/2)."""
    factors = np.maximum(degrees(matrix), 1) ** -0.5
    scaled = scale_rows(matrix, factors)
    scaled.data *= factors.astype(np.float32)[scaled.indices]
    return scaled


def propagation(matrix: sp.csr_array) -> sp.csr_array:
    """The matrix of a GCN layer: the symmetric normalisation of A + I."""
    return symmetric_norm(with_loops(matrix))


def hops_from(matrix: sp.csr_array, sources: Tensor) -> np.ndarray:
    """Hops to the nearest node of the mask `sources`; infinite where none can be reached."""
    if not sources.any():
        return np.full(matrix.shape[0], np.inf)
    return dijkstra(matrix, indices=np.flatnonzero(sources.numpy()), unweighted=True, min_only=True)


def training_role(matrix: sp.csr_array, train: Tensor) -> Tensor:
    """0 for a training node, 1 for a neighbour of one, 2 for the rest."""
    beside = torch.from_numpy(matrix @ train.float().numpy() > 0)
    return torch.where(train, 0, torch.where(beside, 1, 2))


@dataclass(frozen=True)
class Block:
    """One layer's share of a propagation matrix: the nodes `outputs` by the nodes `inputs`."""

    matrix: sp.csr_array
    inputs: np.ndarray
    outputs: np.ndarray

    @property
    def own(self) -> np.ndarray:
        """Where each output node stands among the inputs."""
        return np.searchsorted(self.inputs, self.outputs)


def receptive_field(matrix: sp.csr_array, targets: np.ndarray, depth: int) -> list[Block]:
    """The blocks, first layer first, that `depth` products with `matrix` need to reach `targets`."""
    blocks = []
    for _ in range(depth):
        rows = matrix[targets]
        needed = np.zeros(matrix.shape[1], dtype=bool)
        needed[rows.indices] = True
        inputs, renumbered = np.flatnonzero(needed), np.cumsum(needed, dtype=np.int32) - 1
        narrowed = sp.csr_array((rows.data, renumbered[rows.indices], rows.indptr), (len(targets), len(inputs)))
        blocks.append(Block(narrowed, inputs, targets))
        targets = inputs
    return blocks[::-1]
