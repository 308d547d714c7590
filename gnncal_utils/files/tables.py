"""The one reader of tables. It finds the delimiter and the header, passes over titles and comments, and keeps every
cell as text until its column is asked for numbers. A `TableKind` tells it what a table of that kind looks like.
"""

import csv
import dataclasses
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core import storage
from ..core.errors import InputError
from ..core.notes import listed, option
from .cells import TRUTHS, decimal_mark, grouping_mark, is_number, number, unescape
from .sources import MAX_CELLS, Sheet, Source, open_table

MAX_COLUMNS = 20_000
# The header is looked for in this many characters and records.
HEAD_SIZE = 2**21
HEAD_RECORDS = 200
SAMPLE_ROWS = 100  # enough for a quick look at a column
SPACES = " "  # as a delimiter: any run of spaces and tabs
DELIMITERS = "\t;|," + SPACES  # a comma comes late, since it may be a decimal mark
COMMENT_MARKS = ("#", "%", "//")
COMMENT = re.compile(r"(?:\A|(?<=[\r\n]))[ \t]*(?:#|%|//)[^\r\n]*")
TEXT = pa.large_string()


def is_numbering(cells: Iterable[str]) -> bool:
    """Whether the cells are 0, 1, 2, ..., as pandas numbers rows and columns."""
    return all(cell == str(place) for place, cell in enumerate(cells))


@dataclass(frozen=True, eq=False)
class Table:
    """The cells of a table, by column. A column is known by its place, and a row by its position, both from 0.

    Attributes:
        header: the titles, which are all empty if the table has no header.
        columns: texts; or in a typed table, whatever Parquet or a data frame held.
        row_numbers: each row's number in the file, from 1. Empty rows are gone.
        sheet, delimiter: the text that it was read from, and how. A typed table has neither.
    """

    source: Source
    header: list[str]
    columns: list[pa.Array]
    row_numbers: np.ndarray
    sheet: Sheet | None = None
    delimiter: str | None = None
    row_noun: str = "row"  # what messages call a row

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def typed(self) -> bool:
        return self.sheet is None

    @property
    def has_header(self) -> bool:
        return self.typed or any(self.header)

    @cached_property
    def titles(self) -> list[str]:
        """A column without a title goes by the name that pandas gives it."""
        return [title or f"Unnamed: {place}" for place, title in enumerate(self.header)]

    def listed(self, places: Iterable[int]) -> str:
        return listed(self.titles[place] for place in places)

    def fault(self, position: int, problem: str) -> InputError:
        return InputError(f"{self.row_noun} {self.row_numbers[position]}: {problem}")

    def take(self, positions: np.ndarray) -> Self:
        columns = [column.take(positions) for column in self.columns]
        return dataclasses.replace(self, columns=columns, row_numbers=self.row_numbers[positions])

    @cached_property
    def sample(self) -> Self:
        return self.take(np.arange(min(len(self), SAMPLE_ROWS)))

    def row(self, position: int) -> list[str]:
        return [str(column[position].as_py() or "").strip() for column in self.columns]

    def under_first_row(self) -> Self:
        """The table whose header is this one's first row."""
        return dataclasses.replace(self.take(np.arange(1, len(self))), header=list(map(unescape, self.row(0))))

    def starts_with_titles(self) -> bool:
        """Whether the first row, which holds numbers, is a header: it has a word above a number, or is 0, 1, 2, ..."""
        first = self.row(0)
        below = self.row(min(1, len(self) - 1))
        if any(is_number(cell) and not is_number(title) for title, cell in zip(first, below, strict=True)):
            return True
        numbers_the_rest = len(first) > 2 and not is_number(first[0]) and is_numbering(first[1:])
        return is_numbering(first) or numbers_the_rest

    def is_empty(self, place: int) -> bool:
        cells = self.columns[place]
        return cells.null_count == len(cells) if self.typed else not _filled(cells).any()

    def others(self, used: Collection[int]) -> list[int]:
        """The columns that are not `used`, and that have a title or a value."""
        places = sorted(set(range(len(self.header))) - set(used))
        return [place for place in places if self.header[place] or not self.is_empty(place)]

    def holds_numbers(self, place: int) -> bool:
        """Whether the column's type is a number's."""
        kind = self.columns[place].type
        return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)

    def _text_column(self, place: int) -> pa.Array:
        cells = self.columns[place]
        if self.holds_numbers(place) or cells.type in (pa.string(), TEXT):
            return cells.cast(TEXT).fill_null("")
        return pa.array(["" if cell is None else str(cell) for cell in cells.to_pylist()], TEXT)

    def texts(self, place: int) -> np.ndarray:
        """One string a row, which is empty for an empty cell."""
        cells = self._text_column(place)
        texts = cells.to_numpy(zero_copy_only=False)
        if not self.typed and pc.any(pc.starts_with(cells, "'")).as_py():
            return np.array(list(map(unescape, texts)), dtype=object)
        return texts

    def values(self, place: int, *, are_scores: bool = False) -> np.ndarray:
        """One float a row, which is NaN where the cell is not clearly a number."""
        if self.holds_numbers(place):
            return self.columns[place].cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        cells = self._text_column(place)
        with suppress(pa.ArrowInvalid):
            return _plain_numbers(cells)
        encoded = cells.dictionary_encode()
        texts = encoded.dictionary.to_pylist()
        decimal = self._decimal_mark(place, texts, are_scores)
        return np.array([number(text, decimal) for text in texts], dtype=np.float64)[encoded.indices.to_numpy()]

    def numbers(self, place: int, *, are_scores: bool = False, minus_infinity: bool = False) -> np.ndarray:
        """`values`, which must all be finite, or else minus infinity if that is allowed."""
        values = self.values(place, are_scores=are_scores)
        good = values < np.inf if minus_infinity else np.isfinite(values)
        if good.all():
            return values
        position = int(good.argmin())
        cell = self.texts(place)[position].strip()
        problem = f"holds {cell[:40]!r}, which is not one plain, finite number" if cell else "is empty"
        if mark := grouping_mark(cell):
            readings = f"{number(cell, mark):g} or {cell.replace(mark, '')}"
            problem = f"holds {cell!r}, which may be {readings}; give {option('decimal')} the decimal mark, '.' or ','"
        raise self.fault(position, f"{self.titles[place]!r} {problem}")

    def vectors(self, place: int) -> np.ndarray | None:
        """The (N, D) numbers of a column that holds a list in each row. None unless most lists are equally long."""
        lists = self.columns[place]
        if lists.type in (pa.string(), TEXT) and pc.any(pc.starts_with(lists[:SAMPLE_ROWS], "[")).as_py():
            lists = pc.split_pattern_regex(pc.utf8_trim(lists, "[] \r\n"), r"[,\s]+")  # as pandas writes lists to CSV
        if not isinstance(lists, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray) or not len(lists):
            return None
        lengths = lists.value_lengths().fill_null(0).to_numpy()
        width = int(np.bincount(lengths).argmax())
        entries = lists.flatten()
        if not width or (lengths == width).mean() < 0.75 or not is_number(str(entries[0].as_py())):
            return None
        if (lengths != width).any():
            raise self.fault(int((lengths != width).argmax()), f"{self.titles[place]!r} is no list of {width} numbers")
        rows = np.repeat(self.row_numbers, width)
        as_column = dataclasses.replace(self, header=[self.titles[place]], columns=[entries], row_numbers=rows)
        return as_column.numbers(0, are_scores=True).reshape(-1, width)

    def _decimal_mark(self, place: int, texts: list[str], are_scores: bool) -> str | None:
        """The mark by which to read cells such as 1,234 among a column's `texts`. None if nothing decides.

        The column's other cells decide, or else the user does, or else the other columns.
        """
        in_doubt = set(map(grouping_mark, texts)) - {None}
        if not in_doubt:
            return None
        if self.sheet and self.sheet.name and place not in self.sheet.text_columns:
            return "."
        marks = set(map(decimal_mark, texts)) - {None}
        if len(marks) != 1 and self.source.decimal:
            return self.source.decimal
        # Scores do not run into the thousands, least of all without passing through the hundreds.
        if are_scores and not marks and not any(abs(number(text)) >= 100 for text in texts):
            marks = in_doubt
        if not marks and not (self.sheet and self.sheet.name):
            marks = set(self._marks_in_file)
            # Where people write decimal commas, programs put semicolons or tabs between the cells.
            if self.delimiter in (",", SPACES) and in_doubt == {"."}:
                marks.add(".")
        if len(marks) != 1:
            return None
        if in_doubt != marks:
            [thousands] = in_doubt - marks
            note = (
                f"In {self.source.name}, 1{thousands}234 was read as 1234, since other cells have another decimal mark."
            )
            self.source.note("thousands_separator", note)
        return marks.pop()

    @cached_property
    def _marks_in_file(self) -> set[str | None]:
        """The decimal marks that any text proves."""
        marks = set()
        for cells in self.columns:
            if cells.type in (pa.string(), TEXT):
                marked = cells.filter(pc.match_substring_regex(cells, r"^\W*\d*[.,]\d"))
                marks |= set(map(decimal_mark, marked.unique()[: 100 * SAMPLE_ROWS].to_pylist()))
        return marks - {None}


def _plain_numbers(cells: pa.Array) -> np.ndarray:
    """The quick way, for numbers whose first cells show their decimal mark. Anything else raises `ArrowInvalid`."""
    mark = next(filter(None, map(decimal_mark, cells[:SAMPLE_ROWS].to_pylist())), None)
    if mark != ".":
        cells = pc.replace_substring(cells, ".", "?")
    if mark == ",":
        cells = pc.replace_substring(cells, ",", ".")
    return cells.cast(pa.float64()).to_numpy()


def _filled(cells: pa.Array) -> np.ndarray:
    """Which texts are more than white space."""
    blank = pc.or_(pc.equal(cells, ""), pc.utf8_is_space(cells))
    return ~blank.to_numpy(zero_copy_only=False)


class TableKind:
    """What the reader needs to know about one kind of table: predictions, nodes, edges or features."""

    may_be_ragged = False  # whether, without a header, a row may be longer than the first
    may_have_numbers_as_titles = True

    def is_header(self, cells: list[str]) -> bool:
        """Whether these cells hold titles that such a table has."""
        raise NotImplementedError

    def is_node(self, text: str) -> bool:
        """Whether the text names a node that is known from another table."""
        return False

    def is_row(self, cells: list[str], header: list[str]) -> bool:
        """Whether a line that starts like a comment is a row, whose id starts with # or %."""
        return self.is_node(cells[0])

    def without_extras(self, text: str) -> str:
        """The text, without what programs write beside the cells of such a table."""
        return text

    def read_sideways(self, sheet: Sheet, source: Source) -> Table | None:
        """The table, if it lies on its side."""
        return None


class Record(NamedTuple):
    """A line of a text, or several if a quoted cell holds line ends. `number` counts the records from 1."""

    delimiter: str
    number: int
    cells: list[str]

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith(COMMENT_MARKS)


def _parsed(text: str, delimiter: str) -> Iterator[list[str]]:
    lines = io.StringIO(text.replace("\t", SPACES) if delimiter == SPACES else text, newline="")
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _head(text: str, delimiter: str) -> Iterator[Record]:
    """The first records that are not empty."""
    with suppress(csv.Error):
        for count, cells in enumerate(islice(_parsed(text[:HEAD_SIZE], delimiter), HEAD_RECORDS), 1):
            stripped = [cell.strip() for cell in cells if cell or delimiter != SPACES]
            if any(stripped):
                yield Record(delimiter, count, stripped)


def cells_of(line: str, delimiter: str) -> list[str]:
    if delimiter == SPACES:
        return line.split()
    with suppress(csv.Error):
        return [cell.strip() for cell in next(_parsed(line, delimiter), [])]
    return [line]


def _known_header(text: str, kind: TableKind) -> Record | None:
    """The first record with titles that the kind knows. In a comment or between spaces, it must fit the next row."""
    found: list[Record] = []
    for delimiter in ",;\t|":
        records = (record for record in _head(text, delimiter) if not record.is_comment)
        found += islice((record for record in records if kind.is_header(record.cells)), 1)
    if found:
        return min(found, key=lambda record: (record.number, -len(record.cells)))
    for delimiter in ",;\t|" + SPACES:
        for record, below in pairwise(_head(text, delimiter)):
            cells = record.cells
            if record.is_comment and (cells[0] != "#" or delimiter == SPACES):
                cells = cells_of(delimiter.join(cells).lstrip("#%/ "), delimiter)
            if len(cells) + 1 == len(below.cells) and delimiter == SPACES and _has_row_names(text, record):
                cells = ["", *cells]
            # `numpy.savetxt` writes its header as it was given, whatever the delimiter of the rows.
            for titles in (cells, re.split(r"[\s,;|]+", " ".join(cells))):
                if len(titles) == len(below.cells) and kind.is_header(titles):
                    return record._replace(cells=titles)
    return None


def _has_row_names(text: str, header: Record) -> bool:
    """R's `write.table` puts each row's name first, in quotes, and no title above it."""
    lines = text[:HEAD_SIZE].splitlines()[header.number - 1 : header.number + 1]
    return all(line.startswith('"') for line in lines)


def _first_record(text: str, kind: TableKind) -> tuple[Record, bool]:
    """Where a table without known titles starts, and whether that record is a header.

    It is the first record that is as wide as most are, or that starts with data: numbers or nodes.
    """

    def is_data(cell: str) -> bool:
        return is_number(cell) or cell.lower() in TRUTHS or kind.is_node(unescape(cell))

    def starts_with_data(record: Record) -> bool:
        return len(record.cells) > 1 and all(map(is_data, record.cells[:2]))

    readings = []
    for delimiter in DELIMITERS:
        records = list(_head(text, delimiter))
        wide = [record for record in records if sum(map(bool, record.cells)) > 1]
        if len(wide) * 2 >= len(records) > 0 or any(map(starts_with_data, wide[-1:])):
            readings.append(wide)
    if not readings:  # a single column
        readings = [list(_head(text, ","))]
    records = next((records for records in readings if any(map(starts_with_data, records[-1:]))), readings[0])
    if not records:
        raise InputError("the file holds no rows")
    [(width, _)] = Counter(len(record.cells) for record in reversed(records)).most_common(1)
    records = [record for record in records if len(record.cells) == width or starts_with_data(record)]
    if records[0].delimiter == SPACES:  # every sentence is a record here, so only the last one can be a header
        with_data = next((place for place, record in enumerate(records) if any(map(is_data, record.cells))), 0)
        records = records[max(0, with_data - 1) :]
    return records[0], not any(map(is_data, records[0].cells))


def _without_comments(text: str, kind: TableKind, header: Record | None) -> str:
    """The text with each comment emptied, so that row numbers stay. Inside a quoted cell there are no comments."""
    if not any(mark in text for mark in COMMENT_MARKS):
        return text
    quotes = 0
    counted = 0

    def is_row(line: str) -> bool:
        if header is None:
            return any(kind.is_node(cells_of(line, delimiter)[0]) for delimiter in DELIMITERS)
        return kind.is_row(cells_of(line, header.delimiter), header.cells) and line.split()[0] != "#"

    def replacement(line: re.Match[str]) -> str:
        nonlocal quotes, counted
        quotes += text.count('"', counted, line.start())
        stays = quotes % 2 == 1 or is_row(line[0])
        counted = line.start() if stays else line.end()
        return line[0] if stays else ""

    return COMMENT.sub(replacement, text)


def _quoted_records(text: str, delimiter: str) -> pa.LargeListArray:
    end = "\x01"  # a last record, which an open quote would swallow
    records = _parsed(f"{text}\n{end}", delimiter)
    parts = []
    limit = csv.field_size_limit(2**31 - 1)
    try:
        while part := list(islice(records, 1024)):
            parts.append(pa.array(part, pa.large_list(TEXT)))
    finally:
        csv.field_size_limit(limit)
    whole = pa.concat_arrays(parts)
    if whole[-1].as_py() != [end]:
        raise InputError(f"row {len(whole)}: a quote is never closed")
    return whole[:-1]


def _records(text: str, delimiter: str) -> pa.LargeListArray:
    """A list of cells for each record. Without quotes, splitting gives the same cells several times faster."""
    if '"' in text:
        return _quoted_records(text, delimiter)
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = pc.split_pattern(pa.array([text], TEXT), "\n").flatten()
    if delimiter == SPACES:
        return pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
    records = pc.split_pattern(lines, delimiter)
    return type(records).from_arrays(records.offsets, pc.ascii_ltrim(records.values, " ")) if " " in text else records


def _columns(records: pa.LargeListArray, width: int) -> list[pa.Array]:
    """A short record has empty cells at its end."""
    starts = records.offsets.to_numpy()[:-1]
    lengths = records.value_lengths().to_numpy()
    return [
        records.values.take(pa.array(starts + place, mask=lengths <= place)).fill_null("") for place in range(width)
    ]


def _filled_rows(columns: Sequence[pa.Array]) -> np.ndarray:
    filled = np.zeros(len(columns[0]), dtype=bool)
    for cells in columns:
        if not filled.all():
            filled |= _filled(cells)
    return filled


def _check_cells(width: int, rows: int) -> None:
    if rows > storage.MAX_ROWS:
        raise InputError(f"too large: it has more than {storage.MAX_ROWS:,} rows; split the file")
    if width >= MAX_COLUMNS or width * rows > MAX_CELLS:
        raise InputError(f"too large: the limits are {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells; save it as .npz")


def _refuse_long_rows(records: pa.LargeListArray, width: int, first_number: int) -> None:
    long = np.flatnonzero(records.value_lengths().to_numpy() > width)
    beyond = pc.list_slice(records.take(long), width) if len(long) else records[:0]
    spilled = np.unique(beyond.value_parent_indices().to_numpy()[_filled(beyond.flatten())])
    if not len(spilled):
        return
    remedy = "quote cells that hold the delimiter"
    if len(spilled) > 1 and long[spilled[0]] == 0 and beyond.value_lengths().to_numpy().max() == 1:
        remedy += ". If the header lacks a title for the row names, as R's write.table leaves it, add one"
    raise InputError(f"row {first_number + long[spilled[0]]}: it has more cells than the header; {remedy}")


def _refuse_repeated_header(table: Table) -> None:
    """Files that were joined end to end have their header more than once."""
    words = [place for place, title in enumerate(table.header) if title and not is_number(title)]
    if len(words) < 2:
        return
    # The last title is looked for, since the first may come after a byte-order mark.
    matches = pc.equal(pc.utf8_trim_whitespace(table.columns[words[-1]]), table.header[words[-1]])
    for position in np.flatnonzero(matches.to_numpy(zero_copy_only=False)).tolist():
        cells = [cell.lstrip("\N{BYTE ORDER MARK}") for cell in table.row(position)]
        if all(cells[place] == table.header[place] for place in words):
            raise table.fault(position, "it repeats the header; delete that row")


def _read_sheet(sheet: Sheet, header: Record | None, kind: TableKind, source: Source) -> Table:
    lines = max(sheet.text.count("\n"), sheet.text.count("\r"))
    _check_cells(1, lines)
    text = _without_comments(sheet.text, kind, header)
    sheet = sheet._replace(text="")
    if header is None and (table := kind.read_sideways(sheet._replace(text=text), source)) is not None:
        return table
    first, is_header = (header, True) if header else _first_record(text, kind)
    below = [record.cells for record in _head(text, first.delimiter) if record.number > first.number]
    titles = list(map(unescape, first.cells)) if is_header else [""] * len(first.cells)
    if not is_header and kind.may_be_ragged:
        titles = [""] * max(map(len, [titles, *below]))
    if is_header and {len(cells) for cells in below} == {len(titles) + 1} and _has_row_names(text, first):
        titles = ["", *titles] if any(cells[-1] for cells in below) else titles
    _check_cells(max(map(len, [titles, *below])), lines)

    skipped = first.number if is_header else first.number - 1
    records = _records(text.rstrip("\r\n"), first.delimiter)[skipped:]
    _refuse_long_rows(records, len(titles), skipped + 1)
    numbers = skipped + 1 + np.arange(len(records))
    table = Table(source, titles, _columns(records, len(titles)), numbers, sheet, first.delimiter)
    filled = _filled_rows(table.columns)
    table = table if filled.all() else table.take(np.flatnonzero(filled))
    _refuse_repeated_header(table)
    return table


def read_table(source: Source, kind: TableKind) -> Table:
    """The table in `source`. Of a workbook, the one sheet with titles that the kind knows is taken."""
    content = open_table(source)
    if isinstance(content, pa.Table):
        columns = [column.combine_chunks() for column in content.columns]
        return Table(source, content.column_names, columns, np.arange(1, len(content) + 1))
    sheets = [sheet._replace(text=kind.without_extras(sheet.text)) for sheet in content if sheet.text.strip()]
    if not sheets:
        raise InputError("the file is empty")
    headers = [(sheet, _known_header(sheet.text, kind)) for sheet in sheets]
    fitting = [(sheet, header) for sheet, header in headers if header] or headers
    if len(fitting) > 1:
        names = listed(str(sheet.name) for sheet, _ in fitting)
        raise InputError(f"the table may be on any of the sheets {names}; save one of them alone")
    [(sheet, header)] = fitting
    if len(sheets) > 1:
        source.note("one_sheet_read", f"Of the sheets in {source.name}, only {sheet.name!r} was read.")
    table = _read_sheet(sheet, header, kind, source)
    if kind.may_have_numbers_as_titles and not table.has_header and table.starts_with_titles():
        return table.under_first_row()
    return table
