"""The tables that a sweep makes from its rows: `summary.csv`, `paired.csv` and `paired.tex`.

They are written anew each time, and never read. The summary has the names and units of the published tables.
"""

from pathlib import Path

import pandas as pd

from ...core import storage
from ...core.errors import InputError
from ..protocols.measures import FERRINI_BINS
from ..protocols.quoted import published
from ..protocols.tables import METHOD, PAIR, paired_table, to_csv, to_latex
from .ledger import Ledger, read_rows

KEYS = ["paper", "dataset", "backbone", "method", "recipe", "metric", "bins", "gamma"]
GLOBAL = ["accuracy", "nll", "brier", "ece", "ece_floor", "classwise_ece", "kde_ece", "confidence", "local_bias"]
NEWER = {"on_graph": ["floor", "local_bias"], "fixed_neighbours": ["local_bias"]}  # the columns that each mark changed


def _refuse_copies(tables: dict[Path, pd.DataFrame]) -> None:
    """A renamed or copied table still names its graph inside, and would be averaged with that graph's own table."""
    seen: dict[tuple[str, ...], Path] = {}
    for path, rows in tables.items():
        kind = path.stem.split("-")[:2]  # such as hsu and gcn
        for backbone, dataset in rows.reindex(columns=["backbone", "dataset"]).drop_duplicates().to_numpy():
            first = seen.setdefault((*kind, backbone, dataset), path)
            if first != path:
                raise InputError(f"{first} and {path.name} both hold rows of {dataset}; move one out of the folder")


def read_runs(folder: Path, pattern: str) -> pd.DataFrame:
    """The per-run rows of all tables `folder/runs/PATTERN.csv`."""
    tables = {path: read_rows(path) for path in sorted((folder / "runs").glob(f"{pattern}.csv"))}
    _refuse_copies(tables)
    return pd.concat(tables.values(), ignore_index=True) if tables else pd.DataFrame()


def _measured_alike(rows: pd.DataFrame) -> pd.DataFrame:
    """Where an older table was continued, its values of another null or of other neighbourhoods are left out."""
    rows = rows.copy()
    for mark, columns in NEWER.items():
        if mark in rows:
            newer = rows[mark].notna()
            continued = newer.groupby(rows["dataset"]).transform("any")
            rows.loc[continued & ~newer, columns] = float("nan")
    return rows


def _long(rows: pd.DataFrame, paper: str, metrics: list[str], bins: int | None) -> pd.DataFrame:
    """A row for each run and metric, with its `value` in percent. `bins` are those of the paper's ECE."""
    rows = rows.assign(paper=paper).rename(columns={"floor": "lce_floor"})
    long = rows.melt([key for key in KEYS if key in rows], [metric for metric in metrics if metric in rows], "metric")
    long["value"] *= long["metric"].map(lambda metric: 1 if metric == "ess" else 100)
    if bins:
        long["bins"] = long["metric"].map({"ece": bins, "ece_floor": bins, "classwise_ece": 15, "local_bias": 15})
    return long.dropna(subset="value").reindex(columns=[*KEYS, "value"])


def summarise(folder: Path) -> pd.DataFrame:
    """Mean and population standard deviation over runs. A published cell that was not run has `runs` 0."""
    sources = (
        ("hsu-*", "hsu", GLOBAL, 15),
        ("inferred-gat-*", "hsu", GLOBAL, 15),
        ("inferred-local-*", "ferrini", ["lce", "lce_floor", "ess"], None),
        ("ferrini-global-*", "ferrini", GLOBAL, FERRINI_BINS),
        ("ferrini-local-*", "ferrini", ["lce", "lce_floor", "ess", "local_bias"], None),
    )
    parts = [
        _long(_measured_alike(rows), paper, metrics, bins)
        for pattern, paper, metrics, bins in sources
        if len(rows := read_runs(folder, pattern))
    ]
    cells = published().assign(recipe="published", value=float("nan"))[[*KEYS, "value"]]
    values = pd.concat([*parts, cells]).astype({"bins": "Int64", "gamma": float}).groupby(KEYS, dropna=False)["value"]
    summary = pd.DataFrame({"mean": values.mean(), "sd": values.std(ddof=0), "runs": values.count()})
    return summary.round(4).reset_index()


def _for_print(table: pd.DataFrame) -> pd.DataFrame:
    """A `paired_table` of one graph and backbone, with a row for each method."""

    def with_interval(row: pd.Series) -> str:
        interval = "" if pd.isna(row["low"]) else f" [{row['low']:+.2f}, {row['high']:+.2f}]"
        return f"{row['difference']:+.2f}{interval}".replace("-", "−")

    columns = {}
    for metric, title in (("accuracy", "accuracy"), ("nll", "NLL"), ("ece", "ECE")):
        rows = table[table["metric"] == metric].set_index(METHOD)
        columns[title] = rows["mean"]
        if metric != "accuracy":
            columns[f"{title} − {rows['against'].iloc[0]}"] = rows.apply(with_interval, axis=1)
    return pd.DataFrame(columns).join(rows[["runs", "splits"]])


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
        printed.append(to_latex(_for_print(part[part["against"] == base]), caption))
    return {"paired.csv": to_csv(table.round(4)), "paired.tex": "\n\n".join(printed) + "\n"}


def write_tables(out: Path, ledger: Ledger) -> list[str]:
    """Write them, and return one line if some cannot be replaced, as on Windows while Excel has them open."""
    problems = []
    with ledger.lock:
        texts = {"summary.csv": to_csv(summarise(out))}
        if len(rows := read_runs(out, "hsu-*")):
            texts |= _paired(rows, ledger.profile)
        for name, text in texts.items():
            try:
                storage.write_text(out / name, text)
            except InputError as error:
                problems.append(str(error))
    advice = "All rows are kept; close the file if it is open, and run the sweep again to bring it up to date"
    return [f"{'; '.join(problems)}. {advice}"] if problems else []
