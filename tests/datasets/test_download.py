"""The catalogue, the cache and downloads. Every address here is a server that the test runs on loopback."""

import gzip
import io
import os
import pickle
import re
import socket
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch_geometric import datasets
from torch_geometric.io import read_planetoid_data

import gnncal_utils as gu
from gnncal_utils.datasets import catalogue, planetoid
from gnncal_utils.datasets.catalogue import CATALOGUE, Entry
from gnncal_utils.datasets.graph_file import to_arrays
from gnncal_utils.datasets.graphs import synthetic_graph


@pytest.fixture
def served(monkeypatch):
    """Files by name, as the loaders will find them. The server is a proxy for them too.

    Those named in `served["cut"]` break off half way. Each half of a file comes after `served["pause"]` seconds.
    """
    files = {"cut": set(), "pause": 0}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.rsplit("/", 1)[1]
            body = files.get(name, b"")
            self.send_response(200 if name in files else 404)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            halves = [body[: len(body) // 2], body[len(body) // 2 :]]
            for half in halves[:1] if name in files["cut"] else halves:
                time.sleep(files["pause"])
                self.wfile.write(half)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        ends = {"Planetoid": "", "HeterophilousGraphDataset": "", "Amazon": "/", "Coauthor": "/"}
        for loader, end in (ends | {"CitationFull": "/{}.npz"}).items():
            monkeypatch.setattr(getattr(datasets, loader), "url", address + end)
        monkeypatch.setattr(catalogue, "OGB_URL", address)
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


@pytest.mark.parametrize("inside_a_file", [False, True])
def test_silence_times_out_and_leaves_nothing(served, inside_a_file, monkeypatch, tmp_path):
    served.update({"ind.cora.x": b"data", "pause": 2})
    with socket.create_server(("127.0.0.1", 0)) as silent:
        if not inside_a_file:
            monkeypatch.setattr(datasets.Planetoid, "url", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(gu.InputError, match=r"ind\.cora\.x .*no answer within 0\.1 seconds"):
            gu.load_graph("cora", timeout=0.1)
    assert not list((tmp_path / "cache/graphs").iterdir())


def test_a_slow_download_arrives_while_it_makes_progress(cora_files):
    cora_files["pause"] = 0.15  # 16 pauses, so 2.4 seconds in all
    assert gu.load_graph("cora", timeout=2).num_nodes == 2708


def test_a_proxy_is_used(cora_files, monkeypatch):
    proxy = datasets.Planetoid.url
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.delenv("NO_PROXY", raising=False)
    with socket.socket() as closed:  # bound and not listening, so it refuses at once
        closed.bind(("127.0.0.1", 0))
        nowhere = f"127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setattr(datasets.Planetoid, "url", f"http://{nowhere}")
        monkeypatch.setenv("http_proxy", f"http://me:secret@{nowhere}")
        with pytest.raises(gu.InputError, match="the proxy cannot be reached") as refusal:
            gu.load_graph("cora")
        assert "secret" not in str(refusal.value)
        monkeypatch.setenv("http_proxy", proxy)
        assert gu.load_graph("cora").num_nodes == 2708


def test_a_file_with_another_checksum_is_refused(cora_files):
    cora_files["ind.cora.ty"] += b"."  # it would read the same
    with pytest.raises(gu.InputError, match=r"ind\.cora\.ty is not the published file"):
        gu.load_graph("cora")


def test_without_a_checksum_only_arrays_are_read(cora_files, monkeypatch, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    monkeypatch.setattr(planetoid, "SHA256", {})
    out_of_range = sp.csr_matrix(np.eye(2))
    out_of_range.indices[0] = 10**6
    for content in (MakesAFolder(), np.array([{}]), out_of_range, "text"):
        cora_files["ind.cora.x"] = pickle.dumps(content, protocol=2)
        with pytest.raises(gu.InputError, match=r"ind\.cora\.x is damaged"):
            gu.load_graph("cora")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("protocol", [2, 4])
def test_test_nodes_with_gaps_are_read_as_pyg_reads_citeseer(protocol, tmp_path):
    rng = np.random.default_rng(0)
    x = (rng.random((620, 9)) < 0.3).astype(np.float32)
    y = np.asfortranarray(np.eye(3, dtype=np.int32)[rng.integers(3, size=620)])
    contents = {"x": x[:20], "allx": x[:600], "tx": x[600:]}
    contents = {part: sp.csr_matrix(rows) for part, rows in contents.items()}
    contents |= {"y": y[:20], "ally": np.asfortranarray(y[:600]), "ty": y[600:]}
    contents["graph"] = {node: rng.integers(639, size=3).tolist() for node in range(639)}
    for part, content in contents.items():
        (tmp_path / f"ind.citeseer.{part}").write_bytes(pickle.dumps(content, protocol))
    np.savetxt(tmp_path / "ind.citeseer.test.index", rng.permutation(np.arange(600, 640, 2)), fmt="%d")
    assert_same(planetoid.read_planetoid(tmp_path, "citeseer"), read_planetoid_data(str(tmp_path), "citeseer"))


@pytest.mark.parametrize("name", ["photo", "computers", "cs", "physics", "corafull", "roman_empire"])
def test_the_other_loaders_ask_for_the_file_that_pyg_asks_for(served, name, monkeypatch, tmp_path):
    small, entry = synthetic_graph(60, 100, 5, 3), CATALOGUE[name]
    monkeypatch.setitem(CATALOGUE, name, entry._replace(nodes=60, edges=small.num_edges, classes=3))
    with pytest.raises(gu.InputError, match=r"did not arrive \(HTTP status 404") as refusal:
        gu.load_graph(name)
    file = re.search(r"\w+\.npz", str(refusal.value))[0]
    served[file] = b"PK, but no archive"
    with pytest.raises(gu.InputError, match=f"{file} is damaged"):
        gu.load_graph(name)
    arrays = {"node_features": small.x, "node_labels": small.y, "edges": small.edge_index.T}
    arrays |= {f"{part}_masks": [np.arange(60) % 3 == rest] * 2 for rest, part in enumerate(("train", "val", "test"))}
    np.savez(packed := io.BytesIO(), **arrays, **to_arrays(small))
    served[file] = packed.getvalue()
    ours, theirs = gu.load_graph(name), getattr(datasets, entry.loader)(str(tmp_path / "pyg"), entry.argument)[0]
    assert all(torch.equal(ours[key], value) for key, value in theirs)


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
