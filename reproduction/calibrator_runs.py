"""The runs behind docs/results/calibrators.md, into results/calibrators/STUDY.csv. Finished runs are skipped.

Usage: python -m reproduction.calibrator_runs [STUDY ...]. The studies are those of STUDIES; by default, all.
"""

import sys
import warnings
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch

import gnncal_utils as gu
from gnncal_utils.core import storage
from gnncal_utils.experiments import hsu_config, stored_train, tuned_options
from gnncal_utils.experiments.protocols.ferrini import SETTINGS

from .local_rivals import local_net, multicalibrated
from .rivals import calibrated, correct_and_smooth, logistic_stack, retrained
from .sources import OTHERS, PLANETOID, ROOT, SEVEN, graph_named, hsu_run, runs

Rows = Iterator[dict[str, Any]]
Results = dict[tuple[str, str], gu.Predictions]
TS = ("ts", "neither")
LEFT_OUT = {"all": {}, "no features": {"features": None}, "neither": {"features": None, "embedding": None}}
GRAPHS = [*SEVEN, *OTHERS]
SMALL = ["cora", "citeseer", "citeseer_full", "chameleon_filtered"]
SIZES = (25, 50, 100, 250, 500, 1000)
SHARES = (5, 15, 45)
QUERIES = 3000


def _scores(pred: gu.Predictions) -> dict[str, float]:
    return {metric.__name__: metric(*pred.scored()) for metric in (gu.accuracy, gu.nll, gu.brier, gu.ece)}


def _local(pred: gu.Predictions, *, on_graph: bool = True) -> dict[str, float]:
    """The local bias in the model's embedding. `on_graph` lets linked nodes err together by chance."""
    graph = {"edge_index": pred.edge_index, "nodes": pred.mask()} if on_graph else {}
    bias = gu.local_bias(*pred.scored(), pred.embedding[pred.mask()], queries=QUERIES, draws=59, device="cpu", **graph)
    suffix = "" if on_graph else "_independent"
    return {f"local_mean_square{suffix}": bias.mean_square, f"local_p{suffix}": bias.test.p_value}


def _ours(pred: gu.Predictions, method: str, inputs: str) -> gu.Predictions:
    return pred.replace(logits=calibrated(pred.replace(**LEFT_OUT[inputs]), method).logits)


def _hsu_run(graph: Any, backbone: str, seed: int) -> gu.Predictions:
    """With ids, so that a validation node's own label is left out of its result, which boosting then reads."""
    return hsu_run(graph, backbone, seed).replace(node_ids=np.arange(len(graph.y)).astype(str))


def _against_local_error(pred: gu.Predictions, seed: int) -> Results:
    """The methods whose local bias is measured, by their name and inputs."""
    scaled = _ours(pred, "ts", "neither")
    free = _ours(pred, "consensus_free", "all")
    return {
        ("ts", "neither"): scaled,
        ("multicalibration", "no features"): multicalibrated(scaled, seed),
        ("local_net", "no features"): local_net(scaled, seed),
        ("auto", "all"): _ours(pred, "auto", "all"),
        ("consensus_free", "all"): free,
        ("free_multicalibration", "all"): multicalibrated(free, seed),
    }


def comparison(graph: Any, backbone: str, seed: int) -> Rows:
    """Every method on one run of Hsu's protocol. GATS has its authors' recipe and settings."""
    pred = _hsu_run(graph, backbone, seed)
    gats_options = tuned_options("gats", graph.name, backbone)
    stacked = logistic_stack(pred)
    if backbone == "gcn":
        results = _against_local_error(pred, seed)
    else:
        results = {method: _ours(pred, *method) for method in (TS, ("auto", "all"), ("consensus_free", "all"))}
    results["auto", "no features"] = _ours(pred, "auto", "no features")
    local = list(results) if backbone == "gcn" else [TS]
    results |= {
        ("uncalibrated", "neither"): pred,
        ("gats", "neither"): calibrated(pred, "gats", recipe="hsu", seed=seed, **gats_options),
        ("auto", "neither"): _ours(pred, "auto", "neither"),
        ("consensus_free", "neither"): _ours(pred, "consensus_free", "neither"),
        ("logistic_stack", "all"): stacked,
        ("correct_smooth", "all"): correct_and_smooth(stacked),
        ("correct_smooth", "neither"): correct_and_smooth(pred),
    }
    if backbone == "gcn" and seed == 0:
        results["retrained", "all"] = retrained(pred, graph, hsu_config(graph.name), seed)

    for (method, inputs), result in results.items():
        row = {"method": method, "inputs": inputs} | _scores(result)
        if (method, inputs) in local:
            row |= _local(result)
        if (method, inputs) == TS:
            row |= _local(result, on_graph=False)
        if (method, inputs) in (TS, ("auto", "all")):
            row["refinement"] = gu.nll_parts(*result.scored())["refinement"]
        yield row


def label_shares(graph: Any, backbone: str, seed: int, share: int) -> Rows:
    """The same model, calibrated on `share` percent of the nodes. Those beyond the largest share are scored."""
    pred = _hsu_run(graph, backbone, seed)
    others = np.random.default_rng(seed).permutation(np.flatnonzero(~(pred.split.train | pred.split.val)))
    added, most_added = (len(graph.y) * (percent - SHARES[0]) // 100 for percent in (share, SHARES[-1]))
    val = np.concatenate([np.flatnonzero(pred.split.val), others[:added]])
    pred = pred.replace(split=gu.Split(pred.split.train, val, others[most_added:]))
    for (method, inputs), result in _against_local_error(pred, seed).items():
        yield {"method": method, "inputs": inputs} | _scores(result) | _local(result)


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


def ferrinis_gcn(graph: Any, backbone: str, seed: int) -> Rows:
    """The local bias of the GCN that Ferrini's protocol has tuned, without a calibrator."""
    cells = runs(f"ferrini-grid-{graph.name}").query("stage == 2").groupby(SETTINGS, as_index=False)["val_nll"].mean()
    (chosen,) = cells.nsmallest(1, "val_nll")[SETTINGS].to_dict("records")
    pred = stored_train(graph, gu.public_split(graph), gu.TrainConfig(backbone, **chosen), seed=seed, device="cpu")
    yield _scores(pred) | _local(pred)


def _jobs(datasets: list[str], backbone: str, *seeds: int, **more: tuple[int, ...]) -> list[dict[str, Any]]:
    """A seed is also the number of Hsu's split."""
    return [
        {"dataset": name, "backbone": backbone, "seed": seed, **dict(zip(more, values, strict=True))}
        for seed, name, values in product(seeds, datasets, product(*more.values()))
    ]


GAT_GRAPHS = [name for name in GRAPHS if name != "tolokers"]  # its million edges make a GAT slow
STUDIES = {
    comparison: [
        *_jobs(GRAPHS, "gcn", 0),
        *_jobs(GAT_GRAPHS, "gat", 0),
        *_jobs(GRAPHS, "gcn", 1),
        *_jobs(SMALL, "gcn", 2),
        *_jobs(SMALL, "gat", 1, 2),
    ],
    ferrinis_gcn: _jobs(PLANETOID, "gcn", *range(5)),
    label_shares: _jobs([*PLANETOID, "photo", "citeseer_full", "minesweeper", "twitch_engb"], "gcn", 0, share=SHARES),
    few_labels: _jobs(["cora", "citeseer", "citeseer_full", "twitch_engb"], "gcn", 0, 1, 2, size=SIZES),
}


def main(*names: str) -> None:
    warnings.simplefilter("ignore", gu.CalibrationWarning)  # few labels and chained calibrators are meant here
    studies = {study.__name__: study for study in STUDIES}
    for name in names or studies:
        path = ROOT / "results/calibrators" / f"{name}.csv"
        rows = pd.read_csv(path).to_dict("records") if path.exists() else []
        for job in STUDIES[studies[name]]:
            if any(job.items() <= row.items() for row in rows):
                continue
            dataset, *settings = job.values()
            rows += [job | row for row in studies[name](graph_named(dataset), *settings)]
            storage.write_text(path, pd.DataFrame(rows).to_csv(index=False, float_format="%.6g", lineterminator="\n"))
            print(name, *job.values(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
