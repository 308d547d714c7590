"""What another job on the machine costs us. Run it with every core free, and no thread variable set."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import gnncal_utils as gu

from .timing import Row, in_new_process, row, seconds


@contextmanager
def _one_busy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other_job:
        try:
            yield
        finally:
            other_job.kill()


def _quiet_and_busy(device: str) -> tuple[float, float]:
    """Seconds to train a GCN and fit GATS, both made of tiny operations."""
    graph = gu.load_graph("cora")

    def work() -> None:
        pred = gu.train(graph, gu.public_split(graph), gu.TrainConfig(max_epochs=100), device=device)
        gu.make_calibrator("gats", device=device, max_epochs=50).fit(pred)

    def three_times() -> None:  # the sum and not the best, since a stall comes and goes
        for _ in range(3):
            work()

    work()
    quiet = seconds(three_times)
    with _one_busy_core():
        return quiet, seconds(three_times)


def busy(device: str) -> Iterator[Row]:
    """Each way of waiting gets a new process, which reads the variables as it starts."""
    quiet, loaded = in_new_process(_quiet_and_busy, device)
    with patch.dict(os.environ, GOMP_SPINCOUNT="300000", OPENBLAS_THREAD_TIMEOUT="28"):  # the libraries' defaults
        os.environ.pop("OMP_WAIT_POLICY", None)
        spinning_quiet, spinning_loaded = in_new_process(_quiet_and_busy, device)
    yield row("free cores against one busy", "cora", "s", quiet, loaded)
    yield row("free cores against one busy", "cora, spinning threads", "s", spinning_quiet, spinning_loaded)
