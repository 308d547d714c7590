"""What is measured on a trained run. A measure takes `(pred, seed, device)`, and gives rows of fractions.

In a row with `on_graph` 1, floors and p-values let linked nodes err together. Elsewhere they take nodes to be
independent, so that new rows can be averaged with those that sweeps have stored.
"""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict
from typing import Any

from torch import Tensor

from ...calibrators.base import Calibrator
from ...calibrators.registry import make_calibrator
from ...calibrators.state import Fit
from ...core.notes import CalibrationWarning, caught_notes, warn
from ...core.predictions import Predictions
from ...metrics.ece import classwise_ece, ece, ece_test, kde_ece
from ...metrics.factors import LEVELS, factor_test
from ...metrics.lce import GAMMAS, lce, lce_table, lce_test
from ...metrics.local_bias import local_bias
from ...metrics.scores import accuracy, brier, nll
from .store import digest

Rows = list[dict[str, Any]]
Fits = dict[str, Fit]

FERRINI_BINS = 20
DRAWS = 199  # of labels under the null; their p-values are fine enough to correct for many tests
LOCAL_DRAWS = 99
ON_GRAPH = {"on_graph": 1}
EMBEDDINGS = ("hidden", "logits")
# What each kernel divides a squared distance d² by, as a function of the γ that the table shows.
KERNELS = {"d2/gamma": lambda gamma: gamma, "d2/2gamma2": lambda gamma: 2 * gamma**2}

SHOWN_BY_SCORES = ("nll_raised", "class_not_in_validation")  # the codes of warnings that a table makes needless
REMEMBERED = ("cagcn", "gats")  # they are slow, and read neither features nor embedding
_memory: ContextVar[Fits | None] = ContextVar("fits", default=None)


@contextmanager
def remembering(fits: Fits) -> Iterator[None]:
    """Inside, `fitted` looks in `fits` first, and adds to them. A notebook often wants a table's fit again."""
    token = _memory.set(fits)
    try:
        yield
    finally:
        _memory.reset(token)


def _fit(calibrator: Calibrator, pred: Predictions) -> Calibrator:
    with caught_notes() as notes:
        calibrator.fit(pred)
    for note in notes:
        if note.code not in SHOWN_BY_SCORES:
            warn(note)
    return calibrator


def fitted(pred: Predictions, name: str, **options: Any) -> Any:
    """The fitted calibrator, without the warnings that a table makes needless."""
    calibrator = make_calibrator(name, **options)
    fits = _memory.get()
    if fits is None or name not in REMEMBERED:
        return _fit(calibrator, pred)
    tensors = [pred.logits, pred.labels, pred.edge_index, *map(pred.mask, ("train", "val", "calib"))]
    key = digest(tensors, repr([name, asdict(calibrator), pred.class_names, pred.calibrated_by]))
    if key not in fits:
        fits[key] = _fit(calibrator, pred).dump_fit()
    return calibrator.load_fit(*copy.deepcopy(fits[key]))


def scored_with_vectors(pred: Predictions, embedding: str = "hidden") -> tuple[Tensor, Tensor, Tensor]:
    """The test nodes' probabilities, labels, and `hidden` layer or `logits`."""
    vectors = pred.logits if embedding == "logits" or pred.embedding is None else pred.embedding
    return (*pred.scored(), vectors[pred.mask()])


def bias_columns(scored: tuple[Tensor, Tensor, Tensor], **options: Any) -> dict[str, float]:
    """`local_bias`, as columns of a row. Rows without the column `fixed_neighbours` are of its method `binned`."""
    bias = local_bias(*scored, ess=min(30, len(scored[0])), draws=LOCAL_DRAWS, **options)
    size = {"local_mean_square": bias.mean_square, "local_bias": bias.rms}
    return size | {"local_p": bias.test.p_value, "bandwidth": bias.gamma, "fixed_neighbours": 1}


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
    probs, labels = pred.scored()
    row = {"accuracy": accuracy(probs, labels), "nll": nll(probs, labels, floor=pred.floor)}
    row |= {metric.__name__: metric(probs, labels) for metric in (brier, classwise_ece, kde_ece)}
    row["confidence"] = float(probs.amax(1).mean())
    test = ece_test(probs, labels, bins, seed, draws=DRAWS)
    row.update(ece=test.observed, ece_floor=test.floor, ece_low=test.low, ece_high=test.high, ece_p=test.p_value)
    if queries:
        row |= bias_columns(scored_with_vectors(pred), queries=queries, seed=seed, device=device)
    return [row]


def grid_scores(pred: Predictions, seed: int, device: str) -> Rows:
    """Validation metrics to choose by, and test metrics to report."""
    val, test = pred.scored("val"), pred.scored()
    row = {"val_nll": nll(*val), "val_accuracy": accuracy(*val), "val_ece": ece(*val, FERRINI_BINS)}
    result = ece_test(*test, FERRINI_BINS, seed, draws=DRAWS)
    return [row | {"nll": nll(*test), "accuracy": accuracy(*test), "ece": result.observed, "ece_floor": result.floor}]


def factor_scores(pred: Predictions, seed: int, device: str) -> Rows:
    """A row for each of Hsu's factors, with the test of whether the error depends on it."""
    return [{"factor": name, **ON_GRAPH, **vars(factor_test(pred, name, draws=DRAWS, seed=seed))} for name in LEVELS]


def local_scores(pred: Predictions, seed: int, device: str, *, queries: int, embedding: str, kernel: str) -> Rows:
    """Ferrini's Tables 2 and 3 with floors, and a last row, without `gamma`, at a mean ESS of 30."""
    scored = scored_with_vectors(pred, embedding)
    options: dict[str, Any] = {"queries": queries, "seed": seed, "device": device}
    on_graph: dict[str, Any] = options | {"edge_index": pred.edge_index, "nodes": pred.mask()}

    shown = {KERNELS[kernel](gamma): gamma for gamma in GAMMAS}
    cells = lce_table(*scored, list(shown), draws=LOCAL_DRAWS, **on_graph)
    cells["gamma"] = cells["gamma"].map(shown)

    with warnings.catch_warnings(action="ignore", category=CalibrationWarning):  # a small graph gets the ESS it allows
        at_equal_ess = lce(*scored, ess=min(30, len(scored[0])), **options)
    test = lce_test(*scored, at_equal_ess.gamma, draws=LOCAL_DRAWS, **on_graph)
    last = bias_columns(scored, **on_graph) | {"bandwidth": at_equal_ess.gamma}
    last |= {"bins": 15, "lce": test.observed, "ess": at_equal_ess.mean_ess}
    last |= {"floor": test.floor, "low": test.low, "high": test.high, "p_value": test.p_value}
    return [row | ON_GRAPH for row in [*cells.to_dict("records"), last]]
