"""Random fields on a graph, from which the nulls build errors that neighbours share.

Nothing here sees a label. Every step is a sparse product, so a hub costs no more than its edges.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from weakref import WeakValueDictionary

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ..core.arrays import ArrayLike, as_edges
from ..core.errors import InputError
from ..core.graph import adjacency, degrees, neighbour_mean, symmetric_norm
from ..core.links import Links
from ..core.predictions import Predictions, indices
from ..core.randomness import generator
from ..core.sparse import Operator
from ..core.split import as_part

BROAD = ("two steps", "four steps", "two steps away")
MOST_SHARED = 0.25  # the highest mean correlation that four steps may give to all pairs of nodes
LONGEST_WALK = 6
LEAST_DRAWS = 59
SKETCH = 48  # further columns of each broad field, whose products stand in for its correlations
MOST_PAIRS = 500_000  # scored pairs; each takes some kilobytes
WIDTH = 32  # columns that cross the whole graph at a time


def affordable_draws(matrix: sp.csr_array) -> int:
    """Fewer draws on larger graphs, since each crosses every edge a dozen times."""
    size = matrix.nnz + matrix.shape[0]
    if size < 10**6:
        return 199
    return 99 if size < 2 * 10**6 else LEAST_DRAWS


def _scaled(field: Tensor) -> Tensor:
    """Each node's values, scaled to a mean square of 1."""
    return field / field.square().mean(1, keepdim=True).sqrt().clamp(min=1e-20)


class Fields:
    """Standard normal noise on the scored nodes, as tensors of shape (nodes, draws).

    `white` is independent from node to node. Each of `smooth` is noise that was averaged over
    neighbours a few times, and scaled back to variance 1. `edges` holds each edge between two scored
    nodes once, with the weight 1 / √(product of their degrees).

    Args:
        matrix: the symmetric adjacency of the whole graph. Noise also travels through nodes that are not scored.
        nodes: the scored nodes' numbers in it.
        draws: the most columns that the caller wants.
    """

    def __init__(self, matrix: sp.csr_array, nodes: np.ndarray, seed: int, draws: int = 199) -> None:
        self.matrix = matrix
        self.source: object = matrix
        self.nodes = torch.from_numpy(nodes.astype(np.int64))
        self.draws = max(LEAST_DRAWS, min(draws, affordable_draws(matrix)))
        self._rng = generator(seed, 20)
        self.white = self._noise(len(nodes), self.draws)
        self._mean = Operator(neighbour_mean(matrix))
        self._step = Operator(symmetric_norm(matrix))
        self.edges = sp.triu(self._step.matrix[nodes][:, nodes], format="coo")
        self._returns = self._returning_walks()
        self._sketches = torch.stack([field for name, field in self._fields(SKETCH) if name in BROAD])
        self.smooth: list[Tensor] = []
        for name, field in self._fields(self.draws):
            # On a dense graph four steps can move all nodes alike, and that is a global error.
            if name != "four steps" or field.mean(0).square().mean() <= MOST_SHARED:
                self.smooth.append(field.roll(len(self.smooth), 1))  # so that a draw's fields have different noise

    def _noise(self, rows: int, columns: int) -> Tensor:
        return torch.from_numpy(self._rng.standard_normal((rows, columns), dtype=np.float32))

    def _smoothed(self, noise: Tensor) -> Iterator[tuple[str, Tensor]]:
        """Six ways in which `noise` on all nodes can spread."""
        degree = torch.from_numpy(degrees(self.matrix)).float()[:, None]
        # A random walk that may stay in place: each step averages a node with its neighbours.
        values = noise
        for name in ("one step", "two steps", None, "four steps"):
            values = self._mean.times(values).lerp_(values, 1 / (degree + 1))
            if name:
                yield name, values
        # A walk that must move on, if it can. It relates nodes that have a neighbour in common.
        values = noise
        for name in ("one step away", "two steps away"):
            values = self._mean.times(values).lerp_(values, (degree == 0).float())
            yield name, values
        # 1 + S/2 - S²/8 is nearly the root of 1 + S, so this relates the two ends of an edge and hardly any others.
        values = self._step.times(noise)
        yield "edges", values.sub_(self._step.times(values), alpha=1 / 4).div_(2).add_(noise)

    def _fields(self, columns: int) -> Iterator[tuple[str, Tensor]]:
        """Each way's name, and its field on the scored nodes."""
        parts = defaultdict(list)
        for first in range(0, columns, WIDTH):
            for name, values in self._smoothed(self._noise(self.matrix.shape[0], min(WIDTH, columns - first))):
                parts[name].append(values[self.nodes])
        for name in list(parts):
            yield name, _scaled(torch.cat(parts.pop(name), dim=1))

    def _on_graph(self, values: Tensor) -> Tensor:
        return values.new_zeros(self.matrix.shape[0], values.shape[1]).index_copy_(0, self.nodes, values)

    def _returning_walks(self) -> Tensor:
        """The diagonal of Sᵗ on the scored nodes, for each t, estimated with random signs (Hutchinson's trick)."""
        signs = self._noise(len(self.nodes), 16).sign_()
        values = self._on_graph(signs)
        diagonals = []
        for _ in range(LONGEST_WALK):
            values = self._step.times(values)
            diagonals.append((signs * values[self.nodes]).mean(1))
        diagonals[0].zero_()  # the graph has no loops
        return torch.stack(diagonals)

    def pair_products(self, residuals: Tensor) -> np.ndarray:
        """How alike the residuals of related nodes are, in nine ways. The result has shape (9, columns).

        For a column r, each is a sum of wᵢⱼ rᵢ rⱼ over i ≠ j. In six of them w is Sᵗ, for walks of t = 1 to 6 steps and
        S = D^(-1/2) A D^(-1/2). In three it is a broad field's correlation, which dense graphs show more clearly.
        """
        results = []
        for part in residuals.split(WIDTH, dim=1):
            values = self._on_graph(part)
            sums = []
            for _ in range(LONGEST_WALK // 2):  # S is symmetric, so each product gives two lengths
                further = self._step.times(values)
                sums += [(further * values).sum(0), further.square().sum(0)]
                values = further
            along_walks = torch.stack(sums) - self._returns @ part.square()
            along_fields = (self._sketches.mT @ part).square().mean(1) - part.square().sum(0)
            results.append(torch.cat([along_walks, along_fields]))
        return torch.cat(results, dim=1).double().numpy()


# An audit asks for the same fields several times. They are made again only once nobody holds them.
_in_use: WeakValueDictionary[tuple[int, bytes, int, int], Fields] = WeakValueDictionary()


def fields_of(pred: Predictions, nodes: np.ndarray, seed: int, draws: int = 199) -> Fields | None:
    """The fields on these rows of `pred`, or None where the rows must be taken as independent.

    Rows that are pairs get their noise through the nodes at their ends.
    """
    source = pred.context.adjacency if pred.links is None else pred.links
    if source is None or (len(nodes) > MOST_PAIRS if isinstance(source, Links) else not source.nnz):
        return None
    key = (id(source), nodes.tobytes(), seed, draws)
    fields = _in_use.get(key)
    if fields is None:
        if isinstance(source, Links):
            fields = Fields(source.with_ends(nodes), np.arange(len(nodes)), seed, draws)
        else:
            fields = Fields(source, nodes, seed, draws)
        fields.source = source  # while the fields hold it, its id stays its own
        _in_use[key] = fields
    return fields


def fields_for_rows(edge_index: ArrayLike, nodes: ArrayLike, known: Tensor, seed: int, draws: int) -> Fields | None:
    """The fields for an array-level test, whose rows with a label are `known`. None without edges."""
    if edge_index is None:
        if nodes is not None:
            raise InputError("nodes places the rows in a graph, so it needs edge_index")
        return None
    size = max(edge_index.shape) if sp.issparse(edge_index) else math.inf
    edges = as_edges(edge_index, size)
    last = int(edges.max()) if edges.numel() else -1
    if nodes is None:
        if last >= len(known):
            raise InputError(
                f"edge_index names node {last}, but probs has {len(known)} rows; "
                "say which nodes the rows are, as in nodes=pred.mask()"
            )
        places = np.arange(len(known))
    else:
        given = as_part("nodes", nodes)
        places = indices(given) if given.dtype == torch.bool else given.numpy()
        if given.dtype == torch.bool and last >= len(given):
            raise InputError(f"edge_index names node {last}, but the mask nodes has {len(given)} entries")
        if len(places) != len(known) or len(np.unique(places)) < len(places):
            raise InputError(f"nodes must name {len(known)} different nodes, one for each row of probs")
    matrix = adjacency(edges, 1 + max(last, int(places.max())))
    return Fields(matrix, places[known.numpy()], seed, draws) if matrix.nnz else None
