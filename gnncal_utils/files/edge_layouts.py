"""Where the two ends of each edge stand in a table: under a header, in the first columns, or in two long rows."""

import re
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from ..core.errors import InputError
from ..core.notes import listed
from .edge_headers import NO_END, is_edge_header, named_ends
from .node_ids import Nodes
from .table_columns import is_index, plain
from .text_file import DELIMITERS, Place, TextFile, cells_of
from .text_table import Table, is_number, unescape

ATTRIBUTES = re.compile(r"[ \t,;|]\{[^\r\n]*\}[ \t]*(?=[\r\n]|\Z)")  # as NetworkX writes them after an edge
LAST_COMMENT = re.compile(r'[ \t]#[^\r\n",;|\t]*(?=[\r\n]|\Z)')  # after an edge, on its line
NO_EDGES = "no edges were found; give two columns, source and target, that name known nodes"
NAME_THEM = "add a header that names the columns source and target"


@dataclass
class Ends:
    """The (E, 2) nodes that the edges name, the number of the `unit` that holds each, and what was guessed."""

    pairs: np.ndarray
    numbers: np.ndarray
    unit: str = "row"
    remarks: list[str] = field(default_factory=list)
    headless: bool = False
    starts_like_pandas: bool = False


def _counts(cells: list[str] | np.ndarray) -> bool:
    """Whether the cells are 0, 1, 2, ..., as pandas numbers rows and columns."""
    return all(cell == str(place) for place, cell in enumerate(cells))


def _ends(table: Table, columns: list[int], *remarks: str) -> Ends:
    pairs = np.column_stack([table.texts(column) for column in columns])
    return Ends(pairs, table.cells.index.to_numpy(), remarks=list(remarks))


def _under_header(table: Table) -> Ends:
    columns = named_ends(table.header)
    remarks = []
    if not columns:
        columns = [place for place, title in enumerate(table.header) if not is_index(title)]
        if len(columns) > 2:
            columns = [place for place in columns if not NO_END.fullmatch(plain(table.header[place]))]
        if len(columns) != 2 or table.cells.empty:
            raise InputError(
                f"any two of {listed(table.header)} may be the ends of the edges; name them source, target"
            )
        remarks.append(f"the columns {listed(map(table.title, columns))} were taken for the ends of the edges")
    if unused := [table.title(place) for place in table.others(columns) if not is_index(table.header[place])]:
        remarks.append(f"these columns were not used: {listed(unused)}")
    return _ends(table, columns, *remarks)


def _long_rows(file: TextFile, nodes: Nodes) -> Ends | None:
    """An `edge_index` that was saved as it is: sources in one row and targets in the next."""
    every_line = (match[0].rstrip(DELIMITERS + " ") for match in re.finditer(r"[^\r\n]+", file.text))
    lines = list(islice(filter(None, every_line), 4))
    if len(lines) not in (2, 3):
        return None
    delimiter = next((mark for mark in DELIMITERS if mark in lines[-1]), " ")
    rows = [cells_of(line, delimiter) for line in lines]
    if len(rows) == 3 and rows[0][0] == "" and _counts(rows[0][1:]):  # pandas' header and index
        rows = [row[1:] for row in rows[1:]]
    elif len(rows) == 3 and len(rows[0]) > 3 and _counts(rows[0]):
        rows = rows[1:]
    if len(rows) == 2 and is_edge_header([rows[0][0], rows[1][0]], nodes):
        rows = [row[1:] for row in rows]
    if len(rows) != 2 or len(rows[0]) != len(rows[1]) or len(rows[0]) < 3:
        return None
    if not all(nodes.is_node(cell) for row in rows for cell in row[:4]) and len(rows[0]) <= 4:
        return None
    if len(rows[0]) == 3 and len(lines) == 2:
        raise InputError(f"it may hold two edges with weights, or three edges side by side; {NAME_THEM}")
    pairs = np.array(rows, dtype=object).T
    remark = "the two long rows were read as the sources and the targets"
    return Ends(pairs, np.arange(1, len(pairs) + 1), "edge", [remark])


def _first_row(file: TextFile, nodes: Nodes) -> Place:
    """Titles of one cell are passed over, and so are those in words between spaces."""

    def names_nodes(cells: list[str]) -> bool:
        return len(cells) > 1 and all(is_number(cell) or nodes.is_node(unescape(cell)) for cell in cells[:2])

    found = []
    for delimiter in DELIMITERS:
        places = (place for place in file.records(delimiter) if sum(map(bool, place.cells)) > 1)
        found.append(next(places, None))
    spaced = (place for place in file.records(" ") if len(place.cells) > 1)
    found.append(next((place for place in spaced if names_nodes([place.cells[0]] * 2)), None))
    if not any(found):
        raise InputError(NO_EDGES)
    return min(filter(None, found), key=lambda place: (place.number, not names_nodes(place.cells)))


def _refuse_other_layouts(table: Table, nodes: Nodes) -> None:
    """A matrix, lists of neighbours or triples would give edges too, but wrong ones."""
    height = len(table.cells)
    width = len(table.header)
    zeros_and_ones = height == width == 3 and all(set(table.values(place)) <= {0, 1} for place in range(3))
    if zeros_and_ones or (width > 3 and width >= min(height, nodes.key.count)):
        raise InputError(
            f"{height:,} rows of {width:,} cells look like a matrix, not a list of edges; give one edge a row "
            "under source and target, or save the matrix as .npy"
        )
    if height > 2 and _counts(table.texts(0)):
        raise table.fault(0, f"the first column may be an index or the source; {NAME_THEM}")
    seconds, thirds = (set(table.texts(place)[:1000]) for place in (1, 2))
    if len(thirds) > 4 * len(seconds) and all(map(nodes.is_node, thirds)):
        raise InputError(f"the targets may be in the second column or the third; {NAME_THEM}")


def _own_header(file: TextFile, first: Place, nodes: Nodes) -> Place | None:
    """A header in words that are not the usual ones. Between spaces, it can be told from a title only by its words."""
    if not any(is_number(cell) or nodes.is_node(unescape(cell)) for cell in first.cells):
        return first
    above = [place for place in file.records(first.delimiter) if place.number < first.number]
    if above and len(above[-1].cells) == len(first.cells) and any(map(NO_END.fullmatch, above[-1].cells)):
        return above[-1]
    return None


def _without_header(file: TextFile, first: Place, nodes: Nodes) -> Ends:
    delimiter, number, cells = first
    widths = {len(place.cells) for place in file.records(delimiter) if place.number >= number}
    if len(widths) > 2 and delimiter == " ":
        raise InputError(f"its rows differ in length, as lists of neighbours do; give one edge a row, or {NAME_THEM}")
    # pandas numbers the columns, and leaves the cell above its index empty.
    has_index = cells[0] == "" and _counts(cells[1:])
    numbered = has_index or (_counts(cells) and not (nodes.is_node("0") and nodes.is_node("1")))
    table = file.read(delimiter, number + 1 if numbered else number, [""] * max(widths))
    filled = table.others([0] if has_index else [])
    table = Table([""] * len(filled), table.cells[filled].set_axis(range(len(filled)), axis=1))
    if len(filled) < 2:
        raise InputError(NO_EDGES)
    ends = _ends(table, [0, 1])
    if len(filled) > 2:
        _refuse_other_layouts(table, nodes)
        ends.remarks.append("the first two columns were taken for the ends of the edges, and the others were not used")
    ends.headless = True
    ends.starts_like_pandas = _counts(cells) and not numbered
    return ends


def table_ends(source: TextFile | Table, header: Place | None, nodes: Nodes) -> Ends:
    """The ends of the edges in what `open_table` gave."""
    if isinstance(source, Table):
        return _under_header(source)

    def is_row(line: str) -> bool:
        """An id may start with #, as a hashtag does."""
        firsts = [cells_of(line, mark)[0] for mark in (header.delimiter if header else DELIMITERS + " ")]
        return any(map(nodes.is_node, firsts))

    source.drop_comments(is_row)
    if "#" in source.text:
        columns = [key.ids for key in (nodes.key, *nodes.others) if key.ids is not None]
        if not any("#" in text for ids in columns for text in ids):
            source.text = LAST_COMMENT.sub("", source.text)
    if header:
        return _under_header(source.read(header.delimiter, header.number + 1, header.cells))
    remarks = []
    if "{" in source.text:
        source.text = ATTRIBUTES.sub("", source.text)
        remarks.append("any attributes of the edges, in braces, were not used")
    ends = _long_rows(source, nodes)
    if ends is None:
        first = _first_row(source, nodes)
        if header := _own_header(source, first, nodes):
            ends = _under_header(source.read(header.delimiter, header.number + 1, header.cells))
        else:
            ends = _without_header(source, first, nodes)
    ends.remarks += remarks
    return ends
