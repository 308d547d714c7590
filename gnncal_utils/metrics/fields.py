"""Random fields on a graph, from which the nulls build errors that neighbours share.

Nothing here sees a label. Every step is a sparse product, so a hub costs no more than its edges.
"""

import math

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ..arrays import ArrayLike, as_edges
from ..errors import InputError
from ..graph import adjacency, degrees, neighbour_mean, symmetric_norm
from ..predictions import Predictions, indices
from ..sparse import Operator
from ..split import as_part
from ..tools.streams import generator

STEPS_WITH_SELF = (1, 2, 4)  # averages over a node and its neighbours
STEPS_WITHOUT_SELF = (1, 2)  # averages over the neighbours alone, which link nodes that have a neighbour in common
LONGEST_WALK = 6
LEAST_DRAWS = 59
WIDTH = 32  # columns that cross the whole graph at a time


def affordable_draws(matrix: sp.csr_array) -> int:
    """Fewer draws on larger graphs, since each crosses every edge a dozen times."""
    size = matrix.nnz + matrix.shape[0]
    if size < 10**6:
        return 199
    return 99 if size < 10**7 else LEAST_DRAWS


class Fields:
    """Standard normal noise on the scored nodes, as tensors of shape (nodes, draws).

    `white` is independent from node to node. Each of `smooth` is noise that was averaged over
    neighbours a few times, and scaled back to variance 1.

    Args:
        matrix: the symmetric adjacency of the whole graph. Noise also travels through nodes that are not scored.
        nodes: the scored nodes' numbers in it.
        draws: the most columns that the caller wants.
    """

    def __init__(self, matrix: sp.csr_array, nodes: np.ndarray, seed: int, draws: int = 199) -> None:
        self.matrix = matrix
        self.nodes = torch.from_numpy(nodes.astype(np.int64))
        self.draws = max(LEAST_DRAWS, min(draws, affordable_draws(matrix)))
        self._rng = generator(seed, 20)
        self.white = self._noise(len(nodes), self.draws)
        self.smooth = self._smooth_fields()
        self._step = Operator(symmetric_norm(matrix))
        self._returns = self._returning_walks()

    def _noise(self, rows: int, columns: int) -> Tensor:
        return torch.from_numpy(self._rng.standard_normal((rows, columns), dtype=np.float32))

    def _smooth_fields(self) -> list[Tensor]:
        mean = Operator(neighbour_mean(self.matrix))
        degree = torch.from_numpy(degrees(self.matrix)).float()[:, None]
        # The weight of a node's own value in one step. An isolated node always keeps its own.
        recipes = [(1 / (degree + 1), STEPS_WITH_SELF), ((degree == 0).float(), STEPS_WITHOUT_SELF)]
        fields = []
        for own_weight, steps in recipes:
            kept = {step: torch.empty_like(self.white) for step in steps}
            for first in range(0, self.draws, WIDTH):
                values = self._noise(len(degree), min(WIDTH, self.draws - first))
                for step in range(1, max(steps) + 1):
                    values = mean.times(values).lerp_(values, own_weight)
                    if step in kept:
                        kept[step][:, first : first + WIDTH] = values[self.nodes]
            for shift, field in enumerate(kept.values()):
                field /= field.square().mean(1, keepdim=True).sqrt()
                field.copy_(field.roll(shift, 1))  # so that one column's fields come from different noise
                fields.append(field)
        return fields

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

    def walk_products(self, residuals: Tensor) -> np.ndarray:
        """How alike the residuals are at the two ends of walks of t = 1 to 6 steps, of shape (6, columns).

        For each column r, this is the sum of rᵢ rⱼ (Sᵗ)ᵢⱼ over i ≠ j, where S = D^(-1/2) A D^(-1/2).
        """
        results = []
        for part in residuals.split(WIDTH, dim=1):
            values = self._on_graph(part)
            sums = []
            for _ in range(LONGEST_WALK // 2):  # S is symmetric, so each product gives two lengths
                further = self._step.times(values)
                sums += [(further * values).sum(0), further.square().sum(0)]
                values = further
            results.append(torch.stack(sums) - self._returns @ part.square())
        return torch.cat(results, dim=1).double().numpy()


def fields_of(pred: Predictions, part: str, seed: int, draws: int = 199) -> Fields | None:
    """The fields on the labelled nodes of `part`, or None without edges."""
    matrix = pred.context.adjacency
    if matrix is None or not matrix.nnz:
        return None
    return Fields(matrix, indices(pred.mask(part)), seed, draws)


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
