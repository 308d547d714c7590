"""Does each class occur as often as the model says?

ECE looks only at the top label, so it can miss a class that is too likely whether or not it is predicted. For class k
and a set of nodes, a calibrated model has

    the number of nodes with label k ≈ Σ_i p_ik,

where p_ik is node i's probability of that class. For independent nodes the count's variance is Σ_i p_ik (1 - p_ik),
and on a graph it is larger. `class_test` compares the two sides among all nodes, and in each band of p_ik.
`group_rates` compares them in each of the user's groups.
"""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import expit, logit
from scipy.stats import rankdata
from sklearn.isotonic import IsotonicRegression

from ..core.arrays import ArrayLike
from ..core.graph import degrees
from ..core.predictions import Predictions
from .fields import fields_of
from .graph_null import GraphNull, fit_graph_null
from .outcomes import Outcomes, scored_nodes
from .significance import Z, cells_of, count_p_values, rate_interval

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
    table = pd.DataFrame({"class": name} | class_row(outcomes, label, null) for label, name in enumerate(names))
    if len(names) == 2:  # one test, seen from both sides; the less likely class gives it, wherever that stands
        return table.assign(p_value=table["p_value"][table["probability"].idxmin()])
    return table.assign(p_value=np.minimum(1, len(names) * table["p_value"]))


def class_row(outcomes: Outcomes, label: int, null: GraphNull | None) -> dict[str, float]:
    """One class's row of `class_test`, whose p-value allows for its bands but for no other class."""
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


def group_rates(
    cells: sp.csr_array, columns: np.ndarray, chance: np.ndarray, happened: np.ndarray, null: GraphNull | None
) -> pd.DataFrame:
    """A class's mean `probability` beside its true `rate`, in each of the `cells` (groups, nodes).

    `rate_low` to `rate_high` is the rate's 95 % interval, and `p_value` tests the probability. Where the model is off
    everywhere, that says little about one group. So `p_unusual` tests the `usual_rate`: what the group would have if
    it were like the median group of its column. Both p-values allow for the number of groups.
    """
    size = degrees(cells)
    count = cells @ happened.astype(np.float64)

    def inflation(chances: np.ndarray) -> np.ndarray:
        return np.ones(len(size)) if null is None else null.inflation(cells, chances)

    def p_values(chances: np.ndarray) -> np.ndarray:
        variance = cells @ (chances * (1 - chances)) * inflation(chances)
        return np.minimum(1, len(size) * count_p_values(cells, chances, count - cells @ chances, variance))

    curve = IsotonicRegression().fit_transform(chance, happened.astype(np.float64))  # the true rate at each chance
    # One odd group pulls the overall curve toward itself, and would make all others look odd. It cannot pull a median.
    shifts = logit((count + 0.5) / (size + 1)) - logit((cells @ curve + 0.5) / (size + 1))
    usual_rate = np.empty(len(size))
    p_unusual = p_values(curve)
    for column in np.unique(columns):
        own = columns == column
        usual = expit(logit(curve) + np.quantile(shifts[own], 0.5, weights=size[own], method="inverted_cdf"))
        usual_rate[own] = (cells @ usual / size)[own]
        p_unusual[own] = np.maximum(p_unusual, p_values(usual))[own]

    low, high = rate_interval(count, size, inflation(curve), 0.05)
    table = {
        "size": size.astype(int),
        "probability": cells @ chance / size,
        "rate": count / size,
        "rate_low": low,
        "rate_high": high,
        "p_value": p_values(chance),
        "usual_rate": usual_rate,
        "p_unusual": p_unusual,
    }
    return pd.DataFrame(table)


def binary_scores(probs: ArrayLike, labels: ArrayLike, positive: int = 1) -> dict[str, float | None]:
    """What matters for two classes, of which column `positive` is the one to find. An undefined value is None."""
    outcomes = Outcomes(probs, labels)
    chance = outcomes.probs[:, positive].double().numpy()
    is_positive = outcomes.labels == positive
    is_flagged = (outcomes.probs[:, positive] > outcomes.probs[:, 1 - positive]).numpy()
    positives = int(is_positive.sum())
    flagged = int(is_flagged.sum())
    found = int((is_positive & is_flagged).sum())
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
