"""What "near" means: distances in an embedding or on the graph."""

import math
from collections.abc import Callable

import numpy as np
import torch
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from ..core.arrays import ArrayLike, as_edges, as_matrix
from ..core.errors import InputError, check_choice, check_integer
from ..core.graph import adjacency, neighbour_mean, with_loops
from ..core.split import as_part

FAR = 1e30  # the distance between nodes that no path joins
SKETCH_WIDTH = 128

# Given the rows of one bin, a function from positions in that bin to their distances to all of it.
Distances = Callable[[np.ndarray], Callable[[Tensor], Tensor]]


class GraphLocality:
    """Graph distance, to pass in place of `embedding` to the local metrics.

    Args:
        edge_index: (2, E) edges of the whole graph; paths may pass through nodes that are not scored.
        nodes: the scored nodes, as a mask over all nodes or as indices in the order of the rows.
        kind: `hops` along shortest paths, or the `diffusion` distance between lazy random walks of
            `steps` steps, estimated by a fixed random projection to 128 numbers.

    >>> near = gu.GraphLocality([[0, 2], [1, 3]], nodes=[0, 1, 2, 3])
    >>> round(gu.lce([0.75] * 4, [1, 1, 1, 0], near, gamma=1e6).mean, 2)
    0.25
    """

    def __init__(self, edge_index: ArrayLike, nodes: ArrayLike, kind: str = "hops", *, steps: int = 3) -> None:
        check_choice("kind", kind, ("hops", "diffusion"))
        given = as_part("nodes", nodes)
        edges = as_edges(edge_index, math.inf)
        self.nodes = (given.nonzero()[:, 0] if given.dtype == torch.bool else given).numpy()
        self.matrix = adjacency(edges, 1 + max(self.nodes.max(initial=0), edges.numpy().max(initial=0)))
        self.points: np.ndarray | None = None
        if kind == "diffusion":
            walk = neighbour_mean(with_loops(self.matrix))
            sketch = np.random.default_rng(0).standard_normal((walk.shape[0], SKETCH_WIDTH), dtype=np.float32)
            for _ in range(check_integer("steps", steps, 1)):
                sketch = walk @ sketch
            self.points = sketch[self.nodes] / SKETCH_WIDTH**0.5


def distances(embedding: ArrayLike, rows: int, kernel: str, device: torch.device) -> Distances:
    """The kernel is exp(-distance / γ): squared Euclidean for `gaussian`, mean absolute for `laplacian`."""
    check_choice("kernel", kernel, ("gaussian", "laplacian"))
    if embedding is None:
        raise InputError("embedding is None; pass the nodes' hidden vectors, or a GraphLocality")
    if isinstance(embedding, GraphLocality):
        if len(embedding.nodes) != rows:
            raise InputError(f"GraphLocality has {len(embedding.nodes)} nodes, but probs has {rows} rows")
        if embedding.points is None:
            return _hops(embedding, 2 if kernel == "gaussian" else 1, device)
        embedding = embedding.points
    points = as_matrix("embedding", embedding, rows)

    def within(members: np.ndarray) -> Callable[[Tensor], Tensor]:
        # In float64 and centred, since small distances are differences of large products.
        cloud = points[members].to(device, torch.float64)
        cloud -= cloud.mean(0)
        if kernel == "laplacian":
            return lambda own: torch.cdist(cloud[own], cloud, p=1).div_(cloud.shape[1]).float()
        norms = cloud.square().sum(1)
        return lambda own: (
            torch.addmm(norms, cloud[own], cloud.T, alpha=-2).add_(norms[own, None]).float().clamp_(0, FAR)
        )

    return within


def _hops(locality: GraphLocality, power: int, device: torch.device) -> Distances:
    def within(members: np.ndarray) -> Callable[[Tensor], Tensor]:
        nodes = locality.nodes[members]

        def search(own: Tensor) -> Tensor:
            sources = nodes[own.cpu().numpy()]
            parts = np.array_split(sources, 1 + len(sources) * locality.matrix.shape[0] // 2**23)
            hops = np.vstack([dijkstra(locality.matrix, indices=part, unweighted=True)[:, nodes] for part in parts])
            return torch.as_tensor(np.minimum(hops**power, FAR), dtype=torch.float32, device=device)

        return search

    return within
