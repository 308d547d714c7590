"""Node features from a table, a matrix or JSON lists, put in the order of the nodes."""

from collections import Counter
from pathlib import Path

import numpy as np

from ..core import storage
from ..core.arrays import as_features
from ..core.errors import InputError
from ..core.notes import listed
from .feature_columns import Features, id_columns, usable_columns
from .feature_lists import holds_lists, read_lists
from .matrix_files import holds_arrays, read_matrix
from .node_ids import ABSENT, Key, Nodes, as_key
from .table_columns import ID_NAMES, plain, titles_of
from .table_files import open_table
from .text_file import COMMENT_MARKS, Place, TextFile, cells_of
from .text_table import Table, is_number

BY_ID_NUMBER = "has no ids, so its row i, from 0, was given to the node whose id is i"


def first_full_row(file: TextFile) -> Place:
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
    delimiter, number, cells = header or first_full_row(file)
    has_header = header is not None or _is_header(file, Place(delimiter, number, cells))
    titles = titles_of(cells) if has_header else [f"column {place + 1}" for place in range(len(cells))]
    file.drop_comments(lambda line: nodes.is_node(cells_of(line, delimiter)[0]))
    texts = {0, *id_columns(titles, nodes)}  # so that 007 stays 007
    numeric = [place for place in range(len(titles)) if place not in texts]
    return file.read(delimiter, number + 1 if has_header else number, titles, numeric)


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
                f"{name} {BY_ID_NUMBER}. If its rows are in the order of {nodes.table}, save the ids with them."
            )
        return numbers, f"{key}, as its row numbers"
    if count != key.count:
        raise InputError(f"it has {count:,} rows and no ids that match, but there are {key.count:,} nodes")
    if key.ids is not None or any(not other.counts_from(0) for other in nodes.others):
        nodes.notes.append(f"{name} has no ids that match, so its rows were taken in the order of {nodes.table}.")
    return in_order, "the order of the rows"


def _match_table(table: Table, nodes: Nodes, name: str) -> tuple[int | None, np.ndarray, str]:
    """The column that holds every node's id, each node's row, and how they were matched."""
    named = id_columns(table.header, nodes)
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


def _table_features(path: storage.PathLike, nodes: Nodes, labels: np.ndarray) -> Features:
    name = Path(path).name
    table = _read_table(path, nodes)
    id_column, order, how = _match_table(table, nodes, name)
    table.cells = table.cells.iloc[order]
    found = usable_columns(table, table.others([] if id_column is None else [id_column]), nodes, labels, name)
    if found is None:
        raise InputError("it has no column of numbers to use as a feature")
    return found._replace(reading=how)


def _matrix_features(path: storage.PathLike, nodes: Nodes) -> Features:
    if holds_lists(path):
        matrix, ids = read_lists(path, nodes.notes)
    else:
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
        is_table = not (holds_lists(path) or holds_arrays(path))
        found = _table_features(path, nodes, labels) if is_table else _matrix_features(path, nodes)
        matrix = as_features(found.matrix, nodes.key.count)
    return Features(matrix, f"{matrix.shape[1]:,} from {Path(path).name}, matched by {found.reading}", found.titles)
