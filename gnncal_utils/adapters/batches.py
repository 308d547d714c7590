"""Going through a user's loader: each of its items once, in the data set's order, and what each batch is about."""

import copy
import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, RandomSampler, WeightedRandomSampler
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.loader import NodeLoader

from ..core.errors import InputError
from .hetero import HeteroGraphs, HeteroInputs
from .inputs import Inputs

KINDS = "neighbour batches (with n_id and batch_size) or batches of whole graphs"


def _places(loader: DataLoader) -> list[int]:
    """The items of its data set that a loader can yield. Some samplers repeat items, and leave others out."""
    batches: Any = loader.batch_sampler
    sampler = batches.sampler if isinstance(batches, BatchSampler) else None
    if isinstance(sampler, WeightedRandomSampler):
        return sampler.weights.nonzero()[:, 0].tolist()
    if isinstance(sampler, RandomSampler):
        return list(range(len(sampler.data_source)))
    drawn = (place for batch in batches for place in batch) if sampler is None else sampler
    return sorted({int(place) for place in drawn})


def _is_stream(loader: DataLoader) -> bool:
    return isinstance(loader.dataset, IterableDataset)


def in_order(loader: Iterable[Any]) -> Iterator[Any]:
    """The batches that `loader` would give without shuffling, and with its last batch."""
    if isinstance(loader, Data | HeteroData):
        yield loader
    elif not isinstance(loader, DataLoader) or loader.batch_sampler is None or _is_stream(loader):
        yield from loader
    else:
        size = loader.batch_size or len(next(iter(loader.batch_sampler)))
        for places in BatchSampler(_places(loader), size, drop_last=False):
            yield _fetched(loader, places)


def _fetched(loader: Any, places: list[int]) -> Any:
    batch = loader.collate_fn([loader.dataset[place] for place in places])
    # PyG's samplers may leave it to the main process to look up the features.
    return batch if getattr(loader, "filter_per_worker", True) else loader.filter_fn(batch)


def with_seeds(loader: object, nodes: Tensor) -> Iterator[Any] | None:
    """Batches for other seed `nodes` from the same sampler. None for other loaders than PyG's, or timed seeds."""
    if not isinstance(loader, NodeLoader) or loader.input_data.time is not None:
        return None
    other = copy.copy(loader)
    del other.collate_fn  # that attribute is bound to the first loader; the class's method takes its place
    other.input_data = dataclasses.replace(loader.input_data, node=nodes, input_id=None)
    return (other(places.tolist()) for places in torch.arange(len(nodes)).split(loader.batch_size or 1024))


def _seeded_types(batch: HeteroData) -> list[str]:
    return [name for name, store in batch.node_items() if "batch_size" in store]


class BatchInputs:
    """What one batch is about.

    Attributes:
        inputs: what the model can be given.
        seeds: for a neighbour batch, how many of its first nodes are scored. Else None.
        graphs: for a batch of whole graphs, their number. Else None.
        targets: what holds the labels.
    """

    def __init__(self, batch: Any, node_type: str | None) -> None:
        if isinstance(batch, list) and batch and all(isinstance(graph, Data | HeteroData) for graph in batch):
            batch = Batch.from_data_list(batch)  # from a DataListLoader
        if isinstance(batch, list | tuple | Tensor | str):
            raise InputError(f"a loader must yield {KINDS}, as PyG's do; got a {type(batch).__name__}")
        keys = batch.keys() if isinstance(batch, Data | HeteroData | Mapping) else dir(batch)
        if "edge_label_index" in keys:
            raise InputError("these batches are about pairs of nodes; collect their scores, and use from_links")
        if node_type is not None and not isinstance(batch, HeteroData):
            raise InputError(f"node_type= is for batches of HeteroData, but the loader yields {type(batch).__name__}")
        self.seeds: int | None = None
        self.graphs: int | None = None
        if "batch_size" in keys and "ptr" not in keys:
            self._read_neighbours(batch, node_type)
        elif isinstance(batch, Data | HeteroData):
            self._read_graphs(batch, node_type)
        else:
            raise InputError(f"a loader must yield {KINDS}, as PyG's do; got a {type(batch).__name__}")

    def _read_neighbours(self, batch: Any, node_type: str | None) -> None:
        if isinstance(batch, HeteroData):
            seeded = _seeded_types(batch)
            if node_type not in seeded and (node_type is not None or len(seeded) != 1):
                raise InputError(f"node_type is {node_type!r}, but the loader's seed nodes are of the types {seeded}")
            self.inputs: Inputs = HeteroInputs(batch, node_type or seeded[0])
        else:
            self.inputs = Inputs(batch)
        self.targets = self.inputs.own
        if "n_id" not in self.targets.held:
            raise InputError("a neighbour batch needs n_id, which says which nodes of the whole graph it holds")
        self.seeds = int(self.targets.get("batch_size"))

    def _read_graphs(self, batch: Any, node_type: str | None) -> None:
        if not isinstance(batch, Batch) and "batch" not in batch.keys():  # noqa: SIM118 (`in` differs by kind of data)
            batch = Batch.from_data_list([batch])
        if isinstance(batch, HeteroData):
            self.inputs = HeteroGraphs(batch) if node_type is None else HeteroInputs(batch, node_type)
        else:
            self.inputs = Inputs(batch)
        self.targets = self.inputs.own
        if hasattr(batch, "_num_graphs"):
            self.graphs = int(batch.num_graphs)
        elif "batch" in self.targets.held:
            self.graphs = int(self.targets.get("batch").max()) + 1
        else:  # a DenseDataLoader stacks its graphs
            self.graphs = len(next(value for value in self.targets.held.values() if isinstance(value, Tensor)))

    @property
    def nodes(self) -> int:
        """The number of nodes, of the classified type. A dense batch gives its number of graphs."""
        places = self.inputs.own.held.get("batch" if self.seeds is None else "n_id")
        return int(self.graphs or 0) if places is None else len(places)

    @property
    def heights(self) -> range | list[int]:
        """The numbers of rows that scores may have. A model may drop the nodes that are no seeds, or some of them."""
        return [int(self.graphs or 0), self.nodes] if self.seeds is None else range(self.seeds, self.nodes + 1)
