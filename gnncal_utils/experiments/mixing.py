"""Checks, before a sweep trains anything, that one name stands for one graph. The ledger checks each row it adds."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from ..core.errors import InputError
from ..datasets.graph_file import to_arrays
from ..datasets.graphs import dataset_name, load_graph
from ..datasets.splits import public_split
from ..training.config import TrainConfig
from . import ferrini, hsu
from .ledger import ELSEWHERE, Ledger
from .profiles import Profile
from .runner import Job, Runner


def _same_graph(first: str, second: str) -> bool:
    one, other = (to_arrays(load_graph(dataset)) for dataset in (first, second))
    return one.keys() == other.keys() and all(np.array_equal(one[name], other[name]) for name in one)


def check_names(datasets: Sequence[str]) -> None:
    """Refuse two graphs that would share their tables, as `a/graph.npz` and `b/graph.npz` would."""
    by_name: dict[str, str] = {}
    for dataset in datasets:
        first = by_name.setdefault(dataset_name(dataset), dataset)
        if first != dataset and not _same_graph(first, dataset):
            raise InputError(
                f"{first} and {dataset} are different graphs with the same name, {dataset_name(dataset)}; "
                "rename one file, or give each its own --out"
            )


def _check_rows(runner: Runner, where: object, rows: pd.DataFrame, jobs_of: Callable[[int], list[Job]]) -> None:
    """Each row's run must be one of the jobs that this graph has for the row's seed."""
    for seed, runs in rows.groupby("seed")["run"]:
        keys = {key for job in jobs_of(int(str(seed))) for key in runner.keys(job).values()}
        if not set(runs) <= keys:
            raise InputError(
                f"{where} holds rows (seed {seed}) of another graph called {runner.name}, "
                f"or of another split or training; {ELSEWHERE}"
            )


def check_unrecorded_tables(runner: Runner, ledger: Ledger, profile: Profile) -> None:
    """Tables of format version 1 do not record their graph, but their run keys depend on it: compute those again."""

    def hsu_jobs(backbone: str, seed: int) -> list[Job]:
        return [hsu.hsu_job(runner, profile, backbone, seed)]

    def ferrini_jobs(seed: int) -> list[Job]:
        split = public_split(runner.graph)
        configs = [*ferrini.GRID, TrainConfig(normalize=False)]
        return [Job(split, ferrini.effective(config, profile), seed) for config in configs]

    # Each table with its rows whose settings do not depend on the tuning, and the jobs of such rows.
    tables: dict[str, tuple[str, Callable[[int], list[Job]]]] = {
        "ferrini-grid": ("stage == 1", ferrini_jobs),
        "ferrini-global": ("method in ['uncalibrated', 'raw']", ferrini_jobs),
        "ferrini-local": ("method == 'raw'", ferrini_jobs),
    }
    for backbone in hsu.BACKBONES:
        for kind in ("hsu", "factors"):
            tables[f"{kind}-{backbone}"] = ("seed >= 0", partial(hsu_jobs, backbone))
    for kind, (known, jobs_of) in tables.items():
        table = f"{kind}-{runner.name}"
        if ledger.record(table) is None and len(rows := ledger.read(table)):
            _check_rows(runner, ledger.path(table), rows.query(known), jobs_of)
