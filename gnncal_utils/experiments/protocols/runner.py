"""Training and measuring many runs on one graph, without training anything twice."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import pandas as pd
from tqdm import tqdm

from ...core import storage
from ...core.notes import progress
from ...core.numerics import pick_device
from ...core.predictions import Predictions
from ...core.split import Split
from ...datasets.graph_file import from_arrays, to_arrays
from ...metrics.scores import nll
from ...training.config import TrainConfig
from ...training.trainer import Request, Run, stacks, trained, trained_many
from .measures import Rows
from .profiles import Profile
from .store import graph_digest, keep_run, load_run, own_model, run_key

Call = Callable[..., Any]
DEVICE_TYPES = ("cpu", "cuda")


@dataclass(frozen=True)
class Measure:
    """`function(pred, seed, device)` gives rows, and `labels` are their first columns."""

    function: Callable[[Predictions, int, str], Rows]
    labels: dict[str, Any]


@dataclass(frozen=True)
class Job:
    """One run of a backbone, and what to measure on it.

    It is trained on `device`, or else on its runner's. Unless it is `alone`, it may share a stack with other runs.
    """

    split: Split
    config: TrainConfig
    seed: int
    measures: Sequence[Measure] = ()
    device: str | None = None
    alone: bool = False

    @property
    def request(self) -> Request:
        return self.split, self.config, self.seed

    def slot(self, measure: Measure) -> str:
        """The name of the measure's rows in a table: its labels and the seed, such as `ts/default/07`."""
        return "/".join([*map(str, measure.labels.values()), f"{self.seed:02}"])


@dataclass(frozen=True)
class Batch:
    """The runs that one call trains on `device`, and the most that it may stack. None leaves that to the device."""

    requests: Sequence[Request]
    wanted: dict[int, Job]  # the jobs whose run is kept, by its position
    device: str
    stack: int | None

    @classmethod
    def of(cls, jobs: Sequence[Job], device: str, stack: int | None) -> "Batch":
        return cls([job.request for job in jobs], dict(enumerate(jobs)), device, stack)

    def call(self) -> Call:
        return partial(_train, requests=self.requests, device=self.device, stack=self.stack)


def attempt(call: Call, *arguments: Any) -> Any:
    """The call's result, or the exception that it raised."""
    try:
        return call(*arguments)
    except Exception as error:
        return error


def _train(
    arrays: storage.Arrays, requests: Sequence[Request], device: str, stack: int | None
) -> tuple[dict[int, Run | Exception], str]:
    """Each run or its error, by its position; and the device that made them."""
    device = str(pick_device(device))
    return dict(trained_many(from_arrays(arrays, "", dense=False), requests, device, stack)), device


def _measure(arrays: storage.Arrays, job: Job, run: Run | None, device: str) -> tuple[float, list[Rows | Exception]]:
    """The test NLL of the run itself, and each measure's rows or error. A run that has left the store is made again."""
    graph = from_arrays(arrays, "", dense=False)
    run = run or trained(graph, *job.request, job.device or device)
    pred = run.predictions(graph, job.split)
    return nll(*pred.scored()), [attempt(measure.function, pred, job.seed, device) for measure in job.measures]


def _described(jobs: Collection[Job]) -> str:
    """What a progress bar counts, such as `GAT` or `GCN, 28 settings`."""
    backbones = " and ".join(dict.fromkeys(job.config.backbone.upper() for job in jobs))
    settings = len({job.config for job in jobs})
    return f"{backbones}, {settings} settings" if settings > 1 else backbones


class Runner:
    """Does jobs in this process, through the run store, and stops at the first error.

    A sweep's runner changes three things: where the calls are made (`trainings` and `results`), what an error does
    (`succeeded`), and where the rows are kept (`rows`).
    """

    def __init__(self, graph: Any, profile: Profile, device: str, stack: int | None = None) -> None:
        self.graph = graph
        self.profile = profile
        self.device = device
        self.measuring_device = device
        self.stack = stack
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

    def results(self, items: Sequence[Any], prepare: Callable[[Any], Call]) -> Iterator[tuple[Any, Any]]:
        """Each item with the result of its call, `prepare(item)`, on the graph's arrays."""
        return ((item, prepare(item)(self.arrays)) for item in items)

    def stacked(self, jobs: Sequence[Job], device: str) -> list[list[Job]]:
        """The distinct runs of the jobs, in the stacks that suit `device`."""
        distinct = list({self.key(job, device): job for job in jobs}.values())
        plan = stacks(self.graph, [job.request for job in distinct], device, self.stack) if jobs else []
        return [[distinct[number] for number in stack] for stack in plan]

    def trainings(self, missing: Sequence[Job]) -> Iterator[tuple[Batch, Any]]:
        """Batches that hold the `missing` jobs, each with the result of its call."""
        batches = [Batch.of(jobs, self.device, len(jobs)) for jobs in self.stacked(missing, self.device)]
        return self.results(batches, Batch.call)

    def succeeded(self, result: Any, what: str) -> bool:
        """Whether the `result` of `what` is no exception."""
        if isinstance(result, Exception):
            raise result
        return True

    def _bar(self, task: str, jobs: Collection[Job]) -> tqdm:
        title = f"{self.name}: {task} {_described(jobs)}"
        return progress(None, title, total=len(jobs), unit="run", disable=not jobs)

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
        with self._bar("training", missing) as bar:
            for batch, result in self.trainings(missing):
                runs, device = (dict.fromkeys(batch.wanted, result), "") if isinstance(result, Exception) else result
                for number, job in batch.wanted.items():
                    bar.update()
                    if not self.succeeded(runs[number], f"training, {job.config.backbone}, seed {job.seed}"):
                        continue
                    keep_run(self.key(job, device), cast(Run, runs[number]))
                    devices[self.key(job)] = device
        return [replace(job, device=devices[self.key(job)]) for job in jobs if devices[self.key(job)]]

    def measure(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, float, Rows]]:
        """Each job that `train` has returned, as it ends, with its backbone's test NLL and its rows."""

        def prepare(job: Job) -> Call:
            return partial(_measure, job=job, run=load_run(self.key(job)), device=self.measuring_device)

        with self._bar("measuring", jobs) as bar:
            for job, result in self.results(jobs, prepare):
                bar.update()
                if self.succeeded(result, f"measuring, {job.config.backbone}, seed {job.seed}"):
                    test_nll, results = result
                    yield job, test_nll, self._labelled(job, results)

    def _labelled(self, job: Job, results: Sequence[Any]) -> Rows:
        """The rows of the measures that succeeded, with the columns that say whose they are."""
        common = {"run": self.key(job), "dataset": self.name, "backbone": job.config.backbone, "seed": job.seed}
        return [
            {"slot": job.slot(measure), **common, **measure.labels, **row}
            for measure, rows in zip(job.measures, results, strict=True)
            if self.succeeded(rows, job.slot(measure))
            for row in rows
        ]

    def predictions(self, jobs: Sequence[Job]) -> list[Predictions]:
        self._models.clear()  # in a notebook, a user's model may have been edited since the last call
        runs = [load_run(self.key(job)) or trained(self.graph, *job.request, self.device) for job in self.train(jobs)]
        return [run.predictions(self.graph, job.split) for run, job in zip(runs, jobs, strict=True)]

    def rows(self, table: str, jobs: Sequence[Job]) -> pd.DataFrame:
        """The rows of every measure of every job. `table` is the name under which a sweep keeps them."""
        self._models.clear()
        return pd.DataFrame([row for *_, rows in self.measure(self.train(jobs)) for row in rows])
