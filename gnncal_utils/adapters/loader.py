"""`Predictions` from a model that is run batch by batch."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from ..core.arrays import ArrayLike
from ..core.errors import InputError, check_integer
from ..core.predictions import Predictions
from ..core.split import Split
from .batches import BatchInputs, in_order, with_seeds
from .graph import find_split
from .inputs import Inputs
from .outputs import check_scores
from .passes import Passes, Piece, joined, joined_hidden
from .result import check_options, count_classes, embedding_module, embedding_of, finished, with_own_names
from .seeds import WholeGraph, seed_nodes, seeds_fields, seeds_piece, whole_graph
from .signature import class_name, unwrapped
from .whole_graphs import graphs_fields, graphs_piece

Loader = Iterable[Any]


class _Collector:
    """Gathers the pieces of all loaders. The whole graph is looked for once a first batch has shown the node type."""

    def __init__(self, passes: Passes, loaders: dict[str, Loader], data: Any, node_type: str | None) -> None:
        self.passes = passes
        self.loaders = loaders
        self.data = data
        self.node_type = node_type
        self.whole: WholeGraph | None = None
        self.pieces: list[Piece] = []

    def _start(self, batch: BatchInputs) -> None:
        if batch.seeds is None:
            if self.data is not None:
                raise InputError("data= is the graph that neighbour batches come from, but these are whole graphs")
            return
        self.node_type = getattr(batch.inputs, "node_type", None)
        self.whole = whole_graph(self.loaders, self.data, self.node_type)
        if self.whole is not None and self.passes.classes is None:
            self.passes.classes = count_classes(self.whole.inputs.own.labels([]), None)

    def add(self, part: str, batches: Loader) -> None:
        before = len(self.pieces)
        for item in batches:
            batch = BatchInputs(item, self.node_type)
            if not self.pieces:
                self._start(batch)
            if batch.seeds is None:
                self.pieces.append(graphs_piece(self.passes, batch, part))
            else:
                self.pieces.append(seeds_piece(self.passes, batch, part, self.whole))
        if len(self.pieces) == before:
            raise InputError(f"the loader {part} gave no batch; a generator can be used only once")

    def add_other_nodes(self) -> None:
        """Score the nodes that are no loader's seeds, if the last loader's sampler can be asked for them."""
        last = next(reversed(self.loaders.values()))
        if self.whole is None or getattr(last, "data", None) is not self.whole.inputs.data:
            return
        others = np.setdiff1d(np.arange(self.whole.nodes), seed_nodes(self.pieces))
        if len(others) and (batches := with_seeds(last, torch.from_numpy(others))) is not None:
            self.add("rest", batches)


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
        model: as in `from_model`. It may return rows for the seed nodes only.
        train, val, test, calib: a loader, or any iterable of batches, for each part of the split that you have.
        rest: the nodes that are seeds of none of those. By default a PyG loader's sampler is asked for them, so that
            row i is node i. False leaves them out, and a loader gives their batches.
        data: the graph that neighbour batches come from, where the loaders do not hold it as `.data`.
        node_type: for heterogeneous batches, the type that is classified; by default that of the seed nodes.
        split: a split of the rows, in place of the one that the loaders make.
        args: a function from a batch to all positional arguments of `forward`.
        embedding, returns, kwargs, output, class_names, name: as in `from_model`.
        node_ids, groups: as in `Predictions`, with one value a row.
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
    check_options(model, kwargs, returns)
    if args is not None and not callable(args):
        raise InputError("args must be a function of the batch, as in args=lambda batch: (batch.x, batch.edge_index)")
    loaders = _checked_loaders({"train": train, "val": val, "calib": calib, "test": test})
    passes = Passes(
        model=unwrapped(model),
        embedding=embedding_module(model, embedding),
        args=args,
        kwargs=kwargs or {},
        output=output,
        classes=count_classes(None, class_names),
    )
    collector = _Collector(passes, loaders, data, node_type)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(check_integer("seed", seed, 0, 2**32 - 1))
        for part, loader in loaders.items():
            collector.add(part, in_order(loader))
        if rest is True:
            collector.add_other_nodes()
        elif rest is not False and rest is not None:
            collector.add("rest", in_order(rest))

    pieces = collector.pieces
    scorer = passes.scorer
    scores = joined("scores", [piece.scores for piece in pieces])
    assert scores is not None
    check_scores(scores, None, returns, scorer.notes)
    hidden, source = embedding_of(scorer, joined_hidden(pieces), scores)
    if passes.sampled:
        order, fields = seeds_fields(pieces, collector.whole, scorer, check_split=split is None)
        scores, hidden = scores[order], hidden[order]
    else:
        fields = graphs_fields(pieces, scorer.notes)
    reading = {"model": passes.reading, "embedding": source, "parts": "from the loaders"}
    if split is not None:
        fields["split"], reading["parts"] = find_split(Inputs({}), split, len(scores), scorer.notes)
    names = {"node_ids": fields.get("node_ids") if node_ids is None else node_ids, "class_names": class_names}
    if collector.whole is not None:
        names = with_own_names(collector.whole.inputs.own, scores, names, scorer.notes)
    fields |= names | {
        "reading": reading | fields["reading"],
        "name": class_name(passes.model) if name is None else name,
    }
    return finished(scorer, scores, returns, embedding=hidden, groups=groups, **fields)
