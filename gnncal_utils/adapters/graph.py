"""The edges, features and split that go with a model's scores. Each comes with a text that says where it is from."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..core.arrays import as_edges, as_features, as_tensor
from ..core.errors import InputError
from ..core.graph import adjacency
from ..core.named_split import PART_OF_WORD, split_from, split_names, words_of
from ..core.split import Split, sized
from .call import Call
from .hetero import HeteroInputs
from .inputs import Inputs, is_sparse
from .signature import GRAPH_ROLES, role_of


def _is_edge_list(value: Any) -> bool:
    dense = isinstance(value, Tensor) and not is_sparse(value)
    return dense and value.ndim == 2 and len(value) == 2 and value.dtype in (torch.int32, torch.int64)


def _edges_in(value: Any, nodes: int) -> Tensor:
    """The (2, E) edges of an edge list, or of an (N, N) adjacency in any layout."""
    if hasattr(value, "sparse_sizes"):  # the package torch_sparse
        return as_edges(torch.stack(value.coo()[:2]), nodes)
    shape = tuple(getattr(value, "shape", ()))
    if not is_sparse(value) and not _is_edge_list(value) and shape in ((nodes, nodes), (1, nodes, nodes)):
        return as_tensor("the adjacency", value).reshape(nodes, nodes).nonzero().T
    return as_edges(value.as_tensor() if hasattr(value, "as_tensor") else value, nodes)  # PyG has a class EdgeIndex


def _possible_graphs(inputs: Inputs, call: Call, nodes: int) -> dict[str, Any]:
    """By source, the likeliest first: what the model got as its graph, what `data` has, other arguments."""
    given = {}
    others = {}
    for place, argument in enumerate(call):
        source = argument.source if argument.key in inputs.held else f"the argument {argument.name}"
        roles = {role_of(argument.name), role_of(argument.key)}
        square = tuple(getattr(argument.value, "shape", ()))[-2:] == (nodes, nodes)
        if roles & set(GRAPH_ROLES):
            given[source] = argument.value
        elif place > 0 and "features" not in roles and (square or _is_edge_list(argument.value)):
            others[source] = argument.value
    held = {f"data.{key}": inputs.get(key) for key in inputs.names(*GRAPH_ROLES)}
    return given | held | ({} if given or held else others)


def _edges_within_type(inputs: HeteroInputs, nodes: int, notes: list[str]) -> tuple[Tensor | None, str]:
    """Of a heterogeneous graph, all edges that join two nodes of the classified type."""
    graphs = inputs.graphs()
    kind = repr(inputs.node_type)
    if not graphs:
        notes.append(
            f"No edge type joins two {kind} nodes, so no graph was kept. To count as neighbours those that share a "
            "node of another type, assign such edges to pred.edge_index (PyG's AddMetaPaths makes them)."
        )
        return None, f"none between {kind} nodes"
    parts = [_edges_in(value, nodes).flip([0] if source.endswith("adj_t") else []) for source, value in graphs.items()]
    others = ", without the edges to other node types" if len(inputs.data.node_types) > 1 else ""
    return torch.cat(parts, dim=1), f"from {' and '.join(graphs)}{others}"


def find_edges(inputs: Inputs, call: Call, nodes: int, notes: list[str]) -> tuple[Tensor | None, str]:
    """An edge list goes before a matrix, which may be a power of the adjacency."""
    if isinstance(inputs, HeteroInputs):
        return _edges_within_type(inputs, nodes, notes)
    possible = _possible_graphs(inputs, call, nodes)
    found = {}
    for source, value in possible.items():
        try:
            edges = _edges_in(value, nodes)
        except InputError:
            if source == "data.edge_index":
                raise
            continue  # such as a list of matrices, or edges between two kinds of node
        found[source] = edges.flip(0) if source.endswith("adj_t") else edges
    if not found:
        notes += [f"No graph could be read from {source}. Assign pred.edge_index." for source in possible]
        return None, "none found in data"
    chosen = next((source for source in found if _is_edge_list(possible[source])), next(iter(found)))
    for other, edges in found.items():
        if other != chosen and (adjacency(edges, nodes) != adjacency(found[chosen], nodes)).nnz:
            notes.append(f"The graph is that of {chosen}; {other} has other edges.")
    return found[chosen], f"from {chosen}"


def find_features(inputs: Inputs, call: Call, nodes: int, notes: list[str]) -> tuple[Tensor | None, str]:
    possible = {f"{inputs.title}.{key}": inputs.get(key) for key in inputs.names("features")}
    possible |= {f"the argument {item.name}": item.value for item in call if role_of(item.name) == "features"}
    for source, value in possible.items():
        if not hasattr(value, "shape"):
            continue
        try:
            features = as_features(value[0] if value.shape[:-1] == (1, nodes) else value, nodes)
        except InputError as error:
            notes.append(f"The features were not kept, since {source} does not fit: {error}.")
            break
        return features, f"from {source}"
    return None, "none found in data"


def find_split(inputs: Inputs, given: object, nodes: int, notes: list[str]) -> tuple[Split | None, str]:
    """`given` is a `Split`, or a dict of parts such as OGB's; or None, for the split that `data` holds."""
    if given is not None:
        named = split_from({"split": given}, nodes) if isinstance(given, Mapping) else None
        return named or sized(given, nodes), "from split="
    found = split_from(inputs.held, nodes)
    if found is not None:
        return found, "from " + ", ".join(f"{inputs.title}.{name}" for name in split_names(inputs.held))
    if inputs.names("labels"):
        words = {*PART_OF_WORD, "split", "splits"}
        near = [f"{inputs.title}.{key}" for key in inputs.held if set(words_of(key)) & words]
        unread = f" ({', '.join(near)} could not be read as one)" if near else ""
        notes.append(f"The data holds no split{unread}, so training nodes are scored too. Pass split=Split(...).")
    return None, "none found in data"
