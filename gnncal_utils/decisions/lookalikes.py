"""The third part of SNAPS: the mean score of the nodes whose features are most like a node's own.

The look-alikes are sought among the nodes of the fit, whose features and scores are kept. Were they sought among the
rows at hand, an unrelated row could change any set.
"""

import numpy as np
import scipy.sparse as sp
import torch

from ..calibrators.cautions import check_inputs, match_features
from ..calibrators.inputs import OPTIONAL, needed, offered
from ..core import storage
from ..core.errors import InputError
from ..core.predictions import Predictions
from ..core.sparse import Operator, compact

NEAREST = 20
MOST_NODES = 50_000  # every node is compared with every other
PAIRS_AT_ONCE = 2**23
DENSE = 0.1  # from this share of ones, a dense product is faster


def _binarised(pred: Predictions) -> sp.csr_array:
    return sp.csr_array(compact(needed(pred.features)) > 0).astype(np.float32)


def remember(pred: Predictions, scores: np.ndarray) -> storage.Arrays:
    if pred.features is None:
        raise InputError(f"snaps needs node features; {OPTIONAL['features'][1]}, or use daps or auto")
    if len(scores) > MOST_NODES:
        raise InputError(
            f"this graph is too large for snaps, which compares all pairs of nodes: it has {len(scores):,} nodes, "
            f"and the limit is {MOST_NODES:,}. Use auto or daps, whose cost is linear"
        )
    names = np.array(pred.feature_names or [], dtype=str)
    return storage.pack_csr("features", _binarised(pred)) | {"scores": scores, "feature_names": names}


def all_alike(state: storage.Arrays) -> bool:
    """Whether the remembered rows are all the same once binarised, as features that are always positive are."""
    known = storage.unpack_csr("features", state)
    return bool(np.isin(known.sum(axis=0), (0, known.shape[0])).all())


def _features_like(pred: Predictions, state: storage.Arrays) -> sp.csr_array:
    """The binarised features, with the columns of the fit."""
    names = state["feature_names"].tolist()
    if names and pred.feature_names:
        return _binarised(pred)[:, match_features("snaps", names, pred.feature_names)]
    check_inputs("snaps", ["features"], {"features": int(state["features_shape"][1])}, offered(pred))
    return _binarised(pred)


def mean_score(pred: Predictions, rows: np.ndarray, own: np.ndarray, state: storage.Arrays) -> np.ndarray:
    """For `rows`: the scores of the 20 nearest by the cosine of binarised features, weighted by that cosine.

    A node must not find itself, so nodes with the very same features do not count. One that shares no feature with
    any other keeps its `own` score.
    """
    asking = _features_like(pred, state)[rows]
    known = storage.unpack_csr("features", state)
    dense = known.nnz > DENSE * known.shape[0] * known.shape[1]
    times = torch.from_numpy(known.toarray()).matmul if dense else Operator(known).times
    inverse_lengths = torch.from_numpy(np.maximum(known.sum(axis=1), 1)).rsqrt()
    sizes = torch.from_numpy(known.sum(axis=1))

    means = own.copy()
    step = max(1, PAIRS_AT_ONCE // max(known.shape))
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        features = torch.from_numpy(asking[part].toarray())
        shared = times(features.T.contiguous()).T.contiguous()  # whole numbers, so rounding breaks no tie
        shared.masked_fill_((shared == sizes) & (sizes == features.sum(1, keepdim=True)), 0)
        # A node's own length is the same in all its cosines, and cancels.
        cosines, nearest = shared.mul_(inverse_lengths).topk(min(NEAREST, len(sizes)))
        weights = cosines.double().numpy()
        total = weights.sum(1, keepdims=True)
        weighted = np.einsum("ij,ijk->ik", weights, state["scores"][nearest.numpy()])
        np.divide(weighted, total, out=means[part], where=total > 0)
    return means
