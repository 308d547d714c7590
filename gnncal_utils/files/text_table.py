"""The cells of a user's table, and how a cell's text becomes a number or stays text."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd

from ..core.errors import InputError

# A spreadsheet runs a cell that starts like this. An apostrophe before it keeps it text.
FORMULA = re.compile(r"(?![+-]\d+\.?\d*\Z)'*\s*[=+\-@\t\r]")
HARMLESS = re.compile(r"[+-](\d*[.,]?\d*(e[+-]?\d+)?%?|inf)", re.IGNORECASE)
WHOLE = re.compile(r"[+-]?\d{1,20}(?:[.,]\d{0,30})?(?:e[+-]?\d{1,2})?", re.IGNORECASE)
UNKNOWN = ("", "na", "n/a", "#n/a", "<na>", "nan", "none", "null", "?", "-")
TRUTHS = {"true": 1, "false": 0, "yes": 1, "no": 0}


def escape(text: str) -> str:
    """The text, with an apostrophe before it if a spreadsheet would run it as a formula."""
    return f"'{text}" if FORMULA.match(text) and not HARMLESS.fullmatch(text) else text


def unescape(text: str) -> str:
    return text[1:] if text.startswith("'") and FORMULA.match(text[1:]) else text


def whole_number(text: str) -> int | None:
    """2 for `2`, `2.0`, `2,0` and `2.000e+00`."""
    text = text.strip().replace("\u2212", "-")
    if not WHOLE.fullmatch(text):
        return None
    value = Decimal(text.replace(",", "."))
    return int(value) if value == int(value) and abs(value) < 2**63 else None


def number(cell: str, decimal: str = ".") -> float:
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


def is_number(cell: str) -> bool:
    return not np.isnan(number(cell.replace(",", ".")))


@dataclass
class Table:
    """Cells by column number. The index holds each row's number in the file, from 1; empty rows are gone.

    The cells of a `typed` table are Arrow's, as Parquet stores them. Those of any other are texts, or
    numbers in the columns where numbers were expected.
    """

    header: list[str]
    cells: pd.DataFrame
    decimal: str = "."
    typed: bool = False

    def fault(self, position: int, problem: str) -> InputError:
        return InputError(f"row {self.cells.index[position]}: {problem}")

    def head(self) -> "Table":
        """The first rows, for a quick look at a column."""
        return Table(self.header, self.cells.iloc[:100], self.decimal, self.typed)

    def title(self, column: int) -> str:
        """A column without a title goes by the name that pandas gives it."""
        return self.header[column] or f"Unnamed: {column}"

    def others(self, used: Collection[int]) -> list[int]:
        """The columns that are not `used`, and that have a title or a value."""
        places = [place for place in range(len(self.header)) if place not in used]
        return [place for place in places if self.header[place] or self.cells[place].notna().any()]

    def texts(self, column: int) -> np.ndarray:
        """One string a row, which is empty for an empty cell."""
        cells = self.cells[column]
        if self.typed and cells.dtype.kind in "iufU":
            return cells.astype("large_string[pyarrow]").to_numpy(object, na_value="")
        if self.typed or pd.api.types.infer_dtype(cells) not in ("string", "empty"):
            texts = np.array([str(value) for value in cells.tolist()], dtype=object)
            return np.where(cells.isna(), "", texts)
        texts = cells.fillna("").to_numpy(object)
        if "'" in "".join(texts.tolist()):
            return np.array([unescape(text) for text in texts], dtype=object)
        return texts

    def values(self, column: int) -> np.ndarray:
        """One float a row, which is NaN where the cell is not a number."""
        cells = self.cells[column]
        if cells.dtype.kind in "iuf":
            return cells.to_numpy(np.float64, na_value=np.nan)
        return np.array([number(str(cell), self.decimal) for cell in cells.tolist()], dtype=np.float64)

    def numbers(self, column: int, *, minus_infinity: bool = False) -> np.ndarray:
        """`values`, which must all be finite, or else minus infinity if that is allowed."""
        values = self.values(column)
        good = values < np.inf if minus_infinity else np.isfinite(values)
        if not good.all():
            position = int(good.argmin())
            cells = self.cells[column].iloc[[position]]
            cell = "" if cells.isna().item() else str(cells.iloc[0]).strip()
            problem = f"holds {cell[:40]!r}, which is not one plain, finite number" if cell else "is empty"
            raise self.fault(position, f"{self.title(column)!r} {problem}")
        return values
