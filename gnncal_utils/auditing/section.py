"""What a section of the audit is: what it needs, what it measures, and how that is shown."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .blocks import Block
from .results import Results
from .subject import Subject
from .wording import reworded


@dataclass(frozen=True)
class Need:
    """Something that the input must have. If it lacks it, the report lists the section as left out, with `remedy`.

    A need without a remedy, such as having two classes, is nothing that a user could supply, and goes unmentioned.
    """

    met: Callable[[Subject], bool]
    remedy: str | None = None


def _nothing(*_: object) -> list:
    return []


@dataclass(frozen=True, kw_only=True)
class Section:
    """`measure` runs if all `needs` are met, and writes into the results. It reads no other section's results.

    `page` and `text` are called on every report, and return nothing where their results are missing.
    An `early` section is measured before the others, while the verdict's tests do not yet take up memory.
    """

    name: str
    needs: Sequence[Need] = ()
    early: bool = False
    measure: Callable[[Subject, Results], object] = _nothing
    page: Callable[[Results], Sequence[Block]] = _nothing
    text: Callable[[Results], Sequence[str]] = _nothing

    def run(self, subject: Subject, results: Results) -> None:
        unmet = next((need for need in self.needs if not need.met(subject)), None)
        if unmet is None:
            self.measure(subject, results)
        elif unmet.remedy:
            results.left_out[self.name] = reworded(unmet.remedy, subject.row)
