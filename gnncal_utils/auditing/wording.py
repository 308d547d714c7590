"""Numbers and terms as a report words them. Shares come in as fractions."""

import re
from collections.abc import Sequence

from ..core.predictions import NOUNS
from .results import Results

MOST_CHARACTERS = 60

# What each metric is called and what it means, for a reader who has not met it.
METRICS = {
    "accuracy": ("Accuracy", "the share of right predictions"),
    "ece": ("ECE", "the average gap between confidence and accuracy"),
    "nll": ("NLL", "the log loss, which punishes giving the true class little probability"),
    "brier": ("Brier score", "the squared error of the probabilities"),
}


def noun(results: Results) -> str:
    """What a row is: a node, a pair or a graph."""
    return NOUNS[results.reading.get("about", "nodes")]


def reworded(text: str, row: str) -> str:
    """A text about nodes, for rows of any kind. It must be the package's own, and hold nothing of a user's."""
    return re.sub(r"(?<![-.\w])node(?=s?\b)", row, text)  # --nodes and .node_table() keep their names


def percent(share: float, digits: int = 1) -> str:
    """A small share keeps two significant digits: a rare class's 0.04 % must not read as 0.0 %."""
    if 1e-6 <= abs(share) < 0.01:
        return f"{100 * share:.2g} %"
    return f"{100 * share:.{digits}f} %"


def points(share: float) -> str:
    return percent(share).replace("%", "points")


def span(low: float, high: float) -> str:
    """An interval of shares, in percent. It stands under a figure that has the percent sign."""
    return f"{percent(low)} to {percent(high)}".replace(" %", "")


def score(metric: str, value: float) -> str:
    return percent(value) if metric in ("accuracy", "ece") else f"{value:.3f}"


def change(metric: str, value: float) -> str:
    """A signed difference. That of two percentages is in points."""
    return f"{100 * value:+.1f}" if metric in ("accuracy", "ece") else f"{value:+.3f}"


def p_value(value: float) -> str:
    return "≤ 0.001" if value <= 0.001 else f"{value:.3f}"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(texts: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def short(name: str) -> str:
    """A user's text, cut to a length that suits a sentence."""
    return name if len(name) <= MOST_CHARACTERS else name[: MOST_CHARACTERS - 1] + "…"
