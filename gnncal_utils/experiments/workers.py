"""Running independent calls here, in local processes, or on a Dask cluster."""

import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import contextmanager
from typing import Any

import torch
from joblib.externals.loky import get_reusable_executor
from threadpoolctl import threadpool_limits

from ..errors import InputError

Call = Callable[[], Any]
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


def attempt(call: Call) -> Any:
    """The call's result, or the exception that it raised."""
    try:
        return call()
    except Exception as error:
        return error


def _alone(call: Call) -> Any:
    with one_thread():
        return attempt(call)


class Workers:
    """`jobs` local processes, or the workers of the Dask scheduler at `scheduler`."""

    def __init__(self, jobs: int = 1, scheduler: str | None = None) -> None:
        self.jobs, self.client = jobs, None
        if scheduler:
            try:
                from distributed import Client

                self.client = Client(scheduler, timeout=15, set_as_default=False)
            except ImportError:
                raise InputError("--scheduler needs Dask; install the extra: pip install '.[dask]'") from None
            except (OSError, ValueError) as error:
                raise InputError(f"no Dask scheduler answers at {scheduler} ({error})") from None

    def close(self) -> None:
        if self.client:
            self.client.close()

    def _submit(self, call: Call) -> Future[Any]:
        executor: Executor
        if self.client:
            executor = self.client.get_executor(pure=False)
        else:  # a pool that lost a process is replaced here
            executor = get_reusable_executor(self.jobs, timeout=60, env=WORKER_ENVIRONMENT)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return executor.submit(_alone, call)

    def map(self, items: Sequence[Any], prepare: Callable[[Any], Call]) -> Iterator[tuple[Any, Any]]:
        """Each item with the result or exception of `prepare(item)()`, as they finish.

        Calls that were running when a worker died are tried once more, one at a time.
        """
        if self.jobs == 1 and not self.client:
            yield from ((item, _alone(prepare(item))) for item in items)
            return
        waiting, running, lost = deque(items), dict[Future[Any], Any](), []
        while waiting or running:
            room = 1 + (max(1, sum(self.client.nthreads().values())) if self.client else self.jobs)
            while waiting and len(running) < room:
                item = waiting.popleft()
                try:
                    running[self._submit(prepare(item))] = item
                except BrokenExecutor:
                    lost.append(item)
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                item = running.pop(future)
                if future.cancelled() or future.exception():
                    lost.append(item)
                else:
                    yield item, future.result()
        for item in lost:
            yield item, attempt(self._submit(prepare(item)).result)
