"""The risk-coverage curve: how the error grows as more predictions are accepted."""

import numpy as np
import pandas as pd

from ..core.arrays import ArrayLike, as_tensor, refuse_rows
from ..core.errors import InputError
from ..core.predictions import Predictions, check_predictions, indices


def risk_coverage(pred: Predictions, chance: ArrayLike = None, *, part: str = "test") -> pd.DataFrame:
    """The error among the k surest predictions, for every k. It describes labelled rows, and guarantees nothing.

    Args:
        pred: predictions with labels.
        chance: (N,) values for all rows that rank them, surest highest, such as `rule.chance(pred)`. By default the
            model's confidence.
        part: the labelled rows to score.

    Returns:
        A row for each k, with the k-th highest value as `threshold`, the share of rows that k is as `coverage`, and
        the error among them as `risk`. Tied rows count as if in random order. The mean of `risk` is the area under the
        curve (AURC), and lower is better.

    >>> pred = gu.Predictions(probs=[0.9, 0.8, 0.7, 0.6], labels=[1, 1, 0, 1])
    >>> gu.risk_coverage(pred)["risk"].round(2).tolist()
    [0.0, 0.0, 0.33, 0.25]
    """
    check_predictions(pred)
    rows = indices(pred.mask(part))
    if not len(rows):
        raise InputError(f"the risk needs labelled {part} rows, and these predictions have none")
    values = pred.probs.amax(1) if chance is None else as_tensor("chance", chance)
    if values.shape not in ((len(pred.labels),), (len(pred.labels), 1)):
        raise InputError(f"chance has shape {tuple(values.shape)}; expected ({len(pred.labels)},), one value a row")
    values = values.double().reshape(-1)
    refuse_rows("chance", values.isnan() & pred.mask(part), "the value is NaN")

    wrong = (pred.probs.argmax(1) != pred.labels).numpy()[rows]
    negated, level, counts = np.unique(-values.numpy()[rows], return_inverse=True, return_counts=True)
    mistakes = np.repeat(np.bincount(level, wrong) / counts, counts)  # tied rows share theirs
    kept = np.arange(1, len(rows) + 1)
    columns = {"threshold": np.repeat(-negated, counts), "coverage": kept / len(rows), "risk": mistakes.cumsum() / kept}
    return pd.DataFrame(columns)
