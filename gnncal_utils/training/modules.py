"""Training a backbone that is a `torch.nn.Module`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..core.errors import InputError
from ..core.graph import edge_list
from ..core.loop import minimise
from ..core.randomness import seeded
from ..core.split import Split
from .backbones import built
from .config import TrainConfig
from .task import Run, Task


class ModuleTrainer(Task):
    """One run. The model sees the features and the edges, and no label."""

    def __init__(self, graph: Any, split: Split, config: TrainConfig, seed: int, device: str) -> None:
        super().__init__(graph, split, config, device)
        self.seed = seed
        dense = self.x if isinstance(self.x, np.ndarray) else self.x.toarray()
        self.features = torch.tensor(dense, dtype=torch.float32, device=self.device)
        self.edges = edge_list(self.adjacency).to(self.device)

    def _logits(self, model: nn.Module, *, training: bool) -> Tensor:
        """A model that writes to its inputs, as dropout with `inplace=True` does, would wear them away."""
        model.train(training)
        versions = (self.features._version, self.edges._version)
        logits = model(self.features, self.edges)
        if versions != (self.features._version, self.edges._version):
            raise InputError(f"backbone {self.config.backbone} changes x or edge_index in place; let it work on a copy")
        return logits

    def _check_output(self, output: object) -> None:
        wanted = (len(self.features), self.classes)
        must = f"backbone {self.config.backbone} must return logits of shape {wanted}, one column a class"
        if not isinstance(output, Tensor):
            raise InputError(f"{must}; got a {type(output).__name__}")
        if output.shape != wanted:
            raise InputError(f"{must}; got shape {tuple(output.shape)}")
        if output.min() >= 0 and (output.sum(1) - 1).abs().max() < 1e-4:
            raise InputError(f"{must}; got probabilities, so leave out the softmax")

    def fit(self, model: nn.Module) -> int:
        with torch.no_grad():  # this pass also gives lazy layers their weights
            self._check_output(self._logits(model, training=False))
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        if not weights:
            raise InputError(f"backbone {self.config.backbone} has no weight to train")
        config = self.config
        return minimise(
            [{"params": weights, "lr": config.lr, "weight_decay": config.weight_decay}],
            lambda epoch: self.training_loss(self._logits(model, training=True)[self.train_nodes], epoch),
            lambda: self.criteria(self._logits(model, training=False)[self.val_nodes]),
            max_epochs=config.max_epochs,
            patience=config.patience,
            buffers=model.buffers,
        )

    def run(self) -> Run:
        from ..adapters.model import from_model  # it imports PyG's layers, which the fast backbones do without

        with seeded(self.seed, self.device):
            model = built(self.config, self.features.shape[1], self.classes).to(self.device)
            epochs = self.fit(model)
            pred = from_model(model, {}, args=(self.features, self.edges), returns="logits")
        assert pred.embedding is not None
        return Run(pred.logits.numpy(), pred.embedding.numpy(), epochs)
