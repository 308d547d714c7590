"""What does luck look like when neighbours share it? Random fields on a graph, for graph_null.py.

A field is white noise e that has spread over the graph, and was scaled back to variance 1 at every node. With A for
the adjacency and D for the degrees, it spreads in one of six ways:

    Lᵗ e, for t = 1, 2, 4    L = (D + I)⁻¹ (A + I) is a random walk that may stay in place;
    Mᵗ e, for t = 1, 2       M = D⁻¹ A is a walk that must move, and relates nodes with a neighbour in common;
    (I + S/2 - S²/8) e       S = D^(-1/2) A D^(-1/2). This is nearly the root of I + S, so it relates the two ends
                             of an edge and hardly any others.

Nothing here sees a label. Every step is a sparse product, so a hub costs no more than its edges.
"""

import copy
import math
from collections import defaultdict
from collections.abc import Iterator
from weakref import WeakValueDictionary

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ..core.arrays import ArrayLike, as_edges
from ..core.errors import InputError, check_integer
from ..core.graph import adjacency, degrees, neighbour_mean, symmetric_norm
from ..core.numerics import generator
from ..core.predictions import Predictions, indices
from ..core.sparse import Operator
from ..core.split import as_part

BROAD = ("two steps", "four steps", "two steps away")  # the fields that reach furthest
MOST_SHARED = 0.25  # the highest mean correlation that four steps may give to all pairs of nodes
LONGEST_WALK = 6
LEAST_DRAWS = 59
MOST_DRAWS = {10**6: 199, 2 * 10**6: 99, math.inf: LEAST_DRAWS}  # on graphs below each size
SKETCH_COLUMNS = 48  # further draws of each broad field, whose products stand in for its correlations
COLUMNS_AT_ONCE = 32  # so many cross the whole graph together
MOST_PAIRS = 500_000  # scored pairs; each takes some kilobytes


def mean_correlation(field: Tensor) -> float:
    """The correlation of two random nodes, which is the variance of the field's mean."""
    return float(field.mean(0).square().mean())


class RandomFields:
    """`white` noise and the `smooth` fields, each as (nodes, draws). `matrix` is the whole graph's adjacency."""

    def __init__(self, matrix: sp.csr_array, nodes: np.ndarray, seed: int, draws: int) -> None:
        self.matrix = matrix
        self.source: object = matrix
        self.nodes = torch.from_numpy(nodes.astype(np.int64))
        size = matrix.nnz + matrix.shape[0]  # each draw crosses the graph a dozen times, so a large one gets fewer
        affordable = max(most for below, most in MOST_DRAWS.items() if size < below)
        self.draws = max(LEAST_DRAWS, min(draws, affordable))
        self._rng = generator(seed, 20)
        self._mean = Operator(neighbour_mean(matrix))  # M
        self._step = Operator(symmetric_norm(matrix))  # S
        self.edges = sp.triu(self._step.matrix[nodes][:, nodes], format="coo")  # among the scored nodes, once each
        self.white = self._noise(len(nodes), self.draws)
        self._returns = self._returning_walks()
        self._sketches = torch.stack([field for name, field in self._draw_fields(SKETCH_COLUMNS) if name in BROAD])
        self.smooth: list[Tensor] = []
        self.dense = False
        for name, field in self._draw_fields(self.draws):
            if name == "four steps" and mean_correlation(field) > MOST_SHARED:
                self.dense = True  # four steps can move all nodes alike, and that is a global error
            else:
                self.smooth.append(field.roll(len(self.smooth), 1))  # so that a draw's fields have different noise

    def on(self, chosen: np.ndarray) -> "RandomFields":
        """The same draws, on those of the nodes that the (nodes,) booleans choose."""
        if chosen.all():
            return self
        some = copy.copy(self)
        some.nodes = self.nodes[chosen]
        some.white = self.white[chosen]
        some.smooth = [field[chosen] for field in self.smooth]
        some.edges = self.edges.tocsr()[chosen][:, chosen].tocoo()
        some._returns = self._returns[:, chosen]
        some._sketches = self._sketches[:, chosen]
        return some

    def _noise(self, rows: int, columns: int) -> Tensor:
        return torch.from_numpy(self._rng.standard_normal((rows, columns), dtype=np.float32))

    def _spread(self, noise: Tensor) -> Iterator[tuple[str, Tensor]]:
        """The six ways in which `noise` on all nodes spreads, each with its name."""
        degree = torch.from_numpy(degrees(self.matrix)).float()[:, None]

        def walk(values: Tensor, stay: Tensor) -> Tensor:
            """One step, where `stay` is each node's chance of staying in place."""
            return self._mean.times(values).lerp_(values, stay)

        may_stay = 1 / (degree + 1)
        yield "one step", (values := walk(noise, may_stay))
        yield "two steps", (values := walk(values, may_stay))
        yield "four steps", walk(walk(values, may_stay), may_stay)
        isolated = (degree == 0).float()
        yield "one step away", (values := walk(noise, isolated))
        yield "two steps away", walk(values, isolated)
        values = self._step.times(noise)
        yield "edges", values.sub_(self._step.times(values), alpha=1 / 4).div_(2).add_(noise)

    def _draw_fields(self, columns: int) -> Iterator[tuple[str, Tensor]]:
        """Each field's name, and new draws of it on the scored nodes."""
        parts = defaultdict(list)
        for first in range(0, columns, COLUMNS_AT_ONCE):
            noise = self._noise(self.matrix.shape[0], min(COLUMNS_AT_ONCE, columns - first))
            for name, values in self._spread(noise):
                parts[name].append(values[self.nodes])
        for name in list(parts):
            field = torch.cat(parts.pop(name), dim=1)
            yield name, field / field.square().mean(1, keepdim=True).sqrt().clamp(min=1e-20)

    def _on_whole_graph(self, values: Tensor) -> Tensor:
        """The scored nodes' values, and 0 on all others."""
        return values.new_zeros(self.matrix.shape[0], values.shape[1]).index_copy_(0, self.nodes, values)

    def _returning_walks(self) -> Tensor:
        """The diagonal of Sᵗ on the scored nodes, for each t, estimated with random signs (Hutchinson's trick)."""
        signs = self._noise(len(self.nodes), 16).sign_()
        values = self._on_whole_graph(signs)
        diagonals = []
        for _ in range(LONGEST_WALK):
            values = self._step.times(values)
            diagonals.append((signs * values[self.nodes]).mean(1))
        diagonals[0].zero_()  # the graph has no loops
        return torch.stack(diagonals)

    def pair_products(self, residuals: Tensor) -> np.ndarray:
        """How alike the residuals of related nodes are, in nine ways. The result has shape (9, columns).

        For a column r, each is the sum of w_ij r_i r_j over i ≠ j. In six of them w is Sᵗ, for walks of t = 1 to 6
        steps. In three it is a broad field's correlation, which dense graphs show more clearly.
        """
        results = []
        for part in residuals.split(COLUMNS_AT_ONCE, dim=1):
            values = self._on_whole_graph(part)
            sums = []
            for _ in range(LONGEST_WALK // 2):  # S is symmetric, so each product gives two lengths
                further = self._step.times(values)
                sums += [(further * values).sum(0), further.square().sum(0)]
                values = further
            # Each line takes off the terms with i = j.
            along_walks = torch.stack(sums) - self._returns @ part.square()
            along_fields = (self._sketches.mT @ part).square().mean(1) - part.square().sum(0)
            results.append(torch.cat([along_walks, along_fields]))
        return torch.cat(results, dim=1).double().numpy()


# An audit asks for the same fields several times. They are made again only once nobody holds them.
_in_use: WeakValueDictionary[tuple[int, bytes, int, int], RandomFields] = WeakValueDictionary()


def fields_of(pred: Predictions, rows: np.ndarray, seed: int, draws: int = 199) -> RandomFields | None:
    """The fields on these rows, or None if they count as independent. Pairs get their noise through their ends."""
    links = pred.links
    matrix = pred.adjacency
    source = matrix if links is None else links
    key = (id(source), rows.tobytes(), seed, draws)
    if (fields := _in_use.get(key)) is not None:
        return fields
    if links is not None and len(rows) <= MOST_PAIRS:
        fields = RandomFields(links.with_ends(rows), np.arange(len(rows)), seed, draws)
    elif links is None and matrix is not None and matrix.nnz:
        fields = RandomFields(matrix, rows, seed, draws)
    else:
        return None
    fields.source = source  # while the fields hold it, no other object can take its id
    _in_use[key] = fields
    return fields


def fields_for_rows(
    edge_index: ArrayLike, nodes: ArrayLike, known: Tensor, seed: int, draws: int
) -> RandomFields | None:
    """The fields for a test that takes arrays, on the rows whose label is `known`. None without edges."""
    check_integer("draws", draws, 1)
    if edge_index is None:
        if nodes is not None:
            raise InputError("nodes places the rows in a graph, so it needs edge_index")
        return None
    matrix, node_of_row = graph_and_nodes(edge_index, torch.ones_like(known) if nodes is None else nodes)
    if len(node_of_row) != len(known) or len(np.unique(node_of_row)) < len(known):
        raise InputError(f"nodes must name {len(known)} different nodes, one for each row of probs")
    return RandomFields(matrix, node_of_row[known.numpy()], seed, draws) if matrix.nnz else None


def graph_and_nodes(edge_index: ArrayLike, nodes: ArrayLike) -> tuple[sp.csr_array, np.ndarray]:
    """The two arguments that place rows in a graph, as its adjacency and each row's node number."""
    edges = as_edges(edge_index, math.inf)
    last_node = edges.numpy().max(initial=0)
    given = as_part("nodes", nodes)
    is_mask = given.dtype == torch.bool
    if is_mask and last_node >= len(given):
        remedy = "say which nodes of the whole graph the rows are, as in nodes=pred.mask()"
        raise InputError(f"edge_index names node {last_node}, but the rows cover only {len(given)} nodes; {remedy}")
    numbers = indices(given) if is_mask else given.numpy()
    return adjacency(edges, 1 + numbers.max(initial=last_node)), numbers
