"""The tables that a sweep makes from its rows. They are written anew each time, and never read."""

from pathlib import Path

import pandas as pd

from ..core import storage
from ..core.errors import InputError
from ..files.text_table import escape
from .latex import to_latex
from .ledger import Ledger
from .paired import PAIR, for_print, paired_table
from .summary import read_runs, summarise


def _csv(table: pd.DataFrame) -> str:
    """A graph is named after its file, and that name must not run as a formula in a spreadsheet."""
    return table.assign(dataset=table["dataset"].map(escape)).to_csv(index=False, lineterminator="\n")


def _paired(rows: pd.DataFrame, profile: str) -> dict[str, str]:
    """The CSV compares with the model itself and with TS. The LaTeX compares with TS, where that was run."""
    bases = [name for name in ("uncalibrated", "ts") if name in set(rows["method"])]
    if not bases:
        return {}
    table = pd.concat(paired_table(rows, base) for base in bases)
    printed = []
    for (dataset, backbone), part in table.groupby(PAIR):
        base = part["against"].iloc[-1]
        caption = (
            f"{dataset}, {backbone}: test metrics in percent (NLL × 100), and paired differences from {base} "
            "with 95 % t intervals over the splits."
        )
        if profile == "smoke":
            caption += " Smoke profile: not a result."
        printed.append(to_latex(for_print(part[part["against"] == base]), caption))
    return {"paired.csv": _csv(table.round(4)), "paired.tex": "\n\n".join(printed) + "\n"}


def write_tables(out: Path, ledger: Ledger) -> list[str]:
    """Write them, and return one line if some cannot be replaced, as on Windows while Excel has them open."""
    problems = []
    with ledger.lock:
        texts = {"summary.csv": _csv(summarise(out))}
        if len(rows := read_runs(out, "hsu-*")):
            texts |= _paired(rows, ledger.profile)
        for name, text in texts.items():
            try:
                storage.write_text(out / name, text)
            except InputError as error:
                problems.append(str(error))
    advice = "All rows are kept; close the file if it is open, and run the sweep again to bring it up to date"
    return [f"{'; '.join(problems)}. {advice}"] if problems else []
