"""How much linked nodes err together."""

import numpy as np
import scipy.sparse as sp

from ..predictions import Predictions, check_predictions, graph_of, indices
from .outcomes import GlobalCurve, Outcomes


def correlation_along_edges(matrix: sp.csr_array, nodes: np.ndarray, outcomes: Outcomes) -> float | None:
    """`edge_correlation`, for the `outcomes` of `nodes` in the adjacency `matrix`."""
    among = matrix[nodes][:, nodes]
    ends = np.diff(among.indptr)  # each node counts once for every edge that ends at it
    if not ends.any():
        return None
    residual = GlobalCurve(outcomes).residual
    residual = residual - np.average(residual, weights=ends)
    variance = ends @ residual**2
    return float(residual @ (among @ residual) / variance) if variance > 1e-12 else None


def edge_correlation(pred: Predictions, *, part: str = "test") -> float | None:
    """Pearson's correlation between the residuals at the two ends of an edge, over the edges within `part`.

    A residual is confidence minus correctness, less the model's global curve. A positive value says that
    linked nodes are right or wrong together. That is no miscalibration, but it makes every test less sure.

    Returns:
        A number from -1 to 1; None if no edge joins two scored nodes, or their residuals do not vary.

    >>> pred = gu.Predictions(probs=[0.6] * 4, labels=[1, 1, 0, 0], edge_index=[[0, 2], [1, 3]])
    >>> round(edge_correlation(pred), 2)
    1.0
    """
    check_predictions(pred)
    matrix = graph_of(pred, "edge_correlation")
    return correlation_along_edges(matrix, indices(pred.mask(part)), Outcomes.of(*pred.scored(part)))
