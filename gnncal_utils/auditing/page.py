"""What a page is made of, and how it becomes HTML. All text is plain text, which the template escapes."""

import base64
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..plots import STYLE
from .results import Results

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PIXELS_PER_INCH = 96  # as CSS defines them
# A 10-point label is 13 pixels high on the page. Twice the resolution keeps it sharp on a phone.
PAGE_STYLE = STYLE | {
    "font.size": 10,
    "legend.fontsize": 9,
    "savefig.dpi": 2 * PIXELS_PER_INCH,
    "savefig.bbox": "standard",
    "text.parse_math": False,
}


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
class PageTable:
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
class SideBySide:
    """Side by side where there is room, else one under the other."""

    blocks: Sequence["Block"]


Block = str | Aside | Code | Items | PageTable | Picture | SideBySide  # a str is a paragraph


@dataclass(frozen=True)
class Section:
    """The `heading` and the `blocks` go on the page. `print` shows the lines of `text` instead."""

    heading: str = ""
    blocks: Sequence[Block] = ()
    text: Sequence[str] = ()


def _encoded(picture: Picture) -> str:
    from matplotlib import style  # only a report that is shown as a page pays for Matplotlib and Jinja
    from matplotlib.figure import Figure

    image = io.BytesIO()
    with style.context(["default", PAGE_STYLE]):
        figure = Figure(picture.size)
        picture.draw(figure)
        figure.savefig(image, format="png", metadata={"Software": None})
    return base64.b64encode(image.getvalue()).decode()


def render(results: Results, sections: Sequence[Section], *, whole: bool) -> str:
    """A `whole` document, or else a fragment for a notebook's output."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gnncal_utils", "auditing"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.filters["encoded"] = _encoded
    environment.filters["pixels"] = lambda inches: round(inches * PIXELS_PER_INCH)
    return environment.get_template("report.html").render(results=results, sections=sections, whole=whole)
