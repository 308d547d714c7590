"""The tuned GCNs of reproduction/ are those of PyG's layers, and see no test label."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv
from torch_geometric.utils import to_undirected

import gnncal_utils as gu
from reproduction.backbone_training import Recipe, Subgraph, TunedGCN, train

NODES = 200
SMALL = Recipe(layers=2, width=8, dropout=0.5, lr=0.01, weight_decay=0, epochs=6)


def small_graph(density):
    generator = torch.Generator().manual_seed(0)
    x = (torch.rand(NODES, 30, generator=generator) < density).float()
    edges = to_undirected(torch.randint(NODES, (2, 150), generator=generator))
    return Data(x=x, edge_index=edges, y=torch.randint(3, (NODES,), generator=generator))


def by_pyg(model, graph):
    h = graph.x
    for layer, ours in enumerate(model.convs):
        conv = GCNConv(*ours.weight.shape)
        conv.load_state_dict({"lin.weight": ours.weight.T, "bias": ours.bias})
        output = conv(h, graph.edge_index)
        if model.recipe.norm:
            output = model.norms[layer](output + h @ model.skips[layer].weight + model.skips[layer].bias)
        h = output.relu()
    return model.head(h)


@pytest.mark.parametrize(("norm", "density"), [(None, 0.05), (nn.LayerNorm, 0.5), (nn.BatchNorm1d, 0.05)])
def test_a_few_nodes_get_what_pyg_gives_them_on_the_whole_graph(norm, density):
    graph, recipe = small_graph(density), replace(SMALL, norm=norm)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = TunedGCN(30, 3, recipe)
        for conv in model.convs:
            nn.init.normal_(conv.bias)
    few = torch.arange(NODES) % 10 == 3
    logits, _ = model(Subgraph(graph, recipe, few))
    torch.testing.assert_close(logits, by_pyg(model, graph)[few], atol=1e-4, rtol=1e-4)


def test_training_reads_the_training_labels_and_no_test_label():
    split = gu.Split(*torch.arange(NODES).split([50, 50, 100]), num_nodes=NODES)

    def logits_after_changing(mask):
        graph = small_graph(0.5)
        graph.y = (graph.y + mask) % 3
        return train(graph, split, SMALL, seed=0).logits

    usual = logits_after_changing(torch.zeros_like(split.test))
    assert np.array_equal(usual, logits_after_changing(split.test))
    assert not np.allclose(usual, logits_after_changing(split.train))
