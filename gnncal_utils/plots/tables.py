"""Tables for a notebook."""

import html
from dataclasses import dataclass
from typing import Any

import pandas as pd


def _p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


@dataclass(frozen=True, repr=False, eq=False)
class Captioned:
    """A table under its caption. Jupyter shows it as HTML, and `print` as text."""

    table: pd.DataFrame
    caption: str
    digits: int

    def _formats(self) -> dict[str, Any]:
        p_values = {name: _p_value for name in ("p", "p_value") if name in self.table}
        return {"float_format": lambda value: f"{value:.{self.digits}f}", "formatters": p_values, "na_rep": ""}

    def __repr__(self) -> str:
        return f"{self.caption}\n{self.table.to_string(**self._formats())}"

    def _repr_html_(self) -> str:
        opening, rest = self.table.to_html(**self._formats()).split("\n", 1)
        style = "caption-side: top; text-align: left; min-width: 30em"
        return f'{opening}\n<caption style="{style}">{html.escape(self.caption)}</caption>\n{rest}'


def captioned(table: pd.DataFrame, caption: str, *, digits: int = 2) -> Captioned:
    """A table under its caption, for a notebook to show. No row, column or text is left out, and NaN is blank.

    Args:
        table: the table. Its cells are shown as text, never as HTML.
        caption: what the table holds, with its units.
        digits: the decimals of a float; by default 2. The columns `p` and `p_value` always get three.

    >>> import pandas as pd
    >>> gu.plots.captioned(pd.DataFrame({"ece": [4.567]}, index=["GCN"]), "Test ECE, in percent.", digits=1)
    Test ECE, in percent.
         ece
    GCN  4.6
    """
    return Captioned(table, caption, digits)
