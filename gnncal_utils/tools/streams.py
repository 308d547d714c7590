"""Seeded NumPy generators, one for each purpose."""

import numpy as np

from ..errors import check_integer


def generator(seed: int, stream: int) -> np.random.Generator:
    """A stream of its own, which differs from the one that a user's simulation has from the same seed."""
    return np.random.default_rng(np.random.SeedSequence(check_integer("seed", seed), spawn_key=[7001, stream]))
