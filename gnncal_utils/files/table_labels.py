"""From the texts of a label column to class numbers."""

import re
import unicodedata

import numpy as np
import pandas as pd

from ..core.arrays import UNLABELLED
from ..core.errors import InputError, RowError
from ..core.notes import listed
from ..core.predictions import FEW_ROWS
from .text_table import TRUTHS, UNKNOWN, whole_number

SIGNED = (
    "the labels are -1 and 1, but -1 marks an unlabelled node. If it means the negative class, write it as 0, "
    "or name the classes -1 and 1, as in the columns prob_-1 and prob_1"
)


def class_numbers(names: list[str]) -> list[int] | None:
    """The number in each name, where the names count from 0 or 1 and differ in nothing else: class_0, class_1, ..."""
    matches = [re.fullmatch(r"(\D*)(\d{1,9})(\D*)", name) for name in names]
    found = [match for match in matches if match]
    if len(found) < len(names) or len({(match[1], match[3]) for match in found}) > 1:
        return None
    numbers = [int(match[2]) for match in found]
    first = min(numbers)
    return numbers if first <= 1 and sorted(numbers) == list(range(first, first + len(names))) else None


def in_counting_order(names: list[str]) -> list[str]:
    """Numbered classes in the order of their numbers, since a sort as text puts 10 before 2."""
    numbers = class_numbers(names)
    # Bare numbers from 1 are names, and never places.
    if numbers is None or (names[0].isdigit() and min(numbers) == 1):
        return names
    return [name for _, name in sorted(zip(numbers, names, strict=True))]


def folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _number(text: str) -> int | None:
    return TRUTHS.get(text.lower(), whole_number(text))


def _by_name(texts: list[str], names: list[str]) -> list[int | None]:
    """The class that each text names, None where it names none."""
    spellings = [folded(name) for name in names]
    numbers: list[int | None] = [*(class_numbers(names) or map(whole_number, names))]

    def class_of(text: str) -> int | None:
        if text in names:
            return names.index(text)
        if spellings.count(folded(text)) == 1:
            return spellings.index(folded(text))
        number = _number(text)
        if number is not None and numbers.count(number) == 1:
            return numbers.index(number)
        return UNLABELLED if text.lower() in UNKNOWN or number == UNLABELLED else None

    return [class_of(text) for text in texts]


def _by_place(texts: list[str], names: list[str]) -> list[int | None]:
    """The same, but a number counts the classes from 0."""
    classes = _by_name(texts, names)
    for position, text in enumerate(texts):
        if (number := whole_number(text)) is not None:
            classes[position] = number if UNLABELLED <= number < len(names) else None
    return classes


def refuse_signed(labels: np.ndarray, classes: int) -> None:
    if classes == 2 and len(labels) > FEW_ROWS and set(np.unique(labels).tolist()) == {-1, 1}:
        raise InputError(SIGNED)


def read_labels(cells: np.ndarray, names: list[str], notes: list[str]) -> np.ndarray:
    """Each row's class, by name or else by place. A name takes the letter case that the labels give it."""
    codes, found = pd.factorize(cells)
    texts = [text.strip() for text in found[: 10 * len(names) + 100]]
    classes = _by_name(texts, names)
    by_place = _by_place(texts, names)
    # Where class names are numbers too, the labels are all names or all places.
    if None in classes and None in by_place:
        named_by_numbers = any(map(whole_number, names)) or class_numbers(names)
        code = (classes if named_by_numbers else by_place).index(None)
        known = f"a class of the columns ({listed(names)}) nor an index from 0 to {len(names) - 1}"
        raise RowError("labels", int(np.argmax(codes == code)), f"{texts[code][:40]!r} is neither {known}")
    if len(texts) < len(found):
        raise InputError(f"the label column holds {len(found)} different texts for {len(names)} classes")
    if None in classes:
        classes = by_place
        if class_numbers(names) is None:
            notes.append(f"The labels are numbers, and count the classes from 0 in this order: {listed(names)}.")
    elif None not in by_place and by_place != classes:
        notes.append("The labels were read as the numbers in the classes' names, not as places counted from 0.")
    for text, label in zip(texts, classes, strict=True):
        if label is not None and label >= 0 and folded(text) == folded(names[label]) and names[label] not in texts:
            names[label] = text
    labels = np.array(classes)[codes]
    if any(whole_number(text) == -1 and label == UNLABELLED for text, label in zip(texts, classes, strict=True)):
        refuse_signed(labels, len(names))
    return labels
