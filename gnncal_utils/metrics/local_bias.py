"""How large is the local error, once sampling noise and the global error are taken out?

LCE takes absolute values, so noise raises it. A product of two different nodes' residuals has no such floor:

    T = mean over the queries i of r_i Σ_j w_ij r_j,

where

    r_i    is node i's residual: confidence minus correctness, less the model's global curve;
    w_ij   are the kernel weights of the other nodes j around i, scaled to sum to 1 (neighbourhoods.py).

A bias b that nearby nodes share adds b² to T, and independent noise adds nothing on average. So T minus its mean
under the null estimates θ, the mean squared local bias. Its interval rests on

    Var(T) = noise + slope × θ,

where noise is T's variance under the null. docs/methods/local-calibration.md derives it, with the names used here.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ..core.arrays import TINY, ArrayLike
from ..core.errors import check_integer
from .graph_null import GraphNull
from .neighbourhoods import FAR, Neighbourhoods, Null, PairBlock, kernel_weights
from .outcomes import Outcomes
from .significance import NullTest, Z


@dataclass(frozen=True)
class LocalBias:
    """The result of `local_bias`. Sizes are fractions.

    Attributes:
        mean_square: an estimate of the mean squared local bias, which may be negative.
        rms: its root, or 0: the typical error of a neighbourhood.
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
        probs: (N, K) probabilities, or (N,) probabilities of class 1.
        labels: (N,) classes from 0. A node whose label is -1 or NaN is skipped.
        embedding: (N, D) vectors h, or a `GraphLocality`.
        gamma: the kernel's bandwidth. By default it is chosen by `ess`.
        bins: how many confidence bins; by default 15.
        ess: in place of `gamma`, the mean effective sample size (Σk)² / Σk² of a neighbourhood; by default 30.
        kernel: `gaussian` (the default) is exp(-‖h - h'‖² / γ); `laplacian` is exp(-‖h - h'‖₁ / (D γ)).
        queries: compute only so many sampled nodes; by default all. The others still count as neighbours.
        draws: how often correctness is redrawn; by default 199. The null on a graph has 59 to 199 draws.
        seed: of the sampled queries and the redraws; by default 0.
        device: `cpu`, `cuda` or `cuda:N`. The default, `auto`, takes a GPU if there is one.
        edge_index: (2, E) edges of the whole graph. By default the luck that linked nodes share counts as bias.
        nodes: the rows' nodes in that graph, as numbers or a mask such as `pred.mask()`. By default row i is node i.

    Below, half of the nodes are 15 points too sure and the other half 15 points too modest.

    >>> side = np.repeat([-1, 1], 500)
    >>> right = np.arange(1000) % 20 < np.where(side > 0, 12, 18)
    >>> bias = gu.local_bias([0.75] * 1000, right, side, gamma=0.1)
    >>> round(bias.rms, 2), bias.test.p_value
    (0.15, 0.005)
    """
    near = Neighbourhoods(Outcomes(probs, labels), embedding, bins, kernel, queries, seed, device)
    gamma = near.bandwidth(gamma, ess)
    null = near.null(check_integer("draws", draws, 2), edge_index, nodes)
    return estimate_bias(near, gamma, near.outcomes, null)


def weights_of_others(near: Neighbourhoods, gamma: float) -> Iterator[PairBlock]:
    """The weights w, which leave the query itself out and sum to 1. A node that is alone in its bin gets none."""
    for block in near.blocks(near.queries):
        if block.values.shape[1] > 1:
            itself = block.own[:, None]
            distance = block.values.scatter_(1, itself, 2 * FAR)
            distance -= distance.amin(1, keepdim=True)  # so that the nearest other node's weight cannot underflow
            weights = kernel_weights(distance, gamma).scatter_(1, itself, 0)
            yield block._replace(values=weights.div_(weights.sum(1, keepdim=True)))


def estimate_bias(
    near: Neighbourhoods, gamma: float, outcomes: Outcomes, null: Null, weights: list[PairBlock] | None = None
) -> LocalBias:
    """`local_bias` from its parts. `weights` are the `weights_of_others`, if the caller has kept them."""
    residuals = near.gaps(outcomes, null, outcomes.curve)  # column 0 is observed, and the others are redrawn
    own = residuals[near.queries]  # r_i
    around = torch.zeros_like(own)  # Σ_j w_ij r_j
    gradient = residuals.new_zeros(len(residuals))  # of the sum in T, by each node's observed residual
    for block in weights or weights_of_others(near, gamma):
        around[block.queries] = block.values @ residuals[block.members]
        gradient[block.members] += own[block.queries, 0] @ block.values  # a node moves T as the queries' neighbour...
    gradient[near.queries] += around[:, 0]  # ...and as a query

    products = (own * around).cpu().numpy()
    statistic = products.mean(0, dtype=np.float64)
    test = NullTest.of(statistic[0], statistic[1:], fit_tail=isinstance(null, GraphNull))
    # The floor holds what correlated neighbours add to T, and the little that fitting the curve takes away.
    mean_square = test.observed - test.floor
    noise = float(statistic[1:].var())
    slope = _variance_slope(residuals, gradient, len(own), mean_square, noise, null)
    # The ends are the two roots θ of (mean_square - θ)² = Z² (noise + slope × θ). Below 0, the width stays that of 0.
    shift = Z**2 * slope / 2
    half = Z * (noise + slope * (max(0, mean_square) + shift / 2)) ** 0.5
    return LocalBias(
        mean_square=mean_square,
        rms=_root(mean_square),
        low=_root(mean_square + shift - half),
        high=_root(mean_square + shift + half),
        gamma=gamma,
        sampling_error=near.sampling_error(products[:, 0]),
        test=test,
        per_node=near.per_row(around[:, 0].cpu().numpy()),
    )


def _variance_slope(
    residuals: Tensor, gradient: Tensor, queries: int, estimate: float, noise: float, null: Null
) -> float:
    """How fast T's variance grows with θ, of which we have an `estimate`."""
    observed, drawn = residuals[:, 0], residuals[:, 1:]
    inflation = 1.0
    if isinstance(null, GraphNull):  # the variance of gradient · r, over that for independent nodes
        independent = float(gradient.square() @ drawn.var(1))
        inflation = max(1, float((gradient @ drawn).var()) / max(independent, TINY))
    # The delta method gives Var(T) + noise, because the gradient is itself made of noisy residuals.
    delta = float((observed * gradient).double().square().sum()) / queries**2 * inflation
    estimated = (delta - 2 * noise) / max(estimate, Z * noise**0.5, TINY)
    # A bias may be too faint for that. So the slope is at least that of a bias of one size everywhere.
    of_even_bias = float(observed.square().mean()) * (1 / queries + 3 / len(observed)) * inflation
    return max(of_even_bias, estimated)


def _root(mean_square: float) -> float:
    return float(max(0, mean_square) ** 0.5)
