"""Files as people really save them."""

import csv
import gzip
import re
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnncal_utils as gu
from gnncal_utils.core import storage

CLEAN = """node,label,split,prob_café,prob_dog,emb_0
007,café,train,0.8125,0.1875,1.5
08,dog,val,0.25,0.75,-2.25
NA,,test,0.5,0.5,0.5
7,dog,test,0.0625,0.9375,3.5
"""
EDGES = "source,target\n007,08\nNA,7\n"


def lines(change):
    return "".join(change(number, line) + "\n" for number, line in enumerate(CLEAN.splitlines()))


VARIANTS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": re.sub(r"(-?\d)\.(\d+)", r'"\1,\2"', CLEAN),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 unmarked": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "upper-case header": lines(lambda n, line: line if n else line.upper()),
    "spaces": lines(lambda n, line: line.replace(",", ", ") if n else " " + line.replace(",", " , ")),
    "header words": CLEAN.replace("prob_", "Prob ").replace("emb_", "Emb "),
    "decomposed accent": CLEAN.replace("prob_café", "prob_cafe\u0301"),
    "split names": CLEAN.replace("val,", " Validation ,").replace("train", "TRAIN"),
    "valid": CLEAN.replace("val,", "valid,"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,,,\n  \n"),
    "title": "My model; run 3, final\n\n" + CLEAN,
    "pandas index": lines(lambda n, line: f"{n - 1 if n else ''},{line}"),
    "extra columns": lines(lambda n, line: line + (',"a, b"' if n else ",comment")),
    "trailing delimiter": lines(lambda n, line: line + ","),
    "labels as 1.0": CLEAN.replace(",café,", ",0.0,").replace(",dog,", ",1.0,"),
    "percent": re.sub(r"(?<=[a-z],)(0\.\d+),(0\.\d+)", lambda m: f"{100 * float(m[1])}%,{100 * float(m[2])} %", CLEAN),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
}


@pytest.fixture
def load(tmp_path):
    def loaded(content, edges=None):
        for name, text in (("in.csv", content), ("edges.csv", edges or "")):
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return gu.load_predictions(tmp_path / "in.csv", edges and tmp_path / "edges.csv")

    return loaded


@pytest.mark.filterwarnings("ignore::gnncal_utils.CalibrationWarning")  # of Windows-1252
@pytest.mark.parametrize(
    "variant", [pytest.param(CLEAN, id="clean"), *(pytest.param(v, id=k) for k, v in VARIANTS.items())]
)
def test_variants_read_as_the_clean_file(load, variant):
    pred = load(variant)
    assert pred.node_ids.tolist() == ["007", "08", "NA", "7"]
    assert (pred.class_names, pred.labels.tolist()) == (["café", "dog"], [0, 1, -1, 1])
    assert pred.probs[:, 0].tolist() == [0.8125, 0.25, 0.5, 0.0625]
    assert pred.embedding[:, 0].tolist() == [1.5, -2.25, 0.5, 3.5]
    assert (pred.split.train + 2 * pred.split.val + 3 * pred.split.test).tolist() == [1, 2, 3, 3]


@pytest.mark.parametrize(
    "edges",
    [
        EDGES,
        "007,08\nNA,7\n",
        "# from a crawl\n007 08\nNA   7\n",
        "007\t08\t0.5\r\nNA\t7\t1\r\n",
        "My edges\n;Target ; SOURCE;w\n0;08;007;1\n1;7 ;NA;1\n",
        gzip.compress(EDGES.encode("utf-16"), mtime=0),
    ],
)
def test_edge_lists(load, edges):
    assert load(CLEAN, edges).edge_index.tolist() == [[0, 2], [1, 3]]


def test_edges_by_row_number(load):
    assert load(CLEAN.replace("node", "name"), "0,1\n2.0,3\n").edge_index.tolist() == [[0, 2], [1, 3]]


def test_numbers_as_class_names_win_over_indices(load):
    assert load("label,logit_2,logit_1\n1,0,2\n2.0,2,0\n").labels.tolist() == [1, 0]
    assert load("label,logit_10,logit_20\n1,0,2\n0,2,0\n").labels.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("content", "edges", "message"),
    [
        (CLEAN.replace("\n7,", "\n\n08,"), None, "in.csv: row 6: the node id '08' is repeated"),
        (CLEAN, EDGES + "7,8\n", "edges.csv: row 4: the edge names the unknown node '8'"),
        (CLEAN, "u,08\n007,08\n", "edges.csv: row 1: .*a header must say source and target"),
        (CLEAN.replace("node", "name"), "0,1\n3,4\n", "edges.csv: row 2: .*rows count from 0 to 3"),
        (CLEAN.replace("node", "id"), "0,1,2\n1,2,3\n2,3,0\n", "may be an index"),
        (CLEAN.replace("emb_0", "logit_dog"), None, "both prob_ and logit_"),
        (CLEAN.replace("emb_0", "PROB_dog"), None, "'PROB_dog' appears twice"),
        (CLEAN.replace("val,", "train+val,"), None, "row 3: the split 'train\\+val'"),
        (CLEAN.replace("08,dog", "08,cat"), None, "row 3: the label 'cat' is neither"),
        (CLEAN.replace("08,dog", "08,2"), None, "row 3: the label '2' is neither"),
        ("label,logit_1,logit_2\n2,0,1\n0,1,0\n", None, "row 3: the label '0' is neither"),
        ("Title\n" + CLEAN.replace("0.75", "0.25"), None, "row 4: the row sums to 0.5"),
        (CLEAN.replace("0.75", "nan"), None, "row 3: 'prob_dog' holds 'nan'"),
        (CLEAN.replace("1.5", '"1,5,0"'), None, "row 2: 'emb_0' holds '1,5,0'"),
        (CLEAN[:-12], None, "row 5: 'prob_dog' is empty"),
        (CLEAN.replace("0.75", "0,75"), None, "row 3: it has more cells than the header"),
        (CLEAN + "x,,,1,0,0\n" * 300 + "y,,,1,0,0,1,2,3\n", None, "row 306: it has more cells"),
        (CLEAN.replace("NA", '"NA'), None, "row 4: a quote is never closed"),
        (CLEAN.splitlines()[0], None, "no rows below the header"),
        ("id,logit,label\n1,2,0\n", None, "'logit', 'label'.* logit="),
        ("a,b\n1,2\n", None, "'a', 'b'.* prob="),
        ("3,4\n1,2\n", None, "header is missing"),
        ("", None, "empty"),
        (b"PK\x03\x04", None, "save it as CSV"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-20], None, "truncated"),
    ],
    ids=lambda value: str(value)[-25:].encode("ascii", "ignore").decode(),
)
def test_faults_get_one_line_with_file_row_and_cause(load, content, edges, message):
    with pytest.raises(gu.InputError, match=message) as error:
        load(content, edges)
    assert re.fullmatch(r".*\.csv: [^\n]*", str(error.value))


def test_two_decimals_are_renormalised_with_a_stated_floor(load):
    pred = load("label,prob_a,prob_b,prob_c\na,0.33,0.33,0.33\nc,0.99,0.01,0.00\n")
    report = gu.audit(pred).to_dict()
    assert pred.probs.sum(1).tolist() == pytest.approx([1, 1])
    assert report["nll"] == pytest.approx((np.log(3) - np.log(0.005)) / 2)
    assert pred.floor == 0.005
    assert "rounded_probabilities" in report["note_codes"]


def test_bad_npz_files(tmp_path):
    path, good = tmp_path / "in.npz", {"logits": 2 * np.eye(3), "labels": [0, 1, 2]}
    np.savez(path, **good, val_mask=[0, 1], class_names=list("abc"))
    assert gu.load_predictions(path).split.val.tolist() == [True, True, False]
    faults = {
        "pickled objects": {"labels": np.array([0, 1, {}], dtype=object)},
        "format version 99 is newer": {"format_version": 99},
        "row 1: the node is in two of": {"train_mask": [True, True, False], "test_mask": [False, True, True]},
        "either logits or probs": {"probs": np.eye(3)},
    }
    for message, change in faults.items():
        np.savez(path, **good | change)
        with pytest.raises(gu.InputError, match=f"in.npz: .*{message}"):
            gu.load_predictions(path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(gu.InputError, match=r"in\.npz: truncated"):
        gu.load_predictions(path)


def test_size_limits(load, tmp_path, monkeypatch):
    assert storage.MAX_ROWS >= 10_000_000
    with zipfile.ZipFile(tmp_path / "liar.npz", "w") as archive, archive.open("logits.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": (10**12, 2)})
    with pytest.raises(gu.InputError, match="claims shape"):
        gu.load_predictions(tmp_path / "liar.npz")
    monkeypatch.setattr(storage, "ALWAYS_UNPACKED", 2**20)
    np.savez_compressed(tmp_path / "bomb.npz", logits=np.zeros((10**6, 2)))
    for call in (lambda: gu.load_predictions(tmp_path / "bomb.npz"), lambda: load(gzip.compress(b"0" * 2**23))):
        with pytest.raises(gu.InputError, match="too large"):
            call()
    monkeypatch.setattr(storage, "MAX_ROWS", 3)
    with pytest.raises(gu.InputError, match="more than 3 rows"):
        load(CLEAN)


TEXT = st.text(st.sampled_from(list("ab7 0,;\t\"'=+-@$<é雪\n\r.")), min_size=1, max_size=6)
NAME = TEXT.filter(lambda text: text == text.strip())


@given(
    st.lists(TEXT, min_size=5, max_size=5, unique=True),
    st.lists(NAME, min_size=2, max_size=4, unique=True),
    st.integers(0, 10**6),
    st.sampled_from(["csv", "csv.gz", "npz"]),
)
def test_what_is_written_reads_back(tmp_path_factory, ids, names, seed, suffix):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("trip") / f"out.{suffix}"
    pred = gu.Predictions(
        logits=10 * rng.normal(size=(5, len(names))),
        labels=rng.integers(-1, len(names), 5),
        split=gu.Split(*(rng.integers(4, size=5) == np.arange(3)[:, None])),
        embedding=rng.normal(size=(5, 12)),
        node_ids=ids,
        class_names=names,
    )
    pred.save(path) if suffix == "npz" else gu.write_csv(pred, path)
    back = gu.load_predictions(path)
    assert (back.node_ids.tolist(), back.class_names) == (ids, names)
    for name in ("probs", "labels", "embedding"):  # with older pandas, the last digits may differ
        torch.testing.assert_close(getattr(back, name), getattr(pred, name), rtol=1e-11, atol=1e-15)
    assert all(torch.equal(getattr(back.split, part), getattr(pred.split, part)) for part in ("train", "val", "test"))


def test_formulas_stay_text_in_a_spreadsheet(tmp_path):
    pred = gu.Predictions(probs=[0.2, 0.7], labels=[0, 1], node_ids=["=1+1", "-5"], class_names=["@SUM(A1)", "+x"])
    gu.write_csv(pred, tmp_path / "out.csv")
    rows = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row[:2] for row in rows[1:]] == [["'=1+1", "'@SUM(A1)"], ["-5", "'+x"]]
