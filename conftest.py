"""What all tests share, the examples in docstrings included. None reaches the user's own cache or data."""

import numpy as np
import pytest
import torch

import gnncal_utils as gu
from gnncal_utils.calibrators.custom import REGISTERED
from gnncal_utils.training.config import BUILDERS


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("GNNCAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("GNNCAL_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")  # a proxy cannot reach the servers that tests start


@pytest.fixture(autouse=True)
def examples(request, doctest_namespace, tmp_path, monkeypatch):
    """An example may use `gu`, `np` and `torch`, and write files."""
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace.update(gu=gu, np=np, torch=torch)
        monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def own_registry():
    """Forgets the methods that a test or an example has registered: when it ends, and when it calls this."""

    def forget():
        REGISTERED.clear()
        BUILDERS.clear()

    yield forget
    forget()
