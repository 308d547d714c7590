"""Installing by conda and by make, and what differs on Windows."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

import gnncal_utils as gu

ROOT = Path(__file__).parents[1]
IN_CONDA = {
    "matplotlib": "matplotlib-base",
    "seaborn": "seaborn-base",
    "torch": "pytorch-cpu",
    "torch-geometric": "pytorch_geometric",
}


def test_the_conda_environment_has_every_dependency_with_its_bound():
    """Otherwise pip would put its own build beside conda's packages."""
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    wanted = {re.sub(r"^[\w-]+", lambda name: IN_CONDA.get(name[0], name[0]), line) for line in dependencies}
    listed = re.findall(r"^  - (\S+)", (ROOT / "environment.yml").read_text(), re.MULTILINE)
    assert wanted - set(listed) == set()


# It claims a version, puts a copy of itself into a new environment, and installs nothing.
FAKE_PYTHON = """#!/bin/sh
case "$1 $2" in
-c*) exec {python} -S -c "import sys; sys.version_info = (3, {minor}, 0); $2" ;;
"-m venv") mkdir -p .venv/bin && rm -f .venv/bin/python && cp "$0" .venv/bin/python && test -z "$NO_VENV" ;;
esac
"""


@pytest.fixture
def make(tmp_path):
    """`make(python3=9)` runs make with Python 3.9 as `python3`, and returns the minor version in `.venv`, if any."""
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    (path := tmp_path / "path").mkdir()
    for name in ("make", "mkdir", "cp", "rm", "touch"):
        (path / name).symlink_to(shutil.which(name))

    def run(*arguments, **pythons):
        for name, minor in pythons.items():
            (script := path / name.replace("_", ".")).write_text(FAKE_PYTHON.format(python=sys.executable, minor=minor))
            script.chmod(0o755)
        command = [path / "make", ".venv/base", *arguments]
        done = subprocess.run(command, cwd=tmp_path, env={"PATH": str(path)}, capture_output=True)
        made = tmp_path / ".venv/bin/python"
        assert made.exists() == (done.returncode == 0), done.stderr
        return int(re.findall(r"= \(3, (\d+)", made.read_text())[0]) if made.exists() else None

    return run


@pytest.mark.parametrize(
    ("pythons", "taken"),
    [
        ({"python3": 9, "python3_12": 12}, 12),
        ({"python3": 15, "python3_14": 14}, 14),
        ({"python3": 13, "python3_11": 11}, 11),
        ({"python3": 13}, 13),
        ({"python3": 15}, None),
    ],
)
def test_make_takes_a_python_that_suits(make, pythons, taken):
    assert make(**pythons) == taken


def test_a_failed_make_keeps_nothing_and_the_next_try_works(make):
    assert make(python3=9) is None
    assert make("PYTHON=python3", python3_12=12) is None
    assert make("NO_VENV=1") is None  # as on Debian without python3-venv
    assert make() == 12


def test_make_replaces_an_environment_of_an_old_python(make, tmp_path):
    assert make(python3=9) is None
    subprocess.run([tmp_path / "path/python3", "-m", "venv"], cwd=tmp_path, check=True)
    assert make(python3_12=12) == 12


@pytest.mark.parametrize(
    ("python", "package", "pins"),
    [("3.11.2", "soupsieve", ["==2.10"]), ("3.14.1", "networkx", [])],
)
def test_no_pin_shuts_out_a_patch_release_of_python(python, package, pins):
    """The newer soupsieve asks for 3.11.5, and networkx excludes 3.14.1."""
    lines = re.findall(rf"^{package}==.*", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    applying = [pin for pin in map(Requirement, lines) if pin.marker.evaluate({"python_full_version": python})]
    assert [str(pin.specifier) for pin in applying] == pins


@pytest.mark.parametrize(
    "write",
    [
        lambda folder, pred, graph: gu.load_graph("cora"),
        lambda folder, pred, graph: gu.save_graph(graph, folder / "graph.npz"),
        lambda folder, pred, graph: pred.save(folder / "pred.npz"),
        lambda folder, pred, graph: gu.write_csv(pred, folder / "pred.csv"),
    ],
    ids=["download", "graph", "predictions", "table"],
)
def test_a_folder_that_windows_protects_gives_one_line(write, pred, graph, tmp_path, monkeypatch):
    """There `os.access` calls it writable, and `tempfile` then tries 2³¹ names."""
    (folder := tmp_path / "graphs").mkdir()
    tries = []

    def protected(create):
        def attempt(path, *args, **kwargs):
            if Path(path).parent != folder:
                return create(path, *args, **kwargs)
            tries.append(path)
            assert len(tries) < 10
            raise PermissionError(13, "Access is denied")

        return attempt

    monkeypatch.setenv("GNNCAL_CACHE", str(tmp_path))
    for owner, name in ((os, "open"), (os, "mkdir"), (Path, "open")):
        monkeypatch.setattr(owner, name, protected(getattr(owner, name)))
    monkeypatch.setattr(tempfile, "_os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    with pytest.raises(gu.InputError, match="Access is denied") as error:
        write(folder, pred, graph)
    assert "\n" not in str(error.value)
