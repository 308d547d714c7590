"""The backbones that are a `torch.nn.Module`: GraphSAGE, a modern GCN, and your own.

Each is called as `model(x, edge_index)` and returns logits. Before ReLU and dropout, one layer computes

    GraphSAGE     h'_i = W₁ h_i + W₂ (the mean of h_j over i's neighbours j) + b,
    modern GCN    h'_i = LayerNorm(W₁ h_i + W₂ Σ_j h_j / √(d_i d_j) + b), where j runs over i and its neighbours.

    h_i         is node i's vector before the layer, and h'_i after it;
    d_i         is its number of neighbours, plus 1;
    W₁, W₂, b   are the layer's weights and bias.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from types import ModuleType
from typing import Any

import scipy.sparse as sp
import torch
from torch import Tensor, nn

from ..core.errors import InputError, check_name
from ..core.fingerprint import fingerprint
from ..core.graph import adjacency, neighbour_mean, propagation
from ..core.networks import DeviceFeatures, Noise, dropout
from ..core.numerics import seeded
from ..core.sparse import CPU, compact, sparse_tensor
from .config import BUILDERS, BUILT_IN, Builder, TrainConfig, check_backbone, input_dropout, layer_widths


class _OnOneGraph(nn.Module):
    """Keeps the first graph that it sees, as PyG's `cached=True` does. `weigh_edges` makes a layer's matrix of it."""

    def __init__(self, config: TrainConfig, weigh_edges: Callable[[sp.csr_array], sp.csr_array]) -> None:
        super().__init__()
        self.weigh_edges = weigh_edges
        self.rate = config.dropout
        self.input_rate = input_dropout(config)
        self.seed = int(torch.randint(2**62, ()))
        self.noise: Noise | None = None

    def prepare(self, x: Tensor, edge_index: Tensor) -> Noise | None:
        """Set `features` and `matrix`, and return the source of dropout, which is None in evaluation mode."""
        if self.noise is None:
            matrix = self.weigh_edges(adjacency(edge_index.cpu(), len(x)))
            self.matrix = sparse_tensor(matrix).to(x.device)
            self.features = DeviceFeatures(compact(x.cpu()), x.device)
            self.noise = Noise(self.seed, x.device)
        return self.noise if self.training else None


class Sage(_OnOneGraph):
    """GraphSAGE (Hamilton et al. 2017), on all neighbours and not on a sample."""

    def __init__(self, features: int, classes: int, config: TrainConfig) -> None:
        from torch_geometric.nn import SAGEConv  # here, since PyG's layers take seconds to import

        super().__init__(config, neighbour_mean)
        shapes = pairwise(layer_widths(config, features, classes))
        # The rows of `matrix` sum to 1, so a sum with them is the mean.
        self.convs = nn.ModuleList(SAGEConv(inputs, outputs, aggr="sum") for inputs, outputs in shapes)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        noise = self.prepare(x, edge_index)
        first: Any
        first, *others = self.convs
        # The first layer maps the features before it averages them, which gives the same and keeps them sparse.
        both_maps = torch.cat([first.lin_l.weight, first.lin_r.weight]).T
        messages, own = self.features.project(both_maps, self.input_rate, noise).chunk(2, dim=1)
        h = first.message_and_aggregate(self.matrix, (messages.contiguous(), None)) + first.lin_l.bias + own
        for conv in others:
            h = dropout(h.relu(), self.rate, noise)
            h = conv(h, self.matrix)
        return h


class ModernGCN(_OnOneGraph):
    """A GCN as Luo et al. (2024) build it: with skip connections and LayerNorm, between two linear layers."""

    def __init__(self, features: int, classes: int, config: TrainConfig) -> None:
        from torch_geometric.nn import GCNConv

        super().__init__(config, propagation)
        width = config.hidden
        self.first = nn.Linear(features, width)
        self.convs = nn.ModuleList(GCNConv(width, width, normalize=False) for _ in range(config.layers))
        self.skips = nn.ModuleList(nn.Linear(width, width) for _ in range(config.layers))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(config.layers))
        self.last = nn.Linear(width, classes)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        noise = self.prepare(x, edge_index)
        h = self.features.project(self.first.weight.T, self.input_rate, noise) + self.first.bias
        h = dropout(h, self.rate, noise)
        for conv, skip, norm in zip(self.convs, self.skips, self.norms, strict=True):
            h = norm(conv(h, self.matrix) + skip(h))
            h = dropout(h.relu(), self.rate, noise)
        return self.last(h)


def register_backbone(name: str, build: Builder) -> None:
    """Make a model of your own a backbone, for `TrainConfig(name)`, `Study` and `gnncal sweep`.

    Training seeds the model, and leaves the global random state as it was. The embedding is the input of the model's
    last layer. Registering a name again replaces the model, and stored runs of another version of it are not reused.

    Args:
        name: a letter, then letters, digits and `_.+-`. The built-in backbones' names are taken.
        build: `build(F, K, config)` makes a new `torch.nn.Module`, and may heed or ignore the `TrainConfig`.
            `model(x, edge_index)` gets dense (N, F) features and (2, E) edges both ways, and returns (N, K) logits.

    >>> from torch_geometric.nn import GIN
    >>> gu.register_backbone("gin", lambda features, classes, config: GIN(features, config.hidden, 2, classes))
    >>> config = gu.TrainConfig("gin", hidden=8)
    """
    check_name("backbone", name, BUILT_IN)
    expected = "build must be a function of (features, classes, config) that makes a new model"
    if isinstance(build, nn.Module) or not callable(build):
        raise InputError(f"{expected}; got a {type(build).__name__}")
    try:
        inspect.signature(build).bind(1, 2, None)
    except TypeError as error:
        raise InputError(f"{expected} ({error})") from None
    BUILDERS[name] = build


@contextmanager
def _no_cached_sequential() -> Iterator[None]:
    """PyG caches the `forward` of a `Sequential` under a random name. With one seed, two models would share it."""

    def take_out() -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if "_Sequential_" in name}

    earlier = take_out()
    try:
        yield
    finally:
        take_out()
        sys.modules.update(earlier)


def build_model(config: TrainConfig, features: int, classes: int) -> nn.Module:
    """A new model. It is built twice, to see that no weight could carry one split's labels into the next run."""
    check_backbone(config.backbone)
    builders: dict[str, Builder] = {"sage": Sage, "modern_gcn": ModernGCN, **BUILDERS}
    with _no_cached_sequential():
        model = builders[config.backbone](features, classes, config)
        second = builders[config.backbone](features, classes, config)
    if not isinstance(model, nn.Module):
        raise InputError(f"backbone {config.backbone} must be built as a torch.nn.Module; got {type(model).__name__}")
    trainable = {id(weight) for weight in model.parameters() if weight.requires_grad}
    if model is second or any(id(weight) in trainable for weight in second.parameters()):
        remedy = "make the model inside the function, or return copy.deepcopy(model)"
        raise InputError(f"backbone {config.backbone} has the same weights each time it is built; {remedy}")
    return model


def model_digest(config: TrainConfig, features: int, classes: int) -> str | None:
    """A digest of a user's model before training: its layers, settings, weights and code. None for a built-in one."""
    if config.backbone in BUILT_IN:
        return None
    with seeded(0, CPU):
        return fingerprint(build_model(config, features, classes), BUILDERS[config.backbone])
