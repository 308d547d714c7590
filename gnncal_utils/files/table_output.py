"""Writing a table: as CSV in which a user's text stays text in a spreadsheet, or as Parquet."""

import csv
import gzip
import re
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..core import storage
from .text_table import escape

TABLE_SUFFIXES = (".csv", ".csv.gz", ".parquet")
Columns = Sequence[tuple[str, Any]]  # a title and one value a row


def is_parquet(path: storage.PathLike) -> bool:
    return Path(path).suffix.lower() == ".parquet"


def frame_columns(frame: pd.DataFrame) -> Columns:
    return [(str(title), values.reset_index(drop=True)) for title, values in frame.items()]


def typed(texts: np.ndarray) -> Any:
    """The texts as integers, floats or truth values where that changes none of them, and otherwise as they are."""
    cells = texts.copy()
    cells[texts == ""] = None
    codes, distinct = pd.factorize(cells)
    for kind, parse in (("Int64", int), ("Float64", float), ("boolean", "True".__eq__)):
        try:
            if len(distinct) and all(str(parse(text)) == text != "nan" for text in distinct):
                return pd.array([parse(text) for text in distinct], dtype=kind).take(codes, allow_fill=True)
        except (ValueError, TypeError, OverflowError):
            continue
    return pd.array(cells, dtype="string")


def _write_parquet(columns: Columns, path: storage.PathLike) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    arrays: dict[str, Any] = {}
    for place, (title, values) in enumerate(columns):
        title = title or f"Unnamed: {place}"
        arrays[f"{title}.{place}" if title in arrays else title] = pa.array(values, from_pandas=True)
    with storage.atomic(path) as file:
        pq.write_table(pa.table(arrays), file)


def write_csv_table(columns: Columns, path: storage.PathLike) -> bool:
    """Write CSV, packed if the name ends in `.gz`. Returns whether any text needed an apostrophe."""
    titles = [escape(title) for title, _ in columns]
    guarded = titles != [title for title, _ in columns]
    cells = {}
    texts = ["".join(titles)]
    for place, (_, values) in enumerate(columns):
        if not pd.api.types.is_numeric_dtype(values):
            codes, distinct = pd.factorize(np.asarray(values, dtype=object))  # a missing value has the code -1
            safe = [escape(str(text)) for text in distinct]
            guarded |= safe != [str(text) for text in distinct]
            texts.append("".join(safe))
            values = pd.Series(np.array([*safe, ""], dtype=object)[codes], dtype=object)
        cells[place] = values
    text = "".join(texts)
    # Quotes keep a cell whole where a spreadsheet splits at other marks, and Excel needs the mark to read UTF-8.
    quoting = csv.QUOTE_MINIMAL if text.isascii() and not re.search(r"[\s;|#%]", text) else csv.QUOTE_NONNUMERIC
    encoding = "utf-8" if text.isascii() else "utf-8-sig"
    packed = Path(path).suffix.lower() == ".gz"
    with storage.atomic(path) as file, gzip.GzipFile("", "wb", 6, file, 0) if packed else nullcontext(file) as target:
        pd.DataFrame(cells).to_csv(
            target, header=titles, index=False, quoting=quoting, lineterminator="\n", encoding=encoding, mode="wb"
        )
    return guarded


def write_table(columns: Columns, path: storage.PathLike) -> list[str]:
    """Write Parquet or CSV, as the name says. Returns notes on what had to change."""
    if is_parquet(path):
        _write_parquet(columns, path)
    elif write_csv_table(columns, path):
        return [f"In {Path(path).name}, texts that a spreadsheet would run as formulas have an apostrophe before them."]
    return []
