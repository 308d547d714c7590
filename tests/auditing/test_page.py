"""The page in a real browser, on a phone and on a desktop, with names that try to break it."""

import json
import os
import re
from html import escape, unescape
from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import gnncal_utils as gu
from reproduction.browser import find_browser, open_page

NAMES = [
    "<script>document.title='run'</script>",
    "$\\frac{$ costs $5",
    "<img src=x onerror=document.title=1>",
    "W" * 150,
]
GROUPS = ["</td></table><b>bold</b>", "$x^2$ & {{ 7 * 7 }} \x1b[2J"]
WIDTHS = (390, 1280)

# Of what the sanitiser of JupyterLab 4 keeps in an untrusted notebook, the part that the page may use.
TAGS = {"div", "h2", "h3", "p", "pre", "ul", "ol", "li", "img", "table", "thead", "tbody", "tr", "th", "td"}
ATTRIBUTES = {"class", "style", "alt", "src", "width", "colspan"}
PROPERTIES = re.compile(
    r"background|border(-bottom|-left|-collapse)?|box-sizing|color|column-gap|display|flex(-wrap)?|font(-size|-weight)?"
    r"|height|line-height|margin|padding|(max-|min-)?width|table-layout|text-align|vertical-align|white-space|word-wrap"
)
# A notebook's output area, with a dark theme and its own idea of tables.
NOTEBOOK = """<!doctype html><style>body { margin: 0; color: #fff; background: #111 }
.output { display: table; width: 100% }
table { table-layout: fixed; margin: auto; font-size: 11px; color: #fff } tr:nth-child(odd) { background: #111 }
td, th { text-align: right; padding: 0.5em } pre { color: #fff }</style><div class="output">FRAGMENT</div>"""

# A window cannot be as narrow as a phone, so each page stands in a frame.
MEASURE = """<script>onload = () => {
  const results = [...document.querySelectorAll("iframe")].map(frame => {
    const page = frame.contentDocument, all = [...page.querySelectorAll(".gnncal-report *")];
    const texts = all.filter(e => [...e.childNodes].some(n => n.nodeType == 3 && n.data.trim()));
    const style = e => frame.contentWindow.getComputedStyle(e);
    return {
      width: frame.contentWindow.innerWidth,
      scroll: page.documentElement.scrollWidth,
      clipped: all.filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.innerText),
      font: Math.min(...texts.map(e => parseFloat(style(e).fontSize))),
      colours: [...new Set(texts.map(e => style(e).color))],
      scales: [...page.images].map(image => 2 * image.clientWidth / image.naturalWidth),
      tags: [...new Set(all.map(e => e.localName))],
      text: page.body.innerText,
    };
  });
  document.body.textContent = JSON.stringify(results);
}</script>"""


@pytest.fixture(scope="module")
def reports(pred, weighted):
    ids = [f"<i>{row}</i>$" for row in range(900)]
    groups = {"<u>site</u>": np.array(GROUPS)[np.arange(900) % 2]}
    named = pred.replace(class_names=NAMES, node_ids=ids, groups=groups, name="</title><h1>model$" + "x" * 80)
    other = named.replace(logits=2 * pred.logits)
    return [gu.audit(named, against=other), gu.audit(weighted.replace(class_names=NAMES[:2]))]


@pytest.fixture(scope="module")
def drawn(reports, tmp_path_factory):
    """The saved pages, and the size in points of every label in their figures."""
    sizes = []
    save = Figure.savefig

    def recording(figure, *args, **options):
        save(figure, *args, **options)
        sizes.extend(text.get_fontsize() for text in figure.findobj(Text) if text.get_text())

    path = tmp_path_factory.mktemp("pages") / "page.html"
    pages = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Figure, "savefig", recording)
        for report in reports:
            report.save(path)
            pages.append(path.read_text(encoding="utf-8"))
    return pages, sizes


@pytest.fixture(scope="module")
def fragment(reports):
    return reports[0]._repr_html_()


def test_an_untrusted_notebook_keeps_all_of_the_page(fragment):
    class Strict(HTMLParser):
        def handle_starttag(self, tag, attributes):
            assert tag in TAGS
            assert set(dict(attributes)) <= ATTRIBUTES
            for rule in filter(None, dict(attributes).get("style", "").split(";")):
                assert PROPERTIES.fullmatch(rule.partition(":")[0])

    Strict().feed(fragment)
    assert fragment.lstrip().startswith('<div class="gnncal-report tex2jax_ignore mathjax_ignore"')


def test_names_do_not_steer_a_terminal(reports):
    assert "\x1b" in reports[0].groups["region"].str.cat()
    assert "\x1b" not in str(reports[0])


@pytest.mark.slow
def test_the_page_is_readable_at_both_widths(drawn, fragment, tmp_path):
    if find_browser() is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium or google-chrome on PATH")
    pages, label_sizes = drawn
    pages = [*pages, NOTEBOOK.replace("FRAGMENT", fragment)]
    frames = [f'<iframe width="{width}" srcdoc="{escape(page)}"></iframe>' for page in pages for width in WIDTHS]
    path = tmp_path / "frames.html"
    path.write_text(f'<!doctype html><meta charset="utf-8">{MEASURE}{"".join(frames)}', encoding="utf-8")
    results = json.loads(unescape(re.search("<body>(.*)</body>", open_page(path, "--dump-dom"), re.DOTALL)[1]))

    assert [result["width"] for result in results] == [*WIDTHS] * 3
    for result in results:
        assert result["scroll"] <= result["width"]
        assert result["clipped"] == []
        assert result["font"] >= 13
        assert set(result["colours"]) <= {"rgb(34, 34, 34)", "rgb(85, 85, 85)"}
        assert 0.99 <= min(result["scales"]) <= max(result["scales"]) <= 1.01  # loaded, and at full size
        assert set(result["tags"]) <= TAGS
        assert NAMES[1] in result["text"]
    assert min(label_sizes) * 96 / 72 >= 11
    for name in (*NAMES, GROUPS[0], "$x^2$ & {{ 7 * 7 }}", "<u>site</u>", "</i>$", "</title><h1>model$"):
        assert name in results[0]["text"]
