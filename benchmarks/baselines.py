"""What a user would write with PyG and dense tensors. The tests compare our results with these too."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.nn import GATConv, GCNConv, MessagePassing
from torch_geometric.utils import add_remaining_self_loops, scatter, softmax


class PlainBackbone(nn.Module):
    def __init__(self, backbone: str, features: int, classes: int, hidden: int = 64, output_heads: int = 1) -> None:
        super().__init__()
        self.gat = backbone == "gat"
        if self.gat:
            self.first = GATConv(features, 8, 8, dropout=0.5)
            self.last = GATConv(64, classes, output_heads, concat=output_heads == 1, dropout=0.5)
        else:
            self.first = GCNConv(features, hidden, cached=True)
            self.last = GCNConv(hidden, classes, cached=True)

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        hidden = self.first(F.dropout(x, 0.5, self.training and self.gat), edges)
        return self.last(F.dropout(F.elu(hidden) if self.gat else F.relu(hidden), 0.5, self.training), edges)


class PlainCaGCN(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.gcn = PlainBackbone("gcn", classes, 1, hidden=16)

    def forward(self, logits: Tensor, edges: Tensor) -> Tensor:
        return logits * F.softplus(self.gcn(logits, edges))


class PlainGATS(MessagePassing):
    """Like ours, it computes once whatever does not depend on the weights."""

    def __init__(self, logits: Tensor, edges: Tensor, train: Tensor) -> None:
        super().__init__(aggr="add")
        self.theta = nn.Parameter(nn.init.xavier_uniform_(torch.empty(logits.shape[1], 8)))
        self.t0, self.omega, self.gamma = (nn.Parameter(torch.tensor(start)) for start in (1.0, 0.0, [1.0, 1.0]))
        self.edges = source, target = add_remaining_self_loops(edges, num_nodes=len(logits))[0]
        self.train_mask, self.beside = train, (scatter(train[source].float(), target) > 0) & ~train
        low, high = logits.aminmax(dim=1, keepdim=True)
        self.shape, confidence = ((logits - low) / (high - low)).sort(1).values, logits.softmax(1).amax(1)
        self.relative = scatter(confidence[target] - confidence[source], target, reduce="mean")[:, None]
        self.dots = (logits[source] * logits[target]).sum(1, keepdim=True)

    def forward(self, logits: Tensor, _: Tensor) -> Tensor:
        gamma = torch.where(self.train_mask, self.gamma[0], torch.where(self.beside, self.gamma[1], 1))[:, None]
        heard = self.propagate(self.edges, tau=self.shape @ self.theta, gamma=gamma)
        return logits / (self.t0 + F.softplus(self.omega * self.relative + heard).mean(1, keepdim=True))

    def message(self, tau_j: Tensor, gamma_i: Tensor, gamma_j: Tensor, index: Tensor) -> Tensor:
        return softmax(F.leaky_relu(self.dots / (gamma_i * gamma_j), 0.2), index) * gamma_j * tau_j


def plain_epochs(model: nn.Module, inputs: Any, labels: Tensor, fit: Tensor, watch: Tensor, epochs: int) -> None:
    """One training step and one validation pass an epoch."""
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    for _ in range(epochs):
        model.train()
        optimiser.zero_grad()
        F.cross_entropy(model(*inputs)[fit], labels[fit]).backward()
        optimiser.step()
        model.eval()
        with torch.no_grad():
            F.cross_entropy(model(*inputs)[watch], labels[watch]).item()


def dense_lce(probs: Tensor, labels: Tensor, distance: Tensor, gamma: float, bins: int) -> tuple[Tensor, Tensor]:
    """Each node's LCE and ESS, from the n × n matrix of `distance`."""
    confidence, predicted = probs.max(1)
    group = (confidence.double() * bins).long().clamp(max=bins - 1)
    kernel = torch.exp(-distance / gamma) * (group[:, None] == group)
    total = kernel.sum(1)
    return (
        kernel @ (confidence - (predicted == labels).to(probs.dtype))
    ).abs() / total, total**2 / kernel.square().sum(1)
