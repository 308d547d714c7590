"""The graph and the runs as a trainer takes them: checked, and with what runs share worked out once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from torch import Tensor

from ..core.errors import InputError, check_integer
from ..core.graph import adjacency, propagation, with_loops
from ..core.networks import Matrix, normalized
from ..core.predictions import indices
from ..core.sparse import compact
from ..core.split import Split, sized
from ..datasets.graph_file import graph_parts
from .config import TrainConfig
from .stack import Subgraph

Request = tuple[Split, TrainConfig, int]  # one run: its split, settings and seed


def class_count(labels: Tensor | np.ndarray) -> int:
    return max(2, int(labels.max()) + 1)


@dataclass(frozen=True, eq=False)
class Supervision:
    """What a split shows a run: its labelled training and validation nodes. It holds no test label."""

    train_mask: Tensor
    train_nodes: np.ndarray
    train_labels: Tensor
    val_nodes: np.ndarray
    val_labels: Tensor


@dataclass(frozen=True, eq=False)
class Task:
    """A checked `Request`. Those with equal splits have the same `supervision`."""

    supervision: Supervision
    config: TrainConfig
    seed: int


class TrainingGraph:
    def __init__(self, graph: Any) -> None:
        x, edges, self._labels = graph_parts(graph)
        self.raw_x = compact(x)
        self.nodes, self.features = x.shape
        self.classes = class_count(self._labels)
        self.adjacency = adjacency(edges, self.nodes)
        self._splits: dict[bytes, Supervision] = {}

    def x(self, config: TrainConfig) -> Matrix:
        return self._normalized_x if config.normalize else self.raw_x

    def subgraph(self, nodes: np.ndarray, config: TrainConfig) -> Subgraph:
        matrix = self._propagation if config.backbone == "gcn" else self._with_loops
        return Subgraph(matrix, self.x(config), nodes, config.layers)

    def task(self, request: Request) -> Task:
        if not isinstance(request, tuple | list) or len(request) != 3:
            raise InputError(f"each of runs must be (split, config, seed); got a {type(request).__name__}")
        split, config, seed = request
        if not isinstance(config, TrainConfig):
            raise InputError(f"config must be a TrainConfig; got {type(config).__name__}")
        return Task(self._supervision(sized(split, self.nodes)), config, check_integer("seed", seed, 0, 2**63 - 1))

    def _supervision(self, split: Split) -> Supervision:
        labelled = self._labels >= 0
        train, val = indices(split.train & labelled), indices(split.val & labelled)
        if not len(train) or not len(val):
            raise InputError(f"training needs labelled training and validation nodes; got {len(train)} and {len(val)}")
        key = split.train.numpy().tobytes() + split.val.numpy().tobytes()
        supervision = Supervision(split.train, train, self._labels[train], val, self._labels[val])
        return self._splits.setdefault(key, supervision)

    @cached_property
    def _normalized_x(self) -> Matrix:
        return normalized(self.raw_x)

    @cached_property
    def _propagation(self) -> sp.csr_array:
        return propagation(self.adjacency)

    @cached_property
    def _with_loops(self) -> sp.csr_array:
        return with_loops(self.adjacency)
