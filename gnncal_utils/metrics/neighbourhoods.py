"""Kernel sums over the nodes of one confidence bin, in blocks, and the bandwidth for a target ESS."""

import math
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import brentq
from torch import Tensor

from ..core.arrays import ArrayLike, as_matrix
from ..core.binning import bin_of, cluster
from ..core.errors import InputError, check_integer, check_number, check_positive
from ..core.notes import CalibrationWarning
from ..core.randomness import generator
from ..core.sparse import pick_device
from .dependence import Redraws, redraws_of
from .fields import fields_for_rows
from .locality import FAR, GraphLocality, distances
from .outcomes import GlobalCurve, Outcomes

BLOCK = {"cpu": 2**18, "cuda": 2**25}  # pairs in a block
PROBE_PAIRS = 2**22  # distances kept while a bandwidth is searched for
MIN_EXPONENT = -40  # smaller weights change nothing, and their squares would be slow denormals


class Block(NamedTuple):
    rows: slice  # among the queries
    members: slice  # among all nodes, sorted by bin
    own: Tensor  # where each query stands among the members
    distance: Tensor


def kernel_weights(distance: Tensor, gamma: float) -> Tensor:
    return distance.mul(-min(1 / gamma, FAR)).clamp_(min=MIN_EXPONENT).exp_()


def _ess(weights: Tensor, total: Tensor) -> Tensor:
    return (total / torch.linalg.vector_norm(weights, dim=1)).square_()


class Neighbourhoods:
    """The scored nodes, sorted by confidence bin. `queries` are those whose neighbourhoods are computed."""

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
        self.outcomes = outcomes
        self.embedding = embedding
        self.seed = seed
        self.device = pick_device(device)
        self.within = distances(embedding, len(outcomes.known), kernel, self.device)
        groups = bin_of(outcomes.confidence, bins)
        self.order = np.argsort(groups, kind="stable")
        self.sizes = np.unique(groups, return_counts=True)[1]
        self.bounds: np.ndarray = np.r_[0, np.cumsum(self.sizes)]
        self.queries = np.arange(len(groups))
        if queries is not None and check_integer("queries", queries, 2) < len(groups):
            self.queries = np.sort(generator(seed, 1).choice(len(groups), queries, replace=False))

    def blocks(self, queries: np.ndarray) -> Iterator[Block]:
        """The distances from `queries` to the nodes of their bins, a few queries at a time."""
        rows = np.flatnonzero(self.outcomes.known.numpy())[self.order]
        cuts = queries.searchsorted(self.bounds)
        on_device = torch.as_tensor(queries, device=self.device)
        for start, stop, first, last in zip(self.bounds[:-1], self.bounds[1:], cuts[:-1], cuts[1:], strict=True):
            measure = self.within(rows[start:stop])
            step = max(32, BLOCK[self.device.type] // (stop - start))
            for low in range(first, last, step):
                span = slice(low, min(low + step, last))
                own = on_device[span] - start
                yield Block(span, slice(start, stop), own, measure(own).scatter_(1, own[:, None], 0))

    def null(self, draws: int, edge_index: ArrayLike, nodes: ArrayLike) -> int | Redraws:
        """What `columns` takes: the null that is fitted to the graph, or without edges the number of draws."""
        known = self.outcomes.known
        fields = fields_for_rows(edge_index, nodes, known, self.seed, draws)
        partitions = []
        if fields is not None and not isinstance(self.embedding, GraphLocality):
            points = as_matrix("embedding", self.embedding)[known].numpy()
            partitions.append(cluster(points, 12, self.seed % 2**32).predict(points))
        return redraws_of(fields, self.outcomes, *partitions) or draws

    def columns(self, outcomes: Outcomes, draws: int | Redraws, curve: GlobalCurve | None = None) -> Tensor:
        """Confidence minus correctness, as observed (column 0) and in each redraw.

        `draws` is a number of independent redraws, or a null that is fitted to the graph. With `curve`,
        correctness is redrawn from it, and every column has its own refitted curve removed.
        """
        confidence = outcomes.confidence
        chance = confidence if curve is None else curve.accuracy
        if isinstance(draws, Redraws):
            count = draws.latent.shape[1]
            chunks = (part.numpy() for part in draws.hits(chance).split(16, dim=1))
        else:
            count = draws
            rng = generator(self.seed, 2)
            widths = (min(16, count - first) for first in range(0, count, 16))
            chunks = (rng.random((len(chance), width)) < chance[:, None] for width in widths)
        columns = np.empty((len(confidence), 1 + count), dtype=np.float32)
        columns[:, 0] = (outcomes.gap if curve is None else curve.residual)[self.order]
        for first, right in zip(range(1, 1 + count, 16), chunks, strict=True):
            gaps = confidence[:, None] - right
            columns[:, first : first + 16] = (gaps if curve is None else curve.remove(gaps))[self.order]
        return torch.from_numpy(columns).to(self.device)

    def smooth(self, columns: Tensor, gammas: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
        """Kernel means (γ, query, column) with each node in its own neighbourhood, and ESS (γ, query)."""
        means = columns.new_empty(len(gammas), len(self.queries), columns.shape[1])
        ess = columns.new_empty(means.shape[:2])
        for block in self.blocks(self.queries):
            for index, gamma in enumerate(gammas):
                weights = kernel_weights(block.distance, gamma)
                total = weights.sum(1)
                means[index, block.rows] = weights @ columns[block.members] / total[:, None]
                ess[index, block.rows] = _ess(weights, total)
        return means.cpu().numpy(), ess.cpu().numpy()

    def per_row(self, values: np.ndarray) -> Tensor:
        """The queries' values in the caller's order; NaN for the other rows."""
        result = np.full(len(self.order), np.nan)
        result[self.order[self.queries]] = values
        return self.outcomes.per_row(result)

    def sampling_error(self, values: np.ndarray) -> float:
        """The standard error that taking the mean over the queries alone adds."""
        left_out = 1 - len(self.queries) / len(self.order)
        return float(values.std(ddof=1, dtype=np.float64) * (left_out / len(values)) ** 0.5) if left_out else 0.0

    @property
    def most_ess(self) -> float:
        return float(self.sizes @ self.sizes / len(self.order))

    def bandwidth(self, gamma: float | None, ess: float | None) -> float:
        """`gamma` if given, else the one at which the queries' mean ESS is `ess` (by default 30)."""
        if gamma is not None:
            if ess is not None:
                raise InputError("pass gamma or ess, not both")
            return check_positive("gamma", gamma)
        target = 30.0 if ess is None else check_number("ess", ess, 1)
        if target > len(self.order):
            raise InputError(f"ess is {target:g}, but there are only {len(self.order)} nodes; lower ess, or pass gamma")
        stride = min(int(len(self.queries) * self.most_ess / PROBE_PAIRS), len(self.queries) // 64)
        probes = self.queries[:: max(1, stride)]
        kept = [block.distance for block in self.blocks(probes)]

        def mean_ess(log_gamma: float, blocks: Iterator[Tensor] | list[Tensor] = kept) -> float:
            kernels = (kernel_weights(block, math.exp(log_gamma)) for block in blocks)
            return float(torch.cat([_ess(weights, weights.sum(1)) for weights in kernels]).mean())

        scale = torch.stack([block.masked_fill(block >= FAR, 0).mean() for block in kept]).mean()
        low, high = (math.log(float(scale) or 1) + shift for shift in (-20, 10))
        least = mean_ess(low)
        most = mean_ess(high)

        def solve(aim: float) -> float:
            if not least < aim < most:
                return low if aim <= least else high
            return brentq(lambda log_gamma: math.log(mean_ess(log_gamma) / aim), low, high, xtol=1e-3)

        log_gamma = solve(target)
        if len(probes) < len(self.queries):  # one pass over all queries corrects the probes' error
            reached = mean_ess(log_gamma, (block.distance for block in self.blocks(self.queries)))
            log_gamma = solve(target * mean_ess(log_gamma) / reached)
        if not 0.99 * least <= target <= 1.01 * most:
            span = f"these nodes and bins allow {least:.3g} to {most:.3g}"
            warnings.warn(f"a mean ESS of {target:g} is out of reach: {span}", CalibrationWarning, stacklevel=3)
        return math.exp(log_gamma)
