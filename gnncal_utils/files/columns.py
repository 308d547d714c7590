"""Which column is which: the one that the user named, or else the one with a documented or a usual title."""

import dataclasses
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

from ..core.errors import InputError
from ..core.notes import listed, option

NONE = "none"  # as a column's name: there is no such column
# Usual titles, in lower case and without separators. The first of each is the documented one.
ID_NAMES = ("node", "nodeid", "nodeids", "nodeidx", "nodeindex", "nodename", "nid", "vertex", "vertexid", "id", "ids")
LABEL_NAMES: tuple[str, ...] = ("label", "labels", "y", "ytrue", "truey", "truelabel", "labeltrue", "trueclass")
LABEL_NAMES += ("truth", "groundtruth", "gt", "gold", "goldlabel")
LABEL_NAMES += ("actual", "target", "targets", "class", "nodelabel", "nodelabels")
# The kind of a score and its class. The second pattern is tried only where the first finds no column.
SCORES = (
    re.compile(r"(prob|logit)(?:\s*_\s*|\s+)(.+)", re.IGNORECASE | re.DOTALL),
    re.compile(r"(prob|logit)(?:s|a|as|ability|abilities)?(?:[\s_.:\[(-]+|(?=\d))(.+?)[\])]?", re.IGNORECASE),
)


@dataclass(frozen=True)
class Choices:
    """The columns that the user named. Where none is named, the reader looks for a usual title.

    They are `optional` if they were named for another file, and then apply only where this one has them.
    With `multilabel`, each column of scores is a yes/no task, and `label` lists columns as a line of CSV does.
    """

    id: str | None = None
    label: str | None = None
    split: str | None = None
    groups: Sequence[str] = ()
    prob: Sequence[str] = ()
    logit: Sequence[str] = ()
    optional: bool = False
    positive: str | int | None = None
    multilabel: bool = False

    def among(self, titles: Sequence[str]) -> Self:
        """The choices that apply to a file with these titles."""
        if not self.optional:
            return self
        known = {*map(plain, titles), NONE}

        def kept(name: str | None) -> str | None:
            return name if name is not None and plain(name) in known else None

        prob, logit = (names if all(map(kept, names)) else () for names in (self.prob, self.logit))
        return dataclasses.replace(
            self, id=kept(self.id), label=kept(self.label), split=kept(self.split), prob=prob, logit=logit
        )


def plain(title: str) -> str:
    """`Node ID`, `node_id` and `nodeId` all give nodeid."""
    return re.sub(r"[\W_]+", "", title.lower())


def find_title(titles: Sequence[str], name: str, argument: str, flag: str | None = None) -> int:
    """The place of the column that the user named with that argument or flag."""
    for spelling in (str, str.casefold, plain):
        wanted = spelling(name.strip())
        places = [place for place, title in enumerate(titles) if spelling(title) == wanted]
        if len(places) > 1:
            raise InputError(f"{option(argument, name, flag=flag)}: that name appears twice")
        if places:
            return places[0]
    raise InputError(
        f"{option(argument, name, flag=flag)}: there is nothing of that name; the file has {listed(titles, 20)}"
    )


def named_by_user(titles: Sequence[str], name: str, argument: str) -> int | None:
    """`find_title`, or None if the name says that there is no such column."""
    if name.lower() == NONE and NONE not in map(plain, titles):
        return None
    return find_title(titles, name, argument)


def is_usual(title: str, names: Collection[str]) -> bool:
    """Neo4j marks a node's id as in `paperId:ID(Paper)`."""
    return plain(re.sub(r".*:ID(\(.*\))?$", "id", title)) in names


def named_as_usual(titles: Sequence[str], names: Sequence[str], taken: Collection[int] = ()) -> list[int]:
    """The place of the column with the documented title, or else the places of all with a usual one."""
    free = {place: title for place, title in enumerate(titles) if place not in taken}
    documented = [place for place, title in free.items() if title.lower() == names[0]]
    if len(documented) > 1:
        raise InputError(f"the column {titles[documented[1]]!r} appears twice")
    return documented or [place for place, title in free.items() if is_usual(title, names)]


def is_index(title: str) -> bool:
    """Whether this is the title that pandas or R leaves above a data frame's index."""
    return bool(re.fullmatch(r"|unnamed: \d+(\.\d+)?|index|idx|level_0", title.lower()))


def is_id_name(title: str) -> bool:
    return is_usual(title, ID_NAMES)


def speaks_of_ids(title: str) -> bool:
    """Whether the title is a usual one for ids, or is like `new_id`, `paperId` or `user_idx`."""
    return is_id_name(title) or bool(re.search(r"(?i:[\W_](id|idx))$|[a-z](Id|ID)$", title))


def is_score(title: str) -> bool:
    return any(pattern.fullmatch(title) for pattern in SCORES)
