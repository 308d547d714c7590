"""The catalogue, the cache and downloads. Every address here is a server that the test runs on loopback."""

import gzip
import io
import socket
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.datasets import Planetoid

import gnncal_utils as gu
from gnncal_utils.data import ogb
from gnncal_utils.data.catalogue import CATALOGUE, Entry
from gnncal_utils.data.graph_file import write_graph
from gnncal_utils.data.synthetic import synthetic_graph


@pytest.fixture
def served(monkeypatch):
    """Files by name, as the loaders will find them. Those named in `served["cut"]` break off half way."""
    files = {"cut": set()}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.rsplit("/", 1)[1]
            body = files.get(name, b"")
            self.send_response(200 if name in files else 404)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body[: len(body) // 2] if name in files["cut"] else body)

        def do_HEAD(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(Planetoid, "url", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(ogb, "URL", f"http://127.0.0.1:{server.server_port}")
        yield files
        server.shutdown()


@pytest.fixture
def cora_files(served, folder):
    served.update({path.name: path.read_bytes() for path in folder("GNNCAL_PLANETOID_RAW").iterdir()})
    return served


def assert_same(first, second):
    assert set(first.keys()) == set(second.keys())
    assert all(torch.equal(first[key], second[key]) for key in set(first.keys()) - {"name"})


def test_a_download_equals_the_real_graph_and_is_cached(cora_files, real_graph, tmp_path):
    assert_same(gu.load_graph("Cora"), real_graph("cora"))
    cora_files.pop("ind.cora.x")
    assert_same(gu.load_graph("cora"), real_graph("cora"))
    assert [path.name for path in (tmp_path / "cache/graphs").iterdir()] == ["cora.npz"]


@pytest.mark.parametrize("fault", ["missing", "web page", "cut"])
def test_a_failed_download_names_the_file_and_the_next_try_works(cora_files, fault, tmp_path):
    good = cora_files.pop("ind.cora.graph")
    if fault != "missing":
        cora_files["ind.cora.graph"] = b"<!DOCTYPE html><p>Sign in" if fault == "web page" else good
    cora_files["cut"] = {"ind.cora.graph"} if fault == "cut" else set()
    with pytest.raises(gu.InputError, match=r"ind\.cora\.graph.*put cora\.npz in .*GNNCAL_DATA"):
        gu.load_graph("cora")
    assert not list((tmp_path / "cache/graphs").iterdir())
    cora_files.update({"ind.cora.graph": good, "cut": set()})
    assert gu.load_graph("cora").num_nodes == 2708


def test_wrong_counts_are_refused(cora_files, monkeypatch):
    monkeypatch.setitem(CATALOGUE, "cora", CATALOGUE["cora"]._replace(edges=10))
    with pytest.raises(gu.InputError, match=r"\(2708, 10556, 7\)"):
        gu.load_graph("cora")


def test_a_damaged_cache_file_is_downloaded_again(cora_files, tmp_path):
    first, cached = gu.load_graph("cora"), tmp_path / "cache/graphs/cora.npz"
    cached.write_bytes(cached.read_bytes()[:5000])
    assert_same(gu.load_graph("cora"), first)


def test_a_silent_server_times_out(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setattr(Planetoid, "url", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(gu.InputError, match=r"no answer within 0\.3 seconds"):
            gu.load_graph("cora", timeout=0.3)


def ogb_files(graph):
    one_way = graph.edge_index[:, graph.edge_index[0] < graph.edge_index[1]].T
    tables = {"raw/edge": one_way, "raw/node-feat": graph.x, "raw/node-label": graph.y}
    tables |= {f"split/time/{name}": np.arange(start, 60, 3) for start, name in enumerate(("train", "valid", "test"))}
    for name, values in tables.items():
        np.savetxt(text := io.BytesIO(), values, fmt="%.9g", delimiter=",")
        yield f"{name}.csv.gz", gzip.compress(text.getvalue())


def test_ogb_downloads_with_its_split_and_loads_a_second_time(served, monkeypatch):
    small = synthetic_graph(60, 100, 5, 3, dense=True)
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in ogb_files(small):
            archive.writestr(f"arxiv/{name}", content)
    served["arxiv.zip"] = packed.getvalue()
    monkeypatch.setitem(CATALOGUE, "ogbn_arxiv", Entry("ogb", "arxiv", 60, small.num_edges // 2, 5, 3))
    first = gu.load_graph("ogbn-arxiv")
    served.pop("arxiv.zip")
    assert_same(gu.load_graph("ogbn-arxiv"), first)
    assert all(torch.equal(first[key], small[key]) for key in ("x", "edge_index", "y"))
    assert gu.public_split(first).val.nonzero()[:, 0].tolist() == list(range(1, 60, 3))


def test_an_ogb_folder_loads_by_name_and_by_path(tmp_path, monkeypatch):
    for name, content in ogb_files(synthetic_graph(60, 100, 5, 3, dense=True)):
        (path := tmp_path / "ogbn_products" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    monkeypatch.setenv("GNNCAL_DATA", str(tmp_path))
    assert_same(gu.load_graph("ogbn-products"), gu.load_graph(tmp_path / "ogbn_products"))
    (tmp_path / "ogbn_products/raw/node-feat.csv.gz").write_bytes(b"")
    with pytest.raises(gu.InputError, match=r"node-feat\.csv\.gz is missing or damaged"):
        gu.load_graph("ogbn-products")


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
def test_a_partial_split_is_kept_and_completed(graph, parts):
    whole = gu.kfold_split(graph)
    partial = graph.clone().update({f"{part}_mask": getattr(whole, part) for part in parts.split()})
    with pytest.warns(gu.CalibrationWarning, match="the rest was drawn"):
        split = gu.public_split(partial)
    assert all(torch.equal(getattr(split, part), getattr(whole, part)) for part in parts.split())


def test_validation_nodes_come_from_the_test_nodes_if_no_others_are_left(graph):
    train = torch.arange(900) < 300
    with pytest.warns(gu.CalibrationWarning, match="train=300, val=200, test=400"):
        assert torch.equal(
            gu.public_split(graph.clone().update({"train_mask": train, "test_mask": ~train})).train, train
        )


@pytest.mark.parametrize("columns", [10**11, 2 * 10**6])
def test_a_tiny_file_that_claims_many_columns_is_refused(columns, tmp_path):
    write_graph(synthetic_graph(900, 10, 2, 2), path := tmp_path / "wide.npz")
    np.savez(path, **dict(np.load(path)) | {"attr_shape": [900, columns]})
    with pytest.raises(gu.InputError, match=r"wide\.npz: too large"):
        gu.load_graph(path)
