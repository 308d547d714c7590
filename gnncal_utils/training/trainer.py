"""From a graph, a split and a configuration to `Predictions`."""

from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ..core.errors import InputError
from ..core.gcn import GCN, Features, gcn_weights
from ..core.graph import propagation, training_role, with_loops
from ..core.loop import Weights, minimise
from ..core.predictions import Predictions
from ..core.randomness import Noise
from ..core.split import Split
from .backbones import FAST
from .config import TrainConfig
from .gat import GAT, gat_weights
from .modules import ModuleTrainer
from .task import Run, Task

TRAINER_VERSION = 1  # part of every stored run's key: raise it when a seed's result changes


class Trainer(Task):
    """One run of the fast GCN or GAT."""

    def __init__(self, graph: Any, split: Split, config: TrainConfig, seed: int, device: str) -> None:
        super().__init__(graph, split, config, device)
        self.matrix = (propagation if config.backbone == "gcn" else with_loops)(self.adjacency)
        self.noise = Noise(seed, self.device)
        self.weights = self._initial([self.x.shape[1], *[config.hidden] * (config.layers - 1), self.classes])
        self.on_train = self.network(self.train_nodes)
        self.on_val = self.network(self.val_nodes)
        self._shared: tuple[Features, Tensor] | None = None
        self._known: tuple[Tensor, ...] = ()
        if isinstance(self.on_train, GCN) and isinstance(self.on_val, GCN):
            self._share_first_product(self.on_train, self.on_val)

    def _initial(self, widths: list[int]) -> Weights:
        if self.config.backbone == "gcn":
            weights = gcn_weights(widths, self.noise)
        else:
            weights = gat_weights(widths, self.config.heads, self.config.output_heads, self.noise)
        if self.config.init == "scar":
            return {name: (self.noise.normal(*old.shape) - 1) / old.shape[-1] ** 0.5 for name, old in weights.items()}
        return weights

    def _share_first_product(self, on_train: GCN, on_val: GCN) -> None:
        """Without input dropout, XW of a validation pass also serves the next training step."""
        if sp.issparse(self.x) and on_train.input_rate == 0:
            rows = np.concatenate([on_train.inputs, np.setdiff1d(on_val.inputs, on_train.inputs)])
            position = np.empty(self.x.shape[0], dtype=np.int64)
            position[rows] = np.arange(len(rows))
            self._shared = (
                Features(self.x[rows], self.device),
                torch.from_numpy(position[on_val.inputs]).to(self.device),
            )
            self._train_rows = len(on_train.inputs)

    def network(self, targets: np.ndarray) -> Any:
        config = self.config
        gcn = config.backbone == "gcn"
        input_rate = config.input_dropout
        if input_rate is None:
            input_rate = 0 if gcn else config.dropout
        options: dict[str, Any] = {"layers": config.layers, "rate": config.dropout, "input_rate": input_rate}
        if gcn:
            return GCN(self.matrix, self.x, targets, device=self.device, **options)
        options |= {"heads": config.heads, "output_heads": config.output_heads}
        return GAT(self.matrix, self.x, targets, device=self.device, **options)

    def loss(self, epoch: int) -> Tensor:
        logits, _ = self.on_train(self.weights, self.noise, *self._known)
        return self.training_loss(logits, epoch)

    def monitor(self) -> Tensor:
        if self._shared:
            features, val_rows = self._shared
            product = features.project(self.weights["weight0"])
            self._known = (product[: self._train_rows],)
            logits, _ = self.on_val(self.weights, None, product.index_select(0, val_rows))
        else:
            logits, _ = self.on_val(self.weights)
        return self.criteria(logits)

    def fit(self) -> int:
        config = self.config
        last = config.layers - 1
        output = [f"weight{last}", f"bias{last}"] if config.backbone == "gcn" else [f"weight{last}"]
        rest = {"lr": config.lr, "weight_decay": config.weight_decay}
        own = {name: value for name in rest if (value := getattr(config, f"output_{name}")) is not None}
        groups: list[dict[str, Any]] = [{"params": list(self.weights.values()), **rest}]
        if own:
            groups[0]["params"] = [weight for name, weight in self.weights.items() if name not in output]
            groups.append({"params": [self.weights[name] for name in output], **rest, **own})
        return minimise(groups, self.loss, self.monitor, max_epochs=config.max_epochs, patience=config.patience)

    def _mix_centroids(self, network: Any, logits: Tensor, hidden: Tensor) -> Tensor:
        """SCAR's part 2: move each node towards the last layer's column for its predicted class."""
        last = self.config.layers - 1
        weight = self.weights[f"weight{last}"]
        bias = self.weights[f"bias{last}"]
        share = torch.tensor([0, *self.config.centroid_mix])[training_role(self.adjacency, self.split.train), None]
        share = share.to(self.device)
        centroid = (weight.T @ weight)[logits.argmax(1)]
        if isinstance(network, GCN):
            return torch.lerp(logits, centroid + bias, share)
        projected = hidden @ weight if last else network.features.project(weight)
        return network.attend(self.weights, last, torch.lerp(projected, centroid, share))

    def run(self) -> Run:
        epochs = self.fit()
        network = self.network(np.arange(self.matrix.shape[0]))
        with torch.no_grad():
            logits, hidden = network(self.weights)
            if any(self.config.centroid_mix):
                logits = self._mix_centroids(network, logits, hidden)
        return Run(logits.cpu().numpy(), (hidden if self.config.layers > 1 else logits).cpu().numpy(), epochs)


def trained(graph: Any, split: Split, config: TrainConfig, seed: int, device: str) -> Run:
    if not isinstance(config, TrainConfig):
        raise InputError(f"config must be a TrainConfig; got {type(config).__name__}")
    kind = Trainer if config.backbone in FAST else ModuleTrainer
    return kind(graph, split, config, seed, device).run()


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
        seed: on a CPU, a seed gives the same result every time.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.

    Returns:
        `Predictions` with the split, the edges and the features. The embedding is the last hidden layer, or the
        logits of a one-layer model.

    >>> graph = gu.load_graph("synthetic")
    >>> pred = gu.train(graph, gu.public_split(graph), gu.TrainConfig(hidden=16, max_epochs=5))
    >>> pred.logits.shape, pred.embedding.shape
    (torch.Size([2000, 6]), torch.Size([2000, 16]))
    """
    return trained(graph, split, config or TrainConfig(), seed, device).predictions(graph, split)
