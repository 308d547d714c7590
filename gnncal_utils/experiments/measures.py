"""What is measured on a trained run. Each function gives rows of fractions, and can be sent to a worker.

In a row with `on_graph` 1, floors and p-values let linked nodes err together. Elsewhere they take nodes to be
independent, so that new rows can be averaged with those that sweeps have stored.
"""

import warnings
from typing import Any

from torch import Tensor

from ..core.notes import CalibrationWarning
from ..core.predictions import Predictions
from ..metrics.ece import classwise_ece, ece, ece_test, kde_ece
from ..metrics.factors import LEVELS, factor_test
from ..metrics.local_bias import local_bias
from ..metrics.scores import accuracy, brier, nll
from .fits import fitted

Rows = list[dict[str, Any]]
FERRINI_BINS = 20
LOCAL_DRAWS = 99
ON_GRAPH = {"on_graph": 1}


def scored_with_vectors(pred: Predictions, embedding: str = "hidden") -> tuple[Tensor, Tensor, Tensor]:
    """The test nodes' probabilities, labels, and `hidden` layer or `logits`."""
    vectors = pred.logits if embedding == "logits" or pred.embedding is None else pred.embedding
    return (*pred.scored(), vectors[pred.mask()])


def bias_columns(rows: tuple[Tensor, Tensor, Tensor], **options: Any) -> dict[str, float]:
    """`local_bias` at a mean ESS of 30, as columns of a row."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CalibrationWarning)  # a small graph gets the nearest ESS it allows
        bias = local_bias(*rows, ess=min(30, len(rows[0])), draws=LOCAL_DRAWS, **options)
    return {
        "local_mean_square": bias.mean_square,
        "local_bias": bias.rms,
        "local_p": bias.test.p_value,
        "bandwidth": bias.gamma,
    }


def scores(
    pred: Predictions,
    seed: int,
    device: str,
    *,
    bins: int = 15,
    calibrator: str | None = None,
    options: dict[str, Any] | None = None,
    queries: int = 0,
) -> Rows:
    """The six test metrics and the ECE's floor, after `calibrator` if one is named. `queries` adds the local bias."""
    if calibrator:
        pred = fitted(pred, calibrator, seed=seed, device=device, **options or {}).transform(pred)
    scored = pred.scored()
    test = ece_test(*scored, bins, seed, draws=199)
    row = {metric.__name__: metric(*scored) for metric in (accuracy, nll, brier)}
    row |= {
        "classwise_ece": classwise_ece(*scored),
        "kde_ece": kde_ece(*scored),
        "confidence": float(scored[0].amax(1).mean()),
    }
    row |= {
        "ece": test.observed,
        "ece_floor": test.floor,
        "ece_low": test.low,
        "ece_high": test.high,
        "ece_p": test.p_value,
    }
    if queries:
        row |= bias_columns(scored_with_vectors(pred), queries=queries, seed=seed, device=device)
    return [row]


def grid_scores(pred: Predictions, seed: int, device: str) -> Rows:
    """Validation metrics to choose by, and test metrics to report."""
    val, test = pred.scored("val"), pred.scored()
    row = {"val_nll": nll(*val), "val_accuracy": accuracy(*val), "val_ece": ece(*val, FERRINI_BINS)}
    result = ece_test(*test, FERRINI_BINS, seed, draws=199)
    return [row | {"nll": nll(*test), "accuracy": accuracy(*test), "ece": result.observed, "ece_floor": result.floor}]


def factor_scores(pred: Predictions, seed: int, device: str) -> Rows:
    """A row for each factor. The draws give p-values that are fine enough to correct for many tests."""
    return [{"factor": name, **ON_GRAPH, **vars(factor_test(pred, name, draws=199, seed=seed))} for name in LEVELS]
