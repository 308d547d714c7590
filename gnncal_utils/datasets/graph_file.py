"""A graph as plain arrays, in an `.npz` file or on its way to a sweep's workers.

Files are written in our layout. They are also read in that of the Yandex graphs, and under PyG's names.
"""

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from torch import Tensor

from ..core import storage
from ..core.arrays import as_edges, as_features, as_labels, as_strings, as_tensor, as_texts, dense_features
from ..core.errors import InputError
from ..core.graph import adjacency, edge_list
from ..core.named_split import attributes, named_masks, split_names
from ..core.notes import Note, codes_of, listed, saved_notes, warn
from ..core.sparse import scipy_csr
from ..core.split import ALL_PARTS
from ..files.graph_features import NO_FEATURES, leak_remark, stand_in_features

if TYPE_CHECKING:
    from torch_geometric.data import Data

MASKS = tuple(f"{part}_mask" for part in ALL_PARTS)
NAMES = ("node_ids", "class_names")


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


def _with_notes(graph: "Data", notes: list[Note]) -> "Data":
    if notes:
        graph.notes = [*graph.get("notes", []), *notes]
    return graph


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
    notes: list[Note] = []
    x = dense_features(features, nodes, notes) if dense else as_features(features, nodes)
    edges.eliminate_zeros()
    edge_index = edge_list(adjacency(edge_list(edges), nodes))
    graph = Data(x, edge_index, y=as_labels(arrays["labels"], nodes, nodes), name=name, **_masks(arrays, nodes))
    return _with_notes(graph, notes)


def _names(held: dict[str, Any], labels: Tensor) -> dict[str, Any]:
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
    labels = as_labels(labels, nodes, nodes)
    matrix = adjacency(as_edges(held["edge_index"], nodes), nodes)

    notes = list(held.get("notes", []))
    found = [
        Note("edge_weights_ignored", f"{key} was left out: the models here take all edges alike.")
        for key in ("edge_weight", "edge_attr")
        if key in held
    ]
    if "x" in held:
        x = dense_features(held["x"], nodes, found)
        if leak := leak_remark(x.numpy(), labels.numpy(), notes):
            found.append(leak)
    else:
        x = stand_in_features(matrix)
        found.append(NO_FEATURES)
    for note in found:
        warn(note)

    result = Data(x, edge_list(matrix), y=labels.clone(), name=name, **_masks(held, nodes), **_names(held, labels))
    if held.get("reading"):
        result.reading = dict(held["reading"])
    return _with_notes(result, notes + found)


def _take(arrays: storage.Arrays, *names: str) -> Any:
    """Remove the first of these arrays, and return it."""
    return next((arrays.pop(name) for name in names if name in arrays), None)


def _take_csr(arrays: storage.Arrays, prefix: str) -> Any:
    names = [name for name in (f"{prefix}_{part}" for part in ("data", "indices", "indptr", "shape")) if name in arrays]
    return storage.unpack_csr(prefix, {name: arrays.pop(name) for name in names}) if names else None


def _other_layout(held: storage.Arrays, name: str) -> "Data":
    arrays = {key: value for key, value in held.items() if key not in NAMES}
    parts = {key: arrays.pop(key) for key in split_names(arrays) if key in arrays}
    if "split" in arrays:
        parts["split"] = arrays.pop("split")
    parts["y"] = _take(arrays, "labels", "node_labels", "y")
    parts["x"] = _take_csr(arrays, "attr")
    if parts["x"] is None:
        parts["x"] = _take(arrays, "node_features", "features", "x", "attr_matrix")

    edges = _take(arrays, "edge_index", "edges")
    if edges is None and (matrix := _take_csr(arrays, "adj")) is not None:
        matrix.eliminate_zeros()
        edges = edge_list(matrix)
    elif edges is not None and edges.shape[1:] == (2,) and (len(edges) != 2 or "edge_index" not in held):
        edges = edges.T
    if edges is None or parts["y"] is None:
        raise InputError(
            f"a graph needs the arrays labels and edge_index, but it has {listed(held)}; "
            "make the file with save_graph or gnncal graph"
        )
    notes = [Note("arrays_unused", f"These arrays of the file were not used: {listed(arrays)}.")] if arrays else []
    return checked_graph(parts | {"edge_index": edges, "notes": notes}, name)


def read_graph_file(path: storage.PathLike, name: str) -> "Data":
    """Call it inside `storage.naming`."""
    meta, arrays = storage.load(path, "graph")
    ours = "adj_data" in arrays and "attr_data" in arrays
    graph = from_arrays(arrays, name) if ours else _other_layout(arrays, name)
    if meta.get("reading"):
        graph.reading = meta["reading"]
    notes = saved_notes(meta)
    for key in NAMES:
        if key in arrays:
            try:
                graph.update(_names({key: as_strings(key, arrays[key])}, graph.y))
            except InputError as error:  # the graph is whole without its names
                notes.append(Note("names_unused", f"The array {key} was not used: {error}."))
    return _with_notes(graph, notes)


def write_graph(graph: Any, path: storage.PathLike) -> None:
    """Write a graph that needs no checks."""
    held = attributes(graph)
    names = {key: np.array(held[key], dtype=str) for key in NAMES if key in held}
    notes = held.get("notes", [])
    meta = {"reading": held.get("reading", {}), "notes": notes, "note_codes": codes_of(notes)}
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
