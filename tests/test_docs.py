"""The docs say what the results and the code do."""

import re
from pathlib import Path

import pytest

import gnncal_utils as gu
from reproduction import pages, sources

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def test_docs_and_summary_agree_with_the_per_run_rows():
    stale = [path.name for path, text in pages.expected().items() if path.read_text() != text]
    assert not stale, "run `make docs`"
    used = {name for path in PAGES for names in pages.MARKED.findall(path.read_text()) for name in names.split()}
    assert used == set(pages.BLOCKS)


def test_every_published_cell_has_ours_beside_it():
    cells = sources.cells()
    assert len(cells) == len(gu.experiments.published()) == 605
    assert (cells.query("dataset != 'corafull'")["runs"] >= 5).all()


def test_the_reference_lists_every_public_name():
    text = (ROOT / "docs/reference/api.md").read_text()
    names = [*gu.__all__, *gu.experiments.__all__, *gu.plots.__all__]
    assert [name for name in names if not re.search(rf"`(\w+\.)?{name}\b", text)] == []
    assert [name for name in gu.CALIBRATORS if f"`{name}`" not in (ROOT / "docs/methods/protocols.md").read_text()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
