"""Training and measuring many runs on one graph, without training anything twice."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd
from tqdm import tqdm

from ...core import storage
from ...core.numerics import pick_device
from ...core.predictions import Predictions
from ...core.split import Split
from ...datasets.graph_file import from_arrays, to_arrays
from ...training.config import TrainConfig
from ...training.trainer import Run, trained
from .measures import Rows
from .profiles import Profile
from .store import graph_digest, load_run, own_model, run_key, save_run

Call = Callable[..., Any]
DEVICE_TYPES = ("cpu", "cuda")


@dataclass(frozen=True)
class Measure:
    """`function(pred, seed, device)` gives rows, and `labels` are their first columns."""

    function: Callable[[Predictions, int, str], Rows]
    labels: dict[str, Any]


@dataclass(frozen=True)
class Job:
    """One run of a backbone, and what to measure on it. It is trained on `device`, or else on its runner's."""

    split: Split
    config: TrainConfig
    seed: int
    measures: Sequence[Measure] = ()
    device: str | None = None

    def slot(self, measure: Measure) -> str:
        """The name of the measure's rows in a table: its labels and the seed, such as `ts/default/07`."""
        return "/".join([*map(str, measure.labels.values()), f"{self.seed:02}"])


def attempt(call: Call, *arguments: Any) -> Any:
    """The call's result, or the exception that it raised."""
    try:
        return call(*arguments)
    except Exception as error:
        return error


def _train(arrays: storage.Arrays, job: Job, device: str) -> tuple[Run, str]:
    """The run, and the device that made it."""
    device = str(pick_device(job.device or device))
    return trained(from_arrays(arrays, "", dense=False), job.split, job.config, job.seed, device), device


def _measure(arrays: storage.Arrays, job: Job, run: Run | None, device: str) -> list[Rows | Exception]:
    run = run or _train(arrays, job, device)[0]
    pred = run.predictions(from_arrays(arrays, "", dense=False), job.split)
    return [attempt(measure.function, pred, job.seed, device) for measure in job.measures]


def _described(jobs: Sequence[Job]) -> str:
    """What a progress bar counts, such as `GAT` or `GCN, 28 settings`."""
    backbones = " and ".join(dict.fromkeys(job.config.backbone.upper() for job in jobs))
    settings = len({job.config for job in jobs})
    return f"{backbones}, {settings} settings" if settings > 1 else backbones


class Runner:
    """Does jobs in this process, through the run store, and stops at the first error.

    A sweep's runner changes three things: where the calls are made (`results`), what an error does (`succeeded`),
    and where the rows are kept (`rows`).
    """

    def __init__(self, graph: Any, profile: Profile, device: str) -> None:
        self.graph = graph
        self.profile = profile
        self.device = device
        self.name: str = graph.name
        self.arrays = to_arrays(graph)
        self.digest = graph_digest(self.arrays)
        self._models: dict[TrainConfig, str | None] = {}  # the digests of a user's own backbones

    def key(self, job: Job, device: str | None = None) -> str:
        """The name of the job's run in the store, if `device` trains it. By default that is the job's own."""
        if job.config not in self._models:
            self._models[job.config] = own_model(self.arrays, job.config)
        device = device or job.device or self.device
        return run_key(self.digest, job.split, job.config, job.seed, device, self._models[job.config])

    def results(self, jobs: Sequence[Job], prepare: Callable[[Job], Call]) -> Iterator[tuple[Job, Any]]:
        """Each job with the result of its call, `prepare(job)`, on the graph's arrays."""
        return ((job, prepare(job)(self.arrays)) for job in jobs)

    def succeeded(self, result: Any, what: str) -> bool:
        """Whether the `result` of `what` is no exception."""
        if isinstance(result, Exception):
            raise result
        return True

    def _each(self, jobs: Sequence[Job], prepare: Callable[[Job], Call], task: str) -> Iterator[tuple[Job, Any]]:
        """The `results` that are no failures, under a progress bar."""
        title = f"{self.name}: {task} {_described(jobs)}"
        bar = tqdm(self.results(jobs, prepare), title, len(jobs), unit="run", mininterval=1, disable=not jobs)
        for job, result in bar:
            if self.succeeded(result, f"{task}, {job.config.backbone}, seed {job.seed}"):
                yield job, result

    def _stored_device(self, job: Job) -> str | None:
        """The device whose run of this job the store holds, if any. With `auto`, any device will do."""
        wanted = job.device or self.device
        devices = DEVICE_TYPES if wanted == "auto" else [wanted]
        return next((device for device in devices if load_run(self.key(job, device))), None)

    def train(self, jobs: Sequence[Job]) -> list[Job]:
        """Train what the store lacks, and return the jobs whose run it now holds, each with that run's device."""
        distinct = {self.key(job): job for job in jobs}
        devices = {key: self._stored_device(job) for key, job in distinct.items()}
        missing = [job for key, job in distinct.items() if devices[key] is None]

        def prepare(job: Job) -> Call:
            return partial(_train, job=job, device=self.device)

        for job, (run, device) in self._each(missing, prepare, "training"):
            save_run(self.key(job, device), run)
            devices[self.key(job)] = device
        return [replace(job, device=devices[self.key(job)]) for job in jobs if devices[self.key(job)]]

    def measure(self, jobs: Sequence[Job]) -> Iterator[Rows]:
        """The rows of each job that `train` has returned, as it ends."""

        def prepare(job: Job) -> Call:
            return partial(_measure, job=job, run=load_run(self.key(job)), device=self.device)

        for job, results in self._each(jobs, prepare, "measuring"):
            common = {"run": self.key(job), "dataset": self.name, "backbone": job.config.backbone, "seed": job.seed}
            yield [
                {"slot": job.slot(measure), **common, **measure.labels, **row}
                for measure, rows in zip(job.measures, results, strict=True)
                if self.succeeded(rows, job.slot(measure))
                for row in rows
            ]

    def predictions(self, jobs: Sequence[Job]) -> list[Predictions]:
        self._models.clear()  # in a notebook, a user's model may have been edited since the last call
        runs = [load_run(self.key(job)) or _train(self.arrays, job, self.device)[0] for job in self.train(jobs)]
        return [run.predictions(self.graph, job.split) for run, job in zip(runs, jobs, strict=True)]

    def rows(self, table: str, jobs: Sequence[Job]) -> pd.DataFrame:
        """The rows of every measure of every job. `table` is the name under which a sweep keeps them."""
        self._models.clear()
        return pd.DataFrame([row for rows in self.measure(self.train(jobs)) for row in rows])
