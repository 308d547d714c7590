"""Named sets of nodes, in terms that are known without a node's label."""

import numpy as np
import pandas as pd

from ..core.binning import cluster
from ..core.errors import check_integer
from ..core.graph import degrees, hops_from
from ..core.predictions import Predictions, indices
from .factors import agreement
from .trend import cells_of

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
    "lower degree": {
        "one end has no neighbours": (0, 0),
        "the sparser end has 1 neighbour": (1, 1),
        "the sparser end has 2 or 3 neighbours": (2, 3),
        "the sparser end has 4 to 9 neighbours": (4, 9),
        "both ends have 10 or more neighbours": (10, np.inf),
    },
    "common neighbours": {
        "no common neighbour": (0, 0),
        "1 common neighbour": (1, 1),
        "2 or more common neighbours": (2, np.inf),
    },
}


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
    `degree`, `distance`, `agreement`, `cluster`, and `group: NAME` for each of `pred.groups`. Pairs have
    `lower degree` and `common neighbours` for the graph. A column is absent if its input is.
    `too_small` counts, by column, the regions with too few scored nodes to test.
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
        if pred.links is not None and pred.links.seen is not None:
            columns["lower degree"] = _banded("lower degree", pred.links.lower_degree())
            if not pred.links.bipartite:
                columns["common neighbours"] = _banded("common neighbours", pred.links.common_neighbours())
        if like is not None and "cluster" in like.of_nodes:
            columns["cluster"] = like.of_nodes["cluster"].array
        elif pred.embedding is not None:
            columns["cluster"] = _clustered(pred, self.nodes, predicted, clusters, seed)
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
            renumbered = np.where(large, np.cumsum(large) - 1, -1)
            partitions.append(np.where(codes >= 0, renumbered[codes], -1))
            names += [(column.partition(":")[0], region, column) for region in regions.categories[large]]
        self.names = pd.DataFrame(names, columns=["factor", "region", "column"])
        self.cells = cells_of(*partitions)  # (tested regions, scored nodes)
