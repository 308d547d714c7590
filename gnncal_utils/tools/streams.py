"""Seeded random numbers: a NumPy generator for each purpose, and the global ones on loan for users' code."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from ..errors import check_integer

_ON_LOAN = threading.RLock()  # the threads of a Dask worker share the global generators


def generator(seed: int, stream: int) -> np.random.Generator:
    """A stream of its own, which differs from the one that a user's simulation has from the same seed."""
    return np.random.default_rng(np.random.SeedSequence(check_integer("seed", seed), spawn_key=[7001, stream]))


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators of PyTorch, NumPy and Python. Afterwards they are as they were."""
    seed = check_integer("seed", seed, 0, 2**63 - 1)
    gpus = [device] if device.type == "cuda" else []
    with _ON_LOAN, torch.random.fork_rng(devices=gpus):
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
