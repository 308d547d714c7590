"""A heterogeneous graph: the model gets all of it, and the rows are the nodes of one type."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Dataset, HeteroData

from ..core.errors import InputError
from .inputs import BOOKKEEPING, Inputs
from .outputs import members_of
from .signature import GRAPH_ROLES, role_of


def _words(text: str) -> str:
    """PyG puts node types into the names of layers, with other characters between their words."""
    words = re.findall(r"[^_\W]+", text)
    return f" {' '.join(words)} "


class HeteroInputs(Inputs):
    """A `HeteroData`. It holds `x_dict`, `edge_index_dict` and so on, each with a value for every type."""

    def __init__(self, data: HeteroData, node_type: str | None) -> None:
        if node_type not in data.node_types:
            labelled = [name for name in data.node_types if Inputs(data[name]).names("labels")]
            example = (labelled or data.node_types or ["paper"])[0]
            raise InputError(
                f"data is a HeteroData with the node types {', '.join(map(repr, data.node_types))}; "
                f"say which one the model classifies, as in node_type={example!r}"
                + ("" if node_type is None else f" (got {node_type!r})")
            )
        self.data = data
        self.node_type = str(node_type)
        stores = [*data.node_stores, *data.edge_stores]
        keys = dict.fromkeys(key for store in stores for key in store)
        self.held = {f"{key}_dict": data.collect(key) for key in keys}
        self._own = Inputs(data[node_type], f"data[{node_type!r}]")

    @property
    def own(self) -> Inputs:
        return self._own

    def get(self, name: str) -> Any:
        return self.held.get(name)

    def per_edge(self) -> list[str]:
        keys = dict.fromkeys(key for store in self.data.edge_stores for key in store if key not in BOOKKEEPING)
        return [f"{key}_dict" for key in keys if role_of(key) not in GRAPH_ROLES and _holds_tensors(self.data, key)]

    def _fits_its_role(self, name: str) -> bool:
        return role_of(name) in GRAPH_ROLES or super()._fits_its_role(name)

    def nodes(self) -> int | None:
        return self._own.nodes() or self.data[self.node_type].num_nodes

    def of_rows(self, output: Any) -> Any:
        """`output`, with each dict by node type replaced by its entry for our type."""
        if isinstance(output, Mapping) and self.node_type in output:
            return output[self.node_type]
        if isinstance(output, Mapping) and output and set(output) <= set(self.data.node_types):
            return {}  # only other types, whose scores must not pass for ours
        if isinstance(output, Tensor) or output is None:
            return output
        return {
            place: self.of_rows(part) if isinstance(part, Mapping) else part
            for place, part in members_of(output).items()
        }

    def layer_input(self, layer: str, value: Any) -> Any:
        """A layer between two types gets (sources, targets), and its name ends with the targets' type."""
        name = _words(layer)
        ends = {kind: name.rfind(_words(kind)) + len(_words(kind)) for kind in self.data.node_types}
        named = [kind for kind in ends if _words(kind) in name]
        if named and max(named, key=lambda kind: (ends[kind], len(kind))) != self.node_type:
            return None
        if isinstance(value, Mapping):
            return value.get(self.node_type)
        return value[-1] if isinstance(value, tuple) and value else value

    def graphs(self) -> dict[str, Any]:
        """The edges of every type that joins two nodes of ours, by the edge type's name."""
        found = {}
        for edge_type, store in self.data.edge_items():
            own = Inputs(store)
            if edge_type[0] == edge_type[-1] == self.node_type and (keys := own.names(*GRAPH_ROLES)):
                found[f"data[{', '.join(map(repr, edge_type))}].{keys[0]}"] = own.get(keys[0])
        return found

    def twins(self) -> list[str]:
        """The other types with as many nodes. A matrix's height cannot tell their rows from ours."""
        sizes = {name: Inputs(self.data[name]).nodes() for name in self.data.node_types if name != self.node_type}
        return [name for name, size in sizes.items() if size == self.nodes()]


class HeteroGraphs(HeteroInputs):
    """A batch of heterogeneous graphs that are classified as wholes. Their labels belong to no node type."""

    def __init__(self, data: HeteroData) -> None:
        super().__init__(data, data.node_types[0])
        self._own = Inputs(dict(data.stores[0]))
        self.held |= self._own.held

    def of_rows(self, output: Any) -> Any:
        return output

    def layer_input(self, layer: str, value: Any) -> Any:
        return value


def _holds_tensors(data: HeteroData, key: str) -> bool:
    return all(torch.is_tensor(value) for value in data.collect(key).values())


def inputs_of(data: Any, node_type: str | None) -> Inputs:
    """The reader that suits `data`."""
    if isinstance(data, Dataset) and len(data) == 1:
        data = data[0]
    if isinstance(data, HeteroData):
        return HeteroInputs(data, node_type)
    if node_type is not None:
        raise InputError(f"node_type= is for a HeteroData, but data is a {type(data).__name__}")
    return Inputs(data)
