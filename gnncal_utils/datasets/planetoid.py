"""Cora, Citeseer and Pubmed from Planetoid's raw files.

Those files are pickles, and a pickle can name any function for its reader to call. Our reader calls none: it records
what the file says about each array, and builds the array from the bytes itself.
"""

import hashlib
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch_geometric.data import Data
from torch_geometric.io.planetoid import edge_index_from_dict

from ..core.errors import InputError

PARTS = ("x", "tx", "allx", "y", "ty", "ally", "graph", "test.index")
VALIDATION_NODES = 500
SHA256 = {
    "ind.cora.x": "23cfa55d91c6f624233f5eb7b6e3f141f1bd2b2ae39608a63cf5d084bb27baab",
    "ind.cora.tx": "b9afbaa4a400df991f6f02ef677e1e44da55ffc04801fd02f9e673987829226a",
    "ind.cora.allx": "9419ba2f26f5c35243db64aba110e0f35a04851609e0dc5433450676ca6b8543",
    "ind.cora.y": "94465c14eb53e04ca262198dcbb2521ee8af60fb3f3d546cd6ca24a511b0e7d1",
    "ind.cora.ty": "41f5ac76596a1699cc33f53084a2419e92961c42bb75f36fc38e616d348532ad",
    "ind.cora.ally": "2b998f5cc7fedc86e7f97ca2498f47a1ffc1462c29e2d578b23bf3f62b6e7d71",
    "ind.cora.graph": "58f13302f39dde8852dad6fe6d15b89b077b6d7f837626bce671ef80344b383d",
    "ind.cora.test.index": "297ce89af2b51a6a194181c7dbe1796c6a1cf9cd9349a88383b1b1e227867875",
}


class _Recorded:
    """Stands in for an array, a number type or a sparse matrix, and keeps what the file says about it."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name in ("_reconstruct", "ndarray", "dtype", "csr_matrix", "list"):
            return _Recorded
        if name == "defaultdict":  # the lists of neighbours
            return lambda _default: {}
        if (module, name) == ("_codecs", "encode"):  # Python 3 writes bytes so
            return lambda text, _encoding: text
        raise InputError(f"it asks for {module}.{name}, and only arrays are read")


def _array(recorded: _Recorded) -> np.ndarray:
    if isinstance(recorded.state, dict):  # a sparse matrix
        parts = tuple(_array(recorded.state[name]) for name in ("data", "indices", "indptr"))
        matrix = sp.csr_array(parts, shape=recorded.state["_shape"], copy=True)
        matrix.check_format(full_check=True)
        return matrix.toarray()
    _version, shape, number_type, by_columns, content = recorded.state
    if isinstance(content, str):
        content = content.encode("latin1")
    byte_order = number_type.state[1]
    values = np.frombuffer(content, dtype=byte_order + number_type.arguments[0])  # refuses arrays of objects
    return values.reshape(shape, order="F" if by_columns else "C")


def _read(path: Path) -> Any:
    if path.name in SHA256 and hashlib.sha256(path.read_bytes()).hexdigest() != SHA256[path.name]:
        raise InputError(f"{path.name} is not the published file: its checksum differs")
    try:
        if path.suffix == ".index":
            return np.array(path.read_bytes().split(), dtype=np.int64)
        with path.open("rb") as file:
            content = _ArraysOnly(file, encoding="latin1").load()
        return edge_index_from_dict(content) if path.suffix == ".graph" else _array(content)
    except Exception as error:  # damage surfaces as almost any error
        cause = error if isinstance(error, InputError) else type(error).__name__
        raise InputError(f"{path.name} is damaged ({cause})") from None


def file_names(name: str) -> list[str]:
    return [f"ind.{name}.{part}" for part in PARTS]


def read_planetoid(folder: Path, name: str) -> Data:
    """The graph with its public split, as PyG's `Planetoid` gives it."""
    raw = {part: _read(folder / file) for part, file in zip(PARTS, file_names(name), strict=True)}
    test = raw["test.index"]
    nodes = torch.arange(test.max() + 1)

    def by_node(first_rows: np.ndarray, test_rows: np.ndarray) -> torch.Tensor:
        """Some of Citeseer's nodes are in neither file. Their rows stay zero."""
        rows = np.zeros((len(nodes), first_rows.shape[1]), dtype=np.float32)
        rows[: len(first_rows)] = first_rows
        rows[test] = test_rows
        return torch.from_numpy(rows)

    trained = len(raw["y"])
    return Data(
        x=by_node(raw["allx"], raw["tx"]),
        edge_index=raw["graph"],
        y=by_node(raw["ally"], raw["ty"]).argmax(1),
        train_mask=nodes < trained,
        val_mask=(nodes >= trained) & (nodes < trained + VALIDATION_NODES),
        test_mask=torch.isin(nodes, torch.from_numpy(test)),
    )
