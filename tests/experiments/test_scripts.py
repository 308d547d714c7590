"""The scripts beside the package are too slow to run here, but they must fit the package as it is."""

import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SCRIPTS = [
    f"{path.parent.name}.{path.stem}" for name in ("benchmarks", "reproduction") for path in ROOT.glob(f"{name}/*.py")
]
SCRIPTS.remove("reproduction.__main__")  # importing it rewrites the docs


@pytest.mark.parametrize("name", sorted(SCRIPTS))
def test_it_finds_the_names_that_it_imports(name):
    importlib.import_module(name)
