"""A sweep's per-run rows on disk. They are all that another machine needs to continue it."""

import json
from pathlib import Path

import pandas as pd
from filelock import FileLock

from .. import storage
from ..errors import InputError


def read_rows(source: Path) -> pd.DataFrame:
    return pd.read_csv(source, dtype={"run": str, "dataset": str})


class Ledger:
    """The tables `folder/runs/NAME.csv`. A row is found by its `slot`, and holds for the backbone `run`."""

    def __init__(self, folder: Path, profile: str) -> None:
        self.folder = folder / "runs"
        header = self.folder / "sweep.json"
        with storage.naming(header):
            self.folder.mkdir(parents=True, exist_ok=True)
            self.lock = FileLock(self.folder / ".lock")
            with self.lock:
                if not header.exists():
                    storage.write_text(
                        header, json.dumps({"format_version": storage.FORMAT_VERSION, "profile": profile}) + "\n"
                    )
            try:
                found = json.loads(header.read_text())
                storage.check_version(found["format_version"])
            except (json.JSONDecodeError, KeyError, TypeError):
                raise InputError("the file is damaged; delete it") from None
        if found.get("profile") != profile:
            raise InputError(
                f"{folder} holds a sweep of the {found.get('profile')} profile, not {profile}; choose another --out"
            )

    def read(self, table: str) -> pd.DataFrame:
        path = self.folder / f"{table}.csv"
        if not path.exists():
            return pd.DataFrame(columns=["slot", "run"])
        try:
            rows = read_rows(path)
            if path.read_bytes().endswith(b"\n") and rows[["slot", "run"]].notna().all(axis=None):
                return rows
        except (ValueError, KeyError):
            pass
        raise InputError(f"{path}: the table is damaged; delete it, and its rows are made again from the stored runs")

    def add(self, table: str, rows: pd.DataFrame) -> None:
        """Replace the rows of the same slots. Rows and columns are sorted, so the order of arrival leaves no trace."""
        with self.lock:
            old = self.read(table)
            parts = [part for part in (old[~old["slot"].isin(rows["slot"])], rows) if len(part)]
            merged = pd.concat(parts).sort_values("slot", kind="stable")
            merged = merged[["slot", "run", *sorted(set(merged) - {"slot", "run"})]]
            storage.write_text(
                self.folder / f"{table}.csv", merged.to_csv(index=False, float_format="%.7g", lineterminator="\n")
            )
