"""The null on a graph: every node is right with its own chance, and neighbours err together.

Node i is right when Φ(uᵢ) < its chance, where u is a mix of the `Fields`. Each uᵢ is standard normal,
so the mix changes no node's chance. It is fitted to the residuals. docs/statistics.md has the reasoning.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch
from scipy.optimize import lsq_linear, nnls
from scipy.special import ndtri
from scipy.stats import norm
from torch import Tensor

from ..core.sparse import Operator
from .fields import Fields
from .outcomes import GlobalCurve, Outcomes
from .trend import Trend, cells_of

LEAST_VARYING = 0.25  # the share of a field's variance that must outlast the trend, or it cannot be told from a bias
PROBES = 8  # columns that show what one field does to the pair products
PILOT = 48  # columns for the first, rough fit


def _mixed(fields: Fields, shares: np.ndarray) -> Tensor:
    """Column b takes `shares[b, k]` of its variance from field k, and the rest from white noise."""
    columns = len(shares)
    roots = torch.from_numpy(np.sqrt(np.c_[shares, np.maximum(0, 1 - shares.sum(1))])).float()
    latent = fields.white[:, :columns] * roots[:, -1]
    for place, field in enumerate(fields.smooth):
        if shares[:, place].any():
            latent.addcmul_(field[:, :columns], roots[:, place])
    return latent


def _nonnegative_fit(design: np.ndarray, target: np.ndarray) -> np.ndarray:
    try:
        return nnls(design, target, maxiter=500)[0]
    except RuntimeError:  # SciPy 1.13 can cycle where columns are alike
        return lsq_linear(design, target, bounds=(0, np.inf), method="bvls").x


def _solve(slopes: np.ndarray, targets: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """For each column of `targets`, the shares that come closest to it, in units of the noise among `drawn`."""
    scale = drawn.std(1) + 1e-3
    variances, axes = np.linalg.eigh(np.cov(drawn / scale[:, None]))
    whiten = (axes / np.sqrt(np.maximum(variances, 1e-4))).T / scale
    # No share is negative. One more unknown is white noise's share, and a heavy last row makes all sum to 1.
    design = np.c_[whiten @ slopes, np.zeros(len(slopes))]
    heavy = 1e3 * (1 + np.abs(design).max())
    design = np.vstack([design, np.full(design.shape[1], heavy)])
    shares = np.array([_nonnegative_fit(design, np.append(target, heavy)) for target in (whiten @ targets).T])
    return shares[:, :-1] / shares.sum(1, keepdims=True)


def fit_shares(
    fields: Fields,
    trend: Trend,
    observed: np.ndarray,
    respond: Callable[[Tensor], Tensor],
    slope: Tensor,
    gain: Callable[[Tensor], float] = lambda residuals: 1,
) -> np.ndarray:
    """Each field's share of u, such that a draw's residuals have the observed pair products.

    Every draw gets shares of its own, so the draws also carry the uncertainty of the fit.

    Args:
        observed: (9, fits) pair products. Several fits share the work, and should be of similar size.
        respond: from u to the residuals that it would cause.
        slope: (nodes, 1) how much a residual moves with u, on average.
        gain: what to multiply the fitted shares by, given the residuals of a rough fit's draws.

    Returns:
        Shares of shape (fits, draws, fields).
    """
    count = len(fields.smooth)
    probes = slope * torch.cat([field[:, :PROBES] for field in fields.smooth], dim=1)
    left = trend.remove(probes)
    before, after = (values.square().sum(0).view(count, PROBES).sum(1).numpy() for values in (probes, left))
    # What a unit of each share adds to each pair product.
    slopes = fields.pair_products(left).reshape(-1, count, PROBES).mean(2)
    usable = after > LEAST_VARYING * before

    def residuals(shares: np.ndarray, columns: int) -> Tensor:
        return trend.remove(respond(_mixed(fields, np.tile(shares, (columns, 1)))))

    # Two Newton steps: from independence to one rough mix, and from there to a mix for each draw.
    rough = np.zeros(count)
    drawn = fields.pair_products(residuals(rough, PILOT))
    rough[usable] = _solve(slopes[:, usable], (observed.mean(1) - drawn.mean(1))[:, None], drawn)[0]
    left = residuals(rough, fields.draws)
    drawn = fields.pair_products(left)
    weakened = slopes[:, usable] / gain(left[:, :PILOT])
    shares = np.zeros((observed.shape[1], fields.draws, count))
    for fit, target in zip(shares, observed.T, strict=True):
        fit[:, usable] = _solve(weakened, (target + slopes @ rough)[:, None] - drawn, drawn)
    return shares


def _column(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values).float()[:, None]


def _hits(latent: Tensor, chance: np.ndarray) -> Tensor:
    return torch.lt(latent, _column(ndtri(chance)), out=torch.empty_like(latent))


def _hidden_by_rivals(edges: sp.coo_array, probs: Tensor, slope: Tensor, residual: Tensor, drawn: Tensor) -> float:
    """How much stronger the correlation is where both ends of an edge have the same top two classes; from 1 to 2.

    Only what exceeds the same ratio among the `drawn` residuals by a standard deviation counts.
    """
    top = probs.topk(2).indices.numpy()
    alike = (top[edges.row] == top[edges.col]).all(1)
    columns = torch.cat([slope, residual, drawn], dim=1).numpy()
    correlations = []
    for weights in (edges.data * alike, edges.data):
        sums = (columns * (sp.csr_array((weights, edges.coords), edges.shape) @ columns)).sum(0, dtype=np.float64)
        # The slopes' product is what equal u would give. The 0.02 gives two tiny correlations a ratio near 1.
        correlations.append(np.maximum(0, sums[1:] / max(sums[0], 1e-9)) + 0.02)
    ratios = correlations[0] / correlations[1]
    return float(np.clip(ratios[0] / (ratios[1:].mean() + ratios[1:].std()), 1, 2))


@dataclass(frozen=True)
class Redraws:
    """Worlds in which errors are as correlated as the observed ones. `latent` is u, of shape (nodes, draws)."""

    latent: Tensor

    @classmethod
    def fit(cls, fields: Fields, trend: Trend, outcomes: Outcomes) -> "Redraws":
        """The null for these outcomes.

        Neighbours may share their label rather than their luck. Where their predictions differ, one is then
        right when the other is wrong, which hides correlation. With two classes, the label's own residual
        shows all of it, so the stronger of the two views counts. With more, `_hidden_by_rivals` makes up for it.
        """
        chance = GlobalCurve(outcomes).accuracy
        slope = _column(norm.pdf(ndtri(chance)))
        residual = trend.remove(_column(outcomes.gap))
        observed = fields.pair_products(residual)[:, 0]
        binary = outcomes.probs.shape[1] == 2
        if binary:
            by_label = fields.pair_products(residual * _column(2 * outcomes.predicted - 1))[:, 0]
            if by_label[:2].sum() > observed[:2].sum():
                observed = by_label

        def respond(latent: Tensor) -> Tensor:
            return _hits(latent, chance).sub_(_column(chance))

        def gain(drawn: Tensor) -> float:
            return 1 if binary else _hidden_by_rivals(fields.edges, outcomes.probs, slope, residual, drawn)

        return cls(_mixed(fields, fit_shares(fields, trend, observed[:, None], respond, slope, gain)[0]))

    def hits(self, chance: np.ndarray) -> Tensor:
        """(nodes, draws) zeros and ones. Node i gets a one with probability `chance[i]`."""
        return _hits(self.latent, chance)

    def counts(self, cells: sp.csr_array, chance: np.ndarray) -> np.ndarray:
        """(cells, draws): the number of ones in each cell."""
        return Operator(cells).times(self.hits(chance)).double().numpy()

    def inflation(self, cells: sp.csr_array, chance: np.ndarray) -> np.ndarray:
        """For each cell, the variance of its count over that for independent nodes; at least 1."""
        independent = cells @ (chance * (1 - chance))
        return np.maximum(1, self.counts(cells, chance).var(1, ddof=1) / np.maximum(independent, 0.1))


def redraws_of(fields: Fields | None, outcomes: Outcomes, *partitions: np.ndarray) -> Redraws | None:
    """The fitted null, with a trend over the predicted classes and `partitions`. None without edges."""
    if fields is None:
        return None
    return Redraws.fit(fields, Trend(outcomes, cells_of(outcomes.predicted, *partitions)), outcomes)
