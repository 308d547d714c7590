"""One matrix, dense or sparse: from an `.npy` or `.npz` file, from memory, or from a JSON list for each node."""

import json
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch

from ..core import storage
from ..core.arrays import as_strings
from ..core.errors import InputError
from ..core.notes import listed
from ..core.sparse import scipy_csr
from .columns import ID_NAMES, named_as_usual
from .sources import Source, read_text

LAYOUT = 'give a list for each node, as in {"a": [0, 7], "b": [3]}'


def holds_arrays(source: Source) -> bool:
    if source.is_file:
        return source.name.lower().endswith((".npy", ".npz"))
    return not isinstance(source.given, pd.DataFrame)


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


def read_matrix(source: Source, names: Sequence[str]) -> tuple[Any, np.ndarray | None]:
    """The file's only matrix, or the first of `names` that it holds; and the ids beside it, if there are any."""
    if not source.is_file:
        return _in_memory(source.given), None
    if source.name.lower().endswith(".npy"):
        return storage.read_npy(source.given), None
    arrays = storage.read_npz(source.given)
    if {"format", "shape", "data"} <= set(arrays):
        return _scipy_matrix(source.given, arrays), None
    held = list(arrays)
    ids = [as_strings(held[place], arrays[held[place]]) for place in named_as_usual(held, ID_NAMES)]
    matrices = [name for name in held if arrays[name].ndim == 2]
    for name in [*names, *matrices] if len(matrices) == 1 else names:
        if name in arrays or f"{name}_data" in arrays:
            matrix = arrays[name] if name in arrays else storage.unpack_csr(name, arrays)
            return matrix, ids[0] if ids else None
    raise InputError(f"it needs an array named {names[0]}; it has {listed(held)}")


def holds_lists(source: Source) -> bool:
    if source.is_file:
        return source.name.lower().endswith((".json", ".json.gz", ".json.zip"))
    return isinstance(source.given, Mapping)


def _ids_and_lists(source: Source) -> tuple[list[str] | None, list[Any]]:
    """A JSON object has ids, and a JSON array has none."""
    if not source.is_file:
        lists = [value.tolist() if hasattr(value, "tolist") else value for value in source.given.values()]
        return list(map(str, source.given)), lists
    text = read_text(source)
    try:
        content = json.loads(text, object_pairs_hook=tuple)  # a dict would hide a repeated id
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not JSON ({error}); {LAYOUT}") from None
    if isinstance(content, tuple):
        return [node for node, _ in content], [values for _, values in content]
    return None, content if isinstance(content, list) else []


def _ones(lists: list[list[Any]], columns: list[int]) -> sp.csr_array:
    """A 1 for each entry of the lists, in its column. An entry that is repeated still gives 1."""
    width = max(columns) + 1
    storage.check_shape(len(lists), width, len(columns))
    rows = np.repeat(np.arange(len(lists)), [len(values) for values in lists])
    counts = sp.csr_array((np.ones(len(columns)), (rows, columns)), shape=(len(lists), width))
    return (counts > 0).astype(np.float32)


def read_lists(source: Source) -> tuple[Any, np.ndarray | None]:
    """The matrix with a row for each list, and the ids if there are any."""
    nodes, lists = _ids_and_lists(source)
    for place, values in enumerate(lists):
        if not isinstance(values, list):
            raise InputError(f"the entry {nodes[place][:40] if nodes else place + 1!r} is no list; {LAYOUT}")
    entries = list(chain.from_iterable(lists))
    if not entries:
        raise InputError(f"it holds no features; {LAYOUT}")
    ids = None if nodes is None else np.array(nodes, dtype=object)

    kinds = set(map(type, entries))
    if kinds == {str}:
        words = {word: column for column, word in enumerate(sorted(set(entries)))}
        return _ones(lists, [words[word] for word in entries]), ids
    if not kinds <= {int, float, bool}:
        raise InputError("its lists must hold only numbers, or only words, and no null")
    may_name_columns = kinds == {int} and min(entries) >= 0
    if len(set(map(len, lists))) > 1:
        if not may_name_columns:
            raise InputError("its lists differ in length, so they must hold the numbers of features: 0, 1, 2, ...")
        return _ones(lists, entries), ids

    # Lists of one length may be the rows of a matrix. Nobody lists a feature twice, but values repeat.
    if may_name_columns and all(len(set(values)) == len(values) for values in lists):
        note = (
            f"The lists in {source.name} were read as the features that each node has, though all are equally long. "
            "If they hold values, write those as 3.0, or give a matrix."
        )
        source.note("lists_read_as_features", note)
        return _ones(lists, entries), ids
    if may_name_columns:
        note = f"The lists in {source.name} are equally long and repeat their numbers, so they were read as values."
        source.note("lists_read_as_values", note)
    try:
        return np.array(lists, dtype=np.float64), ids
    except OverflowError:
        raise InputError("it holds a number that is too large") from None
