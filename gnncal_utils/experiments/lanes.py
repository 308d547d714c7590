"""Running two series of notebooks side by side. On a small graph, one notebook keeps little more than a core busy."""

import multiprocessing
import signal
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import joblib

from .notebooks import NotebookFailed, execute

MOST_EDGES = 2_000_000  # a larger graph makes use of several cores, and two notebooks might not fit in memory


def side_lane(notebooks: Sequence[Path], edges: int, device: str) -> list[Path]:
    """The notebooks to run beside the others: those on Hsu's protocol, which share their trainings with no other."""
    if device != "cpu" or joblib.cpu_count() < 2 or edges > MOST_EDGES:
        return []
    return [notebook for notebook in notebooks if "study.hsu_" in notebook.read_text(encoding="utf-8")]


def _run_aside(notebooks: Sequence[Path], folder: Path, parameters: dict[str, Any], outcome: Connection) -> None:
    """Runs in a process of its own, and sends None or what went wrong."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the main process answers Ctrl-C
    try:
        for notebook in notebooks:
            execute(notebook, folder / notebook.name, parameters, threads=joblib.cpu_count() // 2, progress=False)
    except (Exception, KeyboardInterrupt) as error:
        outcome.send(error)
    else:
        outcome.send(None)


def _raise_what_came(outcome: Connection, folder: Path) -> None:
    """Waits for the side lane to end."""
    try:
        error = outcome.recv()
    except EOFError:
        error = NotebookFailed(f"a process that ran notebooks into {folder} died, perhaps for lack of memory")
    except KeyboardInterrupt:
        error = KeyboardInterrupt(f"the notebooks in {folder} hold the cells that ran")
    if error is not None:
        raise error


def execute_all(notebooks: Sequence[Path], aside: Sequence[Path], folder: Path, parameters: dict[str, Any]) -> None:
    """Run the notebooks into `folder`, with those of `aside` in a second process. A failure ends both lanes."""
    if not aside:
        for notebook in notebooks:
            execute(notebook, folder / notebook.name, parameters)
        return
    context = multiprocessing.get_context("spawn")
    outcome, sender = context.Pipe(duplex=False)
    process = context.Process(target=_run_aside, args=(aside, folder, parameters, sender), daemon=True)
    process.start()
    sender.close()
    ended = False
    try:
        for notebook in notebooks:
            if notebook not in aside:
                execute(notebook, folder / notebook.name, parameters, threads=joblib.cpu_count() // 2)
            if not ended and outcome.poll():
                _raise_what_came(outcome, folder)
                ended = True
        if not ended:
            _raise_what_came(outcome, folder)
        process.join()
    finally:
        process.kill()  # its kernel notices, and ends too
        process.join()
