"""The same small graph, saved in the many ways that people save one, reads the same."""

import io

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnncal_utils as gu
from gnncal_utils.core.notes import codes_of

N, K = 40, 12
RNG = np.random.default_rng(0)
LOGITS = 3 * RNG.normal(size=(N, K))
LABELS = np.where(RNG.random(N) < 0.7, LOGITS.argmax(1), np.arange(N) % K)
PARTS = np.array(["train", "val", "test", "test"] * (N // 4))
EDGES = np.array([(node, (7 * node + 3) % N) for node in RNG.permutation(N)] + [(5, 7)])
FEATURES = RNG.integers(0, 50, size=(N, 3)) / 4
ORDER = RNG.permutation(N)
SCORES = pd.DataFrame(LOGITS).add_prefix("logit_")
TABLE = SCORES.assign(node=range(N), label=LABELS, split=PARTS)
SHUFFLED = TABLE.iloc[ORDER]
PAIRS = pd.DataFrame(EDGES, columns=["source", "target"])
ADJACENCY = sp.csr_array((np.ones(len(EDGES)), EDGES.T), shape=(N, N))


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(stem, content):
    """The name of a new file that holds a text, a frame, an array, named arrays or a sparse matrix."""
    if content is None:
        return None
    if isinstance(content, str | pd.DataFrame):
        with open(f"{stem}.csv", "w", encoding="utf-8") as file:
            file.write(content if isinstance(content, str) else content.to_csv(index=False))
        return f"{stem}.csv"
    if isinstance(content, np.ndarray):
        np.save(stem, content)
        return f"{stem}.npy"
    if sp.issparse(content):
        sp.save_npz(stem, content)
    else:
        np.savez(stem, **content)
    return f"{stem}.npz"


def load(content, edges=None, features=None, **options):
    return gu.load_predictions(save("p", content), save("e", edges), features=save("f", features), **options)


def savetxt(array, **options):
    text = io.StringIO()
    np.savetxt(text, array, **options)
    return text.getvalue()


def lines(pattern):
    return "".join(pattern.format(*edge) + "\n" for edge in EDGES)


def nodes_of(pred):
    """Which node each row is, told by its logits."""
    return np.abs(pred.logits[:, :1].numpy() - LOGITS[:, 0]).argmin(1)


def assert_whole(pred, edges=True):
    nodes = nodes_of(pred)
    assert np.allclose(pred.logits, LOGITS[nodes])
    assert pred.labels.tolist() == LABELS[nodes].tolist()
    for part in ("train", "val", "test"):
        assert getattr(pred.split, part).tolist() == (PARTS[nodes] == part).tolist()
    if edges:
        assert sorted(nodes[pred.edge_index.T.numpy()].tolist()) == sorted(EDGES.tolist())


def said(pred):
    """The notes by their codes."""
    return dict(zip(codes_of(pred.notes), pred.notes, strict=True))


def test_a_clean_file_has_no_notes_and_says_what_was_read():
    pred = load(SHUFFLED, PAIRS)
    assert (pred.name, pred.notes) == ("p.csv", ())
    assert pred.reading == {
        "rows": "40 from p.csv (40 labelled), with logits of 12 classes",
        "parts": "10 train, 10 val, 20 test, from 'split'",
        "edges": "41 from e.csv, matched by the ids in 'node'",
    }


@pytest.mark.parametrize("title", ["node_id", "id", "ID", "Node ID", "nodeId", "vertex", "paper:ID(Paper)", ""])
def test_shuffled_rows_are_matched_by_id(title):
    pred = load(SHUFFLED.rename(columns={"node": title}), PAIRS)
    assert_whole(pred)
    assert "ids_guessed" in said(pred)
    assert pred.node_ids.tolist() == list(map(str, ORDER))


def test_a_shuffled_index_gives_the_ids_without_edges_too():
    pred = load(SHUFFLED.drop(columns="node").to_csv(), features=FEATURES)
    assert pred.node_ids.tolist() == list(map(str, ORDER))
    assert np.array_equal(pred.features, FEATURES[ORDER])
    assert load(TABLE.drop(columns="node").to_csv()).notes == ()


def test_ids_under_an_unknown_name():
    table = SHUFFLED.rename(columns={"node": "paper"})
    with pytest.raises(gu.InputError, match="id=, one of 'none', 'paper'"):
        load(table, PAIRS)
    assert_whole(load(table, PAIRS, id="paper"))
    assert load(table, PAIRS, id="none").edge_index.T.tolist() == EDGES.tolist()
    only_reading = load(table.assign(paper=ORDER + 500), PAIRS + 500)
    assert_whole(only_reading)
    assert "'paper'" in said(only_reading)["ids_guessed"]


def test_two_id_columns():
    table = SHUFFLED.drop(columns="node")
    with pytest.raises(gu.InputError, match="id=, one of 'id', 'node_id'"):
        load(table.assign(id=range(N), node_id=ORDER), PAIRS)
    assert_whole(load(table.assign(id=range(900, 900 + N), node_id=ORDER), PAIRS))
    with pytest.raises(gu.InputError, match="'new_id' holds every node"):
        load(table.assign(id=range(900, 900 + N), new_id=ORDER + 50), PAIRS + 50)
    assert_whole(load(SHUFFLED.assign(id=range(N)), PAIRS))


@pytest.mark.parametrize("ids", [[f"u{node}" for node in range(N)], range(1, N + 1)])
def test_row_numbers_still_work_beside_unrelated_ids(ids):
    pred = load(TABLE.drop(columns="node").assign(id=ids), PAIRS)
    assert_whole(pred)
    assert "matched_by_row_number" in said(pred)


BARE = TABLE.drop(columns="split")
MASKS = {part: part == PARTS for part in ("train", "val", "test")}


@pytest.mark.parametrize(
    "columns",
    [
        {"set": PARTS},
        {"Subset": np.char.upper(PARTS)},
        {"whatever": np.where(PARTS == "val", "dev", PARTS)},
        {f"{part}_mask": mask for part, mask in MASKS.items()},
        {f"is{part.title()}": mask.astype(float) for part, mask in MASKS.items()},
        {part: np.where(mask, "yes", "") for part, mask in MASKS.items()},
        {"set": PARTS, "is_valid": [True] * N},
    ],
    ids=lambda columns: ",".join(columns),
)
def test_a_split_under_another_name(columns):
    pred = load(BARE.assign(**columns))
    assert_whole(pred, edges=False)
    assert next(iter(columns)) in said(pred)["split_guessed"]


@pytest.mark.parametrize(
    ("columns", "choice"),
    [
        ({"split_0": PARTS[::-1], "split_1": PARTS}, "split_1"),
        ({"set": np.arange(N) % 3, "used": PARTS}, "used"),
        ({"set": PARTS[::-1], **{f"{part}_mask_3": mask for part, mask in MASKS.items()}}, "val_mask_3"),
    ],
)
def test_a_split_in_doubt_is_refused_until_it_is_named(columns, choice):
    with pytest.raises(gu.InputError, match="split="):
        load(BARE.assign(**columns))
    assert_whole(load(BARE.assign(**columns), split=choice), edges=False)
    assert load(BARE.assign(**columns), split="none").split is None


def test_labels_under_another_name_or_none():
    table = TABLE.drop(columns="label")
    assert_whole(load(table.assign(y_true=LABELS)), edges=False)
    assert_whole(load(TABLE.assign(label=0, topic=LABELS), label="topic"), edges=False)
    for columns in ({"y": LABELS, "target": LABELS[::-1]}, {"label": LOGITS.argmax(1), "y_true": LABELS}):
        with pytest.raises(gu.InputError, match="label="):
            load(table.assign(**columns))
    for pred in (load(table), load({"logits": LOGITS})):
        assert pred.labels.tolist() == [-1] * N
        assert "no_labels" in said(pred)
    with pytest.raises(gu.InputError, match="label='kind'"):
        load(TABLE, label="kind")


@pytest.mark.parametrize("title", ["logit_class_{}", "logit_{}", "logit_c{:02}", "logits_{}", "logit{}", "Logit[{}]"])
def test_numbered_classes_sorted_as_text(title):
    table = TABLE.rename(columns={f"logit_{label}": title.format(label) for label in range(K)})
    assert_whole(load(table.sort_index(axis=1)), edges=False)


@pytest.mark.parametrize("first", [0, 1])
def test_classes_counted_from_one(first):
    table = TABLE.rename(columns={f"logit_{label}": f"logit_class_{label + 1}" for label in range(K)})
    assert_whole(load(table.assign(label=LABELS + first).sort_index(axis=1)), edges=False)


@pytest.mark.parametrize("decimals", [2, 12])
def test_probabilities_called_logits_warn(decimals, warns):
    probs = torch.tensor(LOGITS).softmax(1).numpy().round(decimals)
    for content in (pd.DataFrame(probs).add_prefix("logit_"), {"logits": probs}):
        with warns("logits_like_probabilities"):
            assert "logits_like_probabilities" in said(load(content))


def test_signed_labels_and_ruled_out_classes():
    signed = pd.DataFrame({"label": [-1, 1] * 10, "prob_0": 0.25, "prob_1": 0.75})
    for content in (signed, {"labels": signed["label"], "logits": np.arange(20.0)}):
        with pytest.raises(gu.InputError, match="labels are -1 and 1"):
            load(content)
    assert load(signed.rename(columns={"prob_0": "prob_-1"})).labels.tolist() == [0, 1] * 10
    assert load(signed.assign(label=[False, True] * 10)).labels.tolist() == [0, 1] * 10
    assert load("label,logit_a,logit_b\na,2,-inf\nb,-Infinity,3\n").probs.tolist() == [[1, 0], [0, 1]]
    with pytest.raises(gu.InputError, match="row 2: 'logit_b' holds 'inf'"):
        load("label,logit_a,logit_b\na,2,inf\n")


@pytest.mark.parametrize(("between", "delimiter"), [(" ", " "), (",", ","), (",", " "), (" ", "\t")])
def test_savetxt_of_predictions(between, delimiter):
    table = SHUFFLED.drop(columns="split").assign(**{f"{part}_mask": mask[ORDER] for part, mask in MASKS.items()})
    pred = load(savetxt(table.to_numpy(float), header=between.join(table), delimiter=delimiter, footer="end"), PAIRS)
    assert_whole(pred)
    assert pred.node_ids[0] == str(ORDER[0])


def test_comments_among_predictions_and_ids_that_look_like_them():
    pred = load('# run 3\nnode,prob_a,prob_b,text\n#x,1,0,"a\n# b"\n# so, far, so good\n%y,0,1,c\n#end', "#x %y\n# no")
    assert (pred.node_ids.tolist(), pred.edge_index.tolist()) == (["#x", "%y"], [[0], [1]])


EDGE_FILES = {
    "commented header": "# source target weight\n" + lines("{} {} 1"),
    "commented header, weight first": "#weight,source,target\n" + lines("1,{},{}"),
    "snap": "# Directed graph: from a to b\n# Nodes: 40, Edges: 41\n# FromNodeId\tToNodeId\n" + lines("{}\t{}"),
    "comments everywhere": "% first, of all\nsource,target\n" + lines('{},{}\n  # 5,9 "x') + "// last",
    "comments after edges": "source target\n" + lines("{} {} # seen in 2024"),
    "title": "Edges from here to there\n\n" + lines(" {}  {} "),
    "long rows": savetxt(EDGES.T, fmt="%d", delimiter=","),
    "long rows of floats": savetxt(EDGES.T, header="edge_index"),
    "long rows from pandas": pd.DataFrame(EDGES.T).to_csv(),
    "long rows under numbers": pd.DataFrame(EDGES.T),
    "long rows with names": PAIRS.T.to_csv(),
    "pandas header and index": pd.DataFrame(EDGES).to_csv(),
    "savetxt": savetxt(EDGES),
    "savetxt header": savetxt(EDGES[:, ::-1], header="dst,src"),
    "floats": PAIRS.astype(float),
    "networkx": lines("{} {} {{'weight': 1.0, 'kind': 'a b'}}") + "\n",
    "networkx, commas": lines("{},{},{{}}"),
    "neo4j": ":TYPE,:START_ID(Paper),:END_ID(Paper)\n" + lines("CITES,{},{}"),
    "other names": ",citing,cited,weight\n" + lines("7,{},{},1"),
    "other names, spaces": "weight u v\n" + lines("1 {} {}"),
    "array": EDGES,
    "edge_index": {"edge_index": EDGES.T, "x": FEATURES},
    "dense array": ADJACENCY.toarray(),
    "sparse matrix": ADJACENCY.tocoo(),
}


@pytest.mark.parametrize("layout", EDGE_FILES)
def test_edge_layouts(layout):
    assert_whole(load(SHUFFLED, EDGE_FILES[layout]))
    assert_whole(load(TABLE.drop(columns="node"), EDGE_FILES[layout]))


REFUSED_EDGES = {
    "dense": (savetxt(ADJACENCY.toarray()), "matrix"),
    "dense from pandas": (pd.DataFrame(ADJACENCY.toarray().astype(int)).to_csv(), "matrix"),
    "dense under numbers": (pd.DataFrame(ADJACENCY.toarray().astype(int)), "matrix"),
    "three long rows": (savetxt(np.vstack([EDGES.T, np.ones(len(EDGES))])), "matrix"),
    "neighbours": ("3 1\n4 2 5\n5 1 2 3\n" * 4, "lists of neighbours"),
    "two by three": ("5,6,7\n8,9,1\n", "side by side"),
    "triples": (lines("{},1,{}"), "second column or the third"),
    "three names": ("a,b,c\n" + lines("{},{},2"), "names the columns source and target"),
    "counted from 1": (PAIRS + 1, "unknown node '40'"),
}


@pytest.mark.parametrize("layout", REFUSED_EDGES)
def test_edge_layouts_in_doubt_are_refused(layout):
    content, message = REFUSED_EDGES[layout]
    with pytest.raises(gu.InputError, match=message):
        load(SHUFFLED, content)


def test_pandas_header_0_1():
    assert "first_row_read_as_edge" in said(load(SHUFFLED, pd.DataFrame(EDGES)))
    both = load(TABLE, pd.DataFrame(np.vstack([EDGES, EDGES[:, ::-1]])))
    assert both.edge_index.shape[1] == 2 * len(EDGES)
    assert_whole(load(SHUFFLED.assign(node=ORDER + 9), pd.DataFrame(EDGES + 9)))
    assert load(TABLE, "0,1\n1,0\n").notes == ()


def test_words_of_a_header_can_be_nodes():
    pred = load("node,prob_a,prob_b\nhead,1,0\ntail,0,1\nend,0,1\n", "end,head\nhead,tail\ntail,end\n")
    assert pred.edge_index.tolist() == [[2, 0, 1], [0, 1, 2]]


def test_floats_name_whole_ids_but_leading_zeros_differ():
    assert_whole(load(SHUFFLED.astype({"node": float}), PAIRS))
    with pytest.raises(gu.InputError, match=r"leading zeros.*'05'"):
        load(TABLE, "source,target\n05,7\n")


FEATURE_TABLE = pd.DataFrame(FEATURES, columns=list("abc"))
BACKWARDS = FEATURE_TABLE.assign(node=range(N)).iloc[::-1]
FEATURE_FILES = {
    "by id": BACKWARDS,
    "by an unknown name": BACKWARDS.rename(columns={"node": "paper"}),
    "by the index": FEATURE_TABLE.iloc[::-1].to_csv(),
    "more nodes": pd.concat([BACKWARDS, BACKWARDS.assign(node=range(N, 2 * N))]),
    "no ids": FEATURE_TABLE,
    "numbered columns": pd.DataFrame(FEATURES).to_csv(),
    "semicolons": "My features, final\n" + BACKWARDS.to_csv(index=False, sep=";", decimal=","),
    "answers among them": BACKWARDS.assign(kind=LABELS[::-1] + 1, split=PARTS, train_mask=1, prob_a=0.5),
    "no header": BACKWARDS[["node", *"abc"]].assign(word="x").to_csv(index=False, header=False, sep="\t"),
    "title, no header": "sep=,\n" + savetxt(FEATURES, delimiter=",", newline=",\n"),
    "savetxt": savetxt(FEATURES, header="a b c"),
    "array": FEATURES,
    "arrays with ids": {"x": FEATURES[::-1], "node_ids": np.arange(N)[::-1]},
    "sparse": sp.csc_array(FEATURES),
}


@pytest.mark.parametrize("layout", FEATURE_FILES)
def test_feature_layouts(layout):
    for table in (SHUFFLED, TABLE.drop(columns="node")):
        pred = load(table, features=FEATURE_FILES[layout])
        assert np.array_equal(pred.features.to_dense(), FEATURES[nodes_of(pred)])
        assert pred.reading["features"].startswith("3 from f.")


def test_features_without_ids_say_how_they_were_matched():
    assert "features_by_id_number" in said(load(SHUFFLED, features=FEATURES))
    pred = load(SHUFFLED.assign(node=[f"u{node}" for node in ORDER]), features=FEATURES[ORDER])
    assert np.array_equal(pred.features, FEATURES[ORDER])
    assert "features_by_row_order" in said(pred)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (BACKWARDS.iloc[1:], "the node '39' has no rows"),
        (pd.concat([BACKWARDS, BACKWARDS.iloc[:1]]), "the node '39' has 2 rows"),
        (BACKWARDS.assign(b=[np.nan] + [1.0] * (N - 1)), "row 2: 'b' is empty"),
        (BACKWARDS.assign(b="1,23,456"), "'b' holds '1,23,456'"),
        (FEATURES[1:], "39 rows and no ids"),
        (np.array([{}] * N), "pickled"),
        (sp.csr_array((N, 10**11)), "too large"),
    ],
    ids=range(7),
)
def test_bad_features(features, message):
    with pytest.raises(gu.InputError, match=rf"^f\.\w+: .*{message}"):
        load(SHUFFLED, features=features)


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_parquet_and_workbooks(suffix):
    def written(stem, frame):
        getattr(frame, "to_parquet" if suffix == "parquet" else "to_excel")(f"{stem}.{suffix}")
        return f"{stem}.{suffix}"

    table = SHUFFLED.astype({"split": "category", "label": float}).assign(day=pd.Timestamp("2024-03-01"), ok=True)
    features = written("f", BACKWARDS.set_index("node"))  # evenly spaced, so Parquet stores no column for it
    for predictions in (table.set_index("node"), table.drop(columns="node")):
        pred = gu.load_predictions(written("p", predictions), written("e", PAIRS), features=features, groups=["day"])
        assert_whole(pred)
        assert np.array_equal(pred.features, FEATURES[ORDER])
        assert pred.groups["day"][0].startswith("2024-03-01")
    assert_whole(gu.load_predictions(f"p.{suffix}", written("e", pd.DataFrame(EDGES))))
    with open(f"p.{suffix}", "r+b") as file:
        file.truncate(900)
    with pytest.raises(gu.InputError, match="truncated"):
        gu.load_predictions(f"p.{suffix}")


def test_sheets_are_told_apart_by_their_headers():
    with pd.ExcelWriter("all.xlsx") as book:
        PAIRS.to_excel(book, sheet_name="links", index=False)
        SHUFFLED.to_excel(book, sheet_name="scores", index=False, startrow=2, startcol=1)
    assert_whole(gu.load_predictions("all.xlsx", "all.xlsx"))
    with pd.ExcelWriter("all.xlsx", mode="a") as book:
        TABLE.to_excel(book, sheet_name="older")
    with pytest.raises(gu.InputError, match="any of the sheets 'scores', 'older'"):
        gu.load_predictions("all.xlsx")


ARRAYS = {"logits": LOGITS, "labels": LABELS, "edge_index": EDGES.T}


@pytest.mark.parametrize(
    "arrays",
    [
        ARRAYS | {f"idx_{part}": np.flatnonzero(mask) for part, mask in MASKS.items()},
        ARRAYS | {"split": PARTS},
        ARRAYS | {"set": PARTS.astype("S")},
        {"logits": LOGITS, "y": LABELS, "edges": EDGES, **MASKS},
        ARRAYS | MASKS | {"class_names": list("abcdefghijkl"), "labels": np.array(list("abcdefghijkl"))[LABELS]},
    ],
    ids=range(5),
)
def test_arrays_under_other_names(arrays):
    pred = load(arrays | {"country": PARTS, "extra": LABELS}, groups=["country"])
    assert_whole(pred)
    assert pred.groups["country"].tolist() == PARTS.tolist()
    assert said(pred)["columns_unused"].endswith(": 'extra'.")


@pytest.mark.parametrize("axis", [0, 1])
def test_several_splits_in_an_npz(axis):
    stacked = {
        f"{part}_mask": np.stack([np.roll(mask, i - 3) for i in range(10)], axis) for part, mask in MASKS.items()
    }
    with pytest.raises(gu.InputError, match="split='0'"):
        load(ARRAYS | stacked)
    assert_whole(load(ARRAYS | stacked, split=3))


def test_single_numbers_in_an_npz_are_no_split_or_ids():
    pred = load(ARRAYS | {"split": 0, "fold": 2, "id": 7})
    assert (pred.split, pred.node_ids) == (None, None)
    assert "'split', 'fold', 'id'" in said(pred)["columns_unused"]


def test_a_tiny_npz_that_claims_a_huge_width():
    parts = {"data": [1.0], "indices": [0], "indptr": [0] + [1] * N, "shape": [N, 10**11]}
    with pytest.raises(gu.InputError, match="too large"):
        load(ARRAYS | {f"features_{part}": value for part, value in parts.items()})


@given(st.integers(0, 10**6), st.sampled_from(["node", "id", "node_id"]), st.sampled_from(",;\t"), st.booleans())
def test_no_order_of_rows_or_columns_matters(tmp_path_factory, seed, title, delimiter, header):
    folder = tmp_path_factory.mktemp("orders")
    table = TABLE.rename(columns={"node": title}).sample(frac=1, random_state=seed)
    table.sample(frac=1, axis=1, random_state=seed).to_csv(folder / "p.csv", sep=delimiter, index=False)
    PAIRS.sample(frac=1, random_state=seed).to_csv(folder / "e.csv", sep=delimiter, index=False, header=header)
    assert_whole(gu.load_predictions(folder / "p.csv", folder / "e.csv"))
