"""A seeded graph that looks like a citation network. It stands in for data, never for a result."""

import numpy as np
import torch
from torch_geometric.data import Data

from ..core.graph import adjacency, edge_list


def synthetic_graph(
    nodes: int = 2000, edges: int = 4200, features: int = 400, classes: int = 6, *, dense: bool = False, seed: int = 0
) -> Data:
    """Uneven classes, heavy-tailed degrees, mostly homophilous edges, and bag-of-words or dense features."""
    rng = np.random.default_rng(seed)
    shares = np.linspace(2, 1, classes)
    topic = np.sort(rng.choice(classes, nodes, p=shares / shares.sum()))
    # Nodes are sorted by topic, so one draw along the summed popularity picks within a topic or among all.
    popularity = np.concatenate([[0], np.cumsum(rng.pareto(2.5, nodes) + 0.3)])
    bounds = popularity[np.searchsorted(topic, np.arange(classes + 1))]
    source = rng.integers(nodes, size=edges)
    within = rng.random(edges) < 0.8
    low, high = np.where(within, bounds[topic[source]], 0), np.where(within, bounds[topic[source] + 1], bounds[-1])
    target = np.searchsorted(popularity, rng.uniform(low, high), side="right") - 1
    if dense:
        x = rng.standard_normal((nodes, features), dtype=np.float32)
        x += 0.15 * rng.standard_normal((classes, features), dtype=np.float32)[topic]
    else:
        words = rng.gamma(2.5, size=(classes, features))
        x = (rng.random((nodes, features)) < (16 * words / words.sum(1, keepdims=True))[topic]).astype(np.float32)
    # Some labels do not follow the topic, so that no model can be sure.
    labels = np.where(rng.random(nodes) < 0.1, rng.integers(classes, size=nodes), topic)
    order = rng.permutation(nodes)
    pairs = torch.from_numpy(np.argsort(order)[np.stack([source, target])])
    x, labels = x[order], labels[order]
    return Data(torch.from_numpy(x), edge_list(adjacency(pairs, nodes)), y=torch.from_numpy(labels), name="synthetic")
