"""Execute the committed notebooks on Cora in place, and photograph the last one's report for the README."""

import os
import tempfile
from contextlib import chdir
from pathlib import Path

import nbformat

from gnncal_utils.experiments.notebooks import execute, notebook_files

from .browser import open_page
from .sources import ROOT


def main() -> None:
    if "GNNCAL_DATA" in os.environ:
        os.environ["GNNCAL_DATA"] = os.path.abspath(os.environ["GNNCAL_DATA"])
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for path in notebook_files():
            execute(path, done := Path(folder, path.name), {})
            nbformat.write(nbformat.read(done, 4), path)
        picture = ROOT / "figures/report.png"
        open_page(Path(folder, "output/cora/audit.html"), "--window-size=900,1500", f"--screenshot={picture}")


if __name__ == "__main__":
    main()
