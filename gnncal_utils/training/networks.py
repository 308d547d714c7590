"""GraphSAGE and a modern GCN, on PyG's layers. They are trained as a user's own backbone is."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch_geometric.nn import GCNConv, SAGEConv

from ..core.gcn import Features
from ..core.graph import adjacency, neighbour_mean, propagation
from ..core.randomness import Noise, dropout
from ..core.sparse import compact, sparse_tensor
from .config import TrainConfig


class _OnOneGraph(nn.Module):
    """Keeps the first graph that it sees, in sparse form, as PyG's layers do with `cached=True`."""

    def __init__(self, config: TrainConfig) -> None:
        super().__init__()
        self.rate = config.dropout
        self.input_rate = config.input_dropout or 0.0
        self.seed = int(torch.randint(2**62, ()))
        self.ready = False

    def prepare(self, x: Tensor, edge_index: Tensor, *, mean: bool) -> Noise | None:
        """Set `features` and `matrix`, and return the source of dropout, which is None in evaluation mode."""
        if not self.ready:
            edges = adjacency(edge_index.cpu(), len(x))
            self.matrix = sparse_tensor(neighbour_mean(edges) if mean else propagation(edges)).to(x.device)
            self.features = Features(compact(x.cpu()), x.device)
            self.noise = Noise(self.seed, x.device)
            self.ready = True
        return self.noise if self.training else None


class Sage(_OnOneGraph):
    """GraphSAGE (Hamilton et al. 2017) on all neighbours. A layer maps a node and its neighbours' mean."""

    def __init__(self, features: int, classes: int, config: TrainConfig) -> None:
        super().__init__(config)
        widths = [features, *[config.hidden] * (config.layers - 1), classes]
        # The rows of `matrix` sum to 1, so their sum is the mean.
        self.convs = nn.ModuleList(SAGEConv(inputs, outputs, aggr="sum") for inputs, outputs in pairwise(widths))

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        noise = self.prepare(x, edge_index, mean=True)
        first: SAGEConv
        first, *others = self.convs
        # The first layer maps the features before it averages them, which gives the same and keeps them sparse.
        both = torch.cat([first.lin_l.weight, first.lin_r.weight]).T
        sent, own = self.features.project(both, self.input_rate, noise).chunk(2, dim=1)
        x = first.message_and_aggregate(self.matrix, (sent.contiguous(), None)) + first.lin_l.bias + own
        for conv in others:
            x = conv(dropout(x.relu(), self.rate, noise), self.matrix)
        return x


class ModernGCN(_OnOneGraph):
    """A GCN as Luo et al. (2024) build it, between a linear first and a linear last layer.

    Each layer adds a linear map of its input to the convolution, and then has LayerNorm, ReLU and dropout.
    """

    def __init__(self, features: int, classes: int, config: TrainConfig) -> None:
        super().__init__(config)
        width = config.hidden
        self.first = nn.Linear(features, width)
        self.convs = nn.ModuleList(GCNConv(width, width, normalize=False) for _ in range(config.layers))
        self.skips = nn.ModuleList(nn.Linear(width, width) for _ in range(config.layers))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(config.layers))
        self.last = nn.Linear(width, classes)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        noise = self.prepare(x, edge_index, mean=False)
        x = self.features.project(self.first.weight.T, self.input_rate, noise) + self.first.bias
        x = dropout(x, self.rate, noise)
        for conv, skip, norm in zip(self.convs, self.skips, self.norms, strict=True):
            x = norm(conv(x, self.matrix) + skip(x))
            x = dropout(x.relu(), self.rate, noise)
        return self.last(x)
