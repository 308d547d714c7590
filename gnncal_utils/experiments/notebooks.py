"""Running the notebooks through papermill, in the environment that holds this package."""

import json
import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nbformat
import papermill
from ipykernel.kernelspec import get_kernel_dict
from nbclient.exceptions import DeadKernelError

from ..core import storage
from ..core.errors import InputError

KERNEL = "gnncal-own"
COMMON_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


class NotebookFailed(RuntimeError):
    pass


def notebook_files() -> list[Path]:
    """From the installed package, or from the checkout that it is imported from."""
    package = Path(__file__).parents[1]
    folder = package / "notebooks" if (package / "notebooks").is_dir() else package.parent / "notebooks"
    return sorted(folder.glob("[0-9]*.ipynb"))


@contextmanager
def own_kernel(threads: int | None = None) -> Iterator[str]:
    """A kernel of this interpreter, whichever one `python3` points at. A user's own number of threads stands."""
    before = os.environ.get("JUPYTER_PATH")
    with tempfile.TemporaryDirectory() as folder:
        spec = get_kernel_dict(["--IPKernelApp.log_level=CRITICAL", "--HistoryManager.enabled=False"])
        spec["env"] = {
            "MPLBACKEND": "module://matplotlib_inline.backend_inline",
            "PYDEVD_DISABLE_FILE_VALIDATION": "1",  # or older kernels start with a notice about their debugger
        }
        if threads and "OMP_NUM_THREADS" not in os.environ:
            spec["env"]["OMP_NUM_THREADS"] = str(threads)
        storage.write_text(Path(folder, "kernels", KERNEL, "kernel.json"), json.dumps(spec))
        os.environ["JUPYTER_PATH"] = folder
        try:
            yield KERNEL
        finally:
            os.environ.pop("JUPYTER_PATH")
            os.environ.update({} if before is None else {"JUPYTER_PATH": before})


def _tidy(path: Path) -> None:
    """Name the usual kernel, and drop the progress bars and papermill's record of paths and times."""
    notebook = nbformat.read(path, 4)
    notebook.metadata = {"kernelspec": COMMON_KERNEL, "language_info": {"name": "python"}}
    for cell in notebook.cells:
        cell.metadata = {"tags": cell.metadata.tags} if cell.metadata.get("tags") else {}
        if cell.cell_type == "code":
            cell.outputs = [out for out in cell.outputs if out.get("name") != "stderr" or "Warning" in out.text]
    storage.write_text(path, nbformat.writes(nbformat.from_dict(notebook)) + "\n")


def _literal(path: Path) -> str:
    """The path, written so that papermill takes it neither for a template nor for an address."""
    return str(path.absolute()).replace("{", "{{").replace("}", "}}")


def execute(
    source: Path, target: Path, parameters: dict[str, Any], *, threads: int | None = None, progress: bool = True
) -> None:
    """Run one notebook. `target` is saved after each cell, so it holds what ran however the run ends."""
    logging.getLogger("papermill").setLevel(logging.CRITICAL)  # each error is told once, below
    storage.check_writable(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    bar = progress and {"desc": source.stem, "unit": "cell", "file": sys.stderr, "mininterval": 1}
    try:
        with own_kernel(threads) as kernel:
            papermill.execute_notebook(
                _literal(source), _literal(target), parameters, kernel_name=kernel, progress_bar=bar
            )
    except papermill.PapermillExecutionError as error:
        kind = InputError if error.ename in ("InputError", "RowError") else NotebookFailed
        raise kind(f"{target} stopped: {error.ename}: {error.evalue}") from None
    except DeadKernelError:
        raise NotebookFailed(f"{target} stopped: its kernel died, perhaps for lack of memory") from None
    except RuntimeError as error:  # the kernel did not start
        raise NotebookFailed(f"{target} stopped: {error}") from None
    except KeyboardInterrupt:
        logging.getLogger("asyncio").setLevel(logging.CRITICAL)  # it would list the tasks that were cut short
        raise KeyboardInterrupt(f"{target} holds the cells that ran") from None
    _tidy(target)
