"""A sweep's runner: it sends jobs to the workers, and adds their rows to the ledger if they pair with those there."""

import json
from collections.abc import Callable, Iterator, Sequence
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
from ..protocols.runner import DEVICE_TYPES, Call, Job, Measure, Runner, attempt
from ..protocols.store import load_run
from .ledger import CODE, ELSEWHERE, TWO_PARTS, Ledger, Origin, method_of
from .workers import Workers

TOLERANCE = 1e-4  # of the test NLL: the last digit that the tables print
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

    A failure is added to `failures`, and the rest goes on. With the device `auto`, each worker takes its own best one.
    """

    def __init__(self, graph: Any, device: str, workers: Workers, ledger: Ledger, failures: list[str]) -> None:
        super().__init__(graph, PROFILES[ledger.profile], device)
        self.workers = workers
        self.ledger = ledger
        self.failures = failures

    def results(self, jobs: Sequence[Job], prepare: Callable[[Job], Call]) -> Iterator[tuple[Job, Any]]:
        return self.workers.map(jobs, prepare, self.arrays)

    def succeeded(self, result: Any, what: str) -> bool:
        if isinstance(result, Exception):
            self.failures.append(f"{self.name} {what}: {type(result).__name__}: {result}")
        return not isinstance(result, Exception)

    def rows(self, table: str, jobs: Sequence[Job]) -> pd.DataFrame:
        """Rows that the ledger's table holds are not computed again."""
        table = f"{table}-{self.name}"
        origin = self._origin(jobs)
        stored = self.ledger.checked(table, origin)
        remainders = [self._remainder(job, stored) for job in jobs]
        pairing = []
        for job in self.train([job for job in remainders if job.measures]):
            if self.succeeded(attempt(self._check_same_model, job, stored), f"runs/{table}.csv, seed {job.seed}"):
                pairing.append(job)
        for rows in filter(None, self.measure(pairing)):
            self.ledger.add(table, pd.DataFrame(rows), origin)
        stored = self.ledger.checked(table, origin)
        return stored[stored["slot"].isin(list(origin.runs))]

    def _origin(self, jobs: Sequence[Job]) -> Origin:
        runs = {}
        options: dict[str, dict[str, Any]] = {}
        for job in jobs:
            keys = {self.key(job, device) for device in DEVICE_TYPES}
            for measure in job.measures:
                runs[job.slot(measure)] = keys
                options.setdefault(method_of(job.slot(measure)), _options(measure))
        return Origin(self.name, self.digest, runs, options)

    def _remainder(self, job: Job, stored: pd.DataFrame) -> Job:
        """The measures that `stored` lacks, on the backbone of the rows that it has, so that all rows pair up."""
        slots, runs = set(stored["slot"]), set(stored["run"])
        job = replace(job, measures=[measure for measure in job.measures if job.slot(measure) not in slots])
        if not job.measures or self.key(job) in runs:
            return job
        if self.key(job, "cpu") in runs:
            return replace(job, device="cpu")
        if self.key(job, "cuda") in runs and load_run(self.key(job, "cuda")):
            return replace(job, device="cuda")
        return job

    def _check_same_model(self, job: Job, stored: pd.DataFrame) -> None:
        """The job's run in the store must be the model of its `stored` rows, and the uncalibrated NLL tells.

        CPUs round differently, and training magnifies the difference. So one seed can give two models on two machines.
        """
        rows = stored.reindex(columns=["run", "method", "nll"])
        rows = rows[(rows["run"] == self.key(job)) & (rows["method"] == "uncalibrated")].dropna()
        if rows.empty or (run := load_run(self.key(job))) is None:
            return
        here = nll(*run.predictions(self.graph, job.split).scored())
        for there in rows["nll"]:
            if abs(here - there) > TOLERANCE:
                raise InputError(
                    f"this machine's backbone is not the one of the stored rows (test NLL {here:.4f} here, {there:.4f} "
                    "there), as can happen on another kind of CPU. New rows would not pair with them, so none is "
                    "added. Set GNNCAL_CACHE to a copy of the first machine's, or delete this seed's rows to have all "
                    "made again"
                )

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
