"""Features as JSON, with a list for each node: the features that it has, or its values."""

import json
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..core import storage
from ..core.errors import InputError
from .in_memory import InMemory
from .table_files import read_text

LAYOUT = 'give a list for each node, as in {"a": [0, 7], "b": [3]}'


def holds_lists(path: storage.PathLike) -> bool:
    if isinstance(path, InMemory):
        return isinstance(path.value, Mapping)
    return Path(path).name.lower().endswith((".json", ".json.gz"))


def _ids_and_lists(path: storage.PathLike) -> tuple[list[str] | None, list[Any]]:
    """A JSON object has ids, and a JSON array has none."""
    if isinstance(path, InMemory):
        lists = [value.tolist() if hasattr(value, "tolist") else value for value in path.value.values()]
        return list(map(str, path.value)), lists
    text = read_text(path)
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


def read_lists(path: storage.PathLike, notes: list[str]) -> tuple[Any, np.ndarray | None]:
    """The matrix with a row for each list, and the ids if there are any. Call it inside `storage.naming`."""
    nodes, lists = _ids_and_lists(path)
    for place, values in enumerate(lists):
        if not isinstance(values, list):
            raise InputError(f"the entry {nodes[place][:40] if nodes else place + 1!r} is no list; {LAYOUT}")
    entries = list(chain.from_iterable(lists))
    if not entries:
        raise InputError(f"it holds no features; {LAYOUT}")
    ids = None if nodes is None else np.array(nodes, dtype=object)
    name = Path(path).name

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
        notes.append(
            f"The lists in {name} were read as the features that each node has, though all are equally long. "
            "If they hold values, write those as 3.0, or give a matrix."
        )
        return _ones(lists, entries), ids
    if may_name_columns:
        notes.append(f"The lists in {name} are equally long and repeat their numbers, so they were read as values.")
    try:
        return np.array(lists, dtype=np.float64), ids
    except OverflowError:
        raise InputError("it holds a number that is too large") from None
