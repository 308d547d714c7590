"""A user's graph, from a node table, an edge list and features."""

import os
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from torch_geometric.data import Data

from ..core import storage
from ..core.arrays import UNLABELLED, dense_features
from ..core.errors import InputError
from ..core.graph import adjacency, degrees, edge_list
from ..core.notes import listed, option, warn, warn_and_keep
from ..core.split import ALL_PARTS
from .cells import is_number
from .columns import ID_NAMES, LABEL_NAMES, NONE, find_title, plain, speaks_of_ids
from .edges import read_edges
from .features import Features, Labels, named_columns, read_features, usable_columns
from .graph_features import NO_FEATURES, leak_remark, stand_in_features
from .ids import NodeIds
from .labels import FEW_CLASSES, find_labels, read_classes
from .sources import Source
from .splits import find_split, parts_text
from .tables import Table, TableKind, is_numbering, read_table

UNEQUAL_SCALES = 100  # between the largest values of two columns
SUMMARY = re.compile(r"(grand |sub-?)?(totals?|totale|sum|summe|gesamt|mean|average)\W*", re.IGNORECASE)


@dataclass
class NodeTable(TableKind):
    named: list[str]  # the titles that the user gave

    def is_header(self, cells: list[str]) -> bool:
        known = {*map(plain, self.named), *ID_NAMES, *LABEL_NAMES} - {""}
        return sum(map(bool, cells)) > 1 and any(plain(cell) in known for cell in cells)

    def is_row(self, cells: list[str], header: list[str]) -> bool:
        return len(cells) == len(header)


def _header_is_a_node(table: Table) -> bool:
    """Whether the titles are like the cells below them: numbers above numbers, and a class above its own column."""
    columns = [{text.strip() for text in table.sample.texts(place)} - {""} for place in range(len(table.header))]
    filled = [(place, title) for place, title in enumerate(table.header) if columns[place]]
    if any(is_number(title) != any(map(is_number, columns[place])) for place, title in filled):
        return False
    ids = pd.Index(table.texts(0), dtype=object)
    if is_numbering(table.header):  # pandas' titles, unless the node 0 is missing below them
        return len(table.header) <= 3 and not (ids.is_unique and "0" in ids)
    recurs = any(title in table.texts(place) for place, title in filled if not is_number(title))
    return not speaks_of_ids(table.header[0]) and (recurs or is_number(table.header[0]))


def _node_table(source: Source, named: list[str]) -> Table:
    table = read_table(source, NodeTable(named))
    if not len(table):
        raise InputError("there are no rows below the header")
    if not table.has_header or (not table.typed and _header_is_a_node(table)):
        raise InputError("the header is missing; add a first row that names the columns, such as id and label")
    if len(table.header) == 1 and (gaps := np.diff(table.row_numbers) > 1).any():
        row = table.row_numbers[gaps.argmax()] + 1
        note = f"Row {row} of {source.name} is empty and was passed over. If it is an unlabelled node, write NA there."
        source.warn("empty_row_skipped", note)
    return table


def _classes_text(labels: Labels, names: list[str]) -> str:
    """The classes with their sizes, which show a misspelt one."""
    sizes = np.bincount(labels.classes[labels.classes != UNLABELLED])
    shown = [f"{name[:40]!r} ({size:,})" for name, size in zip(names[:FEW_CLASSES], sizes, strict=False)]
    rest = f" and {len(names) - len(shown):,} more" if len(names) > len(shown) else ""
    return f"{sizes.sum():,} from {labels.title!r}: {', '.join(shown)}{rest}"


def _edges(source: Source, nodes: NodeIds) -> tuple[sp.csr_array, str]:
    """The adjacency matrix, and how it was read."""
    try:
        pairs, reading = read_edges(source, nodes)
    except InputError:
        if nodes.fault is None or nodes.key.ids is not None:
            raise
    # Row numbers must not stand in for ids that are merely faulty. Only a column that the edges match may.
    if nodes.fault and nodes.key.ids is None:
        raise InputError(f"{nodes.source}: {nodes.fault}")
    matrix = adjacency(torch.from_numpy(pairs), nodes.key.count)
    alone = int((degrees(matrix) == 0).sum())
    return matrix, f"{reading}; {matrix.nnz // 2:,} distinct, and {alone:,} nodes without any"


def _last_row_adds_up(table: Table) -> bool:
    """Whether the last row holds the sum of a column above it, and is beyond chance in that."""
    for place in range(min(len(table.header), 100)):
        *above, last = table.values(place)
        if np.count_nonzero(above) > 5 and abs(last) > np.abs(above).max() and np.isclose(last, sum(above)):
            return True
    return False


def _check_summary_rows(table: Table, matrix: sp.csr_array, labels: np.ndarray) -> None:
    """A spreadsheet's Total is no node. It has no edges, and it is called so or adds up the rows above it."""
    last = len(table) - 1
    lonely = np.flatnonzero(degrees(matrix) == 0)
    first_columns = [table.texts(place)[lonely] for place in range(min(len(table.header), 3))]
    first_cells = [next(filter(None, cells), "") for cells in zip(*first_columns, strict=True)]
    suspects = [int(row) for row, cell in zip(lonely, first_cells, strict=True) if SUMMARY.fullmatch(cell.strip())]
    if last in lonely and last not in suspects and _last_row_adds_up(table):
        suspects.append(last)
    if not suspects:
        return
    # A company may be called Total, but it would share its class with other nodes.
    if last in suspects and (labels[last] == UNLABELLED or (labels == labels[last]).sum() == 1):
        raise table.fault(last, "it is a total or a mean of the rows above, and no node; delete that row")
    row = f"Row {table.row_numbers[suspects[0]]} of {table.source.name}"
    note = f"{row} looks like a total, but was read as a node. If it is none, delete it."
    table.source.warn("summary_row", note)


def _column_names(features: Any, table: Table) -> list[str]:
    """The columns of the node table that `features` names, if that is what it does."""
    if isinstance(features, str):
        return [features] if features in table.titles and not os.path.exists(features) else []
    if isinstance(features, list | tuple | pd.Index) and all(isinstance(name, str) for name in features):
        return list(features)
    return []


def _features(features: Any, table: Table, used: set[int], nodes: NodeIds, labels: Labels) -> Features | None:
    """The features that the user gave, or else those among the node table's columns that are not `used`."""
    source = table.source
    if features is None:
        try:
            return usable_columns(table, used, nodes, labels)
        except InputError as error:
            name_others = f"or name the features' columns with {option('features', flag='column')}"
            raise InputError(f"{source}: {error}; correct it, {name_others}") from None
    if names := _column_names(features, table):
        if [name.lower() for name in names] == [NONE] and NONE not in map(plain, table.titles):
            return None
        with storage.naming(str(source)):
            places = [find_title(table.titles, name, "features", "column") for name in names]
            if any(table.titles[place] == labels.title for place in places):
                raise InputError("the labels cannot be a feature too; leave their column out")
            return named_columns(table, places)

    found = None
    if not (isinstance(features, str) and features == NONE):
        found = read_features(source.beside(features, "features"), nodes, labels)
    taken = {nodes.key.title, *((found and found.titles) or [])}
    source.note_unused([table.titles[place] for place in table.others(used) if table.titles[place] not in taken])
    for note in source.notes:
        if note.code == "features_by_id_number":  # the other order is as likely, and would change every node
            warn(note)
    return found


def _finished(found: Features, labels: np.ndarray, standardize: bool, source: Source) -> np.ndarray:
    """The dense features, once it has been said what is wrong with them."""
    x = dense_features(found.matrix, len(labels), source.notes).numpy()
    if remark := leak_remark(x, labels, source.notes, found.titles):
        warn_and_keep(remark, source.notes)
    sizes = np.abs(x).max(0)
    if standardize:
        spread = x.std(0, np.float64)
        return ((x - x.mean(0, np.float64)) / np.where(spread > 0, spread, 1)).astype(np.float32)
    if found.titles and sizes.any() and sizes.max() > UNEQUAL_SCALES * sizes[sizes > 0].min():
        largest = found.titles[int(sizes.argmax())]
        note = f"The feature {largest!r} is far larger than others, and will drown them; {option('standardize')} helps."
        source.note("unequal_feature_scales", note)
    return x


def read_graph(
    nodes: Any,
    edges: Any,
    features: Any = None,
    id: str | None = None,
    label: str | None = None,
    *,
    split: str | None = None,
    standardize: bool = False,
    encoding: str | None = None,
    decimal: str | None = None,
) -> Data:
    """Read your own graph. docs/guide/your-graph.md has the layouts.

    A table is the name of a file (CSV, Parquet or `.xlsx`) or a pandas `DataFrame`.

    Args:
        nodes: a table with one row a node, labelled or not.
        edges: a table or an array of edges, which name nodes by id or else by row number. Direction is ignored.
        features: a table, a matrix (also `.npy` or `.npz`, dense or sparse), JSON or a dict with a list for each
            node, or a list of the names of columns in `nodes`. By default they are the columns of numbers in `nodes`
            that hold no ids, labels or split. If there are none, or with "none", numbers made from the edges stand in.
        id: the column of ids, or "none" for row numbers. By default it is the one that the edges match.
        label: the column of classes, or "none". By default it is found by a usual name, such as `label` or `class`.
        split: the column that says train, val or test, or "none". By default it is found if there is one.
        standardize: give each feature the mean 0 and the standard deviation 1.
        encoding: of the text files, such as "cp1251". By default they are Unicode, or else Windows-1252 with a warning.
        decimal: "." or ",". It is needed only for a cell such as 1,234, where no other cell shows the decimal mark.

    Returns:
        A PyG `Data` in the order of the node table, as `load_graph` gives one. It also has `node_ids` and
        `class_names`, a `reading` that says what was read, and `notes` on what was guessed or ignored.

    Warns:
        CalibrationWarning: where the reading is in doubt, if a feature gives the labels away, or if there are none.

    >>> import pandas as pd
    >>> people = pd.DataFrame({"id": ["ann", "bo", "cy"], "age": [31, 45, 27], "plan": ["pro", "free", None]})
    >>> links = pd.DataFrame({"source": ["ann", "cy"], "target": ["bo", "bo"]})
    >>> graph = gu.read_graph(people, links, label="plan")
    >>> graph.y.tolist(), graph.class_names, graph.x.shape
    ([1, 0, -1], ['free', 'pro'], torch.Size([3, 1]))
    """
    source = Source(nodes, "nodes", encoding, decimal)
    id, label, split = (None if name is None else str(name) for name in (id, label, split))
    named = [name for name in (id, label, split) if name is not None]
    attributes: dict[str, Any] = {}

    with storage.naming(str(source)):
        table = _node_table(source, named)
        used = {place for place, title in enumerate(table.titles) if title in named}
        labels = Labels(np.full(len(table), UNLABELLED), title="")
        reading = {"nodes": f"{len(table):,} from {source.name}", "labels": "none"}
        place = find_labels(table, label, used)
        if place is None and label is None:
            titles = listed((table.titles[place] for place in table.others(used)), 20)
            raise InputError(f"say which column holds the classes with {option('label')}; the header offers {titles}")
        if place is not None:
            classes, attributes["class_names"] = read_classes(table.texts(place), table.titles[place], source)
            labels = Labels(classes, table.titles[place])
            reading["labels"] = _classes_text(labels, attributes["class_names"])
            used.add(place)
        reading["parts"] = "no split, so a seeded one will stand in"
        if parts := find_split(table, split, used):
            masks = {f"{part}_mask": getattr(parts.split(), part) for part in ALL_PARTS}
            attributes |= {name: mask for name, mask in masks.items() if mask.any()}
            reading["parts"] = parts_text(parts.split(), parts.titles)
            used.update(parts.columns)
        ids = NodeIds.of(table, id, frozenset(used))
    ids.is_likely = speaks_of_ids
    matrix, reading["edges"] = _edges(source.beside(edges, "edges"), ids)
    with storage.naming(str(source)):
        _check_summary_rows(table, matrix, labels.classes)
    used.update(place for place, title in enumerate(table.titles) if title == ids.key.title)

    found = _features(features, table, used, ids, labels)
    if found is None:
        x = stand_in_features(matrix)
        reading["features"] = f"none, so {x.shape[1]} numbers made from the edges stand in"
        warn_and_keep(NO_FEATURES, source.notes)
    else:
        x = torch.from_numpy(_finished(found, labels.classes, standardize, source))
        reading["features"] = found.reading + ("; standardized" if standardize else "")

    if ids.key.ids is not None:
        attributes["node_ids"] = pd.Index(ids.key.ids, dtype=object)
    name = (source.is_file and source.name.split(".")[0]) or "graph"
    attributes |= {"name": name, "reading": reading, "notes": list(dict.fromkeys(source.notes))}
    return Data(x, edge_list(matrix), y=torch.from_numpy(labels.classes), **attributes)
