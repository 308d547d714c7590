"""What a page is made of. Sections return these, and `page` turns them into HTML. All text is plain text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Verdict:
    """The opening sentence, with the first of the report's `findings`, which picks its colour."""

    text: str
    finding: str


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Aside:
    """A paragraph in grey, on how to read what stands above it."""

    text: str


@dataclass(frozen=True)
class Code:
    lines: Sequence[str]


@dataclass(frozen=True)
class Items:
    texts: Sequence[str]


@dataclass(frozen=True)
class Cell:
    """A table's cell. `detail` is grey text under it. That of a row's first cell runs under the whole row."""

    text: str
    detail: str = ""


@dataclass(frozen=True)
class Table:
    """A first column of names, and at most three of numbers: more do not fit a phone."""

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""


@dataclass(frozen=True)
class Picture:
    """`draw` fills an empty figure of `size` inches. Up to 3.7 inches wide, a phone shows it at full size."""

    draw: Callable[["Figure"], object]
    description: str
    caption: str = ""
    size: tuple[float, float] = (3.7, 3.5)


@dataclass(frozen=True)
class Row:
    """Side by side where there is room, else one under the other."""

    blocks: Sequence["Block"]


Block = Heading | Verdict | Paragraph | Aside | Code | Items | Table | Picture | Row
