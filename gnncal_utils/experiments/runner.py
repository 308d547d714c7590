"""Training and measuring many runs on one graph, without doing anything twice."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

import pandas as pd
from tqdm import tqdm

from .. import storage
from ..calibrators.registry import make_calibrator
from ..data.graph_file import from_arrays, to_arrays
from ..predictions import Predictions
from ..split import Split
from ..training.config import TrainConfig
from ..training.trainer import Run, Trainer
from .ledger import Ledger, Origin
from .measures import Rows
from .store import graph_digest, load_run, run_key, save_run
from .workers import Call, Workers, attempt

DEVICE_TYPES = ("cpu", "cuda")


@dataclass(frozen=True)
class Measure:
    """`function(pred, seed, device)` gives rows, and `labels` are their first columns."""

    function: Callable[[Predictions, int, str], Rows]
    labels: dict[str, Any]

    def options(self) -> dict[str, Any]:
        """The arguments that are bound to `function`, and all options of its calibrator, as JSON gives them back."""
        bound = dict(getattr(self.function, "keywords", {}))
        given = bound.pop("options", None) or {}
        if bound.get("calibrator"):
            calibrator = make_calibrator(bound["calibrator"], **given)
            names = [option.name for option in fields(calibrator) if option.name not in ("seed", "device")]
            bound |= {f"{calibrator.name}.{name}": getattr(calibrator, name) for name in names}
        return json.loads(json.dumps(bound, default=str))


@dataclass(frozen=True)
class Job:
    """One backbone run, and what to measure on it. It is trained on `device`, or else on its runner's."""

    split: Split
    config: TrainConfig
    seed: int
    measures: Sequence[Measure] = ()
    device: str | None = None

    def slot(self, measure: Measure) -> str:
        return "/".join([*map(str, measure.labels.values()), f"{self.seed:02}"])


def _described(jobs: Sequence[Job], task: str) -> str:
    """What a progress bar counts, such as `GCN, 28 settings` or `GAT (uncalibrated, ts)`."""
    text = " and ".join(dict.fromkeys(job.config.backbone.upper() for job in jobs))
    settings = len({job.config for job in jobs})
    if settings > 1:
        text += f", {settings} settings"
    labels = (measure.labels for job in jobs for measure in job.measures)
    methods = list(dict.fromkeys(label["method"] for label in labels if "method" in label))
    if task == "training" or not methods:
        return text
    if len(methods) > 3:
        return f"{text}, {len(methods)} methods"
    return f"{text} ({', '.join(methods)})"


def _train(arrays: storage.Arrays, job: Job, device: str) -> Run:
    return Trainer(from_arrays(arrays, "", dense=False), job.split, job.config, job.seed, job.device or device).run()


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
        return run_key(self.digest, job.split, job.config, job.seed, job.device or self.device)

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
        results = self.workers.map(jobs, prepare) if self.workers else ((job, prepare(job)()) for job in jobs)
        title = f"{self.name}: {task} {_described(jobs, task)}"
        for job, result in tqdm(results, title, len(jobs), unit="run", mininterval=1, disable=not jobs):
            if self._succeeded(result, f"{task}, {job.config.backbone}, seed {job.seed}"):
                yield job, result

    def _store(self, jobs: Sequence[Job]) -> list[Job]:
        """Train what the store lacks, and return the jobs whose run it now holds."""
        distinct = {self._key(job): job for job in jobs}
        missing = {key: job for key, job in distinct.items() if load_run(key) is None}
        for job, run in self._each(
            list(missing.values()), lambda job: partial(_train, self.arrays, job, self.device), "training"
        ):
            save_run(self._key(job), run)
            del missing[self._key(job)]
        return [job for job in jobs if self._key(job) not in missing]

    def predictions(self, jobs: Sequence[Job]) -> list[Predictions]:
        runs = [load_run(self._key(job)) or _train(self.arrays, job, self.device) for job in self._store(jobs)]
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

    def _measured(self, jobs: Sequence[Job]) -> Iterator[Rows]:
        """The rows of each job, as it ends."""

        def prepare(job: Job) -> Call:
            return partial(_measure, self.arrays, job, load_run(self._key(job)), self.device)

        for job, results in self._each(self._store([job for job in jobs if job.measures]), prepare, "measuring"):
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
            return pd.DataFrame([row for rows in self._measured(jobs) for row in rows])
        table = f"{table}-{self.name}"
        origin = self._origin(jobs)
        stored = self.ledger.checked(table, origin)
        for rows in self._measured([self._remainder(job, stored) for job in jobs]):
            if rows:
                self.ledger.add(table, pd.DataFrame(rows), origin)
        stored = self.ledger.checked(table, origin)
        return stored[stored["slot"].isin(list(origin.runs))]
