"""Edges from a table or an array, by node id or by row number."""

import re
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp

from ..core import storage
from ..core.arrays import as_strings
from ..core.errors import InputError
from ..core.notes import listed
from .columns import is_index, plain
from .ids import ABSENT, Key, NodeIds
from .matrices import holds_arrays, read_matrix
from .sources import Sheet, Source
from .tables import DELIMITERS, SPACES, TEXT, Table, TableKind, cells_of, is_numbering, read_table

HEADERS: tuple[tuple[str, str], ...] = (("source", "target"), ("src", "dst"), ("from", "to"))
HEADERS += (("start", "end"), ("source", "destination"))
HEADERS += (("src", "dest"), ("src", "tgt"), ("head", "tail"), ("row", "col"))
# Titles of what else an edge list may hold.
NO_END = re.compile(r"w|weights?|value|count|score|time(stamp)?|ts|date|year|type|rel(ation)?|label|(edge)?id|key")
ATTRIBUTES = re.compile(r"[ \t,;|]\{(?:[^\r\n:]*:[^\r\n]*)?\}[ \t]*(?=[\r\n]|\Z)")  # as NetworkX writes them
LAST_COMMENT = re.compile(r'[ \t]#[^\r\n",;|\t]*(?=[\r\n]|\Z)')  # after an edge, on its line
NAME_THEM = "add a header that names the columns source and target"


def _named_ends(cells: list[str]) -> list[int]:
    """The places of source and target. `source_id`, `FromNodeId` and Neo4j's `:START_ID(Paper)` count too."""
    exact = [cell.lower() for cell in cells]
    loose = [re.sub(r"^node|(node)?(id|idx|index)?$", "", plain(re.sub(r"\(.*\)", "", cell))) for cell in cells]
    neo4j = [title if ":" in cell else "" for cell, title in zip(cells, loose, strict=True)]
    for titles, pairs in ((exact, HEADERS[:3]), (neo4j, HEADERS), (loose, HEADERS)):
        for pair in pairs:
            if set(pair) <= set(titles):
                return [titles.index(end) for end in pair]
    return []


@dataclass
class EdgeList(TableKind):
    source: Source
    nodes: NodeIds
    may_be_ragged = True
    may_have_numbers_as_titles = False  # a first row 0,1 may be an edge

    def is_header(self, cells: list[str]) -> bool:
        """In a graph of words, `head,tail` may be an edge."""
        ends = [cells[place] for place in _named_ends(cells)]
        return ends == list(HEADERS[0]) or not all(map(self.is_node, ends))

    def is_node(self, text: str) -> bool:
        return self.nodes.is_node(text)

    def without_extras(self, text: str) -> str:
        if "#" in text:
            columns = [key.ids for key in (self.nodes.key, *self.nodes.others) if key.ids is not None]
            if not any("#" in node for ids in columns for node in ids):
                text = LAST_COMMENT.sub("", text)
        if "{" in text and ATTRIBUTES.search(text):
            note = f"In {self.source.name}, the attributes of the edges, in braces, were not used."
            self.source.note("columns_unused", note)
            text = ATTRIBUTES.sub("", text)
        return text

    def read_sideways(self, sheet: Sheet, source: Source) -> Table | None:
        """An `edge_index` that was saved as it is: sources in one row and targets in the next."""
        every_line = (match[0].rstrip(DELIMITERS) for match in re.finditer(r"[^\r\n]+", sheet.text))
        lines = list(islice(filter(None, every_line), 4))
        if len(lines) not in (2, 3):
            return None
        delimiter = next((mark for mark in ",;\t|" if mark in lines[-1]), SPACES)
        rows = [cells_of(line, delimiter) for line in lines]
        if len(rows) == 3 and rows[0][0] == "" and is_numbering(rows[0][1:]):  # pandas' header and index
            rows = [row[1:] for row in rows[1:]]
        elif len(rows) == 3 and len(rows[0]) > 3 and is_numbering(rows[0]):
            rows = rows[1:]
        if len(rows) == 2 and self.is_header([rows[0][0], rows[1][0]]):
            rows = [row[1:] for row in rows]
        count = len(rows[0])
        if len(rows) != 2 or len(rows[1]) != count or count < 3:
            return None
        if count <= 4 and not all(map(self.is_node, rows[0] + rows[1])):
            return None
        if count == 3 and len(lines) == 2:
            raise InputError(f"it may hold two edges with weights, or three edges side by side; {NAME_THEM}")
        note = f"In {source.name}, the two long rows were read as the sources and the targets."
        source.note("edge_ends_guessed", note)
        columns = [pa.array(row, TEXT) for row in rows]
        return Table(source, list(HEADERS[0]), columns, np.arange(1, count + 1), sheet, row_noun="edge")


def _ends_under_header(table: Table) -> list[int]:
    ends = _named_ends(table.header)
    if not ends:
        ends = [place for place, title in enumerate(table.header) if not is_index(title)]
        if len(ends) > 2:
            ends = [place for place in ends if not NO_END.fullmatch(plain(table.header[place]))]
        if len(ends) != 2 or not len(table):
            raise InputError(f"the two ends of the edges are not clear among {listed(table.header)}; {NAME_THEM}")
        note = f"In {table.source.name}, {table.listed(ends)} were taken for the ends of the edges."
        table.source.note("edge_ends_guessed", note)
    table.source.note_unused([table.titles[place] for place in table.others(ends) if not is_index(table.header[place])])
    return ends


def _refuse_other_layouts(table: Table, filled: list[int], nodes: NodeIds) -> None:
    """A matrix, lists of neighbours or triples would give edges too, but wrong ones."""
    height = len(table)
    width = len(filled)
    lengths = sum(table.sample.texts(place) != "" for place in filled)
    if table.delimiter == SPACES and len(np.unique(lengths)) > 2:
        raise InputError(f"its rows differ in length, as lists of neighbours do; give one edge a row, or {NAME_THEM}")
    zeros_and_ones = height == width == 3 and all(set(table.values(place)) <= {0, 1} for place in filled)
    if zeros_and_ones or (width > 3 and width >= min(height, nodes.key.count)):
        raise InputError(
            f"{height:,} rows of {width:,} cells look like a matrix, not a list of edges; give one edge a row "
            "under source and target, or save the matrix as .npy"
        )
    if height > 2 and is_numbering(table.texts(filled[0])):
        raise table.fault(0, f"the first column may be an index or the source; {NAME_THEM}")
    seconds, thirds = (set(table.texts(place)[:1000]) for place in filled[1:3])
    if len(thirds) > 4 * len(seconds) and all(map(nodes.is_node, thirds)):
        raise InputError(f"the targets may be in the second column or the third; {NAME_THEM}")


def _ends_without_header(table: Table, nodes: NodeIds) -> tuple[Table, list[int]]:
    """The rows that are edges, and their first two columns. pandas may have numbered the columns and the rows."""
    first = table.row(0)
    has_index = first[0] == "" and is_numbering(first[1:])
    if has_index or (is_numbering(first) and not (nodes.is_node("0") and nodes.is_node("1"))):
        table = table.under_first_row()
    filled = [place for place in range(has_index, len(first)) if not table.is_empty(place)]
    if len(filled) < 2:
        raise InputError("no edges were found; give two columns, source and target, that name known nodes")
    if len(filled) > 2:
        _refuse_other_layouts(table, filled, nodes)
        note = f"In {table.source.name}, the first two columns were taken for the ends of the edges."
        table.source.note("edge_ends_guessed", f"{note} The others were not used.")
    return table, filled[:2]


def _edge_table(source: Source, nodes: NodeIds) -> tuple[Table, list[int]]:
    """The table, and the places of its sources and targets."""
    table = read_table(source, EdgeList(source, nodes))
    if not table.has_header:
        return _ends_without_header(table, nodes)
    has_known_title = _named_ends(table.header) or any(map(NO_END.fullmatch, table.header))
    if table.delimiter == SPACES and len(table) and not has_known_title:  # a sentence above the edges
        return _ends_without_header(table, nodes)
    return table, _ends_under_header(table)


def _matched(pairs: np.ndarray, nodes: NodeIds, table: Table | None) -> tuple[np.ndarray, Key]:
    """The (E, 2) rows that the `pairs` name, and the key that names them."""
    codes, distinct = pd.factorize(pairs.ravel(), use_na_sentinel=False)
    texts = as_strings("edges", distinct)
    key = nodes.choose(texts, "edges") if len(texts) else nodes.key
    rows = key.rows(texts)[codes]
    if (rows != ABSENT).all():
        return rows.reshape(-1, 2), key
    first = int((rows == ABSENT).argmax())
    text = texts[codes[first]]
    known = f"rows count from 0 to {key.count - 1}" if key.ids is None else f"it is not among {key}"
    may_be_title = first < 2 and table is not None and not table.has_header and not re.search(r"\d", text)
    hint = "; a header must say source and target" if may_be_title else nodes.hint(texts)
    problem = f"the edge names the unknown node {text[:40]!r}: {known}{hint}"
    raise InputError(f"edge {first // 2 + 1}: {problem}") if table is None else table.fault(first // 2, problem)


def _without_pandas_header(edges: np.ndarray, source: Source) -> np.ndarray:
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
    row = f"The first row of {source.name}, 0 and 1,"
    if np.array_equal(forwards, backwards):
        source.note("first_row_read_as_header", f"{row} was taken for a header: only it lacks its reverse.")
        return rest
    note = f"{row} was read as an edge. If it is pandas' header, make it source and target."
    source.note("first_row_read_as_edge", note)
    return edges


def _array_pairs(source: Source, count: int) -> tuple[np.ndarray, bool]:
    """The (E, 2) ends in an array of shape (2, E) or (E, 2), or in an adjacency matrix; and whether it was one."""
    matrix, _ = read_matrix(source, ("edge_index", "edges", "adj", "adjacency"))
    if matrix.shape == (count, count) and (sp.issparse(matrix) or count > 2):
        return np.column_stack(matrix.nonzero()), True
    if matrix.ndim == 2 and 2 in matrix.shape and not sp.issparse(matrix):
        return (matrix.T if len(matrix) == 2 else matrix), False
    raise InputError(f"the edges have shape {matrix.shape}; expected (2, edges), (edges, 2) or {(count, count)}")


def read_edges(source: Source, nodes: NodeIds) -> tuple[np.ndarray, str]:
    """The (2, E) rows that the edges join, and a text that says how they were matched."""
    with storage.naming(str(source)):
        table = None
        is_adjacency = False
        if holds_arrays(source):
            pairs, is_adjacency = _array_pairs(source, nodes.key.count)
        else:
            table, ends = _edge_table(source, nodes)
            pairs = np.column_stack([table.texts(place) for place in ends])
        edges, key = _matched(pairs, nodes, table)
    if table is not None and not table.has_header and is_numbering(filter(None, table.row(0))):
        edges = _without_pandas_header(edges, source)
    if not len(edges):
        source.note("no_edges", f"{source.name} holds no edge.")
    elif key.ids is None and not is_adjacency and edges.min() > 0:
        note = (
            f"No edge in {source.name} names row 0, so the edges may count the rows from 1. They were matched from 0. "
            f"If they count from 1, give {nodes.source.name} a column node that does so too."
        )
        source.warn("edges_may_count_from_1", note)
    return edges.T.copy(), f"{len(edges):,} from {source.name}, matched by {key}"
