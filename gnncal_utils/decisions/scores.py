"""Conformal scores: for each row and class, a number that is low where the class is plausible."""

import numpy as np

from ..calibrators.feature_evidence import fingerprints
from ..core import storage
from ..core.graph import degrees, neighbour_mean
from ..core.predictions import graph_of
from . import lookalikes
from .estimate import LEAST, View

SCORES = ("auto", "lac", "aps", "raps", "daps", "snaps")
RAPS_PENALTY = 0.01
RAPS_FREE_RANKS = 5


def uniforms(probs: np.ndarray, seed: int) -> np.ndarray:
    """(N,) numbers that are spread evenly over (0, 1), each a hash of the seed and of the row's own probabilities.

    Numbers drawn in turn would change when rows are added or reordered. The logs are rounded first, so that
    a second run of the same model seldom changes a row's number.
    """
    bits = fingerprints(np.log(probs + LEAST).round(2)).view(np.uint64) + np.uint64(seed)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):  # SplitMix64
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(multiplier)
    return (bits + 0.5) / 2.0**64


def aps(probs: np.ndarray, u: np.ndarray, penalty: float = 0) -> np.ndarray:
    """The probability of the classes ranked above a class, plus the share 1 - u of its own (Romano et al. 2020).

    RAPS adds a `penalty` for each rank beyond the fifth (Angelopoulos et al. 2021).

    >>> aps(np.array([[0.2, 0.5, 0.3]]), u=np.array([0.5]))
    array([[0.9 , 0.25, 0.65]])
    """
    likeliest_first = np.argsort(-probs, axis=1, kind="stable")
    ranked = np.take_along_axis(probs, likeliest_first, axis=1)
    ranks = np.arange(1, probs.shape[1] + 1)
    ranked_scores = ranked.cumsum(1) - u[:, None] * ranked + penalty * np.maximum(ranks - RAPS_FREE_RANKS, 0)
    scores = np.empty_like(probs)
    np.put_along_axis(scores, likeliest_first, ranked_scores, axis=1)
    return scores


def _around(score: str, view: View, own: np.ndarray) -> np.ndarray:
    """The mean of the neighbours' scores. A node without neighbours keeps its own."""
    edges = graph_of(view.pred, score)
    return np.where(degrees(edges)[:, None] > 0, neighbour_mean(edges) @ own, own)


def learn(score: str, view: View, seed: int) -> storage.Arrays:
    """What the score keeps of the rows of the fit. No label is in reach."""
    if score != "snaps":
        return {}
    graph_of(view.pred, score)
    return lookalikes.remember(view.pred, aps(view.probs, uniforms(view.probs, seed)))


def compute(score: str, view: View, state: storage.Arrays, seed: int, rows: np.ndarray) -> np.ndarray:
    """(len(rows), K) scores. That of a class which the model rules out is infinite."""
    if score in ("auto", "lac"):  # Sadinle et al. 2019
        scores = 1 - view.probs[rows]
    else:
        own = aps(view.probs, uniforms(view.probs, seed), RAPS_PENALTY if score == "raps" else 0)
        parts = [own[rows]]
        if score in ("daps", "snaps"):  # Zargarbashi et al. 2023
            parts.append(_around(score, view, own)[rows])
        if score == "snaps":  # Song et al. 2024
            parts.append(lookalikes.mean_score(view.pred, rows, own[rows], state))
        scores = sum(parts[1:], parts[0]) / len(parts)
    scores[view.ruled_out[rows]] = np.inf
    return scores
