"""Executing notebooks through papermill, in the environment that holds this package, one or two at a time."""

import logging
import os
import re
import signal
import sys
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import joblib
import nbformat
import papermill
from ipykernel.kernelspec import get_kernel_dict
from joblib.externals.loky import ProcessPoolExecutor
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpec
from nbclient.exceptions import DeadKernelError
from nbclient.util import run_sync

from ...core import storage
from ...core.errors import InputError

COMMON_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
FORGET = "get_ipython().reset(); __import__('gc').collect()"  # the variables, the history and their memory
PATIENCE = 60  # seconds that a kernel may take for that
MOST_EDGES = 2_000_000  # a larger graph makes use of several cores, and two notebooks might not fit in memory


class NotebookFailed(RuntimeError):
    """A notebook stopped for another reason than bad input."""


def notebook_files() -> list[Path]:
    """From the installed package, or from the checkout that it is imported from."""
    package = Path(__file__).parents[2]
    folder = package / "notebooks" if (package / "notebooks").is_dir() else package.parent / "notebooks"
    return sorted(folder.glob("[0-9]*.ipynb"))


class Kernel(AsyncKernelManager):
    """Runs one notebook after another, so that they import PyTorch only once. Each starts without variables.

    It is this interpreter, whichever one the kernel `python3` is. A user's own number of threads stands.
    """

    def __init__(self, threads: int | None = None) -> None:
        super().__init__()
        self.threads = threads
        self.connection: Any = None  # papermill's, which leaves it open

    @property
    def kernel_spec(self) -> KernelSpec:
        spec = get_kernel_dict(["--IPKernelApp.log_level=CRITICAL", "--HistoryManager.enabled=False"])
        spec["env"] = {
            "MPLBACKEND": "module://matplotlib_inline.backend_inline",
            "PYDEVD_DISABLE_FILE_VALIDATION": "1",  # or older kernels start with a notice about their debugger
        }
        if self.threads and "OMP_NUM_THREADS" not in os.environ:
            spec["env"]["OMP_NUM_THREADS"] = str(self.threads)
        return KernelSpec(**spec)

    def client(self, **options: Any) -> Any:
        self.connection = super().client(**options)
        return self.connection

    def forget(self) -> None:
        """Drop all that the notebook before has left, but its imports."""
        if self.connection:
            run_sync(self.connection.execute_interactive)(FORGET, silent=True, timeout=PATIENCE)
            self.connection.stop_channels()
            self.connection = None

    def close(self) -> None:
        if self.has_kernel:
            run_sync(self.shutdown_kernel)()
        if self.connection:
            self.connection.stop_channels()


def _without_bars(outputs: list[Any]) -> list[Any]:
    """A progress bar overwrites its line after each carriage return, and wipes it at the end."""
    merged: list[Any] = []
    for output in outputs:
        if merged and output.get("name") == merged[-1].get("name") == "stdout":
            merged[-1].text += output.text
        elif output.get("name") != "stderr" or "Warning" in output.text:
            merged.append(output)
    for output in merged:
        if output.get("name") == "stdout":
            output.text = re.sub("(?m)^.*\r", "", output.text)
    return [output for output in merged if output.get("text") != ""]


def _tidy(path: Path) -> None:
    """Name the usual kernel, and drop the progress bars and papermill's record of paths and times."""
    notebook = nbformat.read(path, 4)
    notebook.metadata = {"kernelspec": COMMON_KERNEL, "language_info": {"name": "python"}}
    for cell in notebook.cells:
        cell.metadata = {"tags": cell.metadata.tags} if cell.metadata.get("tags") else {}
        if cell.cell_type == "code":
            cell.outputs = _without_bars(cell.outputs)
    storage.write_text(path, nbformat.writes(nbformat.from_dict(notebook)) + "\n")


def _literal(path: Path) -> str:
    """The path, written so that papermill takes it neither for a template nor for an address."""
    return str(path.absolute()).replace("{", "{{").replace("}", "}}")


def execute(source: Path, target: Path, parameters: dict[str, Any]) -> None:
    """Run one notebook. `target` is saved after each cell, so it holds what ran however the run ends."""
    with closing(Kernel()) as kernel:
        _execute(kernel, source, target, parameters)


def _execute(kernel: Kernel, source: Path, target: Path, parameters: dict[str, Any], *, progress: bool = True) -> None:
    logging.getLogger("papermill").setLevel(logging.CRITICAL)  # each error is told once, below
    storage.check_writable(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    bar = progress and {"desc": source.stem, "unit": "cell", "file": sys.stderr, "mininterval": 1}
    options = {"kernel_name": "python3", "km": kernel, "progress_bar": bar}
    try:
        kernel.forget()
        papermill.execute_notebook(_literal(source), _literal(target), parameters, **options)
    except papermill.PapermillExecutionError as error:
        bad_input = ["InputError", *(subclass.__name__ for subclass in InputError.__subclasses__())]
        kind = InputError if error.ename in bad_input else NotebookFailed
        raise kind(f"{target} stopped: {error.ename}: {error.evalue}") from None
    except DeadKernelError:
        raise NotebookFailed(f"{target} stopped: its kernel died, perhaps for lack of memory") from None
    except (RuntimeError, TimeoutError) as error:  # the kernel did not start, or does not answer
        raise NotebookFailed(f"{target} stopped: {error}") from None
    except KeyboardInterrupt:
        logging.getLogger("asyncio").setLevel(logging.CRITICAL)  # it would list the tasks that were cut short
        raise KeyboardInterrupt(f"{target} holds the cells that ran") from None
    _tidy(target)


def on_hsu_runs(notebook: Path) -> bool:
    """Whether its metadata names Hsu's protocol. Such notebooks share trainings with each other, and with no other."""
    return nbformat.read(notebook, 4).metadata.get("protocol") == "hsu"


def to_run_aside(notebooks: Sequence[Path], edges: int) -> list[Path]:
    """The notebooks to run beside the others. On a small graph, one notebook keeps little more than a core busy."""
    if joblib.cpu_count() < 2 or edges > MOST_EDGES:
        return []
    return list(filter(on_hsu_runs, notebooks))


def _execute_aside(notebooks: Sequence[Path], folder: Path, parameters: dict[str, Any], threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the main process answers Ctrl-C
    with closing(Kernel(threads)) as kernel:
        for notebook in notebooks:
            _execute(kernel, notebook, folder / notebook.name, parameters, progress=False)


def execute_all(notebooks: Sequence[Path], aside: Sequence[Path], folder: Path, parameters: dict[str, Any]) -> None:
    """Run the notebooks into `folder`, with those of `aside` in a second process. A failure ends both."""
    if not aside:
        with closing(Kernel()) as kernel:
            for notebook in notebooks:
                _execute(kernel, notebook, folder / notebook.name, parameters)
        return
    threads = joblib.cpu_count() // 2
    second = ProcessPoolExecutor(1, timeout=10)  # it ends when idle, so also if this process is killed
    try:
        others = second.submit(_execute_aside, aside, folder, parameters, threads)
        with closing(Kernel(threads)) as kernel:
            for notebook in notebooks:
                if notebook not in aside:
                    _execute(kernel, notebook, folder / notebook.name, parameters)
                if others.done():
                    others.result()
        others.result()
    except BrokenExecutor:
        raise NotebookFailed(f"a process that ran notebooks into {folder} died, perhaps for lack of memory") from None
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"the notebooks in {folder} hold the cells that ran") from None
    finally:
        second.shutdown(kill_workers=True)
