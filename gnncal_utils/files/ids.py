"""The one matcher of ids: finding the rows that edges or features speak of, by a column of ids or by row number."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from ..core.errors import InputError
from ..core.notes import listed, option
from ..core.values import canonical, whole_number
from .columns import ID_NAMES, NONE, is_id_name, is_index, named_as_usual, named_by_user, speaks_of_ids
from .sources import Source
from .tables import Table

ABSENT = -1
SAVETXT = re.compile(r"-?\d\.\d{18}e\+\d\d")  # how numpy.savetxt writes every number
Texts = np.ndarray | Sequence[str]


@dataclass(eq=False)
class Key:
    """One way to name `count` rows: by the distinct `ids` of the column `title`, or without them by row number."""

    count: int
    title: str = ""
    ids: np.ndarray | None = None

    def __str__(self) -> str:
        return "row number, from 0" if self.ids is None else f"the ids in {self.title!r}"

    @cached_property
    def _as_written(self) -> pd.Index:
        return pd.Index(self.ids, dtype=object)

    @cached_property
    def _canonical(self) -> pd.Index:
        return self._as_written.map(canonical).astype(object)

    def rows(self, texts: Texts) -> np.ndarray:
        """The row that each text names, or `ABSENT`."""
        if self.ids is None:
            numbers = [int(text) if text.isdecimal() and len(text) < 10 else whole_number(text) for text in texts]
            rows = np.array([ABSENT if number is None else number for number in numbers], dtype=np.int64)
            return np.where((rows >= 0) & (rows < self.count), rows, ABSENT)
        rows = self._as_written.get_indexer(pd.Index(texts, dtype=object))
        missed = np.flatnonzero(rows == ABSENT)
        if len(missed) and self._canonical.is_unique:
            spellings = [canonical(texts[place]) for place in missed.tolist()]
            rows[missed] = self._canonical.get_indexer(pd.Index(spellings, dtype=object))
        return rows

    def fits(self, texts: Texts) -> bool:
        """Whether every text names a row. A few are tried first, since most keys fail at once."""
        return all((self.rows(some) != ABSENT).all() for some in (texts[:20], texts))

    def counts_from(self, first: int) -> bool:
        """Whether the ids merely number the rows."""
        return self.ids is not None and all(canonical(text) == str(row + first) for row, text in enumerate(self.ids))


def _are_ids(texts: np.ndarray) -> bool:
    return pd.Index(texts, dtype=object).is_unique and "" not in texts


def as_key(table: Table, place: int) -> Key | None:
    """The column as a key, if it has a different text in every row."""
    if not _are_ids(table.sample.texts(place)) or not _are_ids(ids := table.texts(place)):
        return None
    if len(ids) and SAVETXT.fullmatch(ids[0]):
        ids = np.array(list(map(canonical, ids)), dtype=object)
    return Key(len(table), table.titles[place], ids)


def may_hold_ids(table: Table, place: int) -> bool:
    """Fractions are no ids, unless their title says so."""
    with np.errstate(invalid="ignore"):
        return speaks_of_ids(table.titles[place]) or not (table.sample.values(place) % 1 > 0).any()


def _faulty_ids(table: Table, place: int, hint: str = "") -> InputError:
    ids = table.texts(place)
    row = int((pd.Index(ids, dtype=object).duplicated() | (ids == "")).argmax())
    problem = f"{ids[row][:40]!r} is repeated; each must appear once" if ids[row] else "is empty"
    return table.fault(row, f"the node id {problem}{hint}")


def _without_zeros(texts: Texts) -> np.ndarray:
    return np.array([re.sub(r"^0+(?=\d+$)", "", canonical(text)) for text in texts], dtype=object)


@dataclass
class NodeIds:
    """The rows of predictions or of a node table, and the keys by which other files may name them.

    Attributes:
        source: the table of those rows.
        key: the ids, or row numbers where no column is known to hold ids.
        settled: whether `key` is certain, so that no other is tried.
        find_others: gives the unused columns that could be ids. It is called only if they are needed.
        is_likely: whether a title makes its column likelier to hold the ids than row numbers are.
        fault: what is wrong with the column that should hold the ids, if no other column takes its place.
    """

    source: Source
    key: Key
    settled: bool
    find_others: Callable[[], list[Key]] = list
    is_likely: Callable[[str], bool] = is_id_name
    fault: InputError | None = None

    @classmethod
    def of(cls, table: Table, name: str | None, taken: Collection[int]) -> Self:
        """The ids in the column `name`, or else in one with a usual title. `taken` columns hold something else."""

        def others() -> list[Key]:
            places = [place for place in table.others(taken) if table.titles[place] != first_title]
            return list(filter(None, (as_key(table, place) for place in places if may_hold_ids(table, place))))

        if name is None:
            places = named_as_usual(table.titles, ID_NAMES, taken)
        else:
            place = named_by_user(table.titles, name, "id")
            places = [] if place is None else [place]
        key = next(filter(None, (as_key(table, place) for place in places)), Key(len(table)))
        first_title = key.title
        nodes = cls(table.source, key, name is not None, others)
        if places and key.ids is None:
            if name is not None:
                raise _faulty_ids(table, places[0])
            title = table.titles[places[0]]
            hint = f". If {title!r} does not hold the ids, give {option('id')} another column, or none"
            nodes.fault = _faulty_ids(table, places[0], hint)
        return nodes

    @cached_property
    def others(self) -> list[Key]:
        return self.find_others()

    @cached_property
    def _row_numbers(self) -> Key:
        return self.key if self.key.ids is None else Key(self.key.count)

    def _indexes(self) -> list[Key]:
        return [key for key in self.others if is_index(key.title) and not key.counts_from(0)]

    def has_other_order(self) -> bool:
        """Whether some column could number the nodes in another order than the rows'."""
        return any(not key.counts_from(0) for key in self.others)

    def take_index(self) -> None:
        """Where nothing else names the rows, take a data frame's index for the ids."""
        if not self.settled and self.key.ids is None and len(indexes := self._indexes()) == 1:
            [self.key] = indexes
            taken = f"The index {self.key.title!r} was taken for the ids"
            self.source.note("ids_guessed", f"{taken}; {option('id')} names another column, or none.")

    def is_node(self, text: str) -> bool:
        """Whether any key that is still possible takes this text for a node."""
        keys = [self.key] if self.settled else [self.key, self._row_numbers, *self.others]
        return any(key.rows([text])[0] != ABSENT for key in keys)

    def hint(self, texts: Texts) -> str:
        """For an error: the reading under which every text would name a node."""
        for key in self.others:
            if key.fits(texts):
                holds = f"The column {key.title!r} holds every node that it names"
                return f". {holds}; if those are the ids, give it to {option('id')}"
        if self._row_numbers.fits(texts):
            return f". If the file holds row numbers, give {option('id', NONE)}"
        if self.key.ids is None and Key(self.key.count + 1).fits(texts):
            return ". If the file counts from 1, give the rows a column node that does so too"
        return ""

    def choose(self, texts: Texts, what: str) -> Key:
        """The key by which the distinct `texts` of `what` name rows. If none fits, it is the present one."""
        chosen = self.key if self.settled else self._best_fit(texts, what)
        by_row_number_as_told = self.settled and chosen.ids is None
        if not by_row_number_as_told and (chosen.ids is None or not chosen.fits(texts)):
            self._refuse_lost_zeros(texts, what)
        if chosen.ids is not None and chosen.fits(texts):
            self.key = chosen
            self.settled = True
        return chosen

    def _best_fit(self, texts: Texts, what: str) -> Key:
        """Of the keys that fit, those whose title speaks for them come first. Two that differ are refused."""
        keys = dict.fromkeys([self.key, *self.others, self._row_numbers])
        fitting = [key for key in keys if key.fits(texts)]
        expected = [key for key in self.others if self.is_likely(key.title)]
        expected += self._indexes() if self.key.ids is None else [self.key]
        likely = [key for key in fitting if key in expected]

        readings = _distinct_readings(likely or fitting, texts)
        if len(readings) > 1:
            ways = " or by ".join(map(str, readings))
            titles = listed(key.title or NONE for key in readings)
            raise InputError(f"the {what} can be matched by {ways}; decide with {option('id')}, one of {titles}")
        if not readings:
            return self.key
        [chosen] = readings

        if self.key.ids is not None and not likely:
            # Ids that fit in part are more likely incomplete than unrelated, so they stay, and the gap is an error.
            unrelated = (self.key.rows(texts) == ABSENT).all() or self.key.counts_from(1)
            if chosen.ids is not None or not unrelated:
                return self.key
            note = f"The {what} do not fit {self.key}, so they were matched by {chosen}."
            self.source.note("matched_by_row_number", note)
            return chosen
        several_fit = len(_distinct_readings(fitting, texts)) > 1
        if chosen is not self.key or several_fit or (chosen.ids is None and self.has_other_order()):
            note = f"The {what} were matched by {chosen}; {option('id')} names another column, or none."
            self.source.note("ids_guessed", note)
        return chosen

    def _refuse_lost_zeros(self, texts: Texts, what: str) -> None:
        """Spreadsheets turn 001 into 1. Row numbers might then fit, and name the wrong nodes."""
        for key in [self.key] if self.settled else [self.key, *self.others]:
            if key.ids is None:
                continue
            padded = next((text for text in (*key.ids, *texts) if re.fullmatch(r"0\d+", text)), None)
            if padded is None or not _are_ids(ids := _without_zeros(key.ids)):
                continue
            rows = Key(key.count, key.title, ids).rows(_without_zeros(texts))
            if len(set(rows) - {ABSENT}) < min(len(texts), key.count) or (key.rows(texts) == rows).all():
                continue
            if self.settled or not np.array_equal(rows, self._row_numbers.rows(texts)):
                raise InputError(
                    f"the {what} fit {key} only if leading zeros are ignored, as in {padded!r}; write the ids alike "
                    f"in both files, or give {option('id', NONE)} if the {what} use row numbers"
                )


def _distinct_readings(keys: list[Key], texts: Texts) -> list[Key]:
    """One key for each different way in which these match the texts."""
    by_rows: dict[bytes, Key] = {}
    for key in keys:
        by_rows.setdefault(key.rows(texts).tobytes(), key)
    return list(by_rows.values())
