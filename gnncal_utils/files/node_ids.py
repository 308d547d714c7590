"""Finding the rows that another file speaks of: by an id column, or by row number."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from ..core.errors import InputError
from ..core.notes import listed
from .table_columns import ID_NAMES, is_index, named_as_usual
from .text_table import whole_number

ABSENT = -1
AS_FLOAT = re.compile(r"[+-]?(0|[1-9]\d*)[.,]\d*(e[+-]?\d+)?|\d+e[+-]\d+", re.IGNORECASE)


def bare(text: str) -> str:
    """The id without spaces around it, and `5` for `5.0`, as a column of floats writes it. `05` stays."""
    text = text.strip()
    number = whole_number(text) if AS_FLOAT.fullmatch(text) else None
    return text if number is None else str(number)


@dataclass(eq=False)
class Key:
    """One way to name `count` rows: by the distinct `ids` of the column `title`, or without them by row number."""

    count: int
    title: str = ""
    ids: np.ndarray | None = None

    def __str__(self) -> str:
        return "row number, from 0" if self.ids is None else f"the ids in {self.title!r}"

    @cached_property
    def _exact(self) -> pd.Index:
        return pd.Index(self.ids, dtype=object)

    @cached_property
    def _bare(self) -> pd.Index:
        return pd.Index([bare(text) for text in self._exact], dtype=object)

    def rows(self, texts: np.ndarray | list[str]) -> np.ndarray:
        """The row that each text names, or `ABSENT`."""
        if self.ids is None:
            numbers = [int(text) if text.isdecimal() and len(text) < 10 else whole_number(text) for text in texts]
            rows = np.array([ABSENT if number is None else number for number in numbers], dtype=np.int64)
            return np.where((rows >= 0) & (rows < self.count), rows, ABSENT)
        rows = self._exact.get_indexer(pd.Index(texts, dtype=object))
        missed = np.flatnonzero(rows == ABSENT)
        if len(missed) and self._bare.is_unique:
            rows[missed] = self._bare.get_indexer(pd.Index([bare(texts[place]) for place in missed], dtype=object))
        return rows

    def counts_from(self, first: int) -> bool:
        """Whether the ids merely number the rows."""
        return self.ids is not None and all(bare(text) == str(row + first) for row, text in enumerate(self.ids))


def as_key(title: str, texts: np.ndarray) -> Key | None:
    """The column as a key, if it has a different text in every row."""
    if len(set(texts[:100])) < len(texts[:100]) or not pd.Index(texts, dtype=object).is_unique or "" in texts:
        return None
    return Key(len(texts), title, texts)


def _different(matches: dict[Key, np.ndarray]) -> list[Key]:
    """One key for each different way in which these match."""
    keys: list[Key] = []
    for key, rows in matches.items():
        if not any(np.array_equal(rows, matches[other]) for other in keys):
            keys.append(key)
    return keys


def _is_usual(title: str) -> bool:
    return bool(named_as_usual([title], ID_NAMES))


@dataclass
class Nodes:
    """The rows of the predictions or of a node table, as edges and features may name them.

    Attributes:
        key: the ids, or row numbers where no column is known to hold ids.
        settled: whether the user or a documented name chose `key`, so that nothing else is tried.
        find_others: gives the unused columns that could be ids.
        table: what messages call these rows.
        is_likely: whether a title makes its column likelier to hold the ids than row numbers are.
        answers: the titles of columns that hold the labels, and so are no features in any table.
        fault: what is wrong with the column that should hold the ids. It is raised unless another column is chosen.
    """

    key: Key
    settled: bool
    find_others: Callable[[], list[Key]] = list
    notes: list[str] = field(default_factory=list)
    table: str = "the predictions"
    is_likely: Callable[[str], bool] = _is_usual
    answers: list[str] = field(default_factory=list)
    fault: InputError | None = None

    @cached_property
    def others(self) -> list[Key]:
        return self.find_others()

    def _indexes(self) -> list[Key]:
        return [key for key in self.others if is_index(key.title) and not key.counts_from(0)]

    def take_index(self) -> None:
        """Where nothing else names the rows, take a data frame's index for the ids."""
        if not self.settled and self.key.ids is None and len(indexes := self._indexes()) == 1:
            self.key = indexes[0]
            self.notes.append(
                f"The index {self.key.title!r} was taken for the ids; --id names another column, or none."
            )

    def is_node(self, text: str) -> bool:
        """Whether any reading takes this text for a node."""
        keys = [self.key] if self.settled else [self.key, Key(self.key.count), *self.others]
        return any(key.rows([text])[0] != ABSENT for key in keys)

    def _fitting(self, texts: np.ndarray, keys: list[Key]) -> dict[Key, np.ndarray]:
        matches = {key: key.rows(texts) for key in keys if (key.rows(texts[:20]) != ABSENT).all()}
        return {key: rows for key, rows in matches.items() if (rows != ABSENT).all()}

    def hint(self, texts: np.ndarray) -> str:
        """For an error: the option under which every text would name a node."""
        for key in self._fitting(texts, [*self.others, Key(self.key.count)]):
            if key.ids is None:
                return ". If the file holds row numbers, give --id none"
            return f". The column {key.title!r} holds every node that it names; if those are the ids, give it to --id"
        return ""

    def choose(self, texts: np.ndarray, what: str) -> Key:
        """The key by which the distinct `texts` of `what` name rows. Two readings that both fit are refused."""
        if self.settled:
            return self.key
        numbers = Key(self.key.count)
        fitting = self._fitting(texts, [self.key, *self.others, numbers])
        usual = [key for key in self.others if self.is_likely(key.title)]
        usual += self._indexes() if self.key.ids is None else [self.key]
        likely = {key: rows for key, rows in fitting.items() if key in usual}
        keys = _different(likely or fitting)
        if len(keys) > 1:
            readings = " or by ".join(map(str, keys))
            titles = listed("none" if key.ids is None else key.title for key in keys)
            raise InputError(f"the {what} can be matched by {readings}; decide with --id, one of {titles}")
        if not keys:
            return self.key
        chosen = keys[0]
        if not likely and self.key.ids is not None:
            # Ids that fit in part are more likely incomplete than unrelated.
            unrelated = (self.key.rows(texts) == ABSENT).all() or self.key.counts_from(1)
            if chosen.ids is not None or not unrelated:
                return self.key
        self._tell(chosen, what, len(_different(fitting)) > 1)
        if chosen.ids is not None:
            self.key = chosen
            self.settled = True
        return chosen

    def _tell(self, chosen: Key, what: str, open_to_doubt: bool) -> None:
        if chosen.ids is None and self.key.ids is not None:
            self.notes.append(f"The {what} do not fit {self.key}, so they were matched by {chosen}.")
        elif chosen is not self.key or open_to_doubt or (chosen.ids is None and self._any_other_order()):
            self.notes.append(f"The {what} were matched by {chosen}; --id names another column, or none.")

    def _any_other_order(self) -> bool:
        return any(not key.counts_from(0) for key in self.others)
