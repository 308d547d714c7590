"""A graph as plain arrays: the layout of `NAME.npz`, and what a sweep sends to its workers."""

import math
import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..core import storage
from ..core.arrays import as_edges, as_features, as_labels, as_tensor, as_texts
from ..core.errors import InputError
from ..core.graph import adjacency, edge_list
from ..core.named_split import attributes, named_masks
from ..core.notes import CalibrationWarning, codes_of
from ..core.sparse import scipy_csr, sparse_tensor
from ..core.split import ALL_PARTS
from ..files.graph_features import NO_FEATURES, check_dense_size, dense_features, leak_remark, stand_in_features

if TYPE_CHECKING:
    from torch_geometric.data import Data

MASKS = tuple(f"{part}_mask" for part in ALL_PARTS)
NAMES = ("node_ids", "class_names")
REMARKS = ("reading", "notes")
EDGE_VALUES = ("edge_weight", "edge_attr")


def graph_parts(graph: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Checked features, edges and labels."""
    for name in ("x", "edge_index", "y"):
        if getattr(graph, name, None) is None:
            raise InputError(f"graph has no {name}; pass a PyG Data with x, edge_index and y, as load_graph returns")
    nodes = graph.x.shape[0]
    return as_features(graph.x, nodes), as_edges(graph.edge_index, nodes), as_labels(graph.y, nodes, math.inf)


def _masks(mapping: Any, nodes: int) -> dict[str, Tensor]:
    """The split under PyG's names, whatever its names were: masks of shape (N,), or (N, S) for S splits."""
    return {f"{part}_mask": masks.squeeze(1) for part, masks in named_masks(mapping, nodes).items()}


def to_arrays(graph: Any, *, split: bool = True) -> storage.Arrays:
    x, edges, labels = graph_parts(graph)
    masks = {name: mask.numpy() for name, mask in _masks(graph, len(labels)).items()} if split else {}
    matrices = storage.pack_csr("adj", adjacency(edges, len(labels))) | storage.pack_csr("attr", scipy_csr(x))
    return {**matrices, "labels": labels.numpy(), **masks}


def from_arrays(arrays: storage.Arrays, name: str, *, dense: bool = True) -> "Data":
    from torch_geometric.data import Data  # takes seconds, and an audit does without it

    edges = storage.unpack_csr("adj", arrays)
    features = storage.unpack_csr("attr", arrays)
    nodes = features.shape[0]
    if edges.shape != (nodes, nodes):
        raise InputError(f"the adjacency has shape {edges.shape}, but there are features for {nodes} nodes")
    if "labels" not in arrays:
        raise InputError("the array 'labels' is missing")
    if dense:
        check_dense_size(features)
    edges.eliminate_zeros()
    graph = Data(
        x=as_features(torch.from_numpy(features.toarray()) if dense else sparse_tensor(features), nodes),
        edge_index=edge_list(adjacency(edge_list(edges), nodes)),
        y=as_labels(arrays["labels"], nodes, nodes),
        name=name,
    )
    graph.update(_masks(arrays, nodes))
    return graph


def names_of(held: dict[str, Any], labels: Tensor) -> dict[str, Any]:
    """The checked `node_ids` and `class_names`, where they are held."""
    names: dict[str, Any] = {}
    if "node_ids" in held:
        # PyG's loaders would try to make a tensor of an array, but they pass an index by.
        names["node_ids"] = pd.Index(as_texts("node_ids", held["node_ids"], len(labels)), dtype=object)
    if "class_names" in held:
        classes = max(2, int(labels.max()) + 1)
        # A model gets one column for each class up to the largest label, so later names would name nothing.
        names["class_names"] = as_texts("class_names", list(held["class_names"])[:classes], classes).tolist()
    return names


def checked_graph(graph: Any, name: str) -> "Data":
    """A copy of a user's graph, as `load_graph` would give it. If it has no features, others stand in."""
    from torch_geometric.data import Data

    held = attributes(graph)
    if missing := [key for key in ("edge_index", "y") if key not in held]:
        raise InputError(f"the graph has no {missing[0]}; pass a PyG Data with edge_index and y, as read_graph returns")
    labels = as_tensor("y", held["y"])
    if not labels.ndim or not labels.numel():
        raise InputError("y must hold one label a node, with -1 for unlabelled nodes")
    nodes = len(labels)
    labels = as_labels(labels.nan_to_num(-1) if labels.is_floating_point() else labels, nodes, nodes)
    matrix = adjacency(as_edges(held["edge_index"], nodes), nodes)

    remarks = [f"{key} was left out: the models here take all edges alike." for key in EDGE_VALUES if key in held]
    if "x" in held:
        x = dense_features(held["x"], nodes)
        remarks += filter(None, [leak_remark(x.numpy(), labels.numpy(), held.get("notes", []))])
    else:
        x = stand_in_features(matrix)
        remarks.append(NO_FEATURES)
    for remark in remarks:
        warnings.warn(remark, CalibrationWarning, stacklevel=3)

    result = Data(x, edge_list(matrix), y=labels.clone(), name=name, **_masks(held, nodes), **names_of(held, labels))
    said = {"reading": dict(held.get("reading", {})), "notes": [*held.get("notes", []), *remarks]}
    return result.update({key: value for key, value in said.items() if value})


def write_graph(graph: Any, path: storage.PathLike) -> None:
    """Write a graph that needs no checks."""
    held = attributes(graph)
    names = {key: np.array(held[key], dtype=str) for key in NAMES if key in held}
    meta = {key: held[key] for key in REMARKS if key in held} | {"note_codes": codes_of(held.get("notes", []))}
    storage.save(path, "graph", meta, to_arrays(graph) | names)


def save_graph(data: Any, path: storage.PathLike) -> None:
    """Write a graph as an `.npz` file, for `load_graph`, a `Study` or `--dataset`.

    Args:
        data: a PyG `Data` with `edge_index` (2, E) and `y` (N,), where -1 marks an unlabelled node. Its features `x`,
            its split, `node_ids`, `class_names`, `reading` and `notes` are kept too. Edges are saved without direction,
            weights, loops or repeats. Without `x`, numbers made from the edges stand in.
        path: the file. Its name, without `.npz`, becomes the graph's.

    Warns:
        CalibrationWarning: if a feature gives the labels away, if there are no features, or if edges have weights.

    >>> data = gu.load_graph("synthetic")
    >>> data.class_names = list("abcdef")
    >>> gu.save_graph(data, "mine.npz")
    >>> gu.load_graph("mine.npz").class_names[:2]
    ['a', 'b']
    """
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() != ".npz":
        raise InputError(f"the file's name must end in .npz, as in save_graph(data, 'graph.npz'); got {path!s:.200}")
    write_graph(checked_graph(data, Path(path).stem), Path(path).expanduser())
