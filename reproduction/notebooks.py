"""Execute the committed notebooks on Cora in place, and take the README's pictures from them.

`python -m reproduction.notebooks 3 5` executes only those two.
"""

import argparse
import hashlib
import json
import os
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import nbformat

from gnncal_utils.experiments.notebooks.execution import execute, notebook_files

from .browser import open_page
from .sources import ROOT


def code_digest(notebook: nbformat.NotebookNode) -> str:
    """A digest of the code cells in their order. Prose may change without making the outputs stale."""
    sources = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    return hashlib.sha256(json.dumps(sources).encode()).hexdigest()[:16]


def stamp(notebook: nbformat.NotebookNode) -> None:
    """Record which code gave the outputs."""
    notebook.metadata["executed_code"] = code_digest(notebook)


def is_stale(notebook: nbformat.NotebookNode) -> bool:
    """Whether the outputs may come from other code than the notebook holds, or from cells run out of order."""
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    in_order = counts == list(range(1, len(counts) + 1))
    return not in_order or notebook.metadata.get("executed_code") != code_digest(notebook)


def main() -> None:
    files = dict(enumerate(notebook_files(), 1))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", nargs="*", type=int, help="the notebooks to execute; by default all")
    numbers = parser.parse_args().numbers or list(files)
    if not set(numbers) <= set(files):
        parser.error(f"the notebooks are numbered 1 to {len(files)}")
    if "GNNCAL_DATA" in os.environ:
        os.environ["GNNCAL_DATA"] = os.path.abspath(os.environ["GNNCAL_DATA"])

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for number in numbers:
            done = Path(folder, files[number].name)
            execute(files[number], done, {})
            notebook = nbformat.read(done, 4)
            notebook.metadata = nbformat.read(files[number], 4).metadata
            stamp(notebook)
            nbformat.write(notebook, files[number])
        for name in ("reliability.png", "before_after.png"):
            if (figure := Path(folder, "output/cora/figures", name)).exists():
                shutil.copy(figure, ROOT / "figures")
        report = Path(folder, "output/cora/audit.html")
        if report.exists():
            open_page(report, "--window-size=900,575", f"--screenshot={ROOT / 'figures/report.png'}")


if __name__ == "__main__":
    main()
