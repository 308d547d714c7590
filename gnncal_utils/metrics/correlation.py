"""How much linked nodes err together."""

from collections.abc import Callable

import numpy as np

from ..core.graph import degrees
from ..core.predictions import Predictions, check_predictions, graph_of, indices
from .outcomes import GlobalCurve, Outcomes


def _related(pred: Predictions, rows: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A function that sums, for each of these rows, the values of those among them that it is related to."""
    if pred.links is not None:
        ends = pred.links.ends(rows)
        return lambda values: ends @ (ends.T @ values) - degrees(ends) * values
    among = graph_of(pred, "edge_correlation")[rows][:, rows]
    return lambda values: among @ values


def correlation_of(pred: Predictions, rows: np.ndarray, outcomes: Outcomes) -> float | None:
    """`edge_correlation`, for the `outcomes` of these `rows`."""
    related = _related(pred, rows)
    counts = related(np.ones(len(rows)))  # each row counts once for every row that it is related to
    if not counts.any():
        return None
    residual = GlobalCurve(outcomes).residual
    residual = residual - np.average(residual, weights=counts)
    variance = counts @ residual**2
    return float(residual @ related(residual) / variance) if variance > 1e-12 else None


def edge_correlation(pred: Predictions, *, part: str = "test") -> float | None:
    """Pearson's correlation between the residuals at the two ends of an edge, over the edges within `part`.

    A residual is confidence minus correctness, less the model's global curve. A positive value says that
    linked nodes are right or wrong together. That is no miscalibration, but it makes every test less sure.
    Where the rows are pairs, it is the correlation between pairs that share a node.

    Returns:
        A number from -1 to 1; None if no edge joins two scored nodes, or their residuals do not vary.

    >>> pred = gu.Predictions(probs=[0.6] * 4, labels=[1, 1, 0, 0], edge_index=[[0, 2], [1, 3]])
    >>> round(edge_correlation(pred), 2)
    1.0
    """
    check_predictions(pred)
    return correlation_of(pred, indices(pred.mask(part)), Outcomes.of(*pred.scored(part)))
