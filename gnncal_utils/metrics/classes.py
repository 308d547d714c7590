"""Each class on its own. The top label hides a class that is too likely whether or not it is predicted."""

import numpy as np
import pandas as pd
from scipy.stats import norm, rankdata

from ..core.arrays import ArrayLike
from ..core.errors import InputError
from ..core.predictions import Predictions, check_predictions, indices
from .counts import count_p_values
from .dependence import Redraws, redraws_of
from .fields import fields_of
from .outcomes import Outcomes, labelled
from .scores import binned_rates
from .trend import cells_of

BAND_EDGES = np.array([0, 0.05, 0.2, 0.5, 0.8, 0.95, 1])


def _one_class(chance: np.ndarray, is_class: np.ndarray, redraws: Redraws | None, classes: int) -> dict[str, float]:
    """Test the class's count among all nodes, and in each band of its probability."""
    band = np.searchsorted(BAND_EDGES[1:-1], chance, side="right")
    cells = cells_of(np.zeros_like(band), band)
    sizes = np.diff(cells.indptr)
    expected = cells @ chance
    counts = cells @ is_class.astype(np.float64)
    variance = cells @ (chance * (1 - chance))
    if redraws is not None:
        # The null is fitted to right and wrong. With several rivals, neighbours may also share which one they are.
        doubling = 2 if classes > 2 else 1
        variance *= 1 + doubling * (redraws.inflation(cells, chance) - 1)
    p_values = count_p_values(cells, chance, counts - expected, variance)
    worst = int(np.argmax(np.where(p_values[1:] == p_values[1:].min(), np.abs(counts - expected)[1:], -1)))
    margin = norm.ppf(0.975) * variance[0] ** 0.5 + 0.5
    bands = np.count_nonzero(sizes[1:])
    return {
        "count": int(counts[0]),
        "probability": expected[0] / sizes[0],
        "rate": counts[0] / sizes[0],
        "low": max(0, expected[0] - margin) / sizes[0],
        "high": min(1, (expected[0] + margin) / sizes[0]),
        "band_from": BAND_EDGES[worst],
        "band_to": BAND_EDGES[worst + 1],
        "band_probability": expected[1 + worst] / max(1, sizes[1 + worst]),
        "band_rate": counts[1 + worst] / max(1, sizes[1 + worst]),
        # Half of the class's share goes to its total, and the bands divide the rest.
        "p_value": min(1, 2 * p_values[0], 2 * bands * p_values[1:].min()),
    }


def class_table(probs: np.ndarray, labels: np.ndarray, names: list[str], redraws: Redraws | None) -> pd.DataFrame:
    """`class_test` for a null that is fitted already."""
    rows = [
        _one_class(probs[:, label].astype(np.float64).clip(0, 1), labels == label, redraws, len(names))
        for label in range(len(names))
    ]
    table = pd.DataFrame(rows)
    table.insert(0, "class", names)
    if len(names) == 2:  # one test, seen from both sides
        table["p_value"] = table["p_value"].iloc[1]
    else:
        table["p_value"] = np.minimum(1, len(names) * table["p_value"])
    return table


def class_test(pred: Predictions, *, part: str = "test", seed: int = 0) -> pd.DataFrame:
    """Does each class occur as often as its probabilities say? Errors may be correlated along `pred`'s edges.

    A class is counted among all nodes of `part`, and in six bands of its own probability.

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
    check_predictions(pred)
    probs, labels = pred.scored(part)
    redraws = redraws_of(fields_of(pred, indices(pred.mask(part)), seed), Outcomes.of(probs, labels))
    return class_table(probs.numpy(), labels.numpy(), pred.class_names, redraws)


def _positive_class(probs: ArrayLike, labels: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each labelled node: P(class 1), whether it is of class 1, and whether it is predicted to be."""
    probs, labels, _ = labelled(probs, labels)
    if probs.shape[1] != 2:
        raise InputError(f"this needs two classes, but probs has {probs.shape[1]}")
    return probs[:, 1].double().numpy(), labels.numpy() == 1, probs.argmax(1).numpy() == 1


def binary_scores(probs: ArrayLike, labels: ArrayLike) -> dict[str, float | None]:
    """What matters for two classes, with class 1 as the positive one.

    Args:
        probs: (N, 2) probabilities, or (N,) probabilities of class 1.
        labels: (N,) classes; -1 is skipped.

    Returns:
        `base_rate` (the share of positives) and `mean_probability`; the counts `positives`, `flagged`
        (predicted positive) and `found` (both); `recall`, `precision`, and `auroc`: the chance that
        a positive gets a higher probability than a negative. A value that is undefined is None.

    >>> scores = binary_scores([0.1, 0.4, 0.3, 0.8], [0, 0, 1, 1])
    >>> scores["recall"], scores["auroc"]
    (0.5, 0.75)
    """
    chance, positive, flagged = _positive_class(probs, labels)
    positives = int(positive.sum())
    found = int((positive & flagged).sum())
    pairs = positives * (len(chance) - positives)
    pairs_in_order = float(rankdata(chance)[positive].sum()) - positives * (positives + 1) / 2
    return {
        "base_rate": positives / len(chance),
        "mean_probability": float(chance.mean()),
        "positives": positives,
        "flagged": int(flagged.sum()),
        "found": found,
        "recall": found / positives if positives else None,
        "precision": found / int(flagged.sum()) if flagged.any() else None,
        "auroc": pairs_in_order / pairs if pairs else None,
    }


def positive_reliability(
    probs: ArrayLike, labels: ArrayLike, bins: int = 15, *, strategy: str = "width"
) -> pd.DataFrame:
    """The table of `reliability` for two classes, where `confidence` is P(class 1) and `accuracy` that class's rate.

    >>> positive_reliability([0.25] * 4, [0, 0, 0, 1], bins=2).loc[0, ["confidence", "accuracy"]].tolist()
    [0.25, 0.25]
    """
    chance, positive, _ = _positive_class(probs, labels)
    return binned_rates(chance, positive, bins, strategy)
