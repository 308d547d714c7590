"""Make idle threads sleep, so that another job on the machine cannot stall ours.

Training on a small graph is thousands of tiny operations, each shared among threads. By default a thread that is
done spins for milliseconds while it waits for the others. If one of those has lost its core to another job, every
operation then takes milliseconds. Sleeping frees a core for it, and changes no result.
"""

import os

# Each library reads its variables once, when it is loaded.
OPENMP = {
    "OMP_WAIT_POLICY": "PASSIVE",
    "GOMP_SPINCOUNT": "1000",  # GNU's OpenMP, which PyTorch uses on Linux, may still spin for some microseconds
}
OPENMP_CHOICES = (*OPENMP, "KMP_BLOCKTIME", "KMP_LIBRARY")  # the last two are Intel's and LLVM's


def let_idle_threads_sleep() -> None:
    """Set the variables, unless the user has chosen how threads wait."""
    if not any(name in os.environ for name in OPENMP_CHOICES):
        os.environ.update(OPENMP)
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # NumPy's and SciPy's threads spin for 2**16 clock ticks
