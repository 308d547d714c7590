"""Rows that are pairs of nodes: which pair each row is, and the graph that the model saw."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from .arrays import ArrayLike, as_edges, as_indices, as_tensor
from .errors import InputError
from .graph import adjacency, degrees

MOST_AT_ONCE = 2**23  # neighbours that are compared in one step


def as_pairs(value: ArrayLike, rows: int) -> Tensor:
    """Pairs of shape (2, M), from such an array or from one of shape (M, 2)."""
    try:
        pairs = as_tensor("pairs", value)
    except InputError as error:
        raise InputError(f"{error}; number the nodes first, as pandas.factorize does") from None
    if pairs.shape not in ((2, rows), (rows, 2)):
        raise InputError(f"pairs has shape {tuple(pairs.shape)}; expected (2, {rows}), a pair of nodes for each score")
    listed = pairs.T if pairs.shape == (2, rows) else pairs
    return as_indices("pairs", listed, 0, math.inf, "nodes are numbered from 0").T.clone()


@dataclass(frozen=True, eq=False)
class Links:
    """Row i is about the nodes `pairs[:, i]`. `seen` are the (2, E) edges that the model was given, if they are known.

    In a `bipartite` graph the two ends are of different kinds, such as users and items, each numbered from 0.
    """

    pairs: Tensor
    seen: Tensor | None = None
    bipartite: bool = False

    @classmethod
    def of(cls, pairs: ArrayLike, rows: int, seen: ArrayLike = None, bipartite: bool = False) -> "Links":
        if sp.issparse(seen):  # between two kinds of node, the matrix is not square
            seen = np.stack(seen.nonzero())
        return cls(as_pairs(pairs, rows), None if seen is None else as_edges(seen, math.inf).clone(), bool(bipartite))

    @cached_property
    def _renumbered(self) -> tuple[np.ndarray, np.ndarray, int]:
        """The pairs and the seen edges with their nodes numbered without gaps, and the number of nodes."""
        ends = (self.pairs if self.seen is None else torch.cat([self.pairs, self.seen], dim=1)).numpy()
        if self.bipartite:
            first, second = (np.unique(side, return_inverse=True)[1] for side in ends)
            numbers = np.stack([first, second + first.max() + 1])
        else:
            numbers = np.unique(ends, return_inverse=True)[1].reshape(ends.shape)
        rows = self.pairs.shape[1]
        return numbers[:, :rows], numbers[:, rows:], int(numbers.max()) + 1

    @cached_property
    def graph(self) -> sp.csr_array:
        """The symmetric adjacency of the seen edges, in the gapless numbering."""
        _, seen, nodes = self._renumbered
        return adjacency(torch.from_numpy(seen), nodes)

    def codes(self) -> np.ndarray:
        """A number for each row, which is the same for the same two nodes in either order."""
        pairs, _, nodes = self._renumbered
        return pairs.min(0) * nodes + pairs.max(0)

    def is_seen(self) -> np.ndarray:
        """For each row, whether a seen edge joins its two nodes, in either direction."""
        _, seen, nodes = self._renumbered
        return np.isin(self.codes(), seen.min(0) * nodes + seen.max(0))

    def lower_degree(self) -> np.ndarray:
        """For each row, the number of seen neighbours of the node that has fewer."""
        return degrees(self.graph)[self._renumbered[0]].min(0)

    def common_neighbours(self) -> np.ndarray:
        """For each row, how many nodes are seen neighbours of both its nodes."""
        pairs = self._renumbered[0]
        work = degrees(self.graph)[pairs].sum(0).cumsum(dtype=np.int64) // MOST_AT_ONCE
        cuts = [0, *(np.flatnonzero(np.diff(work)) + 1), pairs.shape[1]]
        parts = (pairs[:, start:stop] for start, stop in pairwise(cuts))
        return np.concatenate([self.graph[first].multiply(self.graph[second]).sum(1) for first, second in parts])

    def ends(self, rows: np.ndarray) -> sp.csr_array:
        """A 0/1 matrix (rows, nodes), which marks the nodes of each of these rows."""
        pairs, _, nodes = self._renumbered
        places = (np.tile(np.arange(len(rows)), 2), pairs[:, rows].reshape(-1))
        return sp.csr_array((np.ones(2 * len(rows), dtype=bool), places), (len(rows), nodes)).astype(np.float32)

    def with_ends(self, rows: np.ndarray) -> sp.csr_array:
        """The adjacency of a graph with a vertex for each of these rows, and then one for each node.

        A row is joined to its two nodes, and the nodes by the seen edges. So rows that share a node are two steps
        apart, and a node of many pairs costs no more than those pairs.
        """
        ends = self.ends(rows)
        return sp.block_array([[None, ends], [ends.T, self.graph]], format="csr")
