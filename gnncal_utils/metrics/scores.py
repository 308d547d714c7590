"""Global metrics. Each gives a fraction, and sums in float64."""

import warnings

import numpy as np
import pandas as pd
import torch
from scipy.stats import norm
from torch import Tensor

from ..core.arrays import TINY, ArrayLike
from ..core.binning import bin_of
from ..core.errors import check_number
from ..core.notes import CalibrationWarning
from .outcomes import Outcomes, labelled


def accuracy(probs: ArrayLike, labels: ArrayLike) -> float:
    """The share of nodes whose most probable class is their label.

    Args:
        probs: (N, K) probabilities, or (N,) probabilities of class 1.
        labels: (N,) classes from 0. A node with label -1 is skipped.

    >>> gu.accuracy([[0.75, 0.25], [0.25, 0.75]], [0, 0])
    0.5
    """
    return float(Outcomes.of(probs, labels).correct.mean())


def nll_by_node(probs: Tensor, labels: Tensor, floor: float) -> np.ndarray:
    given = probs.gather(1, labels[:, None])[:, 0].double()
    return -given.clamp(min=floor).log().numpy()


def nll(probs: ArrayLike, labels: ArrayLike, *, floor: float | None = None) -> float:
    """Mean negative log-likelihood: -ln of the probability that the label was given. Lower is better.

    Args:
        probs: (N, K) probabilities, or (N,) probabilities of class 1.
        labels: (N,) classes from 0. A node with label -1 is skipped.
        floor: smaller probabilities are raised to it. By default it is `pred.floor` for the result of
            `pred.scored()`, and else the least normal float32.

    >>> round(gu.nll([[0.5, 0.5]], [0]), 3)
    0.693
    """
    if floor is None:
        floor = getattr(probs, "nll_floor", None)
    probs, labels, _ = labelled(probs, labels)
    given = probs.gather(1, labels[:, None]).double()
    if floor is None:
        floor = TINY
        if zeros := int((given == 0).sum()):
            warnings.warn(
                f"the label has probability 0 in {zeros:,} of {len(given):,} rows, and each counts 87.3 in the NLL. "
                "If the probabilities were rounded, pass floor= half a step, as a report does",
                CalibrationWarning,
                stacklevel=2,
            )
    return float(nll_by_node(probs, labels, check_number("floor", floor, 0, 1)).mean())


def brier_by_node(probs: Tensor, labels: Tensor) -> np.ndarray:
    error = probs.to(torch.float64, copy=True)
    error[torch.arange(len(labels)), labels] -= 1
    return error.square_().sum(1).numpy()


def brier(probs: ArrayLike, labels: ArrayLike) -> float:
    """The Brier score: the mean squared distance from the probabilities to the one-hot label, from 0 to 2.

    Args:
        probs: (N, K) probabilities, or (N,) probabilities of class 1.
        labels: (N,) classes from 0. A node with label -1 is skipped.

    >>> gu.brier([[0.75, 0.25]], [0])
    0.125
    """
    probs, labels, _ = labelled(probs, labels)
    return float(brier_by_node(probs, labels).mean())


def grouped_error(gap: np.ndarray, groups: np.ndarray) -> float:
    return float(np.abs(np.bincount(groups, gap)).sum() / len(gap))


def ece(probs: ArrayLike, labels: ArrayLike, bins: int = 15, *, strategy: str = "width") -> float:
    """Expected calibration error of the top label (Naeini et al. 2015; Guo et al. 2017).

    Nodes are binned by confidence, their largest probability. ECE is the mean, over nodes, of the distance
    between their bin's confidence and its accuracy. Noise alone makes it positive: see `ece_test`.

    Args:
        probs: (N, K) probabilities, or (N,) probabilities of class 1.
        labels: (N,) classes from 0. A node with label -1 is skipped.
        bins: how many bins. Each is [low, high), and the last holds 1 too.
        strategy: bins of equal `width`, or of equal `mass`.

    >>> ece([[0.875, 0.125]] * 4, [0, 0, 0, 1])
    0.125
    """
    outcomes = Outcomes.of(probs, labels)
    return grouped_error(outcomes.gap, bin_of(outcomes.confidence, bins, strategy))


def classwise_ece(probs: ArrayLike, labels: ArrayLike, bins: int = 15) -> float:
    """The ECE of each class's probability against that class's frequency, averaged over classes (Kull et al. 2019).

    Args:
        probs, labels, bins: as in `ece`.

    >>> gu.classwise_ece([[0.75, 0.25]] * 2, [0, 1])
    0.25
    """
    probs, labels, _ = labelled(probs, labels)
    columns = (column.double().numpy() for column in probs.T)
    return float(np.mean([grouped_error(p - (labels == k).numpy(), bin_of(p, bins)) for k, p in enumerate(columns)]))


def bin_gap(confidence: np.ndarray, correct: np.ndarray, bins: int) -> np.ndarray:
    groups = bin_of(confidence, bins)
    return np.abs(np.bincount(groups, correct)[groups] / np.bincount(groups)[groups] - confidence)


def nodewise_error(probs: ArrayLike, labels: ArrayLike, bins: int = 15) -> Tensor:
    """For each node, the distance between its confidence and its bin's accuracy (Hsu et al. 2022).

    Args:
        probs, labels, bins: as in `ece`.

    Returns:
        (N,) errors; NaN where the label is -1.

    >>> gu.nodewise_error([0.75, 0.75, 0.75], [1, 0, -1]).tolist()
    [0.25, 0.25, nan]
    """
    outcomes = Outcomes.of(probs, labels)
    return outcomes.per_row(bin_gap(outcomes.confidence, outcomes.correct, bins))


def reliability(probs: ArrayLike, labels: ArrayLike, bins: int = 15, *, strategy: str = "width") -> pd.DataFrame:
    """The table behind a reliability diagram.

    Args:
        probs, labels, bins, strategy: as in `ece`.

    Returns:
        A row for every bin, empty ones too: its `count`, mean `confidence`, `accuracy`, and the accuracy's
        Wilson 95 % interval `low` to `high`, which takes nodes to be independent.

    >>> gu.reliability([0.75] * 4, [1, 1, 1, 0], bins=2).round(2).loc[1].tolist()
    [4.0, 0.75, 0.75, 0.3, 0.95]
    """
    outcomes = Outcomes.of(probs, labels)
    return binned_rates(outcomes.confidence, outcomes.correct, bins, strategy)


def binned_rates(chance: np.ndarray, happened: np.ndarray, bins: int, strategy: str) -> pd.DataFrame:
    """The table of `reliability`, for any event and its predicted chance."""
    groups = bin_of(chance, bins, strategy)
    count = np.bincount(groups, minlength=bins)
    size = np.where(count > 0, count, np.nan)
    rate = np.bincount(groups, happened, bins) / size
    z = norm.ppf(0.975)
    centre = (rate * size + z**2 / 2) / (size + z**2)
    half = z * np.sqrt(size * rate * (1 - rate) + z**2 / 4) / (size + z**2)
    columns = {
        "count": count,
        "confidence": np.bincount(groups, chance, bins) / size,
        "accuracy": rate,
        "low": np.clip(centre - half, 0, rate),
        "high": np.clip(centre + half, rate, 1),
    }
    return pd.DataFrame(columns).rename_axis("bin")
