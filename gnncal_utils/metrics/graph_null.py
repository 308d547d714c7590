"""What would chance alone give, when linked nodes are often right or wrong together?

A test that takes such nodes to be independent sees more evidence than there is, and faults calibrated models. So on
a graph the null is a Gaussian copula: in each draw, node i is right if Φ(u_i) < c_i, with

    u = √s₀ · white noise + √s₁ · field 1 + ... + √s₆ · field 6,

where

    c_i     is the node's chance of being right; for a calibrated model, its confidence;
    Φ       is the normal distribution function;
    field   is noise that has spread over the graph, so that nearby nodes have similar values (fields.py);
    s       are the shares of u's variance, which sum to 1.

Each u_i is standard normal, so the shares change no node's chance. They only say how errors go together, and are
fitted so that the draws' residuals are as correlated as the observed ones. docs/methods/statistics.md has the reasons.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch
from scipy.optimize import lsq_linear, nnls
from scipy.special import ndtri
from scipy.stats import norm
from torch import Tensor

from ..core.graph import degrees
from ..core.numerics import generator
from ..core.predictions import Predictions, graph_of
from ..core.sparse import Operator
from .fields import RandomFields, mean_correlation
from .outcomes import Outcomes, scored_nodes
from .significance import cells_of

MOST_CELLS = 200  # in a trend
LEAST_VARYING = 0.25  # the share of a field's variance that must outlast the trend, or it cannot be told from a bias
PROBE_DRAWS = 8  # they show what one field does to the pair products
PILOT_DRAWS = 48  # for the first, rough fit
BATCH = 16  # draws that `batches` gives at a time


def edge_correlation(pred: Predictions, *, part: str = "test") -> float | None:
    """How much do linked nodes err together? Pearson's correlation between the residuals at the two ends of an edge.

    A residual is confidence minus correctness, less the model's global error. Erring together is no miscalibration,
    but it makes every test less sure. Rows that are pairs count as linked if they share a node.

    Args:
        pred: `Predictions` with labels and edges.
        part: the nodes to score: `test` (the default), `val`, `calib` or `train`. Only edges among them count.

    Returns:
        A number from -1 to 1; None if no edge joins two scored nodes, or their residuals do not vary.

    >>> pred = gu.Predictions(probs=[0.6] * 4, labels=[1, 1, 0, 0], edge_index=[[0, 2], [1, 3]])
    >>> round(edge_correlation(pred), 2)
    1.0
    """
    return correlation_of(pred, *scored_nodes(pred, part))


def correlation_of(pred: Predictions, rows: np.ndarray, outcomes: Outcomes) -> float | None:
    """`edge_correlation`, for the `outcomes` of these `rows`."""
    matrix = graph_of(pred, "edge_correlation")[rows][:, rows] if pred.links is None else pred.links.ends(rows)

    def sum_over_linked(values: np.ndarray) -> np.ndarray:
        if pred.links is None:
            return matrix @ values
        return matrix @ (matrix.T @ values) - degrees(matrix) * values  # to a pair's ends and back, but not to itself

    counts = sum_over_linked(np.ones(len(rows)))  # a row counts once for every row that it is linked to
    if not counts.any():
        return None
    residual = outcomes.curve.residual - np.average(outcomes.curve.residual, weights=counts)
    variance = counts @ residual**2
    return float(residual @ sum_over_linked(residual) / variance) if variance > 1e-12 else None


@dataclass(frozen=True)
class IndependentNull:
    """Simulations in which each node errs on its own. It stands in for a `GraphNull` where no edges are known."""

    draws: int
    seed: int

    def batches(self, chance: np.ndarray) -> Iterator[np.ndarray]:
        """Whether each node is right, as (nodes, a few draws) at a time. Node i is with probability `chance[i]`."""
        rng = generator(self.seed, 2)
        for first in range(0, self.draws, BATCH):
            yield rng.random((len(chance), min(BATCH, self.draws - first))) < chance[:, None]


class GraphNull:
    """Simulations whose errors are as correlated as the observed ones. `latent` is u, of shape (nodes, draws)."""

    def __init__(self, fields: RandomFields, trend: "Trend", outcomes: Outcomes) -> None:
        chance = outcomes.curve.accuracy
        sensitivity = _column(norm.pdf(ndtri(chance)))
        residual = trend.remove(_column(outcomes.gap))
        observed = fields.pair_products(residual)
        # Neighbours may share their label and not their luck, which hides correlation where their predictions differ.
        # With two classes, the label's own residual shows all of it. With more, `boost` makes up for it.
        binary = outcomes.probs.shape[1] == 2
        if binary:
            sign = _column(2 * outcomes.predicted - 1)
            by_label = fields.pair_products(residual * sign)
            if by_label[:2].sum() > observed[:2].sum():  # along walks of one and two steps
                observed = by_label

        def errors_of(latent: Tensor) -> Tensor:
            return _is_right(latent, chance).sub_(_column(chance))

        def boost(drawn: Tensor) -> float:
            return 1 if binary else _hidden_correlation(fields.edges, outcomes.probs, sensitivity, residual, drawn)

        (shares,) = fit_shares(fields, trend, observed, errors_of, sensitivity, boost)
        self.latent = _mix(fields, shares)
        self.draws = fields.draws

    def redraw(self, chance: np.ndarray) -> Tensor:
        """(nodes, draws) zeros and ones. Node i gets a one with probability `chance[i]`."""
        return _is_right(self.latent, chance)

    def batches(self, chance: np.ndarray) -> Iterator[np.ndarray]:
        """The result of `redraw`, a few draws at a time."""
        return (batch.numpy() for batch in self.redraw(chance).split(BATCH, dim=1))

    def counts(self, cells: sp.csr_array, chance: np.ndarray) -> np.ndarray:
        """(cells, draws): the number of ones in each cell."""
        return Operator(cells).times(self.redraw(chance)).double().numpy()

    def inflation(self, cells: sp.csr_array, chance: np.ndarray) -> np.ndarray:
        """For each cell, the variance of its count over that for independent nodes; at least 1."""
        independent = cells @ (chance * (1 - chance))
        return np.maximum(1, self.counts(cells, chance).var(1, ddof=1) / np.maximum(independent, 0.1))


def fit_graph_null(fields: RandomFields | None, outcomes: Outcomes, *partitions: np.ndarray) -> GraphNull | None:
    """The fitted null, with a trend over the predicted classes and `partitions`. None without fields."""
    if fields is None:
        return None
    return GraphNull(fields, Trend(outcomes, cells_of(outcomes.predicted, *partitions)), outcomes)


class Trend:
    """What a bias could look like: a smooth function of confidence, plus a shift in each of the largest `cells`.

    It is taken out before the correlation is measured, or an over-confident region would pass for shared luck.
    """

    def __init__(self, outcomes: Outcomes, cells: sp.csr_array) -> None:
        confidence = outcomes.confidence
        sizes = degrees(cells)
        largest = np.argsort(-sizes, kind="stable")[: min(MOST_CELLS, len(confidence) // 10)]
        # A cell's shift may be the same at every confidence, or fade toward 1 as a shift of the logits does.
        constant = cells[largest[sizes[largest] >= 10]].astype(np.float64)
        fading = constant @ sp.diags_array(4 * confidence * (1 - confidence))
        spline = sp.csr_array(outcomes.curve.basis.T * len(confidence) ** 0.5)
        design = sp.vstack([spline, constant, fading], format="csr")  # (regressors, nodes)
        self._design = Operator(design)
        self._transposed = Operator(design.T.tocsr())
        self._inverse_gram = torch.from_numpy(np.linalg.pinv((design @ design.T).toarray(), 1e-6, hermitian=True))

    def remove(self, columns: Tensor) -> Tensor:
        """The least-squares residuals of (nodes, columns) values."""
        coefficients = self._inverse_gram @ self._design.times(columns).double()
        return columns - self._transposed.times(coefficients.float())


def fit_shares(
    fields: RandomFields,
    trend: Trend,
    observed: np.ndarray,
    errors_of: Callable[[Tensor], Tensor],
    sensitivity: Tensor,
    boost: Callable[[Tensor], float] = lambda residuals: 1,
) -> np.ndarray:
    """The shares (fits, draws, fields) at which a draw's residuals have the `observed` pair products (9, fits).

    The pair products are nearly linear in the shares, so two Newton steps find them. `errors_of` turns u into errors,
    whose mean slope in u is `sensitivity` (nodes, 1). The shares are multiplied by `boost` of a rough fit's residuals.
    """
    count = len(fields.smooth)
    probes = sensitivity * torch.cat([field[:, :PROBE_DRAWS] for field in fields.smooth], dim=1)
    detrended = trend.remove(probes)
    slopes = fields.pair_products(detrended).reshape(-1, count, PROBE_DRAWS).mean(2)  # (9, fields)
    before = probes.square().sum(0).view(count, PROBE_DRAWS).sum(1)
    after = detrended.square().sum(0).view(count, PROBE_DRAWS).sum(1)
    usable = (after > LEAST_VARYING * before).numpy()

    def residuals_at(shares: np.ndarray, draws: int) -> Tensor:
        latent = _mix(fields, np.tile(shares, (draws, 1)))
        return trend.remove(errors_of(latent))

    # The first step goes from independence to one rough mix.
    rough = np.zeros(count)
    drawn = fields.pair_products(residuals_at(rough, PILOT_DRAWS))
    missing = observed.mean(1) - drawn.mean(1)
    rough[usable] = _closest_shares(slopes[:, usable], missing[:, None], drawn)[0]

    # The second goes from there to a mix for each draw, so that the draws also carry the uncertainty of the fit.
    residuals = residuals_at(rough, fields.draws)
    drawn = fields.pair_products(residuals)
    weaker_slopes = slopes[:, usable] / boost(residuals[:, :PILOT_DRAWS])
    shares = np.zeros((observed.shape[1], fields.draws, count))
    for fit, target in enumerate(observed.T):
        missing = (target + slopes @ rough)[:, None] - drawn
        shares[fit][:, usable] = _closest_shares(weaker_slopes, missing, drawn)
        if fields.dense:
            shares[fit] = _furthest_reaching(shares[fit], fields)
    return shares


def _furthest_reaching(shares: np.ndarray, fields: RandomFields) -> np.ndarray:
    """The half of the draws' mixes that moves all nodes together most, each used twice.

    On a dense graph the pair products hardly show how far luck reaches. Too short a reach would raise false alarms.
    """
    reach = shares @ [mean_correlation(field) for field in fields.smooth]
    further = np.flatnonzero(reach >= np.median(reach))
    return shares[np.resize(further, len(shares))]


def _closest_shares(slopes: np.ndarray, targets: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """For each column of `targets`, the shares s that bring `slopes @ s` closest to it."""
    # The nine pair products are correlated and differ in size, so they are first whitened by their `drawn` values.
    scale = drawn.std(1) + 1e-3
    variances, axes = np.linalg.eigh(np.cov(drawn / scale[:, None]))
    whiten = (axes / np.sqrt(np.maximum(variances, 1e-4))).T / scale
    # One more unknown is white noise's share, and a heavy last equation makes all sum to 1.
    design = np.column_stack([whiten @ slopes, np.zeros(len(slopes))])
    heavy = 1e3 * (1 + np.abs(design).max())
    design = np.vstack([design, np.full(design.shape[1], heavy)])
    shares = np.array([_nonnegative_fit(design, np.append(target, heavy)) for target in (whiten @ targets).T])
    return shares[:, :-1] / shares.sum(1, keepdims=True)


def _nonnegative_fit(design: np.ndarray, target: np.ndarray) -> np.ndarray:
    try:
        return nnls(design, target, maxiter=500)[0]
    except RuntimeError:  # SciPy 1.13 can cycle where columns are alike
        return lsq_linear(design, target, bounds=(0, np.inf), method="bvls").x


def _mix(fields: RandomFields, shares: np.ndarray) -> Tensor:
    """u, whose draw b takes `shares[b, k]` of its variance from field k, and the rest from white noise."""
    draws = len(shares)
    white_share = np.maximum(0, 1 - shares.sum(1))
    roots = torch.from_numpy(np.sqrt(np.column_stack([shares, white_share]))).float()
    latent = fields.white[:, :draws] * roots[:, -1]
    for place, field in enumerate(fields.smooth):
        if shares[:, place].any():
            latent.addcmul_(field[:, :draws], roots[:, place])
    return latent


def _hidden_correlation(
    edges: sp.coo_array, probs: Tensor, sensitivity: Tensor, residual: Tensor, drawn: Tensor
) -> float:
    """How much more neighbours with the same top two classes correlate than all do, beyond chance; from 1 to 2."""
    top_two = probs.topk(2).indices.numpy()
    alike = (top_two[edges.row] == top_two[edges.col]).all(1)
    columns = torch.cat([sensitivity, residual, drawn], dim=1).numpy()

    def correlations(weights: np.ndarray) -> np.ndarray:
        """Along the edges with these weights: first for the observed residual, and then for each draw."""
        matrix = sp.csr_array((weights, edges.coords), edges.shape)
        sums = (columns * (matrix @ columns)).sum(0, dtype=np.float64)
        if_equal = max(sums[0], 1e-9)  # what the same u at both ends would give
        return np.maximum(0, sums[1:] / if_equal) + 0.02  # the 0.02 gives two tiny correlations a ratio near 1

    ratios = correlations(edges.data * alike) / correlations(edges.data)
    by_chance = ratios[1:].mean() + ratios[1:].std()
    return float(np.clip(ratios[0] / by_chance, 1, 2))


def _is_right(latent: Tensor, chance: np.ndarray) -> Tensor:
    """1 where Φ(u) < chance, and else 0. `ndtri` is the inverse of Φ."""
    return torch.lt(latent, _column(ndtri(chance)), out=torch.empty_like(latent))


def _column(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values).float()[:, None]
