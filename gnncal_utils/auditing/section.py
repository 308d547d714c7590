"""What a section of the audit is: what it needs, the results that it fills in, and how those are shown."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ..calibrators.base import Calibrator
from ..core.notes import Note
from ..core.predictions import NOUNS
from .page import Block
from .subject import Subject


@dataclass(repr=False, eq=False)
class Results:
    """The numbers of an audit, which `Report` documents. A section without a field of its own writes into `more`."""

    verdict: str = ""
    findings: list[str] = field(default_factory=list)
    metrics: dict[str, Any] = field(default_factory=dict)
    reliability: pd.DataFrame = field(default_factory=pd.DataFrame)
    local: dict[str, Any] | None = None
    map: tuple[np.ndarray, np.ndarray] | None = None
    regions: pd.DataFrame = field(default_factory=pd.DataFrame)
    factors: dict[str, pd.DataFrame] = field(default_factory=dict)
    recommendation: dict[str, Any] | None = None
    calibrator: Calibrator | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)

    name: str | None = None
    seed: int = 0
    version: str = ""
    reading: dict[str, Any] = field(default_factory=dict)
    tests: dict[str, dict[str, Any]] = field(default_factory=dict)
    edge_correlation: float | None = None
    by_class: pd.DataFrame = field(default_factory=pd.DataFrame)
    binary: dict[str, Any] | None = None
    groups: pd.DataFrame = field(default_factory=pd.DataFrame)
    map_nodes: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    comparison: dict[str, Any] | None = None
    acceptance: dict[str, Any] | None = None
    more: dict[str, Any] = field(default_factory=dict)

    @property
    def about(self) -> str:
        """What the rows are: nodes, pairs or graphs."""
        return self.reading.get("about", "nodes")

    @property
    def row(self) -> str:
        """What one row is called: a node, a pair or a graph."""
        return NOUNS[self.about]

    def rejected(self, test: str) -> bool:
        """Whether this one of the verdict's tests was made, and found an error."""
        return test in self.tests and self.tests[test]["rejected"]


@dataclass(frozen=True)
class Need:
    """Something that the input must have. If it lacks it, the report lists the section as left out, with `remedy`.

    In a remedy, `{row}` stands for node, pair or graph.
    A need without a remedy, such as having two classes, is nothing that a user could supply, and goes unmentioned.
    """

    met: Callable[[Subject], bool]
    remedy: str | None = None


def _nothing(*_: object) -> list:
    return []


@dataclass(frozen=True, kw_only=True)
class Section:
    """`measure` runs if all `needs` are met, and writes into the results.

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
            results.left_out[self.name] = unmet.remedy.format(row=subject.row)
