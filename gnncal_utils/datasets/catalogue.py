"""The graphs that load by name, and their download from the addresses that PyG knows.

PyG's own downloads are not used: they check no certificate, and Planetoid's ignores a proxy. Nor is the `ogb` package,
whose cache is a pickle.
"""

import tempfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import requests
import torch
from torch import Tensor
from torch_geometric import datasets
from torch_geometric.data import Data, extract_zip
from torch_geometric.io import read_npz

from ..core import storage
from ..core.arrays import as_labels
from ..core.errors import InputError
from ..core.notes import progress
from ..core.split import Split
from . import planetoid

OGB_URL = "https://snap.stanford.edu/ogb/data/nodeproppred"


class Entry(NamedTuple):
    loader: str  # a class of torch_geometric.datasets, or "ogb"
    argument: str
    nodes: int
    edges: int  # as the loader lists them: both directions for PyG, one for OGB
    features: int
    classes: int
    homophily: float | None = None  # percent, quoted from Hsu et al., Table 1


CATALOGUE = {
    "cora": Entry("Planetoid", "Cora", 2708, 10556, 1433, 7, 82.52),
    "citeseer": Entry("Planetoid", "CiteSeer", 3327, 9104, 3703, 6, 70.62),
    "pubmed": Entry("Planetoid", "PubMed", 19717, 88648, 500, 3, 79.24),
    "photo": Entry("Amazon", "Photo", 7650, 238162, 745, 8, 83.65),
    "computers": Entry("Amazon", "Computers", 13752, 491722, 767, 10, 78.53),
    "cs": Entry("Coauthor", "CS", 18333, 163788, 6805, 15, 83.20),
    "physics": Entry("Coauthor", "Physics", 34493, 495924, 8415, 5, 91.53),
    "corafull": Entry("CitationFull", "Cora", 19793, 126842, 8710, 70, 58.61),
    "roman_empire": Entry("HeterophilousGraphDataset", "Roman-empire", 22662, 65854, 300, 18),
    "amazon_ratings": Entry("HeterophilousGraphDataset", "Amazon-ratings", 24492, 186100, 300, 5),
    "minesweeper": Entry("HeterophilousGraphDataset", "Minesweeper", 10000, 78804, 7, 2),
    "tolokers": Entry("HeterophilousGraphDataset", "Tolokers", 11758, 1038000, 10, 2),
    "questions": Entry("HeterophilousGraphDataset", "Questions", 48921, 307080, 301, 2),
    "ogbn_arxiv": Entry("ogb", "arxiv", 169343, 1166243, 128, 40),
    "ogbn_products": Entry("ogb", "products", 2449029, 61859140, 100, 47),
}

_CITED = "Nodes are scientific papers, and an edge joins two if one cites the other. Features say"
_BOUGHT = (
    "Nodes are products on Amazon, and an edge joins two that are often bought together. Features stand for the words "
    "of a product's"
)
_AUTHORS = (
    "Nodes are researchers, and an edge joins two who wrote a paper together. Features are the keywords of their "
    "papers, and classes are their fields."
)
ABOUT = {
    **dict.fromkeys(["cora", "citeseer", "corafull"], f"{_CITED} which words a paper uses, and classes are topics."),
    "pubmed": f"{_CITED} how typical each word is of a paper, and classes are the kinds of diabetes that they study.",
    "ogbn_arxiv": f"{_CITED} what the words of a paper's abstract mean on average, and classes are subject areas.",
    **dict.fromkeys(["photo", "computers"], f"{_BOUGHT} reviews, and classes are categories."),
    "ogbn_products": f"{_BOUGHT} description, and classes are categories.",
    "amazon_ratings": f"{_BOUGHT} description, and classes are levels of its mean rating.",
    **dict.fromkeys(["cs", "physics"], _AUTHORS),
    "roman_empire": (
        "Nodes are the words of one Wikipedia article, and an edge joins two that follow or depend on each other. "
        "Features are word vectors, and classes are grammatical roles."
    ),
    "minesweeper": (
        "Nodes are the cells of a Minesweeper board, and an edge joins two that touch. Features give the number of "
        "mines around a cell, unless it is hidden, and the class says whether it is a mine."
    ),
    "tolokers": (
        "Nodes are crowd workers, and an edge joins two who worked on the same task. Features describe a worker's "
        "profile and record, and the class says whether the worker was banned."
    ),
    "questions": (
        "Nodes are users of a site for questions, and an edge joins two if one answered the other. Features stand for "
        "the words of a user's description, and the class says whether the user stayed active."
    ),
    "chameleon_filtered": (
        "Nodes are Wikipedia pages about chameleons, and edges are links between them. Features say which nouns a page "
        "uses, and classes are levels of its traffic."
    ),
    "synthetic": "It is generated. Nodes of one class tend to be joined, and to have similar features.",
}


def _addresses(entry: Entry) -> list[str]:
    name = entry.argument.lower().replace("-", "_")
    match entry.loader:
        case "Planetoid":
            return [f"{datasets.Planetoid.url}/{file}" for file in planetoid.file_names(name)]
        case "Amazon":
            return [f"{datasets.Amazon.url}amazon_electronics_{name}.npz"]
        case "Coauthor":
            return [f"{datasets.Coauthor.url}ms_academic_{name[:3]}.npz"]
        case "CitationFull":
            return [datasets.CitationFull.url.format(name)]
        case "HeterophilousGraphDataset":
            return [f"{datasets.HeterophilousGraphDataset.url}/{name}.npz"]
        case _:
            return [f"{OGB_URL}/{name}.zip"]


def _cause(error: requests.RequestException, timeout: float | None) -> str:
    """Our own words, since the library's run to several lines and may hold a proxy's password."""
    if isinstance(error, requests.exceptions.ProxyError):
        return "the proxy cannot be reached, or refused it"
    if isinstance(error, requests.exceptions.SSLError):
        return "no trusted connection; if your network has its own certificate, set REQUESTS_CA_BUNDLE"
    if timeout and "timed out" in str(error):  # a stall inside a file is not raised as a Timeout
        return f"no answer within {timeout:g} seconds"
    if error.response is not None:
        return f"HTTP status {error.response.status_code}"
    return "the connection failed or broke off"


def _fetch(address: str, folder: Path, timeout: float | None) -> Path:
    """Save one file. It may take any time, as long as no silence lasts `timeout` seconds."""
    path = folder / address.rpartition("/")[2]
    try:
        with requests.get(address, stream=True, timeout=timeout) as response, path.open("wb") as file:
            response.raise_for_status()
            size = response.headers.get("Content-Length", "")
            total = int(size) if size.isdecimal() else None
            with progress(None, path.name, total=total, unit="B", unit_scale=True, delay=1, leave=False) as bar:
                for chunk in response.iter_content(2**16):
                    bar.update(file.write(chunk))
    except requests.RequestException as error:
        raise InputError(f"{path.name} did not arrive ({_cause(error, timeout)})") from None
    with path.open("rb") as saved:
        if saved.read(100).lstrip().startswith(b"<"):
            raise InputError(f"{path.name} is a web page, not data")
    return path


def _read_csv(path: Path, dtype: type) -> Tensor:
    try:
        return torch.from_numpy(pd.read_csv(path, header=None, dtype=dtype).to_numpy().copy(order="C"))
    except (OSError, ValueError, EOFError, zlib.error) as error:
        raise InputError(f"{path.parent.name}/{path.name} is missing or damaged ({error})") from None


def read_ogb(folder: Path) -> Data:
    """A folder in OGB's layout: the graph in `raw`, and the official split in `split`."""
    x = _read_csv(folder / "raw/node-feat.csv.gz", np.float32)
    edge_index = _read_csv(folder / "raw/edge.csv.gz", np.int64).T
    y = _read_csv(folder / "raw/node-label.csv.gz", np.float64)
    splits = [path.parent for path in folder.glob("split/*/train.csv.gz")]
    if len(splits) != 1:
        raise InputError(f"expected one folder split/NAME with train.csv.gz; found {len(splits)}")
    parts = (_read_csv(splits[0] / f"{name}.csv.gz", np.int64) for name in ("train", "valid", "test"))
    split = Split(*parts, num_nodes=len(x))
    masks = {"train_mask": split.train, "val_mask": split.val, "test_mask": split.test}
    return Data(x, edge_index, y=as_labels(y, len(x), len(x)), **masks)


def _read(entry: Entry, files: list[Path]) -> Data:
    folder = files[0].parent
    match entry.loader:
        case "Planetoid":
            return planetoid.read_planetoid(folder, entry.argument.lower())
        case "HeterophilousGraphDataset":  # the class downloads nothing when the file lies where it looks
            raw = folder / files[0].stem / "raw"
            raw.mkdir(parents=True)
            files[0].rename(raw / files[0].name)
            return datasets.HeterophilousGraphDataset(str(folder), entry.argument)[0]
        case "ogb":
            extract_zip(str(files[0]), str(folder), log=False)
            return read_ogb(folder / entry.argument)
        case _:
            return read_npz(str(files[0]))


def counts(graph: Data) -> tuple[int, int, int]:
    return len(graph.x), graph.edge_index.shape[1], int(graph.y.max()) + 1


def download(entry: Entry, cache: Path, timeout: float | None) -> Data:
    """The files go to a scratch folder, so that a failed download leaves nothing behind."""
    storage.check_writable(cache / "graph")  # on Windows, tempfile would try a closed folder without end
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".download-", dir=cache, ignore_cleanup_errors=True) as scratch:
        files = [_fetch(address, Path(scratch), timeout) for address in _addresses(entry)]
        try:
            graph = _read(entry, files)
            found = counts(graph)
        except (InputError, OSError):
            raise
        except Exception as error:  # damage surfaces as almost any error
            names = " or ".join(file.name for file in files)
            raise InputError(f"{names} is damaged ({type(error).__name__})") from None
    if found != (expected := (entry.nodes, entry.edges, entry.classes)):
        raise InputError(f"it has {found} nodes, edges and classes, not {expected}")
    return graph
