"""Local error on a trained run's test nodes. Its floors and tests let linked nodes err together."""

from typing import Any

from ..core.errors import check_choice
from ..core.predictions import Predictions
from ..metrics.lce import GAMMAS, lce, lce_table, lce_test
from .measures import LOCAL_DRAWS, ON_GRAPH, Rows, bias_columns, scored_with_vectors

EMBEDDINGS = ("hidden", "logits")
# What each kernel divides a squared distance d² by, as a function of the γ that the table shows.
KERNELS = {"d2/gamma": lambda gamma: gamma, "d2/2gamma2": lambda gamma: 2 * gamma**2}


def check_reading(embedding: str, kernel: str) -> None:
    check_choice("embedding", embedding, EMBEDDINGS)
    check_choice("kernel", kernel, KERNELS)


def local_scores(
    pred: Predictions, seed: int, device: str, *, queries: int, embedding: str = "hidden", kernel: str = "d2/gamma"
) -> Rows:
    """Ferrini's Tables 2 and 3 with floors, and a last row, without `gamma`, at a mean ESS of 30."""
    probs, labels, vectors = scored_with_vectors(pred, embedding)
    options: dict[str, Any] = {"queries": queries, "seed": seed, "device": device}
    graph: dict[str, Any] = {"edge_index": pred.edge_index, "nodes": pred.mask()}

    shown = {KERNELS[kernel](gamma): gamma for gamma in GAMMAS}
    cells = lce_table(probs, labels, vectors, list(shown), draws=LOCAL_DRAWS, **options, **graph)
    cells["gamma"] = cells["gamma"].map(shown)

    bias = bias_columns((probs, labels, vectors), **options, **graph)
    test = lce_test(probs, labels, vectors, bias["bandwidth"], draws=LOCAL_DRAWS, **options, **graph)
    last = {"bins": 15, "lce": test.observed, "ess": lce(probs, labels, vectors, bias["bandwidth"], **options).mean_ess}
    last |= {"floor": test.floor, "low": test.low, "high": test.high, "p_value": test.p_value}
    return [row | ON_GRAPH for row in [*cells.to_dict("records"), last | bias]]
