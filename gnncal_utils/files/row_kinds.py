"""What the rows are about, in files. Rows that are nodes need no mark, as in files of earlier versions."""

from typing import Any

import numpy as np

from ..core.errors import InputError
from ..core.links import Links
from ..core.predictions import NOUNS, Predictions
from .node_ids import bare
from .table_columns import plain
from .table_layout import Layout

ABOUT = "rows_are"
ENDS = ("pair_from", "pair_to")
BIPARTITE = "bipartite pairs"


def kind_columns(pred: Predictions) -> dict[str, Any]:
    """The columns that say so in a table."""
    if pred.about == "nodes":
        return {}
    kind = BIPARTITE if pred.links is not None and pred.links.bipartite else pred.about
    ends = {} if pred.pairs is None else dict(zip(ENDS, pred.pairs.numpy(), strict=True))
    return ends | {ABOUT: np.full(len(pred.labels), kind, dtype=object)}


def kind_in_table(layout: Layout, notes: list[str]) -> dict[str, Any]:
    """The arguments of `Predictions` that those columns give. They are marked as used."""
    table = layout.table
    places = {title: place for title in (ABOUT, *ENDS) for place in layout.places(None, "", (plain(title),))}
    if ABOUT not in places and not set(ENDS) <= set(places):
        return {}
    kinds = {text.strip().lower() for text in set(table.texts(places[ABOUT]))} if ABOUT in places else {"pairs"}
    if len(kinds) != 1 or not kinds <= {*NOUNS, BIPARTITE}:
        raise InputError(f"the column {ABOUT} must hold one of {', '.join([*NOUNS, BIPARTITE])} in every row")
    kind = kinds.pop()
    if kind not in ("pairs", BIPARTITE):
        layout.use([places[ABOUT]])
        return {"about": kind}
    if not set(ENDS) <= set(places):
        raise InputError(f"rows that are pairs need their nodes, in the columns {' and '.join(ENDS)}")
    layout.use(list(places.values()))
    texts = np.stack([table.texts(places[title]) for title in ENDS]).astype(str)
    if (empty := (texts == "").any(0)).any():
        raise table.fault(int(empty.argmax()), "the pair lacks one of its nodes")
    return {"links": Links.of(_numbered(texts, notes), texts.shape[1], None, kind == BIPARTITE)}


def _numbered(texts: np.ndarray, notes: list[str]) -> np.ndarray:
    """Node numbers stay as they are. Other ids are numbered in their sorted order."""
    distinct, places = np.unique(texts, return_inverse=True)
    numbers = [bare(text.strip()) for text in distinct]
    if all(text.isascii() and text.isdecimal() and len(text) < 19 for text in numbers):
        return np.array(list(map(int, numbers)))[places].reshape(texts.shape)
    notes.append(f"The ids in {' and '.join(ENDS)} were numbered from 0 in their sorted order; reports show those.")
    return places.reshape(texts.shape)


def kind_in_arrays(meta: dict[str, Any], arrays: dict[str, np.ndarray], rows: int, edges: Any) -> dict[str, Any]:
    """The arguments of `Predictions` that `save` wrote. In a user's file, an array `pairs` does if it fits the rows.

    `edges` are the file's `edge_index`. Beside pairs, they are the edges that the model saw.
    """
    if "pairs" not in arrays or not (meta or arrays["pairs"].shape in ((2, rows), (rows, 2))):
        return {"about": meta.get("about")}
    links = Links.of(arrays["pairs"], rows, arrays.get("seen_edges", edges), meta.get("bipartite", False))
    return {"links": links, "edge_index": None}
