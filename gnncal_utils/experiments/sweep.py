"""A protocol over many data sets, resumable, to tables."""

import re
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..calibrators.registry import CALIBRATORS
from ..core.errors import InputError, check_choice, check_integer
from ..core.sparse import pick_device
from ..datasets.graphs import load_graph
from ..training.backbones import check_backbone
from . import ferrini, hsu
from .cluster import SchedulerLost
from .cost import sweep_estimate
from .hsu import BACKBONES
from .ledger import Ledger
from .mixing import check_names, check_unrecorded_tables
from .plugins import load_plugins
from .profiles import Profile, get_profile
from .runner import Runner
from .settings import HSU_CALIBRATORS
from .sweep_tables import write_tables
from .workers import Workers, attempt, default_jobs, one_thread


def _check_methods(protocol: str, backbones: Sequence[str], calibrators: Sequence[str], plugins: Sequence[str]) -> None:
    for name in backbones:
        check_backbone(name)
    for name in calibrators:
        check_choice("calibrator", name, CALIBRATORS)
    for option, values in (("backbone", backbones), ("calibrator", calibrators), ("plugin", plugins)):
        if values and protocol == "ferrini":
            raise InputError(f"--{option} belongs to the hsu protocol; Ferrini's models and methods are fixed")


def _device(device: str, scheduler: str | None) -> str:
    """A cluster's GPUs are not this machine's, so there each worker settles the device for itself."""
    if scheduler and re.fullmatch(r"auto|cuda(:\d+)?", device):
        return device
    return str(pick_device(device))


def _check_recipe(recipe: str, backbones: Sequence[str], calibrators: Sequence[str]) -> None:
    check_choice("recipe", recipe, ("published", "inferred"))
    if recipe != "inferred":
        return
    if others := [name for name in backbones if name != "gat"]:
        raise InputError(f"--recipe inferred changes only Hsu's GAT; leave out --backbone {others[0]}")
    for name in calibrators:
        check_choice("with --recipe inferred, which reruns the paper's cells, a calibrator", name, HSU_CALIBRATORS)


@dataclass(frozen=True)
class Work:
    """What a sweep does on each graph."""

    protocol: str
    recipe: str
    profile: Profile
    seeds: Sequence[int]
    backbones: Sequence[str]
    calibrators: Sequence[str]

    def estimate(self, runner: Runner, ledger: Ledger, jobs: int) -> str | None:
        """How long the runs that have no rows yet will take, if that is long."""
        if self.profile.epochs or self.recipe == "inferred":
            return None
        tables = {name: f"hsu-{name}" for name in self.backbones} if self.protocol == "hsu" else {"": "ferrini-global"}
        missing = {
            name: len(set(self.seeds) - set(ledger.read(f"{table}-{runner.name}").get("seed", ())))
            for name, table in tables.items()
        }
        if not (runs := max(missing.values())):
            return None
        backbones = [name for name in missing if missing[name]]
        busy = min(jobs, runs) if self.protocol == "hsu" else jobs
        with one_thread():  # as in a worker. A backbone that cannot be trained is reported by its runs.
            text = attempt(
                partial(sweep_estimate, runner.graph, self.profile, runner.device, self.protocol, runs, backbones, busy)
            )
        if not isinstance(text, str):
            return None
        return f"{text} That is with every calibrator." if self.calibrators else text

    def run(self, runner: Runner) -> None:
        common = (runner, self.profile)
        if self.protocol == "ferrini":
            tuning = ferrini.tune(*common, self.seeds)
            if self.recipe == "inferred":
                ferrini.inferred_rows(*common, self.seeds, tuning)
            else:
                ferrini.global_rows(*common, self.seeds, tuning)
                ferrini.local_rows(*common, self.seeds, tuning)
        elif self.recipe == "inferred":
            hsu.inferred_rows(*common, self.seeds, self.calibrators or HSU_CALIBRATORS)
        else:
            for backbone in self.backbones:
                hsu.calibrator_rows(*common, backbone, self.seeds, self.calibrators or CALIBRATORS)
                hsu.factor_rows(*common, backbone, self.seeds)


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
    plugins: Sequence[str] = (),
) -> list[str]:
    """Add what is missing to `out/runs`, write the tables in `out`, and return a line for each failure."""
    check_choice("protocol", protocol, ("ferrini", "hsu"))
    loaded = load_plugins(plugins)
    _check_methods(protocol, backbones, calibrators, plugins)
    _check_recipe(recipe, backbones, calibrators)
    plan = get_profile(profile)
    if runs is None:
        runs = plan.hsu_runs if protocol == "hsu" else plan.seeds
    seeds = range(check_integer("runs", runs, 1))
    device = _device(device, scheduler)
    jobs = default_jobs(device) if jobs is None else check_integer("jobs", jobs, 1)
    check_names(datasets)
    work = Work(protocol, recipe, plan, seeds, backbones or BACKBONES, calibrators)
    failures: list[str] = []
    unwritten: list[str] = []
    with closing(Workers(jobs, scheduler, device, loaded)) as workers:
        ledger = Ledger(out, profile)
        for dataset in datasets:
            try:
                runner = Runner(load_graph(dataset), device, workers, ledger, failures)
                check_unrecorded_tables(runner, ledger, plan)
                if not scheduler and (estimate := work.estimate(runner, ledger, jobs)):
                    print(estimate, file=sys.stderr)
                work.run(runner)
            except SchedulerLost:
                write_tables(out, ledger)
                raise
            except InputError as error:
                if len(datasets) == 1 and not failures:
                    raise
                failures.append(f"{dataset}: {error}")
            unwritten = write_tables(out, ledger)
    return failures + unwritten
