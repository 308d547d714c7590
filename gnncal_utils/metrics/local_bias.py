"""How large is the local error, once sampling noise and the global error are taken out?

LCE takes absolute values, so noise raises it. A product of two different nodes' residuals has no such floor:

    T = mean over the queries i of r_i Σ_j w_ij r_j,

where

    r_i    is node i's residual: confidence minus correctness, less the model's global curve (outcomes.py);
    w_ij   are weights on the other nodes j around i, which sum to 1.

The nodes j are the nearest to i in the embedding (neighbourhoods.py), so they are the same after any calibrator. Their
plain mean would miss a place that is too sure at high confidences and too modest at low ones. So we fit a line through
their residuals against their confidences c_j, and read it at c_i. That reading is Σ_j w_ij r_j, with

    w_ij = k_ij (1 + (c_i - m_i)(c_j - m_i) / (v_i + 1 / bins²)),

where k_ij are the kernel weights, scaled to sum to 1, and m_i and v_i are the mean and variance of the c_j under them.
The term 1 / bins² flattens the line where the confidences lie closer together than a bin is wide.

A bias b that nearby nodes share adds b² to T, and independent noise adds nothing on average. So T minus its mean
under the null estimates θ, the mean squared local bias. Its interval rests on

    Var(T) = noise + slope × θ,

where noise is T's variance under the null. docs/methods/local-calibration.md derives it, with the names used here.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ..core.arrays import TINY, ArrayLike
from ..core.errors import check_choice, check_integer
from .graph_null import GraphNull
from .neighbourhoods import NearestNeighbours, Neighbourhoods, Null, weights_summing_to_one
from .outcomes import Outcomes
from .significance import NullTest, Z

METHODS = ("fixed", "binned")


@dataclass(frozen=True)
class LocalBias:
    """The result of `local_bias`. Sizes are fractions.

    Attributes:
        mean_square: an estimate of the mean squared local bias, which may be negative.
        rms: its root, or 0: the typical error of a neighbourhood.
        low, high: a 95 % interval for `rms`.
        gamma: the kernel's bandwidth. It is that of `lce` at the same `ess` only with `method="binned"`.
        sampling_error: the standard error of `mean_square` that sampled queries add.
        test: the result of `lce_test(null="global")`.
        per_node: (N,) the residual that each node's neighbours foretell. Positive is over-confident; each is noisy.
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
    method: str = "fixed",
) -> LocalBias:
    """How far neighbourhoods of the embedding are miscalibrated, beyond noise and beyond the global error.

    Args:
        probs: (N, K) probabilities, or (N,) probabilities of class 1.
        labels: (N,) classes from 0. A node whose label is -1 or NaN is skipped.
        embedding: (N, D) vectors h, or a `GraphLocality`.
        gamma: the kernel's bandwidth. By default it is chosen by `ess`.
        bins: confidences count as alike within 1 / `bins`; by default 15.
        ess: in place of `gamma`, about how many nodes a neighbourhood is worth; by default 30.
        kernel: `gaussian` (the default) is exp(-‖h - h'‖² / γ); `laplacian` is exp(-‖h - h'‖₁ / (D γ)).
        queries: compute only so many sampled nodes; by default all. The others still count as neighbours.
        draws: how often correctness is redrawn; by default 199. The null on a graph has 59 to 199 draws.
        seed: of the sampled queries and the redraws; by default 0.
        device: `cpu`, `cuda` or `cuda:N`. The default, `auto`, takes a GPU if there is one.
        edge_index: (2, E) edges of the whole graph. By default the luck that linked nodes share counts as bias.
        nodes: the rows' nodes in that graph, as numbers or a mask such as `pred.mask()`. By default row i is node i.
        method: `fixed` (the default) takes each node's 1.5 × `ess` nearest neighbours, whatever their confidence.
            `binned` takes the nodes of its confidence bin, as `lce` does, and jumps when confidences change a little.

    Below, half of the nodes are 15 points too sure and the other half 15 points too modest.

    >>> side = np.repeat([-1, 1], 500)
    >>> right = np.arange(1000) % 20 < np.where(side > 0, 12, 18)
    >>> bias = gu.local_bias([0.75] * 1000, right, side, gamma=0.1)
    >>> round(bias.rms, 2), bias.test.p_value
    (0.15, 0.005)
    """
    check_choice("method", method, METHODS)
    check_integer("bins", bins, 1)
    outcomes = Outcomes(probs, labels)
    weights: Iterable[Weights]
    if method == "fixed":
        near = Neighbourhoods(outcomes, embedding, 1, kernel, queries, seed, device)
        nearest = NearestNeighbours(near, gamma, ess)
        gamma = nearest.gamma
        weights = [line_weights(nearest, outcomes.confidence, near.queries, bins)]
    else:
        near = Neighbourhoods(outcomes, embedding, bins, kernel, queries, seed, device)
        gamma = near.bandwidth(gamma, ess)
        weights = binned_weights(near, gamma)
    null = near.null(check_integer("draws", draws, 2), edge_index, nodes)
    return estimate_bias(near, gamma, weights, outcomes, null)


class Weights(NamedTuple):
    """A block of the matrix w: what some `queries` give to some `members` of the scored nodes."""

    values: np.ndarray | sp.csr_array
    queries: slice = slice(None)
    members: slice = slice(None)


def line_weights(nearest: NearestNeighbours, confidence: np.ndarray, queries: np.ndarray, bins: int) -> Weights:
    """All of w, by the formula at the head of this file."""
    kernel = nearest.weights  # k_ij
    theirs = confidence[nearest.nodes]  # c_j
    own = confidence[queries, None]  # c_i
    mean = np.average(theirs, axis=1, weights=kernel, keepdims=True)
    variance = np.average((theirs - mean) ** 2, axis=1, weights=kernel, keepdims=True)
    weights = kernel * (1 + (own - mean) * (theirs - mean) / (variance + 1 / bins**2))

    rows = np.repeat(np.arange(len(queries)), weights.shape[1])
    shape = (len(queries), len(confidence))
    return Weights(sp.csr_array((weights.ravel(), (rows, nearest.nodes.ravel())), shape, dtype=np.float32))


def binned_weights(near: Neighbourhoods, gamma: float) -> Iterator[Weights]:
    """The w of the method `binned`: kernel weights on the others in a node's bin. If it is alone there, it has none."""
    for block in near.blocks(near.queries):
        if block.values.shape[1] > 1:
            distance = block.values.scatter_(1, block.own[:, None], torch.inf)
            yield Weights(weights_summing_to_one(distance, gamma).cpu().numpy(), block.queries, block.members)


def estimate_bias(
    near: Neighbourhoods, gamma: float, weights: Iterable[Weights], outcomes: Outcomes, null: Null
) -> LocalBias:
    """`local_bias` from its parts. A simulation keeps the `weights`, which see no label, for many `outcomes`."""
    residuals = near.gaps(outcomes, null, outcomes.curve)  # column 0 is observed, and the others are redrawn
    own = residuals[near.queries]  # r_i
    around = np.zeros_like(own)  # Σ_j w_ij r_j
    gradient = np.zeros(len(residuals), dtype=np.float32)  # of the sum in T, by each node's observed residual
    for block in weights:
        around[block.queries] = block.values @ residuals[block.members]
        gradient[block.members] += own[block.queries, 0] @ block.values  # a node moves T as the queries' neighbour...
    gradient[near.queries] += around[:, 0]  # ...and as a query

    products = own * around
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
        per_node=near.per_row(around[:, 0]),
    )


def _variance_slope(
    residuals: np.ndarray, gradient: np.ndarray, queries: int, estimate: float, noise: float, null: Null
) -> float:
    """How fast T's variance grows with θ, of which we have an `estimate`."""
    observed, drawn = residuals[:, 0], residuals[:, 1:]
    inflation = 1.0
    if isinstance(null, GraphNull):  # the variance of gradient · r, over that for independent nodes
        independent = float(gradient**2 @ drawn.var(1, ddof=1))
        inflation = max(1, float((gradient @ drawn).var(ddof=1)) / max(independent, TINY))
    # The delta method gives Var(T) + noise, because the gradient is itself made of noisy residuals.
    delta = float(np.square(observed * gradient).sum(dtype=np.float64)) / queries**2 * inflation
    estimated = (delta - 2 * noise) / max(estimate, Z * noise**0.5, TINY)
    # A bias may be too faint for that. So the slope is at least that of a bias of one size everywhere.
    of_even_bias = float(np.square(observed).mean()) * (1 / queries + 3 / len(observed)) * inflation
    return max(of_even_bias, estimated)


def _root(mean_square: float) -> float:
    return float(max(0, mean_square) ** 0.5)
