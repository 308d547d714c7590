"""The size of the local error, with sampling noise and the global error taken out."""

from dataclasses import dataclass, field

import numpy as np
import torch
from scipy.stats import norm
from torch import Tensor

from ..arrays import TINY, ArrayLike
from ..errors import check_integer
from .locality import FAR
from .neighbourhoods import Neighbourhoods, kernel_weights
from .nulls import NullTest
from .outcomes import GlobalCurve, Outcomes

Z = norm.ppf(0.975)


@dataclass(frozen=True)
class LocalBias:
    """`mean_square` estimates the mean squared local bias and may be negative. `rms` is its root, or 0.

    `low` to `high` is a 95 % interval for `rms`. `per_node` is the mean residual around each node:
    positive is over-confident, and single values are noisy. `test` is `lce_test(null="global")`.
    `sampling_error` is the standard error of `mean_square` that sampled queries add.
    """

    mean_square: float
    rms: float
    low: float
    high: float
    gamma: float
    sampling_error: float
    test: NullTest
    per_node: Tensor = field(repr=False)


def _interval(estimate: float, noise: float, slope: float) -> tuple[float, float]:
    """Every true value θ within Z standard errors of `estimate`, whose variance is `noise + slope * θ`.

    A negative estimate gets the width that 0 would get, which errs on the wide side.
    """
    shift = Z**2 * slope / 2
    half = Z * (noise + slope * (max(0, estimate) + shift / 2)) ** 0.5
    return estimate + shift - half, estimate + shift + half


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
) -> LocalBias:
    """The mean, over nodes, of a node's residual times the mean residual of the *other* nodes near it.

    Residuals are what a spline of correctness on confidence leaves. Independent noise cancels in
    the product, and shared bias squares. Arguments are those of `lce`; the default is `ess=30`.
    """
    outcomes = Outcomes.of(probs, labels)
    near = Neighbourhoods(outcomes, embedding, bins, kernel, queries, seed, device)
    gamma = near.bandwidth(gamma, ess)
    columns = near.columns(check_integer("draws", draws, 2), GlobalCurve(outcomes))
    own = columns[near.queries]
    around, pull = torch.zeros_like(own), columns.new_zeros(len(columns))
    for block in near.blocks(near.queries):
        if block.distance.shape[1] > 1:
            others = block.distance.scatter_(1, block.own[:, None], 2 * FAR)
            weights = kernel_weights(others - others.amin(1, keepdim=True), gamma).scatter_(1, block.own[:, None], 0)
            weights /= weights.sum(1, keepdim=True)
            around[block.rows] = weights @ columns[block.members]
            pull[block.members] += own[block.rows, 0] @ weights
    products = (own * around).cpu().numpy()
    statistic = products.mean(0, dtype=np.float64)
    test = NullTest.of(statistic[0], statistic[1:])
    mean_square = test.observed - test.floor  # fitting the spline pulls the product slightly below zero

    # The statistic is a quadratic form in the residuals. Its plug-in variance counts the noise twice.
    pull[near.queries] += around[:, 0]
    plug_in, noise = float((columns[:, 0] * pull).double().square().sum()) / len(own) ** 2, statistic[1:].var()
    # What a bias adds to the variance: as seen, but no less than a bias spread evenly over the nodes would add.
    even = float(columns[:, 0].square().mean()) * (1 / len(own) + 3 / len(columns))
    seen = (plug_in - 2 * noise) / max(mean_square, Z * noise**0.5, TINY)
    rms, low, high = (float(max(0, x) ** 0.5) for x in (mean_square, *_interval(mean_square, noise, max(even, seen))))
    per_node = near.per_row(around[:, 0].cpu().numpy())
    return LocalBias(mean_square, rms, low, high, gamma, near.sampling_error(products[:, 0]), test, per_node)
