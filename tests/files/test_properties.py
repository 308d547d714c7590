"""What must hold for any table: how it was saved makes no difference, and what is written reads back."""

import csv
import gzip
import io
import unicodedata
import zipfile
from dataclasses import dataclass

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import gnncal_utils as gu

pytestmark = pytest.mark.filterwarnings("error::gnncal_utils.CalibrationWarning")

COUNT = 6
EDGES = [(0, 3), (1, 2), (2, 5), (3, 4)]
LABELS = [0, 1, 1, 0, 1, 0]
# Each encoding with letters that it can hold. A code page has to be named.
LETTERS = {"cp1252": "éñßœ", "cp1251": "жюЯё", "cp1250": "čłőř", "gbk": "猫狗鸟鱼", "shift_jis": "ねこソ表"}
UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")


@dataclass(frozen=True)
class Dialect:
    suffix: str
    delimiter: str
    decimal: str
    encoding: str
    line_end: str
    quoting: int

    def text(self, rows):
        text = io.StringIO()
        writer = csv.writer(text, delimiter=self.delimiter, lineterminator=self.line_end, quoting=self.quoting)
        for row in rows:
            writer.writerow(str(cell).replace(".", self.decimal) if isinstance(cell, float) else cell for cell in row)
        return text.getvalue().encode(self.encoding)

    def save(self, stem, columns):
        path = stem.with_suffix(self.suffix)
        rows = [list(columns), *zip(*columns.values(), strict=True)]
        if self.suffix == ".parquet":
            pd.DataFrame(columns).to_parquet(path)
        elif self.suffix == ".xlsx":
            book = openpyxl.Workbook()
            for row in rows:
                book.active.append(row)
            book.save(path)
        elif self.suffix == ".csv.zip":
            with zipfile.ZipFile(path, "w") as archive:
                archive.writestr("table.csv", self.text(rows))
        else:
            path.write_bytes(gzip.compress(self.text(rows)) if self.suffix == ".csv.gz" else self.text(rows))
        return path


DIALECTS = st.builds(
    Dialect,
    suffix=st.sampled_from([".csv", ".txt", ".csv.gz", ".csv.zip", ".xlsx", ".parquet"]),
    delimiter=st.sampled_from(",;\t| "),
    decimal=st.sampled_from(".,"),
    encoding=st.sampled_from([*UNICODE, *LETTERS]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
).filter(lambda dialect: (dialect.delimiter, dialect.decimal) != (" ", ","))  # there a comma may be the delimiter


def pairs(holder):
    return sorted({tuple(sorted(pair)) for pair in holder.edge_index.T.tolist()})


@given(DIALECTS, st.integers(0, 10**6), st.booleans())
def test_how_the_tables_were_saved_makes_no_difference(tmp_path_factory, dialect, seed, ids_are_words):
    folder = tmp_path_factory.mktemp("dialect")
    rng = np.random.default_rng(seed)
    letters = LETTERS.get(dialect.encoding, "éж猫č")
    classes = [letters[:2], letters[2:]]
    numbers = (100 + rng.permutation(50)[:COUNT]).tolist()
    ids = [f"{letters}{number}" for number in numbers] if ids_are_words else numbers
    # Odd sixteenths are exact in any format, and their four decimals cannot be a group of thousands.
    logits, x = (2 * rng.integers(-200, 200, (2, 2, COUNT)) + 1) / 16
    nodes = {"node": ids, "label": [classes[label] for label in LABELS]}
    scores = {f"logit_{name}": column.tolist() for name, column in zip(classes, logits, strict=True)}
    columns = {"age": x[0].tolist(), letters: x[1].tolist()}
    ends = {"source": [ids[first] for first, _ in EDGES], "target": [ids[second] for _, second in EDGES]}
    edges = dialect.save(folder / "edges", ends)
    reversed_rows = {title: cells[::-1] for title, cells in ({"node": ids} | columns).items()}
    features = dialect.save(folder / "features", reversed_rows)
    options = {"encoding": dialect.encoding} if dialect.encoding in LETTERS else {}

    pred = gu.load_predictions(dialect.save(folder / "pred", nodes | scores), edges, features=features, **options)
    graph = gu.read_graph(dialect.save(folder / "nodes", nodes | columns), edges, **options)

    assert pred.logits.tolist() == logits.T.tolist()
    assert (pred.class_names, pred.labels.tolist(), pred.feature_names) == (classes, LABELS, list(columns))
    assert [graph.class_names[label] for label in graph.y] == nodes["label"]
    assert pred.node_ids.tolist() == list(graph.node_ids) == list(map(str, ids))
    assert pred.features.tolist() == graph.x.tolist() == x.T.tolist()
    assert pairs(pred) == pairs(graph) == EDGES


@given(st.lists(st.integers(-(10**7), 10**7), min_size=2, max_size=6), st.sampled_from(".,"), st.sampled_from(";\t|"))
def test_grouped_thousands_are_read_rightly_or_refused(tmp_path_factory, numbers, decimal, delimiter):
    path = tmp_path_factory.mktemp("thousands") / "pred.csv"
    cells = [f"{number:,}".replace(",", "." if decimal == "," else ",") for number in numbers]
    numbers, cells = [*numbers, 987], [*cells, "987"]
    pd.DataFrame({"logit_0": -1, "logit_1": cells}).to_csv(path, sep=delimiter, index=False)
    assert gu.load_predictions(path, decimal=decimal).logits[:, 1].tolist() == numbers
    if delimiter != ";" and decimal == ",":  # 1.234 between tabs or bars is how programs write a fraction
        return
    largest = max(map(abs, numbers))
    if 1000 <= largest < 10**6:
        with pytest.raises(gu.InputError, match="decimal="):
            gu.load_predictions(path)
    else:
        assert gu.load_predictions(path).logits[:, 1].tolist() == numbers


AWKWARD = ["NA", "Na", "nan", "None", "?", "-", "-1", "007", "7", "1e3", "2.50", "True", "label", "Total", "# note"]
TEXTS = st.one_of(
    st.sampled_from(AWKWARD),
    st.text("'=+-@\"#%/,;| \t\n\\xé", min_size=1, max_size=5),
    st.text(st.characters(exclude_categories=["Cc", "Cs"]), min_size=1, max_size=5),
)
# Spaces around a text and the composition of an accent do not count, so they need not come back.
NAMES = TEXTS.map(lambda text: unicodedata.normalize("NFC", text).strip()).filter(bool)


@given(
    st.lists(NAMES, min_size=4, max_size=4, unique=True),
    st.lists(NAMES, min_size=3, max_size=3, unique=True),
    st.sampled_from(["out.csv", "out.csv.gz", "out.parquet"]),
)
@example(["'=a", "=a", "''=a", "'"], ["'=x", "=x", "''=x"], "out.csv")
@example(["NA", "7", "007", "Total"], ["NA", "Na", "-1"], "out.csv")
def test_any_ids_classes_and_groups_read_back(tmp_path_factory, ids, classes, name):
    path = tmp_path_factory.mktemp("written") / name
    probs = [[0.5, 0.25, 0.25], [0.125, 0.75, 0.125], [0.25, 0.125, 0.625], [0.375, 0.5, 0.125]]
    labels = [0, 1, 2, -1]
    gu.write_csv(
        gu.Predictions(probs=probs, labels=labels, node_ids=ids, class_names=classes, groups={"kind": ids}), path
    )
    back = gu.load_predictions(path, groups=["kind"])
    assert back.node_ids.tolist() == back.groups["kind"].tolist() == ids
    assert (back.class_names, back.labels.tolist(), back.probs.tolist()) == (classes, labels, probs)
