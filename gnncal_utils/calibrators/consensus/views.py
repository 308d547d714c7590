"""Describing a node by a vector of its own, the same vector averaged around it, and its degree."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from ...core.gcn import Matrix
from ...core.graph import degrees, neighbour_mean
from ...core.sparse import Operator
from ..base import State
from ..feature_evidence import Products, learn_scales, unit_rows
from ..inputs import Inputs
from ..nesting import prefixed, within

MOST_COLUMNS = 128
LEAST_COLUMNS = 16
MOST_CELLS = 11_000_000  # so that a large graph gets fewer columns
MOST_ROWS = 8000  # from which the directions are learned
DEGREE_SCALE = 0.3  # of the standardised log-degrees, beside vectors of length 1


class View(NamedTuple):
    """One kind of vector for all N nodes. Without edges, only `own` is there."""

    own: Tensor  # (N, W)
    mean: sp.csr_array | None = None  # takes the mean over each node's neighbours
    around: Tensor | None = None  # (N, W): mean @ own
    degree: Tensor | None = None  # (N, 2): the node's log-degree, and its neighbours'

    def describe(self, nodes: np.ndarray) -> Tensor:
        """(n, 3 W + 2), or (n, W) without edges."""
        if self.mean is None or self.around is None or self.degree is None:
            return self.own[nodes]
        two_hops = Operator(self.mean[nodes]).times(self.around)
        return torch.cat([self.own[nodes], self.around[nodes], two_hops, self.degree[nodes]], dim=1)


def _sources(inputs: Inputs) -> Iterator[tuple[str, Matrix]]:
    """The features, and the model's own picture of a node: its embedding, or else its logits."""
    if inputs.features is not None:
        yield "features", inputs.features
    if inputs.embedding is not None:
        yield "embedding", inputs.embedding.float().numpy()
    else:
        yield "logits", (inputs.logits - inputs.logits.mean(1, keepdim=True)).float().numpy()


def _vectors(name: str, x: Matrix, state: State) -> Tensor:
    """Rows of length 1, on their main directions. Logits keep their length, which is the model's confidence."""
    if name != "logits":
        x = unit_rows(x, state)
    return Products(x).times(state["directions"])


def _log_degrees(edges: sp.csr_array) -> Tensor:
    own = np.log1p(degrees(edges))
    return torch.from_numpy(np.column_stack([own, neighbour_mean(edges) @ own])).float()


def learn_views(inputs: Inputs, rng: np.random.Generator) -> State:
    """For each source, its scales and its main directions (a truncated SVD). No label is used."""
    state: State = {}
    rows = np.sort(rng.permutation(len(inputs.logits))[:MOST_ROWS])
    for name, x in _sources(inputs):
        learned = {} if name == "logits" else learn_scales(x[rows] if isinstance(x, np.ndarray) else x)
        sample = x[rows] if name == "logits" else unit_rows(x[rows], learned)
        width = int(np.clip(MOST_CELLS // max(x.shape), LEAST_COLUMNS, MOST_COLUMNS))
        if x.shape[1] > width:
            _, _, main = randomized_svd(sample, width, n_oversamples=0, n_iter=1, random_state=0)
            directions = torch.from_numpy(main.T).float().contiguous()
        else:
            directions = torch.eye(x.shape[1])
        spread = Products(sample).times(directions).var(0, correction=0).sum().sqrt()
        learned["directions"] = directions / spread if spread > 1e-6 else 0 * directions
        state |= prefixed(learned, f"view_{name}_")
    if inputs.edges is not None:
        degree = _log_degrees(inputs.edges)
        state["degree_centre"] = degree.mean(0)
        state["degree_scale"] = DEGREE_SCALE / degree.std(0, correction=0).clamp(min=0.05)
    return state


def make_views(inputs: Inputs, state: State) -> dict[str, View]:
    """The views of the nodes at hand, by the name of their source."""
    vectors = {name: _vectors(name, x, within(state, f"view_{name}_")) for name, x in _sources(inputs)}
    if inputs.edges is None:
        return {name: View(own) for name, own in vectors.items()}
    mean = neighbour_mean(inputs.edges)
    degree = (_log_degrees(inputs.edges) - state["degree_centre"]) * state["degree_scale"]
    return {name: View(own, mean, Operator(mean).times(own), degree) for name, own in vectors.items()}
