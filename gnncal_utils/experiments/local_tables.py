"""Local error on a trained run's test nodes. Its floors and tests let linked nodes err together."""

import warnings
from typing import Any

from torch import Tensor

from ..errors import CalibrationWarning, check_choice
from ..metrics.bias import LocalBias, local_bias
from ..metrics.local import GAMMAS, lce, lce_table, lce_test
from ..predictions import Predictions
from .measures import Rows

EMBEDDINGS = ("hidden", "logits")
# What each kernel divides a squared distance d² by, as a function of the γ that the table shows.
KERNELS = {"d2/gamma": lambda gamma: gamma, "d2/2gamma2": lambda gamma: 2 * gamma**2}
DRAWS = 99
ESS = 30
GRAPH_NULL = {"null_model": "graph"}  # rows of format version 1 lack this column: they took nodes as independent


def check_reading(embedding: str, kernel: str) -> None:
    check_choice("embedding", embedding, EMBEDDINGS)
    check_choice("kernel", kernel, KERNELS)


def _test_rows(pred: Predictions, embedding: str) -> tuple[Tensor, Tensor, Tensor]:
    """The test nodes' probabilities, labels and vectors."""
    vectors = pred.logits if embedding == "logits" or pred.embedding is None else pred.embedding
    return (*pred.scored(), vectors[pred.mask()])


def _bias(rows: tuple[Tensor, Tensor, Tensor], **options: Any) -> LocalBias:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CalibrationWarning)  # a small graph gets the nearest ESS it allows
        return local_bias(*rows, ess=min(ESS, len(rows[0])), draws=DRAWS, **options)


def local_scores(
    pred: Predictions, seed: int, device: str, *, queries: int, embedding: str = "hidden", kernel: str = "d2/gamma"
) -> Rows:
    """Ferrini's Tables 2 and 3 with floors, and a last row, without `gamma`, at a mean ESS of 30."""
    rows = _test_rows(pred, embedding)
    options: dict[str, Any] = {"queries": queries, "seed": seed, "device": device}
    graph: dict[str, Any] = {"edge_index": pred.edge_index, "nodes": pred.mask()}

    shown = {KERNELS[kernel](gamma): gamma for gamma in GAMMAS}
    cells = lce_table(*rows, list(shown), draws=DRAWS, **options, **graph)
    cells["gamma"] = cells["gamma"].map(shown)

    bias = _bias(rows, **options, **graph)
    test = lce_test(*rows, bias.gamma, draws=DRAWS, **options, **graph)
    last = {"bins": 15, "lce": test.observed, "ess": lce(*rows, bias.gamma, **options).mean_ess}
    last |= {"floor": test.floor, "low": test.low, "high": test.high, "p_value": test.p_value}
    last |= {"local_mean_square": bias.mean_square, "local_bias": bias.rms, "local_p": bias.test.p_value}
    last["bandwidth"] = bias.gamma
    return [row | GRAPH_NULL for row in [*cells.to_dict("records"), last]]
