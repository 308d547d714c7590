"""The numbers of an audit. `measuring` fills them in; `verdict`, `advice` and `sections` put them into words."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ..calibrators.base import Calibrator
from ..core.notes import Note
from ..core.predictions import NOUNS


@dataclass(frozen=True)
class Options:
    """Those of `audit`, and the most nodes whose neighbourhoods are computed."""

    bins: int
    ess: float
    seed: int
    device: str
    queries: int


@dataclass(repr=False, eq=False)
class Results:
    """`Report` documents the fields. `more` holds further keys of the JSON."""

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
