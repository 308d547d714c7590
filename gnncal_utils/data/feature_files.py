"""Node features from a table or a matrix, put in the order of the predictions' rows."""

import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .. import storage
from ..arrays import UNLABELLED, as_features
from ..errors import InputError
from .matrix_files import holds_arrays, read_matrix
from .node_ids import ABSENT, Key, Nodes, as_key
from .table_columns import ID_NAMES, LABEL_NAMES, is_index, is_score, named_as_usual, plain, titles_of
from .table_files import open_table
from .table_split import mask_columns
from .text_file import COMMENT_MARKS, Place, TextFile, cells_of
from .text_table import TRUTHS, Table, is_number, listed

THOUSANDS = re.compile(r"[+-]?\d{1,3}([.,'\s]\d{3})+([.,]\d+)?")  # meant as a number, and refused as one
PLACEHOLDER = re.compile(r"(column )?\d+")  # a title that only counts the columns
ENOUGH_LABELS = 30  # with fewer, a feature may equal the labels by chance


class Features(NamedTuple):
    """An (N, F) matrix, how its rows were matched, and the titles of its columns if they are names."""

    matrix: Any
    reading: str
    titles: list[str] | None


def _first_full_row(file: TextFile) -> Place:
    """The first record that is as wide as most are. A comma comes late, since it may be a decimal mark."""
    for delimiter in "\t;|, ":
        records = [place for place in file.records(delimiter) if not place.cells[0].startswith(COMMENT_MARKS)]
        records = records or list(file.records(delimiter))
        records = [place for place in records if sum(map(bool, place.cells)) > 1] or records
        widths = Counter(len(place.cells) for place in reversed(records)).most_common(1)
        if widths and (widths[0][0] > 1 or delimiter == " "):
            return next(place for place in records if len(place.cells) == widths[0][0])
    raise InputError("no features were found; give one row a node")


def _is_header(file: TextFile, first: Place) -> bool:
    """A header has words above numbers, or pandas' 0, 1, 2, ..."""
    below = next((place.cells for place in file.records(first.delimiter) if place.number > first.number), [])
    if any(is_number(value) and not is_number(title) for title, value in zip(first.cells, below, strict=False)):
        return True
    counting = [str(place) for place in range(len(first.cells))]
    return first.cells == counting or (not is_number(first.cells[0]) and first.cells[1:] == counting[:-1] != ["0"])


def _read_table(path: storage.PathLike, nodes: Nodes) -> Table:
    def names_ids(cells: list[str]) -> bool:
        titles = [cell for cell in cells if cell]
        numbers = [cell for cell in cells if is_number(cell)]
        if numbers != [str(place) for place in range(len(numbers))]:
            return False
        return len(titles) > 1 and any(plain(cell) in ID_NAMES or cell == nodes.key.title for cell in titles[:3])

    file, header = open_table(path, names_ids, nodes.notes)
    if isinstance(file, Table):
        return file
    delimiter, number, cells = header or _first_full_row(file)
    has_header = header is not None or _is_header(file, Place(delimiter, number, cells))
    titles = titles_of(cells) if has_header else [f"column {place + 1}" for place in range(len(cells))]
    file.drop_comments(lambda line: nodes.is_node(cells_of(line, delimiter)[0]))
    texts = {0, *_id_columns(titles, nodes)}  # so that 007 stays 007
    numeric = [place for place in range(len(titles)) if place not in texts]
    return file.read(delimiter, number + 1 if has_header else number, titles, numeric)


def _id_columns(titles: list[str], nodes: Nodes) -> list[int]:
    same = [place for place, title in enumerate(titles) if title and title == nodes.key.title]
    return list(dict.fromkeys(same + named_as_usual(titles, ID_NAMES)))


def _by_id(ids: np.ndarray, key: Key) -> np.ndarray:
    """For each node, the place of its id among `ids`, which may hold other nodes too."""
    rows = key.rows(ids)
    known = np.flatnonzero(rows != ABSENT)
    counts = np.bincount(rows[known], minlength=key.count)
    if (counts != 1).any():
        row = int((counts != 1).argmax())
        node = str(row) if key.ids is None else key.ids[row]
        raise InputError(f"the node {node[:40]!r} has {counts[row] or 'no'} rows of features; each node needs one")
    return known[np.argsort(rows[known])]


def _by_place(count: int, nodes: Nodes, name: str) -> tuple[np.ndarray, str]:
    """The same for `count` rows without ids. Where the ids are row numbers of the matrix, they are followed."""
    key = nodes.key
    in_order = np.arange(key.count)
    numbers = in_order if key.ids is None else Key(count).rows(key.ids)
    if key.ids is not None and (numbers != ABSENT).all() and len(set(numbers)) == key.count:
        if not np.array_equal(numbers, in_order):
            nodes.notes.append(
                f"{name} has no ids, so its row i, from 0, was given to the node whose id is i. "
                "If its rows are in the order of the predictions, save the ids with them."
            )
        return numbers, f"{key}, as its row numbers"
    if count != key.count:
        raise InputError(f"it has {count:,} rows and no ids that match, but there are {key.count:,} nodes")
    if key.ids is not None or any(not other.counts_from(0) for other in nodes.others):
        nodes.notes.append(f"{name} has no ids that match, so its rows were taken in the order of the predictions.")
    return in_order, "the order of the rows"


def _match_table(table: Table, nodes: Nodes, name: str) -> tuple[int | None, np.ndarray, str]:
    """The column that holds every node's id, each node's row, and how they were matched."""
    named = _id_columns(table.header, nodes)
    head = table.head()
    rest = [place for place in table.others(named) if not (head.values(place) % 1 > 0).any()]  # ids are no fractions
    distinct = {place: table.texts(place) for place in named + rest if as_key("", head.texts(place))}
    # A column that only counts the rows says nothing, unless its title says that it holds ids.
    counting = [place for place in rest if place in distinct and Key(0, ids=distinct[place]).counts_from(0)]
    candidates = {place: ids for place, ids in distinct.items() if place not in counting}

    def covering(key: Key) -> list[int]:
        return [place for place, ids in candidates.items() if len(set(key.rows(ids)) - {ABSENT}) == key.count]

    key = nodes.key
    if candidates and (key.ids is None or not covering(key)):
        key = nodes.choose(next(iter(candidates.values())), "features")
    places = covering(key)
    if len(places) > 1 and places[0] not in named:
        raise InputError(f"any of {listed(map(table.title, places))} may hold the node ids; name that column node")
    if places:
        return places[0], _by_id(candidates[places[0]], key), f"its column {table.title(places[0])!r} against {key}"
    for place in named or [place for place in rest[:1] if place not in counting]:
        ids = table.texts(place)
        # A column of ids that lacks some nodes must not pass for a feature.
        if named or (key.ids is not None and len(set(key.rows(ids))) > max(10, 0.9 * key.count)):
            _by_id(ids, key)
    return None, *_by_place(len(table.cells), nodes, name)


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


def _is_labels(values: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the values are the labels, under any numbering."""
    known = labels != UNLABELLED
    classes, firsts, codes = np.unique(labels[known], return_index=True, return_inverse=True)
    values = values[known]
    distinct = len(set(values[firsts])) == len(classes) > 1
    return known.sum() >= ENOUGH_LABELS and distinct and np.array_equal(values, values[firsts][codes])


def _table_features(path: storage.PathLike, nodes: Nodes, labels: np.ndarray) -> Features:
    name = Path(path).name
    table = _read_table(path, nodes)
    id_column, order, how = _match_table(table, nodes, name)
    table.cells = table.cells.iloc[order]
    # Labels among the features would let a calibrator see the answers.
    barred = {*named_as_usual(table.header, LABEL_NAMES[:2]), *_id_columns(table.header, nodes)}
    barred |= {place for family in mask_columns(table.header) for place in family}
    barred |= {place for place, title in enumerate(table.header) if is_score(title) or is_index(title)}
    columns = []
    titles = []
    unused = []
    for place in table.others([] if id_column is None else [id_column]):
        values = None if place in barred else _column(table, place)
        if values is None or _is_labels(values, labels):
            unused.append(table.title(place))
        else:
            columns.append(values.astype(np.float32))
            titles.append(table.title(place))
    if not columns:
        raise InputError("it has no column of numbers to use as a feature")
    if unused:
        nodes.notes.append(
            f"In {name}, these columns are empty or hold words, ids or answers, and are no features: {listed(unused)}."
        )
    named = len(set(titles)) == len(titles) and not all(PLACEHOLDER.fullmatch(title) for title in titles)
    return Features(np.column_stack(columns), how, titles if named else None)


def _matrix_features(path: storage.PathLike, nodes: Nodes) -> Features:
    matrix, ids = read_matrix(path, ("features", "x", "attr", "node_features", "feat", "X"))
    if matrix.ndim not in (1, 2) or (ids is not None and len(ids) != matrix.shape[0]):
        raise InputError(f"the features have shape {matrix.shape}; expected one row for each node or id")
    if ids is None:
        order, how = _by_place(matrix.shape[0], nodes, Path(path).name)
        return Features(matrix[order], how, None)
    key = nodes.choose(ids, "features")
    return Features(matrix[_by_id(ids, key)], f"its ids against {key}", None)


def read_features(path: storage.PathLike, nodes: Nodes, labels: np.ndarray) -> Features:
    """The features in the order of the `nodes`. A column of a table that repeats the `labels` is left out."""
    with storage.naming(path):
        found = _matrix_features(path, nodes) if holds_arrays(path) else _table_features(path, nodes, labels)
        matrix = as_features(found.matrix, nodes.key.count)
    return Features(matrix, f"{matrix.shape[1]:,} from {Path(path).name}, matched by {found.reading}", found.titles)
