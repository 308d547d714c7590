"""The one rule for when two ids, labels or groups are the same value."""

import re
import unicodedata

WHOLE_NUMBER_AS_FLOAT = re.compile(r"(-?\d+)\.0+")


def canonical(value: object) -> str:
    """The text that all spellings of a value share. Two values are equal if this text is.

    A column of whole numbers turns into floats as soon as one cell is blank, so 2019.0 equals 2019. Spaces around a
    text, and the way in which Unicode composes an accent, do not count. Leading zeros and letter case do.

    >>> [canonical(value) for value in (2019.0, "2019.0", " 2019", "007", "2.50")]
    ['2019', '2019', '2019', '007', '2.50']
    """
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    text = unicodedata.normalize("NFC", str(value)).strip()
    whole = WHOLE_NUMBER_AS_FLOAT.fullmatch(text)
    return whole[1] if whole else text
