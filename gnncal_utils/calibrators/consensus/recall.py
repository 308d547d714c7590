"""Finding the validation nodes of the fit among the rows at hand, without ids and in any order.

Their labels say something about the nodes around them, and must say nothing about themselves. Both need them to be
recognised. A node's *signature* is a few numbers made of its logits, its neighbours' logits and its degree. It is
matched within a tolerance, since a second run of the same model rounds differently. On another graph nothing matches.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree

from ...core.graph import degrees, neighbour_mean
from ..base import State
from ..inputs import Inputs
from ..labelled import Labelled

TOLERANCE = 2e-4  # where the median lead of the largest logit is 3


class Recalled(NamedTuple):
    """The rows that were recognised, and the place of each in the fit's list of remembered nodes."""

    nodes: np.ndarray
    places: np.ndarray


def signatures(inputs: Inputs, sharpness: float) -> np.ndarray:
    """(N, 2), or (N, 5) with edges."""
    waves = np.cos(np.outer(np.arange(inputs.classes), [1.0, 2.4]))  # any two unrelated directions would do
    waves -= waves.mean(0)  # so that adding a constant to a row's logits changes nothing
    waves /= np.linalg.norm(waves, axis=0)
    own = sharpness * (inputs.logits.double().numpy() @ waves)
    if inputs.edges is None:
        return own
    return np.column_stack([own, neighbour_mean(inputs.edges) @ own, degrees(inputs.edges)])


def _match(rows: np.ndarray, remembered: np.ndarray, tolerance: float) -> Recalled:
    distances, places = KDTree(remembered).query(rows, p=np.inf, distance_upper_bound=tolerance)
    nodes = np.flatnonzero(np.isfinite(distances))
    return Recalled(nodes, places[nodes])


def remember(rows: np.ndarray, val: Labelled) -> State:
    """The signatures and labels of the validation nodes. One that could be taken for another node is left out."""
    distinct, first = np.unique(rows[val.nodes], axis=0, return_index=True)
    matches = np.bincount(_match(rows, distinct, 2 * TOLERANCE).places, minlength=len(distinct))
    unmistakable = val.take(first[matches == 1])
    return {"signatures": torch.from_numpy(rows[unmistakable.nodes]), "labels": unmistakable.labels}


def recall(rows: np.ndarray, state: State) -> Recalled:
    """`rows` are the signatures of the nodes at hand."""
    return _match(rows, state["signatures"].numpy(), TOLERANCE)
