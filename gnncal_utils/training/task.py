"""What every training starts from and what it leaves, whatever the backbone."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.arrays import as_tensor
from ..core.errors import InputError
from ..core.gcn import normalized
from ..core.graph import adjacency
from ..core.predictions import Predictions, indices
from ..core.sparse import compact, pick_device
from ..core.split import Split, sized
from ..datasets.graph_file import graph_parts
from .config import TrainConfig


@dataclass(frozen=True)
class Run:
    """What training adds to a graph."""

    logits: np.ndarray
    embedding: np.ndarray
    epochs: int

    def predictions(self, graph: Any, split: Split) -> Predictions:
        known = {"labels": as_tensor("y", graph.y).clone(), "edge_index": graph.edge_index, "features": graph.x}
        known |= {name: getattr(graph, name, None) for name in ("node_ids", "class_names")}
        return Predictions(logits=self.logits, embedding=self.embedding, split=split, copy=False, **known)


def class_count(labels: Tensor | np.ndarray) -> int:
    return max(2, int(labels.max()) + 1)


class Task:
    """The inputs of one run. It keeps the labels of training and validation nodes, and the number of classes."""

    def __init__(self, graph: Any, split: Split, config: TrainConfig, device: str) -> None:
        x, edges, labels = graph_parts(graph)
        self.config = config
        self.split = sized(split, len(labels))
        self.device = pick_device(device)
        self.adjacency = adjacency(edges, len(labels))
        self.x = normalized(compact(x)) if config.normalize else compact(x)
        self.classes = class_count(labels)
        train, val = (indices(part & (labels >= 0)) for part in (self.split.train, self.split.val))
        if not len(train) or not len(val):
            raise InputError(f"training needs labelled training and validation nodes; got {len(train)} and {len(val)}")
        self.train_nodes = train
        self.val_nodes = val
        self.train_labels = labels[train].to(self.device)
        self.val_labels = labels[val].to(self.device)

    def training_loss(self, logits: Tensor, epoch: int) -> Tensor:
        """The loss, given the logits of the training nodes."""
        if not (self.config.smoothing or self.config.smoothing_boost):
            return F.cross_entropy(logits, self.train_labels)
        # AU-LS. The smoothing may be negative, and then the 1e-9 is the loss's only lower bound.
        smoothing = self.config.smoothing + self.config.smoothing_boost / (1 + epoch)
        log_probs = (logits.softmax(1) + 1e-9).log()
        return (1 - smoothing) * F.nll_loss(log_probs, self.train_labels) - smoothing * log_probs.mean()

    def criteria(self, logits: Tensor) -> Tensor:
        """What chooses the epoch, given the logits of the validation nodes."""
        nll = F.cross_entropy(logits, self.val_labels)
        return nll if self.config.stop == "nll" else torch.stack([nll, (logits.argmax(1) != self.val_labels).sum()])
