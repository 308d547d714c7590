"""A user's graph, from a node table, an edge list and features."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from torch_geometric.data import Data

from ..core import storage
from ..core.arrays import UNLABELLED
from ..core.errors import InputError
from ..core.graph import adjacency, edge_list
from ..core.notes import CalibrationWarning, listed
from ..core.split import ALL_PARTS
from .edge_table import read_edges
from .feature_columns import Features, named_columns, usable_columns
from .feature_files import BY_ID_NUMBER, read_features
from .graph_features import NO_FEATURES, dense_features, leak_remark, stand_in_features
from .in_memory import InMemory
from .node_ids import Nodes
from .node_table import classes_text, find_nodes, label_column, open_nodes, read_classes, titles
from .table_columns import NONE, named_by_user
from .table_split import find_split, parts_text
from .text_table import Table

UNEQUAL_SCALES = 100  # between the largest values of two columns


def _source(name: str, value: Any) -> storage.PathLike:
    return value if isinstance(value, str | os.PathLike) else InMemory(name, value)


def _column_names(features: Any, table: Table) -> list[str]:
    """The columns of the node table that `features` names, if that is what it does."""
    if isinstance(features, str):
        return [features] if features in titles(table) and not os.path.exists(features) else []
    if isinstance(features, list | tuple | pd.Index) and all(isinstance(name, str) for name in features):
        return list(features)
    return []


def _features(
    features: Any, source: storage.PathLike, table: Table, free: list[int], nodes: Nodes, labels: np.ndarray
) -> Features | None:
    """The features that the user gave, or else those among the node table's `free` columns."""
    file = Path(source).name
    if features is None:
        try:
            return usable_columns(table, free, nodes, labels, file)
        except InputError as error:
            raise InputError(f"{source}: {error}; mend it, or name the features' columns with --column") from None
    if names := _column_names(features, table):
        with storage.naming(source):
            places = {named_by_user(titles(table), name, "--column"): name for name in names}
            chosen = [place for place in places if place is not None]
            if any(table.title(place) in nodes.answers for place in chosen):
                raise InputError("the labels cannot be a feature too; leave their column out")
            return named_columns(table, chosen) if chosen else None

    found = None
    if not (isinstance(features, str) and features == NONE):
        found = read_features(_source("features", features), nodes, labels)
    taken = {nodes.key.title, *((found and found.titles) or [])}
    if unused := [title for title in map(table.title, free) if title not in taken]:
        nodes.notes.append(f"In {file}, these columns were not used: {listed(unused)}.")
    for note in nodes.notes:
        if BY_ID_NUMBER in note:  # the other reading is as likely, and would give every node other features
            warnings.warn(note, CalibrationWarning, stacklevel=3)
    return found


def _finished(found: Features, labels: np.ndarray, standardize: bool, notes: list[str]) -> np.ndarray:
    """The dense features, once it has been said what is wrong with them."""
    x = dense_features(found.matrix, len(labels)).numpy()
    if remark := leak_remark(x, labels, notes, found.titles):
        notes.append(remark)
        warnings.warn(remark, CalibrationWarning, stacklevel=3)
    sizes = np.abs(x).max(0)
    if standardize:
        spread = x.std(0, np.float64)
        return ((x - x.mean(0, np.float64)) / np.where(spread > 0, spread, 1)).astype(np.float32)
    if found.titles and sizes.any() and sizes.max() > UNEQUAL_SCALES * sizes[sizes > 0].min():
        largest = found.titles[int(sizes.argmax())]
        notes.append(
            f"The feature {largest!r} is far larger than others, and will drown them; --standardize mends that."
        )
    return x


def _edges(source: storage.PathLike, nodes: Nodes, table: storage.PathLike) -> tuple[sp.csr_array, str]:
    """The adjacency matrix, and how it was read."""
    try:
        pairs, reading = read_edges(source, nodes)
    except InputError:
        if nodes.fault is None or nodes.key.ids is not None:
            raise
    if nodes.fault and nodes.key.ids is None:
        raise InputError(f"{table}: {nodes.fault}")
    matrix = adjacency(torch.from_numpy(pairs), nodes.key.count)
    alone = int((np.diff(matrix.indptr) == 0).sum())
    return matrix, f"{reading}; {matrix.nnz // 2:,} distinct, and {alone:,} nodes without any"


def read_graph(
    nodes: Any,
    edges: Any,
    features: Any = None,
    id: str | None = None,
    label: str | None = None,
    *,
    split: str | None = None,
    standardize: bool = False,
) -> Data:
    """Read your own graph. docs/your-graph.md has the layouts.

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

    Returns:
        A PyG `Data` in the order of the node table, as `load_graph` gives one. It also has `node_ids` and
        `class_names`, a `reading` that says what was read, and `notes` on what was guessed or ignored.

    Warns:
        CalibrationWarning: if a feature gives the labels away, if there are no features, or if the order of a
            matrix's rows is in doubt.

    >>> import pandas as pd
    >>> people = pd.DataFrame({"id": ["ann", "bo", "cy"], "age": [31, 45, 27], "plan": ["pro", "free", None]})
    >>> links = pd.DataFrame({"source": ["ann", "cy"], "target": ["bo", "bo"]})
    >>> graph = gu.read_graph(people, links, label="plan")
    >>> graph.y.tolist(), graph.class_names, graph.x.shape
    ([1, 0, -1], ['free', 'pro'], torch.Size([3, 1]))
    """
    source = _source("nodes", nodes)
    file = Path(source).name
    id, label, split = (None if name is None else str(name) for name in (id, label, split))
    named = [name for name in (id, label, split) if name is not None]
    notes: list[str] = []
    attributes: dict[str, Any] = {}

    with storage.naming(source):
        table = open_nodes(source, named, notes)
        count = len(table.cells)
        used = {place for place, title in enumerate(titles(table)) if title in named}
        labels = np.full(count, UNLABELLED)
        reading = {"nodes": f"{count:,} from {file}", "labels": "none"}
        if (label_place := label_column(table, label, used, notes)) is not None:
            labels, names = read_classes(table, label_place, notes)
            attributes["class_names"] = names
            reading["labels"] = classes_text(labels, names, table.title(label_place))
            used.add(label_place)
        reading["parts"] = "no split, so a seeded one will stand in"
        if parts := find_split(table, split, used if split is None else (), notes):
            masks = {f"{part}_mask": getattr(parts.split(), part) for part in ALL_PARTS}
            attributes |= {name: mask for name, mask in masks.items() if mask.any()}
            reading["parts"] = parts_text(parts.split(), listed(map(table.title, parts.columns)))
            used.update(parts.columns)
        keys = find_nodes(table, id, used, notes)
    if label_place is not None:
        keys.answers.append(table.title(label_place))
    matrix, reading["edges"] = _edges(_source("edges", edges), keys, source)
    used.update(place for place, title in enumerate(titles(table)) if title == keys.key.title)

    found = _features(features, source, table, table.others(used), keys, labels)
    if found is None:
        x = stand_in_features(matrix)
        reading["features"] = f"none, so {x.shape[1]} numbers made from the edges stand in"
        notes.append(NO_FEATURES)
        warnings.warn(NO_FEATURES, CalibrationWarning, stacklevel=2)
    else:
        x = torch.from_numpy(_finished(found, labels, standardize, notes))
        reading["features"] = found.reading + ("; standardized" if standardize else "")

    if keys.key.ids is not None:
        attributes["node_ids"] = pd.Index(keys.key.ids, dtype=object)
    name = "graph" if isinstance(source, InMemory) else file.split(".")[0] or "graph"
    notes = list(dict.fromkeys(notes))
    return Data(x, edge_list(matrix), y=torch.from_numpy(labels), name=name, **attributes, reading=reading, notes=notes)
