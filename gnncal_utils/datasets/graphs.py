"""Finding a graph: by path, in `GNNCAL_DATA`, in the cache or by download; and the synthetic one."""

import os
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data

from ..core import storage
from ..core.errors import InputError
from ..core.graph import adjacency, edge_list
from .catalogue import CATALOGUE, counts, download, read_ogb
from .graph_file import from_arrays, read_graph_file, to_arrays, write_graph


def _read(path: Path, name: str) -> Data:
    with storage.naming(path):
        return from_arrays(to_arrays(read_ogb(path)), name) if path.is_dir() else read_graph_file(path, name)


def _from_catalogue(name: str, data: Path | None, timeout: float | None) -> Data:
    entry = CATALOGUE[name]
    cached = storage.cache_folder() / "graphs" / f"{name}.npz"
    damage = ""
    if cached.exists():
        try:
            return _read(cached, name)
        except InputError as error:
            damage = f"{error}. "
    if data and entry.loader == "ogb" and (data / name).is_dir():
        with storage.naming(data / name):
            graph = read_ogb(data / name)
            if counts(graph) != (entry.nodes, entry.edges, entry.classes):
                return from_arrays(to_arrays(graph), name)  # not the real graph, so not for the cache
    else:
        try:
            storage.check_writable(cached)
            graph = download(entry, cached.parent, timeout)
        except (InputError, OSError) as error:
            raise InputError(
                f"{damage}Could not download {name}: {error}. Try again, or put {name}.npz "
                f"in {cached.parent} or in the folder that GNNCAL_DATA names"
            ) from None
    write_graph(graph, cached)
    return _read(cached, name)


def _is_path(name: storage.PathLike) -> bool:
    return Path(name).suffix.lower() == ".npz" or (Path(name).expanduser() / "raw/edge.csv.gz").exists()


def dataset_name(name: storage.PathLike) -> str:
    """The `name` that `load_graph` gives the graph."""
    key = str(name).strip().lower().replace("-", "_")
    if key in (*CATALOGUE, "synthetic"):
        return key
    return Path(name).stem if _is_path(name) else Path(name).name


def _data_folder() -> Path | None:
    return Path(os.environ["GNNCAL_DATA"]).expanduser() if os.environ.get("GNNCAL_DATA") else None


def find_graph(name: storage.PathLike) -> Path | None:
    """The user's file or folder for this name; None for `synthetic`, or for one to download. Nothing is read."""
    key = dataset_name(name)
    if _is_path(name):
        with storage.naming(name):
            Path(name).expanduser().stat()
        return Path(name).expanduser()
    if key == "synthetic":
        return None
    if (data := _data_folder()) and (data / f"{key}.npz").is_file():
        return data / f"{key}.npz"
    if key not in CATALOGUE:
        raise InputError(
            f"unknown data set {str(name)!r}; give an .npz file, which `gnncal graph` makes from tables, "
            f"or one of {', '.join(CATALOGUE)}, synthetic"
        )
    return None


def load_graph(name: storage.PathLike, *, timeout: float | None = None) -> Data:
    """A graph by name or path. A name is looked for in the folder `GNNCAL_DATA`, in the cache, and then downloaded.

    Args:
        name: a catalogue name, `synthetic`, an `.npz` file (in our layout or Yandex's), or a folder in OGB's layout.
        timeout: seconds of silence after which a download is given up; by default, it waits.

    Returns:
        A PyG `Data` with raw features `x` (N, F), `edge_index` (2, E) in both directions and without loops, labels
        `y` (N,) and `name`. A split in the file, under any usual name such as `idx_train`, becomes `train_mask`,
        `val_mask` and `test_mask`, of shape (N,), or (N, S) for S splits. A file that `save_graph` wrote may add
        `node_ids`, `class_names`, `reading` and `notes`.

    >>> gu.load_graph("synthetic").x.shape
    torch.Size([2000, 400])
    """
    key = dataset_name(name)
    if path := find_graph(name):
        return _read(path, key)
    return synthetic_graph() if key == "synthetic" else _from_catalogue(key, _data_folder(), timeout)


def synthetic_graph(
    nodes: int = 2000, edges: int = 4200, features: int = 400, classes: int = 6, *, dense: bool = False, seed: int = 0
) -> Data:
    """Like a citation network: uneven classes, heavy-tailed degrees, mostly homophilous edges, and bags of words."""
    rng = np.random.default_rng(seed)
    shares = np.linspace(2, 1, classes)
    topic = np.sort(rng.choice(classes, nodes, p=shares / shares.sum()))
    # Nodes are sorted by topic, so one draw along the summed popularity picks within a topic or among all.
    popularity = np.concatenate([[0], np.cumsum(rng.pareto(2.5, nodes) + 0.3)])
    bounds = popularity[np.searchsorted(topic, np.arange(classes + 1))]
    source = rng.integers(nodes, size=edges)
    within = rng.random(edges) < 0.8
    low, high = np.where(within, bounds[topic[source]], 0), np.where(within, bounds[topic[source] + 1], bounds[-1])
    target = np.searchsorted(popularity, rng.uniform(low, high), side="right") - 1
    if dense:
        x = rng.standard_normal((nodes, features), dtype=np.float32)
        x += 0.15 * rng.standard_normal((classes, features), dtype=np.float32)[topic]
    else:
        words = rng.gamma(2.5, size=(classes, features))
        x = (rng.random((nodes, features)) < (16 * words / words.sum(1, keepdims=True))[topic]).astype(np.float32)
    # Some labels do not follow the topic, so that no model can be sure.
    labels = np.where(rng.random(nodes) < 0.1, rng.integers(classes, size=nodes), topic)
    order = rng.permutation(nodes)
    pairs = torch.from_numpy(np.argsort(order)[np.stack([source, target])])
    x, labels = x[order], labels[order]
    return Data(torch.from_numpy(x), edge_list(adjacency(pairs, nodes)), y=torch.from_numpy(labels), name="synthetic")
