"""From per-run rows to `summary.csv`, in the names and units of the published tables."""

from pathlib import Path

import pandas as pd

from ..core.errors import InputError
from .ledger import read_rows
from .measures import FERRINI_BINS
from .quoted import published

KEYS = ["paper", "dataset", "backbone", "method", "recipe", "metric", "bins", "gamma"]
GLOBAL = ["accuracy", "nll", "brier", "ece", "ece_floor", "classwise_ece", "kde_ece", "confidence", "local_bias"]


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


def _one_null(rows: pd.DataFrame) -> pd.DataFrame:
    """Where an older table was continued, its floors and local biases, which have another null, are left out."""
    if "on_graph" not in rows:
        return rows
    newer = rows["on_graph"].notna()
    continued = newer.groupby(rows["dataset"]).transform("any")
    rows = rows.copy()
    rows.loc[continued & ~newer, ["floor", "local_bias"]] = float("nan")
    return rows


def _long(rows: pd.DataFrame, paper: str, metrics: list[str], bins: int | None) -> pd.DataFrame:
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
        _long(_one_null(rows), paper, metrics, bins)
        for pattern, paper, metrics, bins in sources
        if len(rows := read_runs(folder, pattern))
    ]
    cells = published().assign(recipe="published", value=float("nan"))[[*KEYS, "value"]]
    values = pd.concat([*parts, cells]).astype({"bins": "Int64", "gamma": float}).groupby(KEYS, dropna=False)["value"]
    return (
        pd.DataFrame({"mean": values.mean(), "sd": values.std(ddof=0), "runs": values.count()}).round(4).reset_index()
    )
