"""The tuned GCNs of Luo et al. (2024), trained through the run store.

A layer turns the nodes' vectors H into dropout(ReLU(norm(Â H W + b + skip(H)))), where Â is a GCN's matrix and the
skip is a linear map. Some graphs do without the norm and the skip. A linear head gives the logits.

`gu.train` chooses the epoch by the validation NLL, which already calibrates a model somewhat. Luo et al. choose it by
the accuracy, so this file has a loop of its own.
"""

import copy
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn

import gnncal_utils as gu
from gnncal_utils.core.graph import adjacency, propagation, receptive_field
from gnncal_utils.core.networks import Noise, dropout
from gnncal_utils.core.numerics import seeded
from gnncal_utils.core.sparse import CPU, Operator, scipy_csr
from gnncal_utils.datasets.graph_file import to_arrays
from gnncal_utils.experiments.protocols import store
from gnncal_utils.training.trainer import Run


@dataclass(frozen=True)
class Recipe:
    """The settings for one graph. docs/results/backbones.md says where they depart from Luo et al.'s."""

    layers: int
    width: int
    dropout: float
    lr: float
    weight_decay: float
    epochs: int
    norm: type[nn.Module] | None = None  # with a norm comes a skip
    normalize: bool = False  # each node's features sum to 1
    score: str = "accuracy"
    check_every: int = 1  # epochs between two looks at the validation nodes


RECIPES = {
    "cora": Recipe(3, 512, 0.7, 1e-3, 5e-4, 500),
    "citeseer": Recipe(2, 512, 0.5, 1e-3, 1e-2, 500),
    "pubmed": Recipe(2, 256, 0.7, 5e-3, 5e-4, 500),
    "chameleon_filtered": Recipe(5, 512, 0.2, 5e-3, 1e-3, 200),
    "photo": Recipe(6, 256, 0.5, 1e-3, 5e-5, 300, nn.LayerNorm, normalize=True, check_every=5),
    "minesweeper": Recipe(12, 64, 0.2, 1e-2, 0, 1000, nn.BatchNorm1d, score="auc", check_every=5),
}
SHARES = {"photo": (0.6, 0.2), "minesweeper": (0.5, 0.25)}  # of training and validation nodes
THEIR_SEED = 123
DENSE = 0.1  # with a greater share of nonzero features, a dense product is the faster


def split_of(graph: Any, index: int) -> gu.Split:
    if graph.name == "chameleon_filtered":
        return gu.public_split(graph, index)
    nodes = len(graph.y)
    generator = torch.Generator().manual_seed(THEIR_SEED + index)

    def shuffled(members: Tensor) -> Tensor:
        return members[torch.randperm(len(members), generator=generator)]

    if graph.name in SHARES:
        train, val = (round(share * nodes) for share in SHARES[graph.name])
        return gu.Split(*shuffled(torch.arange(nodes)).split([train, val, nodes - train - val]), num_nodes=nodes)
    classes = [shuffled(torch.where(graph.y == label)[0]) for label in graph.y.unique()]
    train_nodes = torch.cat([members[:20] for members in classes])
    rest = shuffled(torch.cat([members[20:] for members in classes]))
    return gu.Split(train_nodes, rest[:500], rest[500:1500], num_nodes=nodes)


class Subgraph:
    """The part of a graph that the output on some nodes depends on, layer by layer."""

    def __init__(self, graph: Any, recipe: Recipe, mask: Tensor) -> None:
        everyone = recipe.norm is nn.BatchNorm1d  # its means are over all nodes
        targets = np.flatnonzero(mask | everyone)
        matrix = propagation(adjacency(graph.edge_index, len(mask)))
        blocks = receptive_field(matrix, targets, recipe.layers)
        self.matrices = [Operator(block.matrix) for block in blocks]
        self.own = [slice(None) if len(block.own) == len(block.inputs) else block.own for block in blocks]
        self.wanted = mask[targets]
        x = F.normalize(graph.x, p=1) if recipe.normalize else graph.x
        x = x[blocks[0].inputs]
        self.x = x if x.count_nonzero() > DENSE * x.numel() else Operator(scipy_csr(x))


class Linear(nn.Module):
    """A linear map that also takes sparse features. It starts as PyG's `GCNConv` does, or else as `nn.Linear`."""

    def __init__(self, inputs: int, outputs: int, *, convolution: bool) -> None:
        super().__init__()
        bound = (6 / (inputs + outputs)) ** 0.5 if convolution else inputs**-0.5
        self.weight = nn.Parameter(torch.empty(inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(outputs) if convolution else torch.empty(outputs).uniform_(-bound, bound))


class TunedGCN(nn.Module):
    def __init__(self, features: int, classes: int, recipe: Recipe) -> None:
        super().__init__()
        shapes = list(pairwise([features, *[recipe.width] * recipe.layers]))
        self.recipe = recipe
        self.convs = nn.ModuleList(Linear(*shape, convolution=True) for shape in shapes)
        if recipe.norm:
            self.skips = nn.ModuleList(Linear(*shape, convolution=False) for shape in shapes)
            self.norms = nn.ModuleList(recipe.norm(recipe.width) for _ in shapes)
        self.head = nn.Linear(recipe.width, classes)

    def forward(self, subgraph: Subgraph, noise: Noise | None = None) -> tuple[Tensor, Tensor]:
        """Logits, and the last hidden layer."""
        h: Any = subgraph.x
        for layer, (conv, matrix) in enumerate(zip(self.convs, subgraph.matrices, strict=True)):
            # Â (H W) keeps the features sparse, and (Â H) W has fewer rows to multiply.
            output = matrix @ (h @ conv.weight) if layer == 0 else (matrix @ h) @ conv.weight
            if self.recipe.norm:
                skip = self.skips[layer]
                output = self.norms[layer](output + (h @ skip.weight)[subgraph.own[layer]] + (conv.bias + skip.bias))
            else:
                output = output + conv.bias
            h = dropout(output.relu_(), self.recipe.dropout, noise)
        return self.head(h)[subgraph.wanted], h[subgraph.wanted]


def score(recipe: Recipe, scores: Tensor, labels: Tensor) -> float:
    """The accuracy, or the area under the ROC curve, from logits."""
    if recipe.score == "auc":
        return float(roc_auc_score(labels, scores[:, 1] - scores[:, 0]))
    return float((scores.argmax(1) == labels).double().mean())


def train(graph: Any, split: gu.Split, recipe: Recipe, seed: int) -> Run:
    """The model of the first epoch with the best validation score. The run's `epochs` is that epoch."""
    with seeded(seed, CPU):
        model = TunedGCN(graph.x.shape[1], int(graph.y.max()) + 1, recipe)
    noise = Noise(seed + 1000, CPU)
    adam = torch.optim.Adam(model.parameters(), recipe.lr, weight_decay=recipe.weight_decay, fused=True)
    on_train, on_val = Subgraph(graph, recipe, split.train), Subgraph(graph, recipe, split.val)
    best, best_epoch, kept = -1.0, 0, model
    for epoch in range(1, recipe.epochs + 1):
        adam.zero_grad()
        logits, _ = model.train()(on_train, noise)
        F.cross_entropy(logits, graph.y[split.train]).backward()
        adam.step()
        if epoch % recipe.check_every:
            continue
        with torch.no_grad():
            logits, _ = model.eval()(on_val)
        if (current := score(recipe, logits, graph.y[split.val])) > best:
            best, best_epoch, kept = current, epoch, copy.deepcopy(model)
    with torch.no_grad():
        logits, embedding = kept(Subgraph(graph, recipe, torch.ones_like(split.train)))
    return Run(logits.numpy(), embedding.numpy(), best_epoch)


def stored_run(graph: Any, split: gu.Split, seed: int) -> Run:
    """The run of this graph's recipe. One that is in the store under GNNCAL_CACHE is not trained again."""
    recipe = RECIPES[graph.name]
    settings = f"{store.graph_digest(to_arrays(graph, split=False))} {recipe} {seed}"
    key = store.digest([split.train, split.val], settings)[:16]
    if (run := store.load_run(key)) is None:
        run = train(graph, split, recipe, seed)
        store.keep_run(key, run)
    return run
