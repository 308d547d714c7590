"""The runs behind docs/results/backbones.md, into results/backbones/runs.csv. Runs that are there already are skipped.

Usage: python -m reproduction.backbone_runs FOLDER. FOLDER holds NAME.npz for the graphs that are neither in the
catalogue nor in GNNCAL_DATA.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

import gnncal_utils as gu
from gnncal_utils.core import storage
from gnncal_utils.experiments import hsu_config, stored_train, tuned_options
from gnncal_utils.experiments.protocols.hsu import SPLITS

from .rivals import calibrated
from .sources import ROOT

PATH = ROOT / "results/backbones/runs.csv"
DATASETS = ["cora", "citeseer", "chameleon_filtered", "twitch_engb"]
MODELS = ["gcn", "sage", "modern_gcn", "modern_gcn, raw"]  # raw: the features are not normalised


def _scores(pred: gu.Predictions) -> dict[str, float]:
    probs, labels = pred.scored()
    row = {metric.__name__: metric(probs, labels) for metric in (gu.accuracy, gu.nll, gu.brier, gu.ece)}
    return row | {"confidence": float(probs.amax(1).mean())}


def _local_error(pred: gu.Predictions) -> dict[str, float]:
    """Beyond the global error, and beyond what nodes share because they are linked."""
    test = pred.mask()
    graph = {"edge_index": pred.edge_index, "nodes": test}
    bias = gu.local_bias(*pred.scored(), pred.embedding[test], ess=30, queries=3000, device="cpu", **graph)
    return {"local_mean_square": bias.mean_square, "local_p": bias.test.p_value}


def rows_of(graph: Any, backbone: str, seed: int) -> Iterator[dict[str, Any]]:
    """Run `seed` of Hsu's protocol. GATS has its authors' recipe, and their settings for a GCN."""
    name, _, raw = backbone.partition(", ")
    config = replace(hsu_config(graph.name, name), normalize=not raw)
    pred = stored_train(graph, gu.kfold_split(graph, seed), config, seed=seed, device="cpu")
    gats = calibrated(pred, "gats", recipe="hsu", seed=seed, **tuned_options("gats", graph.name))
    yield {"method": "uncalibrated"} | _scores(pred) | _local_error(pred)
    yield {"method": "ts"} | _scores(calibrated(pred, "ts"))
    yield {"method": "gats"} | _scores(gats)
    yield {"method": "auto"} | _scores(calibrated(pred, "auto"))
    yield {"method": "auto, no features"} | _scores(calibrated(pred.replace(features=None), "auto"))


def main(folder: str) -> None:
    rows = pd.read_csv(PATH).to_dict("records") if PATH.exists() else []
    for dataset in DATASETS:
        path = Path(folder, f"{dataset}.npz")
        graph = gu.load_graph(path if path.exists() else dataset)
        for seed, backbone in product(range(SPLITS), MODELS):
            job = {"dataset": dataset, "backbone": backbone, "seed": seed}
            if any(job.items() <= row.items() for row in rows):
                continue
            rows += [job | row for row in rows_of(graph, backbone, seed)]
            storage.write_text(PATH, pd.DataFrame(rows).to_csv(index=False, float_format="%.6g", lineterminator="\n"))
            print(*job.values(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
