"""The context of `Predictions`: what its rows are about, and the graph that joins them."""

from dataclasses import dataclass, field

import scipy.sparse as sp
from torch import Tensor

from .arrays import as_edges
from .graph import adjacency
from .links import Links

NOUNS = {"nodes": "node", "pairs": "pair", "graphs": "graph"}  # what rows can be about, and what one is called


@dataclass(eq=False)
class Context:
    """Checked edges and features of `nodes` rows. Either may be unknown.

    Row i is node i only if the rows are `about` nodes. Other rows have no `edge_index`, so nothing can take them
    for nodes. For pairs, `links` says which they are.
    """

    nodes: int
    edge_index: Tensor | None = None
    features: Tensor | None = None
    feature_names: list[str] | None = None
    about: str = "nodes"
    links: Links | None = None
    _built: tuple[int, sp.csr_array] | None = field(default=None, init=False, repr=False)

    @property
    def adjacency(self) -> sp.csr_array | None:
        """The symmetric 0/1 matrix, shared by all its users. It is built again only if the edges change in place."""
        if self.edge_index is None:
            return None
        changes = self.edge_index._version
        if self._built is None or self._built[0] != changes:
            self._built = (changes, adjacency(as_edges(self.edge_index, self.nodes), self.nodes))
        return self._built[1]
