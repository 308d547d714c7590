"""The device, seeded random numbers, and the two ways to group values: bins and clusters."""

import random
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch

from .errors import InputError, check_choice, check_integer
from .notes import Note, warn

KMEANS_SAMPLE = 50_000
_GLOBAL_GENERATORS = threading.RLock()  # the threads of a Dask worker share them


def pick_device(device: str | torch.device) -> torch.device:
    """`auto` is CUDA where there is a GPU that PyTorch can drive. Asking for one that it cannot is an error."""
    if device == "auto":
        return gpu_or_cpu() if torch.cuda.is_available() else torch.device("cpu")
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError):
        chosen = None
    if chosen is None or chosen.type not in ("cpu", "cuda"):
        raise InputError(f"device must be auto, cpu, cuda or cuda:N; got {device!r}")
    if chosen.type == "cuda":
        if (chosen.index or 0) >= torch.cuda.device_count():
            raise InputError(f"device {str(device)!r} is not available on this machine; use cpu or auto")
        check_gpu(chosen)
    return chosen


@cache
def check_gpu(device: torch.device) -> None:
    """Run one kernel. PyTorch calls a GPU available even if its build has no code for that model."""
    try:
        with warnings.catch_warnings(action="ignore"):  # PyTorch's own account of it fills a screen
            torch.ones(1, device=device)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"PyTorch {torch.__version__} cannot run on device {str(device)!r} ({cause})") from None


@cache
def gpu_or_cpu() -> torch.device:
    """Settled once, so that a process warns once, and all its runs are made on one device."""
    try:
        check_gpu(torch.device("cuda"))
    except InputError as error:
        warn(Note("gpu_unusable", f"{error}, so the CPU is used"))
        return torch.device("cpu")
    return torch.device("cuda")


def generator(seed: int, stream: int) -> np.random.Generator:
    """A stream of its own, which differs from the one that a user's simulation has from the same seed."""
    return np.random.default_rng(np.random.SeedSequence(check_integer("seed", seed), spawn_key=[7001, stream]))


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators of PyTorch, NumPy and Python. Afterwards they are as they were."""
    seed = check_integer("seed", seed, 0, 2**63 - 1)
    gpus = [device] if device.type == "cuda" else []
    with _GLOBAL_GENERATORS, torch.random.fork_rng(devices=gpus):
        python_state = random.getstate()
        numpy_state = np.random.get_state()
        try:
            random.seed(seed)
            np.random.seed(seed % 2**32)
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                with torch.cuda.device(gpu):
                    torch.cuda.manual_seed(seed)
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def bin_of(values: np.ndarray, bins: int, strategy: str = "width") -> np.ndarray:
    """Each value's bin. Bins are [low, high), the last is closed, and equal values share a bin."""
    check_integer("bins", bins, 1, 10**6)
    check_choice("strategy", strategy, ("width", "mass"))
    if strategy == "mass":
        return np.searchsorted(np.sort(values)[np.arange(1, bins) * len(values) // bins], values, side="right")
    return np.minimum((values * bins).astype(np.int64), bins - 1)


def cluster(points: np.ndarray, count: int, seed: int) -> Any:
    """A fitted `KMeans`."""
    from sklearn.cluster import KMeans  # takes a second, and training does without it
    from sklearn.exceptions import ConvergenceWarning

    if len(points) > KMEANS_SAMPLE:
        points = points[generator(seed, 4).choice(len(points), KMEANS_SAMPLE, replace=False)]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # fewer distinct points than clusters
        return KMeans(min(count, len(points)), n_init=1, random_state=seed).fit(points)
