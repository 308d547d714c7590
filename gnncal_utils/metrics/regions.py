"""Where a model is miscalibrated, in terms that are known without a node's label."""

import numpy as np
import pandas as pd

from ..errors import check_integer, check_number, check_positive
from ..graph import degrees, hops_from
from ..predictions import Predictions, check_predictions, indices
from ..tools.kmeans import cluster
from .counts import count_p_values, share_interval
from .dependence import Redraws, Trend, cells_of
from .factors import agreement
from .fields import fields_of
from .outcomes import GlobalCurve, Outcomes

BANDS: dict[str, dict[str, tuple[float, float]]] = {
    "degree": {
        "no neighbours": (0, 0),
        "1 neighbour": (1, 1),
        "2 or 3 neighbours": (2, 3),
        "4 to 9 neighbours": (4, 9),
        "10 to 29 neighbours": (10, 29),
        "30 or more neighbours": (30, np.inf),
    },
    "distance": {
        "next to a training node": (1, 1),
        "2 hops from a training node": (2, 2),
        "3 hops from a training node": (3, 3),
        "4 or more hops from a training node": (4, 1e18),
        "no path to a training node": (np.inf, np.inf),
    },
    "agreement": {
        "at most half of the neighbours share the prediction": (0, 0.5),
        "most neighbours, not all, share the prediction": (0.5 + 1e-9, 1 - 1e-9),
        "all neighbours share the prediction": (1, 1),
    },
}
COLUMNS = ["factor", "region", "size", "confidence", "accuracy", "low", "high", "beyond_global", "nodes"]


def _banded(factor: str, values: np.ndarray) -> pd.Categorical:
    codes = np.full(len(values), -1)
    for code, (low, high) in enumerate(BANDS[factor].values()):
        codes[(low <= values) & (values <= high)] = code
    return pd.Categorical.from_codes(codes, list(BANDS[factor]))


def _clustered(pred: Predictions, nodes: np.ndarray, predicted: np.ndarray, count: int, seed: int) -> pd.Categorical:
    """Clusters are fitted on the scored nodes. Every other node joins the nearest."""
    assert pred.embedding is not None
    points = pred.embedding.numpy()
    model = cluster(points[nodes], count, seed)
    codes = model.predict(points)
    votes = np.zeros((model.n_clusters, len(pred.class_names)))
    np.add.at(votes, (codes[nodes], predicted[nodes]), 1)
    names = [
        f"embedding cluster {code} (mostly predicted {pred.class_names[label]})"
        for code, label in enumerate(votes.argmax(1))
    ]
    return pd.Categorical.from_codes(codes, names)


class Regions:
    """The regions of an audit. They depend on no scored node's label.

    `of_nodes` has a row for every node, scored or not, and names its region in each column: `class`,
    `degree`, `distance`, `agreement`, `cluster`, and `group: NAME` for each of `pred.groups`. A column
    is absent if its input is. `too_small` counts, by column, the regions with too few scored nodes to test.
    `like` are regions of the same nodes and embedding, whose clusters are kept.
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
        columns = {"class": pd.Categorical.from_codes(predicted, [f"predicted class {n}" for n in pred.class_names])}
        matrix = pred.context.adjacency
        if matrix is not None:
            columns["degree"] = _banded("degree", degrees(matrix))
            if pred.mask("train").any():
                columns["distance"] = _banded("distance", hops_from(matrix, pred.mask("train")))
            columns["agreement"] = _banded("agreement", agreement(matrix, predicted, predicted))
        if like is not None and "cluster" in like.of_nodes:
            columns["cluster"] = like.of_nodes["cluster"].array
        elif pred.embedding is not None:
            columns["cluster"] = _clustered(pred, self.nodes, predicted, clusters, seed)
        for name, values in pred.groups.items():
            codes, distinct = pd.factorize(values, sort=True)
            columns[f"group: {name}"] = pd.Categorical.from_codes(codes, [f"{name} = {value}" for value in distinct])
        self.of_nodes = pd.DataFrame(columns)

        self.too_small: dict[str, int] = {}
        names = []
        partitions = []
        for column, regions in columns.items():
            codes = regions.codes[self.nodes].astype(np.int64)
            sizes = np.bincount(codes[codes >= 0], minlength=len(regions.categories))
            large = sizes >= min_size
            if small := np.count_nonzero(sizes[~large]):
                self.too_small[column] = int(small)
            renumbered = np.where(large, np.cumsum(large) - 1, -1)
            partitions.append(np.where(codes >= 0, renumbered[codes], -1))
            names += [(column.partition(":")[0], region, column) for region in regions.categories[large]]
        self.names = pd.DataFrame(names, columns=["factor", "region", "column"])
        self.cells = cells_of(*partitions)  # (tested regions, scored nodes)

    def _beyond_global(self, curve: GlobalCurve, redraws: Redraws | None) -> np.ndarray:
        """P-values for each region's sum of the residuals from the global curve."""
        spread = curve.accuracy * (1 - curve.accuracy)
        # The sum is (1ᵣ - B Bᵀ 1ᵣ) · errors, for the region's indicator 1ᵣ and the spline's orthonormal basis B.
        fitted = self.cells @ curve.basis
        weighted = spread[:, None] * curve.basis
        variance = self.cells @ spread - 2 * (fitted * (self.cells @ weighted)).sum(1)
        variance += (fitted @ (curve.basis.T @ weighted) * fitted).sum(1)
        if redraws is not None:
            hits = redraws.hits(curve.accuracy).numpy()
            sums = self.cells @ hits - fitted @ (curve.basis.T.astype(np.float32) @ hits)
            variance = np.maximum(variance, sums.var(1, ddof=1))
        return count_p_values(self.cells, curve.accuracy, -(self.cells @ curve.residual), variance)

    def table(self, outcomes: Outcomes, redraws: Redraws | None, alpha: float) -> pd.DataFrame:
        """Every tested region, worst first: the columns of `worst_regions`, its `column`, and whether it is `found`."""
        curve = GlobalCurve(outcomes)
        level = alpha / max(1, len(self.names))
        size = np.diff(self.cells.indptr)
        right = self.cells @ outcomes.correct.astype(np.float64)
        confidence = self.cells @ outcomes.confidence / size
        inflation = np.ones(len(size)) if redraws is None else redraws.inflation(self.cells, curve.accuracy)
        low, high = share_interval(right, size, inflation, level)
        outside = np.maximum(low - confidence, confidence - high)
        table = self.names.assign(size=size.astype(int), confidence=confidence, accuracy=right / size)
        table = table.assign(low=low, high=high, found=outside > 1e-9)
        table["beyond_global"] = table["found"] & (self._beyond_global(curve, redraws) <= level)
        members = np.split(self.nodes[self.cells.indices], self.cells.indptr[1:])[:-1]
        table["nodes"] = pd.Series(members, dtype=object)
        return table.iloc[np.argsort(-outside, kind="stable")][[*COLUMNS, "column", "found"]].reset_index(drop=True)


def worst_regions(
    pred: Predictions, *, part: str = "test", alpha: float = 0.05, clusters: int = 12, min_size: int = 20, seed: int = 0
) -> pd.DataFrame:
    """The regions whose mean `confidence` lies outside the interval of their `accuracy`, worst first.

    Regions are predicted classes, bands of degree, of distance to the training nodes and of the
    neighbours' agreement, k-means clusters of the embedding, and the values of `pred.groups`. They overlap.

    Args:
        part: the nodes to score.
        alpha: the most often that a calibrated model may yield any row. An audit spends less here.
        clusters: how many clusters the embedding is cut into.
        min_size: regions with fewer scored nodes are not tested.

    Returns:
        A row for each `region` found, with its `factor`, its `size` and its scored `nodes`. `low` to
        `high` is a Clopper-Pearson interval, widened for the number of regions (Bonferroni) and for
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
    fields = fields_of(pred, part, seed)
    redraws = None if fields is None else Redraws.fit(fields, Trend(outcomes, regions.cells), outcomes)
    table = regions.table(outcomes, redraws, alpha)
    return table.loc[table["found"], COLUMNS]
