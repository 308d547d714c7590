"""The null on a graph: every node is right with its own chance, and neighbours err together.

Node i is right when Φ(uᵢ) < its chance, where u is a mix of the `Fields`. Each uᵢ is standard normal,
so the mix changes no node's chance. It is fitted to the residuals. docs/statistics.md has the reasoning.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch
from scipy.optimize import nnls
from scipy.special import ndtri
from scipy.stats import norm
from torch import Tensor

from ..sparse import Operator
from .fields import Fields
from .outcomes import GlobalCurve, Outcomes

MOST_CELLS = 200
LEAST_VARYING = 0.25  # the share of a field's variance that must outlast the trend, or it cannot be told from a bias
PROBES = 8  # columns that show what one field does to the walk products
PILOT = 32  # columns for the first, rough fit


def cells_of(*partitions: np.ndarray) -> sp.csr_array:
    """A 0/1 matrix (cells, nodes). Each partition numbers its cells from 0, and gives -1 to a node in none."""
    blocks = []
    for codes in partitions:
        inside = np.flatnonzero(codes >= 0)
        shape = (codes.max(initial=-1) + 1, len(codes))
        blocks.append(sp.csr_array((np.ones(len(inside), dtype=np.float32), (codes[inside], inside)), shape))
    return sp.vstack(blocks, format="csr")


class Trend:
    """What a bias could look like: a smooth function of confidence, plus a shift in each cell.

    It is taken out before the correlation is measured. Otherwise a region that is over-confident
    throughout would pass for neighbours that err together, and excuse itself.
    """

    def __init__(self, outcomes: Outcomes, cells: sp.csr_array) -> None:
        sizes = np.diff(cells.indptr)
        largest = np.argsort(-sizes, kind="stable")[: min(MOST_CELLS, cells.shape[1] // 10)]
        cells = cells[largest[sizes[largest] >= 10]].astype(np.float64)
        # A cell's shift may be the same at every confidence, or fade toward 1 as a shift of the logits does.
        fading = cells @ sp.diags_array(4 * outcomes.confidence * (1 - outcomes.confidence))
        spline = sp.csr_array(GlobalCurve(outcomes).basis.T * len(outcomes.confidence) ** 0.5)
        design = sp.vstack([spline, cells, fading], format="csr")
        self._inverse = torch.from_numpy(np.linalg.pinv((design @ design.T).toarray(), 1e-6, hermitian=True))
        self._sums = Operator(design)
        self._spread = Operator(design.T.tocsr())

    def remove(self, columns: Tensor) -> Tensor:
        """The least-squares residuals of (nodes, columns) values."""
        weights = self._inverse @ self._sums.times(columns).double()
        return columns - self._spread.times(weights.float())


def _mixed(white: Tensor, smooth: list[Tensor], shares: np.ndarray) -> Tensor:
    """Column b takes `shares[b, k]` of its variance from field k, and the rest from white noise."""
    columns = len(shares)
    roots = torch.from_numpy(np.sqrt(np.c_[shares, np.maximum(0, 1 - shares.sum(1))])).float()
    latent = white[:, :columns] * roots[:, -1]
    for place, field in enumerate(smooth):
        if shares[:, place].any():
            latent.addcmul_(field[:, :columns], roots[:, place])
    return latent


def _solve(slopes: np.ndarray, targets: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """For each column of `targets`, the shares that come closest to it, in units of the noise among `drawn`."""
    variances, axes = np.linalg.eigh(np.cov(drawn))
    whiten = (axes / np.sqrt(np.maximum(variances, 1e-5 * variances[-1] + 1e-12))).T
    design = whiten @ slopes
    shares = np.array([nnls(design, target, maxiter=200)[0] for target in (whiten @ targets).T])
    return shares / np.maximum(1, shares.sum(1, keepdims=True))


def fit_latent(
    fields: Fields, trend: Trend, observed: np.ndarray, respond: Callable[[Tensor], Tensor], slope: Tensor
) -> Tensor:
    """Standard normal draws u (nodes, draws), each mixed so that its residuals have the `observed` walk products.

    Every draw gets shares of its own, so the draws also carry the uncertainty of the fit.

    Args:
        respond: from u to the residuals that it would cause.
        slope: (nodes, 1) how much a residual moves with u, on average.
    """
    smooth = []
    effects = []
    for field in fields.smooth:
        probes = slope * field[:, :PROBES]
        left = trend.remove(probes)
        if left.square().sum() > LEAST_VARYING * probes.square().sum():
            smooth.append(field)
            effects.append(fields.walk_products(left).mean(1))
    if not smooth:
        return fields.white
    slopes = np.stack(effects, axis=1)  # what a unit of each share adds to each walk product

    def products(shares: np.ndarray, columns: int) -> np.ndarray:
        latent = _mixed(fields.white, smooth, np.tile(shares, (columns, 1)))
        return fields.walk_products(trend.remove(respond(latent)))

    # Two Newton steps: from independence to one rough mix, and from there to a mix for each draw.
    drawn = products(np.zeros(len(smooth)), PILOT)
    rough = _solve(slopes, (observed - drawn.mean(1))[:, None], drawn)[0]
    drawn = products(rough, fields.draws)
    shares = _solve(slopes, (observed + slopes @ rough)[:, None] - drawn, drawn)
    return _mixed(fields.white, smooth, shares)


def _column(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values).float()[:, None]


def _hits(latent: Tensor, chance: np.ndarray) -> Tensor:
    return torch.lt(latent, _column(ndtri(chance)), out=torch.empty_like(latent))


@dataclass(frozen=True)
class Redraws:
    """Worlds in which errors are as correlated as the observed ones. `latent` is u, of shape (nodes, draws)."""

    latent: Tensor

    @classmethod
    def fit(cls, fields: Fields, trend: Trend, outcomes: Outcomes) -> "Redraws":
        residual = trend.remove(_column(outcomes.gap))
        observed = fields.walk_products(residual)[:, 0]
        if outcomes.classes == 2:
            # Neighbours may share their label rather than their luck. If their predictions differ, one is
            # then right when the other is wrong, and the products cancel. The stronger view counts.
            by_label = fields.walk_products(residual * _column(2 * outcomes.predicted - 1))[:, 0]
            if by_label[:2].sum() > observed[:2].sum():
                observed = by_label
        chance = GlobalCurve(outcomes).accuracy

        def respond(latent: Tensor) -> Tensor:
            return _hits(latent, chance).sub_(_column(chance))

        return cls(fit_latent(fields, trend, observed, respond, _column(norm.pdf(ndtri(chance)))))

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
