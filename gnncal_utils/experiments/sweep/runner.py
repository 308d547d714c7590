"""A sweep's runner: it sends jobs to the workers, and adds their rows to the ledger if they pair with those there."""

import json
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import cache
from typing import Any

import pandas as pd

from ...calibrators.registry import BUILT_IN, make_calibrator
from ...core.errors import InputError
from ...core.fingerprint import fingerprint
from ...metrics.scores import nll
from ..protocols import hsu
from ..protocols.ferrini import RAW, Ferrini
from ..protocols.profiles import GRID, PROFILES
from ..protocols.runner import DEVICE_TYPES, Batch, Call, Job, Measure, Runner
from ..protocols.store import load_run
from .ledger import CODE, ELSEWHERE, TWO_PARTS, Ledger, Model, Origin, OtherModel, method_of
from .workers import Workers

MOST_ROWS = 1_000_000  # nodes times runs that a GPU's call returns: about 300 MB
# The rows of each table whose training does not depend on Ferrini's tuning, so that it is known beforehand
UNTUNED_ROWS = {
    "ferrini-grid": "stage == 1",
    "ferrini-global": "method in ['uncalibrated', 'raw']",
    "ferrini-local": "method == 'raw'",
    **dict.fromkeys(["hsu-gcn", "factors-gcn", "hsu-gat", "factors-gat"], "seed >= 0"),
}
# Taken once a class, before its fits can have filled any cache of its own.
_digest_of: Callable[[type], str] = cache(fingerprint)


def _options(measure: Measure) -> dict[str, Any]:
    """The arguments that are bound to its function, and all options of its calibrator, as JSON gives them back."""
    bound = dict(getattr(measure.function, "keywords", {}))
    given = bound.pop("options", None) or {}
    if bound.get("calibrator"):
        calibrator = make_calibrator(bound["calibrator"], **given)
        names = [option.name for option in fields(calibrator) if option.name not in ("seed", "device")]
        bound |= {f"{calibrator.name}.{name}": getattr(calibrator, name) for name in names}
        if calibrator.name not in BUILT_IN:
            bound[CODE] = _digest_of(type(calibrator))
        if calibrator.name in ("auto", "consensus", "consensus_free"):
            bound[TWO_PARTS] = True
    return json.loads(json.dumps(bound, default=str))


class SweepRunner(Runner):
    """Workers get arrays and return results, and only this process writes, so they need no shared folder.

    A failure is added to `failures`, and the rest goes on. Where there are GPUs they train, and the CPUs measure.
    """

    def __init__(
        self, graph: Any, device: str, workers: Workers, ledger: Ledger, failures: list[str], stack: int | None = None
    ) -> None:
        super().__init__(graph, PROFILES[ledger.profile], device, stack)
        self.measuring_device = "cpu"
        self.workers = workers
        self.ledger = ledger
        self.failures = failures
        self._table_jobs: Sequence[Job] = ()  # all of the table at hand, done or not

    def results(self, items: Sequence[Any], prepare: Callable[[Any], Call]) -> Iterator[tuple[Any, Any]]:
        return self.workers.map(items, prepare, self.arrays)

    def trainings(self, missing: Sequence[Job]) -> Iterator[tuple[Batch, Any]]:
        gpus = len(self.workers.gpus()) if missing else 0
        on_gpus = [job for job in missing if gpus and job.device != "cpu"]
        on_cpus = [job for job in missing if not gpus or job.device == "cpu"]
        if on_gpus:
            yield from self.workers.map(self._shares(on_gpus, gpus), Batch.call, self.arrays, on_gpus=True)
        yield from self.results(self._whole_stacks(on_cpus), Batch.call)

    def _shares(self, jobs: Sequence[Job], gpus: int) -> list[Batch]:
        """An equal share for each GPU, which stacks it to suit its memory. A large graph's shares are smaller."""
        size = max(1, min(math.ceil(len(jobs) / gpus), MOST_ROWS // len(self.graph.y)))
        return [Batch.of(jobs[start : start + size], self.device, self.stack) for start in range(0, len(jobs), size)]

    def _whole_stacks(self, missing: Sequence[Job]) -> list[Batch]:
        """Each job in the stack that it has when the table starts from nothing, even if the others are stored.

        A stack affects the rounding. This way a result depends neither on the workers nor on where a sweep stopped.
        """
        batches = [Batch.of([job], "cpu", 1) for job in missing if job.alone]
        by_key = {self.key(job, "cpu"): job for job in missing if not job.alone}
        for stack in self.stacked(self._table_jobs if by_key else [], "cpu"):
            keys = [self.key(job, "cpu") for job in stack]
            wanted = {number: by_key[key] for number, key in enumerate(keys) if key in by_key}
            for device in sorted({job.device or self.device for job in wanted.values()}):
                there = {number: job for number, job in wanted.items() if (job.device or self.device) == device}
                batches.append(Batch([job.request for job in stack], there, device, len(stack)))
        return batches

    def succeeded(self, result: Any, what: str) -> bool:
        if isinstance(result, Exception):
            self.failures.append(f"{self.name} {what}: {type(result).__name__}: {result}")
        return not isinstance(result, Exception)

    def rows(self, table: str, jobs: Sequence[Job]) -> pd.DataFrame:
        """Rows that the ledger's table holds are not computed again."""
        table = f"{table}-{self.name}"
        origin = self._origin(jobs)
        stored = self.ledger.checked(table, origin)
        self._table_jobs = jobs
        recorded = self.ledger.recorded_models(table, stored)
        remainders = []
        for job in jobs:
            with self._unless_other_model(table, job):
                remainders += self._remainder(job, stored, recorded)
        pairing = []
        for job in self.train(remainders):
            with self._unless_other_model(table, job):  # `add` checks it too, but only after the measuring
                if self.key(job) in set(stored["run"]) and (run := load_run(self.key(job))):
                    test_nll = nll(*run.predictions(self.graph, job.split).scored())
                    self.ledger.check_model(table, stored, self._model(job, test_nll))
                pairing.append(job)
        for job, test_nll, rows in self.measure(pairing):
            with self._unless_other_model(table, job):
                if rows:
                    self.ledger.add(table, pd.DataFrame(rows), origin, self._model(job, test_nll))
        stored = self.ledger.checked(table, origin)
        return stored[stored["slot"].isin(list(origin.runs))]

    @contextmanager
    def _unless_other_model(self, table: str, job: Job) -> Iterator[None]:
        """A job whose rows would be another model's is a failure, and the other jobs go on."""
        try:
            yield
        except OtherModel as error:
            self.failures.append(f"{self.name} runs/{table}.csv, seed {job.seed}: {error}")

    def _model(self, job: Job, test_nll: float) -> Model:
        return Model(self.key(job), {self.key(job, device) for device in DEVICE_TYPES}, test_nll)

    def _origin(self, jobs: Sequence[Job]) -> Origin:
        runs = {}
        options: dict[str, dict[str, Any]] = {}
        for job in jobs:
            keys = {self.key(job, device) for device in DEVICE_TYPES}
            for measure in job.measures:
                runs[job.slot(measure)] = keys
                options.setdefault(method_of(job.slot(measure)), _options(measure))
        return Origin(self.name, self.digest, runs, options)

    def _remainder(self, job: Job, stored: pd.DataFrame, recorded: Collection[str]) -> list[Job]:
        """A job for the measures that `stored` lacks, if any. It asks for the backbone of the rows that are there."""
        slots, runs = set(stored["slot"]), set(stored["run"])
        job = replace(job, measures=[measure for measure in job.measures if job.slot(measure) not in slots])
        if not job.measures:
            return []
        on_cpu, on_gpu = (self.key(job, device) for device in DEVICE_TYPES)
        if on_cpu in runs:  # the releases that recorded no model stacked none
            return [replace(job, device="cpu", alone=on_cpu not in recorded)]
        if on_gpu not in runs:
            return [job]
        if not load_run(on_gpu) and not self.workers.gpus():
            raise OtherModel("a GPU trained the backbone of the stored rows, and this sweep has none", on_gpu)
        return [replace(job, device="cuda")]

    def _untuned_jobs(self, kind: str, seed: int) -> list[Job]:
        protocol, backbone = kind.split("-")
        if protocol != "ferrini":
            return [hsu.hsu_job(self, backbone, seed)]
        ferrini = Ferrini(self, [seed])
        return [job for config in (*GRID, RAW) for job in ferrini.jobs(config)]

    def check_unrecorded_tables(self) -> None:
        """Tables of format version 1 do not record their graph, but their run keys depend on it: compute those anew."""
        for kind, query in UNTUNED_ROWS.items():
            table = f"{kind}-{self.name}"
            if self.ledger.record(table) is not None or (rows := self.ledger.read(table)).empty:
                continue
            for seed, runs in rows.query(query).groupby("seed")["run"]:
                jobs = self._untuned_jobs(kind, int(str(seed)))
                if not set(runs) <= {self.key(job, device) for job in jobs for device in DEVICE_TYPES}:
                    raise InputError(
                        f"{self.ledger.path(table)} holds rows (seed {seed}) of another graph called {self.name}, "
                        f"or of another split or training; {ELSEWHERE}"
                    )
