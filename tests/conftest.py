"""Shared fixtures. No test reaches the network."""

import os
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings

import gnncal_utils as gu
from gnncal_utils.datasets.graphs import synthetic_graph
from tests.pretend_cuda import PretendCuda

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")
GIVEN = dict(os.environ)


@pytest.fixture(scope="session")
def folder():
    """The folder that an environment variable names. Without it a test skips, except in CI."""

    def named(variable):
        if GIVEN.get(variable) and Path(GIVEN[variable]).is_dir():
            return Path(GIVEN[variable])
        return (pytest.fail if GIVEN.get("CI") else pytest.skip)(f"set {variable}: see docs/development.md")

    return named


@pytest.fixture(scope="session")
def real_graph(folder):
    return lambda name: gu.load_graph(folder("GNNCAL_DATA") / f"{name}.npz")


@pytest.fixture
def cuda():
    """During the test `device="cuda"` works: on the GPU if there is one, and else on a pretend one."""
    with nullcontext() if torch.cuda.is_available() else PretendCuda():
        yield


@pytest.fixture(scope="session")
def graph():
    return synthetic_graph(900, 1800, 120, 4)


@pytest.fixture(scope="session")
def pred(graph):
    """An under-confident GCN with every input."""
    return gu.train(graph, gu.public_split(graph), gu.TrainConfig(hidden=16, max_epochs=40), device="cpu")


@pytest.fixture(scope="session")
def weak(pred):
    """That model beside features that tell the class far better than it does."""
    features = pred.features.clone()
    features[torch.arange(len(features)), pred.labels] += 3
    return pred.replace(features=features)


@pytest.fixture(scope="session")
def remake():
    """Checked predictions like the given ones, with some inputs replaced."""

    def remade(pred, **changes):
        names = ("logits", "labels", "split", "edge_index", "embedding", "features")
        return gu.Predictions(**{name: getattr(pred, name) for name in names} | changes)

    return remade


@pytest.fixture(scope="session")
def draw_labels():
    """Labels from the softmax of `logits / temperature`: at 1 the model is calibrated."""

    def drawn(logits, seed, temperature=1.0):
        noise = np.random.default_rng(seed).gumbel(size=logits.shape)
        return (logits / temperature + torch.from_numpy(noise)).argmax(1)

    return drawn


@pytest.fixture(scope="session")
def warns():
    """`with warns("code"):` expects a warning of the package that has this code."""

    @contextmanager
    def expecting(code, category=gu.CalibrationWarning):
        with pytest.warns(category) as caught:
            yield caught
        assert code in [getattr(warning.message, "code", None) for warning in caught]

    return expecting
