"""The share of positives that two-class probabilities are meant for, where `with_base_rate` has set it."""

import re

from scipy.stats import binomtest

from .predictions import Predictions

STEP = re.compile(r"(?:, then )?with_base_rate\(([\d.e-]+)\)$")
CLEARLY_OTHER = 1.5  # times the odds


def with_step(calibrated_by: str | None, rate: float) -> str:
    """`calibrated_by` after a move to `rate`. It is the one record of the move, and every file keeps it."""
    before = STEP.sub("", calibrated_by or "")
    return f"{before}{', then ' if before else ''}with_base_rate({rate!r})"


def stated_rate(pred: Predictions) -> float | None:
    found = STEP.search(pred.calibrated_by or "")
    return float(found[1]) if found else None


def other_rate(pred: Predictions, part: str) -> float | None:
    """The share of positives among the labelled rows of `part`, if it is clearly not the stated rate. Else None."""
    stated = stated_rate(pred)
    labels = pred.labels[pred.mask(part)]
    if stated is None or not len(labels):
        return None
    positives = int((labels == 1).sum())
    rate = positives / len(labels)
    odds = (rate * (1 - stated), stated * (1 - rate))
    clear = max(odds) > CLEARLY_OTHER * min(odds) and binomtest(positives, len(labels), stated).pvalue < 0.001
    return rate if clear else None
