"""Conformal scores: for each row and class, a number that is low where the class is plausible.

SNAPS also takes the mean score of the nodes whose features are most similar to a node's own. Those are sought among
the nodes of the fit, whose features and scores are kept. Were they sought among the rows at hand, an unrelated row
could change any set.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from ..calibrators.features import columns_in_use, narrowed, products, row_hashes, scrambled
from ..calibrators.inputs import how_to_give
from ..calibrators.matching import check_inputs, match_features
from ..core import storage
from ..core.errors import InputError
from ..core.graph import degrees, neighbour_mean
from ..core.predictions import Predictions, graph_of
from ..core.sparse import compact
from .estimate import LEAST, Estimated

SCORES = ("auto", "lac", "aps", "raps", "daps", "snaps")
RAPS_PENALTY = 0.01
RAPS_FREE_RANKS = 5
SNAPS_NEAREST = 20
SNAPS_MOST_NODES = 50_000  # every node is compared with every other
PAIRS_AT_ONCE = 2**23
DENSE = 0.1  # from this share of ones, a dense product is faster


def uniforms(probs: np.ndarray, seed: int) -> np.ndarray:
    """(N,) numbers that are spread evenly over (0, 1), each a hash of the seed and of the row's own probabilities.

    Numbers drawn in turn would change when rows are added or reordered. The logs are rounded first, so that
    a second run of the same model seldom changes a row's number.
    """
    bits = scrambled(row_hashes(np.log(probs + LEAST).round(2)).view(np.uint64) + np.uint64(seed))
    bits ^= bits >> np.uint64(31)  # the last step of SplitMix64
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


def _binarised(features: Any) -> sp.csr_array:
    return sp.csr_array(compact(features) > 0).astype(np.float32)


def all_alike(state: storage.Arrays) -> bool:
    """Whether the rows that SNAPS keeps are all the same once binarised, as always positive features are."""
    known = storage.unpack_csr("features", state)
    return bool(np.isin(known.sum(axis=0), (0, known.shape[0])).all())


def _among_similar(pred: Predictions, rows: np.ndarray, own: np.ndarray, state: storage.Arrays) -> np.ndarray:
    """For `rows`: the scores of the 20 nearest by the cosine of binarised features, weighted by that cosine.

    A node must not find itself, so nodes with the very same features do not count. One that shares no feature with
    any other keeps its `own` score.
    """
    pred = match_features("snaps", state["feature_names"].tolist(), pred)
    check_inputs("snaps", ["features"], {"features": int(state.get("width", state["features_shape"][1]))}, pred)
    own_features = _binarised(pred.features)[rows]
    own_sizes = torch.from_numpy(np.diff(own_features.indptr))[:, None]  # with any that no node of the fit has
    asking = sp.csr_array(narrowed(own_features, state.get("columns")))
    known = storage.unpack_csr("features", state)
    times, _ = products(known.toarray() if known.nnz > DENSE * known.shape[0] * known.shape[1] else known)
    sizes = torch.from_numpy(known.sum(axis=1))
    inverse_lengths = sizes.clamp(min=1).rsqrt()

    means = own.copy()
    step = max(1, PAIRS_AT_ONCE // max(known.shape))
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        features = torch.from_numpy(asking[part].toarray())
        shared = times(features.T.contiguous()).T.contiguous()  # whole numbers, so rounding breaks no tie
        shared.masked_fill_((shared == sizes) & (sizes == own_sizes[part]), 0)
        # A node's own length is the same in all its cosines, and cancels.
        cosines, nearest = shared.mul_(inverse_lengths).topk(min(SNAPS_NEAREST, len(sizes)))
        weights = cosines.double().numpy()
        total = weights.sum(1, keepdims=True)
        weighted = np.einsum("ij,ijk->ik", weights, state["scores"][nearest.numpy()])
        np.divide(weighted, total, out=means[part], where=total > 0)
    return means


def learn(score: str, estimated: Estimated, seed: int) -> storage.Arrays:
    """What the score keeps of the rows of the fit. Only SNAPS keeps anything, and no label is in reach."""
    if score != "snaps":
        return {}
    pred = estimated.pred
    nodes = graph_of(pred, score).shape[0]
    if pred.features is None:
        raise InputError(f"snaps needs node features; {how_to_give('features')}, or use daps or auto")
    if nodes > SNAPS_MOST_NODES:
        raise InputError(
            f"this graph is too large for snaps, which compares all pairs of nodes: it has {nodes:,} nodes, "
            f"and the limit is {SNAPS_MOST_NODES:,}. Use auto or daps, whose cost is linear"
        )
    features = _binarised(pred.features)
    columns = columns_in_use(features)
    state = storage.pack_csr("features", narrowed(features, columns))
    state["feature_names"] = np.array(pred.feature_names or [], dtype=str)
    state["scores"] = aps(estimated.probs, uniforms(estimated.probs, seed))
    if columns is not None:
        state |= {"columns": columns, "width": np.array(features.shape[1])}
    return state


def compute(score: str, estimated: Estimated, state: storage.Arrays, seed: int, rows: np.ndarray) -> np.ndarray:
    """(len(rows), K) scores. That of a class which the model rules out is infinite."""
    if score in ("auto", "lac"):  # Sadinle et al. 2019
        scores = 1 - estimated.probs[rows]
    else:
        own = aps(estimated.probs, uniforms(estimated.probs, seed), RAPS_PENALTY if score == "raps" else 0)
        parts = [own[rows]]
        if score in ("daps", "snaps"):  # Zargarbashi et al. 2023
            edges = graph_of(estimated.pred, score)
            around = np.where(degrees(edges)[:, None] > 0, neighbour_mean(edges) @ own, own)  # isolated: its own
            parts.append(around[rows])
        if score == "snaps":  # Song et al. 2024
            parts.append(_among_similar(estimated.pred, rows, own[rows], state))
        scores = sum(parts[1:], parts[0]) / len(parts)
    scores[estimated.ruled_out[rows]] = np.inf
    return scores
