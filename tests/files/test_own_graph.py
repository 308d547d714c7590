"""A user's graph: `read_graph`, `save_graph`, `gnncal graph`, and the layouts that `load_graph` reads."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Data
from typer.testing import CliRunner

import gnncal_utils as gu
from gnncal_utils.cli import app
from gnncal_utils.core.notes import codes_of
from gnncal_utils.files.graph_features import telling_columns

pytestmark = pytest.mark.filterwarnings("error::gnncal_utils.CalibrationWarning")
COUNT = 60
RING = {(row, (row + step) % COUNT) for row in range(COUNT) for step in (1, -1)}


@pytest.fixture
def nodes():
    rng = np.random.default_rng(0)
    ids = [f"{number:03}" for number in rng.permutation(COUNT) + 70]
    return pd.DataFrame({"id": ids, "age": rng.normal(size=COUNT).round(3), "label": rng.choice(["cat", "dog"], COUNT)})


def ring(ids):
    return pd.DataFrame({"source": np.asarray(ids), "target": np.roll(ids, 1)})


def pairs(graph):
    return set(map(tuple, graph.edge_index.T.tolist()))


def said(graph):
    """The notes by their codes."""
    return dict(zip(codes_of(graph.notes), graph.notes, strict=True))


@pytest.mark.parametrize("kind", ["frame", "indexed frame", "csv", "german csv", "parquet", "xlsx"])
def test_every_kind_of_table_gives_the_same_graph(nodes, kind, tmp_path):
    def source(table, name):
        path = tmp_path / f"{name}.{kind.split()[-1]}"
        if "frame" in kind:
            return table.set_index("id") if kind == "indexed frame" and "id" in table else table
        options = {"sep": ";", "decimal": ","} if kind == "german csv" else {}
        getattr(table, f"to_{path.suffix[1:].replace('xlsx', 'excel')}")(path, index=False, **options)
        return path

    graph = gu.read_graph(source(nodes, "nodes"), source(ring(nodes["id"]), "edges"))
    assert pairs(graph) == RING
    assert graph.node_ids.tolist() == nodes["id"].tolist()
    assert [graph.class_names[label] for label in graph.y] == nodes["label"].tolist()
    assert graph.x[:, 0].tolist() == pytest.approx(nodes["age"])
    assert (graph.x.shape, graph.notes) == ((COUNT, 1), [])


def test_twitch_as_published_equals_a_reading_by_hand(folder, tmp_path):
    files = folder("GNNCAL_AS_PUBLISHED") / "twitch_ptbr"
    line = ["graph", "--nodes", files / "PTBR_target.csv", "--edges", files / "PTBR_edges.csv", "--label", "mature"]
    line += ["--features", files / "PTBR.json", "--out", tmp_path / "ptbr.npz"]
    result = CliRunner().invoke(app, list(map(str, line)))
    assert result.exit_code == 0, result.output
    assert "matched by the ids in 'new_id'" in result.stdout
    assert "not used: 'id', 'days', 'views', 'partner'" in result.stderr

    graph = gu.load_graph(tmp_path / "ptbr.npz")
    table = pd.read_csv(files / "PTBR_target.csv")
    ids = np.array(graph.node_ids, dtype=int)
    assert ids.tolist() == table["new_id"].tolist()
    assert (graph.class_names, graph.y.tolist()) == (["False", "True"], table["mature"].tolist())
    edges = set(map(frozenset, pd.read_csv(files / "PTBR_edges.csv").to_numpy().tolist()))
    assert set(map(frozenset, ids[graph.edge_index.T].tolist())) == edges
    lists = json.loads((files / "PTBR.json").read_text())
    assert all(
        set(np.flatnonzero(row)) == set(lists[str(node)]) for node, row in zip(ids, graph.x.numpy(), strict=True)
    )
    assert graph.x.max() == 1

    result = CliRunner().invoke(app, [*map(str, line), "--id", "id"])
    assert result.exit_code == 2
    assert "The column 'new_id' holds every node" in result.stderr


@settings(max_examples=12)
@given(st.permutations(range(12)), st.sampled_from(["id", "node", "paper_id"]))
def test_a_column_that_only_looks_like_an_id_is_passed_over(order, title):
    table = pd.DataFrame({title: np.arange(12) + 500, "new_id": order, "age": [1.5, 2.5, 4] * 4, "label": [0, 1] * 6})
    graph = gu.read_graph(table, pd.DataFrame({"from": [0, 1], "to": [2, 11]}))
    ends = [(order.index(first), order.index(second)) for first, second in ((0, 2), (1, 11))]
    assert pairs(graph) == {*ends, *(pair[::-1] for pair in ends)}
    assert graph.x.shape == (12, 1)


def test_doubtful_ids_are_refused(nodes):
    numbers = np.arange(COUNT)
    for table, message in (
        (nodes.assign(id=numbers[::-1], new_id=np.roll(numbers, 1)), "id=, one of 'id', 'new_id'"),
        (nodes.assign(id=[*numbers[:-1], 3]), "row 60: the node id '3' is repeated"),
        (nodes.assign(id=[*numbers[:-1], 3], user_id=numbers + 500), "row 60: the node id '3' is repeated"),
        (nodes.assign(id=numbers + 5), "unknown node '0'"),
    ):
        with pytest.raises(gu.InputError, match=message):
            gu.read_graph(table, ring(numbers))


@pytest.mark.parametrize(
    ("cells", "labels", "names"),
    [
        ([True, False, None], [1, 0, -1], ["False", "True"]),
        ([10.0, 2.0, np.nan], [1, 0, -1], ["2", "10"]),
        ([1, 0, -1], [1, 0, -1], ["0", "1"]),
        ([1, -1, None], [1, 0, -1], ["-1", "1"]),
        (["b", "B ", "A"], [1, 1, 0], ["A", "b"]),
        (["c1", "unknown", "c0"], [1, -1, 0], ["c0", "c1"]),
    ],
)
def test_labels_become_classes(cells, labels, names):
    graph = gu.read_graph(pd.DataFrame({"label": cells}), [[0, 1], [1, 2]], np.ones((3, 1)))
    assert (graph.y.tolist(), graph.class_names) == (labels, names)


def test_a_column_without_classes_is_refused(nodes):
    edges = ring(nodes["id"])
    with pytest.raises(gu.InputError, match="too many for classes"):
        gu.read_graph(nodes, edges, label="age")
    with pytest.raises(gu.InputError, match=r"label=; .* 'id', 'age', 'kind'"):
        gu.read_graph(nodes.rename(columns={"label": "kind"}), edges)
    with pytest.raises(gu.InputError, match="fewer than two"):
        gu.read_graph(nodes.assign(label="cat"), edges)


def test_features_in_every_form(nodes, tmp_path):
    x = np.random.default_rng(1).random((COUNT, 5)).round()
    x[0] = 1
    edges = ring(nodes["id"])
    lists = {node: np.flatnonzero(row).tolist() for node, row in zip(nodes["id"][::-1], x[::-1], strict=True)}
    values = dict(zip(nodes["id"], x.astype(int).tolist(), strict=True))
    words = {node: ["abcde"[column] for column in columns] for node, columns in lists.items()}
    (tmp_path / "x.json").write_text(json.dumps(lists))
    table = pd.DataFrame(x, columns=list("abcde")).assign(id=nodes["id"])
    for features in (x, torch.tensor(x), sp.coo_array(x), tmp_path / "x.json", lists, values, words, table[::-1]):
        assert np.array_equal(gu.read_graph(nodes, edges, features).x, x)
    wide = nodes.merge(table)
    assert np.array_equal(gu.read_graph(wide, edges, ["e", "a"]).x, x[:, [4, 0]])
    assert np.array_equal(gu.read_graph(wide, edges, "c").x, x[:, [2]])
    assert "unequal_feature_scales" in said(gu.read_graph(wide.assign(a=1e6 * wide["a"]), edges))
    scaled = gu.read_graph(wide.assign(a=1e6 * wide["a"], b=7), edges, standardize=True).x
    assert scaled.std(0, correction=0).tolist() == pytest.approx([1, 1, 0, 1, 1, 1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"0": [1], "1": [2, 3]}', "'2' has no rows"),
        ('{"0": [1], "1": [2, 3], "2": [], "1": [4]}', "'1' has 2 rows"),
        ('{"0": [1], "1": [2, 0.5], "2": []}', "differ in length"),
        ('{"0": [1], "1": [2, null], "2": []}', "no null"),
        ('{"0": [1], "1": 2, "2": []}', "'1' is no list"),
        ('{"0": [100000000000000000000000], "1": [], "2": []}', "too large"),
        ('{"0": [1', "not JSON"),
    ],
)
def test_bad_json_is_named(text, message, tmp_path):
    (tmp_path / "x.json").write_text(text)
    with pytest.raises(gu.InputError, match=rf"x\.json: .*{message}"):
        gu.read_graph(pd.DataFrame({"label": [0, 1, 1]}), [[0, 1]], tmp_path / "x.json")


def test_a_matrix_whose_order_is_in_doubt_is_warned_of(warns):
    table = pd.DataFrame({"id": [2, 0, 1], "label": [0, 1, 1], "age": [5, None, 7]})
    with warns("features_by_id_number"):
        assert gu.read_graph(table, [[0, 1]], np.array([10, 11, 12])).x[:, 0].tolist() == [12, 10, 11]
    with pytest.raises(gu.InputError, match=r"row 2: 'age' is empty.*features="):
        gu.read_graph(table, [[0, 1]])


def test_the_label_never_becomes_a_feature_in_silence(nodes, warns):
    edges = ring(nodes["id"])
    nodes = nodes.assign(kind=np.arange(COUNT) % 3).drop(columns="label")
    copies = nodes.assign(code=7 - nodes["kind"], is_first=nodes["kind"] == 0)
    for table, features in ((copies, None), (nodes, copies)):
        graph = gu.read_graph(table, edges, features, label="kind")
        assert graph.x.shape[1] == 1
        assert "'code', 'is_first'" in said(graph)["columns_not_features"]
    # Too few rows to tell a copy by its values, so it goes by its title.
    assert gu.read_graph(nodes[:6], ring(nodes["id"][:6]), nodes[:6], label="kind").x.shape[1] == 1
    with pytest.raises(gu.InputError, match="labels cannot be a feature"):
        gu.read_graph(nodes, edges, ["age", "kind"], label="kind")

    near = nodes["kind"].where(nodes.index > 1, 1)
    for table, features, column in (
        (nodes, nodes[["age", "kind"]].to_numpy(), "x[:, 1]"),
        (nodes.assign(guess=near), None, "guess"),
        (nodes.assign(kind=np.exp(5 * nodes["age"]) > 1, age=np.exp(5 * nodes["age"])), None, "age"),
    ):
        with warns("label_leak"):
            assert column in said(gu.read_graph(table, edges, features, label="kind"))["label_leak"]


@pytest.mark.parametrize("name", ["cora", "tolokers", "chameleon_filtered"])
def test_honest_features_raise_no_alarm(real_graph, name):
    graph = real_graph(name)
    assert not len(telling_columns(graph.x.numpy(), graph.y.numpy()))


def test_a_split_and_all_names_outlast_saving(nodes, tmp_path):
    parts = np.resize(["train", "valid", "test", "calib", ""], COUNT)
    graph = gu.read_graph(nodes.assign(subset=parts, town="Ulm"), ring(nodes["id"]))
    gu.save_graph(graph, tmp_path / "pets.npz")
    again = gu.load_graph(tmp_path / "pets.npz")
    assert set(again.keys()) == set(graph.keys())
    assert all(np.array_equal(again[key], graph[key]) for key in set(graph.keys()) - {"name"})
    split = gu.public_split(again)
    assert (split.val.tolist(), split.calib.tolist()) == (list(parts == "valid"), list(parts == "calib"))
    pred = gu.train(again, split, gu.TrainConfig(max_epochs=1))
    assert (pred.node_ids.tolist(), pred.class_names) == (nodes["id"].tolist(), ["cat", "dog"])


def test_without_features_the_edges_stand_in_and_can_be_learned_from(real_graph, tmp_path, warns):
    cora = real_graph("cora")
    with warns("no_features"):
        gu.save_graph(Data(edge_index=cora.edge_index, y=cora.y), tmp_path / "bare.npz")
    with warns("no_features"):
        shuffled = gu.read_graph(pd.DataFrame({"label": cora.y.flip(0)}), cora.edge_index)
    graph = gu.load_graph(tmp_path / "bare.npz")
    assert "no_features" in said(graph)
    assert torch.equal(graph.x, shuffled.x)  # no label enters them
    pred = gu.train(graph, gu.public_split(cora), gu.TrainConfig(hidden=16, max_epochs=100, normalize=False))
    assert gu.accuracy(*pred.scored()) > 0.55  # the largest class has 0.32


def test_the_yandex_layout(folder):
    path = folder("GNNCAL_AS_PUBLISHED") / "texas.npz"
    graph, arrays = gu.load_graph(path), np.load(path)
    assert np.array_equal(graph.x, arrays["node_features"])
    assert np.array_equal(graph.y, arrays["node_labels"])
    assert pairs(graph) == {pair for a, b in arrays["edges"].tolist() if a != b for pair in ((a, b), (b, a))}
    for index in range(10):
        split = gu.public_split(graph, index)
        assert all(np.array_equal(getattr(split, p), arrays[f"{p}_masks"][index]) for p in ("train", "val", "test"))


def test_pygs_names_and_what_is_left_over(graph, tmp_path):
    path = tmp_path / "mine.npz"
    np.savez(path, x=graph.x, y=graph.y, edge_index=graph.edge_index, year=graph.y, class_names=["too few"])
    again = gu.load_graph(path)
    assert all(torch.equal(again[key], graph[key]) for key in ("x", "y", "edge_index"))
    assert "'year'" in said(again)["arrays_unused"]
    assert "class_names" in said(again)["names_unused"]
    np.savez(path, x=graph.x)
    with pytest.raises(gu.InputError, match=r"mine\.npz: a graph needs"):
        gu.load_graph(path)


def test_saving_says_what_is_lost_or_wrong(graph, tmp_path):
    with pytest.warns(gu.CalibrationWarning, match="edge_weight was left out"):
        gu.save_graph(graph.clone().update({"edge_weight": torch.ones(graph.num_edges)}), tmp_path / "a.npz")
    with pytest.raises(gu.InputError, match=r"must end in \.npz"):
        gu.save_graph(graph, tmp_path / "b.csv")
    with pytest.raises(gu.InputError, match="class_names has 2 entries; expected 4"):
        gu.save_graph(graph.clone().update({"class_names": ["a", "b"]}), tmp_path / "b.npz")
    assert [path.name for path in tmp_path.iterdir()] == ["a.npz"]


def test_the_command_overwrites_no_input(nodes, tmp_path):
    nodes.to_csv(tmp_path / "nodes.csv", index=False)
    np.savez(edges := tmp_path / "edges.npz", edges=[[70, 71]])
    line = ["graph", "--nodes", str(tmp_path / "nodes.csv"), "--edges", str(edges), "--out", str(edges)]
    result = CliRunner().invoke(app, line)
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert list(np.load(edges)) == ["edges"]
