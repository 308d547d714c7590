"""The size of the local error, with sampling noise and the global error taken out.

A residual r is confidence minus correctness, less the model's global curve. The statistic T is the mean,
over nodes, of a node's residual times the mean residual of the other nodes near it. A bias b that they
share adds b² to T. docs/local-calibration.md derives the interval, with the names used here.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import norm
from torch import Tensor

from ..core.arrays import TINY, ArrayLike
from ..core.errors import check_integer
from .dependence import Redraws
from .locality import FAR
from .neighbourhoods import Neighbourhoods, kernel_weights
from .nulls import NullTest
from .outcomes import GlobalCurve, Outcomes

Z = norm.ppf(0.975)


@dataclass(frozen=True)
class LocalBias:
    """The result of `local_bias`. Sizes are fractions.

    Attributes:
        mean_square: an estimate of the mean squared local bias, which may be negative.
        rms: its root, or 0.
        low, high: a 95 % interval for `rms`.
        gamma: the kernel's bandwidth.
        sampling_error: the standard error of `mean_square` that sampled queries add.
        test: the result of `lce_test(null="global")`.
        per_node: (N,) the mean residual around each node. Positive is over-confident; single values are noisy.
    """

    mean_square: float
    rms: float
    low: float
    high: float
    gamma: float
    sampling_error: float
    test: NullTest
    per_node: Tensor = field(repr=False)


class Weights(NamedTuple):
    """For a block of queries (`rows`), the weights of the nodes in their bin (`members`)."""

    rows: slice
    members: slice
    values: Tensor


def weights_of_others(near: Neighbourhoods, gamma: float) -> Iterator[Weights]:
    """Kernel weights that leave the query itself out and sum to 1."""
    for block in near.blocks(near.queries):
        if block.distance.shape[1] > 1:
            itself = block.own[:, None]
            distance = block.distance.scatter_(1, itself, 2 * FAR)
            distance -= distance.amin(1, keepdim=True)  # so that the nearest other node's weight cannot underflow
            weights = kernel_weights(distance, gamma).scatter_(1, itself, 0)
            yield Weights(block.rows, block.members, weights.div_(weights.sum(1, keepdim=True)))


def _variance_slope(columns: Tensor, pull: Tensor, queries: int, estimate: float, noise: float, graph: bool) -> float:
    """How fast T's variance grows with the true mean square θ, in Var(T) = noise + slope × θ.

    `pull` is queries × the derivative of T by each node's residual.
    """
    residual = columns[:, 0]
    # The delta method gives Var(T) + noise, because `pull` is itself made of noisy residuals.
    delta = float((residual * pull).double().square().sum()) / queries**2
    # The slope for a bias of one size everywhere, which is a lower limit where the bias is too faint to see.
    even = float(residual.square().mean()) * (1 / queries + 3 / len(columns))
    if graph:
        drawn = columns[:, 1:]
        independent = float(pull.square() @ drawn.var(1))
        inflation = max(1, float((pull @ drawn).var()) / max(independent, TINY))
        delta *= inflation
        even *= inflation
    seen = (delta - 2 * noise) / max(estimate, Z * noise**0.5, TINY)
    return max(even, seen)


def _interval(estimate: float, noise: float, slope: float) -> tuple[float, float]:
    """The two roots θ of (estimate - θ)² = Z² (noise + slope × θ).

    A negative estimate gets the width that 0 would get, which errs on the wide side.
    """
    shift = Z**2 * slope / 2
    half = Z * (noise + slope * (max(0, estimate) + shift / 2)) ** 0.5
    return estimate + shift - half, estimate + shift + half


def _root(mean_square: float) -> float:
    return float(max(0, mean_square) ** 0.5)


def estimate_bias(
    near: Neighbourhoods,
    gamma: float,
    blocks: Iterable[Weights],
    outcomes: Outcomes,
    draws: int | Redraws,
) -> LocalBias:
    """`local_bias` from its parts. `blocks` come from `weights_of_others`, and `draws` is as in `near.columns`."""
    columns = near.columns(outcomes, draws, GlobalCurve(outcomes))  # column 0 is observed, and the others redrawn
    own = columns[near.queries]
    around = torch.zeros_like(own)
    pull = columns.new_zeros(len(columns))
    for rows, members, weights in blocks:
        around[rows] = weights @ columns[members]
        pull[members] += own[rows, 0] @ weights  # a node moves T as the queries' neighbour...
    pull[near.queries] += around[:, 0]  # ...and as a query

    products = (own * around).cpu().numpy()
    statistic = products.mean(0, dtype=np.float64)
    graph = isinstance(draws, Redraws)
    test = NullTest.of(statistic[0], statistic[1:], smooth=graph)
    # The null's mean holds what correlated neighbours add to T, and the little that fitting the curve takes away.
    mean_square = test.observed - test.floor
    noise = float(statistic[1:].var())
    slope = _variance_slope(columns, pull, len(own), mean_square, noise, graph)
    low, high = _interval(mean_square, noise, slope)
    return LocalBias(
        mean_square=mean_square,
        rms=_root(mean_square),
        low=_root(low),
        high=_root(high),
        gamma=gamma,
        sampling_error=near.sampling_error(products[:, 0]),
        test=test,
        per_node=near.per_row(around[:, 0].cpu().numpy()),
    )


def local_bias(
    probs: ArrayLike,
    labels: ArrayLike,
    embedding: ArrayLike,
    gamma: float | None = None,
    bins: int = 15,
    *,
    ess: float | None = None,
    kernel: str = "gaussian",
    queries: int | None = None,
    draws: int = 199,
    seed: int = 0,
    device: str = "auto",
    edge_index: ArrayLike = None,
    nodes: ArrayLike = None,
) -> LocalBias:
    """How far neighbourhoods of the embedding are miscalibrated, beyond noise and beyond the global error.

    Args:
        probs, labels, embedding, gamma, bins, ess, kernel, queries: as in `lce`. The default is `ess=30`.
        draws: how often correctness is redrawn for the null.
        edge_index, nodes: the graph, as in `ece_test`. With it, errors that nodes share because they
            are linked are not counted as bias. Without it they are.

    Returns:
        A `LocalBias`, whose `rms` is the typical error of a neighbourhood.

    Below, half of the nodes are 15 points too sure and the other half 15 points too modest.

    >>> side = np.repeat([-1, 1], 500)
    >>> right = np.arange(1000) % 20 < np.where(side > 0, 12, 18)
    >>> bias = gu.local_bias([0.75] * 1000, right, side, gamma=0.1)
    >>> round(bias.rms, 2), bias.test.p_value
    (0.15, 0.005)
    """
    outcomes = Outcomes.of(probs, labels)
    near = Neighbourhoods(outcomes, embedding, bins, kernel, queries, seed, device)
    gamma = near.bandwidth(gamma, ess)
    null = near.null(check_integer("draws", draws, 2), edge_index, nodes)
    return estimate_bias(near, gamma, weights_of_others(near, gamma), outcomes, null)
