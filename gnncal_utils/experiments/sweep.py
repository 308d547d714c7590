"""A protocol over many data sets, resumable, to tables."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import joblib

from .. import storage
from ..calibrators.registry import CALIBRATORS
from ..data.graphs import load_graph
from ..errors import InputError, check_choice, check_integer
from ..sparse import pick_device
from . import ferrini, hsu
from .hsu import BACKBONES
from .ledger import Ledger
from .mixing import check_names, check_unrecorded_tables
from .profiles import Profile, get_profile
from .runner import Runner
from .settings import HSU_CALIBRATORS
from .summary import summarise
from .workers import Workers


def _check_recipe(recipe: str, backbones: Sequence[str], calibrators: Sequence[str]) -> None:
    check_choice("recipe", recipe, ("published", "inferred"))
    if recipe != "inferred":
        return
    if "gcn" in backbones:
        raise InputError("--recipe inferred changes only Hsu's GAT; leave out --backbone gcn")
    for name in calibrators:
        check_choice("with --recipe inferred, which reruns the paper's cells, a calibrator", name, HSU_CALIBRATORS)


def _ferrini(runner: Runner, profile: Profile, seeds: Sequence[int], recipe: str) -> None:
    tuning = ferrini.tune(runner, profile, seeds)
    if recipe == "inferred":
        ferrini.inferred_rows(runner, profile, seeds, tuning)
        return
    ferrini.global_rows(runner, profile, seeds, tuning)
    ferrini.local_rows(runner, profile, seeds, tuning)


def sweep(
    protocol: str,
    datasets: Sequence[str],
    out: Path,
    *,
    profile: str = "quick",
    backbones: Sequence[str] = (),
    calibrators: Sequence[str] = (),
    runs: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    device: str = "auto",
    recipe: str = "published",
) -> list[str]:
    """Add what is missing to `out/runs`, write `out/summary.csv`, and return a line for each failure."""
    check_choice("protocol", protocol, ("ferrini", "hsu"))
    for name, values, choices in (("backbone", backbones, BACKBONES), ("calibrator", calibrators, CALIBRATORS)):
        for value in values:
            check_choice(name, value, choices)
        if values and protocol == "ferrini":
            raise InputError(f"--{name} belongs to the hsu protocol; Ferrini's models and methods are fixed")
    _check_recipe(recipe, backbones, calibrators)
    plan = get_profile(profile)
    if runs is None:
        runs = plan.hsu_runs if protocol == "hsu" else plan.seeds
    seeds = range(check_integer("runs", runs, 1))
    jobs = joblib.cpu_count() if jobs is None else check_integer("jobs", jobs, 1)
    if not (scheduler and device == "cuda"):  # a cluster's GPUs are not this machine's
        device = str(pick_device(device))
    check_names(datasets)
    failures: list[str] = []
    with closing(Workers(jobs, scheduler)) as workers:
        ledger = Ledger(out, profile)
        for dataset in datasets:
            try:
                runner = Runner(load_graph(dataset), device, workers, ledger, failures)
                check_unrecorded_tables(runner, ledger, plan)
                if protocol == "ferrini":
                    _ferrini(runner, plan, seeds, recipe)
                elif recipe == "inferred":
                    hsu.inferred_rows(runner, plan, seeds, calibrators or HSU_CALIBRATORS)
                else:
                    for backbone in backbones or BACKBONES:
                        hsu.calibrator_rows(runner, plan, backbone, seeds, calibrators or CALIBRATORS)
                        hsu.factor_rows(runner, plan, backbone, seeds)
            except InputError as error:
                if len(datasets) == 1 and not failures:
                    raise
                failures.append(f"{dataset}: {error}")
            with ledger.lock:
                storage.write_text(out / "summary.csv", summarise(out).to_csv(index=False, lineterminator="\n"))
    return failures
