"""Finding a graph: by path, in `GNNCAL_DATA`, in the cache, or by download."""

import os
from pathlib import Path

from torch_geometric.data import Data

from .. import storage
from ..errors import InputError
from .catalogue import CATALOGUE
from .download import counts, download
from .graph_file import from_arrays, to_arrays, write_graph
from .ogb import read_ogb
from .synthetic import synthetic_graph


def _read(path: Path, name: str) -> Data:
    with storage.naming(path):
        return from_arrays(to_arrays(read_ogb(path)) if path.is_dir() else storage.load(path, "graph")[1], name)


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


def load_graph(name: storage.PathLike, *, timeout: float | None = None) -> Data:
    """A graph by name or path. A name is looked for in the folder `GNNCAL_DATA`, in the cache, and then downloaded.

    Args:
        name: a catalogue name, `synthetic`, the path of an `.npz` file, or a folder in OGB's layout.
        timeout: seconds to wait for a download; by default, as long as it takes.

    Returns:
        A PyG `Data` with raw features `x` (N, F), `edge_index` (2, E) in both directions and without loops, labels
        `y` (N,) and `name`. A split in the file, under any usual name such as `idx_train`, becomes `train_mask`,
        `val_mask` and `test_mask`, of shape (N,), or (N, S) for S splits.

    >>> gu.load_graph("synthetic").x.shape
    torch.Size([2000, 400])
    """
    key = dataset_name(name)
    if _is_path(name):
        return _read(Path(name).expanduser(), key)
    if key == "synthetic":
        return synthetic_graph()
    data = Path(os.environ["GNNCAL_DATA"]).expanduser() if os.environ.get("GNNCAL_DATA") else None
    if data and (data / f"{key}.npz").is_file():
        return _read(data / f"{key}.npz", key)
    if key not in CATALOGUE:
        raise InputError(
            f"unknown data set {str(name)!r}; give an .npz file or one of {', '.join(CATALOGUE)}, synthetic"
        )
    return _from_catalogue(key, data, timeout)
