"""`Predictions` from a user's own model."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from ..core.arrays import ArrayLike
from ..core.errors import InputError
from ..core.notes import Note
from ..core.predictions import Predictions
from ..core.split import Split
from .calls import Call
from .data import GRAPH_ROLES, Named, UserData, given_split, is_edge_list, read_data, role_of, shape_of
from .runner import ModelRunner

ONE_BATCH = Note(
    "one_neighbour_batch",
    "data is one batch of a neighbour loader. All its nodes became rows, though only the seed nodes have their "
    "neighbours. Use from_loader.",
)


def _check_rows_are_nodes(data: UserData, scores: Tensor) -> None:
    nodes = data.nodes()
    if scores.ndim not in (1, 2) or not scores.numel() or nodes not in (None, len(scores)):
        wanted = "one row a node" if nodes is None else f"one row for each of the {nodes} nodes"
        raise InputError(
            f"the model's output has shape {tuple(scores.shape)}; expected {wanted}. See args= and output=; "
            "for a model that classifies whole graphs, see from_loader"
        )
    # Without an (N, F) matrix of features, a batch's labels were taken to count its nodes, and may count its graphs.
    rows = len(scores)
    features = shape_of(data.targets.first("features"))
    dense_batch = len(features) == 3 and shape_of(data.targets.get("adj")) == (rows, features[1], features[1])
    batch = data.targets.get("batch")
    sparse_batch = batch is not None and len(batch) != rows and getattr(data.original, "num_graphs", None) == rows
    if dense_batch or sparse_batch:
        raise InputError("the model gives one row for each graph of a batch; use from_loader(model, test=[data])")


def _passed_arrays(call: Call, data: UserData, nodes: int) -> tuple[list[Named], list[Named]]:
    """The model's arguments that may be its graph, and those that are its features."""
    graphs, shaped_like_graphs, features = [], [], []
    for place, argument in enumerate(call):
        value = argument.value_in(data)
        if argument.key in data.held:
            array = Named(argument.key, value, argument.source)
        else:
            array = Named(argument.name, value, f"the argument {argument.name}")
        roles = {role_of(argument.name), role_of(argument.key)}
        if role_of(argument.name) == "features":
            features.append(array._replace(source=f"the argument {argument.name}"))
        if roles & set(GRAPH_ROLES):
            graphs.append(array)
        elif place > 0 and "features" not in roles and (shape_of(value)[-2:] == (nodes, nodes) or is_edge_list(value)):
            shaped_like_graphs.append(array)
    return graphs if graphs or data.names(*GRAPH_ROLES) else shaped_like_graphs, features


def _note_types_of_equal_size(data: UserData, notes: list[Note]) -> None:
    """Hidden layers are told apart by their number of rows, which two node types may share."""
    for other in data.original.node_types:
        if other != data.node_type and UserData(data.original[other]).nodes() == data.nodes():
            text = f"There are as many {other!r} as {data.node_type!r} nodes, so check which layer is the embedding."
            notes.append(Note("node_types_of_equal_size", text))
            return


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
        class_names: a distinct text for each column of the scores; by default those of `data`, if it has them.
        node_ids: a distinct text for each node; by default those of `data`, if it has them.
        groups: for each name, (N,) values such as a country. An audit tests each group.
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
    runner = ModelRunner(model, embedding, returns, kwargs, output, class_names)
    notes = runner.notes
    graph = read_data(data, node_type)
    targets = graph.targets
    labels = targets.labels(notes)
    known_nodes = graph.nodes()
    scores, hidden = runner.run_first(graph, args, None if known_nodes is None else [known_nodes], labels)
    _check_rows_are_nodes(graph, scores)
    nodes = len(scores)
    if "n_id" in targets.held and targets.held.get("batch_size", nodes) < nodes:
        runner.warnings.append(ONE_BATCH)

    reading = {}
    if node_type is not None:
        reading["node type"] = node_type
        if embedding is None:
            _note_types_of_equal_size(graph, notes)
    passed_graphs, passed_features = _passed_arrays(runner.call, graph, nodes)
    vectors, reading["embedding"] = runner.embedding_from(hidden.get(nodes), scores)
    split, reading["parts"] = targets.split(nodes, notes) if split is None else given_split(split, nodes)
    edges, reading["edges"] = graph.edges(nodes, notes, passed_graphs)
    features, reading["features"] = targets.features(nodes, notes, passed_features)
    fields = {"labels": labels, "split": split, "edge_index": edges, "embedding": vectors, "features": features}
    return runner.predictions(scores, targets, reading, name, node_ids=node_ids, groups=groups, **fields)
