"""Running independent calls here, in local processes, or on a Dask cluster.

All workers compute on a CPU. In addition each GPU has one worker, which alone gets the calls that are meant for it.
"""

import logging
import multiprocessing
import os
import socket
import threading
import warnings
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
from joblib.externals.loky import ProcessPoolExecutor
from threadpoolctl import threadpool_limits

from ...core.errors import InputError
from ...core.notes import Note, warn
from ...core.numerics import pick_device
from ..protocols.runner import Call, attempt
from .plugins import Plugin, load_in_worker

PATIENCE = 15  # seconds that a scheduler may take to answer
# One thread a worker. glibc keeps its large buffers too, which saves a page fault on each in every epoch.
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**30)}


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


def _work(call: Call, plugins: Sequence[Plugin], shared: Any) -> Any:
    """What a worker runs. It returns the call's exception, so that only a worker's death fails a future."""
    try:
        load_in_worker(plugins)
        with one_thread():
            return call(shared)
    except Exception as error:
        return error


def gpus_here(device: str) -> dict[tuple[str, str], str]:
    """The GPUs that `device` allows in this process, such as `cuda:0`, by a name that other processes share."""
    chosen = attempt(pick_device, device)
    if isinstance(chosen, Exception) or chosen.type != "cuda":
        return {}
    numbers = range(torch.cuda.device_count()) if chosen.index is None else [chosen.index]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else range(torch.cuda.device_count())
    return {(socket.gethostname(), str(names[number]).strip()): f"cuda:{number}" for number in numbers}


def _end_with_the_sweep(pipe: Any) -> None:
    """Only the sweep holds this pipe's other end, and the system closes that however the sweep ends."""

    def watch() -> None:
        with suppress(EOFError, OSError):
            pipe.recv()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class Processes:
    """Local workers. Each is a pool of one process, so it keeps its GPU, and its death costs only its own call."""

    def __init__(self, jobs: int) -> None:
        self.jobs = jobs
        self.pools: dict[Hashable, ProcessPoolExecutor] = {}
        self.watched_end, self.held_end = multiprocessing.Pipe(duplex=False)

    def capacity(self) -> Counter[Hashable]:
        """How many calls each worker can take at once."""
        return Counter(range(self.jobs))

    def gpus(self, device: str) -> dict[Hashable, str]:
        """The workers that have a GPU, each with its own. They are processes beyond the `jobs`."""
        return {gpu: gpu for gpu in gpus_here(device).values()}

    def submit(self, worker: Hashable, work: Call, shared: Any, *, only_there: bool = False) -> Future[Any]:
        if worker in self.pools:
            with suppress(BrokenExecutor):
                return self.pools[worker].submit(work, shared)
        self.pools[worker] = ProcessPoolExecutor(
            1, env=ENVIRONMENT, initializer=_end_with_the_sweep, initargs=(self.watched_end,)
        )
        return self.pools[worker].submit(work, shared)

    def close(self) -> None:
        self.held_end.close()
        for pool in self.pools.values():
            pool.shutdown(kill_workers=True)
        self.watched_end.close()


class SchedulerLost(InputError):
    """It ends the whole sweep, where another `InputError` ends only one data set."""


class Cluster:
    """The workers of a Dask scheduler, with the methods of `Processes`."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.shared: Any = None  # the value that was sent last
        self.reference: Any = None  # and its future on the cluster
        self.said_empty = False
        self.seen: dict[Hashable, dict[tuple[str, str], str]] = {}  # the GPUs that each worker sees
        try:
            from distributed import Client

            self.client = Client(address, timeout=PATIENCE, set_as_default=False)
        except ImportError:
            raise InputError("--scheduler needs Dask; install the extra: pip install '.[dask]'") from None
        except (OSError, ValueError) as error:
            raise InputError(f"no Dask scheduler answers at {address} ({error})") from None
        # Dask logs a lost connection with several tracebacks. The sweep reports it, and each failed run, itself.
        self.log_levels = {log: log.level for log in map(logging.getLogger, ("distributed", "distributed.client"))}
        for log in self.log_levels:
            log.setLevel(logging.CRITICAL + 1)
        self.capacity()  # so that an empty cluster is reported before any progress bar

    @contextmanager
    def _connected(self) -> Iterator[None]:
        lost = SchedulerLost(
            f"the Dask scheduler at {self.address} is gone. The finished runs are kept; run the sweep again to continue"
        )
        if self.client.status != "running":
            raise lost
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError) or self.client.status != "running":
                raise lost from None
            raise

    def capacity(self) -> Counter[Hashable]:
        """An empty cluster is given one call, which lets an adaptive one grow."""
        with self._connected():
            threads = self.client.nthreads()
        if not threads and not self.said_empty:
            self.said_empty = True
            text = f"the Dask scheduler at {self.address} has no workers, and runs wait until one joins"
            warn(Note("no_workers", f"{text}. Start one with: dask worker {self.address} --nthreads 1"))
        return Counter(threads or [None])

    def gpus(self, device: str) -> dict[Hashable, str]:
        """One worker for each GPU, even where several see it. Each worker is asked once."""
        with self._connected():
            workers = sorted(self.client.nthreads())
            if new := [worker for worker in workers if worker not in self.seen]:
                answers = self.client.run(gpus_here, device, workers=new, on_error="ignore")
                self.seen |= {worker: answers.get(worker, {}) for worker in new}
        taken: set[tuple[str, str]] = set()
        chosen: dict[Hashable, str] = {}
        for worker, gpus in self.seen.items():  # in the order of their arrival, so that a worker keeps its GPU
            if worker in workers and (free := [name for name in gpus if name not in taken]):
                taken.add(free[0])
                chosen[worker] = gpus[free[0]]
        return chosen

    def submit(self, worker: Hashable, work: Call, shared: Any, *, only_there: bool = False) -> Future[Any]:
        """`shared` is sent once. The scheduler keeps a copy, so it survives any worker."""
        # Dask would queue every call at the worker that holds `shared`, so each call names an idle one.
        where = {"workers": [worker], "allow_other_workers": not only_there} if worker else {}
        with self._connected(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # Dask's, on our arrays and a run's logits
            if shared is not self.shared or self.reference.cancelled():
                # Dask looks into a dict that is an argument, and leaves a function whole.
                self.reference = self.client.submit(partial(dict, shared), pure=False)
                self.shared = shared
            return self.client.get_executor(pure=False, **where).submit(work, self.reference)

    def close(self) -> None:
        self.reference = None
        try:
            self.client.close()
        finally:
            for log, level in self.log_levels.items():
                log.setLevel(level)


class Workers:
    """`jobs` local processes, or the workers of a Dask `scheduler`. `device` says which GPUs they may use.

    All get the `plugins`.
    """

    def __init__(
        self, jobs: int = 1, scheduler: str | None = None, device: str = "cpu", plugins: Sequence[Plugin] = ()
    ) -> None:
        self.device = device
        self.plugins = plugins
        self.pool: Cluster | Processes | None = None  # with one job, this process is the worker
        self.own_gpus: dict[Hashable, str] = {}  # and so it is for a single GPU
        if scheduler:
            self.pool = Cluster(scheduler)
            return
        gpus = list(gpus_here(device).values())
        if len(gpus) == 1:
            self.own_gpus = {"this process": gpus[0]}
        if jobs > 1 or len(gpus) > 1:
            self.pool = Processes(jobs)

    def close(self) -> None:
        if self.pool:
            self.pool.close()

    def gpus(self) -> dict[Hashable, str]:
        """The workers that have a GPU now, each with its own."""
        if self.own_gpus or self.pool is None or self.device == "cpu":
            return self.own_gpus
        return self.pool.gpus(self.device)

    def map(
        self, items: Sequence[Any], prepare: Callable[[Any], Call], shared: Any, *, on_gpus: bool = False
    ) -> Iterator[tuple[Any, Any]]:
        """Each item with the result or exception of `prepare(item)(shared)`, as they finish.

        A call whose worker died is tried once more. With `on_gpus`, calls go to the workers that have a GPU, as long
        as one is left, and get it as their `device`.
        """
        if self.pool is None or (on_gpus and self.own_gpus):
            yield from ((item, _work(prepare(item), (), shared)) for item in items)
            return
        waiting = deque(range(len(items)))
        running: dict[Future[Any], tuple[int, Hashable]] = {}  # each call's number and worker
        retried: set[int] = set()
        gpus: dict[Hashable, str] = {}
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
                before, gpus = gpus, self.gpus() if on_gpus else {}
                for future, (number, worker) in list(running.items()):
                    if worker in before and worker not in gpus and future.cancel():  # Dask would wait for it forever
                        del running[future]
                        waiting.append(number)
                capacity = Counter(gpus.keys()) or self.pool.capacity()
                idle = capacity - Counter(worker for _, worker in running.values())
                for worker in list(idle.elements())[: len(waiting)]:
                    number = waiting.popleft()
                    call = prepare(items[number])
                    work = partial(_work, partial(call, device=gpus[worker]) if gpus else call, self.plugins)
                    running[self.pool.submit(worker, work, shared, only_there=bool(gpus))] = (number, worker)
            finally:  # after the workers have new work, and also if the cluster is lost
                yield from finished
