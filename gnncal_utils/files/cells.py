"""What the text of one cell means: a number, a truth value, nothing, or a text that must stay text."""

import math
import re

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "none", "null", "?", "-")
TRUTHS = {"true": 1, "false": 0, "yes": 1, "no": 0}

# A spreadsheet runs a cell that starts like this. An apostrophe before it keeps it text.
FORMULA = re.compile(r"(?![+-]\d+\.?\d*\Z)'*\s*[=+\-@\t\r]")
HARMLESS = re.compile(r"[+-](\d*[.,]?\d*(e[+-]?\d+)?%?|inf)", re.IGNORECASE)

# 1,234 is a little over one in Germany, and over a thousand in England. 1,234.5 and 1,234,567 leave no doubt.
AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,'’\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d*)?")
OTHER_MARK = {".": ",", ",": "."}


def escape(text: str) -> str:
    """The text, with an apostrophe before it if a spreadsheet would run it as a formula."""
    return f"'{text}" if FORMULA.match(text) and not HARMLESS.fullmatch(text) else text


def unescape(text: str) -> str:
    return text[1:] if text.startswith("'") and FORMULA.match(text[1:]) else text


def _trimmed(cell: str) -> str:
    return cell.strip().replace("\N{MINUS SIGN}", "-")


def grouping_mark(cell: str) -> str | None:
    """The point or comma of a cell such as 1,234, where it may be a decimal mark or may group thousands."""
    match = AMBIGUOUS.fullmatch(_trimmed(cell))
    return match[1] if match else None


def number(cell: str, decimal: str | None = None) -> float:
    """The cell's number, or NaN. `decimal` is needed only for a cell such as 1,234.

    >>> [number(cell) for cell in ("0,5", "87.5%", "1,234.5", "1,234")], number("1,234", decimal=".")
    ([0.5, 0.875, 1234.5, nan], 1234.0)
    """
    cell = _trimmed(cell)
    mark = grouping_mark(cell)
    if "_" in cell or (mark and decimal is None):
        return math.nan
    if (grouped := GROUPED.fullmatch(cell)) and not (mark and mark == decimal):
        cell = cell.replace(grouped[1], "")
    cell = cell.replace(",", ".")
    try:
        if not cell.endswith("%"):
            return float(cell)
        return float(cell[:-1]) / 100 if "e" in cell.lower() else float(cell[:-1].strip() + "e-2")
    except ValueError:
        return math.nan


def is_number(cell: str) -> bool:
    return not math.isnan(number(cell, "."))


def decimal_mark(cell: str) -> str | None:
    """The decimal mark that this cell proves, if it proves one."""
    if ("." not in cell and "," not in cell) or math.isnan(number(cell)):
        return None
    last = max(".,", key=cell.rfind)
    return last if cell.count(last) == 1 else OTHER_MARK[last]
