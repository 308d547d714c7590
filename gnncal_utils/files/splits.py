"""Finding the split in a table: one column of words, or a column of yes and no for each part."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..core.errors import InputError
from ..core.named_split import KIND_WORDS, PART_OF_WORD, words_of
from ..core.notes import option
from ..core.split import ALL_PARTS, Split, parts_of
from ..core.values import whole_number
from .cells import MISSING, TRUTHS
from .columns import named_as_usual, named_by_user, plain
from .tables import Table

SPLIT_NAMES: tuple[str, ...] = ("split", "splits", "set", "subset", "partition", "part", "fold", "stage", "phase")
SPLIT_NAMES += ("mask", "role", "dataset", "datasplit", "splitname", "splittype", "setname", "usage")
NO_PART = -1
NOT_A_PART = -2
FEW_WORDS = 12  # a column with more different texts is no split


class SplitColumns(NamedTuple):
    """The columns that hold a split, and their titles. A row's role is a place in `ALL_PARTS`, or `NO_PART`."""

    columns: list[int]
    titles: str
    roles: np.ndarray

    def split(self) -> Split:
        return Split(**{part: self.roles == role for role, part in enumerate(ALL_PARTS)})


def parts_text(split: Split | None, source: str) -> str:
    """The size of each part and where the split came from, for `Predictions.reading`."""
    if split is None:
        return "no split"
    sizes = [f"{int(getattr(split, part).sum()):,} {part}" for part in parts_of(split)]
    return f"{', '.join(sizes)}, from {source}"


def _part_and_rest(text: str) -> tuple[str | None, list[str]]:
    """`is_train_3` gives train, and the other word 3."""
    words = [word for word in words_of(text) if word not in KIND_WORDS | {"in"}]
    parts = [word for word in words if word in PART_OF_WORD]
    if len(parts) != 1:
        return None, words
    return PART_OF_WORD[parts[0]], [word for word in words if word != parts[0]]


def _role(text: str) -> int:
    part, rest = _part_and_rest(text.lower())
    if part and not rest:
        return ALL_PARTS.index(part)
    return NO_PART if text.strip().lower() in (*MISSING, "unused", "unlabelled", "unlabeled") else NOT_A_PART


def _from_words(table: Table, column: int) -> SplitColumns:
    codes, texts = pd.factorize(table.texts(column))
    roles = np.array([_role(text) for text in texts])[codes]
    if (roles == NOT_A_PART).any():
        position = int(roles.argmin())
        problem = f"the split {texts[codes[position]][:40]!r} is not one of train, val, calib, test or empty"
        raise table.fault(
            position, f"{problem}. If {table.titles[column]!r} is not the split, say which is with {option('split')}"
        )
    return SplitColumns([column], table.listed([column]), roles)


def _looks_like_words(table: Table, column: int) -> bool:
    """Two parts are named in it, or its title suggests a split and its values do not deny that."""
    if len(set(table.sample.texts(column))) > FEW_WORDS:
        return False
    texts = pd.unique(table.texts(column))
    if len(texts) > FEW_WORDS:
        return False
    parts = {role for role in map(_role, texts) if role >= 0}
    title = plain(table.header[column])
    if title in ("set", "subset", "partition") and 1 < len(texts) <= 4 and None not in map(whole_number, texts):
        return True  # parts by number, which are refused: 1 may be val or test
    return len(parts) > 1 or (len(parts) == 1 and title in SPLIT_NAMES)


def _truth(text: str) -> int | None:
    text = text.strip().lower()
    truth = (TRUTHS | {"t": 1, "f": 0, "y": 1, "n": 0, "x": 1}).get(text, whole_number(text))
    if text in MISSING:
        return 0
    return truth if truth in (0, 1) else None


def _from_masks(table: Table, columns: list[int]) -> SplitColumns:
    roles = np.full(len(table), NO_PART)
    for column in columns:
        role = ALL_PARTS.index(str(_part_and_rest(table.header[column])[0]))
        codes, texts = pd.factorize(table.texts(column))
        truths = [_truth(text) for text in texts]
        if None in truths:
            code = truths.index(None)
            problem = f"{table.titles[column]!r} holds {texts[code][:40]!r}, which is not true, false, 1 or 0"
            raise table.fault(int(np.argmax(codes == code)), f"{problem}. If it is no split, see {option('split')}")
        mask = np.array(truths, dtype=bool)[codes]
        if (twice := mask & (roles != NO_PART) & (roles != role)).any():
            raise table.fault(int(twice.argmax()), "the node is in two parts of the split, which must not overlap")
        roles[mask] = role
    return SplitColumns(columns, table.listed(columns), roles)


def mask_columns(header: list[str], taken: Collection[int] = ()) -> list[list[int]]:
    """The columns such as `train_mask` and `is_test`. Those that end in the same number make one split."""
    families: dict[tuple[str, ...], list[int]] = {}
    for place, title in enumerate(header):
        part, rest = _part_and_rest(title)
        counts_nodes = {"id", "ids", "idx", "index"} & set(words_of(title))
        if plain(title) == "cal":  # alone, more often calories than a part
            continue
        if part and place not in taken and not counts_nodes and all(word.isdigit() for word in rest):
            families.setdefault(tuple(rest), []).append(place)

    def is_split(places: list[int]) -> bool:
        """Alone, a title such as `is_valid` or `test` may mean something else."""
        words = set(words_of(header[places[0]]))
        return len(places) > 1 or bool(words & {"mask", "train", "training"}) or {"is", "test"} <= words

    return [places for places in families.values() if is_split(places)]


def find_split(table: Table, name: str | None, taken: Collection[int]) -> SplitColumns | None:
    """The split in the column `name`, or in the column `split`, or else in the only columns that can hold one."""
    if name is not None:
        column = named_by_user(table.titles, name, "split")
        if column is None:
            return None
        families = [places for places in mask_columns(table.header) if column in places]
        if families and not _looks_like_words(table, column):
            return _from_masks(table, families[0])
        return _from_words(table, column)
    if documented := named_as_usual(table.header, ["split"], taken):
        return _from_words(table, documented[0])
    found = [_from_words(table, column) for column in table.others(taken) if _looks_like_words(table, column)]
    taken = {*taken, *(one.columns[0] for one in found)}
    found += [_from_masks(table, columns) for columns in mask_columns(table.header, taken)]
    if not found:
        return None
    if any(not np.array_equal(one.roles, found[0].roles) for one in found):
        titles = table.listed(one.columns[0] for one in found)
        raise InputError(f"the columns {titles} hold different splits; say which the model used with {option('split')}")
    note = f"The split was taken from {found[0].titles}; {option('split')} names another."
    table.source.note("split_guessed", note)
    return found[0]
