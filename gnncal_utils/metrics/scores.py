"""Global metrics. Each takes `probs` (N, K) and `labels` (N,), skips label -1, and sums in float64."""

import warnings

import numpy as np
import pandas as pd
import torch
from scipy.stats import norm
from torch import Tensor

from ..arrays import TINY, ArrayLike
from ..errors import CalibrationWarning, check_number
from ..tools.binning import bin_of
from .outcomes import Outcomes, labelled


def accuracy(probs: ArrayLike, labels: ArrayLike) -> float:
    """The share of nodes whose most probable class is their label."""
    return float(Outcomes.of(probs, labels).correct.mean())


def nll(probs: ArrayLike, labels: ArrayLike, *, floor: float | None = None) -> float:
    """Mean negative log-likelihood, with probabilities raised to `floor`.

    By default that is `pred.floor` for the result of `pred.scored()`, and else the least normal float32.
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
    return float(-given.clamp(min=check_number("floor", floor, 0, 1)).log().mean())


def brier(probs: ArrayLike, labels: ArrayLike) -> float:
    """Mean squared distance to the one-hot label, from 0 to 2."""
    probs, labels, _ = labelled(probs, labels)
    error = probs.to(torch.float64, copy=True)
    error[torch.arange(len(labels)), labels] -= 1
    return float(error.square_().sum() / len(labels))


def grouped_error(gap: np.ndarray, groups: np.ndarray) -> float:
    return float(np.abs(np.bincount(groups, gap)).sum() / len(gap))


def ece(probs: ArrayLike, labels: ArrayLike, bins: int = 15, *, strategy: str = "width") -> float:
    """Expected calibration error of the top label, in bins of equal `width` or equal `mass`.

    >>> ece([[0.875, 0.125]] * 4, [0, 0, 0, 1])
    0.125
    """
    outcomes = Outcomes.of(probs, labels)
    return grouped_error(outcomes.gap, bin_of(outcomes.confidence, bins, strategy))


def classwise_ece(probs: ArrayLike, labels: ArrayLike, bins: int = 15) -> float:
    """The ECE of each class's probability against that class's frequency, averaged over classes."""
    probs, labels, _ = labelled(probs, labels)
    columns = (column.double().numpy() for column in probs.T)
    return float(np.mean([grouped_error(p - (labels == k).numpy(), bin_of(p, bins)) for k, p in enumerate(columns)]))


def bin_gap(confidence: np.ndarray, correct: np.ndarray, bins: int) -> np.ndarray:
    groups = bin_of(confidence, bins)
    return np.abs(np.bincount(groups, correct)[groups] / np.bincount(groups)[groups] - confidence)


def nodewise_error(probs: ArrayLike, labels: ArrayLike, bins: int = 15) -> Tensor:
    """For each node, the distance between its confidence and its bin's accuracy."""
    outcomes = Outcomes.of(probs, labels)
    return outcomes.per_row(bin_gap(outcomes.confidence, outcomes.correct, bins))


def reliability(probs: ArrayLike, labels: ArrayLike, bins: int = 15, *, strategy: str = "width") -> pd.DataFrame:
    """A row for every bin: `count`, mean `confidence`, `accuracy` and its Wilson 95 % interval `low`, `high`."""
    outcomes = Outcomes.of(probs, labels)
    groups = bin_of(outcomes.confidence, bins, strategy)
    count = np.bincount(groups, minlength=bins)
    size, z = np.where(count > 0, count, np.nan), norm.ppf(0.975)
    confidence, right = (np.bincount(groups, values, bins) / size for values in (outcomes.confidence, outcomes.correct))
    centre = (right * size + z**2 / 2) / (size + z**2)
    half = z * np.sqrt(size * right * (1 - right) + z**2 / 4) / (size + z**2)
    interval = {"low": np.clip(centre - half, 0, right), "high": np.clip(centre + half, right, 1)}
    return pd.DataFrame({"count": count, "confidence": confidence, "accuracy": right, **interval}).rename_axis("bin")
