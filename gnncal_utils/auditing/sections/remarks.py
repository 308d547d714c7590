"""The report's end: what was left out, and what made the report."""

from ..blocks import Aside, Block, Heading, Items
from ..results import Results
from ..section import Section


def _origin(results: Results) -> str:
    subject = f" of {results.name}" if results.name else ""
    return f"Audit{subject} by gnncal {results.version}, with seed {results.seed}."


def _page(results: Results) -> list[Block]:
    missing = [f"{part.capitalize()}. {remedy}" for part, remedy in results.left_out.items()]
    left_out: list[Block] = [Heading("Left out"), Items(missing)] if missing else []
    return [*left_out, Aside(_origin(results))]


def _text(results: Results) -> list[str]:
    return [*(f"Left out: {part}. {remedy}" for part, remedy in results.left_out.items()), _origin(results)]


SECTION = Section(name="remarks", page=_page, text=_text)
