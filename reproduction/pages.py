"""Filling the blocks `<!-- generated: NAME -->` … `<!-- end -->` of the README and the docs."""

import re
from pathlib import Path

from . import (
    appendix,
    backbone_tables,
    calibrator_tables,
    coverage,
    decision_tables,
    ferrini,
    headlines,
    hsu,
    judging,
    links,
    local_measures,
    performance,
    serving_tables,
    shift,
    tasks,
    validity,
)
from .sources import ROOT, summary

# Each has `BLOCKS`: functions that return Markdown, and are named as the blocks that they fill.
MODULES = (
    appendix,
    backbone_tables,
    calibrator_tables,
    coverage,
    decision_tables,
    ferrini,
    headlines,
    hsu,
    judging,
    links,
    local_measures,
    performance,
    serving_tables,
    shift,
    tasks,
    validity,
)
BLOCKS = {block.__name__: block for module in MODULES for block in module.BLOCKS}
# JupyterLab keeps a copy of each page that it opens in a hidden folder.
PAGES = [ROOT / "README.md", *sorted(page for page in ROOT.glob("docs/**/*.md") if page.parent.name[0] != ".")]
MARKED = re.compile(r"<!-- generated: (\w+) -->.*?<!-- end -->", re.DOTALL)


def _filled(match: re.Match[str]) -> str:
    name = match[1]
    return f"<!-- generated: {name} -->\n\n{BLOCKS[name]()}\n\n<!-- end -->"


def expected() -> dict[Path, str]:
    """What each file should hold, given the per-run rows."""
    pages = {path: MARKED.sub(_filled, path.read_text("utf-8")) for path in PAGES}
    return pages | {ROOT / "results/summary.csv": summary().to_csv(index=False, lineterminator="\n")}
