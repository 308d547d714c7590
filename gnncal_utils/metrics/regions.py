"""Where a model is miscalibrated, in terms that are known without a node's label."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from ..errors import check_integer, check_number, check_positive
from ..predictions import Predictions
from ..tools.kmeans import cluster
from .factors import node_factors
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


def _interval(right: int, size: int, alpha: float) -> tuple[float, float]:
    """Clopper and Pearson's."""
    low = betaincinv(right, size - right + 1, alpha / 2) if right else 0.0
    return low, betaincinv(right + 1, size - right, 1 - alpha / 2) if right < size else 1.0


def _candidates(
    pred: Predictions, table: pd.DataFrame, clusters: int, seed: int
) -> Iterator[tuple[str, str, np.ndarray]]:
    nodes = table.index.to_numpy(copy=True)
    predicted = pred.probs.argmax(1).numpy()[nodes]
    for label, name in enumerate(pred.class_names):
        yield "class", f"predicted class {name}", predicted == label
    for factor in BANDS:
        if factor in table:
            for name, (low, high) in BANDS[factor].items():
                yield factor, name, table[factor].between(low, high).to_numpy()
    if pred.embedding is not None:
        points = pred.embedding.numpy()[nodes]
        groups = cluster(points, clusters, seed).predict(points)
        for group in np.unique(groups):
            commonest = pred.class_names[np.bincount(predicted[groups == group]).argmax()]
            yield "cluster", f"embedding cluster {group} (mostly predicted {commonest})", groups == group


def worst_regions(
    pred: Predictions, *, part: str = "test", alpha: float = 0.05, clusters: int = 12, min_size: int = 20, seed: int = 0
) -> pd.DataFrame:
    """The regions whose mean `confidence` lies outside the interval of their `accuracy`, worst first.

    Regions are predicted classes, bands of degree, of distance to the training nodes and of the
    neighbours' agreement, and k-means clusters of the embedding; they overlap. `low` to `high` is a
    Clopper-Pearson interval, widened for the number of regions (Bonferroni), so a calibrated model
    yields any row with a chance of about `alpha` at most. `beyond_global` says that the model's
    global error does not explain the region's accuracy. `nodes` lists its members.
    """
    check_number("alpha", check_positive("alpha", alpha), 0, 1)
    table = node_factors(pred, part=part)
    outcomes, smallest = Outcomes.of(*pred.scored(part)), check_integer("min_size", min_size, 1)
    candidates = _candidates(
        pred, table, check_integer("clusters", clusters, 1), check_integer("seed", seed, 0, 2**32 - 1)
    )
    regions = [region for region in candidates if region[2].sum() >= smallest]
    expected, found = GlobalCurve(outcomes).accuracy, []
    for factor, name, inside in regions:
        size, right, confidence = (
            int(inside.sum()),
            int(outcomes.correct[inside].sum()),
            outcomes.confidence[inside].mean(),
        )
        low, high = _interval(right, size, alpha / len(regions))
        if (excess := max(low - confidence, confidence - high)) > 0:
            beyond = not low <= expected[inside].mean() <= high
            found.append(
                (
                    excess,
                    (factor, name, size, confidence, right / size, low, high, beyond, table.index[inside].to_numpy()),
                )
            )
    return pd.DataFrame([row for _, row in sorted(found, key=lambda item: -item[0])], columns=COLUMNS)
