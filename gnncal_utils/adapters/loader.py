"""`Predictions` from a model that is run batch by batch."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import MessagePassing

from ..core.arrays import UNLABELLED, ArrayLike, as_indices, as_tensor
from ..core.errors import InputError, check_integer
from ..core.named_split import split_from
from ..core.notes import Note
from ..core.predictions import Predictions
from ..core.split import ALL_PARTS, Split
from .batches import BATCH_KINDS, BatchRows, UserBatch, in_order, with_seeds
from .data import UserData, given_split, read_data
from .forward import Hidden
from .runner import ModelRunner

Loader = Iterable[Any]
Fields = dict[str, Any]  # arguments of `Predictions`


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

    def split(self, nodes: np.ndarray) -> Split | None:
        """The split that the graph holds, for these nodes."""
        try:
            split = split_from(self.targets.held, self.nodes)
        except InputError:  # such as several splits, among which the loaders have chosen
            return None
        return split and Split(**{part: getattr(split, part)[nodes] for part in ALL_PARTS})


def _whole_graph(loaders: Mapping[str, Any], data: Any, node_type: str | None) -> WholeGraph | None:
    """The user's `data`, or else that of the last loader, if the loaders show theirs."""
    held = {part: getattr(loader, "data", None) for part, loader in loaders.items()}
    graphs = {part: WholeGraph(one, node_type) for part, one in held.items() if isinstance(one, Data | HeteroData)}
    sizes = {part: graph.nodes for part, graph in graphs.items() if graph.ids is None}
    whole = WholeGraph(data, node_type) if data is not None else next(reversed(graphs.values()), None)
    if whole is not None and set(sizes.values()) - {whole.nodes}:
        raise InputError(
            f"the loaders sample graphs with different numbers of nodes, {sizes}, so a node's number does not say "
            "which it is. Give every loader the whole graph, with input_nodes="
        )
    return whole


@dataclass
class Collector:
    """Runs the model on batch after batch, and keeps their rows.

    The first batch shows whether they are `sampled`, and of which node type. Only then can the `whole` graph be read.
    """

    runner: ModelRunner
    loaders: dict[str, Loader]
    args: Callable[[Any], Sequence[Any]] | None
    data: Any
    node_type: str | None
    sampled: bool = False
    whole: WholeGraph | None = None
    batches: list[BatchRows] = field(default_factory=list)

    def add(self, part: str, loader: Loader) -> None:
        before = len(self.batches)
        for item in in_order(loader):
            batch = UserBatch(item, self.node_type)
            rows = batch.rows(part, *self._run(batch))
            if self.whole is not None and rows.seeds is not None:
                rows.seeds = self.whole.places(rows.seeds)
            elif rows.about == "nodes":
                batch.add_graph(rows, self.runner.notes)
            if self.sampled and part != "rest":
                self._check_hops(batch, part)
            self.batches.append(rows)
        if len(self.batches) == before:
            raise InputError(f"the loader {part} gave no batch; a generator can be used only once")

    def add_other_nodes(self) -> None:
        """Score the nodes that are no loader's seeds, if the last loader's sampler can be asked for them."""
        last = next(reversed(self.loaders.values()))
        if self.whole is None or getattr(last, "data", None) is not self.whole.data.original:
            return
        others = np.setdiff1d(np.arange(self.whole.nodes), _seeds(self.batches))
        if len(others) and (loader := with_seeds(last, torch.from_numpy(others))) is not None:
            self.add("rest", loader)

    def _run(self, batch: UserBatch) -> tuple[Tensor, dict[int, Hidden]]:
        if self.batches and batch.sampled != self.sampled:
            raise InputError(f"the loaders must all yield {BATCH_KINDS}, not both")
        args = self.args(batch.data.original) if self.args else None
        if self.batches:
            return self.runner.run_next(batch.data, args)
        self.sampled = batch.sampled
        self.node_type = batch.data.node_type
        if self.sampled:
            self.whole = _whole_graph(self.loaders, self.data, self.node_type)
        elif self.data is not None:
            raise InputError("data= is the graph that neighbour batches come from, but these are whole graphs")
        labels = None if self.whole is None else self.whole.targets.labels([])
        return self.runner.run_first(batch.data, args, batch.row_counts, batch.classes() if labels is None else labels)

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


def _joined(name: str, tensors: list[Tensor]) -> Tensor:
    if len({tensor.shape[1:] for tensor in tensors}) > 1:
        raise InputError(f"the batches give {name} of different shapes, such as {tuple(tensors[0].shape)}")
    return torch.cat(tensors)


def _seeds(batches: Sequence[BatchRows]) -> np.ndarray:
    return torch.cat([rows.seeds for rows in batches if rows.seeds is not None]).numpy()


def _parts(batches: Sequence[BatchRows]) -> np.ndarray:
    return np.repeat([rows.part for rows in batches], [len(rows.scores) for rows in batches])


def _features(batches: Sequence[BatchRows]) -> Tensor | None:
    known = [rows.features for rows in batches if rows.features is not None]
    return _joined("x", known) if len(known) == len(batches) else None


def _labels(batches: Sequence[BatchRows], notes: list[Note]) -> Tensor | None:
    """The rows of a batch without labels are unlabelled."""
    known = [rows.labels for rows in batches if rows.labels is not None]
    labels = UserData({"y": _joined("labels", known)} if known else {}).labels(notes)
    if labels is None:
        return None
    has_label = torch.cat([torch.full([len(rows.scores)], rows.labels is not None) for rows in batches])
    return torch.full(has_label.shape, UNLABELLED, dtype=torch.float64).masked_scatter(has_label, labels.double())


def _hidden(batches: Sequence[BatchRows]) -> Hidden | None:
    """The hidden layer of all rows, if every batch showed the same layer."""
    layers = [rows.hidden for rows in batches if rows.hidden is not None]
    if len(layers) < len(batches) or len({(layer.source, layer.values.shape[1]) for layer in layers}) > 1:
        return None
    return Hidden(torch.cat([layer.values for layer in layers]), layers[0].source)


def _fields_of_graphs(batches: Sequence[BatchRows], reading: dict[str, str], notes: list[Note]) -> Fields:
    """For batches of whole graphs, whose rows stay in the order in which they came."""
    parts = _parts(batches)
    # A batch whose graphs have one node each does not show which of the two its rows are.
    about = "nodes" if any(rows.about == "nodes" for rows in batches) else "graphs"
    reading["order"] = f"the {about} of {', then '.join(dict.fromkeys(parts))}, each as in its data set"
    split = Split(**{part: parts == part for part in ALL_PARTS})
    fields = {"about": about, "labels": _labels(batches, notes), "split": split}
    starts = np.cumsum([0, *(len(rows.scores) for rows in batches)]).tolist()
    if edges := [rows.edges + start for rows, start in zip(batches, starts, strict=False) if rows.edges is not None]:
        reading["edges"] = "those of all graphs, side by side"
        fields |= {"edge_index": torch.cat(edges, dim=1), "features": _features(batches)}
    return fields


def _split_of_seeds(batches: Sequence[BatchRows], notes: list[Note]) -> Split:
    """The split that the loaders make of the distinct seed nodes."""
    seeds, parts = _seeds(batches), _parts(batches)
    _, first, distinct = np.unique(seeds, return_index=True, return_inverse=True)
    first_parts = parts[first]
    in_part = parts != "rest"
    if (twice := in_part & (parts != first_parts[distinct])).any():
        row = twice.argmax()
        raise InputError(
            f"{len(np.unique(seeds[twice])):,} nodes, such as {seeds[row]}, are seeds of both "
            f"{first_parts[distinct[row]]} and {parts[row]}; give each loader its own input_nodes, or pass one loader "
            "of all nodes with split="
        )
    if repeats := in_part.sum() - in_part[first].sum():
        notes.append(Note("repeated_seeds", f"{repeats:,} seed nodes came again. The first scores of each were kept."))
    return Split(**{part: first_parts == part for part in ALL_PARTS})


def _checked_split(split: Split, marked: Split | None, runner: ModelRunner) -> Split:
    """The loaders' `split`, held against the one that is `marked` in the whole graph."""
    if marked is None:
        return split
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


def _fields_of_seeds(
    batches: Sequence[BatchRows], whole: WholeGraph | None, reading: dict[str, str], notes: list[Note]
) -> tuple[np.ndarray, Fields]:
    """For neighbour batches: each seed node's first row, in the order of the whole graph, and their fields."""
    nodes, first = np.unique(_seeds(batches), return_index=True)
    reading["order"] = "the seed nodes, by their numbers in the whole graph"
    fields: Fields = {"split": _split_of_seeds(batches, notes)}
    # A transform may have hidden labels from the model, so those of the whole graph go first.
    if whole is not None and whole.targets.names("labels"):
        labels, places = whole.targets.labels(notes), nodes
    else:
        labels, places = _labels(batches, notes), first
    fields["labels"] = None if labels is None else labels[places]

    if whole is None:
        total = int(nodes[-1]) + 1
        edges = None
        if sampled := [rows.edges for rows in batches if rows.edges is not None]:
            edges = torch.cat(sampled, dim=1).unique(dim=1)
            total = max(total, int(edges.numpy().max(initial=0)) + 1)
            reading["edges"] = "those of all batches"
            text = "The graph is made of the edges that were sampled. data= gives all of them."
            notes.append(Note("sampled_edges_only", text))
        features = _features(batches)
        features = None if features is None or features.ndim > 2 else features[first]
    else:
        total = whole.nodes
        edges, reading["edges"] = whole.data.edges(total, notes)
        features, reading["features"] = whole.targets.features(total, notes)
        if features is not None and len(nodes) < total:
            selectable = features if features.layout == torch.strided else features.to_sparse_coo()
            features = selectable.index_select(0, torch.from_numpy(nodes))

    if len(nodes) < total:
        text = (
            f"Only the {len(nodes):,} seed nodes have rows, and node_ids says which they are. The other nodes and "
            "their edges are left out, so degrees are too low and the tests see less dependence. rest= adds them."
        )
        notes.append(Note("seed_nodes_only", text))
        ids = None if whole is None else whole.targets.held.get("node_ids")
        fields["node_ids"] = nodes if ids is None or len(ids) != total else np.asarray(ids)[nodes]
        if edges is not None:
            ends = pd.Index(nodes).get_indexer(edges.reshape(-1).numpy()).reshape(2, -1)
            edges = torch.from_numpy(ends[:, (ends >= 0).all(0)])
    return first, fields | {"edge_index": edges, "features": features}


def _checked_loaders(given: dict[str, Any]) -> dict[str, Loader]:
    loaders = {part: loader for part, loader in given.items() if loader is not None}
    if not loaders:
        raise InputError("pass at least one loader, as in from_loader(model, val=val_loader, test=test_loader)")
    for part, loader in loaders.items():
        if not hasattr(loader, "__iter__") and not hasattr(loader, "__getitem__"):
            raise InputError(f"{part} must be a loader or a list of batches; got {type(loader).__name__}")
    return loaders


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
) -> Predictions:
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

    Returns:
        `Predictions` that are `about` nodes, with their graph, or about graphs.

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
    runner = ModelRunner(model, embedding, returns, kwargs, output, class_names)
    if args is not None and not callable(args):
        raise InputError("args must be a function of the batch, as in args=lambda batch: (batch.x, batch.edge_index)")
    loaders = _checked_loaders({"train": train, "val": val, "calib": calib, "test": test})
    collector = Collector(runner, loaders, args, data, node_type)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(check_integer("seed", seed, 0, 2**32 - 1))
        for part, loader in loaders.items():
            collector.add(part, loader)
        if rest is True:
            collector.add_other_nodes()
        elif rest is not False and rest is not None:
            collector.add("rest", rest)

    batches, whole = collector.batches, collector.whole
    scores = _joined("scores", [rows.scores for rows in batches])
    vectors, source = runner.embedding_from(_hidden(batches), scores)
    reading = {"embedding": source, "parts": "from the loaders"}
    if collector.sampled:
        first, fields = _fields_of_seeds(batches, whole, reading, runner.notes)
        scores, vectors = scores[first], vectors[first]
        if whole is not None and split is None:
            fields["split"] = _checked_split(fields["split"], whole.split(_seeds(batches)[first]), runner)
    else:
        fields = _fields_of_graphs(batches, reading, runner.notes)
    if split is not None:
        fields["split"], reading["parts"] = given_split(split, len(scores))
    if node_ids is not None:
        fields["node_ids"] = node_ids
    graph = UserData({}) if whole is None else whole.targets
    return runner.predictions(scores, graph, reading, name=name, embedding=vectors, groups=groups, **fields)
