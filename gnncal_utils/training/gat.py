"""A GAT whose attention is a sparse product. It equals a stack of PyG's `GATConv`."""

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

SLOPE = 0.2


def gat_weights(widths: Sequence[int], heads: int, output_heads: int, noise: Noise) -> Weights:
    """A hidden layer divides its width among its heads. In the last layer, each head scores every class."""
    classes = widths[-1]
    last = len(widths) - 2
    projected = [*widths[:-1], output_heads * classes]
    weights = gcn_weights(projected, noise)
    weights[f"bias{last}"] = torch.zeros(classes, device=noise.device)
    for layer, width in enumerate(projected[1:]):
        count = output_heads if layer == last else heads
        for end in ("source", "target"):
            weights[f"{end}{layer}"] = noise.glorot(count, width // count)
    return weights


class _Attend(torch.autograd.Function):
    """Σ_j softmax_j(LeakyReLU(target_i + source_j)) · mask_ij · h_j, holding no (edges, width) array."""

    @staticmethod
    def forward(
        ctx: Any, h: Tensor, source: Tensor, target: Tensor, edges: Operator, rate: float, noise: Any
    ) -> Tensor:
        scores = F.leaky_relu_(source.index_select(0, edges.columns).add_(target.index_select(0, edges.rows)), SLOPE)
        top = edges.by_row(scores, "max")
        shares = (scores - top.index_select(0, edges.rows)).clamp_(min=-60).exp_()  # the clamp avoids slow denormals
        total = edges.by_row(shares, "sum")[:, None]
        kept = dropout(shares, rate, noise)
        output = edges.times(h, kept).div_(total)
        ctx.edges = edges
        ctx.save_for_backward(h, scores, shares, kept, total, output)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        edges, (h, scores, shares, kept, total, output) = ctx.edges, ctx.saved_tensors
        grad = grad / total
        by_edge = edges.sampled(grad, h).mul_(kept)
        by_edge.addcmul_(shares, (grad * output).sum(1).index_select(0, edges.rows), value=-1)
        by_edge = torch.ops.aten.leaky_relu_backward(by_edge, scores, SLOPE, False)
        by_source = h.new_zeros(len(h)).index_add_(0, edges.columns, by_edge)
        by_target = edges.by_row(by_edge, "sum")
        return edges.transposed_times(grad, kept), by_source, by_target, None, None, None


class _Layer:
    """Each pair of a node and a head is a node of one larger graph, so all heads share one product.

    The heads' outputs are put side by side, or else `averaged`.
    """

    def __init__(self, block: Block, heads: int, device: torch.device, *, averaged: bool) -> None:
        self.heads = heads
        self.averaged = averaged
        self.edges = Operator(
            sp.kron(block.matrix, sp.eye_array(heads, dtype=np.float32), format="coo").tocsr(), device
        )
        self.own = torch.as_tensor(block.own, device=device)
        self.identity = torch.eye(heads, device=device)[:, None]

    def __call__(self, h: Tensor, source: Tensor, target: Tensor, rate: float, noise: Noise | None) -> Tensor:
        ends = torch.cat([self.identity * end[:, :, None] for end in (source, target)], dim=2).flatten(0, 1)
        sources, targets = (h @ ends).chunk(2, dim=1)
        targets = targets.index_select(0, self.own)
        output = _Attend.apply(
            h.view(-1, source.shape[1]), sources.flatten(), targets.view(-1), self.edges, rate, noise
        )
        if self.averaged and self.heads > 1:
            return output.view(len(self.own), self.heads, -1).mean(1)
        return output.view(len(self.own), -1)


class GAT:
    """The network's output on `targets`, as a function of its weights. `matrix` has self loops."""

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
        self.layers = [_Layer(block, heads, device, averaged=False) for block in blocks[:-1]]
        self.layers.append(_Layer(blocks[-1], output_heads, device, averaged=True))

    def attend(self, weights: Weights, layer: int, h: Tensor, noise: Noise | None = None) -> Tensor:
        ends = weights[f"source{layer}"], weights[f"target{layer}"]
        return self.layers[layer](h, *ends, self.rate, noise) + weights[f"bias{layer}"]

    def __call__(self, weights: Weights, noise: Noise | None = None) -> tuple[Tensor, Tensor]:
        """Logits and the last hidden layer."""
        projected = self.features.project(weights["weight0"], self.input_rate, noise)
        hidden = output = self.attend(weights, 0, projected, noise)
        for layer in range(1, len(self.layers)):
            hidden = F.elu(output)
            output = self.attend(weights, layer, dropout(hidden, self.rate, noise) @ weights[f"weight{layer}"], noise)
        return output, hidden
