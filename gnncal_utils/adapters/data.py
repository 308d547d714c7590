"""Reading a user's `data`: its values by name, and its labels, split, features and edges.

A *role* is a kind of input, such as the features, which people hold under many names. What is read for `Predictions`
comes with a text that says where it is from.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.utils.data import DataLoader
from torch_geometric.data import Dataset, HeteroData

from ..core.arrays import UNLABELLED, as_edges, as_features, as_tensor
from ..core.errors import InputError
from ..core.graph import adjacency
from ..core.named_split import PART_OF_WORD, attributes, split_from, split_names, words_of
from ..core.notes import Note
from ..core.split import Split

# The usual names of each role. Where `data` has several of one role, the first is taken.
NAMES = {
    "features": "x features feat feats feature fea node_features node_feat node_feats node_attr in_feat h input inputs",
    "edges": "edge_index edges edge_idx edge_indices edge_list edge ei",
    "adjacency": "adj adj_t adjacency a a_hat",
    "weights": "edge_weight edge_weights edge_w edge_wt weight weights ew w",
    "attributes": "edge_attr edge_attrs edge_attributes edge_feat edge_feats edge_features efeat ea",
    "types": "edge_type edge_types etype etypes",
    "labels": "y labels label target targets",
    "data": "data graph g",
}
GRAPH_ROLES = ("edges", "adjacency")
PER_EDGE_ROLES = ("weights", "attributes", "types")
ADDED_BY_LOADERS = ("n_id", "e_id", "input_id", "batch", "ptr")
NOT_FOUND = "none found in data"
ONE_HOT = "one_hot_labels"
IF_TASKS = "If each column is a yes/no task of its own, pass multilabel=True"

Arrays = dict[str, Any]  # by where they are from, as in "data.edge_index"


def role_of(name: str) -> str | None:
    """The key of `NAMES` that `name` belongs to, however it is capitalised. `x_dict` has the role of `x`."""
    words = words_of(name.removesuffix("_dict"))
    for role, names in NAMES.items():
        if "_".join(words) in names.split():
            return role
    return "adjacency" if {"adj", "adjacency"} & set(words) else None


def shape_of(value: Any) -> tuple[int, ...]:
    return tuple(getattr(value, "shape", ()))


def is_sparse(value: Any) -> bool:
    """A sparse matrix of PyTorch, of SciPy or of the package torch_sparse."""
    if isinstance(value, Tensor):
        return value.layout != torch.strided
    return sp.issparse(value) or hasattr(value, "sparse_sizes")


def is_edge_list(value: Any) -> bool:
    dense = isinstance(value, Tensor) and not is_sparse(value)
    return dense and value.ndim == 2 and len(value) == 2 and value.dtype in (torch.int32, torch.int64)


def members_of(output: Any) -> dict[Any, Any]:
    """The parts of a tuple, dict or record, by position or name."""
    if isinstance(output, Mapping):
        return dict(output)
    if hasattr(output, "_asdict"):
        return output._asdict()
    return dict(enumerate(output)) if isinstance(output, tuple | list) else attributes(output)


def _edges_in(source: str, graph: Any, nodes: int) -> Tensor:
    """The (2, E) edges of an edge list, or of an (N, N) adjacency in any layout."""
    if hasattr(graph, "sparse_sizes"):  # the package torch_sparse
        graph = torch.stack(graph.coo()[:2])
    elif hasattr(graph, "as_tensor"):  # PyG's class EdgeIndex
        graph = graph.as_tensor()
    elif not is_sparse(graph) and not is_edge_list(graph) and shape_of(graph) in ((nodes, nodes), (1, nodes, nodes)):
        graph = as_tensor("the adjacency", graph).reshape(nodes, nodes).nonzero().T
    edges = as_edges(graph, nodes)
    return edges.flip(0) if source.endswith("adj_t") else edges  # PyG's name for the transpose


def labels_of_matrix(labels: Tensor, source: str, notes: list[Note]) -> Tensor:
    """One value a row, from a matrix with one column or with one-hot rows.

    A row without a 1 becomes unlabelled. Whether it can be is for `check_one_choice`, once the split is known.
    """
    if labels.shape[1] == 1:
        return labels[:, 0]
    problem = f"{source} has shape {tuple(labels.shape)}; each node must have one class"
    if not torch.isin(labels.nan_to_num().float(), torch.tensor([UNLABELLED, 0.0, 1.0])).all():
        raise InputError(f"{problem}. These look like regression targets or soft labels, and only classes are scored")
    if not ((labels == 0) | (labels == 1)).all() or labels.sum(1).max() > 1:
        raise InputError(f"{problem}. {IF_TASKS}")
    notes.append(Note(ONE_HOT, f"{source} was read as one-hot rows."))
    return torch.where(labels.sum(1) == 1, labels.int().argmax(1), UNLABELLED)


class UserData:
    """A PyG `Data`, a dict or any object with attributes, read in one way.

    Attributes:
        original: what the user passed. Messages call it `title`.
        held: its values by name.
        node_type: in a heterogeneous graph, the type that is classified.
    """

    node_type: str | None = None
    _of_node_type: "UserData | None" = None

    def __init__(self, data: Any, title: str = "data") -> None:
        self.original = data
        self.title = title
        self.held = {name: value for name, value in attributes(data).items() if not callable(value)}

    @property
    def targets(self) -> "UserData":
        """The part that holds the labels, split and features. That is all of a graph with one type of node."""
        return self._of_node_type or self

    def get(self, name: str) -> Any:
        """The value of that name, which may be a property such as `num_nodes`; or None."""
        if name in self.held or isinstance(self.original, Mapping):
            return self.held.get(name)
        value = getattr(self.original, name, None)
        return None if callable(value) else value

    def names(self, *roles: str) -> list[str]:
        """The names of the arrays that have one of these roles, the most usual first."""
        found: list[str] = []
        for role in roles:
            usual = NAMES[role].split()
            found += [name for name in usual if name in self.held or (name == usual[0] and self.get(name) is not None)]
            found += [name for name in self.held if role_of(name) == role and name not in found]
        return [name for name in found if self._fits_its_role(name)]

    def _fits_its_role(self, name: str) -> bool:
        """A short name, such as `weight` or `a`, may stand for something else."""
        value = self.get(name)
        if role_of(name) in PER_EDGE_ROLES:
            return name in self.per_edge()
        if role_of(name) == "adjacency":
            return is_sparse(value) or getattr(value, "ndim", 0) > 1
        return is_sparse(value) or hasattr(value, "__len__")

    def arrays(self, *roles: str) -> Arrays:
        return {f"{self.title}.{name}": self.get(name) for name in self.names(*roles)}

    def first(self, role: str) -> Any:
        """The array of that role, or None."""
        return next(map(self.get, self.names(role)), None)

    def per_edge(self) -> list[str]:
        """The names of the tensors with one row for each edge."""
        edges = shape_of(self.first("edges"))[-1:]
        found = []
        for name, value in self.held.items():
            role = role_of(name)
            if not isinstance(value, Tensor) or value.ndim == 0 or role in GRAPH_ROLES or name in ADDED_BY_LOADERS:
                continue
            by_name = name.startswith("edge_") and role in PER_EDGE_ROLES
            by_length = value.shape[:1] == edges and len(value) != self.nodes() and role != "labels"
            if by_name or by_length:
                found.append(name)
        return found

    def nodes(self) -> int | None:
        """The number of nodes, if features or labels show it."""
        for features in self.arrays("features").values():
            if len(shape := shape_of(features)) == 2:
                return int(shape[0])
        labels = self.first("labels")
        return None if labels is None else len(labels)

    def is_disjoint(self) -> bool:
        """Whether this is a neighbour batch whose `batch` vector numbers the seeds, as `disjoint=True` makes it."""
        seeds = self.held.get("batch_size", 0)
        if not {"batch", "batch_size", "n_id"} <= self.held.keys() or np.ndim(seeds):
            return False
        return self.held["batch"][:seeds].tolist() == list(range(seeds))

    def labels(self, notes: list[Note], multilabel: bool = False) -> Tensor | None:
        """One value a node, or with `multilabel` a row of them. Whether they are classes is checked later."""
        if not self.names("labels"):
            return None
        name = self.names("labels")[0]
        if name != "y":
            notes.append(Note("labels_guessed", f"The labels were taken from {self.title}.{name}."))
        labels = as_tensor(name, self.get(name)).squeeze()
        if not labels.numel():
            raise InputError(f"{name} is empty; give one label a node, with -1 for unlabelled nodes, or none")
        if multilabel:
            return labels if labels.ndim > 1 else labels.reshape(-1, 1)
        return labels_of_matrix(labels, f"{self.title}.{name}", notes) if labels.ndim == 2 else labels.flatten()

    def split(self, nodes: int, notes: list[Note]) -> tuple[Split | None, str]:
        if (split := split_from(self.held, nodes)) is not None:
            return split, "from " + ", ".join(f"{self.title}.{name}" for name in split_names(self.held))
        if self.names("labels"):
            words = {*PART_OF_WORD, "split", "splits"}
            similar = [f"{self.title}.{name}" for name in self.held if set(words_of(name)) & words]
            unread = f" ({', '.join(similar)} could not be read as one)" if similar else ""
            text = f"The data holds no split{unread}, so training nodes are scored too. Pass split=Split(...)."
            notes.append(Note("no_split", text))
        return None, NOT_FOUND

    def features(self, nodes: int, notes: list[Note], passed: Arrays) -> tuple[Tensor | None, str]:
        """The features that the data holds, or else those that were `passed` to the model."""
        for source, value in (self.arrays("features") | passed).items():
            if not hasattr(value, "shape"):
                continue
            try:
                return as_features(value[0] if value.shape[:-1] == (1, nodes) else value, nodes), f"from {source}"
            except InputError as error:
                text = f"The features were not kept, since {source} does not fit: {error}."
                notes.append(Note("features_not_kept", text))
                break
        return None, NOT_FOUND

    def edges(self, nodes: int, notes: list[Note], passed: Arrays) -> tuple[Tensor | None, str]:
        """The graph that was `passed` to the model, or else that of the data."""
        graphs = passed | self.arrays(*GRAPH_ROLES)
        found = {}
        for source, graph in graphs.items():
            try:
                found[source] = _edges_in(source, graph, nodes)
            except InputError:  # such as a list of matrices, or edges between two kinds of node
                if source == f"{self.title}.edge_index":
                    raise
        if not found:
            for source in graphs:
                notes.append(Note("graph_not_read", f"No graph could be read from {source}. Assign pred.edge_index."))
            return None, NOT_FOUND
        edge_lists = [source for source in found if is_edge_list(graphs[source])]
        chosen = next(iter(edge_lists or found))  # a matrix may be a power of the adjacency
        for other, edges in found.items():
            if other != chosen and (adjacency(edges, nodes) != adjacency(found[chosen], nodes)).nnz:
                notes.append(Note("several_graphs", f"The graph is that of {chosen}; {other} has other edges."))
        return found[chosen], f"from {chosen}"

    def output_of_targets(self, output: Any) -> Any:
        """The part of a model's output that is about the classified nodes."""
        return output

    def hidden_of_targets(self, value: Any, layer: str = "") -> Any:
        """The part of a layer's argument or result that is about the classified nodes."""
        return value[0] if isinstance(value, tuple) and value else value


def _spaced(name: str) -> str:
    """The words of `name`, each between spaces. PyG puts other characters between them in the names of layers."""
    words = re.findall(r"[^_\W]+", name)
    return f" {' '.join(words)} "


class UserHeteroData(UserData):
    """A `HeteroData`. The model gets all of it, as `x_dict`, `edge_index_dict` and so on.

    The rows are the nodes of `node_type`. Without one they are whole graphs, whose labels belong to no type.
    """

    def __init__(self, data: HeteroData, node_type: str | None) -> None:
        keys = dict.fromkeys(key for store in [*data.node_stores, *data.edge_stores] for key in store)
        of_graphs = dict(data.stores[0]) if node_type is None else {}
        super().__init__({f"{key}_dict": data.collect(key) for key in keys} | of_graphs)
        self.original = data
        self.node_type = node_type
        self._of_node_type = UserData(data[node_type], f"data[{node_type!r}]") if node_type else UserData(of_graphs)

    def get(self, name: str) -> Any:
        return self.held.get(name)

    def _fits_its_role(self, name: str) -> bool:
        return role_of(name) in GRAPH_ROLES or super()._fits_its_role(name)

    def per_edge(self) -> list[str]:
        keys = dict.fromkeys(key for store in self.original.edge_stores for key in store)
        names = [f"{key}_dict" for key in keys if key not in ADDED_BY_LOADERS and role_of(key) not in GRAPH_ROLES]
        return [name for name in names if all(map(torch.is_tensor, self.held[name].values()))]

    def nodes(self) -> int | None:
        return self.targets.nodes() or self.original[self.node_type or self.original.node_types[0]].num_nodes

    def edges(self, nodes: int, notes: list[Note], passed: Arrays) -> tuple[Tensor | None, str]:
        """All edges that join two nodes of the classified type."""
        found = {}
        for edge_type, store in self.original.edge_items():
            if edge_type[0] == edge_type[-1] == self.node_type and (names := UserData(store).names(*GRAPH_ROLES)):
                source = f"data[{', '.join(map(repr, edge_type))}].{names[0]}"
                found[source] = _edges_in(source, store[names[0]], nodes)
        if not found:
            text = (
                f"No edge type joins two {self.node_type!r} nodes, so no graph was kept. To link them through nodes "
                "of another type, assign such edges to pred.edge_index (PyG's AddMetaPaths makes them)."
            )
            notes.append(Note("no_edges_within_type", text))
            return None, f"none between {self.node_type!r} nodes"
        others = ", without the edges to other node types" if len(self.original.node_types) > 1 else ""
        return torch.cat(list(found.values()), dim=1), f"from {' and '.join(found)}{others}"

    def output_of_targets(self, output: Any) -> Any:
        """`output`, with each dict by node type replaced by its entry for the classified type."""
        if self.node_type is None or output is None or isinstance(output, Tensor):
            return output
        if isinstance(output, Mapping) and self.node_type in output:
            return output[self.node_type]
        if isinstance(output, Mapping) and set(output) <= set(self.original.node_types):
            return {}  # only other types, whose scores must not pass for ours
        members = members_of(output).items()
        return {place: self.output_of_targets(part) if isinstance(part, Mapping) else part for place, part in members}

    def hidden_of_targets(self, value: Any, layer: str = "") -> Any:
        """A layer between two types gets (sources, targets), and the last type in its name is the targets'."""
        if self.node_type is None:
            return value
        name = _spaced(layer)
        named = [kind for kind in self.original.node_types if _spaced(kind) in name]
        ends = {kind: (name.rfind(_spaced(kind)) + len(_spaced(kind)), len(kind)) for kind in named}
        if named and max(named, key=ends.__getitem__) != self.node_type:
            return None
        if isinstance(value, Mapping):
            return value.get(self.node_type)
        return value[-1] if isinstance(value, tuple) and value else value


def read_data(data: Any, node_type: str | None) -> UserData:
    """One graph whose nodes are classified."""
    if isinstance(data, Dataset) and len(data) == 1:
        data = data[0]
    if isinstance(data, Dataset | Tensor | np.ndarray | list | tuple | str | DataLoader):
        raise InputError(
            f"data must be one graph, as a PyG Data or a dict; got {type(data).__name__}. "
            "For batches or many graphs, see from_loader"
        )
    if not isinstance(data, HeteroData):
        if node_type is not None:
            raise InputError(f"node_type= is for a HeteroData, but data is a {type(data).__name__}")
        return UserData(data)
    if node_type not in data.node_types:
        labelled = [name for name in data.node_types if UserData(data[name]).names("labels")]
        example = (labelled or data.node_types or ["paper"])[0]
        raise InputError(
            f"data is a HeteroData with the node types {', '.join(map(repr, data.node_types))}; "
            f"say which one the model classifies, as in node_type={example!r}"
        )
    return UserHeteroData(data, node_type)
