"""What a user's `data` holds: values by name and by role, its labels and its graph."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.utils.data import DataLoader
from torch_geometric.data import Dataset

from ..core.arrays import UNLABELLED, as_tensor
from ..core.errors import InputError
from ..core.named_split import attributes
from .signature import GRAPH_ROLES, NAMES, PER_EDGE_ROLES, role_of

BOOKKEEPING = ("n_id", "e_id", "input_id", "batch", "ptr")  # what PyG's loaders add to a batch


class Inputs:
    """A PyG `Data`, a dict or any object with attributes, read in one way. Messages call it `title`."""

    title = "data"

    def __init__(self, data: Any, title: str = "data") -> None:
        if isinstance(data, Dataset | Tensor | np.ndarray | list | tuple | str | DataLoader):
            raise InputError(
                f"data must be one graph, as a PyG Data or a dict; got {type(data).__name__}. "
                "For batches or many graphs, see from_loader"
            )
        self.data = data
        self.title = title
        self.held = {name: value for name, value in attributes(data).items() if not callable(value)}

    @property
    def own(self) -> "Inputs":
        """What belongs to the nodes that are classified: their labels, split and features."""
        return self

    def of_rows(self, output: Any) -> Any:
        """The part of a model's output that is about those nodes."""
        return output

    def layer_input(self, layer: str, value: Any) -> Any:
        """The part of a layer's argument or result that is about those nodes."""
        return value[0] if isinstance(value, tuple) and value else value

    def get(self, name: str) -> Any:
        """The value of that name, which may be a property such as `num_nodes`; or None."""
        if name in self.held or isinstance(self.data, Mapping):
            return self.held.get(name)
        value = getattr(self.data, name, None)
        return None if callable(value) else value

    def names(self, *roles: str) -> list[str]:
        """The names under which `data` holds an array of one of these roles, the most usual first."""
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

    def per_edge(self) -> list[str]:
        """The names of the tensors with one row for each edge."""
        edges = self.names("edges")
        shape = getattr(self.get(edges[0]), "shape", ()) if edges else ()
        count = shape[-1] if shape else None
        found = []
        for name, value in self.held.items():
            if not isinstance(value, Tensor) or role_of(name) in GRAPH_ROLES or value.ndim == 0 or name in BOOKKEEPING:
                continue
            by_name = name.startswith("edge_") and role_of(name) in PER_EDGE_ROLES
            if by_name or (len(value) == count and count != self.nodes() and role_of(name) != "labels"):
                found.append(name)
        return found

    def nodes(self) -> int | None:
        """The number of nodes, if labels or features show it."""
        for name in self.names("features"):
            if getattr(self.get(name), "ndim", None) == 2:
                return int(self.get(name).shape[0])
        labels = self.names("labels")
        return len(self.get(labels[0])) if labels else None

    def labels(self, notes: list[str]) -> Tensor | None:
        """One class a node. NaN, or a one-hot row without a 1, marks an unlabelled node."""
        names = self.names("labels")
        if not names:
            notes.append("The data has no labels y, so every node is unlabelled.")
            return None
        if names[0] != "y":
            notes.append(f"The labels were taken from {self.title}.{names[0]}.")
        labels = as_tensor(names[0], self.get(names[0]))
        if not labels.numel():
            raise InputError(f"{names[0]} is empty; give one label a node, with -1 for unlabelled nodes, or none")
        if labels.ndim == 2 and min(labels.shape) > 1:
            if not ((labels == 0) | (labels == 1)).all() or labels.sum(1).max() > 1:
                raise InputError(
                    f"{names[0]} has shape {tuple(labels.shape)}; each node must have one class. Multi-label output is "
                    "not supported: take one task at a time, as in Predictions(logits=out[:, 0], labels=y[:, 0])"
                )
            notes.append(f"{self.title}.{names[0]} was read as one-hot rows.")
            return torch.where(labels.sum(1) == 1, labels.int().argmax(1), UNLABELLED)
        labels = labels.flatten()
        return torch.where(labels.isnan(), UNLABELLED, labels) if labels.is_floating_point() else labels


def is_sparse(value: Any) -> bool:
    """A sparse matrix of PyTorch, of SciPy or of the package torch_sparse."""
    if isinstance(value, Tensor):
        return value.layout != torch.strided
    return sp.issparse(value) or hasattr(value, "sparse_sizes")
