"""Give the model's class back its lead where a calibrator prefers another, and keep the confidence honest.

The nearest probabilities that keep the model's class are a *tie*: (0.1, 0.9) becomes (0.5, 0.5). Such rows claim 50 %
and are right far less often. Two corrections make the claim true:

- *Pooling* also ties the rows whose class leads by less than `threshold`, in log-odds. They are right more often than
  they then claim.
- A `cap` lowers the confidence of tied rows, by spreading some probability over all classes.
"""

import numpy as np
import torch
from scipy.optimize import brentq
from torch import Tensor

from ..core.numerics import bin_of

# A tie cannot exceed 0.5, so the first cap does nothing.
CAPS = (0.5, 0.4875, 0.475, 0.45, 0.425, 0.4, 0.35, 0.3, 0.25, 0.2, 0.1, 0.0)
RAMP = 0.3  # in log-odds: from being pooled to being left alone, so that nothing jumps
FOCUS = 4  # the rivals share what a pooled class hands over by their probabilities to this power
ECE_PRICE = 1  # in NLL
ECE_LIMIT = 0.01  # beyond it, the price is EXCESS_PRICE more, which no gain in NLL repays
EXCESS_PRICE = 100
ECE_BINS = 15
LEAST_LEAD = 1e-3  # the least lead of the model's class, in log-odds
LEAST_PROBABILITY = 1e-300  # of a class that is not ruled out
Number = float | Tensor


def tie(probs: Tensor, predicted: Tensor) -> Tensor:
    """The predicted class and the classes that would stay above it all get their mean probability.

    >>> tie(torch.tensor([[0.1, 0.7, 0.2], [0.6, 0.3, 0.1]]), predicted=torch.tensor([[0], [0]]))
    tensor([[0.4000, 0.4000, 0.2000],
            [0.6000, 0.3000, 0.1000]])
    """
    own = probs.gather(1, predicted)
    largest_first = probs.sort(dim=1, descending=True).values
    sizes = torch.arange(2, probs.shape[1] + 2, device=probs.device)
    means = (own + largest_first.cumsum(1)) / sizes  # with the 1, 2, ... largest
    level = means.amax(1, keepdim=True)
    return torch.minimum(probs, level).scatter(1, predicted, level)


class Ties:
    """The `predicted` class (n,) against its rivals, in n rows whose best estimate is `probs` (n, K)."""

    def __init__(self, probs: Tensor, predicted: Tensor, allowed: Tensor, focus: float = FOCUS) -> None:
        self.probs = probs
        self.predicted = predicted = predicted[:, None]
        self.chance = probs.gather(1, predicted)  # that the predicted class is right
        self.uniform = allowed.double() / allowed.sum(1, keepdim=True)
        self.least = self.uniform.gather(1, predicted)
        self.tied = tie(probs, predicted)
        self.own = self.tied.gather(1, predicted)
        rivals = self.tied.scatter(1, predicted, 0)
        runner_up = rivals.amax(1, keepdim=True) + LEAST_PROBABILITY
        self.lead = (self.own - runner_up).clamp(min=0)
        self.log_odds = self.own.log() - runner_up.log()
        weights = (rivals / runner_up) ** focus
        self.runner_up_share = 1 / weights.sum(1, keepdim=True).clamp(min=1)
        self.shares = weights * self.runner_up_share

    def _steps(self, threshold: Number, cap: Number) -> tuple[Tensor, Tensor]:
        """How much probability each row hands to the rivals, and then how much of its confidence the cap takes."""
        kept = self.lead * ((self.log_odds - threshold) / RAMP).clamp(0, 1)
        handed = (self.lead - kept) / (1 + self.runner_up_share)
        limit = torch.maximum(cap + kept, self.least)
        return handed, (self.own - handed - limit).clamp(min=0)

    def _over_confidence(self, threshold: float, cap: float) -> float:
        handed, taken = self._steps(threshold, cap)
        return float((self.own - handed - taken - self.chance).mean())

    def apply(self, threshold: Number, cap: Number) -> Tensor:
        """(n, K) probabilities in which no class is above the model's."""
        handed, taken = self._steps(threshold, cap)
        own = self.own - handed
        probs = (self.tied + handed * self.shares).scatter(1, self.predicted, own)
        share = taken / (own - self.least).clamp(min=1e-12)
        return probs + share * (self.uniform - probs)

    def logits(self, correction: Tensor) -> Tensor:
        """The logs of `apply` for this threshold and cap, with each tie broken for the model's class."""
        logits = (self.apply(correction[0], correction[1]) + LEAST_PROBABILITY).log()
        runner_up = logits.scatter(1, self.predicted, -torch.inf).amax(1, keepdim=True)
        own = torch.maximum(logits.gather(1, self.predicted), runner_up + LEAST_LEAD)
        return logits.scatter(1, self.predicted, own)

    def _balanced(self, cap: float) -> float:
        """The threshold that pools just so many rows that the mean confidence is the mean chance of being right."""
        nobody = -RAMP
        everybody = min(float(self.log_odds.max()), 30)  # a class that has no rival is never pooled
        if self._over_confidence(nobody, cap) <= 1e-9:
            return nobody
        if self._over_confidence(everybody, cap) >= 0:
            return everybody
        return brentq(self._over_confidence, nobody, everybody, args=(cap,), xtol=1e-4)

    def _cost(self, threshold: float, cap: float) -> float:
        """The NLL and the ECE to expect if the estimate is right. No label is needed, so no label adds noise."""
        probs = self.apply(threshold, cap)
        nll = -(self.probs * (probs + LEAST_PROBABILITY).log()).sum(1).mean()
        confidence = probs.gather(1, self.predicted)[:, 0].numpy()
        gaps = np.bincount(bin_of(confidence, ECE_BINS), confidence - self.chance[:, 0].numpy())
        ece = abs(gaps).sum() / len(probs)
        return float(nll + ECE_PRICE * ece + EXCESS_PRICE * max(0, ece - ECE_LIMIT))

    def best_correction(self) -> Tensor:
        """The threshold and the cap."""
        accuracy = float(self.chance.mean())  # the highest honest cap for a model that is mostly wrong
        caps = (*CAPS, accuracy) if accuracy < 0.5 else CAPS
        best = min(((self._balanced(cap), cap) for cap in caps), key=lambda pair: self._cost(*pair))
        return torch.tensor(best, dtype=torch.float64)
