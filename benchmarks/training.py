"""Epochs and stacks of the backbones, and fits of the graph calibrators."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch_geometric.utils import to_torch_csr_tensor

import gnncal_utils as gu
from gnncal_utils.training.inputs import TrainingGraph
from gnncal_utils.training.trainer import Trainer

from .baselines import PlainBackbone, PlainCaGCN, PlainGATS, plain_epochs
from .timing import Row, Work, bandwidth, one_thread, row, seconds

GRAPHS = ("cora", "citeseer", "pubmed", "photo", "computers", "cs", "physics")
FIT_EPOCHS = 200
RUNS = 15
STACKS = (  # graph, backbone, width, different splits
    *product(["cora", "pubmed"], ["gcn"], [16], [1, 3, 15]),
    *product(["cora", "pubmed"], ["gcn"], [32], [1, 15]),
    ("cora", "gat", 16, 3),
)

Fit = Callable[[int], None]  # runs so many epochs


def _fitter(graph: Any, splits: Sequence[gu.Split], config: gu.TrainConfig, device: str) -> Fit:
    """One stack, with a run for each split. Like PyG's, its graph is set up beforehand."""
    inputs = TrainingGraph(graph)
    trainer = Trainer(inputs, [inputs.task((split, config, 0)) for split in splits], torch.device(device))
    networks = trainer.assemble(range(len(splits)))
    trainer.assemble = lambda runs: networks  # type: ignore[method-assign]

    def fit(epochs: int) -> None:
        trainer.config = replace(config, max_epochs=epochs, patience=epochs + 1)
        trainer.fit()

    return fit


def _plain_fitter(graph: Any, split: gu.Split, config: gu.TrainConfig, device: str, csr: bool = False) -> Fit:
    x, edges, y, train, val = (
        part.to(device) for part in (F.normalize(graph.x, p=1), graph.edge_index, graph.y, split.train, split.val)
    )
    model = PlainBackbone(config.backbone, x.shape[1], int(y.max()) + 1, output_heads=config.output_heads)
    inputs = x, to_torch_csr_tensor(edges, size=len(x)) if csr else edges
    return partial(plain_epochs, model.to(device), inputs, y, train, val)


def _per_epoch(fit: Fit) -> float:
    """Seconds, after a warm-up: the best of three stretches of about half a second, or one long epoch."""
    fit(1)
    first = seconds(partial(fit, 1))
    if first > 2:
        return first
    epochs = max(1, round(0.5 / first))
    return min(first, seconds(partial(fit, epochs), 3) / epochs)


def _work_per_epoch(fit: Fit) -> tuple[int, int]:
    """The operators and bytes of a second epoch."""
    fit(1)
    with Work() as one:
        fit(1)
    with Work() as two:
        fit(2)
    return two.operators - one.operators, two.bytes - one.bytes


def _epochs(models: dict[str, gu.TrainConfig], device: str) -> Iterator[Row]:
    # The warnings are PyTorch's notes on its sparse support.
    with one_thread(), warnings.catch_warnings(action="ignore"):
        most = bandwidth(device)
        for name, (work, config) in product(GRAPHS, models.items()):
            graph = gu.load_graph(name)
            split = gu.kfold_split(graph)
            fit = _fitter(graph, [split], config, device)
            ours = _per_epoch(fit)
            _, moved = _work_per_epoch(fit)
            plain, csr = (_per_epoch(_plain_fitter(graph, split, config, device, csr)) for csr in (False, True))
            rates = {"gb_per_s": moved / ours / 1e9, "copy_gb_per_s": most / 1e9}
            yield row(work, name, "ms", 1000 * ours, 1000 * plain, csr_baseline=1000 * csr, **rates)


def epochs(device: str) -> Iterator[Row]:
    models = {"GCN epoch": gu.TrainConfig("gcn", stop="hsu"), "GAT epoch": gu.TrainConfig("gat", stop="hsu")}
    return _epochs(models, device)


def output_heads(device: str) -> Iterator[Row]:
    return _epochs({"GAT epoch, 8 output heads": gu.TrainConfig("gat", stop="hsu", output_heads=8)}, device)


def _splits(graph: Any, count: int) -> list[gu.Split]:
    """One for each of `RUNS` runs, of which `count` differ."""
    different = [gu.kfold_split(graph, *divmod(number, 3)) for number in range(count)]
    return different * (RUNS // count)


def operators(device: str) -> Iterator[Row]:
    graph = gu.load_graph("cora")
    splits = _splits(graph, RUNS)
    for backbone in ("gcn", "gat"):
        config = gu.TrainConfig(backbone, stop="hsu")
        plain, _ = _work_per_epoch(_plain_fitter(graph, splits[0], config, device))
        for runs in (1, RUNS):
            ours, _ = _work_per_epoch(_fitter(graph, splits[:runs], config, device))
            yield row(f"{backbone.upper()} operators", f"cora, stack of {runs}", "absolute", ours / runs, plain)


def stacks(device: str) -> Iterator[Row]:
    with one_thread():
        for name, backbone, width, count in STACKS:
            graph = gu.load_graph(name)
            config = gu.TrainConfig(backbone, hidden=width, max_epochs=100)
            runs = [(split, config, seed) for seed, split in enumerate(_splits(graph, count))]
            times = (seconds(partial(gu.train_many, graph, runs, device, stack)) for stack in (None, 1))
            case = f"{name}, {count} split{'s' * (count > 1)}"
            yield row(f"{RUNS} {backbone.upper()}s of width {width}", case, "s", *times)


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
    yield row("auto fit", "pubmed", "s", seconds(partial(gu.make_calibrator("auto").fit, pred), 3))
