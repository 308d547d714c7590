"""Training and measuring many runs on one graph, without doing anything twice."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pandas as pd
from tqdm import tqdm

from ..core import storage
from ..core.predictions import Predictions
from ..core.sparse import pick_device
from ..datasets.graph_file import from_arrays, to_arrays
from ..training.config import TrainConfig
from ..training.trainer import Run, trained
from .drift import check_same_model
from .ledger import Ledger, Origin
from .measures import Rows
from .plan import Job, described
from .plan import Measure as Measure
from .store import graph_digest, load_run, own_model, run_key, save_run
from .workers import Call, Workers, attempt

DEVICE_TYPES = ("cpu", "cuda")


def _train(arrays: storage.Arrays, job: Job, device: str) -> tuple[Run, str]:
    """The run, and the device that made it."""
    device = str(pick_device(job.device or device))
    return trained(from_arrays(arrays, "", dense=False), job.split, job.config, job.seed, device), device


def _measure(arrays: storage.Arrays, job: Job, run: Run | None, device: str) -> list[Rows | Exception]:
    run = run or _train(arrays, job, device)[0]
    pred = run.predictions(from_arrays(arrays, "", dense=False), job.split)
    return [attempt(partial(measure.function, pred, job.seed, device)) for measure in job.measures]


@dataclass
class Runner:
    """Workers get arrays and return results, and only this process writes, so they need no shared folder.

    With `workers`, a failure is added to `failures` and the rest goes on. Without, calls run here and raise.
    With the device `auto`, each worker takes its own best one.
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
        self._models: dict[TrainConfig, str | None] = {}

    def _key(self, job: Job) -> str:
        if job.config not in self._models:
            self._models[job.config] = own_model(self.arrays, job.config)
        device = job.device or self.device
        return run_key(self.digest, job.split, job.config, job.seed, device, self._models[job.config])

    def keys(self, job: Job) -> dict[str, str]:
        """The job's key in the run store, for each kind of device that may have trained it."""
        return {device: self._key(replace(job, device=device)) for device in DEVICE_TYPES}

    def _succeeded(self, result: Any, what: str) -> bool:
        if isinstance(result, Exception):
            if self.workers is None:
                raise result
            self.failures.append(f"{self.name} {what}: {type(result).__name__}: {result}")
        return not isinstance(result, Exception)

    def _each(self, jobs: Sequence[Job], prepare: Callable[[Job], Call], task: str) -> Iterator[tuple[Job, Any]]:
        """Each job with the result of `prepare(job)(arrays)`, unless that failed."""
        results: Iterator[tuple[Job, Any]] = ((job, prepare(job)(self.arrays)) for job in jobs)
        if self.workers:
            results = self.workers.map(jobs, prepare, self.arrays)
        title = f"{self.name}: {task} {described(jobs, task)}"
        for job, result in tqdm(results, title, len(jobs), unit="run", mininterval=1, disable=not jobs):
            if self._succeeded(result, f"{task}, {job.config.backbone}, seed {job.seed}"):
                yield job, result

    def _stored(self, job: Job) -> Job | None:
        """The job, if the store holds its run. With the device `auto`, a run of any device will do."""
        choices = [job]
        if (job.device or self.device) == "auto":
            choices = [replace(job, device=device) for device in DEVICE_TYPES]
        return next((choice for choice in choices if load_run(self._key(choice)) is not None), None)

    def _store(self, jobs: Sequence[Job]) -> list[Job]:
        """Train what the store lacks, and return the jobs whose run it now holds."""
        distinct = {self._key(job): job for job in jobs}
        held = {key: self._stored(job) for key, job in distinct.items()}
        missing = [job for key, job in distinct.items() if held[key] is None]
        for job, (run, device) in self._each(
            missing, lambda job: partial(_train, job=job, device=self.device), "training"
        ):
            made = replace(job, device=device)
            save_run(self._key(made), run)
            held[self._key(job)] = made
        return [replace(job, device=found.device) for job in jobs if (found := held[self._key(job)])]

    def predictions(self, jobs: Sequence[Job]) -> list[Predictions]:
        self._models.clear()  # in a notebook, a user's model may have been edited since the last call
        runs = [load_run(self._key(job)) or _train(self.arrays, job, self.device)[0] for job in self._store(jobs)]
        return [run.predictions(self.graph, job.split) for run, job in zip(runs, jobs, strict=True)]

    def _origin(self, jobs: Sequence[Job]) -> Origin:
        runs, options = {}, {}
        for job in jobs:
            keys = self.keys(job).values()
            for measure in job.measures:
                runs[job.slot(measure)] = set(keys)
                options[job.slot(measure)] = measure.options()
        return Origin(self.name, self.digest, runs, options)

    def _remainder(self, job: Job, stored: pd.DataFrame) -> Job:
        """The measures that `stored` lacks, on the backbone of the rows that it has, so that all rows pair up."""
        slots, runs = set(stored["slot"]), set(stored["run"])
        keys = self.keys(job)
        job = replace(job, measures=[measure for measure in job.measures if job.slot(measure) not in slots])
        if not job.measures or self._key(job) in runs:
            return job
        if keys["cpu"] in runs:
            return replace(job, device="cpu")
        if keys["cuda"] in runs and load_run(keys["cuda"]) is not None:
            return replace(job, device="cuda")
        return job

    def _pairs_up(self, job: Job, table: str, stored: pd.DataFrame) -> bool:
        """Whether the job's run in the store is the model of its `stored` rows. If not, that is a failure."""
        rows = stored[stored["run"] == self._key(job)]
        if rows.empty or (run := load_run(self._key(job))) is None:
            return True
        outcome = attempt(partial(check_same_model, run.predictions(self.graph, job.split), rows))
        return self._succeeded(outcome, f"runs/{table}.csv, seed {job.seed}")

    def _measured(self, jobs: Sequence[Job]) -> Iterator[Rows]:
        """The rows of each job, as it ends. The store holds their runs."""

        def prepare(job: Job) -> Call:
            return partial(_measure, job=job, run=load_run(self._key(job)), device=self.device)

        for job, results in self._each(jobs, prepare, "measuring"):
            common = {"run": self._key(job), "dataset": self.name, "backbone": job.config.backbone, "seed": job.seed}
            yield [
                {"slot": job.slot(measure), **common, **measure.labels, **row}
                for measure, rows in zip(job.measures, results, strict=True)
                if self._succeeded(rows, job.slot(measure))
                for row in rows
            ]

    def rows(self, table: str, jobs: Sequence[Job]) -> pd.DataFrame:
        """The rows of every measure of every job. Those in the ledger's `table` are not computed again."""
        if self.ledger is None:
            self._models.clear()
            jobs = self._store([job for job in jobs if job.measures])
            return pd.DataFrame([row for rows in self._measured(jobs) for row in rows])
        table = f"{table}-{self.name}"
        origin = self._origin(jobs)
        stored = self.ledger.checked(table, origin)
        remainders = [self._remainder(job, stored) for job in jobs]
        jobs = self._store([job for job in remainders if job.measures])
        for rows in self._measured([job for job in jobs if self._pairs_up(job, table, stored)]):
            if rows:
                self.ledger.add(table, pd.DataFrame(rows), origin)
        stored = self.ledger.checked(table, origin)
        return stored[stored["slot"].isin(list(origin.runs))]
