"""Where is the model miscalibrated, in words that a person can act on?

A region is a named set of nodes, such as "predicted class 3" or "1 neighbour". None uses a node's true label, which
would part right from wrong nodes in any model. Each region R faces two tests, and is

    found           if the mean of c_i over R lies outside the interval of R's accuracy;
    beyond global   if it is found, and also Σ_{i in R} r_i is too far from 0,

where c_i is node i's confidence, and r_i its residual from the model's global curve (outcomes.py). Both tests allow
for the number of regions, and for neighbours that err together.
"""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.stats import chi2

from ..core.errors import check_integer, check_share
from ..core.graph import degrees, hops_from
from ..core.numerics import cluster
from ..core.predictions import Predictions, indices
from .factors import agreement
from .fields import fields_of
from .graph_null import GraphNull, Trend
from .outcomes import GlobalCurve, Outcomes, scored_nodes
from .significance import cells_of, count_p_values, rate_interval

REGION_COLUMNS = ["factor", "region", "size", "confidence", "accuracy", "low", "high", "beyond_global", "nodes"]

# For each factor, its regions' names with their highest value.
BANDS: dict[str, dict[str, float]] = {
    "degree": {
        "no neighbours": 0,
        "1 neighbour": 1,
        "2 or 3 neighbours": 3,
        "4 to 9 neighbours": 9,
        "10 to 29 neighbours": 29,
        "30 or more neighbours": np.inf,
    },
    "distance": {
        "next to a training node": 1,
        "2 hops from a training node": 2,
        "3 hops from a training node": 3,
        "4 or more hops from a training node": 1e18,
        "no path to a training node": np.inf,
    },
    "agreement": {
        "at most half of the neighbours share the prediction": 0.5,
        "most neighbours, not all, share the prediction": 1 - 1e-9,
        "all neighbours share the prediction": 1,
    },
    "lower degree": {
        "one end has no neighbours": 0,
        "the sparser end has 1 neighbour": 1,
        "the sparser end has 2 or 3 neighbours": 3,
        "the sparser end has 4 to 9 neighbours": 9,
        "both ends have 10 or more neighbours": np.inf,
    },
    "common neighbours": {
        "no common neighbour": 0,
        "1 common neighbour": 1,
        "2 or more common neighbours": np.inf,
    },
}


def worst_regions(
    pred: Predictions, *, part: str = "test", alpha: float = 0.05, clusters: int = 12, min_size: int = 20, seed: int = 0
) -> pd.DataFrame:
    """The regions whose mean `confidence` lies outside the interval of their `accuracy`, worst first.

    Regions are predicted classes, bands of degree, of distance to the training nodes and of the
    neighbours' agreement, k-means clusters of the embedding, and the values of `pred.groups`. They overlap.
    For pairs, the bands are of the sparser end's degree and of the number of common neighbours.

    Args:
        pred: `Predictions` with labels. If they have edges, the null lets linked nodes err together.
        part: the nodes to score: `test` (the default), `val`, `calib` or `train`.
        alpha: the highest chance that a calibrated model yields any row; by default 0.05. An audit allows less.
        clusters: how many clusters the embedding is cut into; by default 12.
        min_size: regions with fewer scored nodes are not tested; by default 20.
        seed: of the clusters and of the null on the graph; by default 0.

    Returns:
        A row for each `region` found, with its `factor`, its `size`, its scored `nodes`, and the interval `low` to
        `high`. `beyond_global` says that the model's global error does not explain the region's accuracy.

    >>> labels = [1] * 90 + [0] * 10 + [1] * 50 + [0] * 50
    >>> pred = gu.Predictions(probs=[0.9] * 200, labels=labels, groups={"site": ["a"] * 100 + ["b"] * 100})
    >>> gu.worst_regions(pred)[["region", "accuracy", "beyond_global"]]
                  region  accuracy  beyond_global
    0           site = b       0.5           True
    1  predicted class 1       0.7          False
    """
    check_share("alpha", alpha)
    rows, outcomes = scored_nodes(pred, part)
    regions = Regions(pred, part, clusters, min_size, seed)
    fields = fields_of(pred, rows, seed)
    null = None if fields is None else GraphNull(fields, Trend(outcomes, regions.cells), outcomes)
    table = region_table(regions, outcomes, null, alpha, alpha)
    return table.loc[table["found"], REGION_COLUMNS]


class Regions:
    """The regions of `worst_regions`. `like` are those of the same nodes and embedding, whose clusters are kept.

    Attributes:
        nodes: the scored nodes' rows in `pred`.
        of_nodes: a row for every node, scored or not, that names its region in each column: `class`, the factors of
            `BANDS`, `cluster`, and `group: NAME` for each of `pred.groups`. A column is absent if its input is.
        names: a row for each `region` that is large enough to test, with its `factor` and its `column` of `of_nodes`.
        cells: (those regions, scored nodes), 1 where a node lies in a region.
        too_small: for each column that has any, the number of regions with too few scored nodes to test.
    """

    def __init__(
        self,
        pred: Predictions,
        part: str = "test",
        clusters: int = 12,
        min_size: int = 20,
        seed: int = 0,
        like: "Regions | None" = None,
    ) -> None:
        check_integer("clusters", clusters, 1)
        check_integer("min_size", min_size, 1)
        check_integer("seed", seed, 0, 2**32 - 1)
        self.nodes = indices(pred.mask(part))
        predicted = pred.probs.argmax(1).numpy()
        class_regions = [f"predicted class {name}" for name in pred.class_names]
        columns = {"class": pd.Categorical.from_codes(predicted, class_regions)}
        for factor, values in _graph_factors(pred, predicted).items():
            columns[factor] = pd.cut(values, [-1, *BANDS[factor].values()], labels=list(BANDS[factor]), ordered=False)
        if like is not None and "cluster" in like.of_nodes:
            columns["cluster"] = like.of_nodes["cluster"].array
        elif pred.embedding is not None:
            columns["cluster"] = _in_clusters(pred, self.nodes, predicted, clusters, seed)
        for name, values in pred.groups.items():
            codes, distinct = pd.factorize(values, sort=True)
            columns[f"group: {name}"] = pd.Categorical.from_codes(codes, [f"{name} = {value}" for value in distinct])
        self.of_nodes: pd.DataFrame = pd.DataFrame(columns)

        self.too_small: dict[str, int] = {}
        names = []
        partitions = []
        for column, regions in columns.items():
            codes = regions.codes[self.nodes].astype(np.int64)
            sizes = np.bincount(codes[codes >= 0], minlength=len(regions.categories))
            large = sizes >= min_size
            if small := np.count_nonzero(sizes[~large]):
                self.too_small[column] = int(small)
            number_among_large = np.where(large, np.cumsum(large) - 1, -1)
            partitions.append(np.where(codes >= 0, number_among_large[codes], -1))
            factor = column if column in ("class", "cluster", *BANDS) else "group"
            names += [(factor, region, column) for region in regions.categories[large]]
        self.names = pd.DataFrame(names, columns=["factor", "region", "column"])
        self.cells = cells_of(*partitions)


def _graph_factors(pred: Predictions, predicted: np.ndarray) -> dict[str, np.ndarray]:
    """Every row's value of each factor of `BANDS` that `pred` has the inputs for."""
    factors = {}
    matrix = pred.adjacency
    if matrix is not None:
        factors["degree"] = degrees(matrix)
        if pred.mask("train").any():
            hops = hops_from(matrix, pred.mask("train"))
            factors["distance"] = np.where(hops > 0, hops, np.nan)  # a training node is in no band
        factors["agreement"] = agreement(matrix, predicted, predicted)
    if pred.links is not None and pred.links.seen is not None:
        factors["lower degree"] = pred.links.lower_degree()
        if not pred.links.bipartite:
            factors["common neighbours"] = pred.links.common_neighbours()
    return factors


def _in_clusters(pred: Predictions, nodes: np.ndarray, predicted: np.ndarray, count: int, seed: int) -> pd.Categorical:
    """Clusters are fitted on the scored nodes. Every other node joins the nearest."""
    assert pred.embedding is not None
    points = pred.embedding.numpy()
    kmeans = cluster(points[nodes], count, seed)
    codes = kmeans.predict(points)
    votes = np.zeros((kmeans.n_clusters, len(pred.class_names)))
    np.add.at(votes, (codes[nodes], predicted[nodes]), 1)
    names = [
        f"embedding cluster {code} (mostly predicted {pred.class_names[label]})"
        for code, label in enumerate(votes.argmax(1))
    ]
    return pd.Categorical.from_codes(codes, names)


def region_table(
    regions: Regions, outcomes: Outcomes, null: GraphNull | None, alpha: float, alpha_beyond: float
) -> pd.DataFrame:
    """Every tested region, worst first: the columns of `worst_regions`, its `column`, and whether it is `found`.

    `alpha` is the level of the test for being found, and `alpha_beyond` of that for being beyond the global error.
    """
    cells = regions.cells
    size = degrees(cells)
    p_beyond, drawn_z = _against_curve(cells, outcomes.curve, null)

    # Regions divide the level evenly (Bonferroni). That misses many clusters that are each a little off, so half of
    # it goes to a joint test of the clusters. If that one rejects, a cluster no longer pays for the other regions.
    is_cluster = (regions.names["column"] == "cluster").to_numpy()
    joint_level = alpha / 2 if is_cluster.sum() > 1 else 0
    level = np.full(len(size), alpha - joint_level) / len(size)
    level_beyond = np.full(len(size), alpha_beyond - joint_level) / len(size)
    if joint_level and _joint_p_value(is_cluster, p_beyond, drawn_z) <= joint_level:
        level[is_cluster] = joint_level
        level_beyond[is_cluster] = joint_level

    right = cells @ outcomes.correct.astype(np.float64)
    confidence = cells @ outcomes.confidence / size
    inflation = 1 if null is None else null.inflation(cells, outcomes.curve.accuracy)
    low, high = rate_interval(right, size, inflation, level)
    outside_by = np.maximum(low - confidence, confidence - high)
    found = outside_by > 1e-9
    members = np.split(regions.nodes[cells.indices], cells.indptr[1:])[:-1]
    table = regions.names.assign(
        size=size.astype(int),
        confidence=confidence,
        accuracy=right / size,
        low=low,
        high=high,
        found=found,
        beyond_global=found & (p_beyond <= level_beyond),
        nodes=pd.Series(members, dtype=object),
    )
    worst_first = table.iloc[np.argsort(-outside_by, kind="stable")].reset_index(drop=True)
    return worst_first[[*REGION_COLUMNS, "column", "found"]]


def _against_curve(
    cells: sp.csr_array, curve: GlobalCurve, null: GraphNull | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """The p-value of each region's sum of residuals, and that sum's z-score in each of the null's draws."""
    # The sum is (1ᵣ - B Bᵀ 1ᵣ) · correctness, for the region's indicator 1ᵣ and the curve's orthonormal basis B. With
    # V for the nodes' variances, its variance is 1ᵣᵀ V 1ᵣ - 2 1ᵣᵀ V B Bᵀ 1ᵣ + 1ᵣᵀ B Bᵀ V B Bᵀ 1ᵣ.
    node_variance = curve.accuracy * (1 - curve.accuracy)
    projected = cells @ curve.basis  # 1ᵣᵀ B
    weighted = node_variance[:, None] * curve.basis  # V B
    variance = cells @ node_variance - 2 * (projected * (cells @ weighted)).sum(1)
    variance += (projected @ (curve.basis.T @ weighted) * projected).sum(1)
    drawn_z = None
    if null is not None:
        right = null.redraw(curve.accuracy).numpy()
        sums = cells @ right - projected @ (curve.basis.T.astype(np.float32) @ right)
        variance = np.maximum(variance, sums.var(1, ddof=1))
        drawn_z = (sums - sums.mean(1, keepdims=True)) / np.sqrt(np.maximum(variance, 1e-9))[:, None]
    excess_right = -(cells @ curve.residual)
    return count_p_values(cells, curve.accuracy, excess_right, variance), drawn_z


def _joint_p_value(chosen: np.ndarray, p_values: np.ndarray, drawn_z: np.ndarray | None) -> float:
    """Are the `chosen` regions off together? The sum of their squared z-scores is taken for a scaled chi-square."""
    count = int(chosen.sum())
    observed = chi2.isf(p_values[chosen], 1).sum()
    variance = 2 * count**2 / (count - 1)  # the curve takes one degree of freedom
    if drawn_z is not None:
        variance = max(variance, np.square(drawn_z[chosen]).sum(0).var(ddof=1))
    scale = variance / (2 * count)
    return float(chi2.sf(observed / scale, count / scale))
