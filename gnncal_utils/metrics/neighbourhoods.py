"""Which nodes are near each other? The kernel behind lce.py and local_bias.py.

In the neighbourhood of node i, another node j has the weight

    k_ij = exp(-d_ij / γ),

where

    d_ij   is ‖h_i - h_j‖² for the embedding h, or else a Laplacian kernel's or a `GraphLocality`'s distance;
    γ      is the bandwidth. It does not transfer between models, so it is usually chosen from the data;
    ESS_i  = (Σ_j k_ij)² / Σ_j k_ij² is the effective sample size: how many nodes the neighbourhood is worth.

Only some nodes j count. In `Neighbourhoods`, which the LCE uses, they are those of i's confidence bin. In
`NearestNeighbours`, which the local bias uses, they are the nearest to i, whatever their confidence.

The queries are the nodes whose neighbourhoods are computed: all, or a sample. The work goes a few queries at a time,
and never holds an n × n matrix.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from ..core.arrays import ArrayLike, as_matrix
from ..core.errors import InputError, check_choice, check_integer, check_number, check_positive
from ..core.graph import neighbour_mean, with_loops
from ..core.notes import Note, warn
from ..core.numerics import bin_of, cluster, generator, pick_device
from .fields import fields_for_rows, graph_and_nodes
from .graph_null import GraphNull, IndependentNull, fit_graph_null
from .outcomes import GlobalCurve, Outcomes

FAR = 1e30  # the distance between nodes that no path joins
DIFFUSION_WIDTH = 128  # a fixed random projection to so many numbers estimates the diffusion distance
BLOCK_PAIRS = {"cpu": 2**18, "cuda": 2**25}
PROBE_PAIRS = 2**22  # distances kept while a bandwidth is searched for
DEFAULT_ESS = 30
NEAREST_PER_ESS = 1.5  # the local bias weights the nearest nodes unequally, so three of them are worth about two
MIN_EXPONENT = -40  # smaller weights change nothing, and their squares would be slow denormals

Null = GraphNull | IndependentNull
DistancesInBin = Callable[[Tensor], Tensor]  # from some positions in a bin to their distances to all of it


class GraphLocality:
    """Graph distance, to pass in place of `embedding` to the local metrics.

    Args:
        edge_index: (2, E) edges of the whole graph; paths may pass through nodes that are not scored.
        nodes: the scored nodes, as a mask over all nodes or as indices in the order of the rows.
        kind: `hops` along shortest paths (the default), or the `diffusion` distance between lazy random walks.
        steps: the length of those walks; by default 3.

    >>> near = gu.GraphLocality([[0, 2], [1, 3]], nodes=[0, 1, 2, 3])
    >>> round(gu.lce([0.75] * 4, [1, 1, 1, 0], near, gamma=1e6).mean, 2)
    0.25
    """

    def __init__(self, edge_index: ArrayLike, nodes: ArrayLike, kind: str = "hops", *, steps: int = 3) -> None:
        check_choice("kind", kind, ("hops", "diffusion"))
        self.matrix, self.nodes = graph_and_nodes(edge_index, nodes)
        self.points: Tensor | None = None
        if kind == "diffusion":
            walk = neighbour_mean(with_loops(self.matrix))
            projected = np.random.default_rng(0).standard_normal((walk.shape[0], DIFFUSION_WIDTH), dtype=np.float32)
            for _ in range(check_integer("steps", steps, 1)):
                projected = walk @ projected
            self.points = torch.from_numpy(projected[self.nodes] / DIFFUSION_WIDTH**0.5)


def _by_embedding(points: Tensor, kernel: str, device: torch.device) -> DistancesInBin:
    # In float64 and centred, since small distances are differences of large products.
    points = points.to(device, torch.float64)
    points -= points.mean(0)
    squared_norms = points.square().sum(1)

    def squared_euclidean(own: Tensor) -> Tensor:
        """‖x - y‖² = ‖y‖² - 2 x · y + ‖x‖²"""
        distance = torch.addmm(squared_norms, points[own], points.T, alpha=-2).add_(squared_norms[own, None])
        return distance.float().clamp_(0, FAR)

    def mean_absolute(own: Tensor) -> Tensor:
        return torch.cdist(points[own], points, p=1).div_(points.shape[1]).float()

    return squared_euclidean if kernel == "gaussian" else mean_absolute


def _by_hops(graph: GraphLocality, members: np.ndarray, kernel: str, device: torch.device) -> DistancesInBin:
    nodes = graph.nodes[members]
    power = 2 if kernel == "gaussian" else 1

    def search(own: Tensor) -> Tensor:
        sources = nodes[own.cpu().numpy()]
        parts = np.array_split(sources, 1 + len(sources) * graph.matrix.shape[0] // 2**23)  # to bound the memory
        hops = np.vstack([dijkstra(graph.matrix, indices=part, unweighted=True)[:, nodes] for part in parts])
        return torch.as_tensor(np.minimum(hops**power, FAR), dtype=torch.float32, device=device)

    return search


def kernel_weights(distance: Tensor, gamma: float) -> Tensor:
    return distance.mul(-min(1 / gamma, FAR)).clamp_(min=MIN_EXPONENT).exp_()


def weights_summing_to_one(distance: Tensor, gamma: float) -> Tensor:
    """Each row's kernel weights over their sum. An infinite distance gets no weight."""
    beyond_nearest = distance - distance.amin(1, keepdim=True)  # so that the nearest node's weight cannot underflow
    weights = kernel_weights(beyond_nearest, gamma).masked_fill_(distance.isinf(), 0)
    return weights.div_(weights.sum(1, keepdim=True))


def effective_size(weights: Tensor) -> Tensor:
    return (weights.sum(1) / torch.linalg.vector_norm(weights, dim=1)).square_()


def _mean_ess(distances: Iterable[Tensor], log_gamma: float) -> float:
    sizes = [effective_size(kernel_weights(block, math.exp(log_gamma))) for block in distances]
    return float(torch.cat(sizes).mean())


class PairBlock(NamedTuple):
    """A few queries of one bin, against all nodes of that bin."""

    queries: slice  # among the queries
    members: slice  # among all nodes, sorted by bin
    own: Tensor  # where each query stands among the members
    values: Tensor  # (queries, members) distances


class Neighbourhoods:
    """The scored nodes, sorted by confidence bin. The arguments are those of `lce`."""

    def __init__(
        self,
        outcomes: Outcomes,
        embedding: ArrayLike,
        bins: int,
        kernel: str,
        queries: int | None,
        seed: int,
        device: str,
    ) -> None:
        check_choice("kernel", kernel, ("gaussian", "laplacian"))
        rows = len(outcomes.known)
        if embedding is None:
            raise InputError("embedding is None; pass the nodes' hidden vectors, or a GraphLocality")
        self.graph = embedding if isinstance(embedding, GraphLocality) else None
        if self.graph and len(self.graph.nodes) != rows:
            raise InputError(f"GraphLocality has {len(self.graph.nodes)} nodes, but probs has {rows} rows")
        self.points: Any = self.graph.points if self.graph else as_matrix("embedding", embedding, rows)
        self.outcomes = outcomes
        self.kernel = kernel
        self.seed = check_integer("seed", seed)
        self.device = pick_device(device)
        node_bins = bin_of(outcomes.confidence, bins)
        count = len(node_bins)
        self.order = np.argsort(node_bins, kind="stable")  # the scored nodes, bin after bin
        _, bin_sizes = np.unique(node_bins, return_counts=True)
        self._bin_bounds = np.append(0, np.cumsum(bin_sizes))
        self.largest_ess = float(bin_sizes @ bin_sizes / count)  # if each neighbourhood is its whole bin
        self.queries = np.arange(count)  # positions in `order`
        if queries is not None and check_integer("queries", queries, 2) < count:
            self.queries = np.sort(generator(seed, 1).choice(count, queries, replace=False))

    def blocks(self, queries: np.ndarray) -> Iterator[PairBlock]:
        """The distances from `queries` to the nodes of their bins."""
        callers_rows = np.flatnonzero(self.outcomes.known.numpy())[self.order]
        positions = torch.as_tensor(queries, device=self.device)
        for start, stop in pairwise(self._bin_bounds):
            members = callers_rows[start:stop]
            if self.graph and self.points is None:
                distances_from = _by_hops(self.graph, members, self.kernel, self.device)
            else:
                distances_from = _by_embedding(self.points[members], self.kernel, self.device)
            first, last = queries.searchsorted([start, stop])  # this bin's queries
            step = max(32, BLOCK_PAIRS[self.device.type] // (stop - start))
            for low in range(first, last, step):
                some = slice(low, min(low + step, last))
                own = positions[some] - start
                distance = distances_from(own).scatter_(1, own[:, None], 0)  # exactly 0 to itself
                yield PairBlock(some, slice(start, stop), own, distance)

    def null(self, draws: int, edge_index: ArrayLike, nodes: ArrayLike) -> Null:
        """The null that is fitted to the graph, with a trend over the embedding's clusters; or the independent one."""
        known = self.outcomes.known
        fields = fields_for_rows(edge_index, nodes, known, self.seed, draws)
        partitions = []
        if fields is not None and self.graph is None:
            points = self.points[known].numpy()
            partitions.append(cluster(points, 12, self.seed % 2**32).predict(points))
        return fit_graph_null(fields, self.outcomes, *partitions) or IndependentNull(draws, self.seed)

    def gaps(self, outcomes: Outcomes, null: Null | None = None, curve: GlobalCurve | None = None) -> np.ndarray:
        """(nodes in `order`, 1 + draws): confidence minus correctness, as observed and then in each draw of `null`.

        The draws are of a calibrated model. With `curve` they have its global error, and all columns are residuals.
        """
        confidence = outcomes.confidence
        chance = confidence if curve is None else curve.accuracy
        columns = np.empty((len(confidence), 1 + (null.draws if null else 0)), dtype=np.float32)
        columns[:, 0] = (outcomes.gap if curve is None else curve.residual)[self.order]
        filled = 1
        for right in null.batches(chance) if null else ():
            gaps = confidence[:, None] - right
            if curve is not None:
                gaps = curve.remove(gaps)
            columns[:, filled : filled + gaps.shape[1]] = gaps[self.order]
            filled += gaps.shape[1]
        return columns

    def per_row(self, values: np.ndarray) -> Tensor:
        """The queries' values in the caller's order; NaN for the other rows."""
        result = np.full(len(self.order), np.nan)
        result[self.order[self.queries]] = values
        return self.outcomes.per_row(result)

    def sampling_error(self, values: np.ndarray) -> float:
        """The standard error that taking the mean over the queries alone adds."""
        left_out = 1 - len(self.queries) / len(self.order)
        if not left_out:
            return 0.0
        return float(values.std(ddof=1, dtype=np.float64) * (left_out / len(values)) ** 0.5)

    def wanted_ess(self, gamma: float | None, ess: float | None) -> float:
        """`ess` or its default, after a check of both arguments."""
        if gamma is not None:
            if ess is not None:
                raise InputError("pass gamma or ess, not both")
            check_positive("gamma", gamma)
        target = DEFAULT_ESS if ess is None else check_number("ess", ess, 1)
        if gamma is None and target > len(self.order):
            raise InputError(f"ess is {target:g}, but there are only {len(self.order)} nodes; lower ess, or pass gamma")
        return target

    def bandwidth(self, gamma: float | None, ess: float | None) -> float:
        """`gamma` if given, else the one at which the queries' mean ESS is `ess`."""
        target = self.wanted_ess(gamma, ess)
        if gamma is not None:
            return float(gamma)

        # The mean ESS grows with γ, so this is a root search. It runs on probes: queries whose distances we keep.
        stride = min(int(len(self.queries) * self.largest_ess / PROBE_PAIRS), len(self.queries) // 64)
        probes = self.queries[:: max(1, stride)]
        kept = [block.values for block in self.blocks(probes)]
        typical_distance = float(torch.stack([values.masked_fill(values >= FAR, 0).mean() for values in kept]).mean())
        low = math.log(typical_distance or 1) - 20
        high = math.log(typical_distance or 1) + 10
        least = _mean_ess(kept, low)
        most = _mean_ess(kept, high)
        if not 0.99 * least <= target <= 1.01 * most:
            allowed = f"these nodes and bins allow {least:.3g} to {most:.3g}"
            warn(Note("ess_out_of_reach", f"a mean ESS of {target:g} is out of reach: {allowed}"))

        def solve(aim: float) -> float:
            if not least < aim < most:
                return low if aim <= least else high
            return brentq(lambda log_gamma: math.log(_mean_ess(kept, log_gamma) / aim), low, high, xtol=1e-3)

        log_gamma = solve(target)
        if len(probes) < len(self.queries):  # one pass over all queries corrects the probes' error
            reached = _mean_ess((block.values for block in self.blocks(self.queries)), log_gamma)
            log_gamma = solve(target * _mean_ess(kept, log_gamma) / reached)
        return math.exp(log_gamma)


class NearestNeighbours:
    """Each query's nearest other nodes. `near` must have a single bin, so that no confidence enters.

    Attributes:
        nodes: (queries, neighbours) their numbers among the scored nodes.
        weights: their kernel weights, which sum to 1 for each query.
        gamma: the bandwidth. By default it is the mean distance to the last of the neighbours, so that all count.
    """

    def __init__(self, near: Neighbourhoods, gamma: float | None, ess: float | None) -> None:
        count = min(round(NEAREST_PER_ESS * near.wanted_ess(gamma, ess)), len(near.order) - 1)
        if count < 1:
            raise InputError("the local bias compares nodes with each other, but labels has only one labelled node")
        rng = generator(near.seed, 5)
        found = [_nearest_others(block, count, rng) for block in near.blocks(near.queries)]
        distance, nodes = (torch.cat(parts).cpu() for parts in zip(*found, strict=True))
        if gamma is None:
            furthest = distance.masked_fill(distance >= FAR, 0).amax(1)
            gamma = float(furthest.double().mean()) or 1
        self.gamma = float(gamma)
        self.nodes: np.ndarray = nodes.numpy()
        self.weights: np.ndarray = weights_summing_to_one(distance, self.gamma).numpy()


def _nearest_others(block: PairBlock, count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """The distances and positions of each query's `count` nearest other nodes."""
    distance = block.values.scatter_(1, block.own[:, None], torch.inf)
    least, nodes = distance.topk(count + 1, largest=False)
    nodes = nodes[:, :count]
    # Hops and repeated vectors give ties for the last places. Each query draws lots, or all would pick the same nodes.
    tied = least[:, count - 1] == least[:, count]
    if tied.any():
        side = (distance[tied] - least[tied, count, None]).sign()  # -1 if nearer than the tie, and 1 if further
        lots = torch.as_tensor(rng.random(side.shape, dtype=np.float32), device=side.device)
        nodes[tied] = (2 * side + lots).topk(count, largest=False).indices
    return distance.gather(1, nodes), nodes
