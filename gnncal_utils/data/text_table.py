"""Delimited text as people save it: any common encoding, delimiter, decimal mark and line end."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from .. import storage
from ..errors import InputError

MAX_COLUMNS = 20_000
MAX_CELLS = 1_000_000_000
HEAD_SIZE, HEAD_ROWS = 2**21, 200  # where the header and the decimal mark are looked for
# A spreadsheet runs a cell that starts like this. An apostrophe before it keeps it text.
FORMULA = re.compile(r"(?![+-]\d+\.?\d*\Z)'*\s*[=+\-@\t\r]")


def escape(text: str) -> str:
    return f"'{text}" if FORMULA.match(text) else text


def unescape(text: str) -> str:
    return text[1:] if text.startswith("'") and FORMULA.match(text[1:]) else text


def _unpacked(path: Path) -> bytes:
    size = path.stat().st_size
    storage.check_size(size, size)
    with path.open("rb") as file:
        if not file.peek(2).startswith(b"\x1f\x8b"):
            return file.read()
        parts, total = [], 0
        try:
            with gzip.open(file) as archive:
                while part := archive.read(2**24):
                    storage.check_size(total := total + len(part), size)
                    parts.append(part)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise InputError("the gzip archive is truncated or damaged; copy it again") from None
        return b"".join(parts)


def _decoded(raw: bytes) -> str:
    if raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x93NUMPY", b"\x80", b"PAR1")):
        raise InputError("this is a workbook, archive or other binary file; save it as CSV")
    encodings = ["utf-8-sig", "cp1252"]
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif 0 in raw[:2]:
        encodings = ["utf-16-le" if raw[0] else "utf-16-be"]
    for encoding in encodings:
        try:
            text = raw.decode(encoding)
        except UnicodeError:
            continue
        if "\0" not in text:
            return text.lstrip("\ufeff").rstrip("\x1a")
    raise InputError("this is not text in UTF-8, UTF-16 or Windows-1252; save it as CSV in UTF-8")


def _records(head: str, delimiter: str) -> Iterator[tuple[list[str], int]]:
    """The first records, each with the position where it ends."""
    stream = io.StringIO(head, newline="")
    try:
        for cells in islice(
            csv.reader(iter(stream.readline, ""), delimiter=delimiter, skipinitialspace=True), HEAD_ROWS
        ):
            yield cells, stream.tell()
    except csv.Error:
        return


@dataclass
class Table:
    """Cells by column number. The index holds each row's number in the file, from 1; empty rows are gone."""

    header: list[str]
    cells: pd.DataFrame
    decimal: str

    def fault(self, position: int, problem: str) -> InputError:
        return InputError(f"row {self.cells.index[position]}: {problem}")

    def texts(self, column: int) -> pd.Series:
        texts = self.cells[column].fillna("").astype(object)
        return texts.map(unescape) if any(text[:1] == "'" for text in texts.to_numpy()) else texts

    def numbers(self, column: int) -> np.ndarray:
        cells = self.cells[column]
        if cells.dtype.kind in "if":
            values = cells.to_numpy(np.float64)
        else:
            values = np.array([_number(str(cell), self.decimal) for cell in cells], dtype=np.float64)
        if not np.isfinite(values).all():
            position = int(np.argmin(np.isfinite(values)))
            cell = "" if pd.isna(cells.iloc[position]) else str(cells.iloc[position]).strip()
            problem = f"holds {cell[:40]!r}, which is not one plain, finite number" if cell else "is empty"
            raise self.fault(position, f"{self.header[column]!r} {problem}")
        return values


def _number(cell: str, decimal: str) -> float:
    """NaN unless the cell is clearly one number. 1,234 among decimal points is not: it may be a thousand."""
    cell = cell.strip().replace("\u2212", "-")
    if "_" in cell or re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}[{'.' if decimal == ',' else ','}]\d{{3}}", cell):
        return np.nan
    try:
        cell = cell.replace(",", ".")
        if not cell.endswith("%"):
            return float(cell)
        return float(cell[:-1]) / 100 if "e" in cell.lower() else float(cell[:-1].strip() + "e-2")
    except ValueError:
        return np.nan


class TextFile:
    """Call its methods inside `storage.naming`."""

    def __init__(self, path: storage.PathLike) -> None:
        self.text = _decoded(_unpacked(Path(path)))
        self.lines = max(self.text.count("\n"), self.text.count("\r"))
        if self.lines > storage.MAX_ROWS:
            raise InputError(f"too large: it has more than {storage.MAX_ROWS:,} rows; split the file")
        if not self.text or self.text.isspace():
            raise InputError("the file is empty")

    def find(self, wanted: Callable[[list[str]], bool], delimiters: str = ",;\t|") -> tuple[str, int, list[str]] | None:
        """The delimiter, number (from 0) and cells of the first record that is `wanted`."""
        found = []
        for delimiter in delimiters:
            for number, (cells, _) in enumerate(_records(self.text[:HEAD_SIZE], delimiter)):
                if wanted(cells := [cell.strip() for cell in cells]):
                    found.append((delimiter, number, cells))
                    break
        return min(found, key=lambda place: (place[1], -len(place[2])), default=None)

    def read(self, delimiter: str, skip: int, header: list[str], numeric: Collection[int] = ()) -> Table:
        """The records after the first `skip`. Columns that are not `numeric` stay text."""
        records = list(_records(self.text[:HEAD_SIZE], delimiter))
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
                io.BytesIO(body.encode()),
                sep=delimiter,
                header=None,
                dtype={column: object for column in range(width) if column not in numeric},
                decimal="." if delimiter == "," else decimal,
                keep_default_na=False,
                na_values=[""],
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
            )
        except pd.errors.ParserError as error:
            place = re.search(r"(line|row) (\d+)", str(error))
            row = f"row {int(place[2]) + skip - (place[1] == 'line')}: " if place else ""
            raise InputError(row + ("a quote is never closed" if "EOF" in str(error) else _TOO_MANY)) from None
        cells.index += skip
        table = Table(header, cells[_filled(cells)], decimal)
        if (spilled := _filled(table.cells.iloc[:, len(header) :])).any():
            raise table.fault(int(spilled.argmax()), _TOO_MANY)
        return table


_TOO_MANY = "it has more cells than the header; quote cells that hold the delimiter"


def _filled(cells: pd.DataFrame) -> np.ndarray:
    """The rows that hold more than white space."""
    filled = cells.select_dtypes("number").notna().any(axis=1).to_numpy(copy=True)
    for _, column in cells.select_dtypes(exclude="number").items():
        open_rows = np.flatnonzero(~filled & column.notna().to_numpy())
        filled[open_rows] = [bool(str(cell).strip()) for cell in column.to_numpy()[open_rows]]
    return filled
