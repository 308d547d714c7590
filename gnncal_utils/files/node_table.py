"""A table with one row a node: its ids, its labels, its split and the columns that are left."""

import numpy as np
import pandas as pd

from ..core import storage
from ..core.arrays import UNLABELLED
from ..core.errors import InputError
from ..core.notes import listed
from .feature_files import first_full_row
from .node_ids import Key, Nodes, as_key
from .table_columns import ID_NAMES, LABEL_NAMES, named_as_usual, named_by_user, plain, speaks_of_ids, titles_of
from .table_files import open_table
from .table_labels import folded, in_counting_order
from .text_file import cells_of
from .text_table import UNKNOWN, Table, is_number, whole_number

NO_LABEL = (*UNKNOWN, "unknown", "unlabelled", "unlabeled")
FEW_CLASSES = 20  # with more, and under two nodes a class, the column holds something else


def titles(table: Table) -> list[str]:
    return [table.title(place) for place in range(len(table.header))]


def open_nodes(path: storage.PathLike, named: list[str], notes: list[str]) -> Table:
    """The table under the header that has one of the `named` columns, or a usual one."""
    known = {*map(plain, named), *ID_NAMES, *LABEL_NAMES} - {""}

    def is_header(cells: list[str]) -> bool:
        return sum(map(bool, cells)) > 1 and any(plain(cell) in known for cell in cells)

    file, place = open_table(path, is_header, notes)
    if not isinstance(file, Table):
        delimiter, number, cells = place or first_full_row(file)
        header = titles_of(cells)
        file.drop_comments(lambda line: len(cells_of(line, delimiter)) == len(header) and line.split()[0] != "#")
        sample = [record.cells for record in file.records(delimiter) if record.number > number]
        # Whatever may be an id or a label stays text, so that 007 stays 007.
        numeric = []
        for column, title in enumerate(header):
            values = [row[column] for row in sample if column < len(row)]
            may_be_ids = len(set(values)) == len(values) and all(value.isdigit() for value in values)
            if not (may_be_ids or plain(title) in known or speaks_of_ids(title)):
                numeric.append(column)
        file = file.read(delimiter, number + 1, header, numeric)
    if file.cells.empty:
        raise InputError("there are no rows below the header")
    return file


def label_column(table: Table, name: str | None, taken: set[int], notes: list[str]) -> int | None:
    """The place of the labels; None only if the user says that there are none."""
    if name is not None:
        return named_by_user(titles(table), name, "--label")
    places = named_as_usual(titles(table), LABEL_NAMES, taken)
    if len(places) != 1:
        options = listed(map(table.title, places or table.others(taken)), 20)
        raise InputError(f"say which column holds the classes with --label; the header row offers {options}")
    if table.title(places[0]).lower() != "label":
        notes.append(f"The labels were taken from {table.title(places[0])!r}; --label names another column.")
    return places[0]


def _class_name(text: str) -> str | None:
    """`2.0` and `2` are one class."""
    text = text.strip()
    number = whole_number(text)
    if number is not None:
        return str(number)
    return None if text.lower() in NO_LABEL else text


def _in_order(names: list[str]) -> list[str]:
    if all(map(is_number, names)):
        return sorted(names, key=lambda name: float(name.replace(",", ".").rstrip("%")))
    return in_counting_order(sorted(names, key=folded))


def read_classes(table: Table, place: int, notes: list[str]) -> tuple[np.ndarray, list[str]]:
    """Each row's class, and the classes' names in order. Letter case makes no difference."""
    title = table.title(place)
    codes, texts = pd.factorize(table.texts(place))
    found = [_class_name(text) for text in texts]
    if set(found) - {None} == {"-1", "1"}:
        notes.append(f"The labels in {title!r} are -1 and 1, so -1 was read as a class and not as unlabelled.")
    else:
        found = [None if name == "-1" else name for name in found]
    spellings: dict[str, str] = {}
    merged = [name and spellings.setdefault(folded(name), name) for name in found]
    if merged != found:
        notes.append(f"In {title!r}, labels that differ only in letter case were read as one class.")
    if len(spellings) < 2:
        raise InputError(f"{title!r} holds fewer than two classes; say which column holds them with --label")

    names = _in_order(list(spellings.values()))
    numbers = {name: number for number, name in enumerate(names)}
    labels = np.array([numbers.get(name or "", UNLABELLED) for name in merged])[codes]
    unlabelled = int((labels == UNLABELLED).sum())
    if len(names) > max(FEW_CLASSES, (len(labels) - unlabelled) / 2):
        raise InputError(f"{title!r} holds {len(names):,} different values, too many for classes; give --label another")
    if marks := [text.strip() for text, name in zip(texts, found, strict=True) if name is None and text.strip()]:
        notes.append(f"{unlabelled:,} nodes are unlabelled, since {listed(marks)} in {title!r} names no class.")
    return labels, names


def classes_text(labels: np.ndarray, names: list[str], title: str) -> str:
    """The classes with their sizes, which show a misspelt one."""
    sizes = np.bincount(labels[labels != UNLABELLED])
    shown = [f"{name[:40]!r} ({size:,})" for name, size in zip(names[:FEW_CLASSES], sizes, strict=False)]
    rest = f" and {len(names) - len(shown):,} more" if len(names) > len(shown) else ""
    return f"{sizes.sum():,} from {title!r}: {', '.join(shown)}{rest}"


def _repeated(table: Table, place: int, hint: str = "") -> InputError:
    ids = table.texts(place)
    seen = {"": -1}
    row = next(row for row, text in enumerate(ids) if seen.setdefault(text, row) != row)
    problem = f"{ids[row][:40]!r} is repeated; each must appear once" if ids[row] else "is empty"
    return table.fault(row, f"the node id {problem}{hint}")


def _keys(table: Table, taken: set[int]) -> dict[int, Key]:
    """The columns that could hold ids, by their places."""
    head = table.head()
    keys = {}
    for place in table.others(taken):
        title = table.title(place)
        has_fractions = (head.values(place) % 1 > 0).any()
        if has_fractions and not speaks_of_ids(title):
            continue
        if as_key(title, head.texts(place)) and (key := as_key(title, table.texts(place))):
            keys[place] = key
    return keys


def find_nodes(table: Table, name: str | None, taken: set[int], notes: list[str]) -> Nodes:
    """The ways in which edges may name the rows. Unless the user named a column, the edges choose among them."""
    count = len(table.cells)
    keys = _keys(table, taken)

    def nodes_by(key: Key) -> Nodes:
        return Nodes(key, name is not None, lambda: list(keys.values()), notes, "the node table", speaks_of_ids)

    if name is not None:
        place = named_by_user(titles(table), name, "--id")
        if place is None:
            return nodes_by(Key(count))
        if key := as_key(table.title(place), table.texts(place)):
            return nodes_by(key)
        raise _repeated(table, place)

    usual = named_as_usual(titles(table), ID_NAMES, taken)
    nodes = nodes_by(next((keys.pop(place) for place in usual if place in keys), Key(count)))
    if usual and nodes.key.ids is None:
        # Row numbers must not stand in for ids that are merely faulty. Only a column that the edges match may.
        hint = f". If {table.title(usual[0])!r} does not hold the ids, give --id another column, or none"
        nodes.fault = _repeated(table, usual[0], hint)
    return nodes
