"""The graph attention network, GAT (Veličković et al. 2018). It equals a stack of PyG's `GATConv`.

In each head of a layer, node i takes a weighted mean of its own vector and its neighbours':

    h'_i = Σ_j α_ij W h_j + b,

where j runs over i and its neighbours, and

    W, b   are the layer's weight and bias;
    α_ij   is the attention: the softmax over j of LeakyReLU(a_target · W h_i + a_source · W h_j);
    a_target and a_source are the head's two attention vectors.

A hidden layer puts its heads side by side and applies ELU. The last layer averages its heads.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.gcn import Features, Matrix, gcn_weights
from ..core.graph import Block, receptive_field
from ..core.loop import Weights
from ..core.randomness import Noise, dropout
from ..core.sparse import Operator

SLOPE = 0.2  # of LeakyReLU, below 0


def gat_weights(widths: Sequence[int], heads: int, output_heads: int, noise: Noise) -> Weights:
    """A hidden layer divides its width among its heads. In the last layer, each head scores every class."""
    classes = widths[-1]
    last = len(widths) - 2
    projected = [*widths[:-1], output_heads * classes]
    weights = gcn_weights(projected, noise)
    weights[f"bias{last}"] = torch.zeros(classes, device=noise.device)
    for layer, width in enumerate(projected[1:]):
        count = output_heads if layer == last else heads
        weights[f"source{layer}"] = noise.glorot(count, width // count)
        weights[f"target{layer}"] = noise.glorot(count, width // count)
    return weights


class GAT:
    """The network's output on the nodes `targets`, as a function of its weights.

    `matrix` is the adjacency with self loops. `rate` and `input_rate` are the dropout inside and on the features `x`.
    """

    def __init__(
        self,
        matrix: sp.csr_array,
        x: Matrix,
        targets: np.ndarray,
        *,
        layers: int,
        heads: int,
        output_heads: int,
        rate: float,
        input_rate: float,
        device: torch.device,
    ) -> None:
        blocks = receptive_field(matrix, targets, layers)
        self.rate = rate
        self.input_rate = input_rate
        self.features = Features(x[blocks[0].inputs], device)
        self.layers = [_Heads(block, heads, device, averaged=False) for block in blocks[:-1]]
        self.layers.append(_Heads(blocks[-1], output_heads, device, averaged=True))

    def __call__(self, weights: Weights, noise: Noise | None = None) -> tuple[Tensor, Tensor]:
        """The logits and the last hidden layer. Without `noise` there is no dropout."""
        projected = self.features.project(weights["weight0"], self.input_rate, noise)
        hidden = output = self.attend(weights, 0, projected, noise)
        for layer in range(1, len(self.layers)):
            hidden = F.elu(output)
            projected = dropout(hidden, self.rate, noise) @ weights[f"weight{layer}"]
            output = self.attend(weights, layer, projected, noise)
        return output, hidden

    def attend(self, weights: Weights, layer: int, projected: Tensor, noise: Noise | None = None) -> Tensor:
        """One layer's h', from `projected`, which is W h."""
        source = weights[f"source{layer}"]
        target = weights[f"target{layer}"]
        return self.layers[layer](projected, source, target, self.rate, noise) + weights[f"bias{layer}"]


class _Heads:
    """The attention heads of one layer, whose outputs are put side by side, or else `averaged`.

    Each pair of a node and a head is a node of one larger graph, so that all heads share one sparse product.
    """

    def __init__(self, block: Block, heads: int, device: torch.device, *, averaged: bool) -> None:
        self.heads = heads
        self.averaged = averaged
        larger_graph = sp.kron(block.matrix, sp.eye_array(heads, dtype=np.float32), format="coo").tocsr()
        self.edges = Operator(larger_graph, device)
        self.own = torch.as_tensor(block.own, device=device)
        self.identity = torch.eye(heads, device=device)[:, None]

    def __call__(self, projected: Tensor, source: Tensor, target: Tensor, rate: float, noise: Noise | None) -> Tensor:
        # Two block-diagonal matrices of the attention vectors give every head's a · W h in one product.
        diagonals = [self.identity * vectors[:, :, None] for vectors in (source, target)]
        as_source, as_target = (projected @ torch.cat(diagonals, dim=2).flatten(0, 1)).chunk(2, dim=1)
        as_target = as_target.index_select(0, self.own)
        by_head = projected.view(-1, source.shape[1])
        output = _Attention.apply(by_head, as_source.flatten(), as_target.view(-1), self.edges, rate, noise)
        if self.averaged and self.heads > 1:
            return output.view(len(self.own), self.heads, -1).mean(1)
        return output.view(len(self.own), -1)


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
