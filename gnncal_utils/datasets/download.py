"""Downloads from the addresses that PyG knows, into a scratch folder, so that a failed one leaves nothing behind.

PyG's own downloads are not used: they check no certificate, and Planetoid's ignores a proxy.
"""

import tempfile
from pathlib import Path

import requests
from torch_geometric import datasets
from torch_geometric.data import Data, extract_zip
from torch_geometric.io import read_npz
from tqdm import tqdm

from ..core.errors import InputError
from . import ogb, planetoid
from .catalogue import Entry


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
            return [f"{ogb.URL}/{name}.zip"]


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
            with tqdm(desc=path.name, total=total, unit="B", unit_scale=True, delay=1, leave=False) as bar:
                for chunk in response.iter_content(2**16):
                    bar.update(file.write(chunk))
    except requests.RequestException as error:
        raise InputError(f"{path.name} did not arrive ({_cause(error, timeout)})") from None
    with path.open("rb") as saved:
        if saved.read(100).lstrip().startswith(b"<"):
            raise InputError(f"{path.name} is a web page, not data")
    return path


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
            return ogb.read_ogb(folder / entry.argument)
        case _:
            return read_npz(str(files[0]))


def counts(graph: Data) -> tuple[int, int, int]:
    return len(graph.x), graph.edge_index.shape[1], int(graph.y.max()) + 1


def download(entry: Entry, cache: Path, timeout: float | None) -> Data:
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
