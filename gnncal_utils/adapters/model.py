"""`Predictions` from a user's own model."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from ..core.arrays import ArrayLike
from ..core.errors import InputError
from ..core.predictions import Predictions
from ..core.split import Split
from .call import describe
from .graph import find_edges, find_features, find_split
from .hetero import HeteroInputs, inputs_of
from .inputs import Inputs
from .outputs import check_scores
from .result import check_options, count_classes, embedding_module, embedding_of, finished, with_own_names
from .scoring import Scorer
from .signature import class_name, unwrapped

ONE_BATCH = (
    "data is one batch of a neighbour loader. All its nodes became rows, though only the seed nodes have their "
    "neighbours. Use from_loader."
)


def _check_rows_are_nodes(inputs: Inputs, rows: int) -> None:
    """A batch of whole graphs may have one score a graph. A dense one has its features as (graphs, nodes, F)."""
    features = inputs.own.names("features")
    shape: Any = getattr(inputs.own.get(features[0]), "shape", ()) if features else ()
    batch = inputs.own.get("batch")
    dense = len(shape) == 3 and getattr(inputs.own.get("adj"), "shape", ()) == (rows, shape[1], shape[1])
    if dense or (batch is not None and len(batch) != rows and getattr(inputs.data, "num_graphs", None) == rows):
        raise InputError("the model gives one row for each graph of a batch; use from_loader(model, test=[data])")


def from_model(
    model: nn.Module,
    data: Any,
    *,
    node_type: str | None = None,
    embedding: str | nn.Module | None = None,
    split: Split | Mapping[str, ArrayLike] | None = None,
    returns: str | None = None,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    output: int | str | None = None,
    class_names: Sequence[str] | None = None,
    node_ids: ArrayLike = None,
    groups: Mapping[str, ArrayLike] | None = None,
    name: str | None = None,
) -> Predictions:
    """Run a trained model on a graph of N nodes, in evaluation mode, and leave it and `data` as they were.

    Each parameter of `forward` gets what `data` holds under its name, optional ones such as `edge_weight` too.
    The result's `reading` says how the model was called and where each part is from, and its `notes` what was guessed.

    Args:
        model: returns (N, K) logits or log-probabilities, or (N,) logits of class 1; also inside a tuple or dict.
        data: a PyG `Data` or `HeteroData`, a dict or any object with such attributes. Labels `y` and a split under
            names such as `val_mask` are optional. The graph is `edge_index`, or an adjacency such as `adj_t`.
        node_type: for a `HeteroData`, the type that the model classifies. The rows are its nodes, and the graph
            is made of all edge types that join two of them. The model gets `x_dict`, `edge_index_dict` and so on.
        embedding: the module (or its name) whose output is the embedding. By default the embedding is the
            input of the last layer, or the logits when there is no hidden layer.
        split: a `Split`, or a dict of parts such as OGB's, in place of the one in `data`.
        returns: `logits` or `probs`. Needed only when the output looks like probabilities.
        args: all positional arguments of `forward`. Nothing is then taken from `data` for the call.
        kwargs: arguments of `forward` by name. Without `args`, the others are still taken from `data`.
        output: the position or key of the scores, if the model returns several things.
        class_names, node_ids, groups: as in `Predictions`. The first two are taken from `data`, if it has them.
        name: what a report calls the model; by default its class.

    Returns:
        `Predictions` for all N nodes, with the graph, the features and the embedding.

    Raises:
        InputError: if the model cannot be called, or if two ways to call it give different scores.

    Warns:
        CalibrationWarning: for a cached layer that holds another graph, random scores, or more columns than classes.

    >>> from torch_geometric.nn import GCN
    >>> data = gu.load_graph("synthetic")
    >>> data.edge_weight = torch.rand(data.num_edges)
    >>> pred = gu.from_model(GCN(400, 16, 2, 6), data, split=gu.public_split(data))
    >>> pred.reading["model"]
    'GCN(x=data.x, edge_index=data.edge_index, edge_weight=data.edge_weight)'
    >>> pred.reading["embedding"]
    'the input of convs.1'
    """
    check_options(model, kwargs, returns)
    notes: list[str] = []
    inputs = inputs_of(data, node_type)
    labels = inputs.own.labels(notes)
    known = inputs.nodes()
    if node_type is not None and output == node_type:
        output = None

    scorer = Scorer(
        model=unwrapped(model),
        inputs=inputs,
        heights=None if known is None else [known],
        embedding=embedding_module(model, embedding),
        classes=count_classes(labels, class_names),
        output=output,
        notes=notes,
    )
    call, result = scorer.result(args, kwargs or {})
    place, scores = scorer.scores(result)
    check_scores(scores, known, returns, notes)
    nodes = len(scores)
    _check_rows_are_nodes(inputs, nodes)
    if "n_id" in inputs.own.held and inputs.own.held.get("batch_size", nodes) < nodes:
        scorer.doubts.append(ONE_BATCH)
    if isinstance(inputs, HeteroInputs) and embedding is None and (twins := inputs.twins()):
        notes.append(f"There are as many {twins[0]!r} as {node_type!r} nodes, so check which layer is the embedding.")

    reading = {"model": describe(scorer.model, call) + ("" if place is None else f"[{place!r}]")}
    if node_type is not None:
        reading["node type"] = node_type
    hidden, reading["embedding"] = embedding_of(scorer, result.hidden.get(nodes), scores)
    split, reading["parts"] = find_split(inputs.own, split, nodes, notes)
    edges, reading["edges"] = find_edges(inputs, call, nodes, notes)
    features, reading["features"] = find_features(inputs.own, call, nodes, notes)
    names = with_own_names(inputs.own, scores, {"node_ids": node_ids, "class_names": class_names}, notes)
    return finished(
        scorer,
        scores,
        returns,
        labels=labels,
        split=split,
        edge_index=edges,
        embedding=hidden,
        features=features,
        groups=groups,
        name=class_name(scorer.model) if name is None else name,
        reading=reading,
        **names,
    )
