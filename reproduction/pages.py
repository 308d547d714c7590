"""Filling the blocks `<!-- generated: NAME -->` … `<!-- end -->` of the README and the docs."""

import re
from pathlib import Path

from . import ferrini, hsu, own, performance
from .sources import ROOT, summary

BLOCKS = {block.__name__: block for module in (ferrini, hsu, own, performance) for block in module.BLOCKS}
MARKED = re.compile(r"<!-- generated: ([\w ]+) -->.*?<!-- end -->", re.DOTALL)


def _filled(match: re.Match[str]) -> str:
    return "\n".join(
        [f"<!-- generated: {match[1]} -->", "", *(BLOCKS[name]() for name in match[1].split()), "", "<!-- end -->"]
    )


def expected() -> dict[Path, str]:
    """What each file should hold, given the per-run rows."""
    pages = {path: MARKED.sub(_filled, path.read_text()) for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
    return pages | {ROOT / "results/summary.csv": summary().to_csv(index=False, lineterminator="\n")}
