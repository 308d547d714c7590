"""The one parser of labels: from the texts of a label column to class numbers, with or without known classes."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from ..core.arrays import UNLABELLED
from ..core.errors import InputError, RowError
from ..core.notes import listed, option
from ..core.predictions import FEW_ROWS
from ..core.values import canonical, whole_number
from .cells import MISSING, TRUTHS, is_number, number, unescape
from .columns import LABEL_NAMES, named_as_usual, named_by_user, plain
from .sources import Source
from .tables import Table

NO_LABEL = (*MISSING, "unknown", "unlabelled", "unlabeled")
WORDS_LIKE_NO_LABEL = ("Na", "Nan")  # sodium and a name; programs write NA, NaN or nan
FEW_CLASSES = 20  # with more, a column of numbers may be a quantity
SIGNED = (
    "the labels are -1 and 1, but -1 marks an unlabelled node. If it means the negative class, write it as 0, "
    "or, where each class has its scores, name the classes -1 and 1, as in the columns prob_-1 and prob_1"
)


def find_labels(table: Table, name: str | None, taken: Collection[int]) -> int | None:
    """The place of the column `name`, or else of the one with a usual title. `taken` columns hold something else."""
    if name is not None:
        return named_by_user(table.titles, name, "label")
    places = named_as_usual(table.titles, LABEL_NAMES, taken)
    if not places:
        return None
    first, *others = places
    if any(not np.array_equal(table.texts(place), table.texts(first)) for place in others):
        raise InputError(f"any of {table.listed(places)} may hold the labels; say which with {option('label')}")
    if table.titles[first].lower() != "label":
        note = f"The labels were taken from {table.titles[first]!r}; {option('label')} names another column."
        table.source.note("labels_guessed", note)
    return first


def find_task_labels(table: Table, tasks: Sequence[str], taken: Collection[int]) -> dict[str, int]:
    """The place of the column `label_TASK`, or else `TASK`, for each task that has one.

    An exact title goes first, so that the tasks C and C++ each get their own.
    """
    found: dict[str, int] = {}
    spellings: list[Callable[[str], str]] = [str, plain]
    for prefix, spelling in product(("label_", ""), spellings):
        used = {*taken, *found.values()}
        free = defaultdict(list)
        for place, title in enumerate(table.header):
            if place not in used:
                free[spelling(title)].append(place)
        wanted = _places([None if task in found else spelling(prefix + task) or None for task in tasks])
        for title, position in wanted.items():
            if len(free[title]) > 1:
                raise InputError(f"any of {table.listed(free[title])} may hold the labels of {tasks[position]!r}")
            if free[title]:
                [found[tasks[position]]] = free[title]
    return found


def _folded(text: str) -> str:
    """What spellings of a class share. Unlike ids, labels are words, whose letter case does not count."""
    return canonical(unescape(text)).casefold()


def label_number(text: str) -> int | None:
    """A whole number; true and yes count as 1."""
    return TRUTHS.get(text.lower(), whole_number(text))


def _class_numbers(names: Sequence[str]) -> list[int] | None:
    """The number in each name, where the names count from 0 or 1 and differ in nothing else: class_0, class_1, ..."""
    matches = [re.fullmatch(r"(\D*)(\d{1,9})(\D*)", name) for name in names]
    found = [match for match in matches if match]
    if len(found) < len(names) or len({(match[1], match[3]) for match in found}) != 1:
        return None
    numbers = [int(match[2]) for match in found]
    first = min(numbers)
    return numbers if first <= 1 and sorted(numbers) == list(range(first, first + len(names))) else None


def in_counting_order(names: list[str]) -> list[str]:
    """Numbered classes in the order of their numbers, since a sort as text puts 10 before 2."""
    numbers = _class_numbers(names)
    # Bare numbers from 1 are names, and never places.
    if numbers is None or (names[0].isdigit() and min(numbers) == 1):
        return names
    return [name for _, name in sorted(zip(numbers, names, strict=True))]


def _places(keys: Sequence[object]) -> dict[Any, int]:
    """The place of each key that stands only once."""
    repeated = pd.Index(keys, dtype=object).duplicated(keep=False)
    return {key: place for place, key in enumerate(keys) if key is not None and not repeated[place]}


def _by_name(texts: list[str], names: list[str]) -> list[int | None]:
    """The class that each text names: as it is written, in another letter case, or by its number. Else None."""
    exact = _places([canonical(unescape(name)) for name in names]) | _places(names)
    spelt = _places(list(map(_folded, names)))
    numbered = _places(_class_numbers(names) or list(map(label_number, names)))
    # NA beside the class Na is no label, unless the classes are written in another letter case throughout.
    in_other_case = [text for text in texts if canonical(text) not in exact and _folded(text) in spelt]
    case_differs = any(text.lower() not in NO_LABEL or text in WORDS_LIKE_NO_LABEL for text in in_other_case)

    def class_of(text: str) -> int | None:
        no_label = text.lower() in NO_LABEL
        if (place := exact.get(text, exact.get(canonical(text)))) is not None:
            return place
        if _folded(text) in spelt and (case_differs or not no_label):
            return spelt[_folded(text)]
        if label_number(text) in numbered:
            return numbered[label_number(text)]
        return UNLABELLED if no_label or whole_number(text) == UNLABELLED else None

    return [class_of(text) for text in texts]


def _by_place(texts: list[str], names: list[str]) -> list[int | None]:
    """The same, but a number counts the classes from 0."""
    classes = _by_name(texts, names)
    for position, text in enumerate(texts):
        if (place := whole_number(text)) is not None:
            classes[position] = place if UNLABELLED <= place < len(names) else None
    return classes


def check_minus_one(labels: np.ndarray, classes: int, source: Source) -> None:
    """Labels in which -1 was read as unlabelled, though it may be the first class."""
    if len(labels) <= FEW_ROWS or set(np.unique(labels).tolist()) not in ({-1, 1}, set(range(-1, classes - 1))):
        return
    if classes == 2 and labels.max() == 1:
        raise InputError(SIGNED)
    if classes > 2 and 0 in labels:
        note = (
            f"The labels in {source.name} run from -1 to {classes - 2}, so the last of {classes} classes never "
            "occurs, and -1 was read as unlabelled. If -1 is the first class, add 1 to every label."
        )
        source.warn("labels_may_count_from_minus_1", note)


def _distinct(cells: np.ndarray) -> tuple[np.ndarray, list[str]]:
    codes, texts = pd.factorize(cells)
    return codes, [text.strip() for text in texts]


def read_labels(cells: np.ndarray, names: list[str], source: Source) -> tuple[np.ndarray, list[str]]:
    """Each row's class among `names`, by name or else by place; and the names, in the letter case of the labels."""
    codes, texts = _distinct(cells)
    classes = _by_name(texts, names)
    by_place = _by_place(texts, names)
    # Where class names are numbers too, the labels are all names or all places.
    if None in classes and None in by_place:
        named_by_numbers = any(map(whole_number, names)) or _class_numbers(names)
        code = (classes if named_by_numbers else by_place).index(None)
        known = f"a class of the columns ({listed(names)}) nor an index from 0 to {len(names) - 1}"
        raise RowError("labels", int(np.argmax(codes == code)), f"{texts[code][:40]!r} is neither {known}")
    if None in classes:
        classes = by_place
        if _class_numbers(names) is None:
            note = f"The labels are numbers, and count the classes from 0 in this order: {listed(names)}."
            source.note("labels_read_as_places", note)
    elif None not in by_place and by_place != classes:
        note = "The labels were read as the numbers that the classes' names stand for, not as places counted from 0."
        source.note("labels_read_as_names", note)

    labels = np.array(classes, dtype=np.int64)[codes]
    marks = [text for text, label in zip(texts, classes, strict=True) if label == UNLABELLED]
    if UNLABELLED in map(whole_number, marks):
        check_minus_one(labels, len(names), source)
    if near := [text for text in marks if _folded(text) in map(_folded, names)]:
        note = f"The label {listed(near)} was read as unlabelled. If it is a class, spell it as in the header."
        class_occurs = any(_folded(text) in map(_folded, near) for text in texts if text not in marks)
        (source.note if class_occurs else source.warn)("label_like_class", note)
    spellings = {label: text for text, label in zip(texts, classes, strict=True) if label != UNLABELLED}
    respelt = {label: text for label, text in spellings.items() if label is not None and names[label] not in texts}
    return labels, [_spelling(name, respelt.get(label, name)) for label, name in enumerate(names)]


def read_task_labels(table: Table, places: Sequence[int]) -> np.ndarray:
    """(N, T): these columns as 1 for yes, 0 for no and NaN for unknown.

    They are read as one, since a single task may well have only -1 and 1.
    """
    cells = np.column_stack([table.texts(place) for place in places])
    try:
        labels, _ = read_labels(cells.ravel(), ["0", "1"], table.source)
    except RowError as error:
        row, column = divmod(error.row, len(places))
        problem = (
            f"{table.titles[places[column]]!r} holds {cells[row, column][:40]!r}, but a task's label is 1, 0, yes, no, "
            "true, false or empty. A regression target or soft labels cannot be scored"
        )
        raise table.fault(row, problem) from None
    return np.where(labels == UNLABELLED, np.nan, labels).reshape(cells.shape)


def _spelling(name: str, label: str) -> str:
    """`PROB_CAT` above the labels `cat` is the class cat. Numbers keep the spelling of the title."""
    return label if _folded(label) == _folded(name) and not is_number(label) and name == unescape(name) else name


def class_names(cells: np.ndarray) -> list[str]:
    """The classes that a label column holds, in order. -1 is a class only beside 1 alone."""
    _, texts = _distinct(cells)
    texts = [canonical(text) for text in texts if text.lower() not in NO_LABEL or text in WORDS_LIKE_NO_LABEL]
    as_numbers = [text if whole_number(text) is None else str(whole_number(text)) for text in texts]
    if len(set(as_numbers)) == len(set(texts)):  # +1 and 01 are the class 1, unless that would merge two
        texts = as_numbers
    if set(texts) != {"-1", "1"}:
        texts = [text for text in texts if text != "-1"]
    names = list({_folded(text): text for text in reversed(texts)}.values())
    if all(map(is_number, names)):
        return sorted(names, key=lambda name: (number(name, "."), name))
    return in_counting_order(sorted(names, key=_folded))


def _check_class_count(names: list[str], labelled: int, title: str, source: Source) -> None:
    """A quantity has many values, with gaps between them. Classes that are numbers count from 0 or 1."""
    if len(names) < 2:
        raise InputError(f"{title!r} holds fewer than two classes; say which column holds them with {option('label')}")
    if len(names) <= FEW_CLASSES:
        return
    numbers = all(map(is_number, names))
    like_quantity = numbers and _class_numbers(names) is None
    holds = f"{title!r} holds {len(names):,} different values among {labelled:,} nodes"
    regression = "If it is a quantity, that is regression, which is not supported: cut it into ranges first"
    many_fractions = numbers and sum(whole_number(name) is None for name in names) > 5 * FEW_CLASSES
    if many_fractions or len(names) > labelled / (4 if like_quantity else 2):
        advice = f"give {option('label')} another column" + (f". {regression}" if numbers else "")
        raise InputError(f"{holds}, too many for classes; {advice}")
    if like_quantity or (numbers and len(names) > labelled / 10):
        source.warn("many_classes", f"The column {holds}, and each was read as a class. {regression}.")


def read_classes(cells: np.ndarray, title: str, source: Source) -> tuple[np.ndarray, list[str]]:
    """Each row's class, and the names of the classes, for a label column that is all that is known of them."""
    names = class_names(cells)
    codes, texts = _distinct(cells)
    classes = _by_name(texts, names)
    labels = np.array(classes, dtype=np.int64)[codes]
    unlabelled = int((labels == UNLABELLED).sum())
    _check_class_count(names, len(labels) - unlabelled, title, source)

    if names == ["-1", "1"]:
        note = f"The labels in {title!r} are -1 and 1, so -1 was read as a class and not as unlabelled."
        source.note("minus_1_is_a_class", note)
    if padded := [name for name in names if re.fullmatch(r"0\d+", name) and str(int(name)) in names]:
        note = f"In {title!r}, {listed(padded)} and the same without leading zeros were read as different classes."
        source.warn("labels_differ_in_zeros", note)
    words = {canonical(text) for text in texts if not is_number(text) and text.lower() not in NO_LABEL}
    if not words <= set(names):
        note = f"In {title!r}, labels that differ only in letter case were read as one class."
        source.note("label_case_ignored", note)
    if marks := [text for text, label in zip(texts, classes, strict=True) if label == UNLABELLED and text]:
        note = f"{unlabelled:,} nodes are unlabelled, since {listed(marks)} in {title!r} names no class."
        source.note("unlabelled_rows", note)
    return labels, names
