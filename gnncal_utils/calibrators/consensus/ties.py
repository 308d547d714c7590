"""Step 3: give the model's class back its lead, and keep the confidence honest.

Where the consensus prefers another class, the nearest probabilities that keep the model's class are a *tie*:
(0.1, 0.9) becomes (0.5, 0.5). Such nodes claim 50 % and are right far less often. Two corrections make the claim true:

- *Pooling* also ties the nodes whose class leads by less than `threshold`, in log-odds. They are right more often than
  they then claim.
- A `cap` lowers the confidence of tied nodes, by spreading some probability over all classes.
"""

import numpy as np
from scipy.optimize import brentq

from ...core.numerics import bin_of

CAPS = (0.5, 0.45, 0.4, 0.35, 0.3, 0.25, 0.2, 0.1, 0.0)  # a tie cannot exceed 0.5, so the first does nothing
RAMP = 0.3  # in log-odds: from being pooled to being left alone, so that nothing jumps
ECE_PRICE = 4  # in NLL
ECE_LIMIT = 0.01  # beyond it, the price is EXCESS_PRICE more, which no gain in NLL repays
EXCESS_PRICE = 100
ECE_BINS = 15
LEAST_LEAD = 1e-3  # the least lead of the model's class, in log-odds
LEAST_PROBABILITY = 1e-300  # of a class that is not ruled out


def tie(probs: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """The predicted class and the classes that would stay above it all get their mean probability.

    >>> tie(np.array([[0.1, 0.7, 0.2], [0.6, 0.3, 0.1]]), predicted=np.array([0, 0]))
    array([[0.4, 0.4, 0.2],
           [0.6, 0.3, 0.1]])
    """
    tied = probs.copy()
    overruled = np.flatnonzero(probs.argmax(1) != predicted)
    own = probs[overruled, predicted[overruled], None]
    largest_first = -np.sort(-probs[overruled], axis=1)
    means = (own + largest_first.cumsum(1)) / np.arange(2, probs.shape[1] + 2)  # with the 1, 2, ... largest
    level = means.max(1)
    tied[overruled] = np.minimum(probs[overruled], level[:, None])
    tied[overruled, predicted[overruled]] = level
    return tied


class Ties:
    """The model's class against the runner-up, at n nodes whose consensus has the probabilities `probs`."""

    def __init__(self, probs: np.ndarray, predicted: np.ndarray, allowed: np.ndarray) -> None:
        rows = np.arange(len(probs))
        self.probs = probs
        self.uniform = allowed / allowed.sum(1, keepdims=True)
        self.tied = tie(probs, predicted)
        self.own = (rows, predicted)
        rivals = self.tied.copy()
        rivals[self.own] = -1
        self.rival = (rows, rivals.argmax(1))
        self.lead = self.tied[self.own] - self.tied[self.rival]
        self.log_odds = np.log(self.tied[self.own]) - np.log(self.tied[self.rival] + LEAST_PROBABILITY)

    def _steps(self, threshold: float, cap: float) -> tuple[np.ndarray, np.ndarray]:
        """How much probability each node hands to the runner-up, and then how much of its confidence the cap takes."""
        kept = self.lead * np.clip((self.log_odds - threshold) / RAMP, 0, 1)
        handed = (self.lead - kept) / 2
        limit = np.maximum(cap + kept, self.uniform[self.own])
        return handed, np.maximum(self.tied[self.own] - handed - limit, 0)

    def _over_confidence(self, threshold: float, cap: float) -> float:
        handed, taken = self._steps(threshold, cap)
        return float((self.tied[self.own] - handed - taken - self.probs[self.own]).mean())

    def apply(self, threshold: float, cap: float) -> np.ndarray:
        """(n, K) probabilities in which no class is above the model's."""
        handed, taken = self._steps(threshold, cap)
        probs = self.tied.copy()
        probs[self.own] -= handed
        probs[self.rival] += handed
        share = taken / np.maximum(probs[self.own] - self.uniform[self.own], 1e-12)
        return probs + share[:, None] * (self.uniform - probs)

    def logits(self, threshold: float, cap: float) -> np.ndarray:
        """The logs of `apply`, with each tie broken for the model's class."""
        logits = np.log(self.apply(threshold, cap) + LEAST_PROBABILITY)
        logits[self.own] = np.maximum(logits[self.own], logits[self.rival] + LEAST_LEAD)
        return logits

    def _balanced(self, cap: float) -> float:
        """The threshold that pools just so many nodes that the mean confidence is the mean chance of being right."""
        nobody = -RAMP
        everybody = min(self.log_odds.max(), 30)  # a class that has no rival is never pooled
        if self._over_confidence(nobody, cap) <= 1e-9:
            return nobody
        if self._over_confidence(everybody, cap) >= 0:
            return everybody
        return brentq(self._over_confidence, nobody, everybody, args=(cap,), xtol=1e-4)

    def _cost(self, threshold: float, cap: float) -> float:
        """The NLL and the ECE to expect if the consensus is right. No label is needed, so no label adds noise."""
        probs = self.apply(threshold, cap)
        nll = -(self.probs * np.log(probs + LEAST_PROBABILITY)).sum(1).mean()
        gaps = np.bincount(bin_of(probs[self.own], ECE_BINS), probs[self.own] - self.probs[self.own])
        ece = abs(gaps).sum() / len(probs)
        return float(nll + ECE_PRICE * ece + EXCESS_PRICE * max(0, ece - ECE_LIMIT))

    def best_correction(self) -> tuple[float, float]:
        """The threshold and the cap."""
        accuracy = float(self.probs[self.own].mean())  # the highest honest cap for a model that is mostly wrong
        caps = (*CAPS, accuracy) if accuracy < 0.5 else CAPS
        return min(((self._balanced(cap), cap) for cap in caps), key=lambda pair: self._cost(*pair))
