"""An edge list as text, by node id or by row number."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .. import storage
from ..errors import InputError
from ..predictions import Predictions
from .prediction_table import whole_number
from .text_table import Table, TextFile, unescape

HEADERS = (("source", "target"), ("src", "dst"), ("from", "to"))


def _ends(cells: list[str]) -> list[int]:
    titles = [cell.lower() for cell in cells]
    return next(([titles.index(end) for end in pair] for pair in HEADERS if set(pair) <= set(titles)), [])


def _rows(texts: pd.Index, pred: Predictions) -> np.ndarray:
    """The row of each node, or -1."""
    if pred.node_ids is None:
        numbers = np.array([-1 if (number := whole_number(text)) is None else number for text in texts], dtype=np.int64)
        return np.where(numbers < len(pred.labels), numbers, -1)
    ids = pd.Index(pred.node_ids, dtype=object)
    rows = ids.get_indexer(texts)
    if (rows < 0).any() and (bare := ids.str.strip()).is_unique:
        rows = bare.get_indexer(texts.str.strip())
    return rows


def _without_header(file: TextFile, pred: Predictions) -> Table:
    """Comments and one-cell titles are passed over. Any other first row must be an edge."""
    found = file.find(lambda cells: len(cells) > 1 and all(cells[:2]) and not cells[0].startswith(("#", "%")), ",;\t|")
    spaced = file.find(lambda cells: len(cells) > 1 and min(_rows(pd.Index(map(unescape, cells[:2])), pred)) >= 0, " ")
    if (found := min(filter(None, (found, spaced)), key=lambda place: place[1], default=None)) is None:
        raise InputError("no edges were found; give two columns, source and target, that name known nodes")
    delimiter, number, cells = found
    table = file.read(delimiter, number, cells)
    if any(cells[2:]) and len(table.cells) > 2 and list(table.texts(0)) == list(map(str, range(len(table.cells)))):
        raise table.fault(0, "the first column may be an index or the source; add a header with source and target")
    return table


def read_edges(path: storage.PathLike, pred: Predictions) -> Tensor:
    with storage.naming(path):
        file = TextFile(path)
        if found := file.find(lambda cells: bool(_ends(cells)), ",;\t| "):
            table, ends = file.read(found[0], found[1] + 1, found[2]), _ends(found[2])
        else:
            table, ends = _without_header(file, pred), [0, 1]
        codes, texts = pd.factorize(np.column_stack([table.texts(end) for end in ends]).ravel())
        rows = _rows(pd.Index(texts, dtype=object), pred)[codes]
        if (rows < 0).any():
            first = int((rows < 0).argmax())
            known = (
                f"rows count from 0 to {len(pred.labels) - 1}"
                if pred.node_ids is None
                else "it is not in the node column"
            )
            hint = "" if found or first > 1 else "; a header must say source and target"
            raise table.fault(
                first // 2, f"the edge names the unknown node {texts[codes[first]][:40]!r}: {known}{hint}"
            )
        return torch.from_numpy(rows.reshape(-1, 2).T.copy())
