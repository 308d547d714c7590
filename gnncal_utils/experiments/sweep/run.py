"""A protocol over many data sets: its options are checked, the missing rows are made, and the tables written."""

import re
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import joblib
import numpy as np

from ...calibrators.registry import CALIBRATORS
from ...core.errors import InputError, check_choice, check_integer
from ...core.numerics import pick_device
from ...datasets.graph_file import to_arrays
from ...datasets.graphs import dataset_name, load_graph
from ...training.config import check_backbone
from ..protocols import hsu
from ..protocols.cost import Costs
from ..protocols.ferrini import Ferrini
from ..protocols.profiles import get_profile
from ..protocols.runner import attempt
from ..protocols.settings import HSU_CALIBRATORS
from .ledger import Ledger
from .plugins import load_plugins
from .runner import SweepRunner
from .summary import write_tables
from .workers import SchedulerLost, Workers, one_thread


@dataclass(frozen=True)
class Plan:
    """What a sweep does on each graph. No `backbones` means the paper's, and no `calibrators` means all."""

    protocol: str
    recipe: str
    seeds: Sequence[int]
    backbones: Sequence[str]
    calibrators: Sequence[str]

    def check(self, plugins: Sequence[str]) -> None:
        for name in self.backbones:
            check_backbone(name)
        for name in self.calibrators:
            check_choice("calibrator", name, CALIBRATORS)
        for option, values in (("backbone", self.backbones), ("calibrator", self.calibrators), ("plugin", plugins)):
            if values and self.protocol == "ferrini":
                raise InputError(f"--{option} belongs to the hsu protocol; Ferrini's models and methods are fixed")
        check_choice("recipe", self.recipe, ("published", "inferred"))
        if self.recipe != "inferred":
            return
        if others := [name for name in self.backbones if name != "gat"]:
            raise InputError(f"--recipe inferred changes only Hsu's GAT; leave out --backbone {others[0]}")
        for name in self.calibrators:
            check_choice("with --recipe inferred, which reruns the paper's cells, a calibrator", name, HSU_CALIBRATORS)

    def estimate(self, runner: SweepRunner, jobs: int) -> str | None:
        """How long the runs that have no rows yet will take, if that is long."""
        if runner.profile.epochs or self.recipe == "inferred":
            return None

        def missing(table: str) -> int:
            return len(set(self.seeds) - set(runner.ledger.read(f"{table}-{runner.name}").get("seed", ())))

        costs = Costs(runner.graph, runner.profile, "cpu")
        with one_thread():  # as in a worker. A backbone that cannot be trained is reported by its runs.
            if self.protocol == "ferrini":
                runs = missing("ferrini-global")
                seconds = attempt(costs.ferrini, runs) if runs else 0
            else:
                counts = {name: missing(f"hsu-{name}") for name in self.backbones or hsu.BACKBONES}
                runs = max(counts.values())
                seconds = attempt(costs.hsu, runs, [name for name in counts if counts[name]])
                jobs = min(jobs, runs or 1)
        text = None if isinstance(seconds, Exception) else costs.in_words(seconds / jobs)
        if text and self.calibrators:
            text += " That is with every calibrator."
        if text and runner.device != "cpu":
            text += " It is the time on the CPUs alone; the GPU takes over the training."
        return text

    def run(self, runner: SweepRunner) -> None:
        if self.protocol == "ferrini":
            ferrini = Ferrini(runner, self.seeds)
            tuning = ferrini.tune()
            if self.recipe == "inferred":
                ferrini.inferred_rows(tuning)
            else:
                ferrini.global_rows(tuning)
                ferrini.local_rows(tuning)
        elif self.recipe == "inferred":
            hsu.inferred_rows(runner, self.seeds, self.calibrators or HSU_CALIBRATORS)
        else:
            for backbone in self.backbones or hsu.BACKBONES:
                hsu.calibrator_rows(runner, backbone, self.seeds, self.calibrators or CALIBRATORS)
                hsu.factor_rows(runner, backbone, self.seeds)


def _distinct(datasets: Sequence[str]) -> list[str]:
    """One for each name. Two graphs that would share their tables, as `a/g.npz` and `b/g.npz` would, are refused."""
    by_name: dict[str, str] = {}
    for dataset in datasets:
        first = by_name.setdefault(dataset_name(dataset), dataset)
        if first == dataset:
            continue
        one, other = to_arrays(load_graph(first)), to_arrays(load_graph(dataset))
        if one.keys() != other.keys() or not all(np.array_equal(one[name], other[name]) for name in one):
            raise InputError(
                f"{first} and {dataset} are different graphs with the same name, {dataset_name(dataset)}; "
                "rename one file, or give each its own --out"
            )
    return list(by_name.values())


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
    stack: int | None = None,
) -> list[str]:
    """Add what is missing to `out/runs`, write the tables in `out`, and return a line for each failure."""
    check_choice("protocol", protocol, ("ferrini", "hsu"))
    loaded = load_plugins(plugins)
    size = get_profile(profile)
    if runs is None:
        runs = size.hsu_runs if protocol == "hsu" else size.seeds
    plan = Plan(protocol, recipe, range(check_integer("runs", runs, 1)), backbones, calibrators)
    plan.check(plugins)
    # A cluster's GPUs are not this machine's, so there the workers are asked.
    if not (scheduler and re.fullmatch(r"auto|cuda(:\d+)?", device)):
        device = str(pick_device(device))
    jobs = joblib.cpu_count() if jobs is None else check_integer("jobs", jobs, 1)
    stack = None if stack is None else check_integer("stack", stack, 1)
    datasets = _distinct(datasets)

    failures: list[str] = []
    unwritten: list[str] = []
    with closing(Workers(jobs, scheduler, device, loaded)) as workers:
        ledger = Ledger(out, profile)
        for dataset in datasets:
            try:
                runner = SweepRunner(load_graph(dataset), device, workers, ledger, failures, stack)
                runner.check_unrecorded_tables()
                if not scheduler and (estimate := plan.estimate(runner, jobs)):
                    print(estimate, file=sys.stderr)
                plan.run(runner)
            except SchedulerLost:
                write_tables(out, ledger)
                raise
            except InputError as error:
                if len(datasets) == 1 and not failures:
                    raise
                failures.append(f"{dataset}: {error}")
            unwritten = write_tables(out, ledger)
    return failures + unwritten
