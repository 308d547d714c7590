"""Looking into a miss: the uncalibrated backbone on the splits that Hsu et al. ship, into results/their_splits.csv.

Usage: python -m reproduction.their_splits FOLDER DATASET BACKBONE RUNS ours|pyg, with FOLDER as GNNCAL_HSU_SPLITS.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F

import gnncal_utils as gu
from benchmarks.baselines import PlainBackbone
from gnncal_utils.core.networks import minimise

from .sources import ROOT


def train_with_pyg(graph: Any, split: gu.Split, config: gu.TrainConfig, seed: int) -> gu.Predictions:
    """PyG's own layers, initialisation and dropout, under the same stopping rule."""
    torch.manual_seed(seed)
    model, y = PlainBackbone(config.backbone, graph.num_features, int(graph.y.max()) + 1), graph.y
    inputs = F.normalize(graph.x, p=1, eps=1), graph.edge_index

    def monitor() -> torch.Tensor:
        logits = model.eval()(*inputs)[split.val]
        return torch.stack([F.cross_entropy(logits, y[split.val]), (logits.argmax(1) != y[split.val]).sum()])

    def loss(_: int) -> torch.Tensor:
        return F.cross_entropy(model.train()(*inputs)[split.train], y[split.train])

    groups = [{"params": list(model.parameters()), "lr": config.lr, "weight_decay": config.weight_decay}]
    minimise(groups, loss, monitor, max_epochs=config.max_epochs, patience=config.patience)
    return gu.Predictions(logits=model.eval()(*inputs), labels=y, split=split)


def main(folder: str, dataset: str, backbone: str, runs: str, layers: str) -> None:
    graph, roles, rows = gu.load_graph(dataset), np.load(Path(folder, f"{dataset}.npz"))["role"], []
    train = train_with_pyg if layers == "pyg" else gu.experiments.stored_train
    for seed in range(int(runs)):
        role, fold = roles[seed % 5], seed // 5 % 3
        split = gu.Split(np.isin(role, (0, 1, 2)) & (role != fold), role == fold, role == 3)
        scored = train(graph, split, gu.experiments.hsu_config(dataset, backbone), seed=seed).scored()
        metrics = {metric.__name__: metric(*scored) for metric in (gu.accuracy, gu.nll, gu.ece)}
        rows.append({"dataset": dataset, "backbone": backbone, "layers": layers, "seed": seed, **metrics})
    path, others = (
        ROOT / "results/their_splits.csv",
        "dataset != @dataset or backbone != @backbone or layers != @layers",
    )
    kept = [pd.read_csv(path).query(others)] if path.exists() else []
    pd.concat([*kept, pd.DataFrame(rows)]).to_csv(path, index=False, float_format="%.6g")


if __name__ == "__main__":
    main(*sys.argv[1:])
