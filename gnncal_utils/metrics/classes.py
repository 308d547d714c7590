"""Does each class occur as often as the model says?

ECE looks only at the top label, so it can miss a class that is too likely whether or not it is predicted. For class k
and a set of nodes, a calibrated model has

    the number of nodes with label k ≈ Σ_i p_ik,

where p_ik is node i's probability of that class. For independent nodes the count's variance is Σ_i p_ik (1 - p_ik),
and on a graph it is larger. `class_test` compares the two sides among all nodes, and in each band of p_ik.
"""

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from ..core.arrays import ArrayLike
from ..core.graph import degrees
from ..core.predictions import Predictions
from .ece import reliability_table
from .fields import fields_of
from .graph_null import GraphNull, fit_graph_null
from .outcomes import Outcomes, scored_nodes
from .significance import Z, cells_of, count_p_values

BAND_EDGES = np.array([0, 0.05, 0.2, 0.5, 0.8, 0.95, 1])


def class_test(pred: Predictions, *, part: str = "test", seed: int = 0) -> pd.DataFrame:
    """Does each class occur as often as its probabilities say, among all nodes and in six bands of its probability?

    Args:
        pred: `Predictions` with labels. If they have edges, the null lets linked nodes err together.
        part: the nodes to score: `test` (the default), `val`, `calib` or `train`.
        seed: of the null on the graph; by default 0.

    Returns:
        A row for each `class`, with its `count`, its mean `probability` and its `rate` among the
        labels. A calibrated model gives a rate from `low` to `high` 19 times in 20. The band that
        fits worst runs from `band_from` to `band_to`, with `band_probability` and `band_rate`.
        `p_value` is corrected for all bands and classes (Bonferroni), so the least one tests the whole model.

    >>> pred = gu.Predictions(probs=[0.25] * 200, labels=[1] * 10 + [0] * 190)
    >>> row = class_test(pred).iloc[1]
    >>> float(row["probability"]), float(row["rate"]), bool(row["p_value"] < 0.001)
    (0.25, 0.05, True)
    """
    rows, outcomes = scored_nodes(pred, part)
    return class_table(outcomes, pred.class_names, fit_graph_null(fields_of(pred, rows, seed), outcomes))


def class_table(outcomes: Outcomes, names: list[str], null: GraphNull | None) -> pd.DataFrame:
    """`class_test` for a null that is fitted already."""
    table = pd.DataFrame({"class": name} | _test_one_class(outcomes, label, null) for label, name in enumerate(names))
    if len(names) == 2:  # one test, seen from both sides
        return table.assign(p_value=table["p_value"].iloc[1])
    return table.assign(p_value=np.minimum(1, len(names) * table["p_value"]))


def _test_one_class(outcomes: Outcomes, label: int, null: GraphNull | None) -> dict[str, float]:
    chance = outcomes.probs[:, label].double().numpy().clip(0, 1)
    band = np.searchsorted(BAND_EDGES[1:-1], chance, side="right")
    cells = cells_of(np.zeros_like(band), band)  # cell 0 holds all nodes, and cell 1 + b those of band b
    sizes = degrees(cells)
    counts = cells @ (outcomes.labels == label).astype(np.float64)
    expected = cells @ chance
    variance = cells @ (chance * (1 - chance))
    if null is not None:
        # The null is fitted to right and wrong. With several wrong classes, neighbours may also share which one it is.
        doubling = 2 if outcomes.probs.shape[1] > 2 else 1
        variance *= 1 + doubling * (null.inflation(cells, chance) - 1)
    excess = counts - expected
    p_values = count_p_values(cells, chance, excess, variance)

    # The worst band has the least p-value, and among equal ones the largest excess.
    least_p = p_values[1:].min()
    worst = int(np.argmax(np.where(p_values[1:] == least_p, np.abs(excess[1:]), -1)))
    worst_size = max(1, sizes[1 + worst])
    bands = np.count_nonzero(sizes[1:])
    margin = Z * variance[0] ** 0.5 + 0.5
    return {
        "count": int(counts[0]),
        "probability": expected[0] / sizes[0],
        "rate": counts[0] / sizes[0],
        "low": max(0, expected[0] - margin) / sizes[0],
        "high": min(1, (expected[0] + margin) / sizes[0]),
        "band_from": BAND_EDGES[worst],
        "band_to": BAND_EDGES[worst + 1],
        "band_probability": expected[1 + worst] / worst_size,
        "band_rate": counts[1 + worst] / worst_size,
        # Half of the test's level goes to the count among all nodes, and the bands divide the rest.
        "p_value": min(1, 2 * p_values[0], 2 * bands * least_p),
    }


def binary_scores(probs: ArrayLike, labels: ArrayLike) -> dict[str, float | None]:
    """What matters for two classes, with class 1 as the positive one. A value that is undefined is None."""
    outcomes = Outcomes(probs, labels)
    chance = outcomes.probs[:, 1].double().numpy()
    is_positive = outcomes.labels == 1
    positives = int(is_positive.sum())
    flagged = int((outcomes.predicted == 1).sum())
    found = int((is_positive & outcomes.correct).sum())
    pairs = positives * (len(chance) - positives)  # of a positive and a negative
    pairs_in_order = float(rankdata(chance)[is_positive].sum()) - positives * (positives + 1) / 2  # Mann-Whitney's U
    return {
        "base_rate": positives / len(chance),
        "mean_probability": float(chance.mean()),
        "positives": positives,
        "flagged": flagged,
        "found": found,
        "recall": found / positives if positives else None,
        "precision": found / flagged if flagged else None,
        "auroc": pairs_in_order / pairs if pairs else None,
    }


def positive_reliability(probs: ArrayLike, labels: ArrayLike, bins: int) -> pd.DataFrame:
    """The table of `reliability` for two classes, where `confidence` is P(class 1) and `accuracy` that class's rate."""
    outcomes = Outcomes(probs, labels)
    return reliability_table(outcomes.probs[:, 1].double().numpy(), outcomes.labels == 1, bins, "width")
