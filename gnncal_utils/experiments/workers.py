"""Running independent calls here, in local processes, or on a Dask cluster."""

import multiprocessing
import os
import threading
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import contextmanager, suppress
from typing import Any

import joblib
import torch
from joblib.externals.loky import ProcessPoolExecutor
from threadpoolctl import threadpool_limits

from .cluster import Cluster
from .plugins import Plugin, load_in_worker

Call = Callable[..., Any]
# One thread a worker. glibc keeps its large buffers too, which saves a page fault on each in every epoch.
WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
}


@contextmanager
def one_thread() -> Iterator[None]:
    """Sums then add in one order, so a result does not depend on how many workers there are."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(before)


def attempt(call: Callable[[], Any]) -> Any:
    """The call's result, or the exception that it raised."""
    try:
        return call()
    except Exception as error:
        return error


def _alone(call: Call, plugins: Sequence[Plugin], *shared: Any) -> Any:
    try:
        load_in_worker(plugins)
        with one_thread():
            return call(*shared)
    except Exception as error:
        return error


def default_jobs(device: str) -> int:
    """One worker a core, or one a GPU: several on one GPU would wait for each other, and share its memory."""
    if device == "cpu":
        return joblib.cpu_count()
    return max(1, torch.cuda.device_count()) if device == "cuda" else 1


def worker_environment(number: int, device: str) -> dict[str, str]:
    """With the device `cuda`, the GPUs are dealt out in turn, and each worker sees only its own."""
    if device != "cuda" or (gpus := torch.cuda.device_count()) < 2:
        return WORKER_ENVIRONMENT
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else list(map(str, range(gpus)))
    return WORKER_ENVIRONMENT | {"CUDA_VISIBLE_DEVICES": names[number % gpus].strip()}


def _end_with_the_sweep(lifeline: Any) -> None:
    """Only the sweep holds this pipe's other end, and the system closes that however the sweep ends."""

    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class Processes:
    """Local workers. Each is a pool of one process, so it keeps its GPU, and its death costs only its own call."""

    def __init__(self, jobs: int, device: str) -> None:
        self.jobs = jobs
        self.device = device
        self.pools: dict[int, ProcessPoolExecutor] = {}
        self.lifeline, self.held_end = multiprocessing.Pipe(duplex=False)

    def places(self) -> Counter[Hashable]:
        """How many calls each worker can take at once."""
        return Counter(range(self.jobs))

    def share(self, value: Any) -> Any:
        return value

    def submit(self, place: Any, *call: Any) -> Future[Any]:
        if place in self.pools:
            with suppress(BrokenExecutor):
                return self.pools[place].submit(*call)
        environment = worker_environment(place, self.device)
        self.pools[place] = ProcessPoolExecutor(
            1, env=environment, initializer=_end_with_the_sweep, initargs=(self.lifeline,)
        )
        return self.pools[place].submit(*call)

    def close(self) -> None:
        self.held_end.close()
        for pool in self.pools.values():
            pool.shutdown(kill_workers=True)
        self.lifeline.close()


class Workers:
    """`jobs` local processes on `device`, or the workers of a Dask `scheduler`. All get the `plugins`."""

    def __init__(
        self, jobs: int = 1, scheduler: str | None = None, device: str = "cpu", plugins: Sequence[Plugin] = ()
    ) -> None:
        self.plugins = tuple(plugins)
        self.pool = Cluster(scheduler) if scheduler else Processes(jobs, device) if jobs > 1 else None

    def close(self) -> None:
        if self.pool:
            self.pool.close()

    def map(self, items: Sequence[Any], prepare: Callable[[Any], Call], *shared: Any) -> Iterator[tuple[Any, Any]]:
        """Each item with the result or exception of `prepare(item)(*shared)`, as they finish.

        A cluster is sent the `shared` values once. A call whose worker died is tried once more.
        """
        if self.pool is None:
            yield from ((item, _alone(prepare(item), (), *shared)) for item in items)
            return
        waiting = deque(range(len(items)))
        running: dict[Future[Any], tuple[int, Hashable]] = {}
        retried: set[int] = set()
        while waiting or running:
            finished = []
            for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
                number, _ = running.pop(future)
                if (future.cancelled() or future.exception()) and number not in retried:
                    retried.add(number)
                    waiting.append(number)
                else:
                    finished.append((items[number], attempt(future.result)))
            try:
                free = self.pool.places() - Counter(place for _, place in running.values())
                for place in list(free.elements())[: len(waiting)]:
                    number = waiting.popleft()
                    arguments = (prepare(items[number]), self.plugins, *map(self.pool.share, shared))
                    running[self.pool.submit(place, _alone, *arguments)] = (number, place)
            finally:  # after the workers have new work, and also if the cluster is lost
                yield from finished
