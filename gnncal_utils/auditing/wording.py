"""Numbers and terms as a report words them. Shares come in as fractions."""

import math
from collections.abc import Sequence
from typing import Any

MOST_CHARACTERS = 60

# What each metric is called and what it means, for a reader who has not met it.
METRICS = {
    "accuracy": ("Accuracy", "the share of right predictions"),
    "ece": ("ECE", "the average error of the probabilities: how far confidence lies from accuracy"),
    "nll": ("NLL", "the log loss, which punishes giving the true class little probability"),
    "brier": ("Brier score", "the squared error of the probabilities"),
}
METHODS = {
    "ts": "temperature scaling",
    "vs": "vector scaling",
    "consensus": "the consensus method",
    "consensus_free": "the free consensus method",
}


def _hundredths(share: float, digits: int = 1) -> str:
    """A small share keeps two significant digits: a rare class's 0.04 % must not read as 0.0 %."""
    if 1e-6 <= abs(share) < 0.01:
        return f"{100 * share:.2g}"
    return f"{100 * share:.{digits}f}"


def percent(share: float, digits: int = 1) -> str:
    return f"{_hundredths(share, digits)} %"


def roundest_between(low: float, high: float) -> float:
    """The number with the fewest digits that lies strictly between the two, or else their middle."""
    middle = (low + high) / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 10))
    return next((value for value in rounded if low < value < high), middle)


def exact_percent(share: float) -> str:
    """For a threshold, which must not be rounded again."""
    return f"{100 * share:.9g} %"


def points(share: float) -> str:
    return f"{_hundredths(share)} points"


def span(low: float, high: float) -> str:
    """An interval of shares, in percent. It stands under a figure that has the percent sign."""
    return f"{_hundredths(low)} to {_hundredths(high)}"


def score(metric: str, value: float) -> str:
    return percent(value) if metric in ("accuracy", "ece") else f"{value:.3f}"


def change(metric: str, value: float) -> str:
    """A signed difference. That of two percentages is in points."""
    return f"{100 * value:+.1f}" if metric in ("accuracy", "ece") else f"{value:+.3f}"


def p_value(value: float) -> str:
    return "≤ 0.001" if value <= 0.001 else f"{value:.3f}"


def interval(metric: str, row: dict[str, Any], title: str = "") -> str:
    """The interval of a difference, from a row of `compare`."""
    if math.isnan(row["low"]):
        return "no interval"
    low, high = row["low"], row["high"]
    if metric == "ece":  # beside the two ECEs, neither can fall by more than it is
        low, high = max(low, -row["a"]), min(high, row["b"])
    return f"{title}{change(metric, low)} to {change(metric, high)}"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def in_a_list(texts: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def short(name: str) -> str:
    """A user's text, cut to a length that suits a sentence."""
    return name if len(name) <= MOST_CHARACTERS else name[: MOST_CHARACTERS - 1] + "…"
