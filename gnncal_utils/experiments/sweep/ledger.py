"""A sweep's per-run rows on disk. They are all that another machine needs to continue it.

A row is never replaced. Rows of another graph, backbone or option would be averaged with it, so they are refused.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from ...core import storage
from ...core.errors import InputError
from ...core.notes import Note, warn

ELSEWHERE = "choose another --out, or give the graph's file another name"
TOLERANCE = 1e-4  # of the test NLL: the last digit that the tables print
CODE = "digest of the code"  # among the options of a user's calibrator
TWO_PARTS = "two_parts"  # marks the options of a consensus that has a row part


def read_rows(source: Path) -> pd.DataFrame:
    """Only an empty cell is a missing value, since a graph may be called NA."""
    texts = dict.fromkeys(["run", "dataset", "backbone", "method"], str)
    return pd.read_csv(source, dtype=texts, keep_default_na=False, na_values=[""])


def method_of(slot: str) -> str:
    """The slot without its seed."""
    return slot.rpartition("/")[0]


@dataclass(frozen=True)
class Origin:
    """What the rows that a sweep wants in one table are made from."""

    dataset: str
    graph: str  # the digest of its content
    runs: Mapping[str, Collection[str]]  # for each slot, its run's key in the store on each kind of device
    options: dict[str, dict[str, Any]]  # for each method, what is passed to its measure


@dataclass(frozen=True)
class Model:
    """The backbone that some rows are measured on.

    A seed can give several: devices draw other random numbers, CPUs and stacks round differently, and training
    magnifies that. The test NLL tells them apart.
    """

    run: str  # its key in the store
    keys: Collection[str]  # that of the same run on each kind of device
    nll: float


class OtherModel(InputError):
    """A table holds rows of this run, and the model that they were measured on is not at hand."""

    def __init__(self, why: str, run: str) -> None:
        super().__init__(
            f"{why}. New rows would not pair with the stored ones, so none is added. Set GNNCAL_CACHE to a copy of "
            f"the first sweep's, or delete the rows of run {run} to have all made again"
        )


class Ledger:
    """The tables `folder/runs/TABLE.csv`. A row's `slot` names its method and seed, and `run` is its backbone's key.

    Beside each, `TABLE.json` records the graph and the options of its rows, and since format version 3 each
    model's test NLL. Format version 1 had no such record.
    """

    def __init__(self, folder: Path, profile: str) -> None:
        self.folder = folder / "runs"
        self.profile = profile
        header = self.folder / "sweep.json"
        with storage.naming(header):
            self.folder.mkdir(parents=True, exist_ok=True)
            self.lock = FileLock(self.folder / ".lock")
            with self.lock:
                if not header.exists():
                    fresh = {"format_version": storage.FORMAT_VERSION, "profile": profile}
                    storage.write_text(header, json.dumps(fresh) + "\n")
            try:
                found = json.loads(header.read_text(encoding="utf-8"))
                storage.check_version(found["format_version"])
            except (json.JSONDecodeError, KeyError, TypeError):
                raise InputError("the file is damaged; delete it") from None
        if found.get("profile") != profile:
            raise InputError(
                f"{folder} holds a sweep of the {found.get('profile')} profile, not {profile}; choose another --out"
            )

    def path(self, table: str) -> Path:
        return self.folder / f"{table}.csv"

    def read(self, table: str) -> pd.DataFrame:
        path = self.path(table)
        if not path.exists():
            return pd.DataFrame(columns=["slot", "run"])
        try:
            rows = read_rows(path)
            if path.read_bytes().endswith(b"\n") and rows[["slot", "run"]].notna().all(axis=None):
                return rows
        except (ValueError, KeyError):
            pass
        raise InputError(f"{path}: the table is damaged; delete it, and its rows are made again from the stored runs")

    def record(self, table: str) -> dict[str, Any] | None:
        """The `dataset`, `graph`, `options` and `models` that the table's rows were made from, where that is known."""
        path = self.folder / f"{table}.json"
        if not path.exists() or not self.path(table).exists():
            return None
        try:
            found = json.loads(path.read_text(encoding="utf-8"))
            models = {run: float(nll) for run, nll in found.get("models", {}).items()}
            options = dict(found["options"])
            return {"dataset": found["dataset"], "graph": found["graph"], "options": options, "models": models}
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(f"{path}: the file is damaged; delete it") from None

    def _check_graph(self, origin: Origin) -> None:
        """All tables of one name, of either protocol and any backbone, must be about one graph."""
        for path in sorted(self.folder.glob("*.json")):
            record = self.record(path.stem) if path.stem.endswith(f"-{origin.dataset}") else None
            if record is None or record["dataset"] != origin.dataset:
                continue
            if record["graph"] != origin.graph and len(self.read(path.stem)):
                raise InputError(
                    f"{self.path(path.stem)} holds rows of another graph called {origin.dataset}: "
                    f"its edges, features or labels differ; {ELSEWHERE}"
                )

    def _check_runs(self, table: str, rows: pd.DataFrame, origin: Origin) -> None:
        for slot, run in zip(rows["slot"], rows["run"], strict=True):
            if slot in origin.runs and run not in origin.runs[slot]:
                raise InputError(
                    f"{self.path(table)} holds the row {slot} of another model: the graph, its split or the training "
                    "settings differ (Ferrini's tuning may choose other settings with other --runs), or a backbone of "
                    f"your own was edited; {ELSEWHERE}"
                )

    def _recorded_options(self, table: str, rows: pd.DataFrame) -> dict[str, dict[str, Any]]:
        """The record, without the methods whose rows were deleted."""
        record = self.record(table) or {"options": {}}
        present = set(map(method_of, rows["slot"]))
        return {method: options for method, options in record["options"].items() if method in present}

    def _check_options(self, table: str, rows: pd.DataFrame, origin: Origin) -> None:
        """An option that only one side knows was added or removed by a release, and is no difference."""
        recorded = self._recorded_options(table, rows)
        for method, options in origin.options.items():
            for name, old in recorded.get(method, {}).items():
                if options.get(name, old) != old:
                    how = "from other code" if name == CODE else f"with {name}={old!r}, not {options[name]!r}"
                    raise InputError(
                        f"{self.path(table)} holds rows of {method} {how}; choose another --out, or delete those rows"
                    )

    def recorded_models(self, table: str, rows: pd.DataFrame) -> dict[str, float]:
        """The test NLL of each run that has `rows`. The runs of earlier releases are missing."""
        record = self.record(table) or {"models": {}}
        present = set(rows["run"])
        return {run: nll for run, nll in record["models"].items() if run in present}

    def check_model(self, table: str, rows: pd.DataFrame, model: Model) -> None:
        """The table's `rows` of the same run must be those of `model`."""
        rows = rows.reindex(columns=["run", "method", "nll"])
        others = set(rows["run"]) & set(model.keys)
        if others and model.run not in others:
            raise OtherModel("another kind of device trained the backbone of the stored rows", others.pop())
        known = rows.loc[(rows["run"] == model.run) & (rows["method"] == "uncalibrated"), "nll"].dropna().tolist()
        known.append(self.recorded_models(table, rows).get(model.run, model.nll))
        for there in known:
            if abs(model.nll - there) > TOLERANCE:
                raise OtherModel(
                    f"this backbone is not the one of the stored rows (test NLL {model.nll:.4f} here, {there:.4f} "
                    "there), as can happen on another processor or in another stack",
                    model.run,
                )

    def checked(self, table: str, origin: Origin) -> pd.DataFrame:
        """The table's rows, if rows from `origin` may join them."""
        with self.lock:
            rows = self.read(table)
            self._check_graph(origin)
            self._check_runs(table, rows, origin)
            self._check_options(table, rows, origin)
        return rows

    def add(self, table: str, rows: pd.DataFrame, origin: Origin, model: Model) -> None:
        """Fill the empty slots. Rows and columns are sorted, so the order of arrival leaves no trace."""
        with self.lock:
            old = self.checked(table, origin)  # another sweep may have written since this one began
            self.check_model(table, old, model)
            models = self.recorded_models(table, old)
            if model.run not in set(old["run"]):
                models[model.run] = round(model.nll, 7)
            recorded = self._recorded_options(table, old)
            for method in set(map(method_of, old["slot"])):
                if TWO_PARTS in origin.options.get(method, {}) and TWO_PARTS not in recorded.get(method, {}):
                    text = f"{self.path(table)} holds rows of {method} from an earlier release, whose method differed"
                    warn(Note("rows_of_earlier_method", f"{text} slightly. Delete them to have them made again"))
            options = recorded | origin.options
            record = {"dataset": origin.dataset, "graph": origin.graph, "options": options, "models": models}
            storage.write_text(self.folder / f"{table}.json", json.dumps(record, indent=1, sort_keys=True) + "\n")

            new = rows[~rows["slot"].isin(old["slot"])]
            merged = pd.concat([part for part in (old, new) if len(part)]).sort_values("slot", kind="stable")
            merged = merged[["slot", "run", *sorted(set(merged) - {"slot", "run"})]]
            storage.write_text(self.path(table), merged.to_csv(index=False, float_format="%.7g", lineterminator="\n"))
