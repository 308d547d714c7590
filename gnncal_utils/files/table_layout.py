"""Opening a table of predictions, and keeping track of which of its columns are used."""

from dataclasses import dataclass

from ..core import storage
from ..core.errors import InputError
from .node_ids import Key, Nodes
from .table_columns import (
    Choices,
    embedding_columns,
    is_index,
    is_score,
    named_as_usual,
    named_by_user,
    plain,
    score_columns,
    titles_of,
)
from .table_files import open_table
from .table_labels import in_counting_order
from .text_file import cells_of
from .text_table import Table, is_number


@dataclass
class Layout:
    """A table of predictions: the place of each class's scores by the class's name, and the columns not used."""

    table: Table
    kind: str
    scores: dict[str, int]
    embedding: list[int]
    unused: list[int]

    @property
    def titles(self) -> list[str]:
        return [self.table.title(place) for place in range(len(self.table.header))]

    def places(self, name: str | None, option: str, usual: tuple[str, ...]) -> list[int]:
        """The column that the user named with `option`, or else the unused ones that have a `usual` name."""
        if name is None:
            return named_as_usual(self.titles, usual, set(range(len(self.titles))) - set(self.unused))
        place = named_by_user(self.titles, name, option)
        return [] if place is None else [place]

    def use(self, places: list[int]) -> None:
        self.unused = [place for place in self.unused if place not in places]


def _is_header(cells: list[str]) -> bool:
    return any(map(is_score, cells)) and sum(is_score(cell) or plain(cell) in ("label", "node") for cell in cells) > 1


def _speaks_of_scores(cells: list[str]) -> bool:
    """A header that falls short is found too, so that the error can say what it lacks."""
    return any(is_score(cell) or plain(cell) in ("label", "logit", "prob", "score") for cell in cells)


def open_layout(path: storage.PathLike, choices: Choices, notes: list[str]) -> Layout:
    """The table, with only its scores and embedding marked as used."""
    file, place = open_table(path, _is_header, notes)
    if isinstance(file, Table):
        header = file.header
    elif place := place or file.find(_speaks_of_scores):
        header = titles_of(place.cells)
    else:
        raise InputError("no header row was found; it needs a column prob_CLASS or logit_CLASS for each class")
    named = [name for name in (choices.id, choices.label, choices.split, *choices.groups) if name in header]
    try:
        kind, scores = score_columns(header, [header.index(name) for name in named])
        embedding = embedding_columns(header)
    except InputError as error:
        raise InputError(f"row {place.number + 1}: {error}" if place else str(error)) from None
    if not isinstance(file, Table):
        assert place is not None
        delimiter, number, _ = place

        def is_row(line: str) -> bool:
            """An id or a label may start with #."""
            cells = cells_of(line, delimiter)
            if delimiter == " " and cells[0] == "#":
                return False
            return any(column < len(cells) and is_number(cells[column]) for column in scores.values())

        file.drop_comments(is_row)
        file = file.read(delimiter, number + 1, header, [*scores.values(), *embedding])
    if file.cells.empty:
        raise InputError("there are no rows below the header")
    scores = {name: scores[name] for name in in_counting_order(list(scores))}
    return Layout(file, kind, scores, embedding, file.others([*scores.values(), *embedding]))


def unused_titles(layout: Layout, nodes: Nodes) -> list[str]:
    """The columns that played no part. An index that only counts the rows is not worth a word."""
    table = layout.table
    places = [place for place in layout.unused if table.title(place) != nodes.key.title]
    counting = [place for place in places if is_index(table.header[place])]
    counting = [place for place in counting if Key(0, ids=table.texts(place)).counts_from(0)]
    return [table.title(place) for place in places if place not in counting]
