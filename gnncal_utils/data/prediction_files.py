"""Reading predictions, whichever way they were saved."""

from pathlib import Path
from typing import Any

from .. import storage
from ..errors import InputError
from ..predictions import Predictions, changed
from ..split import Split
from .edge_table import read_edges
from .graph_file import MASKS
from .prediction_table import read_csv

ARRAYS = ("labels", "logits", "probs", "edge_index", "embedding", "features", "node_ids", "class_names")


def _read_npz(path: storage.PathLike) -> Predictions:
    meta, arrays = storage.load(path, "predictions")
    if "labels" not in arrays or ("logits" in arrays) == ("probs" in arrays):
        raise InputError(
            f"it needs the array labels, and either logits or probs; it has {', '.join(map(repr, arrays))}"
        )
    if any(array.ndim == 0 or len(array) > storage.MAX_ROWS for name, array in arrays.items() if name in ARRAYS):
        raise InputError(f"its arrays must have from 1 to {storage.MAX_ROWS:,} rows")
    parts: dict[str, Any] = {name: arrays[name] for name in ARRAYS if name in arrays}
    parts |= {
        name: meta[name]
        for name in ("class_names", "floor", "notes", "name", "reading", "calibrated_by")
        if name in meta
    }
    parts["groups"] = {name: arrays[f"group_{place}"] for place, name in enumerate(meta.get("groups", []))}
    if "features_data" in arrays:
        features = storage.unpack_csr("features", arrays)
        fits = 4 * features.shape[0] * features.shape[1] <= storage.MAX_BYTES
        parts["features"] = features.toarray() if meta.get("dense_features") and fits else features
    if any(name in arrays for name in MASKS):
        parts["split"] = Split(*(arrays.get(name) for name in MASKS))
    return Predictions(**parts, copy=False)


def load_predictions(path: storage.PathLike, edges: storage.PathLike | None = None) -> Predictions:
    """Read an `.npz` file or a table (CSV, also gzipped), and optionally a table of `edges`."""
    with storage.naming(path):
        pred = _read_npz(path) if Path(path).suffix.lower() == ".npz" else read_csv(path)
    return pred if edges is None else changed(pred, edge_index=read_edges(edges, pred))
