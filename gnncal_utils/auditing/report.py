"""An audit's results, as text, JSON and HTML."""

import json
import re
import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .. import storage
from ..calibrators.base import Calibrator
from ..errors import InputError


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return table.astype(object).where(table.notna(), None).to_dict("records")


@dataclass(repr=False, eq=False)
class Report:
    """What `audit` found. It shows itself in Jupyter, and `print` gives a short version.

    `verdict` is the text and `findings` its keywords. `regions` is the table of `worst_regions`, and
    `calibrator` the recommended one, fitted. `to_dict` has all the numbers.
    """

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
    notes: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON. Errors are fractions."""
        return {
            "format_version": storage.FORMAT_VERSION,
            "verdict": self.verdict,
            "findings": self.findings,
            **self.metrics,
            "reliability": _records(self.reliability),
            "local": self.local,
            "regions": _records(self.regions.drop(columns="nodes")),
            "factors": {name: _records(curve.reset_index()) for name, curve in self.factors.items()},
            "recommendation": self.recommendation,
            "left_out": self.left_out,
            "notes": self.notes,
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def save(self, path: storage.PathLike) -> None:
        """Write `.json`, or one self-contained `.html` page."""
        suffix = Path(path).suffix.lower()
        if suffix not in (".json", ".html", ".htm"):
            raise InputError(f"{path}: a report is saved as .html or .json")
        storage.write_text(path, self.to_json() if suffix == ".json" else self._html(page=True))

    def _html(self, *, page: bool) -> str:
        from .page import render  # only a report that is shown pays for Matplotlib

        return render(self, page=page)

    def _repr_html_(self) -> str:
        return self._html(page=False)

    def _advice(self) -> str:
        if self.recommendation is None:
            return ""
        method, after = self.recommendation["method"], self.recommendation["after"]
        basis = f"by cross-validation on {self.recommendation['validation_nodes']:,} validation nodes"
        if method == "none":
            return f"Change nothing: {basis}, no calibrator gains more than its noise."
        return (
            f"Use {method}, chosen {basis}. It keeps every predicted class. On the scored nodes, ECE goes from "
            f"{100 * self.metrics['ece']:.1f} % to {100 * after['ece']:.1f} % "
            f"and NLL from {self.metrics['nll']:.3f} to {after['nll']:.3f}."
        )

    def __repr__(self) -> str:
        m = self.metrics
        lines = [
            self.verdict,
            "",
            f"accuracy {100 * m['accuracy']:.1f} %   NLL {m['nll']:.3f}   Brier {m['brier']:.3f}   "
            f"ECE {100 * m['ece']:.2f} % (floor {100 * m['ece_floor']:.2f} %, p = {m['ece_p_value']:.3f})",
        ]
        if len(self.regions):
            lines += ["", "Worst regions (nodes, confidence, accuracy):"]
            for row in self.regions.head(3).itertuples():
                lines.append(f"  {row.region}: {row.size:,}, {100 * row.confidence:.0f} %, {100 * row.accuracy:.0f} %")
        lines += ["", *filter(None, [self._advice()])]
        lines += [f"Left out: {part}. {mend}" for part, mend in self.left_out.items()] + [
            f"Note: {note}" for note in self.notes
        ]
        printable = (re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", line) for line in lines)  # names must not steer a terminal
        return "\n".join(textwrap.fill(line, 100, break_on_hyphens=False) for line in printable)
