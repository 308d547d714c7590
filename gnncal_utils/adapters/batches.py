"""Going through a user's loader, and the rows that each batch gives.

A *neighbour batch* is part of one large graph: some seed nodes, then the neighbours that were sampled for them. Only
the seeds have all their neighbours, so only they give rows. A batch of *whole graphs* gives a row for each graph; or
for each node, if the model classifies the nodes of many graphs.
"""

import copy
import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, RandomSampler, WeightedRandomSampler
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.loader import NodeLoader

from ..core.arrays import as_indices, as_tensor
from ..core.errors import InputError
from ..core.named_split import split_names
from ..core.notes import Note
from .data import UserData, UserHeteroData, is_sparse, read_data
from .forward import Hidden

BATCH_KINDS = "neighbour batches (with n_id and batch_size) or batches of whole graphs"


def _items_of(loader: DataLoader) -> list[int]:
    """The items of its data set that a loader can yield. Some samplers repeat items, and leave others out."""
    batches: Any = loader.batch_sampler
    sampler = batches.sampler if isinstance(batches, BatchSampler) else None
    if isinstance(sampler, WeightedRandomSampler):
        return sampler.weights.nonzero()[:, 0].tolist()
    if isinstance(sampler, RandomSampler):
        return list(range(len(sampler.data_source)))
    drawn = (item for batch in batches for item in batch) if sampler is None else sampler
    return sorted({int(item) for item in drawn})


def _unshuffled(loader: Any) -> Iterator[Any]:
    size = loader.batch_size or len(next(iter(loader.batch_sampler)))
    for items in BatchSampler(_items_of(loader), size, drop_last=False):
        batch = loader.collate_fn([loader.dataset[item] for item in items])
        # PyG's samplers may leave it to the main process to look up the features.
        yield batch if getattr(loader, "filter_per_worker", True) else loader.filter_fn(batch)


def in_order(loader: Any) -> Iterator[Any]:
    """The batches that `loader` would give without shuffling, and with its last batch."""
    if isinstance(loader, Data | HeteroData):
        yield loader
    elif isinstance(loader, DataLoader) and not isinstance(loader.dataset, IterableDataset):
        yield from loader if loader.batch_sampler is None else _unshuffled(loader)
    else:
        yield from loader


def with_seeds(loader: object, nodes: Tensor) -> Iterable[Any] | None:
    """Batches for other seed `nodes` from the same sampler. None for other loaders than PyG's, or timed seeds."""
    if not isinstance(loader, NodeLoader) or loader.input_data.time is not None:
        return None
    other = copy.copy(loader)
    del other.collate_fn  # that attribute is bound to the first loader; the class's method takes its place
    other.input_data = dataclasses.replace(loader.input_data, node=nodes, input_id=None)
    return (other(places.tolist()) for places in torch.arange(len(nodes)).split(loader.batch_size or 1024))


def _sampled_from_batch(batch: Any) -> bool:
    """Whether a batch with the `ptr` of whole graphs was sampled from such graphs, since a sampler hands `ptr` on.

    A sampler adds one `batch_size`. Graphs that each came with their own have a vector of them.
    """
    stores = getattr(batch, "node_stores", [batch])
    return any("n_id" in store and "batch_size" in store and np.ndim(store["batch_size"]) == 0 for store in stores)


def _neighbours(batch: Any, node_type: str | None) -> tuple[UserData, int]:
    """A neighbour batch, and its number of seed nodes."""
    if isinstance(batch, HeteroData):
        seeded = [name for name, store in batch.node_items() if "batch_size" in store]
        if node_type not in seeded and (node_type is not None or len(seeded) != 1):
            raise InputError(f"node_type is {node_type!r}, but the loader's seed nodes are of the types {seeded}")
        node_type = node_type or seeded[0]
    data = read_data(batch, node_type)
    if "n_id" not in data.targets.held:
        raise InputError("a neighbour batch needs n_id, which says which nodes of the whole graph it holds")
    return data, int(data.targets.get("batch_size"))


def _whole_graphs(batch: Any, node_type: str | None) -> tuple[UserData, int]:
    """A batch of whole graphs, and their number."""
    if not isinstance(batch, Batch) and "batch" not in batch.keys():  # noqa: SIM118 (`in` differs by kind of data)
        batch = Batch.from_data_list([batch])
    typed_graphs = isinstance(batch, HeteroData) and node_type is None
    data = UserHeteroData(batch, None) if typed_graphs else read_data(batch, node_type)
    held = data.targets.held
    if hasattr(batch, "_num_graphs"):
        return data, int(batch.num_graphs)
    if "batch" in held:
        return data, int(held["batch"].max()) + 1
    return data, len(next(value for value in held.values() if isinstance(value, Tensor)))  # a DenseDataLoader stacks


@dataclasses.dataclass
class BatchRows:
    """The rows that one batch gives to a `part` of the split. They are `about` nodes or graphs.

    `seeds` and `edges` of a neighbour batch hold the nodes' `n_id`. The edges of whole graphs hold row numbers.
    """

    part: str
    about: str
    scores: Tensor
    hidden: Hidden | None = None
    labels: Tensor | None = None
    seeds: Tensor | None = None
    features: Tensor | None = None
    edges: Tensor | None = None


class UserBatch:
    """One batch of either kind.

    Attributes:
        data: what the model can be given.
        sampled: whether it is a neighbour batch.
        size: its number of seed nodes, or of graphs.
        nodes: its number of nodes, of the classified type. A dense batch counts its graphs.
        labels: as the batch holds them.
    """

    def __init__(self, batch: Any, node_type: str | None) -> None:
        if isinstance(batch, list) and batch and all(isinstance(graph, Data | HeteroData) for graph in batch):
            batch = Batch.from_data_list(batch)  # from a DataListLoader
        keys = batch.keys() if isinstance(batch, Data | HeteroData | Mapping) else dir(batch)
        if "edge_label_index" in keys:
            raise InputError("these batches are about pairs of nodes; collect their scores, and use from_links")
        self.sampled = "batch_size" in keys and ("ptr" not in keys or _sampled_from_batch(batch))
        if isinstance(batch, tuple) or not (self.sampled or isinstance(batch, Data | HeteroData)):
            raise InputError(f"a loader must yield {BATCH_KINDS}, as PyG's do; got a {type(batch).__name__}")
        if node_type is not None and not isinstance(batch, HeteroData):
            raise InputError(f"node_type= is for batches of HeteroData, but the loader yields {type(batch).__name__}")
        self.data, self.size = _neighbours(batch, node_type) if self.sampled else _whole_graphs(batch, node_type)
        self.targets = self.data.targets
        per_node = self.targets.held.get("n_id" if self.sampled else "batch")
        self.nodes = self.size if per_node is None else len(per_node)
        labels = self.targets.first("labels")
        self.labels = None if labels is None else as_tensor("labels", labels)

    @property
    def row_counts(self) -> range | list[int]:
        """The numbers of rows that scores may have. A model may drop the nodes that are no seeds, or some of them."""
        return range(self.size, self.nodes + 1) if self.sampled else [self.size, self.nodes]

    def classes(self) -> Tensor | None:
        """Labels that show how many classes there are. One-hot rows show it by their length."""
        if self.labels is not None and self.labels.ndim == 2 and self.labels.shape[1] > 1:
            return torch.arange(self.labels.shape[1])
        return self.labels

    def _checked(self, scores: Tensor) -> Tensor:
        """The scores as a matrix. A model that squeezes its output takes the rows' axis off a batch of one."""
        labels_of_nodes = self.labels is not None and 1 < self.nodes == len(self.labels)
        one_graph = not self.sampled and self.size == 1 and not labels_of_nodes
        if scores.ndim == 0 or (scores.ndim == 1 and one_graph):
            scores = scores.reshape(1, -1)
        if scores.ndim > 2 or not scores.numel() or len(scores) not in self.row_counts:
            raise InputError(
                f"the model's output has shape {tuple(scores.shape)} for a batch of {self.size} "
                f"{'seed nodes' if self.sampled else 'graphs'} and {self.nodes} nodes; expected one row for each. "
                "See args= and output="
            )
        return scores.reshape(len(scores), -1)

    def rows(self, part: str, scores: Tensor, hidden: Mapping[int, Hidden]) -> BatchRows:
        """The rows that the model's `scores` give. `hidden` holds its hidden layers by their number of rows."""
        scores = self._checked(scores)
        layer = hidden.get(len(scores))
        if self.sampled:
            layer = layer or hidden.get(self.nodes)
            rows = BatchRows(part, "nodes", scores[: self.size].clone(), seeds=self._ids()[: self.size].clone())
            labels = None if self.labels is None else self.labels[: self.size]
        else:
            rows = BatchRows(part, "graphs" if len(scores) == self.size else "nodes", scores)
            self._check_whole_graphs(rows)
            labels = self.labels
        count = len(rows.scores)
        # Copies, since a view would keep the whole batch in memory.
        rows.hidden = layer and layer._replace(values=layer.values[:count].cpu().clone())
        rows.labels = None if labels is None else labels.reshape(count, -1).clone()
        return rows

    def _check_whole_graphs(self, rows: BatchRows) -> None:
        if self.labels is not None and len(self.labels) != len(rows.scores):
            # Graphs may each hold a one-hot vector, which PyG puts end to end.
            one_hot = self.labels.shape == (rows.scores.numel(),) and len(self.labels) != self.nodes
            if rows.about == "nodes" or not one_hot:
                raise InputError(
                    f"a batch of {self.size} graphs and {self.nodes} nodes has labels of shape "
                    f"{tuple(self.labels.shape)}, but the model gives {len(rows.scores)} rows, not a row for each "
                    "label. Multi-label output and regression are not supported"
                )
        if rows.about == "nodes" and (names := split_names(self.targets.held)):
            raise InputError(
                f"the batches hold {names[0]} and no batch_size, so they look like parts of one graph, whose nodes "
                "are not all of one part. Use from_model on the whole graph, or a NeighborLoader for each part"
            )

    def _ids(self) -> Tensor:
        return as_indices("n_id", as_tensor("n_id", self.targets.get("n_id")), 0, math.inf, "nodes are numbered from 0")

    def add_graph(self, rows: BatchRows, notes: list[Note]) -> None:
        """Give `rows`, which are nodes, this batch's features and edges."""
        features = self.targets.first("features")
        if isinstance(features, Tensor) and len(features) == self.nodes:
            dense = features.to_dense() if is_sparse(features) else features
            rows.features = dense[: len(rows.scores)].detach().cpu().clone()
        edges, _ = self.data.edges(self.nodes, notes)
        rows.edges = self._ids()[edges] if self.sampled and edges is not None else edges
