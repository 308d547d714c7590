"""Training and measuring many runs on one graph, without doing anything twice."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pandas as pd
from tqdm import tqdm

from .. import storage
from ..data.graph_file import from_arrays, to_arrays
from ..predictions import Predictions
from ..split import Split
from ..training.config import TrainConfig
from ..training.trainer import Run, Trainer
from .ledger import Ledger
from .measures import Rows
from .store import graph_digest, load_run, run_key, save_run
from .workers import Call, Workers, attempt


@dataclass(frozen=True)
class Measure:
    """`function(pred, seed, device)` gives rows, and `labels` are their first columns."""

    function: Callable[[Predictions, int, str], Rows]
    labels: dict[str, Any]


@dataclass(frozen=True)
class Job:
    """One backbone run, and what to measure on it."""

    split: Split
    config: TrainConfig
    seed: int
    measures: Sequence[Measure] = ()

    def slot(self, measure: Measure) -> str:
        return "/".join([*map(str, measure.labels.values()), f"{self.seed:02}"])


def _train(arrays: storage.Arrays, job: Job, device: str) -> Run:
    return Trainer(from_arrays(arrays, "", dense=False), job.split, job.config, job.seed, device).run()


def _measure(arrays: storage.Arrays, job: Job, run: Run | None, device: str) -> list[Rows | Exception]:
    pred = (run or _train(arrays, job, device)).predictions(from_arrays(arrays, "", dense=False), job.split)
    return [attempt(partial(measure.function, pred, job.seed, device)) for measure in job.measures]


@dataclass
class Runner:
    """Workers get arrays and return results, and only this process writes, so they need no shared folder.

    With `workers`, a failure is added to `failures` and the rest goes on. Without, calls run here and raise.
    """

    graph: Any
    device: str
    workers: Workers | None = None
    ledger: Ledger | None = None
    failures: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.name: str = self.graph.name
        self.arrays = to_arrays(self.graph)
        self.digest = graph_digest(self.arrays)

    def _key(self, job: Job) -> str:
        return run_key(self.digest, job.split, job.config, job.seed, self.device)

    def _succeeded(self, result: Any, what: str) -> bool:
        if isinstance(result, Exception):
            if self.workers is None:
                raise result
            self.failures.append(f"{self.name} {what}: {type(result).__name__}: {result}")
        return not isinstance(result, Exception)

    def _each(self, jobs: Sequence[Job], prepare: Callable[[Job], Call], task: str) -> Iterator[tuple[Job, Any]]:
        results = self.workers.map(jobs, prepare) if self.workers else ((job, prepare(job)()) for job in jobs)
        for job, result in tqdm(
            results, f"{self.name}: {task}", len(jobs), unit="run", mininterval=1, disable=not jobs
        ):
            if self._succeeded(result, f"{task}, {job.config.backbone}, seed {job.seed}"):
                yield job, result

    def _store(self, jobs: Sequence[Job]) -> list[Job]:
        """Train what the store lacks, and return the jobs whose run it now holds."""
        missing = {key: job for key, job in {self._key(job): job for job in jobs}.items() if load_run(key) is None}
        for job, run in self._each(
            list(missing.values()), lambda job: partial(_train, self.arrays, job, self.device), "training"
        ):
            save_run(self._key(job), run)
            del missing[self._key(job)]
        return [job for job in jobs if self._key(job) not in missing]

    def predictions(self, jobs: Sequence[Job]) -> list[Predictions]:
        runs = [load_run(self._key(job)) or _train(self.arrays, job, self.device) for job in self._store(jobs)]
        return [run.predictions(self.graph, job.split) for run, job in zip(runs, jobs, strict=True)]

    def rows(self, table: str, jobs: Sequence[Job]) -> pd.DataFrame:
        """The rows of every measure of every job. Those in the ledger's `table` are not computed again."""
        table, found = f"{table}-{self.name}", []
        done = set(self.ledger.read(table)[["slot", "run"]].itertuples(index=False)) if self.ledger else set()
        open_jobs = [
            Job(job.split, job.config, job.seed, measures)
            for job in jobs
            if (measures := [measure for measure in job.measures if (job.slot(measure), self._key(job)) not in done])
        ]

        def prepare(job: Job) -> Call:
            return partial(_measure, self.arrays, job, load_run(self._key(job)), self.device)

        for job, results in self._each(self._store(open_jobs), prepare, "measuring"):
            common = {"run": self._key(job), "dataset": self.name, "backbone": job.config.backbone, "seed": job.seed}
            new = [
                {"slot": job.slot(measure), **common, **measure.labels, **row}
                for measure, rows in zip(job.measures, results, strict=True)
                if self._succeeded(rows, job.slot(measure))
                for row in rows
            ]
            found += new
            if self.ledger and new:
                self.ledger.add(table, pd.DataFrame(new))
        if not self.ledger:
            return pd.DataFrame(found)
        wanted, stored = {(job.slot(m), self._key(job)) for job in jobs for m in job.measures}, self.ledger.read(table)
        return stored.loc[[pair in wanted for pair in zip(stored["slot"], stored["run"], strict=True)]]
