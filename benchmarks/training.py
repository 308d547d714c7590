"""Epochs of the backbones, and fits of the graph calibrators."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch_geometric.utils import to_torch_csr_tensor

import gnncal_utils as gu
from gnncal_utils.training.inputs import TrainingGraph
from gnncal_utils.training.trainer import Trainer

from .baselines import PlainBackbone, PlainCaGCN, PlainGATS, plain_epochs
from .timing import Row, row, seconds

GRAPHS = ("cora", "citeseer", "pubmed", "photo", "computers", "cs", "physics")
FIT_EPOCHS = 200


def _fitter(graph: Any, split: gu.Split, config: gu.TrainConfig, device: str) -> Callable[[int], None]:
    """A function that runs so many epochs of one run. Like PyG's, its graph is set up beforehand."""
    inputs = TrainingGraph(graph)
    trainer = Trainer(inputs, [inputs.task((split, config, 0))], torch.device(device))
    networks = trainer.assemble([0])
    trainer.assemble = lambda runs: networks  # type: ignore[method-assign]

    def fit(epochs: int) -> None:
        trainer.config = replace(config, max_epochs=epochs, patience=epochs + 1)
        trainer.fit()

    return fit


def _per_epoch(run: Callable[[int], None]) -> float:
    """Milliseconds, after a warm-up: the best of three stretches of about half a second, or of one epoch."""
    run(1)
    first = seconds(partial(run, 1))
    epochs = max(1, round(0.5 / first))
    return 1000 * min(first, seconds(partial(run, epochs), 3 if first < 2 else 1) / epochs)


def _epochs(models: dict[str, gu.TrainConfig], device: str) -> Iterator[Row]:
    for name in GRAPHS:
        graph = gu.load_graph(name)
        split = gu.kfold_split(graph)
        x, edges, y, train, val = (
            part.to(device) for part in (F.normalize(graph.x, p=1), graph.edge_index, graph.y, split.train, split.val)
        )
        classes = int(y.max()) + 1
        for work, config in models.items():
            ours = _per_epoch(_fitter(graph, split, config, device))
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # PyTorch's notes on its sparse support
                plain = []
                for adjacency in (edges, to_torch_csr_tensor(edges, size=len(x))):
                    model = PlainBackbone(config.backbone, x.shape[1], classes, output_heads=config.output_heads)
                    plain.append(_per_epoch(partial(plain_epochs, model.to(device), (x, adjacency), y, train, val)))
            yield row(work, name, "ms", ours, plain[0], csr_baseline=plain[1])


def epochs(device: str) -> Iterator[Row]:
    models = {"GCN epoch": gu.TrainConfig("gcn", stop="hsu"), "GAT epoch": gu.TrainConfig("gat", stop="hsu")}
    return _epochs(models, device)


def output_heads(device: str) -> Iterator[Row]:
    return _epochs({"GAT epoch, 8 output heads": gu.TrainConfig("gat", stop="hsu", output_heads=8)}, device)


def fits(device: str) -> Iterator[Row]:
    graph = gu.load_graph("pubmed")
    split = gu.kfold_split(graph)
    pred = gu.train(graph, split, gu.TrainConfig(max_epochs=100), device=device)
    logits, edges, y, train, val = (
        part.to(device) for part in (pred.logits, graph.edge_index, graph.y, split.train, split.val)
    )

    def plain(name: str) -> None:
        model = PlainGATS(logits, edges, train) if name == "gats" else PlainCaGCN(logits.shape[1])
        plain_epochs(model.to(device), (logits, edges), y, val, train, FIT_EPOCHS)

    for name in ("gats", "cagcn"):
        ours = gu.make_calibrator(name, recipe="hsu", max_epochs=FIT_EPOCHS, patience=FIT_EPOCHS, device=device)
        times = seconds(partial(ours.fit, pred), 3), seconds(partial(plain, name), 2)
        yield row(f"{name} fit, {FIT_EPOCHS} epochs", "pubmed", "s", *times)
    for name in ("support_ts", "support_stack", "auto"):
        yield row(f"{name} fit", "pubmed", "s", seconds(partial(gu.make_calibrator(name).fit, pred), 3))
