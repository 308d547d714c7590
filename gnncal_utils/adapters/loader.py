"""`Predictions` from a model that is run batch by batch.

A *neighbour batch* is part of one large graph: some seed nodes, then the neighbours that were sampled for them. Only
the seeds have all their neighbours, so only they give rows. A batch of *whole graphs* gives a row for each graph; or
for each node, if the model classifies the nodes of many graphs.
"""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, RandomSampler, WeightedRandomSampler
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.loader import NodeLoader
from torch_geometric.nn import MessagePassing

from ..core.arrays import UNLABELLED, ArrayLike, as_indices, as_tensor
from ..core.errors import InputError, check_integer
from ..core.multilabel import MultiLabel
from ..core.named_split import split_from, split_names
from ..core.notes import Note
from ..core.predictions import Predictions
from ..core.split import ALL_PARTS, Split
from .data import UserData, UserHeteroData, labels_of_matrix, read_data
from .forward import ForwardPass, Hidden
from .model import ModelRunner

BATCH_KINDS = "neighbour batches (with n_id and batch_size) or batches of whole graphs"

Loader = Iterable[Any]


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


def _in_order(loader: Any) -> Iterator[Any]:
    """The batches that `loader` would give without shuffling, and with its last batch."""
    indexed = isinstance(loader, DataLoader) and not isinstance(loader.dataset, IterableDataset)
    if not indexed or loader.batch_sampler is None:
        yield from [loader] if isinstance(loader, Data | HeteroData) else loader
        return
    size = loader.batch_size or len(next(iter(loader.batch_sampler)))
    for items in BatchSampler(_items_of(loader), size, drop_last=False):
        batch = loader.collate_fn([loader.dataset[item] for item in items])
        # PyG's samplers may leave it to the main process to look up the features.
        yield batch if getattr(loader, "filter_per_worker", True) else loader.filter_fn(batch)


def _with_seeds(loader: NodeLoader, nodes: Tensor) -> Loader:
    """Batches for other seed `nodes`, from the same sampler."""
    other = copy.copy(loader)
    del other.collate_fn  # that attribute is bound to the first loader; the class's method takes its place
    other.input_data = replace(loader.input_data, node=nodes, input_id=None)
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


class UserBatch:
    """One batch of either kind.

    Attributes:
        data: what the model can be given.
        sampled: whether it is a neighbour batch.
        size: its number of seed nodes, or of graphs.
        nodes: its number of nodes, of the classified type. A dense batch counts its graphs.
        row_counts: the numbers of rows that scores may have. A model may drop some or all nodes that are no seeds.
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
        self.data, self.size = _neighbours(batch, node_type) if self.sampled else _whole_graphs(batch, node_type)
        self.targets = self.data.targets
        per_node = self.targets.held.get("n_id" if self.sampled else "batch")
        self.nodes = self.size if per_node is None else len(per_node)
        self.row_counts = range(self.size, self.nodes + 1) if self.sampled else [self.size, self.nodes]
        labels = self.targets.first("labels")
        self.labels = None if labels is None else as_tensor("labels", labels)

    def checked(self, scores: Tensor, multilabel: bool, columns: int) -> Tensor:
        """The scores as a matrix, if they fit this batch. Earlier batches had so many `columns`, or else 1."""
        labels_of_nodes = self.labels is not None and 1 < self.nodes == len(self.labels) and columns == 1
        one_graph = not self.sampled and self.size == 1 and not labels_of_nodes
        if scores.ndim == 0 or (scores.ndim == 1 and one_graph):  # the model has squeezed a batch of one
            scores = scores.reshape(1, -1)
        if scores.ndim > 2 or not scores.numel() or len(scores) not in self.row_counts:
            raise InputError(
                f"the model's output has shape {tuple(scores.shape)} for a batch of {self.size} "
                f"{'seed nodes' if self.sampled else 'graphs'} and {self.nodes} nodes; expected one row for each. "
                "See args= and output="
            )
        scores = scores.reshape(len(scores), -1)
        if self.sampled:
            return scores
        are_nodes = len(scores) != self.size
        if self.labels is not None and len(self.labels) != len(scores):
            # Graphs may each hold a vector of labels, which PyG puts end to end.
            vectors = self.labels.shape == (scores.numel(),) and (multilabel or len(self.labels) != self.nodes)
            if are_nodes or not vectors:
                raise InputError(
                    f"a batch of {self.size} graphs and {self.nodes} nodes has labels of shape "
                    f"{tuple(self.labels.shape)}, but the model gives {len(scores)} rows, not a row for each "
                    "label. Several yes/no labels need a score each, and multilabel=True; regression is not supported"
                )
        if are_nodes and (names := split_names(self.targets.held)):
            raise InputError(
                f"the batches hold {names[0]} and no batch_size, so they look like parts of one graph, whose nodes "
                "are not all of one part. Use from_model on the whole graph, or a NeighborLoader for each part"
            )
        return scores


class WholeGraph:
    """The graph that neighbour batches were sampled from."""

    def __init__(self, data: Any, node_type: str | None) -> None:
        self.data = read_data(data, node_type)
        self.targets = self.data.targets
        self.nodes = int(self.data.nodes() or self.targets.get("num_nodes") or 0)
        ids = self.targets.held.get("n_id")  # PyG hands these on, in place of the nodes' places
        self.ids = None if ids is None else pd.Index(as_tensor("n_id", ids).numpy())

    def places(self, ids: Tensor) -> Tensor:
        if self.ids is not None:
            if not self.ids.is_unique:
                raise InputError("the graph's own n_id repeats, so batches cannot say which nodes they hold; remove it")
            ids = torch.from_numpy(self.ids.get_indexer(ids.numpy()))
        return as_indices("n_id", ids, 0, self.nodes - 1, f"the whole graph has {self.nodes:,} nodes")

    def disagrees(self, other: "WholeGraph", loader: NodeLoader, multilabel: bool) -> bool:
        """Whether the `other` graph gives some of the loader's seed nodes other classes than this one."""
        ours, theirs = self.targets.labels([], multilabel), other.targets.labels([], multilabel)
        if ours is None or theirs is None or self.ids is not None:
            return False
        return bool(((ours != theirs) & (ours >= 0) & (theirs >= 0))[loader.input_data.node].any())


def _whole_graph(loaders: Mapping[str, Any], data: Any, node_type: str | None, multilabel: bool) -> WholeGraph | None:
    """The user's `data`, or else that of the last loader, if the loaders show theirs.

    Each loader may have its own edges, as in inductive training. But a node's number must mean the same in all.
    """
    held = {part: getattr(loader, "data", None) for part, loader in loaders.items()}
    graphs = {part: WholeGraph(one, node_type) for part, one in held.items() if isinstance(one, Data | HeteroData)}
    if data is None and not graphs:
        return None
    whole = [*graphs.values()][-1] if data is None else WholeGraph(data, node_type)
    sizes = {part: graph.nodes for part, graph in graphs.items() if graph.ids is None}
    if set(sizes.values()) - {whole.nodes}:
        raise InputError(
            f"the loaders sample graphs with different numbers of nodes, {sizes}, so a node's number does not say "
            "which it is. Give every loader the whole graph, with input_nodes="
        )
    for part in sizes:
        loader = loaders[part]
        if data is None and isinstance(loader, NodeLoader) and whole.disagrees(graphs[part], loader, multilabel):
            raise InputError(
                f"the seed nodes of {part} have other labels in the last loader's graph. Join snapshots with "
                "Batch.from_data_list and give that to every loader, or say with data= which graph counts"
            )
    return whole


@dataclass
class Collector:
    """Runs the model on batch after batch, and keeps their rows.

    The first batch shows whether they are `sampled`, and of which node type. Only then can the `whole` graph be read.
    Each row has an id: a seed's number in the whole graph, or else the row's own number. `edges` join such ids.
    """

    runner: ModelRunner
    loaders: dict[str, Loader]
    args: Callable[[Any], Sequence[Any]] | None
    data: Any
    node_type: str | None
    sampled: bool = False
    about: str = "graphs"
    whole: WholeGraph | None = None
    labels: Tensor | None = None  # the whole graph's go first, since a transform may hide those of a batch
    parts: list[str] = field(default_factory=list)  # one for each row
    columns: dict[str, list[Tensor]] = field(default_factory=dict)  # ids, scores and so on: a tensor for each batch
    layers: set[tuple[str, int]] = field(default_factory=set)  # the source and width of each batch's hidden layer
    edges: list[Tensor] = field(default_factory=list)

    def add(self, part: str, loader: Loader) -> None:
        before = len(self.parts)
        for item in _in_order(loader):
            batch = UserBatch(item, self.node_type)
            if not self.parts:
                self._start(batch)
            if batch.sampled != self.sampled:
                raise InputError(f"the loaders must all yield {BATCH_KINDS}, not both")
            args = self.args(batch.data.original) if self.args else None
            labels = batch.labels if self.labels is None else self.labels
            self._keep(part, batch, self.runner.run(batch.data, args, batch.row_counts, labels))
            if self.sampled and part != "rest":
                self._check_hops(batch, part)
        if len(self.parts) == before:
            raise InputError(f"the loader {part} gave no batch; a generator can be used only once")

    def add_other_nodes(self) -> None:
        """Score the nodes that are no loader's seeds, if the last loader is PyG's and its seeds have no times."""
        last = next(reversed(self.loaders.values()))
        if self.whole and isinstance(last, NodeLoader) and last.data is self.whole.data.original:
            others = np.setdiff1d(np.arange(self.whole.nodes), torch.cat(self.columns["ids"]))
            if len(others) and last.input_data.time is None:
                self.add("rest", _with_seeds(last, torch.from_numpy(others)))

    def _start(self, batch: UserBatch) -> None:
        self.sampled = batch.sampled
        self.node_type = batch.data.node_type
        if self.sampled:
            self.whole = _whole_graph(self.loaders, self.data, self.node_type, self.runner.multilabel)
            self.labels = self.whole.targets.labels(self.runner.notes, self.runner.multilabel) if self.whole else None
        elif self.data is not None:
            raise InputError("data= is the graph that neighbour batches come from, but these are whole graphs")

    def _keep(self, part: str, batch: UserBatch, result: ForwardPass) -> None:
        earlier = self.columns.get("scores")
        scores = batch.checked(result.scores, self.runner.multilabel, earlier[0].shape[1] if earlier else 1)
        hidden = result.hidden.get(len(scores))
        if self.sampled:
            count, hidden = batch.size, hidden or result.hidden.get(batch.nodes)
            ids = as_tensor("n_id", batch.targets.get("n_id"))
            ids = as_indices("n_id", ids, 0, math.inf, "nodes are numbered from 0")
            ids = self.whole.places(ids[:count]) if self.whole else ids
        else:
            count = len(scores)
            ids = len(self.parts) + torch.arange(count)
        columns = {"ids": ids, "scores": scores, "labels": self._labels_of(batch, scores[:count])}
        if hidden is not None:
            columns["hidden"] = hidden.values
            self.layers.add((hidden.source, hidden.values.shape[1]))
        # A batch whose graphs have one node each does not show which of the two its rows are.
        if self.sampled or count != batch.size:
            self.about = "nodes"
            if self.whole is None:
                self._keep_graph(batch, ids, columns)
        self.parts += [part] * count
        for name, values in columns.items():
            kept = values[:count].detach().cpu().clone()  # a view would keep the whole batch in memory
            self.columns.setdefault(name, []).append(kept)

    def _labels_of(self, batch: UserBatch, scores: Tensor) -> Tensor:
        """The batch's labels for the rows that have these `scores`."""
        count, multilabel = len(scores), self.runner.multilabel
        if self.labels is not None or batch.labels is None:
            return torch.full(scores.shape, torch.nan) if multilabel else torch.full([count], UNLABELLED)
        labels = (batch.labels[:count] if self.sampled else batch.labels).reshape(count, -1)
        return labels if multilabel else labels_of_matrix(labels, "data.y", self.runner.notes)

    def _keep_graph(self, batch: UserBatch, ids: Tensor, columns: dict[str, Tensor]) -> None:
        features = batch.targets.first("features")
        if isinstance(features, Tensor) and len(features) == batch.nodes and features.ndim <= 2:
            columns["features"] = features.to_dense()
        edges, _ = batch.data.edges(batch.nodes, self.runner.notes, {})
        if edges is not None:
            self.edges.append(ids[edges])

    def _check_hops(self, batch: UserBatch, part: str) -> None:
        """A loader for layer-by-layer inference samples one hop, and starves a whole model of its neighbours."""
        counts = batch.targets.held.get("num_sampled_nodes")
        layers = sum(isinstance(module, MessagePassing) for module in self.runner.model.modules())
        layers = math.ceil(layers / max(1, len(getattr(batch.data.original, "edge_types", []))))
        if counts is not None and (hops := len(counts) - 1) < layers:
            text = (
                f"The {part} loader's neighbours end at hop {hops}, but the model has {layers} graph layers. If they "
                "run in a row, these are not its scores on the whole graph: give num_neighbors more entries."
            )
            self.runner.warnings.append(Note("too_few_hops", text))

    def _joined(self, name: str, rows: np.ndarray) -> Any:
        """These `rows` of a column, or None unless every batch gave it."""
        tensors = self.columns.get(name, [])
        if len(tensors) < len(self.columns["ids"]):
            return None
        if len({tensor.shape[1:] for tensor in tensors}) > 1:
            raise InputError(f"the batches give {name} of different shapes, such as {tuple(tensors[0].shape)}")
        return torch.cat(tensors)[rows]

    def _split(self, nodes: np.ndarray, first: np.ndarray) -> Split:
        """The split that the loaders make of the distinct ids `nodes`, which came `first` in those rows."""
        ids, parts = torch.cat(self.columns["ids"]).numpy(), np.array(self.parts)
        first_parts = parts[first][np.searchsorted(nodes, ids)]
        in_part = parts != "rest"
        if (twice := in_part & (parts != first_parts)).any():
            row = twice.argmax()
            raise InputError(
                f"{len(np.unique(ids[twice])):,} nodes, such as {ids[row]}, are seeds of both {first_parts[row]} and "
                f"{parts[row]}; give each loader its own input_nodes, or pass one loader of all nodes with split="
            )
        if repeats := in_part.sum() - in_part[first].sum():
            text = f"{repeats:,} seed nodes came again. The first scores of each were kept."
            self.runner.notes.append(Note("repeated_seeds", text))
        return Split(**{part: parts[first] == part for part in ALL_PARTS})

    def _graph(self, nodes: np.ndarray, first: np.ndarray) -> dict[str, Any]:
        """The edges among the `nodes` that have rows, and their features. Their ids too, if other nodes have none."""
        notes, reading = self.runner.notes, self.runner.reading
        if self.whole:
            total = self.whole.nodes
            edges, reading["edges"] = self.whole.data.edges(total, notes, {})
            features, reading["features"] = self.whole.targets.features(total, notes, {})
            if features is not None and len(nodes) < total:
                features = features if features.layout == torch.strided else features.to_sparse_coo()
                features = features.index_select(0, torch.from_numpy(nodes))
        else:
            total, edges, features = int(nodes[-1]) + 1, None, self._joined("features", first)
        if self.edges:
            edges = torch.cat(self.edges, dim=1)
            total = max(total, int(edges.numpy().max(initial=0)) + 1)
            reading["edges"] = "those of all batches" if self.sampled else "those of all graphs, side by side"
            if self.sampled:
                edges = edges.unique(dim=1)
                text = "The graph is made of the edges that were sampled. data= gives all of them."
                notes.append(Note("sampled_edges_only", text))
        if len(nodes) == total:
            return {"edge_index": edges, "features": features}

        text = (
            f"Only the {len(nodes):,} seed nodes have rows, and node_ids says which they are. The other nodes and "
            "their edges are left out, so degrees are too low and the tests see less dependence. rest= adds them."
        )
        notes.append(Note("seed_nodes_only", text))
        names = self.whole.targets.held.get("node_ids") if self.whole else None
        names = nodes if names is None or len(names) != total else np.asarray(names)[nodes]
        if edges is not None:
            ends = pd.Index(nodes).get_indexer(edges.reshape(-1).numpy()).reshape(2, -1)
            edges = torch.from_numpy(ends[:, (ends >= 0).all(0)])
        return {"edge_index": edges, "features": features, "node_ids": names}

    def predictions(self, split: Any, node_ids: ArrayLike, name: str | None, groups: Any) -> Predictions | MultiLabel:
        """One row for each distinct id, in their order."""
        nodes, first = np.unique(torch.cat(self.columns["ids"]), return_index=True)
        reading = self.runner.reading
        reading["parts"] = "from the loaders" if split is None else "from split="
        in_turn = f"the {self.about} of {', then '.join(dict.fromkeys(self.parts))}, each as in its data set"
        reading["order"] = "the seed nodes, by their numbers in the whole graph" if self.sampled else in_turn
        of_loaders = self._split(nodes, first)
        if split is None:
            split = _checked_split(of_loaders, self.whole, nodes, self.runner) if self.whole else of_loaders
        labels = self._joined("labels", first) if self.labels is None else self.labels[nodes]
        fields = {"about": self.about, "split": split, "labels": labels, "groups": groups, **self._graph(nodes, first)}
        if node_ids is not None:
            fields["node_ids"] = node_ids
        values = self._joined("hidden", first) if len(self.layers) == 1 else None
        hidden = None if values is None else Hidden(values, self.layers.pop()[0])
        graph = self.whole.targets if self.whole else UserData({})
        return self.runner.predictions(graph, self._joined("scores", first), hidden, name, **fields)


def _checked_split(split: Split, whole: WholeGraph, nodes: np.ndarray, runner: ModelRunner) -> Split:
    """The loaders' `split` of these nodes, held against the one that is marked in the whole graph."""
    try:
        marked = split_from(whole.targets.held, whole.nodes)
    except InputError:  # such as several splits, among which the loaders have chosen
        return split
    if marked is None:
        return split
    marked = Split(**{part: getattr(marked, part)[nodes] for part in ALL_PARTS})
    held_out = split.val | split.test | split.calib
    if not held_out.any() and (split.train & (marked.val | marked.test)).any():
        text = "The only loader has seed nodes of several parts, so the split is that of its data."
        runner.notes.append(Note("split_from_data", text))
        return marked
    if count := int((held_out & marked.train).sum()):
        text = (
            f"{count:,} seed nodes of the held-out loaders are marked as training nodes in the data, and flatter the "
            "model. Give the loaders input_nodes, or pass split=."
        )
        runner.warnings.append(Note("training_nodes_held_out", text))
    return split


def from_loader(
    model: nn.Module,
    train: Loader | None = None,
    val: Loader | None = None,
    test: Loader | None = None,
    *,
    calib: Loader | None = None,
    rest: Loader | bool = True,
    data: Any = None,
    node_type: str | None = None,
    split: Split | Mapping[str, ArrayLike] | None = None,
    embedding: str | nn.Module | None = None,
    returns: str | None = None,
    args: Callable[[Any], Sequence[Any]] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    output: int | str | None = None,
    class_names: Sequence[str] | None = None,
    node_ids: ArrayLike = None,
    groups: Mapping[str, ArrayLike] | None = None,
    name: str | None = None,
    seed: int = 0,
    positive: str | int | None = None,
    multilabel: bool = False,
) -> Predictions | MultiLabel:
    """Run a trained model on batches, as `from_model` runs it on one graph.

    Neighbour batches, such as a `NeighborLoader`'s, give a row for each seed node, in the order of the whole graph.
    Batches of whole graphs give a row for each graph: those of `train`, `val`, `calib` and then `test`, each in
    its data set's order. A loader may shuffle, or drop its last batch.

    Args:
        model: returns logits or log-probabilities for a batch's nodes, for its seed nodes only, or for its graphs.
        train, val, test, calib: a loader, or any iterable of batches, for each part of the split that you have.
        rest: the nodes that are seeds of none of those. By default a PyG loader's sampler is asked for them, so that
            row i is node i. False leaves them out, and a loader gives their batches.
        data: the graph that neighbour batches come from, where the loaders do not hold it as `.data`.
        node_type: for heterogeneous batches, the type that is classified; by default that of the seed nodes.
        split: a split of the rows, in place of the one that the loaders make.
        embedding: the module (or its name) whose output is the embedding; by default the last layer's input.
        returns: `logits` or `probs`. Needed only when the output looks like probabilities.
        args: a function from a batch to all positional arguments of `forward`.
        kwargs: arguments of `forward` by name, the same for every batch.
        output: the position or key of the scores, if the model returns several things.
        class_names: a distinct text for each column of the scores.
        node_ids: a distinct text for each row.
        groups: for each name, one value a row, such as a country. An audit tests each group.
        name: what a report calls the model; by default its class.
        seed: of the neighbour sampling. PyTorch's own random state is left as it was.
        positive: the class that the model is there to find, by name or number; by default as in `Predictions`.
        multilabel: whether each column is the logit of a yes/no task. `y` then has a label for each, with NaN or -1
            for an unknown one, and `class_names` names the tasks.

    Returns:
        `Predictions`, or a `MultiLabel`, that are `about` nodes, with their graph, or about graphs.

    Warns:
        CalibrationWarning: as `from_model` does; also for too few sampled hops, and for held-out seeds that the
            data marks as training nodes.

    >>> from torch_geometric.data import Data
    >>> from torch_geometric.loader import DataLoader
    >>> from torch_geometric.nn import GCNConv, Sequential, global_add_pool
    >>> graphs = [Data(x=torch.randn(2, 3), edge_index=torch.tensor([[0], [1]]), y=row % 2) for row in range(10)]
    >>> layers = [(GCNConv(3, 2), "x, edge_index -> x"), (global_add_pool, "x, batch -> x")]
    >>> model = Sequential("x, edge_index, batch", layers)
    >>> pred = gu.from_loader(model, val=DataLoader(graphs[:4]), test=DataLoader(graphs[4:], 4, shuffle=True))
    >>> pred.about, pred.split
    ('graphs', Split(train=0, val=4, test=6))
    """
    kwargs = {} if kwargs is None else kwargs
    runner = ModelRunner(model, embedding, returns, kwargs, output, class_names, positive, multilabel)
    if args is not None and not callable(args):
        raise InputError("args must be a function of the batch, as in args=lambda batch: (batch.x, batch.edge_index)")
    given = {"train": train, "val": val, "calib": calib, "test": test}
    loaders = {part: loader for part, loader in given.items() if loader is not None}
    if not loaders:
        raise InputError("pass at least one loader, as in from_loader(model, val=val_loader, test=test_loader)")
    for part, loader in loaders.items():
        if not hasattr(loader, "__iter__") and not hasattr(loader, "__getitem__"):
            raise InputError(f"{part} must be a loader or a list of batches; got {type(loader).__name__}")
    collector = Collector(runner, loaders, args, data, node_type)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(check_integer("seed", seed, 0, 2**32 - 1))
        for part, loader in loaders.items():
            collector.add(part, loader)
        if rest is True:
            collector.add_other_nodes()
        elif rest is not False and rest is not None:
            collector.add("rest", rest)
    return collector.predictions(split, node_ids, name, groups)
