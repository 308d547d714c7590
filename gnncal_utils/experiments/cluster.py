"""A sweep's connection to a Dask scheduler."""

import logging
import warnings
from collections import Counter
from collections.abc import Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from ..core.errors import InputError

PATIENCE = 15  # seconds that the scheduler may take to answer


class SchedulerLost(InputError):
    """It ends the whole sweep, where another `InputError` ends only one data set."""


class _Parcel:
    """Dask looks into dicts and lists, and leaves other objects whole."""

    def __init__(self, content: Any) -> None:
        self.content = content

    def open(self) -> Any:
        return self.content


class Cluster:
    def __init__(self, address: str) -> None:
        self.address = address
        self.shared: tuple[Any, Any] | None = None  # a value, and its reference on the cluster
        self.said_empty = False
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
        self.places()  # so that an empty cluster is reported before any progress bar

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

    def places(self) -> Counter[Hashable]:
        """How many calls each worker can take at once. An empty cluster gets one, which lets an adaptive one grow."""
        with self._connected():
            threads = self.client.nthreads()
        if not threads and not self.said_empty:
            self.said_empty = True
            warnings.warn(
                f"the Dask scheduler at {self.address} has no workers, and runs wait until one joins. "
                f"Start one with: dask worker {self.address} --nthreads 1",
                stacklevel=2,
            )
        return Counter(threads or [None])

    def share(self, value: Any) -> Any:
        """A reference to `value`, which is sent once. The scheduler keeps a copy, so it survives any worker."""
        if self.shared is None or self.shared[0] is not value or self.shared[1].cancelled():
            with self._connected(), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                self.shared = (value, self.client.submit(_Parcel.open, _Parcel(value), pure=False))
        return self.shared[1]

    def submit(self, place: Hashable, *call: Any) -> Future[Any]:
        """Dask would queue every call at the worker that has the graph, so each call names an idle one."""
        where = {"workers": [place], "allow_other_workers": True} if place else {}
        with self._connected(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # a run's own logits and embedding
            return self.client.get_executor(pure=False, **where).submit(*call)

    def close(self) -> None:
        self.shared = None
        try:
            self.client.close()
        finally:
            for log, level in self.log_levels.items():
                log.setLevel(level)
