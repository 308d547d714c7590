"""Our backbones compute the same function as PyG's layers."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch_geometric.nn import GATConv, GCNConv

import gnncal_utils as gu
from gnncal_utils.core.networks import Noise
from gnncal_utils.datasets.graphs import synthetic_graph
from gnncal_utils.datasets.splits import public_split
from gnncal_utils.training.config import TrainConfig
from gnncal_utils.training.inputs import TrainingGraph
from gnncal_utils.training.trainer import Trainer


def stack_of_one(graph, config):
    inputs = TrainingGraph(graph)
    return Trainer(inputs, [inputs.task((public_split(graph), config, 0))], torch.device("cpu"))


def pyg_twin(config, weights):
    """PyG's layers with these weights, and each of our weights' twin."""
    convs, twins = [], {}
    for layer in range(config.layers):
        inputs, outputs = weights[f"weight{layer}"][0].shape
        if config.backbone == "gcn":
            conv = GCNConv(inputs, outputs)
        else:
            heads = len(weights[f"source{layer}"][0])
            conv = GATConv(inputs, outputs // heads, heads, concat=layer < config.layers - 1)
            twins |= {f"source{layer}": conv.att_src, f"target{layer}": conv.att_dst}
        twins |= {f"weight{layer}": conv.lin.weight, f"bias{layer}": conv.bias}
        convs.append(conv)
    for name, twin in twins.items():
        ours = weights[name][0].detach()
        twin.data = (ours.T if name.startswith("weight") else ours.view_as(twin)).clone()
    return convs, twins


def pyg_forward(convs, graph):
    hidden = output = convs[0](graph.x / graph.x.abs().sum(1, keepdim=True).clamp(min=1), graph.edge_index)
    for conv in convs[1:]:
        hidden = F.relu(output) if isinstance(conv, GCNConv) else F.elu(output)
        output = conv(hidden, graph.edge_index)
    return output, hidden


MODELS = pytest.mark.parametrize(("backbone", "output_heads"), [("gcn", 1), ("gat", 1), ("gat", 3)])


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("layers", [1, 2, 3, 4])
@MODELS
def test_logits_and_gradients_equal_pyg(backbone, output_heads, layers, dense):
    graph = synthetic_graph(3000, 4000, 60, 4, dense=dense)  # has isolated nodes, and rows enough for tiles
    split = public_split(graph)
    config = TrainConfig(backbone, hidden=16, layers=layers, dropout=0, output_heads=output_heads)
    trainer = stack_of_one(graph, config)
    weights = trainer.first_weights()
    for weight in weights.values():
        weight.add_(trainer.noises[0].normal(*weight.shape) / 2).requires_grad_()
    convs, twins = pyg_twin(config, weights)
    logits, hidden = pyg_forward(convs, graph)
    whole_graph = trainer.graph.subgraph(np.arange(graph.num_nodes), config)
    ours = trainer.network([whole_graph], config, trainer.device)(weights)
    torch.testing.assert_close(ours, (logits[None], hidden[None]), atol=1e-4, rtol=1e-4)

    on_train, on_val, objective = trainer.assemble([0])
    with torch.no_grad():
        nll = objective.criteria(on_val(weights)[0])[0, 0]
        torch.testing.assert_close(nll, F.cross_entropy(logits[split.val], graph.y[split.val]))
    (objective.loss(on_train(weights)[0], 1) + ours[0].square().mean()).backward()
    (F.cross_entropy(logits[split.train], graph.y[split.train]) + logits.square().mean()).backward()
    for name, twin in twins.items():
        expected = twin.grad.T[None] if name.startswith("weight") else twin.grad.view_as(weights[name])
        torch.testing.assert_close(weights[name].grad, expected, atol=1e-4, rtol=1e-3)


@MODELS
def test_a_whole_training_follows_pyg(backbone, output_heads):
    graph = synthetic_graph(400, 900, 60, 3)
    split = public_split(graph)
    config = TrainConfig(backbone, hidden=16, dropout=0, max_epochs=12, output_heads=output_heads)
    convs, twins = pyg_twin(config, stack_of_one(graph, config).first_weights())
    optimiser = torch.optim.Adam(twins.values(), lr=0.01, weight_decay=5e-4)
    history = []
    for _ in range(12):
        optimiser.zero_grad()
        F.cross_entropy(pyg_forward(convs, graph)[0][split.train], graph.y[split.train]).backward()
        optimiser.step()
        history.append(pyg_forward(convs, graph)[0].detach())
    best = min(history, key=lambda logits: F.cross_entropy(logits[split.val], graph.y[split.val]))
    torch.testing.assert_close(gu.train(graph, split, config, device="cpu").logits, best, atol=1e-3, rtol=1e-3)


@MODELS
def test_gradients_under_dropout_match_finite_differences(backbone, output_heads):
    graph = synthetic_graph(200, 600, 60, 3)
    config = TrainConfig(backbone, hidden=16, input_dropout=0.3, normalize=False, output_heads=output_heads)
    trainer = stack_of_one(graph, config)
    weights = trainer.first_weights()

    def loss():
        trainer.noises = [Noise(1, trainer.device)]
        on_train, _, objective = trainer.assemble([0])
        return objective.loss(on_train(weights)[0], 0)

    for weight in weights.values():
        weight.add_(0.01).requires_grad_()
    loss().backward()
    with torch.no_grad():
        for weight in weights.values():
            step = 1e-2 * weight.grad / weight.grad.norm()
            above = (weight.add_(step), loss())[1]
            below = (weight.sub_(2 * step), loss())[1]
            weight.add_(step)
            assert (above - below) / 2e-2 == pytest.approx(weight.grad.norm().item(), rel=0.05, abs=1e-4)
