"""One matrix from an `.npy` or `.npz` file, dense or sparse."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch

from ..core import storage
from ..core.errors import InputError
from ..core.notes import listed
from ..core.sparse import scipy_csr
from .in_memory import InMemory
from .table_columns import ID_NAMES, named_as_usual


def holds_arrays(path: storage.PathLike) -> bool:
    if isinstance(path, InMemory):
        return not isinstance(path.value, pd.DataFrame)
    return Path(path).suffix.lower() in (".npy", ".npz")


def as_strings(name: str, array: np.ndarray) -> np.ndarray:
    """One string for each entry of a vector of texts, bytes or numbers."""
    if array.ndim == 0 or array.size != len(array):
        raise InputError(f"{name} has shape {array.shape}; expected one value a node")
    if array.dtype.kind == "S":
        array = np.char.decode(array, "utf-8", "replace")
    return array.reshape(-1).astype(str).astype(object)


def _scipy_matrix(path: storage.PathLike, arrays: storage.Arrays) -> sp.csr_array:
    """What `scipy.sparse.save_npz` wrote."""
    try:
        rows, columns = arrays["shape"].tolist()
        storage.check_shape(rows, columns, arrays["data"].size)
        matrix = sp.load_npz(path)  # it loads no pickle
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
        return sp.csr_array(matrix, dtype=np.float32)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, NotImplementedError) as error:
        raise InputError(f"it is not a sparse matrix as scipy.sparse.save_npz writes one ({error})") from None


def _in_memory(value: Any) -> np.ndarray | sp.csr_array:
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        return value.numpy() if value.layout == torch.strided else scipy_csr(value.to_sparse_csr())
    try:
        matrix = sp.csr_array(value) if sp.issparse(value) else np.asarray(value)
    except ValueError:
        raise InputError("its rows differ in length; give a table or a matrix") from None
    if matrix.ndim == 0:
        raise InputError(f"expected the name of a file, a table or a matrix; got {type(value).__name__}")
    return matrix


def read_matrix(path: storage.PathLike, names: Sequence[str]) -> tuple[Any, np.ndarray | None]:
    """The file's only matrix, or the first of `names` that it holds; and the ids beside it, if there are any.

    Call it inside `storage.naming`.
    """
    if isinstance(path, InMemory):
        return _in_memory(path.value), None
    if Path(path).suffix.lower() == ".npy":
        return storage.read_npy(path), None
    arrays = storage.read_npz(path)
    if {"format", "shape", "data"} <= set(arrays):
        return _scipy_matrix(path, arrays), None
    held = list(arrays)
    ids = [as_strings(held[place], arrays[held[place]]) for place in named_as_usual(held, ID_NAMES)]
    matrices = [name for name in held if arrays[name].ndim == 2]
    for name in [*names, *matrices] if len(matrices) == 1 else names:
        if name in arrays or f"{name}_data" in arrays:
            matrix = arrays[name] if name in arrays else storage.unpack_csr(name, arrays)
            return matrix, ids[0] if ids else None
    raise InputError(f"it needs an array named {names[0]}; it has {listed(held)}")
