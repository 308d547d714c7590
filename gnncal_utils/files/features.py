"""Node features from a table, a matrix or JSON lists, put in the order of the nodes."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..core import storage
from ..core.arrays import UNLABELLED, as_features
from ..core.errors import InputError
from ..core.notes import listed
from .cells import TRUTHS, is_number
from .columns import ID_NAMES, LABEL_NAMES, is_index, is_score, named_as_usual, plain, speaks_of_ids
from .ids import ABSENT, Key, NodeIds, as_key, may_hold_ids
from .matrices import holds_arrays, holds_lists, read_lists, read_matrix
from .sources import Source
from .splits import mask_columns
from .tables import Table, TableKind, is_numbering, read_table

LIKE_NUMBER = re.compile(r"[+-]?\d{1,3}([.,'\s]\d{2,3})*[.,'\s]\d{3}([.,]\d+)?")  # meant as one, however it is grouped
PLACEHOLDER = re.compile(r"(Unnamed: )?\d+")  # a title that only counts the columns
ENOUGH_LABELS = 30  # with fewer, a feature may equal the labels by chance


class Features(NamedTuple):
    """An (N, F) matrix, how it was read, and the titles of its columns if they are names."""

    matrix: Any
    reading: str
    titles: list[str] | None = None


class Labels(NamedTuple):
    """The nodes' classes and the title of their column. Among the features they would give the answers away.

    For several tasks, `classes` has a column each.
    """

    classes: np.ndarray
    title: str = "label"


def _id_columns(titles: list[str], nodes: NodeIds) -> list[int]:
    same = [place for place, title in enumerate(titles) if title and title == nodes.key.title]
    return list(dict.fromkeys(same + named_as_usual(titles, ID_NAMES)))


def _feature_values(table: Table, place: int) -> np.ndarray | None:
    """The column as numbers, of shape (N, 1), or (N, D) if it holds lists. None if it holds words or nothing."""
    if table.is_empty(place):
        return None
    if (vectors := table.vectors(place)) is not None:
        return vectors
    if not table.holds_numbers(place) and np.isnan(table.sample.values(place)).any():
        texts = pd.Series([text.strip().lower() for text in table.texts(place)], dtype=object)
        if texts.isin(TRUTHS).all():
            return texts.map(TRUTHS).to_numpy(np.float64)[:, None]
        written = texts[texts != ""][:1000]
        numbers = sum(is_number(text) or bool(LIKE_NUMBER.fullmatch(text)) for text in written)
        if not numbers or numbers < len(written) / 4:
            return None
    return table.numbers(place)[:, None]


def _first_of_class(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labelled rows, and for each the first row of its class."""
    known = np.flatnonzero(labels != UNLABELLED)
    _, firsts, codes = np.unique(labels[known], return_index=True, return_inverse=True)
    return known, known[firsts[codes]]


def _follows_labels(values: np.ndarray, known: np.ndarray, firsts: np.ndarray) -> bool:
    """Whether the values are the labels under any numbering, or mark some of the classes, as one-hot columns do."""
    by_class = len(known) >= ENOUGH_LABELS and np.array_equal(values[known], values[firsts])
    return by_class and bool((values[known] != values[known[0]]).any())


def _joined(table: Table, blocks: dict[int, np.ndarray]) -> Features:
    """The columns side by side. Those of a list are named as in `x[0]`."""
    columns = [table.titles[place] for place in blocks]
    titles = []
    for title, block in zip(columns, blocks.values(), strict=True):
        titles += [title] if block.shape[1] == 1 else [f"{title}[{entry}]" for entry in range(block.shape[1])]
    named = len(set(titles)) == len(titles) and not all(map(PLACEHOLDER.fullmatch, titles))
    matrix = np.concatenate(list(blocks.values()), axis=1, dtype=np.float32)
    return Features(matrix, f"{len(titles):,} from the columns {listed(columns)}", titles if named else None)


def named_columns(table: Table, places: list[int]) -> Features:
    """The columns that the user named, which must all hold numbers."""
    blocks = {}
    for place in places:
        values = _feature_values(table, place)
        blocks[place] = table.numbers(place)[:, None] if values is None else values
    return _joined(table, blocks)


def usable_columns(table: Table, used: Collection[int], nodes: NodeIds, labels: Labels) -> Features | None:
    """The columns that are not `used` and can be features, if any can. A note lists the others."""
    answers = {*LABEL_NAMES[:2], plain(labels.title)}
    masks = {place for family in mask_columns(table.header) for place in family}
    barred = masks | set(_id_columns(table.header, nodes))

    def is_barred(place: int) -> bool:
        title = table.header[place]
        is_id = (table.has_header and is_index(title)) or (speaks_of_ids(title) and as_key(table, place) is not None)
        return place in barred or is_id or is_score(title) or plain(title) in answers

    tasks = [_first_of_class(classes) for classes in np.atleast_2d(labels.classes.T)]
    blocks = {}
    unused = []
    for place in table.others(used):
        values = None if is_barred(place) else _feature_values(table, place)
        if values is None or any(_follows_labels(values, *task) for task in tasks):
            unused.append(table.titles[place])
        else:
            blocks[place] = values.astype(np.float32)
    if unused:
        held = "are empty, or hold words, ids, answers or lists of unequal length"
        note = f"In {table.source.name}, these columns {held}, and are no features: {listed(unused)}."
        table.source.note("columns_not_features", note)
    return _joined(table, blocks) if blocks else None


@dataclass
class FeatureTable(TableKind):
    nodes: NodeIds

    def is_header(self, cells: list[str]) -> bool:
        """A title of ids stands among the first, and any numbers only count the columns."""
        titles = list(filter(None, cells))
        names_ids = any(plain(title) in ID_NAMES or title == self.nodes.key.title for title in titles[:3])
        return len(titles) > 1 and names_ids and is_numbering(filter(is_number, cells))

    def is_node(self, text: str) -> bool:
        return self.nodes.is_node(text)


def _by_id(ids: np.ndarray, key: Key) -> np.ndarray:
    """For each node, the position of its id among `ids`, which may hold other nodes too."""
    rows = key.rows(ids)
    known = np.flatnonzero(rows != ABSENT)
    counts = np.bincount(rows[known], minlength=key.count)
    if (counts != 1).any():
        row = int((counts != 1).argmax())
        node = str(row) if key.ids is None else key.ids[row]
        raise InputError(f"the node {node[:40]!r} has {counts[row] or 'no'} rows of features; each node needs one")
    return known[np.argsort(rows[known])]


def _by_position(count: int, nodes: NodeIds, source: Source) -> tuple[np.ndarray, str]:
    """The same for `count` rows without ids. Where the nodes' ids are row numbers of those, they are followed."""
    key = nodes.key
    in_order = np.arange(key.count)
    numbers = in_order if key.ids is None else Key(count).rows(key.ids)
    if key.ids is not None and (numbers != ABSENT).all() and len(set(numbers)) == key.count:
        if not np.array_equal(numbers, in_order):
            note = (
                f"{source.name} has no ids, so its row i, from 0, was given to the node whose id is i. "
                f"If its rows are in the order of {nodes.source.name}, save the ids with them."
            )
            source.note("features_by_id_number", note)
        return numbers, f"{key}, as its row numbers"
    if count != key.count:
        raise InputError(f"it has {count:,} rows and no ids that match, but there are {key.count:,} nodes")
    if key.ids is not None or nodes.has_other_order():
        note = f"{source.name} has no ids that match, so its rows were taken in the order of {nodes.source.name}."
        source.note("features_by_row_order", note)
    return in_order, "the order of the rows"


def _match_table(table: Table, nodes: NodeIds) -> tuple[list[int], np.ndarray, str]:
    """The column that holds every node's id, if one does; each node's row; and how they were matched."""
    titled = _id_columns(table.header, nodes)
    untitled = [place for place in table.others(titled) if may_hold_ids(table, place)]
    distinct = {place: table.texts(place) for place in titled + untitled if as_key(table.sample, place)}
    # A column that only counts the rows says nothing, unless its title says that it holds ids.
    counting = {place for place in untitled if place in distinct and Key(0, ids=distinct[place]).counts_from(0)}
    candidates = {place: ids for place, ids in distinct.items() if place not in counting}

    def covering(key: Key) -> list[int]:
        return [place for place, ids in candidates.items() if len(set(key.rows(ids)) - {ABSENT}) == key.count]

    key = nodes.key
    if candidates and (key.ids is None or not covering(key)):
        key = nodes.choose(next(iter(candidates.values())), "features")
    places = covering(key)
    if len(places) > 1 and places[0] not in titled:
        raise InputError(f"any of {table.listed(places)} may hold the node ids; name that column node")
    if places:
        return places[:1], _by_id(candidates[places[0]], key), f"its column {table.titles[places[0]]!r} against {key}"

    # A column of ids that lacks some nodes must not pass for a feature, so it is matched, and the gap is an error.
    for place in titled or set(untitled[:1]) - counting:
        ids = table.texts(place)
        if titled or (key.ids is not None and len(set(key.rows(ids))) > max(10, 0.9 * key.count)):
            _by_id(ids, key)
    return [], *_by_position(len(table), nodes, table.source)


def _table_features(source: Source, nodes: NodeIds, labels: Labels) -> Features:
    table = read_table(source, FeatureTable(nodes))
    id_column, order, how = _match_table(table, nodes)
    found = usable_columns(table.take(order), id_column, nodes, labels)
    if found is None:
        raise InputError("it has no column of numbers to use as a feature")
    return Features(found.matrix, how, found.titles)


def _matrix_features(source: Source, nodes: NodeIds) -> Features:
    if holds_lists(source):
        matrix, ids = read_lists(source)
    else:
        matrix, ids = read_matrix(source, ("features", "x", "attr", "node_features", "feat", "X"))
    if matrix.ndim not in (1, 2) or (ids is not None and len(ids) != matrix.shape[0]):
        raise InputError(f"the features have shape {matrix.shape}; expected one row for each node or id")
    if ids is None:
        order, how = _by_position(matrix.shape[0], nodes, source)
        return Features(matrix[order], how)
    key = nodes.choose(ids, "features")
    return Features(matrix[_by_id(ids, key)], f"its ids against {key}")


def read_features(source: Source, nodes: NodeIds, labels: Labels) -> Features:
    """The features in the order of the `nodes`. A column of a table that repeats the `labels` is left out."""
    with storage.naming(str(source)):
        is_matrix = holds_lists(source) or holds_arrays(source)
        found = _matrix_features(source, nodes) if is_matrix else _table_features(source, nodes, labels)
        matrix = as_features(found.matrix, nodes.key.count)
    return Features(matrix, f"{matrix.shape[1]:,} from {source.name}, matched by {found.reading}", found.titles)
