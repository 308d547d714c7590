"""Graphs by path, and their splits."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data

import gnncal_utils as gu
from gnncal_utils.core import storage
from gnncal_utils.core.notes import caught_notes, codes_of
from gnncal_utils.datasets.graph_file import write_graph
from gnncal_utils.datasets.graphs import synthetic_graph


def assert_same(first, second):
    assert set(first.keys()) == set(second.keys())
    assert all(torch.equal(first[key], second[key]) for key in set(first.keys()) - {"name"})


def test_any_npz_loads_by_path_and_faults_are_named(graph, tmp_path):
    write_graph(graph, path := tmp_path / "mine.npz")
    assert_same(gu.load_graph(path), graph)
    arrays = dict(np.load(path))
    faults = {"labels has shape": {"labels": [0]}, "adj_.* not a CSR": {"adj_indices": arrays["adj_indices"] + 900}}
    for message, change in faults.items():
        np.savez(path, **arrays | change)
        with pytest.raises(gu.InputError, match=f"mine.npz: .*{message}"):
            gu.load_graph(path)
    with pytest.raises(gu.InputError, match=r"unknown data set 'kora'.*cora"):
        gu.load_graph("kora")


def test_synthetic_is_seeded_and_gets_a_planetoid_split():
    graph = gu.load_graph("synthetic")
    assert_same(graph, gu.load_graph("synthetic"))
    split = gu.public_split(graph)
    assert (graph.y[split.train].bincount().tolist(), split.val.sum(), split.test.sum()) == ([20] * 6, 500, 1000)
    assert not torch.equal(split.test, gu.public_split(graph, 1).test)


def test_public_splits_are_taken_by_index(real_graph):
    graph = real_graph("chameleon_filtered")
    assert torch.equal(gu.public_split(graph, 3).val, graph.val_mask[:, 3])
    with pytest.raises(gu.InputError, match="from 0 to 9"):
        gu.public_split(graph, 10)


@given(st.integers(150, 2000), st.integers(2, 5), st.integers(0, 4))
def test_generated_splits_have_their_shape(nodes, classes, index):
    graph = synthetic_graph(nodes, 10, 2, classes)
    public, folds = gu.public_split(graph, index), [gu.kfold_split(graph, index, fold) for fold in range(3)]
    assert graph.y[public.train].unique().numel() == classes
    assert abs(public.test.sum() - 2 * public.val.sum()) <= 2
    assert all(torch.equal(fold.test, folds[0].test) for fold in folds)
    assert torch.equal(folds[0].train, folds[1].val | folds[2].val)
    assert torch.equal(graph.y[folds[0].train | folds[0].val].bincount(), graph.y.bincount() * 15 // 100)


def test_a_split_under_other_names_or_as_rows_is_the_split(graph, tmp_path):
    splits = [gu.public_split(graph, index) for index in range(10)]
    rows = {part: torch.stack([getattr(split, part) for split in splits]) for part in ("train", "val", "test")}
    layouts = {
        3: {f"{part}_mask": masks for part, masks in rows.items()},
        4: {f"{part}_masks": masks.T.float() for part, masks in rows.items()},
        0: {f"idx_{part}": masks[0].nonzero()[:, 0] for part, masks in rows.items()},
    }
    write_graph(graph, path := tmp_path / "mine.npz")
    arrays = dict(np.load(path))
    for index, layout in layouts.items():
        np.savez(path, **arrays, **layout)
        for holder in (graph.clone().update(layout), gu.load_graph(path)):
            holder.y = holder.y.roll(1)  # a split that was drawn anew would differ
            split = gu.public_split(holder, index)
            assert all(torch.equal(getattr(split, part), masks[index]) for part, masks in rows.items())


@pytest.mark.parametrize("parts", ["train", "test", "train test", "train val", "val test"])
def test_a_partial_split_is_kept_and_completed(graph, parts, warns):
    whole = gu.kfold_split(graph)
    partial = graph.clone().update({f"{part}_mask": getattr(whole, part) for part in parts.split()})
    with warns("split_completed"):
        split = gu.public_split(partial)
    assert all(torch.equal(getattr(split, part), getattr(whole, part)) for part in parts.split())


def test_validation_nodes_come_from_the_test_nodes_if_no_others_are_left(graph, warns):
    train = torch.arange(900) < 300
    with warns("split_completed"):
        split = gu.public_split(graph.clone().update({"train_mask": train, "test_mask": ~train}))
    assert torch.equal(split.train, train)
    assert (split.val.sum(), split.test.sum()) == (200, 400)


def test_a_tiny_file_that_claims_many_columns_is_refused(tmp_path):
    write_graph(synthetic_graph(900, 10, 2, 2), path := tmp_path / "wide.npz")
    np.savez(path, **dict(np.load(path)) | {"attr_shape": [900, 10**11]})
    with pytest.raises(gu.InputError, match=r"wide\.npz: too large"):
        gu.load_graph(path)


def test_hashed_features_cost_by_the_columns_in_use(graph, tmp_path, warns):
    rng = np.random.default_rng(0)
    narrow = sp.random_array((900, 5000), density=0.045, format="csr", dtype=np.float32, random_state=rng)
    columns = np.sort(rng.choice(2**22, 5000, replace=False))
    wide = sp.csr_array((narrow.data, columns[narrow.indices], narrow.indptr), (900, 2**22))
    hashed = Data(wide, graph.edge_index, y=graph.y)
    write_graph(hashed, tmp_path / "ours.npz")
    np.savez(tmp_path / "pyg.npz", **storage.pack_csr("attr", wide), edge_index=graph.edge_index, y=graph.y)
    with warns("empty_columns_dropped"):
        gu.save_graph(hashed, tmp_path / "saved.npz")
    for path in tmp_path.glob("*.npz"):
        with caught_notes():
            loaded = gu.load_graph(path)
        assert np.array_equal(loaded.x, narrow.toarray())
        assert codes_of(loaded.notes) == ["empty_columns_dropped"]


@pytest.mark.parametrize("saved_with_codes", [True, False])
def test_the_notes_of_a_saved_graph_have_their_codes(graph, saved_with_codes, tmp_path):
    path = tmp_path / "mine.npz"
    for code, x in (("no_features", None), ("label_leak", graph.y[:, None])):
        with caught_notes() as warned:
            gu.save_graph(Data(x, graph.edge_index, y=graph.y, notes=["mine"]), path)
        if not saved_with_codes:
            meta, arrays = storage.load(path, "graph")
            storage.save(path, "graph", {"notes": meta["notes"]}, arrays)
        assert codes_of(gu.load_graph(path).notes) == ["other", code] == ["other", *codes_of(warned)]


def test_edge_weights_are_left_out_with_a_warning(graph, tmp_path, warns):
    with warns("edge_weights_ignored"):
        gu.save_graph(graph.clone().update({"edge_weight": torch.ones(graph.num_edges)}), tmp_path / "mine.npz")
    assert codes_of(gu.load_graph(tmp_path / "mine.npz").notes) == ["edge_weights_ignored"]
