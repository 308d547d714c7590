"""The one rule for when two ids, labels or groups are the same value."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

ABSENT = -1
NUMBER = re.compile(r"[+-]?\d{1,20}(?:[.,]\d{0,30})?(?:e[+-]?\d{1,2})?", re.IGNORECASE)
# A number as a column of floats writes it. 05 and 1e5 may be codes, and 1,000 may be a thousand.
WRITTEN_AS_FLOAT = re.compile(r"[+-]?(0|[1-9]\d*)(\.|,(?!000$))\d*(e[+-]?\d+)?|\d+e[+-]\d+", re.IGNORECASE)


def whole_number(text: str) -> int | None:
    """2 for `2`, `2.0`, `2,0` and `2.000e+00`. None if the text is no whole number."""
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    if not NUMBER.fullmatch(text):
        return None
    value = Decimal(text.replace(",", "."))
    return int(value) if value == int(value) and abs(value) < 2**63 else None


def canonical(value: object) -> str:
    """The text that all spellings of a value share. Two values are equal if this text is.

    A column of whole numbers turns into floats as soon as one cell is blank, so 2019.0 equals 2019. Spaces around a
    text, and the way in which Unicode composes an accent, do not count. Leading zeros and letter case do.

    >>> [canonical(value) for value in (2019.0, "2019.0", " 2019", "2.019e+03", "007", "2.50")]
    ['2019', '2019', '2019', '2019', '007', '2.50']
    """
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    text = unicodedata.normalize("NFC", str(value)).strip()
    number = whole_number(text) if WRITTEN_AS_FLOAT.fullmatch(text) else None
    return text if number is None else str(number)


def places_of(values: Sequence[str], known: Sequence[str]) -> list[int]:
    """Where each value stands among the `known` ones, or ABSENT. The same spelling goes before an equal value."""
    by_spelling = {name: place for place, name in enumerate(known)}
    by_value = {canonical(name): place for place, name in enumerate(known)}
    return [by_spelling.get(value, by_value.get(canonical(value), ABSENT)) for value in values]
