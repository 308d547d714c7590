"""Execute the committed notebooks on Cora in place, and photograph the last one's report for the README."""

import os
import shutil
import subprocess
import tempfile
from contextlib import chdir
from pathlib import Path

import nbformat

from gnncal_utils.experiments.notebooks import execute, notebook_files

from .sources import ROOT

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
)


def photograph(page: Path, picture: Path) -> None:
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        raise SystemExit("the report's picture needs chromium or google-chrome on PATH")
    line = [browser, *FLAGS.split(), "--disable-sync", "--hide-scrollbars", "--window-size=940,1320"]
    line += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    line += [f"--user-data-dir={page.parent / 'browser'}", f"--screenshot={picture}", page.as_uri()]
    subprocess.run(line, check=True, capture_output=True)


def main() -> None:
    if "GNNCAL_DATA" in os.environ:
        os.environ["GNNCAL_DATA"] = os.path.abspath(os.environ["GNNCAL_DATA"])
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for path in notebook_files():
            execute(path, done := Path(folder, path.name), {})
            nbformat.write(nbformat.read(done, 4), path)
        photograph(Path(folder, "output/cora/audit.html"), ROOT / "figures/report.png")


if __name__ == "__main__":
    main()
