"""Opening a table, whichever way it was saved: as text, as a workbook or as Parquet."""

import codecs
import csv
import datetime
import gzip
import io
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import Any

import pandas as pd

from ..core import storage
from ..core.errors import InputError
from .in_memory import InMemory
from .text_file import MAX_CELLS, Place, TextFile, Wanted
from .text_table import Table

CHUNK_ROWS = 65_536


def _unpacked(path: Path) -> bytes:
    size = path.stat().st_size
    storage.check_size(size, size)
    with path.open("rb") as file:
        if not file.peek(2).startswith(b"\x1f\x8b"):
            return file.read()
        parts = []
        total = 0
        try:
            with gzip.open(file) as archive:
                while part := archive.read(2**24):
                    total += len(part)
                    storage.check_size(total, size)
                    parts.append(part)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise InputError("the gzip archive is truncated or damaged; copy it again") from None
        return b"".join(parts)


def _decoded(raw: bytes) -> str:
    if raw.startswith((b"\xd0\xcf\x11\xe0", b"\x93NUMPY", b"\x80", b"PK\x03\x04", b"PAR1")):
        raise InputError("this binary file is not a table that can be read; save it as CSV, Parquet or .xlsx")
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


def read_text(path: storage.PathLike) -> str:
    """The text of a file, which may be gzipped. Call it inside `storage.naming`."""
    return _decoded(_unpacked(Path(path)))


def _cell_text(value: object) -> object:
    """A workbook keeps a date as midnight of that day."""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date()
    return value


def _sheet_text(sheet: Any, size: int) -> str:
    sheet.reset_dimensions()  # some programs state a wrong size
    text = io.StringIO()
    writer = csv.writer(text)
    for row in sheet.iter_rows(values_only=True):
        writer.writerow(map(_cell_text, row))
        storage.check_size(text.tell(), size)
    return text.getvalue()


def _sheets(path: Path) -> dict[str, TextFile]:
    """The visible sheets that hold anything, as CSV text. A formula gives the value that was last saved."""
    import openpyxl

    size = path.stat().st_size
    with zipfile.ZipFile(path) as archive:
        storage.check_size(sum(member.file_size for member in archive.infolist()), size)
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # on styles and other parts that are not read
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        texts = {sheet.title: _sheet_text(sheet, size) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    return {name: TextFile(text) for name, text in texts.items() if text.strip(",\r\n")}


def _parquet(path: Path) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        rows = file.metadata.num_rows
        if rows > storage.MAX_ROWS or rows * file.metadata.num_columns > MAX_CELLS:
            raise InputError(f"too large: the limits are {storage.MAX_ROWS:,} rows and {MAX_CELLS:,} cells")
        batches = []
        total = 0
        for batch in file.iter_batches(CHUNK_ROWS):
            total += batch.nbytes
            storage.check_size(total, path.stat().st_size)
            batches.append(batch)
        stored = pa.Table.from_batches(batches, file.schema_arrow)
    # pandas saves an evenly spaced index as a start and a step, and not as a column.
    for index in (stored.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and (index["name"] or index["start"] != 0 or index["step"] != 1):
            values = range(index["start"], index["stop"], index["step"])
            if len(values) == rows:
                stored = stored.add_column(0, str(index["name"] or ""), pa.array(values))
    header = ["" if name.startswith("__index_level_") else name.strip() for name in stored.column_names]
    return _typed(header, stored.columns)


def _typed(header: list[str], columns: list[Any]) -> Table:
    """A table of Arrow's columns."""
    cells = pd.DataFrame({place: pd.arrays.ArrowExtensionArray(column) for place, column in enumerate(columns)})
    cells.index += 1
    return Table(header, cells, typed=True)


def _frame(frame: object) -> Table:
    """A data frame, as if it had been saved as Parquet. An index that only counts the rows is no column."""
    import pyarrow as pa

    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"expected the name of a file or a pandas DataFrame; got {type(frame).__name__}")
    named = list(frame.items())
    if any(frame.index.names) or not frame.index.equals(pd.RangeIndex(len(frame))):
        levels = enumerate(frame.index.names)
        named = [(name or "", frame.index.get_level_values(level).to_series()) for level, name in levels] + named
    columns = []
    for _, values in named:
        if isinstance(values.dtype, pd.SparseDtype):
            values = values.sparse.to_dense()
        if values.dtype.kind not in "biuf":  # Arrow refuses a column of mixed kinds
            values = values.astype(object).map(str, na_action="ignore").astype(object)
        columns.append(pa.array(values, from_pandas=True))
    return _typed([str(name).strip() for name, _ in named], columns)


def _sources(path: Path) -> dict[str, TextFile] | dict[str, Table]:
    start = b""
    if path.is_file():  # a pipe can be read only once
        with path.open("rb") as file:
            start = file.read(4)
    try:
        if start == b"PAR1":
            return {"": _parquet(path)}
        if start == b"PK\x03\x04":
            return _sheets(path)
    except InputError:
        raise
    except Exception as error:  # damage surfaces as zip, XML, Arrow, key or value errors
        kind = "a Parquet file" if start == b"PAR1" else "an .xlsx workbook"
        cause = " ".join(str(error).split())[:100]
        raise InputError(f"truncated, damaged or not {kind} ({cause}); copy it again, or save it as CSV") from None
    return {"": TextFile(read_text(path))}


def open_table(path: storage.PathLike, is_header: Wanted, notes: list[str]) -> tuple[TextFile | Table, Place | None]:
    """The file's text with the place of its header, if it has one; or else the typed table itself.

    The kind of file is told by its content. Of a workbook, the one sheet with such a header is taken.
    Call it inside `storage.naming`.
    """
    if isinstance(path, InMemory):
        return _frame(path.value), None
    sources = _sources(Path(path))
    if not sources:
        raise InputError("the workbook is empty")
    places = {name: one.find_header(is_header) if isinstance(one, TextFile) else None for name, one in sources.items()}
    names = [name for name, place in places.items() if place] or list(sources)
    if len(names) > 1:
        raise InputError(f"the table may be on any of the sheets {', '.join(map(repr, names))}; save one of them alone")
    if len(sources) > 1:
        notes.append(f"Of the sheets in {Path(path).name}, only {names[0]!r} was read.")
    return sources[names[0]], places[names[0]]
