"""What is measured on a trained run. Each function gives rows of fractions, and can be sent to a worker.

Floors and p-values take nodes to be independent, as in the rows that sweeps have stored, except those of the factors.
"""

import warnings
from typing import Any

from ..calibrators.registry import make_calibrator
from ..errors import CalibrationWarning
from ..metrics.bias import local_bias
from ..metrics.factors import LEVELS, factor_test
from ..metrics.kde import kde_ece
from ..metrics.local import lce, lce_table, lce_test
from ..metrics.nulls import ece_test
from ..metrics.scores import accuracy, brier, classwise_ece, ece, nll
from ..predictions import Predictions

Rows = list[dict[str, Any]]
FERRINI_BINS = 20


def _local(pred: Predictions, seed: int, device: str, queries: int) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments of a local metric on the test nodes."""
    embedding = pred.logits if pred.embedding is None else pred.embedding
    return (*pred.scored(), embedding[pred.mask()]), {"queries": queries, "seed": seed, "device": device}


def _bias(arguments: tuple[Any, ...], options: dict[str, Any]) -> dict[str, float]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CalibrationWarning)  # a small graph gets the nearest ESS it allows
        bias = local_bias(*arguments, ess=min(30, len(arguments[0])), draws=99, **options)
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
        pred = make_calibrator(calibrator, seed=seed, device=device, **options or {}).fit(pred).transform(pred)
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
    return [row | (_bias(*_local(pred, seed, device, queries)) if queries else {})]


def grid_scores(pred: Predictions, seed: int, device: str) -> Rows:
    """Validation metrics to choose by, and test metrics to report."""
    val, test = pred.scored("val"), pred.scored()
    row = {"val_nll": nll(*val), "val_accuracy": accuracy(*val), "val_ece": ece(*val, FERRINI_BINS)}
    result = ece_test(*test, FERRINI_BINS, seed, draws=199)
    return [row | {"nll": nll(*test), "accuracy": accuracy(*test), "ece": result.observed, "ece_floor": result.floor}]


def local_scores(pred: Predictions, seed: int, device: str, *, queries: int) -> Rows:
    """Ferrini's Tables 2 and 3 with floors, and a last row, without `gamma`, at a mean ESS of 30."""
    arguments, options = _local(pred, seed, device, queries)
    cells = lce_table(*arguments, draws=99, **options).drop(columns="p_adjusted")
    bias = _bias(arguments, options)
    options["gamma"] = bias["bandwidth"]
    test = lce_test(*arguments, draws=99, **options)
    equal = {"bins": 15, "lce": test.observed, "ess": lce(*arguments, **options).mean_ess}
    equal |= {"floor": test.floor, "low": test.low, "high": test.high, "p_value": test.p_value}
    return [*cells.to_dict("records"), equal | bias]


def factor_scores(pred: Predictions, seed: int, device: str) -> Rows:
    """A row for each factor. `on_graph` tells these rows from stored ones whose null took nodes to be independent."""
    return [{"factor": factor, "on_graph": 1, **vars(factor_test(pred, factor, seed=seed))} for factor in LEVELS]
