"""The docs say what the results and the code do, and their links lead somewhere."""

import ast
import re
from pathlib import Path

import pytest

import gnncal_utils as gu
from reproduction import pages, sources

ROOT = Path(__file__).parents[1]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    """What GitHub makes of the headings. It numbers those that repeat, and no link here relies on that."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    targets = re.findall(r'(?:\]\(|src=")([^)"\s]+)', prose(page))
    return [target for target in targets if not target.startswith("https://")]


def broken_links(page):
    return [link for link in links(page) if not leads_somewhere(page, link)]


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_docs_and_summary_agree_with_the_per_run_rows():
    stale = [path.name for path, text in pages.expected().items() if path.read_text("utf-8") != text]
    assert not stale, "run `make docs`"


def test_each_generated_block_stands_once():
    used = [name for page in pages.PAGES for name in pages.MARKED.findall(page.read_text("utf-8"))]
    assert sorted(used) == sorted(pages.BLOCKS)


def test_every_published_cell_has_ours_beside_it():
    cells = sources.cells()
    assert len(cells) == len(gu.experiments.published()) == 605
    assert (cells.query("dataset != 'corafull'")["runs"] >= 5).all()


def test_the_reference_lists_every_public_name():
    text = prose(ROOT / "docs/reference/api.md")
    names = [*gu.__all__, *gu.experiments.__all__, *gu.plots.__all__]
    assert [name for name in names if not re.search(rf"`(\w+\.)?{name}\b", text)] == []


def codes_in(source):
    """The code in each `Note(...)`, `source.note(...)` and `source.warn(...)`, spelt out or as a constant."""
    constants = dict(re.findall(r'^([A-Z_]+) = "(\w+)"', source, re.MULTILINE))
    for call in ast.walk(ast.parse(source)):
        if isinstance(call, ast.Call) and re.search(r"^Note$|source\.(note|warn)$", ast.unparse(call.func)):
            yield from (code.value for code in call.args[:1] if isinstance(code, ast.Constant))
            yield from (constants[name] for name in map(ast.unparse, call.args[:1]) if name in constants)


def test_the_reference_lists_the_codes_that_the_package_gives():
    given = {code for path in (ROOT / "gnncal_utils").rglob("*.py") for code in codes_in(path.read_text("utf-8"))}
    first_cells = re.findall(r"^\| (`.*?) \|", prose(ROOT / "docs/reference/notes.md"), re.MULTILINE)
    assert sorted(re.findall(r"`(\w+)`", " ".join(first_cells))) == sorted(given - {"other"})


def test_every_calibrator_is_described():
    text = prose(ROOT / "docs/methods/calibrators.md")
    assert [name for name in gu.CALIBRATORS if f"| `{name}` |" not in text] == []


@pytest.mark.parametrize("page", pages.PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_and_anchors_lead_somewhere(page):
    assert broken_links(page) == []


def test_a_wrong_file_or_anchor_is_noticed(tmp_path):
    (tmp_path / "other.md").write_text("## Does `auto` win?\n\n```sh\n# A comment\n```\n")
    good = ["other.md", "other.md#does-auto-win", "#here", "https://example.org"]
    bad = ["gone.md", "other.md#here", "other.md#a-comment", "#does-auto-win"]
    page = tmp_path / "page.md"
    page.write_text("# Here\n" + " ".join(f"[text]({link})" for link in good + bad))
    assert broken_links(page) == bad


def test_the_readme_links_every_page():
    readme, *others = pages.PAGES
    assert set(others) - {ROOT / link for link in links(readme)} == set()
