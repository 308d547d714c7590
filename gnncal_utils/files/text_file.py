"""Delimited text as people save it: any common delimiter, decimal mark and line end, with titles and comments."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterator
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..core import storage
from ..core.errors import InputError
from .text_table import Table

MAX_COLUMNS = 20_000
MAX_CELLS = 1_000_000_000
# The header and the decimal mark are looked for in this many characters and rows.
HEAD_SIZE = 2**21
HEAD_ROWS = 200
DELIMITERS = ",;\t|"
COMMENT_MARKS = ("#", "%", "//")
COMMENT = re.compile(r"(?:\A|(?<=[\r\n]))[ \t]*(?:#|%|//)[^\r\n]*")
TOO_MANY = "it has more cells than the header; quote cells that hold the delimiter"

Wanted = Callable[[list[str]], bool]


class Place(NamedTuple):
    """A record of the file: its delimiter, its number from 0, and its cells."""

    delimiter: str
    number: int
    cells: list[str]


def cells_of(line: str, delimiter: str) -> list[str]:
    """The cells of one line."""
    if delimiter == " ":
        return line.split()
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    except csv.Error:
        return [line]


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith(COMMENT_MARKS)


def _filled(cells: pd.DataFrame) -> np.ndarray:
    """The rows that hold more than white space."""
    filled = cells.select_dtypes("number").notna().any(axis=1).to_numpy(copy=True)
    for _, column in cells.select_dtypes(exclude="number").items():
        open_rows = np.flatnonzero(~filled)
        values = column.iloc[open_rows].to_numpy()
        present = pd.notna(values)
        filled[open_rows[present]] = [bool(str(cell).strip()) for cell in values[present].tolist()]
    return filled


class TextFile:
    """The text of a table. A space as the delimiter stands for any run of spaces and tabs."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.lines = max(text.count("\n"), text.count("\r"))
        if self.lines > storage.MAX_ROWS:
            raise InputError(f"too large: it has more than {storage.MAX_ROWS:,} rows; split the file")
        if not text or text.isspace():
            raise InputError("the file is empty")

    def _head(self, delimiter: str) -> Iterator[tuple[list[str], int]]:
        """The first records, each with the position where it ends."""
        head = self.text[:HEAD_SIZE]
        stream = io.StringIO(head.replace("\t", " ") if delimiter == " " else head, newline="")
        reader = csv.reader(iter(stream.readline, ""), delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in islice(reader, HEAD_ROWS):
                yield cells, stream.tell()
        except csv.Error:
            return

    def records(self, delimiter: str) -> Iterator[Place]:
        """The first records that are not empty."""
        for number, (cells, _) in enumerate(self._head(delimiter)):
            bare = [cell.strip() for cell in cells if cell or delimiter != " "]
            if any(bare):
                yield Place(delimiter, number, bare)

    def find(self, wanted: Wanted, delimiters: str = DELIMITERS) -> Place | None:
        """The first record that is `wanted` and is no comment."""
        found = []
        for delimiter in delimiters:
            places = (place for place in self.records(delimiter) if not _is_comment(place.cells))
            found += list(islice((place for place in places if wanted(place.cells)), 1))
        return min(found, key=lambda place: (place.number, -len(place.cells)), default=None)

    def find_header(self, wanted: Wanted) -> Place | None:
        """The header. One that stands in a comment or between spaces must be as wide as the next row."""
        if place := self.find(wanted):
            return place
        for delimiter in DELIMITERS + " ":
            for place, below in pairwise(self.records(delimiter)):
                cells = place.cells
                if cells[0] != "#" or delimiter == " ":
                    cells = cells_of(delimiter.join(cells).lstrip("#%/ "), delimiter)
                # `numpy.savetxt` writes its header as it was given, whatever the delimiter of the rows.
                for titles in (cells, re.split(r"[\s,;|]+", " ".join(cells))):
                    if len(titles) == len(below.cells) and wanted(titles):
                        return place._replace(cells=titles)
        return None

    def drop_comments(self, is_row: Callable[[str], bool]) -> None:
        """Empty each line that starts with #, % or //, unless it `is_row` or lies inside a quoted cell."""
        if not any(mark in self.text for mark in COMMENT_MARKS):
            return
        quotes = 0
        counted = 0

        def replacement(line: re.Match[str]) -> str:
            nonlocal quotes, counted
            quotes += self.text.count('"', counted, line.start())
            stays = quotes % 2 == 1 or is_row(line[0])
            counted = line.start() if stays else line.end()
            return line[0] if stays else ""

        self.text = COMMENT.sub(replacement, self.text)

    def read(self, delimiter: str, skip: int, header: list[str], numeric: Collection[int] = ()) -> Table:
        """The records after the first `skip`. Columns that are not `numeric` stay text."""
        records = list(self._head(delimiter))
        if len(records) < skip:
            raise InputError("there are no rows below the header")
        sample = [cells for cells, _ in records[skip:]]
        width = max([len(header), *map(len, sample)]) + 1
        if width > MAX_COLUMNS or width * self.lines > MAX_CELLS:
            raise InputError(
                f"too large: the limits are {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells; save it as .npz"
            )
        marks = "".join(cells[column] for cells in sample for column in numeric if column < len(cells))
        decimal = "," if marks.count(",") > marks.count(".") else "."
        # A full first row keeps the parser's width fixed.
        body = delimiter.join(['""'] * width) + "\n" + self.text[records[skip - 1][1] if skip else 0 :]
        try:
            cells = pd.read_csv(
                io.BytesIO((body.replace("\t", " ") if delimiter == " " else body).encode()),
                sep=delimiter,
                header=None,
                dtype=dict.fromkeys(set(range(width)) - set(numeric), object),
                decimal="." if delimiter == "," else decimal,
                keep_default_na=False,
                na_values=[""],
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
            )
        except pd.errors.ParserError as error:
            problem = "a quote is never closed" if "EOF" in str(error) else TOO_MANY
            if place := re.search(r"(line|row) (\d+)", str(error)):
                first = 1 if place[1] == "line" else 0  # pandas counts lines from 1 and rows from 0
                problem = f"row {int(place[2]) + skip - first}: {problem}"
            raise InputError(problem) from None
        cells.index += skip
        table = Table(header, cells[_filled(cells)], decimal)
        if (spilled := _filled(table.cells.iloc[:, len(header) :])).any():
            raise table.fault(int(spilled.argmax()), TOO_MANY)
        return table
