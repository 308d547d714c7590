"""Edges from a table or an array, by node id or by row number."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ..core import storage
from ..core.errors import InputError
from .edge_headers import is_edge_header
from .edge_layouts import Ends, table_ends
from .matrix_files import as_strings, holds_arrays, read_matrix
from .node_ids import ABSENT, Nodes
from .table_files import open_table


def _array_ends(path: storage.PathLike, nodes: Nodes) -> Ends:
    """An array of shape (2, E) or (E, 2), or an adjacency matrix."""
    matrix, _ = read_matrix(path, ("edge_index", "edges", "adj", "adjacency"))
    count = nodes.key.count
    if matrix.shape == (count, count) and (sp.issparse(matrix) or count > 2):
        pairs = np.column_stack(matrix.nonzero())
    elif matrix.ndim == 2 and 2 in matrix.shape and not sp.issparse(matrix):
        pairs = matrix.T if len(matrix) == 2 else matrix
    else:
        raise InputError(f"the edges have shape {matrix.shape}; expected (2, edges), (edges, 2) or {(count, count)}")
    return Ends(pairs, np.arange(1, len(pairs) + 1), unit="edge")


def _without_pandas_header(edges: np.ndarray, name: str, notes: list[str]) -> np.ndarray:
    """`edges` (E, 2) without a first row `0,1` that is a header. Where that cannot be told, a note says so."""
    first = edges[0]
    rest = edges[1:]
    if (rest == first).all(1).any():
        return rest
    if (rest == first[::-1]).all(1).any() or not len(rest):
        return edges
    size = edges.max() + 1
    forwards = np.sort(rest[:, 0] * size + rest[:, 1])
    backwards = np.sort(rest[:, 1] * size + rest[:, 0])
    if np.array_equal(forwards, backwards):
        notes.append(f"The first row of {name}, 0 and 1, was taken for a header: only it lacks its reverse.")
        return rest
    notes.append(
        f"The first row of {name}, 0 and 1, was read as an edge. If it is pandas' header, make it source and target."
    )
    return edges


def read_edges(path: storage.PathLike, nodes: Nodes) -> tuple[np.ndarray, str]:
    """The (2, E) rows that the edges join, and a text that says how they were matched."""
    name = Path(path).name
    with storage.naming(path):
        if holds_arrays(path):
            ends = _array_ends(path, nodes)
        else:
            ends = table_ends(*open_table(path, lambda cells: is_edge_header(cells, nodes), nodes.notes), nodes)
        nodes.notes += [f"In {name}, {remark}." for remark in ends.remarks]
        codes, distinct = pd.factorize(ends.pairs.ravel(), use_na_sentinel=False)
        texts = as_strings("edges", distinct)
        key = nodes.choose(texts, "edges") if len(texts) else nodes.key
        rows = key.rows(texts)[codes]
        if (rows == ABSENT).any():
            first = int((rows == ABSENT).argmax())
            text = texts[codes[first]]
            known = f"rows count from 0 to {key.count - 1}" if key.ids is None else f"it is not among {key}"
            hint = nodes.hint(texts)
            if first < 2 and ends.headless and not re.search(r"\d", text):
                hint = "; a header must say source and target"
            place = f"{ends.unit} {ends.numbers[first // 2]}"
            raise InputError(f"{place}: the edge names the unknown node {text[:40]!r}: {known}{hint}")
    edges = rows.reshape(-1, 2)
    if not len(edges):
        nodes.notes.append(f"{name} holds no edge.")
    if ends.starts_like_pandas:
        edges = _without_pandas_header(edges, name, nodes.notes)
    return edges.T.copy(), f"{len(edges):,} from {name}, matched by {key}"
