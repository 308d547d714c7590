"""Training: from a graph, a split and a `TrainConfig` to `Predictions`.

In each epoch t, Adam takes one step on

    loss = -mean over training nodes i of Σ_k q_ik ln p_ik,

where

    p_ik  is the probability that the model gives to class k at node i;
    q_ik  is the target, (1 - ε_t) [k is i's label] + ε_t / K, for K classes;
    ε_t   is the label smoothing. It is 0, which makes the loss the usual cross-entropy, unless AU-LS is asked for.

The validation nodes choose the epoch whose weights are kept. Test labels tell only how many classes there are.

`Trainer` runs the fast GCN and GAT, and `ModuleTrainer` any `torch.nn.Module`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..core.arrays import as_tensor
from ..core.errors import InputError
from ..core.gcn import GCN, Features, gcn_weights, normalized
from ..core.graph import adjacency, edge_list, propagation, training_role, with_loops
from ..core.loop import Weights, minimise
from ..core.predictions import Predictions, indices
from ..core.randomness import Noise, seeded
from ..core.sparse import compact, pick_device
from ..core.split import Split, sized
from ..datasets.graph_file import graph_parts
from .backbones import build_model
from .config import FAST, TrainConfig, input_dropout, layer_widths
from .gat import GAT, gat_weights

TRAINER_VERSION = 1  # part of every stored run's key: raise it when a seed's result changes


def train(
    graph: Any, split: Split, config: TrainConfig | None = None, *, seed: int = 0, device: str = "auto"
) -> Predictions:
    """Train a backbone and return its output on all nodes.

    Nothing is stored: see `experiments.stored_train` for that.

    Args:
        graph: a PyG `Data` with `x` (N, F), `edge_index` (2, E) and `y` (N,). The edges are taken as undirected and
            unweighted.
        split: its training nodes fit the weights, and its validation nodes choose the epoch.
        config: what to train; by default a two-layer GCN. `register_backbone` adds a model of your own.
        seed: of the first weights and of dropout, 0 by default. On a CPU, a seed gives the same result every time.
        device: `cpu`, `cuda` or `cuda:N`. The default, `auto`, takes a GPU if there is one.

    Returns:
        `Predictions` with the split, the edges and the features. The embedding is the last hidden layer, or the
        logits of a one-layer model.

    >>> graph = gu.load_graph("synthetic")
    >>> pred = gu.train(graph, gu.public_split(graph), gu.TrainConfig(hidden=16, max_epochs=5))
    >>> pred.logits.shape, pred.embedding.shape
    (torch.Size([2000, 6]), torch.Size([2000, 16]))
    """
    run = trained(graph, split, config or TrainConfig(), seed, device)
    return run.predictions(graph, split)


@dataclass(frozen=True)
class Run:
    """What training adds to a graph, and all that the run store keeps of it."""

    logits: np.ndarray
    embedding: np.ndarray
    epochs: int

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

    def __init__(self, graph: Any, split: Split, config: TrainConfig, device: str) -> None:
        x, edges, labels = graph_parts(graph)
        self.config = config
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

    def training_loss(self, logits: Tensor, epoch: int) -> Tensor:
        """The loss, given the logits of the training nodes."""
        if not (self.config.smoothing or self.config.smoothing_boost):
            return F.cross_entropy(logits, self.train_labels)
        # AU-LS. Its smoothing may be negative, and then the 1e-9 is the loss's only lower bound.
        smoothing = self.config.smoothing + self.config.smoothing_boost / (1 + epoch)
        log_probs = (logits.softmax(1) + 1e-9).log()
        return (1 - smoothing) * F.nll_loss(log_probs, self.train_labels) - smoothing * log_probs.mean()

    def criteria(self, logits: Tensor) -> Tensor:
        """What chooses the epoch, given the logits of the validation nodes. Lower is better."""
        nll = F.cross_entropy(logits, self.val_labels)
        if self.config.stop == "nll":
            return nll
        mistakes = (logits.argmax(1) != self.val_labels).sum()
        return torch.stack([nll, mistakes])


class Trainer(BaseTrainer):
    """One run of the GCN or the GAT.

    A node's output depends only on the nodes within `layers` hops of it. So an epoch computes two small networks,
    `on_train` and `on_val`, which share the `weights`. The whole graph is computed once, at the end.
    """

    def __init__(self, graph: Any, split: Split, config: TrainConfig, seed: int, device: str) -> None:
        super().__init__(graph, split, config, device)
        self.is_gcn = config.backbone == "gcn"
        self.matrix = propagation(self.adjacency) if self.is_gcn else with_loops(self.adjacency)
        self.noise = Noise(seed, self.device)
        self.weights = self._initial_weights()
        self.on_train = self.network(self.train_nodes)
        self.on_val = self.network(self.val_nodes)
        self.shared = None
        if self.is_gcn and sp.issparse(self.x) and input_dropout(config) == 0:
            self.shared = _SharedProduct(self.x, self.on_train.inputs, self.on_val.inputs, self.device)

    def _initial_weights(self) -> Weights:
        widths = layer_widths(self.config, self.x.shape[1], self.classes)
        if self.is_gcn:
            weights = gcn_weights(widths, self.noise)
        else:
            weights = gat_weights(widths, self.config.heads, self.config.output_heads, self.noise)
        if self.config.init == "scar":  # normal with mean -s and standard deviation s, for s = 1 / √width
            return {name: (self.noise.normal(*old.shape) - 1) / old.shape[-1] ** 0.5 for name, old in weights.items()}
        return weights

    def network(self, targets: np.ndarray) -> Any:
        """The `GCN` or `GAT` that gives the output of these nodes."""
        config = self.config
        options: dict[str, Any] = {
            "layers": config.layers,
            "rate": config.dropout,
            "input_rate": input_dropout(config),
            "device": self.device,
        }
        if self.is_gcn:
            return GCN(self.matrix, self.x, targets, **options)
        return GAT(self.matrix, self.x, targets, heads=config.heads, output_heads=config.output_heads, **options)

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
        """Leave the best epoch's weights in `weights`, and return the number of epochs."""
        groups = self._parameter_groups()
        return minimise(
            groups, self.loss, self.monitor, max_epochs=self.config.max_epochs, patience=self.config.patience
        )

    def loss(self, epoch: int) -> Tensor:
        if self.shared is None:
            logits, _ = self.on_train(self.weights, self.noise)
        else:
            logits, _ = self.on_train(self.weights, self.noise, self.shared.for_training)
        return self.training_loss(logits, epoch)

    def monitor(self) -> Tensor:
        if self.shared is None:
            logits, _ = self.on_val(self.weights)
        else:
            logits, _ = self.on_val(self.weights, None, self.shared.for_validation(self.weights["weight0"]))
        return self.criteria(logits)

    def _parameter_groups(self) -> list[dict[str, Any]]:
        """Adam's groups. In SCAR's part 1, the last layer has a learning rate and a weight decay of its own."""
        config = self.config
        usual = {"lr": config.lr, "weight_decay": config.weight_decay}
        given = {"lr": config.output_lr, "weight_decay": config.output_weight_decay}
        own = {name: value for name, value in given.items() if value is not None}
        if not own:
            return [{"params": list(self.weights.values()), **usual}]
        last = config.layers - 1
        names = [f"weight{last}", f"bias{last}"] if self.is_gcn else [f"weight{last}"]
        earlier = [weight for name, weight in self.weights.items() if name not in names]
        output = [self.weights[name] for name in names]
        return [{"params": earlier, **usual}, {"params": output, **usual, **own}]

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
    """X W, the sparse features times a GCN's first weight, which is most of an epoch's work.

    Without dropout on X, it is the same in one epoch's validation and the next epoch's training. So it is made once,
    for the rows that either needs.
    """

    def __init__(self, x: sp.csr_array, train_rows: np.ndarray, val_rows: np.ndarray, device: torch.device) -> None:
        rows = np.concatenate([train_rows, np.setdiff1d(val_rows, train_rows)])
        position = np.empty(x.shape[0], dtype=np.int64)
        position[rows] = np.arange(len(rows))
        self.features = Features(x[rows], device)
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

    def __init__(self, graph: Any, split: Split, config: TrainConfig, seed: int, device: str) -> None:
        super().__init__(graph, split, config, device)
        self.seed = seed
        dense = self.x if isinstance(self.x, np.ndarray) else self.x.toarray()
        self.features = torch.tensor(dense, dtype=torch.float32, device=self.device)
        self.edges = edge_list(self.adjacency).to(self.device)

    def run(self) -> Run:
        from ..adapters.model import from_model  # it imports PyG's layers, which the fast backbones do without

        with seeded(self.seed, self.device):
            model = build_model(self.config, self.features.shape[1], self.classes).to(self.device)
            epochs = self.fit(model)
            pred = from_model(model, {}, args=(self.features, self.edges), returns="logits")
        assert pred.embedding is not None
        return Run(pred.logits.numpy(), pred.embedding.numpy(), epochs)

    def fit(self, model: nn.Module) -> int:
        """Leave the best epoch's weights in `model`, and return the number of epochs."""
        with torch.no_grad():  # this pass also gives lazy layers their weights
            self._check_output(self._logits(model, training=False))
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        if not weights:
            raise InputError(f"backbone {self.config.backbone} has no weight to train")
        return minimise(
            [{"params": weights, "lr": self.config.lr, "weight_decay": self.config.weight_decay}],
            loss=lambda epoch: self.training_loss(self._logits(model, training=True)[self.train_nodes], epoch),
            monitor=lambda: self.criteria(self._logits(model, training=False)[self.val_nodes]),
            max_epochs=self.config.max_epochs,
            patience=self.config.patience,
            buffers=model.buffers,
        )

    def _logits(self, model: nn.Module, *, training: bool) -> Tensor:
        model.train(training)
        versions = (self.features._version, self.edges._version)
        logits = model(self.features, self.edges)
        # A model that writes to its inputs, as dropout with `inplace=True` does, would spoil them for later epochs.
        if versions != (self.features._version, self.edges._version):
            raise InputError(f"backbone {self.config.backbone} changes x or edge_index in place; let it work on a copy")
        return logits

    def _check_output(self, output: object) -> None:
        shape = (len(self.features), self.classes)
        expected = f"backbone {self.config.backbone} must return logits of shape {shape}, one column a class"
        if not isinstance(output, Tensor):
            raise InputError(f"{expected}; got a {type(output).__name__}")
        if output.shape != shape:
            raise InputError(f"{expected}; got shape {tuple(output.shape)}")
        if output.min() >= 0 and (output.sum(1) - 1).abs().max() < 1e-4:
            raise InputError(f"{expected}; got probabilities, so leave out the softmax")
