"""Training: from a graph, a split and a `TrainConfig` to `Predictions`.

A run is one model with its split and its seed. Runs of the GCN or the GAT train side by side, as a stack, and a single
run is a stack of one. `Trainer.fit` is the loop over epochs.
"""

import time
import traceback
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ..core.arrays import as_tensor
from ..core.errors import InputError
from ..core.graph import edge_list, training_role
from ..core.networks import Noise, Weights, gcn_weights, minimise
from ..core.numerics import pick_device, seeded
from ..core.predictions import Predictions
from ..core.split import Split
from .backbones import build_model
from .config import FAST, TrainConfig, input_dropout, layer_widths
from .fitting import Adam, EarlyStopping, Rates
from .gat import GAT, gat_weights
from .gcn import GCN, SharedProduct
from .inputs import Request, Task, TrainingGraph
from .inputs import class_count as class_count
from .objective import Objective
from .planning import plan
from .stack import Dropout, linear

TRAINER_VERSION = 1  # part of every stored run's key: raise it when a seed's result changes

# Asking a GPU which runs have stopped makes it wait, and taking them out of its stack gains little.
EPOCHS_BETWEEN_CHECKS = {"cpu": 1, "cuda": 25}
STOPPED_SHARE = {"cpu": 0.15, "cuda": 0.5}  # of a stack's runs, at which it is built again without them


def train(
    graph: Any, split: Split, config: TrainConfig | None = None, *, seed: int = 0, device: str = "auto"
) -> Predictions:
    """Train a backbone and return its output on all nodes. `experiments.stored_train` also stores the run.

    Args:
        graph: a PyG `Data` with `x` (N, F), `edge_index` (2, E) and `y` (N,). Edges count as undirected and unweighted.
        split: its training nodes fit the weights, and its validation nodes choose the epoch.
        config: what to train; by default `TrainConfig()`, a two-layer GCN.
        seed: of the first weights and of dropout; by default 0. On a CPU, a seed gives the same result every time.
        device: `cpu`, `cuda` or `cuda:N`. The default, `auto`, takes a GPU if there is one.

    Returns:
        `Predictions` whose embedding is the last hidden layer, or the logits of a one-layer model.

    >>> graph = gu.load_graph("synthetic")
    >>> pred = gu.train(graph, gu.public_split(graph), gu.TrainConfig(hidden=16, max_epochs=5))
    >>> pred.logits.shape, pred.embedding.shape
    (torch.Size([2000, 6]), torch.Size([2000, 16]))
    """
    return train_many(graph, [(split, config or TrainConfig(), seed)], device)[0]


def train_many(
    graph: Any, runs: Iterable[Request], device: str = "auto", stack: int | None = None
) -> list[Predictions]:
    """Train many runs on one graph, side by side where they can be, which is faster than one after the other.

    GCNs or GATs of one shape share a stack. They may differ in split, seed, dropout, learning rate and weight decay.
    Each keeps its own random numbers, stopping and best weights, so it differs from `train`'s result only by rounding.
    Long training can magnify that. Other backbones train in turn.

    Args:
        graph: a PyG `Data` with `x` (N, F), `edge_index` (2, E) and `y` (N,). Edges count as undirected and unweighted.
        runs: a `(split, config, seed)` for each run, as `train` takes them.
        device: `cpu`, `cuda` or `cuda:N`. The default, `auto`, takes a GPU if there is one.
        stack: the most runs to train at a time; by default as many as suit a CPU's cache or a GPU's free memory.
            A stack that runs out of memory is halved. With 1, each result is exactly that of `train`.

    Returns:
        `Predictions` for each run, in the order of `runs`.

    >>> graph = gu.load_graph("synthetic")
    >>> split, config = gu.public_split(graph), gu.TrainConfig(hidden=16, max_epochs=5)
    >>> len(gu.train_many(graph, [(split, config, seed) for seed in range(3)]))
    3
    """
    runs = list(runs)
    results = {}
    for number, run in trained_many(graph, runs, device, stack):
        if isinstance(run, Exception):
            if len(runs) > 1:
                run.add_note(f"This concerns runs[{number}].")
            raise run
        results[number] = run.predictions(graph, runs[number][0])
    return [results[number] for number in range(len(runs))]


@dataclass(frozen=True)
class Run:
    """What training adds to a graph, and all that the run store keeps of it."""

    logits: np.ndarray
    embedding: np.ndarray
    epochs: int
    seconds: float = 0.0  # its share of its stack's time

    def predictions(self, graph: Any, split: Split) -> Predictions:
        return Predictions(
            logits=self.logits,
            embedding=self.embedding,
            labels=as_tensor("y", graph.y).clone(),
            split=split,
            edge_index=graph.edge_index,
            features=graph.x,
            node_ids=getattr(graph, "node_ids", None),
            class_names=getattr(graph, "class_names", None),
            copy=False,
        )


def trained(graph: Any, split: Split, config: TrainConfig, seed: int, device: str) -> Run:
    ((_, run),) = trained_many(graph, [(split, config, seed)], device)
    if isinstance(run, Exception):
        raise run
    return run


def trained_many(
    graph: Any, runs: Sequence[Request], device: str, stack: int | None = None
) -> Iterator[tuple[int, Run | Exception]]:
    """Each run's position in `runs` and its result, as its stack ends. A run that fails gives its error."""
    inputs, chosen = TrainingGraph(graph), pick_device(device)
    tasks, refused = _checked(inputs, runs)
    waiting = plan(inputs, tasks, chosen, stack)
    yield from refused.items()
    while waiting:
        numbers = waiting.pop(0)
        results = _train_stack(inputs, [tasks[number] for number in numbers], chosen)
        if results is None:
            half = len(numbers) // 2
            waiting[:0] = numbers[:half], numbers[half:]
        else:
            yield from zip(numbers, results, strict=True)


def stacks(graph: Any, runs: Sequence[Request], device: str, stack: int | None = None) -> list[list[int]]:
    """Which runs train side by side, by their positions in `runs`. A run that will be refused stands alone."""
    inputs = TrainingGraph(graph)
    tasks, refused = _checked(inputs, runs)
    return [[number] for number in refused] + plan(inputs, tasks, pick_device(device), stack)


def _checked(graph: TrainingGraph, runs: Sequence[Request]) -> tuple[dict[int, Task], dict[int, InputError]]:
    tasks, refused = {}, {}
    for number, request in enumerate(runs):
        try:
            tasks[number] = graph.task(request)
        except InputError as error:
            refused[number] = error
    return tasks, refused


def _train_stack(graph: TrainingGraph, tasks: list[Task], device: torch.device) -> list[Run | Exception] | None:
    """None if there is no memory for so many runs."""
    start = time.perf_counter()
    try:
        is_fast = tasks[0].config.backbone in FAST
        results = Trainer(graph, tasks, device).run() if is_fast else [ModuleTrainer(graph, tasks[0], device).run()]
    except Exception as error:
        if isinstance(error, torch.OutOfMemoryError | MemoryError) and len(tasks) > 1:
            return None
        traceback.clear_frames(error.__traceback__)  # or the error would hold on to the stack's memory
        return [error] * len(tasks)
    seconds = (time.perf_counter() - start) / len(tasks)
    return [replace(run, seconds=seconds) if isinstance(run, Run) else run for run in results]


class Trainer:
    """One stack of runs of the GCN or the GAT.

    A node's output depends only on the nodes within `layers` hops of it. So an epoch computes two small networks, which
    share their weights: one for the training nodes and one for the validation nodes. The whole graph is computed once,
    at the end.
    """

    def __init__(self, graph: TrainingGraph, tasks: Sequence[Task], device: torch.device) -> None:
        self.graph, self.tasks, self.device = graph, tasks, device
        self.config = tasks[0].config  # for the settings that all runs share
        self.seeds = [task.seed for task in tasks]
        self.noises = [Noise(seed, device) for seed in self.seeds]
        self.network = GCN if self.config.backbone == "gcn" else GAT
        splits = {task.supervision for task in tasks}
        self.train_subgraphs = {split: graph.subgraph(split.train_nodes, self.config) for split in splits}
        self.val_subgraphs = {split: graph.subgraph(split.val_nodes, self.config) for split in splits}

    def run(self) -> list[Run | Exception]:
        fitted = self.fit()
        whole_graph = self.graph.subgraph(np.arange(self.graph.nodes), self.config)
        on_all = self.network([whole_graph], self.config, self.device)
        results: list[Run | Exception] = []
        for task, (weights, epochs) in zip(self.tasks, fitted, strict=True):
            if weights is None:
                results.append(InputError("training diverged in its first step; lower lr, or scale the inputs"))
                continue
            with torch.no_grad():
                logits, hidden = on_all(weights)
                if any(task.config.centroid_mix):
                    logits = self._mix_centroids(task, on_all, weights, logits, hidden)
            embedding = hidden if self.config.layers > 1 else logits
            results.append(Run(logits[0].cpu().numpy(), embedding[0].cpu().numpy(), epochs))
        return results

    def fit(self) -> list[tuple[Weights | None, int]]:
        """Each run's best weights, as a stack of one, and its number of epochs. It has none if it diverged at once."""
        runs = list(range(len(self.tasks)))  # those still in the stack
        weights = self.first_weights()
        adam = Adam(weights, [self._rates(task.config, weights) for task in self.tasks])
        stopping = EarlyStopping(weights, min(self.config.patience, self.config.max_epochs))
        on_train, on_val, objective = self.assemble(runs)
        fitted: dict[int, tuple[Weights | None, int]] = {}
        for epoch in range(self.config.max_epochs):
            with torch.enable_grad():
                logits, _ = on_train(adam.weights)
                adam.step(objective.loss(logits, epoch))
            with torch.no_grad():
                logits, _ = on_val(adam.weights)
                stopping.update(epoch, objective.criteria(logits), adam.weights)

            if (epoch + 1) % EPOCHS_BETWEEN_CHECKS[self.device.type]:
                continue
            running, stopped = stopping.running_and_stopped()
            if not running:
                break
            if len(stopped) >= STOPPED_SHARE[self.device.type] * len(runs):
                fitted |= dict(zip([runs[place] for place in stopped], stopping.results(stopped), strict=True))
                runs = [runs[place] for place in running]
                adam.keep(running)
                stopping.keep(running)
                on_train, on_val, objective = self.assemble(runs)
        fitted |= dict(zip(runs, stopping.results(range(len(runs))), strict=True))
        return [fitted[run] for run in sorted(fitted)]

    def first_weights(self) -> Weights:
        """Each of the shape (runs, rows, columns). A bias has one row."""
        widths = layer_widths(self.config, self.graph.features, self.graph.classes)
        by_run = []
        for task, noise in zip(self.tasks, self.noises, strict=True):
            weights = gcn_weights(widths, noise) if self.network is GCN else gat_weights(widths, self.config, noise)
            if task.config.init == "scar":  # normal with mean -s and standard deviation s, for s = 1 / √width
                for name, weight in weights.items():
                    weights[name] = (noise.normal(*weight.shape) - 1) / weight.shape[-1] ** 0.5
            by_run.append(weights)
        return {name: torch.stack([torch.atleast_2d(weights[name]) for weights in by_run]) for name in by_run[0]}

    def assemble(self, runs: Sequence[int]) -> tuple[GCN | GAT, GCN | GAT, Objective]:
        """For a stack of these runs: the network of the training nodes, that of the validation nodes, and the loss."""
        config, device = self.config, self.device
        tasks = [self.tasks[run] for run in runs]
        noises = [self.noises[run] for run in runs]
        splits = [task.supervision for task in tasks]
        train = [self.train_subgraphs[split] for split in splits]
        val = [self.val_subgraphs[split] for split in splits]
        dropout = Dropout(noises, [task.config.dropout for task in tasks])
        on_input = Dropout(noises, [input_dropout(task.config) for task in tasks])
        objective = Objective(splits, self.graph.classes, config, device)
        if self.network is GCN and sp.issparse(self.graph.raw_x) and not on_input.active:
            shared = SharedProduct(train, val, device)
            on_train = GCN(train, config, device, dropout, first_layer=shared.for_training)
            return on_train, GCN(val, config, device, first_layer=shared.for_validation), objective
        return self.network(train, config, device, dropout, on_input), self.network(val, config, device), objective

    def _rates(self, config: TrainConfig, names: Iterable[str]) -> Rates:
        """In SCAR's part 1, the last layer has a learning rate and a weight decay of its own."""
        last = config.layers - 1
        output = [f"weight{last}", f"bias{last}"] if self.network is GCN else [f"weight{last}"]
        lr = config.lr if config.output_lr is None else config.output_lr
        decay = config.weight_decay if config.output_weight_decay is None else config.output_weight_decay
        return {name: (lr, decay) if name in output else (config.lr, config.weight_decay) for name in names}

    def _mix_centroids(self, task: Task, on_all: GCN | GAT, weights: Weights, logits: Tensor, hidden: Tensor) -> Tensor:
        """SCAR's part 2: the logits after the last layer's input u_i has become (1 - s_i) u_i + s_i W[:, ŷ_i].

        W is that layer's weight, and its column for the predicted class ŷ_i is that class's centroid. The share s_i
        is 0 for a training node, α for a neighbour of one and β for the rest. W is linear, so we mix after applying it.
        """
        last = self.config.layers - 1
        weight = weights[f"weight{last}"]
        role = training_role(self.graph.adjacency, task.supervision.train_mask)
        share = torch.tensor([0, *task.config.centroid_mix])[role, None].to(self.device)
        centroid = (weight[0].T @ weight[0])[logits.argmax(2)]
        if isinstance(on_all, GCN):
            return torch.lerp(logits, centroid + weights[f"bias{last}"], share)
        # A GAT mixes before its last attention, which then runs again.
        projected = linear(hidden, weight) if last else on_all.features @ weight
        return on_all.attend(weights, last, torch.lerp(projected, centroid, share))


class ModuleTrainer:
    """One run of a `torch.nn.Module`. The model sees the features and the edges, and no label."""

    def __init__(self, graph: TrainingGraph, task: Task, device: torch.device) -> None:
        self.config, self.seed, self.device, self.classes = task.config, task.seed, device, graph.classes
        x = graph.x(task.config)
        dense = x if isinstance(x, np.ndarray) else x.toarray()
        self.features = torch.tensor(dense, dtype=torch.float32, device=device)
        self.edges = edge_list(graph.adjacency).to(device)
        self.train_nodes = torch.as_tensor(task.supervision.train_nodes, device=device)
        self.val_nodes = torch.as_tensor(task.supervision.val_nodes, device=device)
        self.objective = Objective([task.supervision], graph.classes, task.config, device)

    def run(self) -> Run:
        from ..adapters.model import from_model  # it imports PyG's layers, which the fast backbones do without

        with seeded(self.seed, self.device):
            self.model = build_model(self.config, self.features.shape[1], self.classes).to(self.device)
            epochs = self.fit()
            pred = from_model(self.model, {}, args=(self.features, self.edges), returns="logits")
        assert pred.embedding is not None
        return Run(pred.logits.numpy(), pred.embedding.numpy(), epochs)

    def fit(self) -> int:
        """Leave the weights of the best epoch in the model, and count the epochs."""
        config = self.config
        with torch.no_grad():  # this pass also gives lazy layers their weights
            self._check_output(self._output(training=False))
        weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        if not weights:
            raise InputError(f"backbone {config.backbone} has no weight to train")
        groups = [{"params": weights, "lr": config.lr, "weight_decay": config.weight_decay}]
        limits = {"max_epochs": config.max_epochs, "patience": config.patience}
        return minimise(groups, self.loss, self.monitor, buffers=self.model.buffers, **limits)

    def loss(self, epoch: int) -> Tensor:
        logits = self._output(training=True).index_select(0, self.train_nodes)
        return self.objective.loss(logits[None], epoch)

    def monitor(self) -> Tensor:
        logits = self._output(training=False).index_select(0, self.val_nodes)
        return self.objective.criteria(logits[None])

    def _output(self, *, training: bool) -> Tensor:
        self.model.train(training)
        versions = (self.features._version, self.edges._version)
        output = self.model(self.features, self.edges)
        # A model that writes to its inputs, as dropout with `inplace=True` does, would spoil them for later epochs.
        if versions != (self.features._version, self.edges._version):
            raise InputError(f"backbone {self.config.backbone} changes x or edge_index in place; let it work on a copy")
        return output

    def _check_output(self, output: object) -> None:
        shape = (len(self.features), self.classes)
        expected = f"backbone {self.config.backbone} must return logits of shape {shape}, one column a class"
        if not isinstance(output, Tensor):
            raise InputError(f"{expected}; got a {type(output).__name__}")
        if output.shape != shape:
            raise InputError(f"{expected}; got shape {tuple(output.shape)}")
        if output.min() >= 0 and (output.sum(1) - 1).abs().max() < 1e-4:
            raise InputError(f"{expected}; got probabilities, so leave out the softmax")
