"""Does a row come with its neighbours? A batch that is cut out of a graph has lost many of its edges.

A row's neighbourhood is not trusted if
- the row has no edge, or its neighbourhood is smaller than nearly all of the fit's;
- its id is known from the fit, and it has lost much of its degree; or
- its loader says that it was cut out.

Each row is judged alone. What only a whole batch shows is left to `matching.py`.
"""

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch

from ..core.graph import degrees
from ..core.values import canonical
from .inputs import Inputs
from .state import State

UNKNOWN = -1
SMALLEST = (0.02, 0.05)  # the share of the fit's nodes that may count as too small, by each measure of size
SLACK = (0, 2)  # a small component has small mean degrees, and is whole all the same
LEAST_KEPT = 0.7  # of a known node's degree


def id_hashes(ids: np.ndarray) -> np.ndarray:
    """A 64-bit number for each id, so that a saved fit holds no id as text."""
    texts = np.array([text if text.isdecimal() else canonical(text) for text in map(str, ids.tolist())], dtype=object)
    return pd.util.hash_array(texts, categorize=False).view(np.int64)


def places_among(hashes: np.ndarray, known: torch.Tensor) -> np.ndarray:
    """Where each of the `hashes` stands among the `known` ones, or UNKNOWN."""
    order = np.argsort(known.numpy(), kind="stable")
    places = order[np.searchsorted(known.numpy(), hashes, sorter=order).clip(max=len(known) - 1)]
    return np.where(known.numpy()[places] == hashes, places, UNKNOWN)


def _sizes(edges: sp.csr_array) -> np.ndarray:
    """(N, 2): each node's degree, and the mean degree of its neighbours. The second is large even at a small node."""
    degree = degrees(edges).astype(np.int64)
    return np.column_stack([degree, (edges @ degree) / np.maximum(degree, 1)])


def has_graph(inputs: Inputs) -> bool:
    return inputs.edges is not None and inputs.edges.nnz > 0 and not inputs.cut_out


def learn_sizes(inputs: Inputs) -> State:
    """The least usual sizes, and each node's degree by its id. Without ids, row numbers serve, as in PyG's loaders."""
    sizes = _sizes(inputs.edges)
    least = np.quantile(sizes[sizes[:, 0] > 0], SMALLEST, axis=0, method="lower").diagonal() - SLACK
    hashes = id_hashes(inputs.everyone if inputs.node_ids is None else inputs.node_ids)
    order = np.argsort(hashes)
    state = {"least_sizes": least, "node_hashes": hashes[order], "node_degrees": sizes[order, 0].astype(np.int32)}
    return {name: torch.from_numpy(values) for name, values in state.items()}


def trusted(inputs: Inputs, state: State) -> np.ndarray:
    """(N,) booleans: the rows that have their neighbourhood, as far as each row shows."""
    if not has_graph(inputs) or "least_sizes" not in state:
        return np.zeros(len(inputs.logits), dtype=bool)
    sizes = _sizes(inputs.edges)
    whole = np.all(sizes >= state["least_sizes"].numpy(), axis=1)
    if inputs.node_ids is None:
        return whole
    places = places_among(id_hashes(inputs.node_ids), state["node_hashes"])
    earlier_degree = np.where(places == UNKNOWN, 0, state["node_degrees"].numpy()[places])
    return whole & (sizes[:, 0] >= LEAST_KEPT * earlier_degree)
