"""Each class's mean probability against its share of the labels."""

import pandas as pd

from ..blocks import Block, Cell, Heading, Table
from ..results import Results
from ..section import Section
from ..subject import Subject
from ..verdict import rate_is_off
from ..wording import percent, span

ON_PAGE = 8


def _measure(subject: Subject, results: Results) -> None:
    results.by_class = subject.checks.classes


def _fault(row: pd.Series) -> str:
    if rate_is_off(row):
        return "Too likely." if row["probability"] > row["rate"] else "Too unlikely."
    return f"Where it gets about {percent(row['band_probability'])}, its rate is {percent(row['band_rate'])}."


def _page(results: Results) -> list[Block]:
    """Two classes have a section of their own."""
    if len(results.by_class) <= 2:
        return []
    shown = results.by_class.sort_values("p_value", kind="stable").head(ON_PAGE).sort_index()
    rows = []
    for _, row in shown.iterrows():
        fault = _fault(row) if row["rejected"] else ""
        expected = Cell(percent(row["probability"]), span(row["low"], row["high"]))
        rows.append([Cell(row["class"], fault), expected, Cell(percent(row["rate"]))])
    how = "If the probabilities are true, a class's rate lies in the grey range 95 % of the time."
    if len(shown) < len(results.by_class):
        how += f" These are the {len(shown)} of {len(results.by_class)} classes that fit worst."
    return [Heading("Classes"), Table(["Class", "Mean probability", "True rate"], rows, how)]


SECTION = Section(name="classes", measure=_measure, page=_page)
