"""The runs behind docs/results/calibrators.md, into results/calibrators/STUDY.csv. Finished runs are skipped.

Usage: python -m reproduction.calibrator_runs FOLDER [STUDY ...]. FOLDER holds NAME.npz for the graphs that are
neither in the catalogue nor in GNNCAL_DATA. The studies are those of STUDIES; by default, all.
"""

import sys
import warnings
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import gnncal_utils as gu
from gnncal_utils.core import storage
from gnncal_utils.experiments import hsu_config, stored_train, tuned_options

from .rivals import calibrated, correct_and_smooth, logistic_stack, retrained
from .sources import DESIGN, HELD_OUT, ROOT, SEVEN

Rows = Iterator[dict[str, Any]]
LEFT_OUT = {"all": {}, "no features": {"features": None}, "neither": {"features": None, "embedding": None}}
SPLITS = {  # runs of a GCN and of a GAT, each on another of Hsu's five splits
    **dict.fromkeys(["cora", "citeseer", "citeseer_full", "chameleon_filtered"], (5, 5)),
    **dict.fromkeys(["pubmed", "photo", "cs", "physics"], (3, 3)),
    **dict.fromkeys(["computers", "flickr", "minesweeper", "twitch_de"], (3, 1)),
    "twitch_engb": (5, 3),
    "tolokers": (3, 0),
}
SIZES = (25, 50, 100, 250, 500, 1000)
SHARES = (5, 10, 20, 40)


def _scores(pred: gu.Predictions, *, local: bool = False) -> dict[str, float]:
    scored = pred.scored()
    row = {metric.__name__: metric(*scored) for metric in (gu.accuracy, gu.nll, gu.brier, gu.ece)}
    if local:
        graph = {"edge_index": pred.edge_index, "nodes": pred.mask()}
        bias = gu.local_bias(*scored, pred.embedding[pred.mask()], ess=30, draws=59, device="cpu", **graph)
        row["local_mean_square"] = bias.mean_square
    return row


def _ours(pred: gu.Predictions, method: str, inputs: str) -> gu.Predictions:
    return pred.replace(logits=calibrated(pred.replace(**LEFT_OUT[inputs]), method).logits)


def _hsu_run(graph: Any, backbone: str, seed: int) -> gu.Predictions:
    return stored_train(graph, gu.kfold_split(graph, seed), hsu_config(graph.name, backbone), seed=seed, device="cpu")


def comparison(graph: Any, backbone: str, seed: int) -> Rows:
    """Ours, TS and GATS under Hsu's protocol. GATS has its authors' recipe and settings."""
    pred = _hsu_run(graph, backbone, seed)
    gats = calibrated(pred, "gats", recipe="hsu", seed=seed, **tuned_options("gats", graph.name, backbone))
    yield {"method": "uncalibrated"} | _scores(pred)
    yield {"method": "ts"} | _scores(calibrated(pred, "ts"))
    yield {"method": "gats"} | _scores(gats)
    for method, inputs in product(("auto", "consensus_free"), LEFT_OUT):
        yield {"method": method, "inputs": inputs} | _scores(_ours(pred, method, inputs))


def after_mend(graph: Any, backbone: str, seed: int) -> Rows:
    """`auto` again. The other studies' committed rows were made before `ties.py` had its limit on the ECE."""
    pred = _hsu_run(graph, backbone, seed)
    for inputs in LEFT_OUT:
        yield {"method": "auto", "inputs": inputs} | _scores(_ours(pred, "auto", inputs))


def _local_rows(pred: gu.Predictions) -> Rows:
    yield {"method": "ts"} | _scores(calibrated(pred, "ts"), local=True)
    for method, inputs in product(("auto", "consensus_free"), ("all", "no features")):
        yield {"method": method, "inputs": inputs} | _scores(_ours(pred, method, inputs), local=True)


def local_biases(graph: Any, backbone: str, seed: int) -> Rows:
    return _local_rows(_hsu_run(graph, backbone, seed))


def rivals(graph: Any, backbone: str, seed: int) -> Rows:
    pred = _hsu_run(graph, backbone, seed)
    stacked = logistic_stack(pred)
    yield {"method": "logistic_stack", "inputs": "all"} | _scores(stacked)
    yield {"method": "correct_smooth", "inputs": "all"} | _scores(correct_and_smooth(stacked))
    yield {"method": "correct_smooth", "inputs": "neither"} | _scores(correct_and_smooth(pred))
    yield {"method": "retrained", "inputs": "all"} | _scores(retrained(pred, graph, hsu_config(graph.name), seed))
    for method, inputs in product(("support_ts", "support_stack"), ("all", "neither")):
        yield {"method": method, "inputs": inputs} | _scores(_ours(pred, method, inputs))


def few_labels(graph: Any, backbone: str, seed: int, size: int) -> Rows:
    """A model that is trained on 10 % of the nodes, and stopped on the `size` nodes that then calibrate it.

    In the world "calibrated", labels are drawn from a model's own probabilities, so that any change does harm. Its
    NLL is the expected one.
    """
    rng = np.random.default_rng([seed, size])
    train = gu.kfold_split(graph, seed).train
    others = np.random.default_rng(seed).permutation(np.flatnonzero(~train))
    split = gu.Split(train, others[:size], others[max(SIZES) :])
    real = stored_train(graph, split, hsu_config(graph.name, backbone), seed=seed, device="cpu")
    true = real.replace(logits=2 * real.logits)  # about as sharp as the real model should be
    true = true.replace(labels=(true.logits + torch.from_numpy(rng.gumbel(size=true.logits.shape))).argmax(1))

    for method, inputs in (("uncalibrated", "all"), ("ts", "all"), ("auto", "all"), ("auto", "no features")):
        row = {"method": method, "inputs": inputs}
        yield row | {"world": "real"} | _scores(real if method == "uncalibrated" else _ours(real, method, inputs))
        result = true if method == "uncalibrated" else _ours(true, method, inputs)
        losses = -(true.probs * result.logits.log_softmax(1)).sum(1)
        yield row | {"world": "calibrated", "nll": float(losses[split.test].mean())}


def label_shares(graph: Any, backbone: str, seed: int, share: int) -> Rows:
    """`share` percent of the nodes are labelled, and a third of those validate. The same 60 % are always scored."""
    order = np.random.default_rng(seed).permutation(len(graph.y))
    labelled = order[: len(order) * share // 100]
    third = len(labelled) // 3
    split = gu.Split(labelled[third:], labelled[:third], order[len(order) * max(SHARES) // 100 :], num_nodes=len(order))
    return _local_rows(stored_train(graph, split, hsu_config(graph.name, backbone), seed=seed, device="cpu"))


def _jobs(datasets: list[str], most: int, backbones: int = 1, **more: tuple[int, ...]) -> list[dict[str, Any]]:
    """The first split of every graph comes first, so that an unfinished study is even."""
    return [
        {"dataset": name, "backbone": backbone, "seed": seed, **dict(zip(more, values, strict=True))}
        for seed, name in product(range(most), datasets)
        for backbone, runs in list(zip(("gcn", "gat"), SPLITS[name], strict=True))[:backbones]
        for values in product(*more.values())
        if seed < runs
    ]


STUDIES = {
    comparison: _jobs([*SEVEN, *HELD_OUT, *DESIGN], 5, backbones=2),
    after_mend: _jobs(["flickr", "chameleon_filtered"], 5, backbones=2) + _jobs([*SEVEN, *HELD_OUT, *DESIGN], 1),
    local_biases: _jobs(SEVEN, 2) + _jobs(SEVEN[:5], 5),
    rivals: _jobs([*SEVEN, *HELD_OUT], 1) + _jobs(["cora", "citeseer", "citeseer_full", "twitch_engb"], 5),
    few_labels: _jobs(["cora", "citeseer", "citeseer_full", "twitch_engb"], 4, size=SIZES),
    label_shares: _jobs(["cora", "citeseer"], 5, share=SHARES) + _jobs(["pubmed"], 1, share=SHARES),
}


def main(folder: str, *names: str) -> None:
    warnings.simplefilter("ignore", gu.CalibrationWarning)  # few labels and chained calibrators are meant here
    studies = {study.__name__: study for study in STUDIES}

    @lru_cache(4)
    def graph(name: str) -> Any:
        path = Path(folder, f"{name}.npz")
        return gu.load_graph(path if path.exists() else name)

    for name in names or studies:
        path = ROOT / "results/calibrators" / f"{name}.csv"
        rows = pd.read_csv(path).to_dict("records") if path.exists() else []
        for job in STUDIES[studies[name]]:
            if any(job.items() <= row.items() for row in rows):
                continue
            dataset, *settings = job.values()
            rows += [
                job | {"method": "", "inputs": "neither"} | row for row in studies[name](graph(dataset), *settings)
            ]
            storage.write_text(path, pd.DataFrame(rows).to_csv(index=False, float_format="%.6g", lineterminator="\n"))
            print(name, *job.values(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
