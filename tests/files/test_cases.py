"""Kinds of files that are easily misread, each beside the near misses that must read without a warning."""

import csv
import io
import json
import re
import shutil
import subprocess
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
from openpyxl.styles import Font
from typer.testing import CliRunner

import gnncal_utils as gu
from gnncal_utils.cli import app

# A false alarm is a fault too, so any warning that a test does not expect fails it.
pytestmark = pytest.mark.filterwarnings("error::gnncal_utils.CalibrationWarning")

IDS = ["a", "b", "c", "d"]
LABELS = {"label": ["cat", "dog", "dog", "cat"]}
SCORES = {"prob_cat": [0.75, 0.25, 0.625, 0.125], "prob_dog": [0.25, 0.75, 0.375, 0.875]}
PROBS = np.column_stack(list(SCORES.values()))
FEATURE = {"x": [3, 3, 5, 4]}
PREDICTIONS = {"node": IDS} | LABELS | SCORES
NODES = {"node": IDS} | LABELS | FEATURE
EDGES = {"source": ["a", "b"], "target": ["c", "d"]}


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows_of(columns):
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def write(name, table, delimiter=",", encoding="utf-8"):
    """Save a dict of columns, or a list of rows, in the format that the name says."""
    rows = rows_of(table) if isinstance(table, dict) else table
    if name.endswith(".parquet"):
        pd.DataFrame(rows[1:], columns=rows[0]).to_parquet(name)
    elif name.endswith(".xlsx"):
        workbook(rows).save(name)
    else:
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter).writerows(rows)
        Path(name).write_bytes(text.getvalue().encode(encoding))
    return name


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def gnncal(line):
    with warnings.catch_warnings():
        warnings.simplefilter("always", gu.CalibrationWarning)
        return CliRunner().invoke(app, line, catch_exceptions=False)


def succeeds(line):
    result = gnncal(line)
    assert result.exit_code == 0, result.stderr
    return result


def refusal(line):
    result = gnncal(line)
    assert result.exit_code == 2
    return result.stderr


def pairs(holder):
    """The edges of predictions or of a graph, without direction."""
    return {tuple(sorted(pair)) for pair in holder.edge_index.T.tolist()}


def class_of_each(graph):
    return [graph.class_names[label] if label >= 0 else None for label in graph.y.tolist()]


def model_table(count=200, classes=("cat", "dog"), seed=0):
    """The columns of a calibrated model, with enough validation rows for the commands."""
    rng = np.random.default_rng(seed)
    chance = rng.uniform(0.05, 0.95, count)
    return {
        "node": [f"n{row}" for row in range(count)],
        "label": [classes[int(second)] for second in rng.random(count) < chance],
        "split": ["val", "test"] * (count // 2),
        f"prob_{classes[0]}": 1 - chance,
        f"prob_{classes[1]}": chance,
    }


# A mark that may stand for decimals or for thousands

ROLES = ("logits", "embedding", "nodes", "features")


def read_column(role, cells, delimiter, beside=(1, 1, 2, 2), **options):
    """The numbers that these cells give in a table of this role. Only the column `beside` has other numbers."""
    logits = {"node": IDS} | LABELS | {"logit_cat": [2, -1, 0, 3], "logit_dog": [0, 0, 1, 1]}
    edges = write("edges.csv", EDGES, delimiter)
    if role == "logits":
        path = write("pred.csv", logits | {"logit_cat": cells, "logit_dog": beside}, delimiter)
        matrix = gu.load_predictions(path, **options).logits
    elif role == "embedding":
        path = write("pred.csv", logits | {"emb_0": cells, "emb_1": beside}, delimiter)
        matrix = gu.load_predictions(path, **options).embedding
    elif role == "nodes":
        matrix = gu.read_graph(write("nodes.csv", NODES | {"x": cells, "z": beside}, delimiter), edges, **options).x
    else:
        features = write("features.csv", {"node": IDS, "x": cells, "z": beside}, delimiter)
        matrix = gu.load_predictions(write("pred.csv", logits, delimiter), features=features, **options).features
    return matrix[:, 0].tolist()


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize(("mark", "delimiter"), [(",", ","), (".", ";"), (",", ";"), (",", "\t")])
def test_a_mark_that_may_group_thousands_needs_the_option(role, mark, delimiter):
    cells = [f"1{mark}234", "987", f"-12{mark}500", "987"]
    with pytest.raises(gu.InputError, match="decimal="):
        read_column(role, cells, delimiter)
    other = "." if mark == "," else ","
    assert read_column(role, cells, delimiter, decimal=mark) == pytest.approx([1.234, 987, -12.5, 987])
    assert read_column(role, cells, delimiter, decimal=other) == [1234, 987, -12500, 987]


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize(
    ("cells", "beside", "delimiter", "values"),
    [
        ("1,234 987 12,500 2", "0.5 1 2 2", ",", [1234, 987, 12500, 2]),
        ("1.234 987 12.500 2", "0,5 1 2 2", ";", [1234, 987, 12500, 2]),
        ("1,234 987 12,500 2", "0,5 1 2 2", ";", [1.234, 987, 12.5, 2]),
        ("1.234 987 12.500 2", "0.5 1 2 2", ";", [1.234, 987, 12.5, 2]),
        ("1,234 987 1,234,567 2", "1 1 2 2", ",", [1234, 987, 1234567, 2]),
        ("1.234 987 1.234,5 2", "1 1 2 2", ";", [1234, 987, 1234.5, 2]),
        ("1,234 987 0,125 2", "1 1 2 2", ";", [1.234, 987, 0.125, 2]),
        ("1,234 987 1234,567 2", "1 1 2 2", "\t", [1.234, 987, 1234.567, 2]),
        ("1.234 987 12.500 2", "1 1 2 2", ",", [1.234, 987, 12.5, 2]),
    ],
)
def test_another_cell_or_the_delimiter_decides_the_mark(role, cells, beside, delimiter, values):
    assert read_column(role, cells.split(), delimiter, beside.split()) == pytest.approx(values)


@pytest.mark.parametrize("role", ["logits", "embedding"])
@pytest.mark.parametrize("mark", ".,")
def test_small_scores_with_three_decimals_are_fractions_unless_the_user_says_otherwise(role, mark):
    cells = [f"1{mark}234", "2", f"-12{mark}505", f"3{mark}001"]
    assert read_column(role, cells, ";") == pytest.approx([1.234, 2, -12.505, 3.001])
    assert read_column(role, cells, ";", decimal="." if mark == "," else ",") == [1234, 2, -12505, 3001]


@pytest.mark.parametrize(("last", "first"), [("0,5", 1234), ("0.5", 1.234)])
def test_the_deciding_cell_may_be_the_last_of_a_long_file(last, first):
    table = {"logit_0": ["1.234"] * 2999 + [last], "logit_1": [0] * 3000}
    assert gu.load_predictions(write("pred.csv", table, ";")).logits[[0, -1], 0].tolist() == pytest.approx([first, 0.5])


def test_marks_in_cells_that_are_not_read_as_numbers_raise_no_doubt():
    ids = ["1.001", "1.002", "2.001", "2.002"]
    edges = write("edges.csv", {"source": ids[:2], "target": ids[2:], "weight": ["1,234", "987"]}, ";")
    graph = gu.read_graph(write("nodes.csv", NODES | {"node": ids}, ";"), edges)
    assert (list(graph.node_ids), pairs(graph)) == (ids, {(0, 2), (1, 3)})
    table = {"logit_0": [2, 0, 1, 5], "logit_1": [0] * 4, "amount": ["1,234", "987", "12,500", "2"]}
    assert gu.load_predictions(write("pred.csv", table)).logits[:, 0].tolist() == [2, 0, 1, 5]


@pytest.mark.parametrize("name", ["nodes.xlsx", "nodes.parquet"])
def test_a_stored_number_has_no_mark(name):
    values = [1.234, 987, 12.505, 2]
    for options in ({}, {"decimal": ","}):
        graph = gu.read_graph(write(name, NODES | {"x": values}), write("edges.csv", EDGES), **options)
        assert graph.x[:, 0].tolist() == pytest.approx(values)


def test_the_commands_take_the_decimal_mark():
    write("nodes.csv", NODES | {"x": ["1,234", "987", "12,500", "2"]})
    write("edges.csv", EDGES)
    line = "graph --nodes nodes.csv --edges edges.csv --out graph.npz"
    assert "--decimal" in refusal(line)
    succeeds(f"{line} --decimal .")
    assert gu.load_graph("graph.npz").x[:, 0].tolist() == [1234, 987, 12500, 2]
    assert "--decimal" in refusal(f"{line} --decimal comma")


# Text that is not Unicode

WORDS = {
    "cp1251": ("кошка", "собака"),
    "gbk": ("猫咪", "小狗"),
    "shift_jis": ("ねこ", "いぬ"),
    "cp1250": ("kočka", "štěně"),
}


def named_predictions(first, second):
    return {"label": [first, second, second, first], f"prob_{first}": PROBS[:, 0], f"prob_{second}": PROBS[:, 1]}


@pytest.mark.parametrize("encoding", WORDS)
def test_a_code_page_gives_a_warning_with_a_sample(encoding, warns):
    path = write("pred.csv", named_predictions(*WORDS[encoding]), encoding=encoding)
    with warns("not_unicode") as caught:
        pred = gu.load_predictions(path)
    (message,) = (str(warning.message) for warning in caught)
    assert "encoding=" in message
    assert pred.class_names[0][:3] in message
    assert pred.labels.tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize("encoding", WORDS)
def test_the_encoding_applies_to_every_file(encoding):
    first, second = WORDS[encoding]
    ids = [first + letter for letter in IDS]
    table = {"node": ids} | named_predictions(first, second)
    edges = write("edges.csv", {"source": ids[:2], "target": ids[2:]}, encoding=encoding)
    features = write("features.csv", {"node": ids[::-1], second: [4, 3, 2, 1]}, encoding=encoding)
    pred = gu.load_predictions(write("pred.csv", table, encoding=encoding), edges, features=features, encoding=encoding)
    assert (pred.class_names, pred.node_ids.tolist(), pred.feature_names) == ([first, second], ids, [second])
    nodes = write("nodes.csv", {"node": ids, "label": table["label"]}, encoding=encoding)
    graph = gu.read_graph(nodes, edges, features, encoding=encoding)
    assert class_of_each(graph) == table["label"]
    assert pairs(pred) == pairs(graph) == {(0, 2), (1, 3)}
    assert pred.features[:, 0].tolist() == graph.x[:, 0].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("odd", ["nodes", "edges", "features"])
def test_the_warning_names_the_file(odd, warns):
    tables = {"nodes": NODES, "edges": EDGES, "features": {"node": IDS} | FEATURE}
    tables[odd] = tables[odd] | {"город": ["Омск"] * len(rows_of(tables[odd])[1:])}
    paths = [write(f"{name}.csv", table, encoding="cp1251") for name, table in tables.items()]
    with warns("not_unicode") as caught:
        gu.read_graph(*paths)
    assert [f"{odd}.csv" in str(warning.message) for warning in caught] == [True]


@pytest.mark.parametrize("stray", [b"\xe9", b"\xa0", b"\xff"])
def test_one_stray_byte_in_utf8_gives_the_warning(stray, warns):
    path = Path(write("pred.csv", named_predictions("кошка", "корова") | {"remark": ["", "", "", "see here"]}))
    path.write_bytes(path.read_bytes().replace(b"see", b"se" + stray))
    with warns("not_unicode"):
        assert gu.load_predictions(path).labels.tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_needs_no_option(encoding):
    path = write("pred.csv", named_predictions("кошка", "小狗"), encoding=encoding)
    assert gu.load_predictions(path).class_names == ["кошка", "小狗"]


def test_western_accents_are_still_read_rightly(warns):
    path = write("pred.csv", named_predictions("café", "œuf"), encoding="cp1252")
    with warns("not_unicode"):
        assert gu.load_predictions(path).class_names == ["café", "œuf"]


@pytest.mark.parametrize("encoding", ["utf-8", "no-such-page", "hex"])
def test_an_encoding_that_cannot_be_right_is_refused(encoding):
    path = write("pred.csv", named_predictions("кошка", "собака"), encoding="cp1251")
    with pytest.raises(gu.InputError, match="encoding"):
        gu.load_predictions(path, encoding=encoding)


def test_the_commands_take_the_encoding_and_write_unicode():
    write("pred.csv", model_table(classes=WORDS["cp1251"]), encoding="cp1251")
    line = "calibrate pred.csv --method ts --out out.csv"
    assert re.search(r"warning: .*--encoding", succeeds(line).stderr)
    assert "--encoding" not in succeeds(f"{line} --encoding cp1251").stderr
    assert gu.load_predictions("out.csv").class_names == ["кошка", "собака"]
    succeeds("decide pred.csv --coverage 0.9 --encoding cp1251 --out out.csv")
    assert set(pd.read_csv("out.csv")["predicted"]) == {"кошка", "собака"}


# A node table without a header

CLASSES = [1, 1, 0, 2, 2, 0, 1, 2, 0, 0, 1, 2]
TOPICS = [("Theory", "Neural_Networks", "Case_Based")[label] for label in CLASSES]
PAPERS = [31336 + 17 * row for row in range(12)]
HEADLESS = {
    "id and class": (list(zip(range(12), CLASSES, strict=True)), " "),
    "from 1": (list(zip(range(1, 13), CLASSES, strict=True)), ","),
    "words": ([(f"user{paper}", topic) for paper, topic in zip(PAPERS, TOPICS, strict=True)], ","),
    "cora.content": ([(PAPERS[row], row % 2, 0, row // 7, TOPICS[row]) for row in range(12)], "\t"),
}


@pytest.mark.parametrize("follow", [False, True])
@pytest.mark.parametrize("layout", HEADLESS)
def test_a_first_node_is_never_taken_for_the_header(layout, follow):
    """With `follow`, the user takes the first row's last cell for the title of the labels."""
    rows, delimiter = HEADLESS[layout]
    edges = write("edges.txt", [(rows[row][0], rows[row + 1][0]) for row in range(1, 10)], delimiter)
    with pytest.raises(gu.InputError, match="header is missing"):
        gu.read_graph(write("nodes.txt", rows, delimiter), edges, label=str(rows[0][-1]) if follow else None)


@pytest.mark.parametrize(
    ("titles", "label"),
    [(["who", "kind", "age"], "kind"), (["id", "label", "2019"], None), (["", "topic", "0"], "topic")],
)
def test_a_header_of_unusual_titles_is_a_header(titles, label):
    graph = gu.read_graph(write("nodes.csv", [titles, *rows_of(NODES)[1:]]), write("edges.csv", EDGES), label=label)
    assert (class_of_each(graph), graph.x[:, 0].tolist()) == (LABELS["label"], FEATURE["x"])


# Scores under other titles


@pytest.mark.parametrize("name", ["pred.csv", "pred.xlsx", "pred.parquet"])
@pytest.mark.parametrize("title", ["y_pred_proba", "probability", "score"])
def test_one_column_of_scores_is_listed_and_can_be_named(title, name):
    write(name, {"y_true": [0, 1, 1, 0], title: PROBS[:, 1]})
    with pytest.raises(gu.InputError) as error:
        gu.load_predictions(name)
    assert all(word in str(error.value) for word in ("'y_true'", repr(title), "prob=", "logit="))
    pred = gu.load_predictions(name, prob=[title])
    assert (pred.probs.tolist(), pred.labels.tolist()) == (PROBS.tolist(), [0, 1, 1, 0])


@pytest.mark.parametrize("titles", [("cat_pred_proba", "dog_pred_proba"), ("cat", "dog"), ("P(cat)", "P(dog)")])
@pytest.mark.parametrize("labels", [LABELS["label"], [0, 1, 1, 0]])
def test_a_column_for_each_class_can_be_named(titles, labels):
    path = write("pred.csv", {"truth": labels, titles[1]: PROBS[:, 1], titles[0]: PROBS[:, 0]})
    with pytest.raises(gu.InputError, match=re.escape(titles[0])):
        gu.load_predictions(path)
    pred = gu.load_predictions(path, prob=list(titles))
    assert (pred.probs.tolist(), pred.labels.tolist()) == (PROBS.tolist(), [0, 1, 1, 0])


def test_named_logits_are_logits():
    path = write("pred.csv", {"label": [0, 1, 1, 0], "margin": np.log(PROBS[:, 1] / PROBS[:, 0]), "zero": [0] * 4})
    for titles in (["margin"], ["zero", "margin"]):
        np.testing.assert_allclose(gu.load_predictions(path, logit=titles).probs, PROBS)


def test_named_scores_win_over_the_usual_titles():
    path = write("pred.csv", PREDICTIONS | {"cat": PROBS[::-1, 0], "dog": PROBS[::-1, 1]})
    assert gu.load_predictions(path, prob=["cat", "dog"]).probs.tolist() == PROBS[::-1].tolist()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"prob": ["prob_cat", "dgo"]}, "dgo"),
        ({"prob": ["prob_cat"], "logit": ["prob_dog"]}, "prob=.*logit="),
        ({"prob": ["prob_cat", "prob_cat"]}, "twice"),
    ],
)
def test_scores_that_are_named_wrongly_are_refused(options, words):
    with pytest.raises(gu.InputError, match=words):
        gu.load_predictions(write("pred.csv", PREDICTIONS), **options)


def test_the_commands_take_the_columns_of_scores():
    table = model_table(classes=(0, 1))
    write("usual.csv", table)
    chance = table.pop("prob_1")
    del table["prob_0"]
    write("own.csv", table | {"y_pred_proba": chance, "rest": 1 - chance, "margin": np.log(chance / (1 - chance))})
    message = refusal("audit own.csv")
    assert all(word in message for word in ("'y_pred_proba'", "--prob", "--logit"))
    succeeds("calibrate usual.csv --method ts --out right.csv")
    for flags in ("--prob y_pred_proba", "--prob rest --prob y_pred_proba", "--logit margin"):
        succeeds(f"calibrate own.csv {flags} --method ts --out out.csv")
        written = gu.load_predictions("out.csv")
        np.testing.assert_allclose(written.probs, gu.load_predictions("right.csv").probs, atol=1e-6)


# Features as one column of lists

VECTORS = np.array([[0.5, 1, 2], [1.5, 0, 2], [0.5, 3, 1], [2.5, 1, 0]])


@pytest.mark.parametrize("cells", [VECTORS.tolist(), list(VECTORS), list(map(tuple, VECTORS))])
def test_a_frames_column_of_lists_is_the_features(cells):
    edges = pd.DataFrame(EDGES)
    nodes = pd.DataFrame({"node": IDS} | LABELS)
    assert gu.read_graph(nodes.assign(vector=cells), edges).x.tolist() == VECTORS.tolist()
    assert gu.read_graph(nodes.assign(vector=cells, age=7), edges, ["vector"]).x.tolist() == VECTORS.tolist()
    features = pd.DataFrame({"node": IDS[::-1], "vector": cells[::-1]})
    assert gu.read_graph(nodes, edges, features).x.tolist() == VECTORS.tolist()


@pytest.mark.parametrize("kind", [pa.list_(pa.float64()), pa.large_list(pa.float32()), pa.list_(pa.float32(), 3)])
def test_parquets_column_of_lists_is_the_features(kind):
    pq.write_table(pa.table(NODES | {"vector": pa.array(VECTORS.tolist(), kind)}), "nodes.parquet")
    both = np.column_stack([FEATURE["x"], VECTORS]).tolist()
    assert gu.read_graph("nodes.parquet", write("edges.csv", EDGES)).x.tolist() == both
    assert gu.load_predictions(write("pred.csv", PREDICTIONS), features="nodes.parquet").features.tolist() == both


@pytest.mark.parametrize("third", [[1.5], None, [1.5, np.nan]])
def test_a_short_or_missing_list_is_refused_by_its_row(third):
    nodes = pd.DataFrame(NODES | {"vector": [[0.5, 1], [1.5, 0], third, [2.5, 1]]})
    with pytest.raises(gu.InputError, match=r"row 3\b"):
        gu.read_graph(nodes, pd.DataFrame(EDGES))


def test_lists_of_words_are_no_features():
    nodes = pd.DataFrame(NODES | {"tags": [["red"], ["red", "big"], [], ["big"]]})
    assert gu.read_graph(nodes, pd.DataFrame(EDGES)).x.tolist() == [[3], [3], [5], [4]]


# One rule for equal values


@pytest.mark.parametrize("name", ["pred.csv", "pred.xlsx", "pred.parquet"])
def test_a_blank_cell_does_not_rename_a_group(name):
    write(name, PREDICTIONS | {"year": [2019.0, 2020.0, None, 2019.0]})
    assert gu.load_predictions(name, groups=["year"]).groups["year"][[0, 1, 3]].tolist() == ["2019", "2020", "2019"]


def test_a_saved_rule_knows_its_groups_after_a_blank_cell():
    table = pd.DataFrame(model_table(400) | {"year": [2019] * 200 + [2020] * 200})
    table.to_csv("fit.csv", index=False)
    table.assign(year=table["year"].where(table.index > 0)).to_csv("next.csv", index=False)
    succeeds("decide fit.csv --coverage 0.8 --by year --save rules.npz --out first.csv")
    succeeds("decide next.csv --load rules.npz --out second.csv")
    first, second = (pd.read_csv(name)["set_size"][1:] for name in ("first.csv", "second.csv"))
    assert first.mean() < 1.8
    assert second.tolist() == first.tolist()


@pytest.mark.parametrize(("one", "other"), [("2019", "2019.0"), ("2019.0", "2019"), ("-3", "-3.00"), ("é", "e\u0301")])
def test_ids_labels_and_groups_agree_on_what_is_equal(one, other):
    table = {"node": [one, "b", "c", "d"], "label": [one, other, "z", "z"], "kind": [one, other, "z", "z"]}
    edges = write("edges.csv", {"source": [other], "target": ["c"]})
    features = write("features.csv", {"node": ["d", "c", "b", other], "x": [4, 3, 2, 1]})
    path = write("pred.csv", table | {f"prob_{one}": PROBS[:, 0], "prob_z": PROBS[:, 1]})
    pred = gu.load_predictions(path, edges, features=features, groups=["kind"])
    graph = gu.read_graph(write("nodes.csv", table), edges, features)
    assert pairs(pred) == pairs(graph) == {(0, 2)}
    assert pred.features[:, 0].tolist() == graph.x[:, 0].tolist() == [1, 2, 3, 4]
    assert pred.labels.tolist() == [0, 0, 1, 1]
    assert len(graph.class_names) == len(set(pred.groups["kind"])) == 2


def test_ids_and_groups_that_only_look_alike_stay_apart():
    values = ["7", "007", "1.1", "1.10"]
    path = write("pred.csv", PREDICTIONS | {"node": values, "kind": values})
    pred = gu.load_predictions(path, write("edges.csv", {"source": values[:2], "target": values[2:]}), groups=["kind"])
    assert pred.node_ids.tolist() == pred.groups["kind"].tolist() == values
    assert pairs(pred) == {(0, 2), (1, 3)}


# Edges against row numbers


def predictions_with(ids, edges, count=4, **options):
    table = ids | {"label": [0, 1] * (count // 2), "logit_0": [2] * count, "logit_1": [-1] * count}
    return gu.load_predictions(write("pred.csv", table), edges, **options)


def graph_with(ids, edges, count=4, **options):
    table = ids | {"label": [0, 1] * (count // 2), "x": [0.5] * count}
    return gu.read_graph(write("nodes.csv", table), edges, **options)


def edge_file(layout, edges):
    if layout == "array":
        np.save("edges.npy", np.array(edges).T)
        return "edges.npy"
    return write("edges.csv", [("source", "target"), *edges] if layout == "header" else edges)


def path_through(nodes):
    return [(node, node + 1) for node in nodes[:-1]]


either_reader = pytest.mark.parametrize("read", [predictions_with, graph_with])


@either_reader
@pytest.mark.parametrize("layout", ["header", "bare", "array"])
def test_edges_that_may_count_from_1_give_a_warning(read, layout, warns):
    edges = path_through(range(1, 40))
    with warns("edges_may_count_from_1"):
        assert pairs(read({}, edge_file(layout, edges), 40)) == set(edges)


@either_reader
def test_edges_that_must_count_from_1_are_refused(read):
    with pytest.raises(gu.InputError, match="from 0"):
        read({}, edge_file("header", path_through(range(1, 41))), 40)


@either_reader
def test_edges_that_name_row_0_or_follow_ids_give_no_warning(read):
    edges = [*path_through(range(1, 39)), (0, 5)]
    assert pairs(read({}, edge_file("header", edges), 40)) == set(edges)
    path = edge_file("header", path_through(range(1, 40)))
    assert pairs(read({"node": range(40)}, path, 40)) == set(path_through(range(1, 40)))
    assert pairs(read({"node": range(1, 41)}, path, 40)) == set(path_through(range(39)))


@either_reader
@pytest.mark.parametrize("title", ["node", "id", "paper_id"])
@pytest.mark.parametrize("ids", [["001", "002", "003", "004"], ["03", "01", "00", "02"]])
@pytest.mark.parametrize("layout", ["header", "bare", "array"])
def test_edges_that_lost_their_leading_zeros_are_refused(read, title, ids, layout):
    with pytest.raises(gu.InputError, match="leading zeros"):
        read({title: ids}, edge_file(layout, [(1, 2), (2, 3), (3, 1)]))


@either_reader
def test_ids_that_lost_their_leading_zeros_are_refused(read):
    with pytest.raises(gu.InputError, match="leading zeros"):
        read({"id": [3, 1, 0, 2]}, edge_file("header", [("001", "002"), ("002", "003")]))


def test_features_that_lost_their_leading_zeros_are_refused():
    path = write("pred.csv", {"id": ["003", "001", "000", "002"]} | SCORES)
    with pytest.raises(gu.InputError, match="leading zeros"):
        gu.load_predictions(path, features=write("features.csv", {"id": [0, 1, 2, 3], "x": [0.5, 1.5, 2.5, 3.5]}))


@either_reader
def test_leading_zeros_on_both_sides_match_and_row_numbers_can_be_asked_for(read):
    ids = {"id": ["001", "002", "003", "004"]}
    assert pairs(read(ids, edge_file("header", [("001", "002"), ("002", "004")]))) == {(0, 1), (1, 3)}
    assert pairs(read(ids, edge_file("header", [(0, 2), (2, 3)]), id="none")) == {(0, 2), (2, 3)}


# A target that is no class


def graph_of_target(values):
    nodes = pd.DataFrame({"node": range(len(values)), "target": values, "x": 0.5})
    return gu.read_graph(nodes, np.array([[0, 1, 2], [1, 2, 3]]))


@pytest.mark.parametrize(
    "values",
    [
        np.random.default_rng(0).lognormal(5, 1.3, 2277).astype(int),
        np.random.default_rng(0).normal(size=500),
        np.random.default_rng(0).normal(size=2277).round(2),
        1000 * np.random.default_rng(0).integers(50, 900, 2277),
    ],
    ids=["counts", "measurements", "rounded", "prices"],
)
def test_a_target_for_regression_is_refused(values):
    with pytest.raises(gu.InputError, match="regression"):
        graph_of_target(values)


def test_many_small_classes_give_a_warning(warns):
    with warns("many_classes"):
        assert len(graph_of_target(np.arange(900) % 300).class_names) == 300


@pytest.mark.parametrize(
    "classes", [range(40), range(172), [f"topic {number}" for number in range(70)], [0.5, 1, 1.5], [1990, 2000, 2010]]
)
def test_classes_with_many_nodes_each_are_classes(classes):
    assert len(graph_of_target(list(classes) * 50).class_names) == len(classes)


# Rows that are no nodes, and labels that are no classes


def twelve_nodes():
    return rows_of({"id": PAPERS, "label": TOPICS, "age": [30, 41, 25] * 4})


TWO_EDGES = {"source": PAPERS[:2], "target": PAPERS[2:4]}


@pytest.mark.parametrize("name", ["nodes.csv", "nodes.xlsx"])
@pytest.mark.parametrize("last", [["Total", "", 384], ["TOTAL", 12, 384], ["Grand Total", "", 384]])
def test_a_row_of_totals_is_refused_by_its_number(last, name):
    with pytest.raises(gu.InputError, match=r"row 14\b"):
        gu.read_graph(write(name, [*twelve_nodes(), last]), write("edges.csv", TWO_EDGES))


@pytest.mark.parametrize("features", [None, "none"])
@pytest.mark.parametrize("width", [2, 3])
def test_a_repeated_header_is_refused_by_its_number(width, features):
    rows = [row[:width] for row in twelve_nodes()]
    rows.insert(7, rows[0])
    with pytest.raises(gu.InputError, match=r"row 8\b"):
        gu.read_graph(write("nodes.csv", rows), write("edges.csv", TWO_EDGES), features)


@pytest.mark.parametrize("role", ["path", "edges", "features"])
def test_a_repeated_header_is_refused_in_the_other_tables(role):
    tables = {"path": PREDICTIONS, "edges": EDGES, "features": {"node": IDS} | FEATURE}
    tables[role] = rows_of(tables[role])
    tables[role].insert(2, tables[role][0])
    with pytest.raises(gu.InputError, match=r"row 3\b"):
        gu.load_predictions(**{name: write(f"{name}.csv", table) for name, table in tables.items()})


def test_a_node_may_be_called_total():
    nodes = write("nodes.csv", NODES | {"node": ["Shell", "BP", "Eni", "Total"]})
    assert pairs(gu.read_graph(nodes, write("edges.csv", [("Shell", "Total"), ("BP", "Eni")]))) == {(0, 3), (1, 2)}


@pytest.mark.parametrize(("name", "missing"), [("Na", "NA"), ("Nan", "NaN")])
def test_a_mark_for_missing_is_not_the_class_that_it_resembles(name, missing):
    labels = {"label": [name, "Cl", missing, name]}
    path = write("pred.csv", labels | {f"prob_{name}": PROBS[:, 0], "prob_Cl": PROBS[:, 1]})
    pred = gu.load_predictions(path)
    assert (pred.class_names, pred.labels.tolist()) == ([name, "Cl"], [0, 1, -1, 0])
    graph = gu.read_graph(write("nodes.csv", NODES | {"label": [name, "Cl", missing, "K"]}), pd.DataFrame(EDGES))
    assert class_of_each(graph) == [name, "Cl", None, "K"]


def test_a_class_with_a_column_of_its_own_may_be_called_na():
    assert gu.load_predictions(write("pred.csv", named_predictions("NA", "EU"))).labels.tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize("names", [("True", "False"), ("False", "True"), ("yes", "no")])
def test_labels_1_and_0_go_with_the_columns_for_true_and_false(names):
    pred = gu.load_predictions(write("pred.csv", named_predictions(*names) | {"label": [1, 0, 0, 1]}))
    truths = [pred.class_names[label] in ("True", "yes") for label in pred.labels]
    assert truths == [True, False, False, True]


def test_minus_1_is_a_class_where_it_has_a_column():
    table = {"label": [-1, 0, 1, -1], "logit_-1": [3, 0, 0, 2], "logit_0": [0, 3, 0, 0], "logit_1": [0, 0, 3, 0]}
    pred = gu.load_predictions(write("pred.csv", table))
    assert [pred.class_names[label] for label in pred.labels] == ["-1", "0", "1", "-1"]
    assert pred.labels.tolist() == pred.probs.argmax(1).tolist()


# Other ways to save a table


def parquet_parts(name, table):
    """As Spark writes them."""
    Path(f"{name}.parquet").mkdir()
    frame = pd.DataFrame(table)
    frame[:1].to_parquet(f"{name}.parquet/part-00000.snappy.parquet", index=False)
    frame[1:].to_parquet(f"{name}.parquet/part-00001.snappy.parquet", index=False)
    Path(f"{name}.parquet/_SUCCESS").touch()
    Path(f"{name}.parquet/.part-00000.snappy.parquet.crc").write_bytes(b"crc")
    return f"{name}.parquet"


def zipped(name, table):
    pd.DataFrame(table).to_csv(f"{name}.csv.zip", index=False)
    return f"{name}.csv.zip"


def write_table_of_r(name, table, delimiter=" "):
    """Texts are quoted, and the rows' names have no title."""
    header, *rows = rows_of(table)
    with open(f"{name}.txt", "w", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([header, *([str(number), *row] for number, row in enumerate(rows, 1))])
    return f"{name}.txt"


def write_table_of_r_with_tabs(name, table):
    return write_table_of_r(name, table, "\t")


@pytest.mark.parametrize("save", [parquet_parts, zipped, write_table_of_r, write_table_of_r_with_tabs])
def test_other_ways_to_save_give_the_same_values(save):
    edges = save("edges", EDGES)
    features = save("features", {"node": IDS[::-1], "x": FEATURE["x"][::-1]})
    pred = gu.load_predictions(save("pred", PREDICTIONS), edges, features=features)
    graph = gu.read_graph(save("nodes", NODES), edges)
    assert pred.probs.tolist() == PROBS.tolist()
    assert pred.node_ids.tolist() == list(graph.node_ids) == IDS
    assert pred.labels.tolist() == graph.y.tolist() == [0, 1, 1, 0]
    assert pred.features.tolist() == graph.x.tolist() == [[3], [3], [5], [4]]
    assert pairs(pred) == pairs(graph) == {(0, 2), (1, 3)}


def test_the_commands_read_a_folder_of_parts():
    succeeds(f"calibrate {parquet_parts('pred', model_table())} --method ts --out out.csv")
    assert gu.load_predictions("out.csv").node_ids.tolist() == model_table()["node"]


def test_a_zip_of_two_tables_is_refused_by_their_names():
    with zipfile.ZipFile("both.zip", "w") as archive:
        archive.write(write("first.csv", PREDICTIONS))
        archive.write(write("second.csv", PREDICTIONS))
    with pytest.raises(gu.InputError, match=r"first\.csv.*second\.csv"):
        gu.load_predictions("both.zip")


def test_a_folder_without_parts_is_refused_as_a_folder():
    Path("results").mkdir()
    with pytest.raises(gu.InputError, match="folder"):
        gu.load_predictions("results")


def test_one_row_that_is_too_long_is_not_taken_for_the_layout_of_r():
    rows = rows_of(PREDICTIONS)
    rows[1].insert(1, "Jr.")
    with pytest.raises(gu.InputError, match=r"row 2\b"):
        gu.load_predictions(write("pred.csv", rows))


@pytest.mark.parametrize("rows", [[(90, 10), (25, 75)], [(33.3, 33.3, 33.3), (0.5, 99, 0.5)]])
def test_percentages_without_their_sign_are_refused_as_such(rows):
    titles = [f"prob_{number}" for number in range(len(rows[0]))]
    with pytest.raises(gu.InputError, match="percent"):
        gu.load_predictions(write("pred.csv", [titles, *rows]))


def test_percentages_with_their_sign_are_read():
    path = write("pred.csv", {title: [f"{100 * value}%" for value in values] for title, values in SCORES.items()})
    assert gu.load_predictions(path).probs.tolist() == PROBS.tolist()


# Names that a spreadsheet would run as formulas


@pytest.mark.parametrize("names", [("'=x", "y"), ("''@a", "'-b"), ("=x", "+y"), ("'plain", "it's")])
def test_a_class_matches_its_own_column_and_survives_calibration(names):
    table = model_table(classes=names)
    pred = gu.load_predictions(write("pred.csv", table))
    assert pred.class_names == list(names)
    assert [names[label] for label in pred.labels] == table["label"]
    gu.write_csv(pred, "written.csv")
    succeeds("calibrate written.csv --method ts --out out.csv")
    back = gu.load_predictions("out.csv")
    assert (back.class_names, back.labels.tolist()) == (list(names), pred.labels.tolist())


# Small files that could cost much time or memory


def test_a_wide_node_table_gives_every_column():
    """`benchmarks/reading.py` measures how the time grows with the width."""
    values = np.random.default_rng(0).integers(-64, 64, (4, 4096)) / 4
    nodes = write("nodes.csv", {"node": IDS} | LABELS | {f"x{place}": cells for place, cells in enumerate(values.T)})
    assert gu.read_graph(nodes, write("edges.csv", EDGES)).x.tolist() == values.tolist()


MEMORY_CAP = 400 * 2**20
# Each call runs in a fork of its own, which has its own peak of memory and is ended if it hangs or passes the cap.
MEASURE = f"""
import json, os, resource, signal, sys, threading, time, warnings
import openpyxl, pyarrow.parquet, torch_geometric
import gnncal_utils as gu
from gnncal_utils import load_predictions, read_graph

def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

def stop_above(limit):
    while peak() < limit:
        time.sleep(0.05)
    os._exit(1)

warnings.simplefilter("ignore")
for name, call in json.loads(sys.argv[1]).items():
    if os.fork():
        os.wait()
        continue
    signal.alarm(120)
    before = peak()
    threading.Thread(target=stop_above, args=[before + {MEMORY_CAP}], daemon=True).start()
    try:
        outcome = dict(value=eval(call))
    except gu.InputError as error:
        outcome = dict(refusal=str(error))
    print(json.dumps(dict(outcome, name=name, memory=peak() - before)), flush=True)
    os._exit(0)
"""
LABELS_OF = "load_predictions({!r}).labels.tolist()"
COSTLY = {
    "formatted column": LABELS_OF.format("column.xlsx"),
    "formatted corner": LABELS_OF.format("corner.xlsx"),
    "distant row": LABELS_OF.format("distant.xlsx"),
    "repeated text": LABELS_OF.format("text.parquet"),
    "repeated text, in parts": LABELS_OF.format("parts"),
    "repeated text, as nodes": "read_graph('text.parquet', 'edges.csv').num_nodes",
    "repeated text, in lists": "read_graph('lists.parquet', 'edges.csv').num_nodes",
    "repeated word": "len(load_predictions('word.parquet').labels)",
    "hashed, with predictions": "float(load_predictions('pred.csv', features='hashed.npz').features.values().sum())",
    "hashed, in a graph": "float(read_graph('pred.csv', 'edges.csv', 'hashed.npz').x.sum())",
    "hashed, as lists": "float(read_graph('pred.csv', 'edges.csv', 'hashed.json').x.sum())",
}


def write_workbooks():
    book = workbook(rows_of(PREDICTIONS))
    for row in range(1, 8001):
        book.active.cell(row, 16_384).font = Font(bold=True)
    book.save("column.xlsx")
    book = workbook(rows_of(PREDICTIONS))
    book.active["XFD1048576"].font = Font(bold=True)
    book.save("corner.xlsx")
    book = workbook(rows_of(PREDICTIONS))
    book.active["A999999"] = 1
    book.save("near.xlsx")
    with zipfile.ZipFile("near.xlsx") as near, zipfile.ZipFile("distant.xlsx", "w") as distant:
        for name in near.namelist():
            distant.writestr(name, near.read(name).replace(b'999999"', b'1000000000"'))


def write_repeats(rows=60_000):
    """Parquet stores a repeated text once. Without Arrow's schema in the file, a reader expands it."""

    def save(name, remarks):
        table = {"label": [0, 1] * (rows // 2), "logit_0": [2] * rows, "logit_1": [0] * rows, "remark": remarks}
        pq.write_table(pa.table(table), name, compression="zstd", store_schema=False)

    places = np.zeros(rows, dtype=np.int32)
    texts = pa.DictionaryArray.from_arrays(places, ["x" * 100_000])
    save("text.parquet", texts)
    save("lists.parquet", pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32), texts))
    save("word.parquet", pa.DictionaryArray.from_arrays(places, ["checked"]))
    Path("parts").mkdir()
    shutil.copy("text.parquet", "parts/part-0.parquet")


def write_hashed_features(nodes=400):
    """200,000 ones, in 5,000 of 2²² columns."""
    rng = np.random.default_rng(0)
    in_use = rng.choice(2**22, 5000, replace=False)
    columns = np.stack([rng.choice(in_use, 500, replace=False) for _ in range(nodes)])
    rows = np.repeat(np.arange(nodes), 500)
    sp.save_npz("hashed.npz", sp.csr_array((np.ones(columns.size), (rows, columns.ravel())), shape=(nodes, 2**22)))
    Path("hashed.json").write_text(json.dumps(columns.tolist()))
    write("pred.csv", {"label": [0, 1] * (nodes // 2), "logit_0": [2] * nodes, "logit_1": [0] * nodes})
    write("edges.csv", {"source": [0, 1], "target": [2, 3]})


@pytest.fixture(scope="module")
def costly(tmp_path_factory):
    """For each name in `COSTLY`, its value or its refusal. It must come within the cap on memory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("costly"))
        write_workbooks()
        write_repeats()
        write_hashed_features()
        run = subprocess.run([sys.executable, "-c", MEASURE, json.dumps(COSTLY)], capture_output=True, text=True)
    outcomes = {outcome["name"]: outcome for outcome in map(json.loads, run.stdout.splitlines())}

    def outcome_of(name):
        assert name in outcomes, f"it hung, crashed or passed the cap on memory: {run.stderr}"
        assert outcomes[name]["memory"] < MEMORY_CAP
        return outcomes[name]

    return outcome_of


@pytest.mark.parametrize("name", ["hashed, with predictions", "hashed, in a graph", "hashed, as lists"])
def test_hashed_features_cost_by_the_columns_in_use(costly, name):
    assert costly(name).get("value") == 200_000


@pytest.mark.parametrize("name", ["formatted column", "formatted corner"])
def test_formatted_empty_cells_are_no_part_of_the_table(costly, name):
    assert costly(name).get("value") == [0, 1, 1, 0]


def test_a_cell_beyond_the_last_row_of_any_sheet_is_refused(costly):
    assert "row" in costly("distant row")["refusal"]


@pytest.mark.parametrize("name", [name for name in COSTLY if name.startswith("repeated text")])
def test_a_parquet_file_that_unpacks_to_gigabytes_is_too_large(costly, name):
    assert "too large" in costly(name)["refusal"]


def test_a_parquet_file_may_repeat_a_short_text(costly):
    assert costly("repeated word").get("value") == 60_000


# What is saved under which name


@pytest.mark.parametrize("command", ["decide", "calibrate --method ts"])
@pytest.mark.parametrize("name", ["rules.csv", "rules.JSON", "rules.csv.gz", "rules.parquet"])
def test_save_refuses_the_suffix_of_another_format(command, name):
    write("pred.csv", model_table())
    assert re.search(r"--save.*\.npz", refusal(f"{command} pred.csv --out out.csv --save {name}"))
    assert not Path(name).exists()
    assert not Path("out.csv").exists()


@pytest.mark.parametrize("command", ["decide", "calibrate"])
@pytest.mark.parametrize("name", ["rules", "rules.v2"])
def test_save_takes_a_name_that_promises_no_format(command, name):
    write("pred.csv", model_table())
    succeeds(f"{command} pred.csv --out first.csv --save {name}")
    succeeds(f"{command} pred.csv --out second.csv --load {name}")
    assert Path("first.csv").read_text() == Path("second.csv").read_text()


@pytest.mark.parametrize("options", [{}, {"orient": "records"}, {"orient": "records", "lines": True}, {"indent": 2}])
def test_a_table_saved_as_json_is_refused_as_json(options):
    pd.DataFrame({"label": ["a", "b"], "prob_a": 0.8, "prob_b": 0.2}).to_json("pred.json", **options)
    assert "JSON" in refusal("audit pred.json")
