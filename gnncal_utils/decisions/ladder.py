"""Learn-then-test (Angelopoulos et al. 2021): test thresholds in a fixed order, and stop at the first that fails.

The order is a *ladder*, from a strict threshold down to the loosest. It is built without labels. If a threshold that
errs too often is passed, then so was the first such threshold on the ladder. That is one test, so its level is the
level of the whole walk, however long the ladder.
"""

import math

import numpy as np
from scipy.special import expit
from scipy.stats import binom

STEPS = 100  # each accepts about 1 % of the rows more
HAIR = 1e-4  # in log-odds: a threshold lies just below a row's value, so that rounding cannot move that row across
DOUBT = 0.2  # a guess of the error is raised by this share of the allowed error
NEARLY = 0.98  # of the best chance of passing
USUAL_START = 0.25  # share of the rows


def labels_needed(error: float, confidence: float) -> int:
    """The fewest accepted labels that can pass the test, if none of them is wrong.

    >>> [labels_needed(error, 0.9) for error in (0.1, 0.05, 0.01)]
    [22, 45, 230]
    """
    return math.ceil(math.log1p(-confidence) / math.log1p(-error))


def _at_or_above(log_odds: np.ndarray, values: np.ndarray, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each threshold: how many rows reach it, and the sum of their `values`."""
    order = np.argsort(-log_odds)
    counts = np.searchsorted(-log_odds[order], -thresholds, side="right")
    return counts, np.r_[0, np.cumsum(values[order])][counts]


def _chance_of_passing(
    shares: np.ndarray, risks: np.ndarray, labels: int, error: float, confidence: float
) -> np.ndarray:
    """For thresholds that accept these `shares` of the rows, of which the shares `risks` are wrong."""
    kept = binom.ppf(np.linspace(0.1, 0.9, 5)[:, None], labels, shares)  # five typical counts of accepted labels
    allowed_mistakes = binom.ppf(1 - confidence, kept, error) - 1
    return binom.cdf(allowed_mistakes, kept, np.minimum(risks, 1)).mean(0)


def build(log_odds: np.ndarray, labels: int, error: float, confidence: float, *, calibrated: bool) -> np.ndarray:
    """The ladder for rows with these `log_odds` of being right, of which `labels` will be labelled.

    Its first step matters most, since nothing is accepted if that fails. One that is too strict keeps too few labels
    to pass, and one that is too loose keeps too many mistakes. So each step's error is guessed, and with it the chance
    of passing. Of the steps with nearly the best chance, the ladder starts at the one nearest to a quarter of the rows.

    Log-odds that are `calibrated` give the guess. Otherwise the error is taken to grow evenly with the accepted share.
    A wrong guess costs accepted rows, and never the guarantee.
    """
    thresholds = np.unique(np.quantile(log_odds, np.arange(STEPS) / STEPS, method="lower"))[::-1] - HAIR
    counts, expected_mistakes = _at_or_above(log_odds, expit(-log_odds), thresholds)
    shares = counts / len(log_odds)
    guess = expected_mistakes / counts if calibrated else shares * error / 2
    passing = _chance_of_passing(shares, guess + DOUBT * error, labels, error, confidence)
    good = np.flatnonzero(passing >= NEARLY * passing.max())
    return thresholds[good[np.abs(shares[good] - USUAL_START).argmin()] :]


def walk(ladder: np.ndarray, log_odds: np.ndarray, wrong: np.ndarray, error: float, confidence: float) -> float:
    """The last threshold that these labelled rows pass before one fails; infinite if the first one fails.

    A threshold passes if so few mistakes would be rare (at most 1 - confidence) were its error as high as `error`.
    """
    kept, mistakes = _at_or_above(log_odds, wrong, ladder)
    passes = binom.cdf(mistakes, kept, error) <= 1 - confidence
    passed = ladder[np.logical_and.accumulate(passes)]
    return float(passed[-1]) if len(passed) else math.inf
