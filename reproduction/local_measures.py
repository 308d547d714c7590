"""The two methods of `local_bias` on simulated labels: which is stable, and reads a planted error rightly?

No calibrator of ours takes part. `python -m reproduction.local_measures` writes `results/local_measures.csv`.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch

import gnncal_utils as gu
from gnncal_utils.core import storage
from gnncal_utils.metrics.local_bias import METHODS
from gnncal_utils.metrics.outcomes import Outcomes

from .sources import ROOT, bias_in_points, markdown
from .validity import CORA_RHO, Worlds, hsu_gcn

PATH = ROOT / "results/local_measures.csv"
GRAPHS = ("cora", "citeseer", "twitch_engb")
PLANTED = (0.04, 0.08, 0.12)
OPPOSITE = 0.08
JITTER = 0.05
DRAWS = 30

Rows = Iterator[dict[str, Any]]


def _readings(pred: gu.Predictions, probs: torch.Tensor, labels: Any, seed: int, *, on_graph: bool) -> Rows:
    graph = {"edge_index": pred.edge_index, "nodes": pred.mask()} if on_graph else {}
    for method in METHODS:
        options = {"draws": 59, "seed": seed, "device": "cpu", "method": method}
        bias = gu.local_bias(probs, labels, pred.embedding[pred.mask()], **options, **graph)
        yield {"method": method, "mean_square": bias.mean_square, "low": bias.low, "high": bias.high}


def planted(pred: gu.Predictions, worlds: Worlds, bias: np.ndarray, rho: float) -> Rows:
    """`truth` is what is left of the planted bias once chances stay within 0 and 1, and the global curve is removed."""
    probs, labels = pred.scored()
    outcomes = Outcomes(probs, labels)
    chance = np.clip(outcomes.confidence - bias, 0, 1)
    truth = outcomes.curve.remove(outcomes.confidence - chance).std()
    for seed in range(DRAWS):
        drawn = worlds.draw(chance, rho, np.random.default_rng(seed))
        for row in _readings(pred, probs, drawn, seed, on_graph=rho > 0):
            yield row | {"truth": truth}


def jittered(pred: gu.Predictions, worlds: Worlds) -> Rows:
    """One draw of labels with a planted error. Each node's logits are multiplied by a random factor near 1."""
    rng = np.random.default_rng(0)
    labels = worlds.draw(worlds.probs.max(1) - OPPOSITE * worlds.side, 0, rng)
    logits = pred.logits[pred.mask()]
    for _ in range(10):
        factors = torch.from_numpy(rng.normal(1, JITTER, (len(logits), 1)))
        yield from _readings(pred, (logits * factors).softmax(1), labels, 0, on_graph=False)


def cases(pred: gu.Predictions) -> Iterator[tuple[str, Rows]]:
    worlds = Worlds(pred, steps=2)
    confidence = worlds.probs.max(1)
    yield "jitter", jittered(pred, worlds)
    yield "nothing", planted(pred, worlds, 0 * confidence, 0)
    for size in PLANTED:
        yield f"{100 * size:.0f} points", planted(pred, worlds, size * worlds.side, 0)
    yield "8 points, shared luck", planted(pred, worlds, OPPOSITE * worlds.side, CORA_RHO)
    by_confidence = np.sign(confidence - np.median(confidence))
    yield "8 points, opposite", planted(pred, worlds, OPPOSITE * worlds.side * by_confidence, 0)


def main() -> None:
    rows = []
    for dataset in GRAPHS:
        for case, readings in cases(hsu_gcn(dataset)):
            rows += [{"dataset": dataset, "case": case} | row for row in readings]
    storage.write_text(PATH, pd.DataFrame(rows).to_csv(index=False, float_format="%.4g", lineterminator="\n"))


def _summary(draws: pd.DataFrame) -> str:
    if draws["truth"].isna().all():
        return f"± {bias_in_points(draws['mean_square']).std():.2f}"
    covers = draws["truth"].between(draws["low"] - 1e-9, draws["high"])
    return f"{100 * max(0, draws['mean_square'].mean()) ** 0.5:.1f} ({100 * covers.mean():.0f} %)"


def both_measures() -> str:
    rows = pd.read_csv(PATH)
    cases = ["dataset", "case"]
    columns = {"truth": 100 * rows.groupby(cases, sort=False)["truth"].first()}
    for method, draws in rows.groupby("method", sort=False):
        columns[f"`{method}`"] = draws.groupby(cases, sort=False).apply(_summary)
    return markdown(pd.DataFrame(columns), 1)


BLOCKS = (both_measures,)

if __name__ == "__main__":
    main()
