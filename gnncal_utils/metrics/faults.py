"""Which regions are miscalibrated, and whether the model's global error explains it."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.stats import chi2

from ..core.errors import check_number, check_positive
from ..core.predictions import Predictions, check_predictions
from .counts import count_p_values, share_interval
from .dependence import Redraws
from .fields import fields_of
from .outcomes import GlobalCurve, Outcomes
from .regions import Regions
from .trend import Trend

COLUMNS = ["factor", "region", "size", "confidence", "accuracy", "low", "high", "beyond_global", "nodes"]


def _against_curve(
    cells: sp.csr_array, curve: GlobalCurve, redraws: Redraws | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """P-values for each region's sum of residuals from the global curve, and the redraws' z-scores (regions, draws)."""
    spread = curve.accuracy * (1 - curve.accuracy)
    # The sum is (1ᵣ - B Bᵀ 1ᵣ) · errors, for the region's indicator 1ᵣ and the spline's orthonormal basis B.
    fitted = cells @ curve.basis
    weighted = spread[:, None] * curve.basis
    variance = cells @ spread - 2 * (fitted * (cells @ weighted)).sum(1)
    variance += (fitted @ (curve.basis.T @ weighted) * fitted).sum(1)
    scores = None
    if redraws is not None:
        hits = redraws.hits(curve.accuracy).numpy()
        sums = cells @ hits - fitted @ (curve.basis.T.astype(np.float32) @ hits)
        variance = np.maximum(variance, sums.var(1, ddof=1))
        scores = (sums - sums.mean(1, keepdims=True)) / np.sqrt(np.maximum(variance, 1e-9))[:, None]
    return count_p_values(cells, curve.accuracy, -(cells @ curve.residual), variance), scores


def _joint_p_value(p_values: np.ndarray, scores: np.ndarray | None) -> float:
    """Are several regions off together? Their squared z-scores are summed, and compared with a scaled chi-square."""
    count = len(p_values)
    variance = 2 * count**2 / (count - 1)  # the curve takes one degree of freedom
    if scores is not None:
        variance = max(variance, np.square(scores).sum(0).var(ddof=1))
    scale = variance / (2 * count)
    return float(chi2.sf(chi2.isf(p_values, 1).sum() / scale, count / scale))


def region_table(
    regions: Regions, outcomes: Outcomes, redraws: Redraws | None, alpha: float, alpha_beyond: float
) -> pd.DataFrame:
    """Every tested region, worst first: the columns of `worst_regions`, its `column`, and whether it is `found`.

    Args:
        alpha: the most often that a calibrated model may have any region found.
        alpha_beyond: the most often that a model with only a global error may have one beyond it.
    """
    cells = regions.cells
    curve = GlobalCurve(outcomes)
    p_beyond, scores = _against_curve(cells, curve, redraws)
    size = np.diff(cells.indptr)

    # Regions divide the budget evenly (Bonferroni). That misses many clusters that are each a little off, so half of
    # it goes to a joint test of the clusters. If that one rejects, a cluster no longer pays for the other regions.
    clusters = (regions.names["column"] == "cluster").to_numpy()
    joint = alpha / 2 if clusters.sum() > 1 else 0
    level = np.full(len(size), alpha - joint) / len(size)
    level_beyond = np.full(len(size), alpha_beyond - joint) / len(size)
    if joint and _joint_p_value(p_beyond[clusters], None if scores is None else scores[clusters]) <= joint:
        level[clusters] = level_beyond[clusters] = joint

    right = cells @ outcomes.correct.astype(np.float64)
    confidence = cells @ outcomes.confidence / size
    inflation = np.ones(len(size)) if redraws is None else redraws.inflation(cells, curve.accuracy)
    low, high = share_interval(right, size, inflation, level)
    outside = np.maximum(low - confidence, confidence - high)
    table = regions.names.assign(size=size.astype(int), confidence=confidence, accuracy=right / size)
    table = table.assign(low=low, high=high, found=outside > 1e-9)
    table["beyond_global"] = table["found"] & (p_beyond <= level_beyond)
    table["nodes"] = pd.Series(np.split(regions.nodes[cells.indices], cells.indptr[1:])[:-1], dtype=object)
    return table.iloc[np.argsort(-outside, kind="stable")][[*COLUMNS, "column", "found"]].reset_index(drop=True)


def worst_regions(
    pred: Predictions, *, part: str = "test", alpha: float = 0.05, clusters: int = 12, min_size: int = 20, seed: int = 0
) -> pd.DataFrame:
    """The regions whose mean `confidence` lies outside the interval of their `accuracy`, worst first.

    Regions are predicted classes, bands of degree, of distance to the training nodes and of the
    neighbours' agreement, k-means clusters of the embedding, and the values of `pred.groups`. They overlap.
    For pairs, the bands are of the sparser end's degree and of the number of common neighbours.

    Args:
        part: the nodes to score.
        alpha: the most often that a calibrated model may yield any row. An audit spends less here.
        clusters: how many clusters the embedding is cut into.
        min_size: regions with fewer scored nodes are not tested.

    Returns:
        A row for each `region` found, with its `factor`, its `size` and its scored `nodes`. `low` to
        `high` is a Clopper-Pearson interval, widened for the number of regions and for
        errors that are correlated along `pred`'s edges. `beyond_global` says that the model's global
        error does not explain the region's accuracy.

    >>> labels = [1] * 90 + [0] * 10 + [1] * 50 + [0] * 50
    >>> pred = gu.Predictions(probs=[0.9] * 200, labels=labels, groups={"site": ["a"] * 100 + ["b"] * 100})
    >>> gu.worst_regions(pred)[["region", "accuracy", "beyond_global"]]
                  region  accuracy  beyond_global
    0           site = b       0.5           True
    1  predicted class 1       0.7          False
    """
    check_predictions(pred)
    check_number("alpha", check_positive("alpha", alpha), 0, 1)
    outcomes = Outcomes.of(*pred.scored(part))
    regions = Regions(pred, part, clusters, min_size, seed)
    fields = fields_of(pred, regions.nodes, seed)
    redraws = None if fields is None else Redraws.fit(fields, Trend(outcomes, regions.cells), outcomes)
    table = region_table(regions, outcomes, redraws, alpha, alpha)
    return table.loc[table["found"], COLUMNS]
