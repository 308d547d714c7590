"""A graph as plain arrays: the layout of `NAME.npz`, and what a sweep sends to its workers."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from .. import storage
from ..arrays import as_edges, as_features, as_labels
from ..errors import InputError
from ..graph import adjacency, edge_list
from ..sparse import scipy_csr, sparse_tensor
from ..split import PARTS
from .named_split import named_masks

if TYPE_CHECKING:
    from torch_geometric.data import Data

MASKS = tuple(f"{part}_mask" for part in PARTS)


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


def _check_dense_size(features: sp.csr_array) -> None:
    """A few bytes of a sparse matrix can claim any width."""
    size = 4 * math.prod(features.shape)
    if size > storage.MAX_BYTES:
        raise InputError(f"too large: features of shape {features.shape} exceed {storage.MAX_BYTES // 2**30} GiB")
    if size > storage.ALWAYS_UNPACKED and features.shape[1] > 100 * features.nnz:
        raise InputError(f"too large: it claims {features.shape[1]:,} feature columns for {features.nnz:,} values")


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
        _check_dense_size(features)
    edges.eliminate_zeros()
    graph = Data(
        x=as_features(torch.from_numpy(features.toarray()) if dense else sparse_tensor(features), nodes),
        edge_index=edge_list(adjacency(edge_list(edges), nodes)),
        y=as_labels(arrays["labels"], nodes, nodes),
        name=name,
    )
    graph.update(_masks(arrays, nodes))
    return graph


def write_graph(graph: Any, path: storage.PathLike) -> None:
    contents: dict[str, Any] = {"format_version": storage.FORMAT_VERSION, **to_arrays(graph)}
    with storage.atomic(path) as file:
        np.savez(file, **contents)
