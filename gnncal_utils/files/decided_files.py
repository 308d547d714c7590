"""The file of `gnncal decide`: the input's columns as they were, and the decisions after them."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from ..core import storage
from ..core.notes import listed
from .calibrated_files import kept_column
from .prediction_files import Loaded
from .prediction_table import prediction_columns
from .table_output import is_parquet, write_table


def set_texts(sets: np.ndarray, class_names: list[str]) -> np.ndarray:
    """Each set as a JSON list, which no class name can make ambiguous and no spreadsheet takes for a formula.

    >>> set_texts(np.array([[True, True], [False, False]]), ["cat", "dog"]).tolist()
    ['["cat", "dog"]', '[]']
    """
    _, first, which = np.unique(np.packbits(sets, axis=1), axis=0, return_index=True, return_inverse=True)
    names = np.array(class_names, dtype=object)
    texts = [json.dumps(names[members].tolist(), ensure_ascii=False) for members in sets[first]]
    return np.array(texts, dtype=object)[which.ravel()]


def write_decided(loaded: Loaded, decisions: dict[str, Any], path: storage.PathLike) -> list[str]:
    """`decisions` has one value a row under each title. Returns notes on what had to change."""
    name = Path(path).name
    layout = loaded.layout
    notes = []
    if layout is None:
        columns = prediction_columns(loaded.pred)
        if loaded.unused:
            notes.append(f"{name} does not hold {listed(loaded.unused)}.")
    else:
        places = layout.table.others([])
        columns = [(layout.table.header[place], kept_column(layout, place, is_parquet(path))) for place in places]
    taken = {title.lower() for title, _ in columns}
    for title, values in decisions.items():
        free = title
        while free in taken:
            free = f"new_{free}"
        if free != title:
            notes.append(f"{name} keeps the input's column {title!r} as it was. The new one is {free!r}.")
        columns.append((free, values))
    return [*notes, *write_table(columns, path)]
