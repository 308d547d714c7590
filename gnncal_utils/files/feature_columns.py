"""Which columns of a table are features."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..core.arrays import UNLABELLED
from ..core.notes import listed
from .node_ids import Nodes, as_key
from .table_columns import ID_NAMES, LABEL_NAMES, is_index, is_score, named_as_usual, plain, speaks_of_ids
from .table_split import mask_columns
from .text_table import TRUTHS, Table, is_number

THOUSANDS = re.compile(r"[+-]?\d{1,3}([.,'\s]\d{3})+([.,]\d+)?")  # meant as a number, and refused as one
PLACEHOLDER = re.compile(r"(column )?\d+")  # a title that only counts the columns
ENOUGH_LABELS = 30  # with fewer, a feature may equal the labels by chance


class Features(NamedTuple):
    """An (N, F) matrix, how its rows were matched, and the titles of its columns if they are names."""

    matrix: Any
    reading: str
    titles: list[str] | None


def id_columns(titles: list[str], nodes: Nodes) -> list[int]:
    same = [place for place, title in enumerate(titles) if title and title == nodes.key.title]
    return list(dict.fromkeys(same + named_as_usual(titles, ID_NAMES)))


def _column(table: Table, place: int) -> np.ndarray | None:
    """The column as numbers, or None for a column of words or an empty one."""
    if table.cells[place].isna().all():
        return None
    if table.cells[place].dtype.kind not in "iuf":
        texts = pd.Series([str(cell).strip().lower() for cell in table.cells[place].tolist()], dtype=object)
        if texts.isin(TRUTHS).all():
            return texts.map(TRUTHS).to_numpy(np.float64)
        if sum(is_number(text) or bool(THOUSANDS.fullmatch(text)) for text in texts[:1000]) < len(texts[:1000]) / 4:
            return None
    return table.numbers(place)


def _follows_labels(values: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the values are the labels under any numbering, or mark some of the classes, as one-hot columns do."""
    known = labels != UNLABELLED
    _, firsts, codes = np.unique(labels[known], return_index=True, return_inverse=True)
    values = values[known]
    distinct = len(set(values[firsts])) > 1
    return known.sum() >= ENOUGH_LABELS and distinct and np.array_equal(values, values[firsts][codes])


def _features(columns: list[np.ndarray], titles: list[str], how: str) -> Features:
    named = len(set(titles)) == len(titles) and not all(PLACEHOLDER.fullmatch(title) for title in titles)
    return Features(np.column_stack(columns).astype(np.float32), how, titles if named else None)


def named_columns(table: Table, places: list[int]) -> Features:
    """The columns that the user named, which must all hold numbers."""
    columns = [_column(table, place) for place in places]
    numbers = [
        table.numbers(place) if values is None else values for place, values in zip(places, columns, strict=True)
    ]
    titles = [table.title(place) for place in places]
    return _features(numbers, titles, f"{len(titles):,} from the columns {listed(titles)}")


def usable_columns(table: Table, places: list[int], nodes: Nodes, labels: np.ndarray, name: str) -> Features | None:
    """Those of the columns that can be features, if any can. A note lists the others."""
    # Labels among the features would show a model or a calibrator the answers.
    answers = {*LABEL_NAMES[:2], *map(plain, nodes.answers)}
    barred = {*id_columns(table.header, nodes), *(place for family in mask_columns(table.header) for place in family)}
    for place, title in enumerate(table.header):
        if (
            plain(title) in answers
            or is_score(title)
            or is_index(title)
            or (speaks_of_ids(title) and as_key(title, table.texts(place)))
        ):
            barred.add(place)
    columns = []
    titles = []
    unused = []
    for place in places:
        values = None if place in barred else _column(table, place)
        if values is None or _follows_labels(values, labels):
            unused.append(table.title(place))
        else:
            columns.append(values.astype(np.float32))
            titles.append(table.title(place))
    if unused:
        nodes.notes.append(
            f"In {name}, these columns are empty or hold words, ids or answers, and are no features: {listed(unused)}."
        )
    return _features(columns, titles, f"{len(titles):,} from the columns {listed(titles)}") if columns else None
