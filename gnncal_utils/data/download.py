"""Downloads through PyG, into a scratch folder, so that a failed one leaves nothing behind."""

import tempfile
import threading
from concurrent.futures import Future
from pathlib import Path

from torch_geometric import datasets
from torch_geometric.data import Data, download_url, extract_zip

from ..errors import InputError
from . import ogb
from .catalogue import Entry


def _suspect(paths: list[str]) -> str:
    """Name the raw file that did not arrive, or that is a web page."""
    for path in map(Path, paths):
        if not path.is_file():
            return f"{path.name} did not arrive"
        with path.open("rb") as file:
            if file.read(100).lstrip().startswith(b"<"):
                return f"{path.name} is a web page, not data"
    return f"one of {', '.join(Path(path).name for path in paths)} is damaged"


def _fetch(entry: Entry, folder: Path) -> Data:
    if entry.loader == "ogb":
        try:
            extract_zip(download_url(f"{ogb.URL}/{entry.argument}.zip", str(folder)), str(folder), log=False)
        except Exception as error:
            raise InputError(f"{entry.argument}.zip did not arrive whole ({type(error).__name__})") from None
        return ogb.read_ogb(folder / entry.argument)
    loader = getattr(datasets, entry.loader)
    dataset = loader.__new__(loader)  # made in two steps, to learn its file names if it fails
    try:
        dataset.__init__(str(folder), entry.argument)
    except Exception as error:
        raise InputError(f"{_suspect(dataset.raw_paths)} ({type(error).__name__})") from None
    return dataset[0]


def counts(graph: Data) -> tuple[int, int, int]:
    return len(graph.x), graph.edge_index.shape[1], int(graph.y.max()) + 1


def download(entry: Entry, cache: Path, timeout: float | None) -> Data:
    result: Future[Data] = Future()

    def work(folder: Path) -> None:
        try:
            result.set_result(_fetch(entry, folder))
        except Exception as error:
            result.set_exception(error)

    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".download-", dir=cache, ignore_cleanup_errors=True) as scratch:
        threading.Thread(target=work, args=[Path(scratch)], daemon=True).start()
        try:
            graph = result.result(timeout)
        except TimeoutError:
            raise InputError(f"no answer within {timeout:g} seconds") from None
    if counts(graph) != (expected := (entry.nodes, entry.edges, entry.classes)):
        raise InputError(f"it has {counts(graph)} nodes, edges and classes, not {expected}")
    return graph
