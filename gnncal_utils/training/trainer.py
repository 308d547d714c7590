"""Training: from a graph, a split and a `TrainConfig` to `Predictions`.

The default backbone is a GCN (Kipf and Welling 2017). Each layer turns node i's vector h_i, at first its features, into

    h'_i = W Σ_j h_j / √(d_i d_j) + b,

where j runs over i and its neighbours, d counts a node's neighbours plus 1, and W and b are learned. ReLU and dropout
come between the layers, and the last layer gives the logits. In each epoch t, Adam takes one step on

    loss = -mean over training nodes i of Σ_k q_ik ln p_ik,

where

    p_ik  is the probability of class k at node i: the softmax of its logits;
    q_ik  is the target: ε_t / K for each of the K classes, and 1 - ε_t more for i's label;
    ε_t   is the label smoothing. It is 0, which makes the loss the usual cross-entropy, unless `smoothing` is set.

The validation nodes choose the epoch whose weights are kept. Test labels tell only how many classes there are.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.arrays import as_tensor
from ..core.errors import InputError
from ..core.graph import adjacency, edge_list, propagation, training_role, with_loops
from ..core.networks import GCN, DeviceFeatures, Noise, gcn_weights, minimise, normalized
from ..core.numerics import pick_device, seeded
from ..core.predictions import Predictions, indices
from ..core.sparse import compact
from ..core.split import Split, sized
from ..datasets.graph_file import graph_parts
from .backbones import build_model
from .config import FAST, TrainConfig, input_dropout, layer_widths
from .gat import GAT, gat_weights

TRAINER_VERSION = 1  # part of every stored run's key: raise it when a seed's result changes

Request = tuple[Split, TrainConfig, int]  # one run: its split, settings and seed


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
    return trained(graph, split, config or TrainConfig(), seed, device).predictions(graph, split)


def train_many(
    graph: Any, runs: Iterable[Request], device: str = "auto", stack: int | None = None
) -> list[Predictions]:
    """Train many runs on one graph, and return their `Predictions` in the order of `runs`.

    Args:
        graph: as for `train`.
        runs: a `(split, config, seed)` for each run.
        device: `cpu`, `cuda` or `cuda:N`. The default, `auto`, takes a GPU if there is one.
        stack: the most runs to train at a time; by default as many as suit the device.
    """
    runs = list(runs)
    results = {}
    for number, run in trained_many(graph, runs, device, stack):
        if isinstance(run, Exception):
            raise run
        results[number] = run.predictions(graph, runs[number][0])
    return [results[number] for number in range(len(runs))]


def stacks(graph: Any, runs: Sequence[Request], device: str, stack: int | None = None) -> list[list[int]]:
    """Which runs train side by side, by their positions in `runs`."""
    return [[number] for number in range(len(runs))]


def trained_many(
    graph: Any, runs: Sequence[Request], device: str, stack: int | None = None
) -> Iterator[tuple[int, "Run | Exception"]]:
    """Each run's position in `runs` and its result, as its stack ends. A run that fails gives its error."""
    for number, run in enumerate(runs):
        start = time.perf_counter()
        result: Run | Exception
        try:
            result = replace(trained(graph, *run, device), seconds=time.perf_counter() - start)
        except Exception as error:
            result = error
        yield number, result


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
    if not isinstance(config, TrainConfig):
        raise InputError(f"config must be a TrainConfig; got {type(config).__name__}")
    trainer = Trainer if config.backbone in FAST else ModuleTrainer
    return trainer(graph, split, config, seed, device).run()


def class_count(labels: Tensor | np.ndarray) -> int:
    return max(2, int(labels.max()) + 1)


class BaseTrainer:
    """What all backbones share: the inputs, the loss and the choice of the epoch. It keeps no test label."""

    def __init__(self, graph: Any, split: Split, config: TrainConfig, seed: int, device: str) -> None:
        x, edges, labels = graph_parts(graph)
        self.config = config
        self.seed = seed
        self.split = sized(split, len(labels))
        self.device = pick_device(device)
        self.adjacency = adjacency(edges, len(labels))
        self.x = normalized(compact(x)) if config.normalize else compact(x)
        self.classes = class_count(labels)
        self.train_nodes = indices(self.split.train & (labels >= 0))
        self.val_nodes = indices(self.split.val & (labels >= 0))
        if not len(self.train_nodes) or not len(self.val_nodes):
            counts = f"{len(self.train_nodes)} and {len(self.val_nodes)}"
            raise InputError(f"training needs labelled training and validation nodes; got {counts}")
        self.train_labels = labels[self.train_nodes].to(self.device)
        self.val_labels = labels[self.val_nodes].to(self.device)

    def logits(self, *, training: bool) -> Tensor:
        """Of the training nodes with dropout, or else of the validation nodes without."""
        raise NotImplementedError

    def loss(self, epoch: int) -> Tensor:
        logits = self.logits(training=True)
        if not (self.config.smoothing or self.config.smoothing_boost):
            return F.cross_entropy(logits, self.train_labels)
        # The smoothing of AU-LS may be negative, and then the 1e-9 is the loss's only lower bound.
        smoothing = self.config.smoothing + self.config.smoothing_boost / (1 + epoch)
        log_probs = (logits.softmax(1) + 1e-9).log()
        return (1 - smoothing) * F.nll_loss(log_probs, self.train_labels) - smoothing * log_probs.mean()

    def monitor(self) -> Tensor:
        """What chooses the epoch. Lower is better."""
        logits = self.logits(training=False)
        nll = F.cross_entropy(logits, self.val_labels)
        if self.config.stop == "nll":
            return nll
        mistakes = (logits.argmax(1) != self.val_labels).sum()
        return torch.stack([nll, mistakes])

    def fit_weights(self, groups: list[dict[str, Any]], buffers: Callable[[], Iterable[Tensor]] = tuple) -> int:
        """Run Adam on these groups of weights, leave those of the best epoch in place, and count the epochs."""
        config = self.config
        groups = [{"lr": config.lr, "weight_decay": config.weight_decay} | group for group in groups]
        return minimise(
            groups, self.loss, self.monitor, max_epochs=config.max_epochs, patience=config.patience, buffers=buffers
        )


class Trainer(BaseTrainer):
    """One run of the GCN or the GAT.

    A node's output depends only on the nodes within `layers` hops of it. So an epoch computes two small networks,
    `on_train` and `on_val`, which share the `weights`. The whole graph is computed once, at the end.
    """

    def __init__(self, graph: Any, split: Split, config: TrainConfig, seed: int, device: str) -> None:
        super().__init__(graph, split, config, seed, device)
        self.is_gcn = config.backbone == "gcn"
        self.matrix = propagation(self.adjacency) if self.is_gcn else with_loops(self.adjacency)
        self.noise = Noise(seed, self.device)
        widths = layer_widths(config, self.x.shape[1], self.classes)
        self.weights = gcn_weights(widths, self.noise) if self.is_gcn else gat_weights(widths, config, self.noise)
        if config.init == "scar":  # normal with mean -s and standard deviation s, for s = 1 / √width
            for name, weight in self.weights.items():
                self.weights[name] = (self.noise.normal(*weight.shape) - 1) / weight.shape[-1] ** 0.5
        self.on_train = self.network(self.train_nodes)
        self.on_val = self.network(self.val_nodes)
        self.shared = None
        if self.is_gcn and sp.issparse(self.x) and input_dropout(config) == 0:
            self.shared = _SharedProduct(self.x, self.on_train.inputs, self.on_val.inputs, self.device)

    def network(self, nodes: np.ndarray) -> Any:
        """The `GCN` or `GAT` that gives the output of these nodes."""
        if not self.is_gcn:
            return GAT(self.matrix, self.x, nodes, self.config, self.device)
        rates = {"rate": self.config.dropout, "input_rate": input_dropout(self.config)}
        return GCN(self.matrix, self.x, nodes, layers=self.config.layers, device=self.device, **rates)

    def logits(self, *, training: bool) -> Tensor:
        network, noise = (self.on_train, self.noise) if training else (self.on_val, None)
        if self.shared is None:
            return network(self.weights, noise)[0]
        product = self.shared.for_training if training else self.shared.for_validation(self.weights["weight0"])
        return network(self.weights, noise, product)[0]

    def run(self) -> Run:
        epochs = self.fit()
        on_all = self.network(np.arange(self.matrix.shape[0]))
        with torch.no_grad():
            logits, hidden = on_all(self.weights)
            if any(self.config.centroid_mix):
                logits = self._mix_centroids(on_all, logits, hidden)
        embedding = hidden if self.config.layers > 1 else logits
        return Run(logits.cpu().numpy(), embedding.cpu().numpy(), epochs)

    def fit(self) -> int:
        """In SCAR's part 1, the last layer has a learning rate and a weight decay of its own."""
        given = {"lr": self.config.output_lr, "weight_decay": self.config.output_weight_decay}
        own = {name: value for name, value in given.items() if value is not None}
        if not own:
            return self.fit_weights([{"params": list(self.weights.values())}])
        last = self.config.layers - 1
        names = [f"weight{last}", f"bias{last}"] if self.is_gcn else [f"weight{last}"]
        earlier = [weight for name, weight in self.weights.items() if name not in names]
        output = [self.weights[name] for name in names]
        return self.fit_weights([{"params": earlier}, {"params": output} | own])

    def _mix_centroids(self, on_all: Any, logits: Tensor, hidden: Tensor) -> Tensor:
        """SCAR's part 2: the logits after the last layer's input u_i has become (1 - s_i) u_i + s_i W[:, ŷ_i].

        W is that layer's weight, and its column for the predicted class ŷ_i is that class's centroid. The share s_i
        is 0 for a training node, α for a neighbour of one and β for the rest. W is linear, so we mix after applying it.
        """
        last = self.config.layers - 1
        weight = self.weights[f"weight{last}"]
        role = training_role(self.adjacency, self.split.train)
        share = torch.tensor([0, *self.config.centroid_mix])[role, None].to(self.device)
        centroid = (weight.T @ weight)[logits.argmax(1)]
        if self.is_gcn:
            return torch.lerp(logits, centroid + self.weights[f"bias{last}"], share)
        # A GAT mixes before its last attention, which then runs again.
        projected = hidden @ weight if last else on_all.features.project(weight)
        return on_all.attend(self.weights, last, torch.lerp(projected, centroid, share))


class _SharedProduct:
    """X W is most of a GCN's work. Without dropout on X, one epoch's validation shares it with the next's training."""

    def __init__(self, x: sp.csr_array, train_rows: np.ndarray, val_rows: np.ndarray, device: torch.device) -> None:
        rows = np.concatenate([train_rows, np.setdiff1d(val_rows, train_rows)])
        position = np.empty(x.shape[0], dtype=np.int64)
        position[rows] = np.arange(len(rows))
        self.features = DeviceFeatures(x[rows], device)
        self.train_count = len(train_rows)
        self.val_positions = torch.from_numpy(position[val_rows]).to(device)
        self.for_training: Tensor | None = None

    def for_validation(self, weight: Tensor) -> Tensor:
        """The rows of X W that validation needs. Those of the next training step are left in `for_training`."""
        product = self.features.project(weight)
        self.for_training = product[: self.train_count]
        return product.index_select(0, self.val_positions)


class ModuleTrainer(BaseTrainer):
    """One run of a `torch.nn.Module`. The model sees the features and the edges, and no label."""

    def run(self) -> Run:
        from ..adapters.model import from_model  # it imports PyG's layers, which the fast backbones do without

        dense = self.x if isinstance(self.x, np.ndarray) else self.x.toarray()
        self.features = torch.tensor(dense, dtype=torch.float32, device=self.device)
        self.edges = edge_list(self.adjacency).to(self.device)
        with seeded(self.seed, self.device):
            self.model = build_model(self.config, self.x.shape[1], self.classes).to(self.device)
            epochs = self.fit()
            pred = from_model(self.model, {}, args=(self.features, self.edges), returns="logits")
        assert pred.embedding is not None
        return Run(pred.logits.numpy(), pred.embedding.numpy(), epochs)

    def fit(self) -> int:
        with torch.no_grad():  # this pass also gives lazy layers their weights
            self._check_output(self._output(training=False))
        weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        if not weights:
            raise InputError(f"backbone {self.config.backbone} has no weight to train")
        return self.fit_weights([{"params": weights}], self.model.buffers)

    def logits(self, *, training: bool) -> Tensor:
        return self._output(training=training)[self.train_nodes if training else self.val_nodes]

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
