"""Whole commands, start-up included, each with an empty run store."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import gnncal_utils as gu
from gnncal_utils.core.storage import cache_folder

from .timing import Row, row, seconds


def _command(*arguments: object, repeats: int = 1) -> float:
    with tempfile.TemporaryDirectory() as folder:
        environment = {"GNNCAL_DATA": str(cache_folder() / "graphs"), **os.environ, "GNNCAL_CACHE": folder}
        environment["GNNCAL_DATA"] = os.path.abspath(environment["GNNCAL_DATA"])
        line = [str(Path(sys.executable).with_name("gnncal")), *map(str, arguments)]
        return seconds(
            lambda: subprocess.run(line, cwd=folder, env=environment, check=True, capture_output=True), repeats
        )


def commands(device: str) -> Iterator[Row]:
    yield row("gnncal --help", "", "s", _command("--help", repeats=3))
    graph = gu.load_graph("cora")
    with tempfile.TemporaryDirectory() as folder:
        gu.train(graph, gu.public_split(graph), device=device).save(path := Path(folder, "cora.npz"))
        yield row(
            "gnncal audit --html", "cora", "s", _command("audit", path, "--html", "audit.html", "--device", device)
        )


def notebooks(device: str) -> Iterator[Row]:
    gu.load_graph("cora")
    yield row("gnncal run", "cora", "s", _command("run", "--dataset", "cora", "--device", device))


def large_run(device: str) -> Iterator[Row]:
    """All notebooks on a graph of a million edges, for which `quick` is reduced."""
    gu.load_graph("tolokers")
    yield row("gnncal run", "tolokers", "s", _command("run", "--dataset", "tolokers", "--device", device))


def workers(device: str) -> Iterator[Row]:
    gu.load_graph("cora")
    for case, size in (("12 GCN runs", ("--backbone", "gcn", "--runs", 12)), ("15 GCN, 15 GAT runs", ("--runs", 15))):
        sweep = ("sweep", "--protocol", "hsu", *size, "--device", device, "--jobs")
        yield row("sweep, 2 workers against 1", f"cora, {case}", "s", _command(*sweep, 2), _command(*sweep, 1))
