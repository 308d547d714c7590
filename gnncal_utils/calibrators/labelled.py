"""Labelled nodes, their folds, and choosing between candidates on them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ..core.predictions import Predictions, indices
from ..core.randomness import generator

FOLDS = 5


class Labelled(NamedTuple):
    """Nodes whose labels a fit may use."""

    nodes: np.ndarray
    labels: Tensor

    @classmethod
    def of(cls, pred: Predictions, part: str) -> "Labelled":
        mask = pred.mask(part)
        return cls(indices(mask), pred.labels[mask])

    def take(self, chosen: np.ndarray) -> "Labelled":
        return Labelled(self.nodes[chosen], self.labels[chosen])

    def sample(self, most: int, seed: int) -> "Labelled":
        shuffled = generator(seed, 6).permutation(len(self.nodes))
        return self.take(np.sort(shuffled[:most]))

    def folds(self, seed: int, count: int = FOLDS) -> Iterator[tuple["Labelled", "Labelled"]]:
        """Pairs of nodes to fit on and nodes held out."""
        dealt = generator(seed, 5).permutation(len(self.nodes)) % count
        for fold in range(min(count, len(self.nodes))):
            yield self.take(dealt != fold), self.take(dealt == fold)


def cautious_scores(losses: np.ndarray) -> np.ndarray:
    """Each candidate's mean loss above that of candidate 0, plus one standard error of that difference.

    `losses` is (candidate, node), on held-out nodes. Only a gain that exceeds its noise scores below 0.
    """
    differences = losses - losses[0]
    return differences.mean(1) + differences.std(1) / differences.shape[1] ** 0.5


def cautious_choice(losses: np.ndarray) -> int:
    """The candidate of lowest `cautious_scores`."""
    return int(np.argmin(cautious_scores(losses)))
