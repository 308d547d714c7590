"""The graph attention network, GAT (Veličković et al. 2018). It equals a stack of PyG's `GATConv`.

In each head of a layer, node i takes a weighted mean of its own vector and its neighbours':

    h'_i = Σ_j α_ij W h_j + b,

where j runs over i and its neighbours, and

    h_j    is node j's vector before the layer, and h'_j after it;
    W, b   are the layer's weight and bias;
    α_ij   is the attention: the softmax over j of LeakyReLU(target · W h_i + source · W h_j), for two learned vectors.

A hidden layer puts its heads side by side and applies ELU. The last layer averages its heads.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.graph import receptive_field
from ..core.networks import DeviceFeatures, Matrix, Noise, Weights, dropout, gcn_weights
from ..core.sparse import Operator
from .config import TrainConfig, input_dropout

SLOPE = 0.2  # of LeakyReLU, below 0


def _heads_by_layer(config: TrainConfig) -> list[int]:
    return [config.heads] * (config.layers - 1) + [config.output_heads]


def gat_weights(widths: Sequence[int], config: TrainConfig, noise: Noise) -> Weights:
    """A hidden layer divides its width among its heads. In the last layer, each head scores every class."""
    classes = widths[-1]
    projected = [*widths[:-1], config.output_heads * classes]
    weights = gcn_weights(projected, noise)
    weights[f"bias{config.layers - 1}"] = torch.zeros(classes, device=noise.device)
    for layer, heads in enumerate(_heads_by_layer(config)):
        weights[f"source{layer}"] = noise.glorot(heads, projected[layer + 1] // heads)
        weights[f"target{layer}"] = noise.glorot(heads, projected[layer + 1] // heads)
    return weights


class GAT:
    """The network's output on `nodes`, as a function of its weights. `matrix` is the adjacency with self loops."""

    def __init__(
        self, matrix: sp.csr_array, x: Matrix, nodes: np.ndarray, config: TrainConfig, device: torch.device
    ) -> None:
        blocks = receptive_field(matrix, nodes, config.layers)
        self.config = config
        self.features = DeviceFeatures(x[blocks[0].inputs], device)
        self.own = [torch.as_tensor(block.own, device=device) for block in blocks]
        # Each pair of a node and a head is a node of one larger graph, so that all heads share one sparse product.
        self.edges = []
        for block, heads in zip(blocks, _heads_by_layer(config), strict=True):
            larger_graph = sp.kron(block.matrix, sp.eye_array(heads, dtype=np.float32), format="coo")
            self.edges.append(Operator(larger_graph.tocsr(), device))

    def __call__(self, weights: Weights, noise: Noise | None = None) -> tuple[Tensor, Tensor]:
        """The logits and the last hidden layer. Without `noise` there is no dropout."""
        projected = self.features.project(weights["weight0"], input_dropout(self.config), noise)
        hidden = output = self.attend(weights, 0, projected, noise)
        for layer in range(1, self.config.layers):
            hidden = F.elu(output)
            projected = dropout(hidden, self.config.dropout, noise) @ weights[f"weight{layer}"]
            output = self.attend(weights, layer, projected, noise)
        return output, hidden

    def attend(self, weights: Weights, layer: int, projected: Tensor, noise: Noise | None = None) -> Tensor:
        """One layer's h', from `projected`, which is W h."""
        heads, width = weights[f"source{layer}"].shape
        own = self.own[layer]  # where the layer's output nodes stand among its input nodes
        # Two block-diagonal matrices give every head's source · W h and target · W h in one product.
        identity = torch.eye(heads, device=projected.device)[:, None]
        diagonals = [identity * weights[f"{end}{layer}"][:, :, None] for end in ("source", "target")]
        source, target = (projected @ torch.cat(diagonals, dim=2).flatten(0, 1)).chunk(2, dim=1)
        target = target.index_select(0, own).view(-1)
        by_head = projected.view(-1, width)
        output = _Attention.apply(by_head, source.flatten(), target, self.edges[layer], self.config.dropout, noise)
        if layer == self.config.layers - 1 and heads > 1:
            output = output.view(len(own), heads, width).mean(1)
        return output.view(len(own), -1) + weights[f"bias{layer}"]


class _Attention(torch.autograd.Function):
    """Σ_j α_ij h_j, with dropout on α_ij = softmax_j(LeakyReLU(target_i + source_j)).

    The gradient is written out, since autograd would keep an array of shape (edges, width) for it.
    """

    @staticmethod
    def forward(
        ctx: Any, h: Tensor, source: Tensor, target: Tensor, edges: Operator, rate: float, noise: Any
    ) -> Tensor:
        scores = source.index_select(0, edges.columns).add_(target.index_select(0, edges.rows))
        scores = F.leaky_relu_(scores, SLOPE)
        # The softmax over each node's edges is `numerators / total`. The clamp avoids slow denormal numbers.
        highest = edges.by_row(scores, "max").index_select(0, edges.rows)
        numerators = (scores - highest).clamp_(min=-60).exp_()
        total = edges.by_row(numerators, "sum")[:, None]
        kept = dropout(numerators, rate, noise)
        output = edges.times(h, kept).div_(total)
        ctx.edges = edges
        ctx.save_for_backward(h, scores, numerators, kept, total, output)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        edges = ctx.edges
        h, scores, numerators, kept, total, output = ctx.saved_tensors
        grad = grad / total
        # An edge's score raises its own term, grad_i · h_j, and through the total it lowers grad_i · output_i.
        by_edge = edges.sampled(grad, h).mul_(kept)
        by_edge.addcmul_(numerators, (grad * output).sum(1).index_select(0, edges.rows), value=-1)
        by_edge = torch.ops.aten.leaky_relu_backward(by_edge, scores, SLOPE, False)
        by_source = h.new_zeros(len(h)).index_add_(0, edges.columns, by_edge)
        by_target = edges.by_row(by_edge, "sum")
        return edges.transposed_times(grad, kept), by_source, by_target, None, None, None
