"""Opening what a user hands over: a text file, an archive, a workbook, Parquet, or a value in memory.

A table comes out either as text or, where its columns have types, as an Arrow table. Sizes are checked before
anything is unpacked.
"""

import bz2
import codecs
import csv
import dataclasses
import datetime
import gzip
import io
import lzma
import os
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple, Self
from urllib.parse import unquote

import chardet
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..core import storage
from ..core.errors import InputError
from ..core.notes import Note, listed, option, warn_and_keep
from .cells import grouping_mark

MAX_CELLS = 1_000_000_000
MAX_SHEET_ROWS = 2**20  # as in Excel
BYTES_A_CELL = 32  # about what a cell of a sheet costs while it is read

# Formats are told by their first bytes.
PARQUET = b"PAR1"
ZIP = b"PK\x03\x04"
PACKED: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
BINARY = (b"\xd0\xcf\x11\xe0", b"\x93NUMPY", b"\x80", b"ARROW1", b"\x28\xb5\x2f\xfd", PARQUET, ZIP)
JSON_START = re.compile(r'[\s\[]*\{\s*"[^"]*"\s*:')
UNICODE_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# Code pages cannot be told apart with any certainty, so only the commonest is tried.
USUAL_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


@dataclass(frozen=True, eq=False)
class Source:
    """A file or a value in memory, with what the user said about how to read it, and the notes of that reading."""

    given: Any
    argument: str  # what messages call a value in memory
    encoding: str | None = None
    decimal: str | None = None
    notes: list[Note] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"{option('decimal')} must be '.' or ','; got {self.decimal!r}")
        try:
            "".encode("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, TypeError):
            raise InputError(f"{option('encoding')} must be a name such as cp1251; got {self.encoding!r}") from None

    def __str__(self) -> str:
        return os.fspath(self.given) if self.is_file else self.argument

    @property
    def is_file(self) -> bool:
        return isinstance(self.given, str | os.PathLike)

    @property
    def name(self) -> str:
        return Path(str(self)).name

    def beside(self, given: Any, argument: str) -> Self:
        """Another source of the same call, which shares the options and the notes."""
        return dataclasses.replace(self, given=given, argument=argument)

    def note(self, code: str, text: str) -> None:
        self.notes.append(Note(code, text))

    def warn(self, code: str, text: str) -> None:
        warn_and_keep(Note(code, text), self.notes)

    def note_unused(self, titles: list[str], what: str = "columns") -> None:
        if titles:
            self.note("columns_unused", f"In {self.name}, these {what} were not used: {listed(titles)}.")


class Sheet(NamedTuple):
    """A table as text. A sheet of a workbook has a `name`.

    There a cell such as 1.234 was stored as a number, except in the columns that hold one as text.
    """

    text: str
    name: str | None = None
    text_columns: frozenset[int] = frozenset()


@contextmanager
def _reading(kind: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # damage surfaces as zip, XML, Arrow, key or value errors
        cause = " ".join(str(error).split())[:100]
        raise InputError(f"truncated, damaged or not {kind} ({cause}); copy it again, or save it as CSV") from None


def _bytes(path: Path) -> bytes:
    size = path.stat().st_size
    storage.check_size(size, size)
    return path.read_bytes()


def _unpack(archive: IO[bytes], packed_size: int) -> bytes:
    unpacked = io.BytesIO()
    while part := archive.read(2**24):
        unpacked.write(part)
        storage.check_size(unpacked.tell(), packed_size)
    return unpacked.getvalue()


def _only_member(archive: zipfile.ZipFile) -> str:
    """macOS adds hidden files to an archive."""
    names = [name for name in archive.namelist() if not (name.endswith("/") or Path(name).name.startswith("."))]
    if len(names) != 1:
        raise InputError(f"this zip archive holds {listed(names) or 'nothing'}; give one table, as CSV or .xlsx")
    return names[0]


def _unpacked(raw: bytes) -> bytes:
    with _reading("an archive"):
        if raw.startswith(ZIP):
            archive = zipfile.ZipFile(io.BytesIO(raw))
            return _unpack(archive.open(_only_member(archive)), len(raw))
        for start, open_archive in PACKED.items():
            if raw.startswith(start):
                return _unpack(open_archive(io.BytesIO(raw)), len(raw))
    return raw


def _first_bad_line(raw: bytes, encoding: str) -> int:
    good, _, _ = raw.decode(encoding, "replace").partition("\N{REPLACEMENT CHARACTER}")
    return good.count("\n") + 1


def _decoded(raw: bytes, source: Source) -> str:
    if raw.startswith(BINARY):
        raise InputError("this binary file is not a table that can be read; save it as CSV, Parquet or .xlsx")
    # One option serves all the files of a call, so it leaves those alone that are marked as Unicode.
    told = None if raw.startswith(UNICODE_MARKS) else source.encoding
    encoding = told or chardet.detect(raw, max_bytes=len(raw) + 1, include_encodings=USUAL_ENCODINGS)["encoding"]
    encoding = codecs.lookup(encoding or "utf-8").name
    remedy = f"save it as CSV in UTF-8, or name its encoding, as in {option('encoding', 'cp1251')}"
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError:
        line = _first_bad_line(raw, told or "utf-8")
        raise InputError(f"line {line} is not text in {told or 'UTF-8'}; {remedy}") from None
    if "\0" in text:
        raise InputError(f"this is not text in {told or 'Unicode or Windows-1252'}; {remedy}")
    if encoding == "cp1252" and not told and (first := re.search(r"[^\x00-\x7f]", text)):
        sample = text[max(0, first.start() - 10) : first.start() + 20]
        line = _first_bad_line(raw, "utf-8")
        reading = (
            f"{source.name} is not Unicode, as line {line} shows. It was read as Windows-1252, which gives {sample!r}"
        )
        source.warn("not_unicode", f"{reading}. If that looks wrong, {remedy}.")
    return text.lstrip("\N{BYTE ORDER MARK}").rstrip("\x1a")  # DOS ends a file with 1A


def read_text(source: Source) -> str:
    """The text of a file, which may be packed."""
    return _decoded(_unpacked(_bytes(Path(source.given))), source)


def _used_cells(row: tuple[Any, ...]) -> list[Any]:
    """The row without the empty cells at its end, of which a formatted column can make thousands."""
    left = len(row) - row.count(None)
    cells = []
    for value in row:
        if not left:
            break
        left -= value is not None
        is_day = isinstance(value, datetime.datetime) and value.time() == datetime.time()  # kept as its midnight
        cells.append(value.date() if is_day else value)
    return cells


def _sheet(sheet: Any, packed_size: int) -> Sheet:
    sheet.reset_dimensions()  # some programs state a wrong size
    text = io.StringIO()
    writer = csv.writer(text)
    count = 0
    text_columns = set()
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        if number > MAX_SHEET_ROWS:
            raise InputError(f"too large: the sheet {sheet.title!r} has a cell below row {MAX_SHEET_ROWS:,}")
        cells = _used_cells(tuple(row))
        writer.writerow(cells)
        count += len(cells)
        storage.check_size(text.tell() + BYTES_A_CELL * count, packed_size)
        text_columns |= {place for place, cell in enumerate(cells) if isinstance(cell, str) and grouping_mark(cell)}
    return Sheet(text.getvalue(), sheet.title, frozenset(text_columns))


def _is_workbook(raw: bytes) -> bool:
    with _reading("a workbook or zip archive"):
        return "[Content_Types].xml" in zipfile.ZipFile(io.BytesIO(raw)).namelist()


def _workbook(raw: bytes) -> list[Sheet]:
    """The visible sheets that hold anything. A formula gives the value that was last saved."""
    import openpyxl

    with _reading("an .xlsx workbook"), warnings.catch_warnings(action="ignore"):  # on styles, which are not read
        members = zipfile.ZipFile(io.BytesIO(raw)).infolist()
        storage.check_size(sum(member.file_size for member in members), len(raw))
        book = openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=True, keep_links=False)
        sheets = [_sheet(sheet, len(raw)) for sheet in book.worksheets if sheet.sheet_state == "visible"]
    return [sheet for sheet in sheets if sheet.text.strip(",\r\n")]


def _expanded_size(array: pa.Array) -> int:
    """The bytes of an array once each repeated value is written out."""
    if pa.types.is_dictionary(array.type) and not pa.types.is_primitive(array.type.value_type):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if pa.types.is_struct(array.type):
        return sum(map(_expanded_size, array.flatten()))
    return _expanded_size(array.values) if pa.types.is_nested(array.type) else array.nbytes


def _parquet_size(raw: bytes) -> int:
    """The bytes that a Parquet file unpacks to. It stores a repeated text once, so texts are counted in that form."""
    metadata = pq.read_metadata(pa.BufferReader(raw))
    if metadata.num_rows > storage.MAX_ROWS or metadata.num_rows * metadata.num_columns > MAX_CELLS:
        raise InputError(f"too large: the limits are {storage.MAX_ROWS:,} rows and {MAX_CELLS:,} cells")
    widths = {column.path: max(column.length, 4 * column.max_repetition_level, 1) for column in metadata.schema}
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [group.column(place) for group in groups for place in range(group.num_columns)]
    least = sum(chunk.total_uncompressed_size + chunk.num_values * widths[chunk.path_in_schema] for chunk in chunks)
    storage.check_size(least, len(raw))

    texts = {chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"}
    # Arrow can only expand texts that are stored as differences, so those are read a few rows at a time.
    deltas = {chunk.path_in_schema for chunk in chunks if any("DELTA" in name for name in chunk.encodings)} & texts
    file = pq.ParquetFile(pa.BufferReader(raw), read_dictionary=sorted(texts - deltas))
    size = 0
    for batch in file.iter_batches(256 if deltas else 65_536):
        size += sum(map(_expanded_size, batch.columns))
        storage.check_size(size, len(raw))
    return size


def _parquet(raw: bytes) -> pa.Table:
    stored = pq.ParquetFile(pa.BufferReader(raw)).read()
    # pandas saves an evenly spaced index as a start and a step, and not as a column.
    for index in (stored.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and (index["name"] or index["start"] != 0 or index["step"] != 1):
            values = range(index["start"], index["stop"], index["step"])
            if len(values) == len(stored):
                stored = stored.add_column(0, str(index["name"] or ""), pa.array(values))
    titles = ["" if name.startswith("__index_level_") else name.strip() for name in stored.column_names]
    return stored.rename_columns(titles)


def _parquet_folder(folder: Path, source: Source) -> pa.Table:
    """The parts that Spark or Dask wrote, as one table. A subfolder such as `split=val` gives a column."""
    parts = [path.relative_to(folder) for path in folder.rglob("*.parquet")]
    parts = [part for part in parts if not any(name.startswith((".", "_")) for name in part.parts)]
    if not parts:
        raise InputError("it is a folder that holds no .parquet files; name a file")
    parts.sort(key=lambda part: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(part)))  # 2 before 10
    packed_size = sum((folder / part).stat().st_size for part in parts)
    size = 0
    tables = []
    with _reading("a folder of Parquet files with the same columns"):
        for part in parts:
            raw = _bytes(folder / part)
            size += _parquet_size(raw)
            storage.check_size(size, packed_size)
            table = _parquet(raw)
            for title, equals, value in (name.partition("=") for name in part.parent.parts):
                if equals and title not in table.column_names:
                    text = "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
                    table = table.append_column(title, pa.repeat(text, len(table)))
            tables.append(table)
        whole = pa.concat_tables(tables, promote_options="permissive")
    note = f"The {len(parts):,} files in {source.name} were joined in the order of their names."
    source.note("parts_joined", note)
    return whole


def _arrow_column(values: pd.Series) -> pa.Array:
    if isinstance(values.dtype, pd.SparseDtype):
        values = values.sparse.to_dense()
    if values.dtype.kind in "biuf":
        return pa.array(values, from_pandas=True)
    cells = [cell.tolist() if hasattr(cell, "tolist") else cell for cell in values.astype(object).where(values.notna())]
    if any(isinstance(cell, list | tuple) for cell in cells[:100]):
        try:
            return pa.array(cells, pa.large_list(pa.float64()), from_pandas=True)
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            pass  # lists of something else than numbers stay text
    return pa.array(list(map(str, cells)), pa.large_string(), mask=values.isna().to_numpy())


def _frame(frame: object) -> pa.Table:
    """A data frame, as if it had been saved as Parquet. An index that only counts the rows is no column."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"expected the name of a file or a pandas DataFrame; got {type(frame).__name__}")
    named = list(frame.items())
    if any(frame.index.names) or not frame.index.equals(pd.RangeIndex(len(frame))):
        levels = enumerate(frame.index.names)
        named = [(name or "", frame.index.get_level_values(level).to_series()) for level, name in levels] + named
    return pa.table([_arrow_column(values) for _, values in named], names=[str(name).strip() for name, _ in named])


def open_table(source: Source) -> pa.Table | list[Sheet]:
    """A table with typed columns, or else the texts that may hold the table."""
    if not source.is_file:
        return _frame(source.given)
    path = Path(source.given)
    if path.is_dir():
        return _parquet_folder(path, source)
    raw = _bytes(path)
    if raw.startswith(PARQUET):
        with _reading("a Parquet file"):
            _parquet_size(raw)
            return _parquet(raw)
    if raw.startswith(ZIP) and _is_workbook(raw):
        return _workbook(raw)
    text = _decoded(_unpacked(raw), source)
    if JSON_START.match(text):
        raise InputError("JSON is not read as a table; save it as CSV, Parquet or .xlsx")
    return [Sheet(text)]
