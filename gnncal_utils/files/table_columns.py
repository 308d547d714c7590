"""Which column is which: by the user's word, by its documented name, or by a usual one."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ..core.errors import InputError
from ..core.notes import listed
from .text_table import unescape

NONE = "none"  # as a column's name: there is no such column
# Usual names, in lower case and without separators. The first of each is the documented one.
ID_NAMES = ("node", "nodeid", "nodeids", "nodeidx", "nodeindex", "nodename", "nid", "vertex", "vertexid", "id", "ids")
LABEL_NAMES: tuple[str, ...] = ("label", "labels", "y", "ytrue", "truey", "truelabel", "labeltrue", "trueclass")
LABEL_NAMES += ("truth", "groundtruth", "gt", "gold", "goldlabel")
LABEL_NAMES += ("actual", "target", "targets", "class", "nodelabel", "nodelabels")

BINARY = "For one probability p, write prob_0 = 1 - p and prob_1 = p; for one logit z, logit_0 = 0 and logit_1 = z"

# The second pattern of each pair is tried only where the first finds no column.
SCORES = (
    re.compile(r"(prob|logit)(?:\s*_\s*|\s+)(.+)", re.IGNORECASE | re.DOTALL),
    re.compile(r"(prob|logit)(?:s|a|as|ability|abilities)?(?:[\s_.:\[(-]+|(?=\d))(.+?)[\])]?", re.IGNORECASE),
)
EMBEDDING = (re.compile(r"emb[\s_]+(\d+)", re.IGNORECASE), re.compile(r"emb(?:ed|edding)?[\s_.-]*(\d+)", re.IGNORECASE))


@dataclass(frozen=True)
class Choices:
    """The columns that the user named. None leaves the choice to the reader.

    They are `optional` if they were named for another file, and then apply only where this one has them.
    """

    id: str | None = None
    label: str | None = None
    split: str | None = None
    groups: Sequence[str] = ()
    optional: bool = False

    def among(self, titles: Sequence[str]) -> "Choices":
        """The choices that apply to a file with these titles."""
        if not self.optional:
            return self
        known = {*map(plain, titles), NONE}

        def kept(name: str | None) -> str | None:
            return name if name is not None and plain(name) in known else None

        return Choices(kept(self.id), kept(self.label), kept(self.split))


def plain(title: str) -> str:
    """`Node ID`, `node_id` and `nodeId` all give nodeid."""
    return re.sub(r"[\W_]+", "", title.lower())


def named_by_user(titles: Sequence[str], name: str, option: str) -> int | None:
    """The place of the column `name`, or None if the name says that there is no such column."""
    for spelling in (str, str.casefold, plain):
        places = [place for place, title in enumerate(titles) if spelling(title) == spelling(name.strip())]
        if len(places) > 1:
            raise InputError(f"{option} {name}: that name appears twice")
        if places:
            return places[0]
    if name.lower() == NONE and option != "--group":
        return None
    raise InputError(f"{option} {name}: there is nothing of that name; the file has {listed(titles, 20)}")


def named_as_usual(titles: Sequence[str], names: Sequence[str], taken: Collection[int] = ()) -> list[int]:
    """The place of the column with the documented name, or else the places of all with a usual one."""
    free = {place: title for place, title in enumerate(titles) if place not in taken}
    documented = [place for place, title in free.items() if title.lower() == names[0]]
    if len(documented) > 1:
        raise InputError(f"the column {titles[documented[1]]!r} appears twice")
    # Neo4j marks a node's id as in `paperId:ID(Paper)`.
    bare = {place: re.sub(r".*:ID(\(.*\))?$", "id", title) for place, title in free.items()}
    return documented or [place for place, title in bare.items() if plain(title) in names]


def is_index(title: str) -> bool:
    """Whether this is the title that pandas or R leaves above a data frame's index."""
    return bool(re.fullmatch(r"|unnamed: \d+(\.\d+)?|index|idx|level_0", title.lower()))


def speaks_of_ids(title: str) -> bool:
    """Whether the title is a usual one for ids, or is like `new_id`, `paperId` or `user_idx`."""
    return bool(named_as_usual([title], ID_NAMES) or re.search(r"(?i:[\W_](id|idx))$|[a-z](Id|ID)$", title))


def is_score(title: str) -> bool:
    return any(pattern.fullmatch(title) for pattern in SCORES)


def score_columns(header: list[str], taken: Collection[int] = ()) -> tuple[str, dict[str, int]]:
    """The kind of the scores, `prob` or `logit`, and the place of each class's column by the class's name."""
    kinds: dict[str, dict[str, int]] = {}
    for pattern in SCORES:
        for place, title in enumerate(header):
            match = None if place in taken else pattern.fullmatch(title)
            if match and kinds.setdefault(match[1].lower(), {}).setdefault(match[2], place) != place:
                raise InputError(f"the column {title!r} appears twice")
        if kinds:
            break
    if not kinds:
        raise InputError(
            f"it needs a column prob_CLASS or logit_CLASS for each class; it has {listed(header)}. {BINARY}"
        )
    if len(kinds) > 1:
        raise InputError("there are both prob_ and logit_ columns; keep one kind")
    kind, places = kinds.popitem()
    if len(places) < 2:
        raise InputError(f"there is a column for only one class; give one for every class. {BINARY}")
    return kind, places


def embedding_columns(header: list[str]) -> list[int]:
    """The places of `emb_0`, `emb_1`, ... in the order of their numbers."""
    places: dict[int, int] = {}
    for pattern in EMBEDDING:
        for place, title in enumerate(header):
            if (match := pattern.fullmatch(title)) and places.setdefault(int(match[1]), place) != place:
                raise InputError(f"the column {title!r} appears twice")
        if places:
            break
    return [places[number] for number in sorted(places)]


def titles_of(cells: list[str]) -> list[str]:
    """The header's cells, without the apostrophes that kept them text in a spreadsheet."""
    return [unescape(cell) for cell in cells]
