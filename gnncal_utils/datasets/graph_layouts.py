"""Reading a graph's `.npz` file: in our layout, in that of the Yandex graphs, or under PyG's names."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..core import storage
from ..core.errors import InputError
from ..core.graph import edge_list
from ..core.named_split import split_names
from ..core.notes import listed
from ..files.matrix_files import as_strings
from .graph_file import NAMES, REMARKS, checked_graph, from_arrays, names_of

if TYPE_CHECKING:
    from torch_geometric.data import Data

FEATURES = ("node_features", "features", "x", "attr_matrix")
EDGES = ("edge_index", "edges")
LABELS = ("labels", "node_labels", "y")


def _take(arrays: storage.Arrays, names: tuple[str, ...]) -> Any:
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
    features = _take_csr(arrays, "attr")
    parts |= {"x": _take(arrays, FEATURES) if features is None else features, "y": _take(arrays, LABELS)}

    edges = _take(arrays, EDGES)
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
    notes = [f"These arrays of the file were not used: {listed(arrays)}."] if arrays else []
    return checked_graph(parts | {"edge_index": edges, "notes": notes}, name)


def read_graph_file(path: storage.PathLike, name: str) -> "Data":
    """Call it inside `storage.naming`."""
    meta, arrays = storage.load(path, "graph")
    ours = "adj_data" in arrays and "attr_data" in arrays
    graph = from_arrays(arrays, name) if ours else _other_layout(arrays, name)
    meta["notes"] = storage.saved_notes(meta)
    graph.update({key: meta[key] for key in REMARKS if meta.get(key)})
    for key in set(NAMES) & set(arrays):
        try:
            graph.update(names_of({key: as_strings(key, np.asarray(arrays[key]))}, graph.y))
        except InputError as error:  # the graph is whole without its names
            graph.notes = [*graph.get("notes", []), f"The array {key} was not used: {error}."]
    return graph
