"""Filling the blocks `<!-- generated: NAME -->` … `<!-- end -->` of the README and the docs."""

import importlib
import re
from pathlib import Path

from .sources import ROOT, summary

SOURCES = [path for path in sorted(Path(__file__).parent.glob("*.py")) if "\nBLOCKS = (" in path.read_text("utf-8")]
MODULES = [importlib.import_module(f"reproduction.{path.stem}") for path in SOURCES]
BLOCKS = {block.__name__: block for module in MODULES for block in module.BLOCKS}
MARKED = re.compile(r"<!-- generated: ([\w ]+) -->.*?<!-- end -->", re.DOTALL)


def _filled(match: re.Match[str]) -> str:
    return "\n".join(
        [f"<!-- generated: {match[1]} -->", "", *(BLOCKS[name]() for name in match[1].split()), "", "<!-- end -->"]
    )


def expected() -> dict[Path, str]:
    """What each file should hold, given the per-run rows."""
    paths = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    pages = {path: MARKED.sub(_filled, path.read_text("utf-8")) for path in paths}
    return pages | {ROOT / "results/summary.csv": summary().to_csv(index=False, lineterminator="\n")}
