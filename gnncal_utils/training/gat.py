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
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.graph import Block
from ..core.networks import Noise, Weights, gcn_weights
from ..core.sparse import Operator
from .config import TrainConfig
from .stack import NO_DROPOUT, Dropout, Features, Subgraph, block_diagonal, linear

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
    """The network on each run's subgraph, as a function of the stack's weights."""

    def __init__(
        self,
        subgraphs: Sequence[Subgraph],
        config: TrainConfig,
        device: torch.device,
        dropout: Dropout = NO_DROPOUT,
        on_input: Dropout = NO_DROPOUT,
    ) -> None:
        self.dropout = dropout
        self.features = Features([part.x for part in subgraphs], device, on_input)
        self.edges = [
            Edges([part.blocks[layer] for part in subgraphs], heads, device)
            for layer, heads in enumerate(_heads_by_layer(config))
        ]

    def __call__(self, weights: Weights) -> tuple[Tensor, Tensor]:
        """The logits and the last hidden layer."""
        hidden = output = self.attend(weights, 0, self.features @ weights["weight0"])
        for layer in range(1, len(self.edges)):
            hidden = F.elu(output)
            dropped = self.dropout(hidden, self.edges[layer].inputs)
            output = self.attend(weights, layer, linear(dropped, weights[f"weight{layer}"]))
        return output, hidden

    def attend(self, weights: Weights, layer: int, projected: Tensor) -> Tensor:
        """One layer's h', from `projected`, which is W h."""
        edges = self.edges[layer]
        runs, heads, width = weights[f"source{layer}"].shape
        # Two block-diagonal matrices give every head's source · W h and target · W h in one product.
        diagonals = [edges.identity * weights[f"{end}{layer}"][..., None] for end in ("source", "target")]
        both = linear(projected, torch.cat(diagonals, dim=3).flatten(1, 2))
        source, target = both.flatten(0, 1).chunk(2, dim=1)
        target = target.index_select(0, edges.own)
        output = _Attention.apply(projected.reshape(-1, width), source.contiguous(), target, edges, self.dropout)
        output = output.view(runs, -1, heads, width)
        is_last = layer == len(self.edges) - 1
        merged = output.mean(2) if is_last and heads > 1 else output.flatten(2)
        return merged + weights[f"bias{layer}"]


class Edges:
    """One layer's edges from j to i, with the runs as the pieces of one graph.

    What belongs to edges has the shape (edges, heads), so that looking up an edge's end serves all heads at once.

    Attributes:
        matrix: the adjacency, with a row for each target i and a column for each source j.
        own: where each target stands among the sources.
        inputs, sizes: each run's number of sources, and of pairs of an edge and a head.
        by_head: the adjacency of a larger graph, whose nodes are the pairs of a node and a head. One product with it
            gives the weighted sums of all heads.
    """

    def __init__(self, blocks: Sequence[Block], heads: int, device: torch.device) -> None:
        matrix = block_diagonal([block.matrix for block in blocks])
        self.matrix = Operator(matrix, device)
        self.by_head = _for_each_head(matrix, heads, len(blocks), device)
        self.identity = torch.eye(heads, device=device)[:, None]
        self.inputs = [len(block.inputs) for block in blocks]
        self.sizes = [block.matrix.nnz * heads for block in blocks]
        own = np.zeros((len(blocks), matrix.shape[0] // len(blocks)), dtype=np.int64)
        for run, block in enumerate(blocks):
            own[run, : len(block.outputs)] = block.own
            own[run] += run * max(self.inputs)
        self.own = torch.as_tensor(own.ravel(), device=device)
        # A row for each node, with a 1 for each edge that ends there
        ones, numbers = np.ones(matrix.nnz, dtype=np.float32), np.arange(matrix.nnz)
        self.sum_by_target = Operator(sp.csr_array((ones, numbers, matrix.indptr)), device).times

    @cached_property
    def sum_by_source(self) -> Any:
        matrix = self.matrix.matrix
        ones, offsets = np.ones(matrix.nnz, dtype=np.float32), np.arange(matrix.nnz + 1)
        incidence = sp.csc_array((ones, matrix.indices, offsets), (matrix.shape[1], matrix.nnz))
        return Operator(incidence.tocsr(), self.matrix.device).times

    def at_source(self, by_node: Tensor, out: Tensor | None = None) -> Tensor:
        return _rows(by_node, self.matrix.columns, out)

    def at_target(self, by_node: Tensor, out: Tensor | None = None) -> Tensor:
        return _rows(by_node, self.matrix.rows, out)


def _rows(table: Tensor, rows: Tensor, out: Tensor | None) -> Tensor:
    """`table[rows]`. A single column is looked up as a vector, which is four times as fast."""
    out = table.new_empty(len(rows), table.shape[1]) if out is None else out
    torch.index_select(table.squeeze(1), 0, rows, out=out.squeeze(1))
    return out


def _for_each_head(matrix: sp.csr_array, heads: int, pieces: int, device: torch.device) -> Operator:
    """The Kronecker product of `matrix` and the identity, as an operator that takes values of shape (edges, heads)."""
    if heads == 1:
        return Operator(matrix, device, pieces=pieces)
    height, width = matrix.shape
    numbered = sp.csr_array((np.arange(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape)
    repeated = numbered[np.arange(height).repeat(heads)]
    head = np.tile(np.arange(heads, dtype=np.int32), height).repeat(np.diff(repeated.indptr))
    parts = np.ones(len(head), dtype=np.float32), repeated.indices * heads + head, repeated.indptr
    larger = sp.csr_array(parts, (height * heads, width * heads))
    return Operator(larger, device, pieces=pieces, positions=repeated.data * heads + head)


class _Attention(torch.autograd.Function):
    """Σ_j α_ij h_j, with dropout on α_ij = softmax_j(LeakyReLU(target_i + source_j)).

    The gradient is written out, since autograd would keep an array of shape (edges, width) for it. Arrays are
    overwritten where they can be, since on a dense graph a new one costs more than the arithmetic on it.
    """

    @staticmethod
    def forward(ctx: Any, h: Tensor, source: Tensor, target: Tensor, edges: Edges, dropout: Dropout) -> Tensor:
        spare = edges.at_target(target)
        scores = F.leaky_relu_(edges.at_source(source).add_(spare), SLOPE)
        # LeakyReLU rises, so a node's highest score is that of its highest source.
        highest = F.leaky_relu_(edges.matrix.largest(source).add_(target), SLOPE)
        # The softmax over each node's edges is `numerators / total`. The clamp avoids slow denormal numbers.
        numerators = torch.sub(scores, edges.at_target(highest, out=spare), out=spare).clamp_(min=-60).exp_()
        total = edges.sum_by_target(numerators).clamp_(min=1).view(-1, 1)  # it is below 1 only for padding
        kept = numerators.view(-1)
        if dropout.active:
            kept = edges.by_head.arranged(dropout.factors(edges.sizes)).mul_(kept)
        output = edges.by_head.times(h, kept).div_(total)
        ctx.edges = edges
        ctx.save_for_backward(h, scores, numerators, kept, total, output)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        edges = ctx.edges
        h, scores, numerators, kept, total, output = ctx.saved_tensors
        grad = grad / total
        # An edge's score raises its own term, grad_i · h_j, and through the total it lowers grad_i · output_i.
        by_edge = edges.by_head.sampled(grad, h).mul_(kept).view_as(scores)
        lowered = (grad * output).sum(1).view(-1, scores.shape[1])
        by_edge.addcmul_(numerators, edges.at_target(lowered), value=-1)
        torch.ops.aten.leaky_relu_backward(by_edge, scores, SLOPE, False, grad_input=by_edge)
        by_source, by_target = edges.sum_by_source(by_edge), edges.sum_by_target(by_edge)
        return edges.by_head.transposed_times(grad, kept), by_source, by_target, None, None
