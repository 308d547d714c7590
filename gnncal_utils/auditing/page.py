"""Blocks as HTML, with the figures inside."""

import base64
import io
from collections.abc import Sequence

import jinja2
from matplotlib import style
from matplotlib.figure import Figure

from ..plots import STYLE
from .blocks import Block, Picture

PIXELS_PER_INCH = 96  # as CSS defines them
# A 10-point label is 13 pixels high on the page. Twice the resolution keeps it sharp on a phone.
PAGE_STYLE = STYLE | {
    "font.size": 10,
    "legend.fontsize": 9,
    "savefig.dpi": 2 * PIXELS_PER_INCH,
    "savefig.bbox": "standard",
    "text.parse_math": False,
}


def _encoded(picture: Picture) -> str:
    image = io.BytesIO()
    with style.context(["default", PAGE_STYLE]):
        figure = Figure(picture.size)
        picture.draw(figure)
        figure.savefig(image, format="png", metadata={"Software": None})
    return base64.b64encode(image.getvalue()).decode()


def render(title: str, blocks: Sequence[Block], *, whole: bool) -> str:
    """A `whole` document, or else a fragment for a notebook's output."""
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
    return environment.get_template("report.html").render(title=title, blocks=blocks, whole=whole)
