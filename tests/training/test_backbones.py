"""A user's `torch.nn.Module` as a backbone, and the two that are shipped that way."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.nn import GCN, GCNConv, GraphSAGE, Sequential

import gnncal_utils as gu
from gnncal_utils.training import backbones
from gnncal_utils.training.trainer import ModuleTrainer


class Net(nn.Module):
    def __init__(self, features, classes, after=lambda x: x, before=lambda x: x):
        super().__init__()
        self.layer = nn.Linear(features, classes)
        self.after, self.before = after, before

    def forward(self, x, edge_index):
        return self.after(self.layer(self.before(x)))


def train(graph, build, seed=0, **options):
    gu.register_backbone("mine", build)
    config = gu.TrainConfig("mine", **{"hidden": 8, "max_epochs": 3} | options)
    return gu.train(graph, gu.public_split(graph), config, seed=seed, device="cpu")


@pytest.mark.filterwarnings("ignore:The model gives other scores")
def test_a_seed_repeats_and_leaves_every_global_generator_alone(graph):
    def noisy(x):
        return F.dropout(x, 0.1) * (1 + random.random() + np.random.rand())

    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    results = []
    for seed in (0, 0, 1):
        noisy(torch.ones(5))
        before = states()
        results.append(train(graph, lambda f, k, _: Net(f, k, before=noisy), seed).logits)
        assert states() == before
    assert torch.equal(results[0], results[1])
    assert not torch.equal(results[0], results[2])


def test_the_best_epoch_comes_back_with_its_running_means(graph, monkeypatch):
    def build(features, classes, config):
        return GCN(-1, config.hidden, 2, classes, norm="batch_norm")

    after_one = train(graph, build, max_epochs=1)
    losses = iter([1.0, 2.0, 3.0])
    monkeypatch.setattr(ModuleTrainer, "monitor", lambda *_: torch.tensor(next(losses)))
    best_of_three = train(graph, build)
    assert torch.equal(best_of_three.logits, after_one.logits)
    assert best_of_three.embedding.shape == (graph.num_nodes, 8)


def test_frozen_weights_stay_and_test_labels_are_not_read(graph):
    encoder = nn.Linear(graph.num_features, 6).requires_grad_(False)
    weight = encoder.weight.clone()
    split = gu.public_split(graph)
    first = train(graph, lambda f, k, _: Net(6, k, before=encoder))
    scrambled = graph.clone()
    scrambled.y[split.test] = (graph.y[split.test] + 1) % 4
    second = gu.train(scrambled, split, gu.TrainConfig("mine", max_epochs=3), device="cpu")
    assert torch.equal(first.logits, second.logits)
    assert torch.equal(encoder.weight, weight)


def test_two_of_pygs_sequential_models_with_one_seed_stay_apart(graph):
    def build(features, classes, last):
        return Sequential("x, edge_index", [(GCNConv(features, classes), "x, edge_index -> x"), *last])

    train(graph, lambda f, k, _: build(f, k, []))
    longer = train(graph, lambda f, k, _: build(f, k, [nn.LogSoftmax(1)]))
    torch.testing.assert_close(longer.logits.exp().sum(1), torch.ones(graph.num_nodes))


ONE = Net(120, 4)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda f, k, _: Net(f, k, lambda z: z.softmax(1)), "leave out the softmax"),
        (lambda f, k, _: Net(f, k, lambda z: (z, z)), "got a tuple"),
        (lambda f, k, _: Net(f, 16), r"got shape \(900, 16\)"),
        (lambda f, k, _: Net(f, k, before=lambda x: x.mul_(2)), "in place"),
        (lambda f, k, _: Net(f, k).requires_grad_(False), "no weight"),
        (lambda f, k, _: ONE, "same weights"),
        (lambda f, k, _: Net, "torch.nn.Module"),
        (lambda f, k: Net(f, k), "features, classes, config"),
        (ONE, "makes a new model"),
    ],
)
def test_a_model_that_would_train_wrongly_is_refused(graph, build, message):
    with pytest.raises(gu.InputError, match=message):
        train(graph, build)


def test_names_and_options_are_checked():
    for name in ("gcn", "GAT", "sage", "a/b", "", None):
        with pytest.raises(gu.InputError, match="name"):
            gu.register_backbone(name, lambda f, k, _: Net(f, k))
    with pytest.raises(gu.InputError, match="modern_gcn; got 'mine'"):
        gu.TrainConfig("mine")
    for option in ({"init": "scar"}, {"output_lr": 0.1}, {"centroid_mix": (0.1, 0.1)}, {"output_heads": 2}):
        with pytest.raises(gu.InputError, match=next(iter(option))):
            gu.TrainConfig("sage", **option)


CELL = """
import torch
from torch_geometric.nn import SAGEConv
SETTINGS = {"scale": 2}
def activation(x):
    return x.relu()  # a comment
class Conv(SAGEConv):
    def message(self, x_j):
        return x_j + 0
class Net(torch.nn.Module):
    def __init__(self, features, classes):
        super().__init__()
        self.first, self.last = Conv(-1, 8), torch.nn.Linear(8, classes)
        self.rate = 0.5
    def forward(self, x, edge_index):
        x = activation(self.first(x, edge_index)) * SETTINGS["scale"]
        return self.last(torch.nn.functional.dropout(x, self.rate, self.training))
"""
EDITS = [
    ('": 2', '": 3'),
    ("relu", "tanh"),
    ("+ 0", "+ 1"),
    ("0.5", "0.1"),
    ("-1, 8", "-1, 8, 'max'"),
    (") * ", ") / "),
]


def test_the_store_serves_no_run_of_an_edited_model(graph, monkeypatch):
    notebook, trainings, fit = {"__name__": __name__}, [], ModuleTrainer.fit
    monkeypatch.setattr(ModuleTrainer, "fit", lambda *args: (trainings.append(1), fit(*args))[1])
    gu.register_backbone("mine", lambda features, classes, _: notebook["Net"](features, classes))

    def stored(cell):
        exec(cell, notebook)
        config = gu.TrainConfig("mine", max_epochs=1)
        return gu.experiments.stored_train(graph, gu.public_split(graph), config, device="cpu").logits

    first = stored(CELL)
    assert torch.equal(stored("\n" + CELL.replace("a comment", "another")), first)
    assert len(trainings) == 1
    for old, new in EDITS:
        assert not torch.equal(stored(CELL.replace(old, new)), first), new


def test_the_shipped_models_equal_plain_pyg(graph):
    x, edges = graph.x, graph.edge_index
    config = gu.TrainConfig("sage", hidden=8, layers=3)
    sage = backbones.build_model(config, x.shape[1], 4).eval()
    twin = GraphSAGE(x.shape[1], 8, 3, 4)
    twin.load_state_dict(sage.state_dict())
    torch.testing.assert_close(sage(x, edges), twin(x, edges))

    modern = backbones.build_model(replace(config, backbone="modern_gcn"), x.shape[1], 4).eval()
    hidden = modern.first(x)
    for conv, skip, norm in zip(modern.convs, modern.skips, modern.norms, strict=True):
        plain = GCNConv(8, 8)
        plain.load_state_dict(conv.state_dict())
        hidden = norm(plain(hidden, edges) + skip(hidden)).relu()
    torch.testing.assert_close(modern(x, edges), modern.last(hidden), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["sage", "modern_gcn"])
def test_the_shipped_models_learn_and_heed_their_options(graph, name):
    def run(**options):
        return gu.train(
            graph,
            gu.public_split(graph),
            gu.TrainConfig(name, **{"hidden": 16, "max_epochs": 2} | options),
            device="cpu",
        )

    learned = run(hidden=64, max_epochs=25)
    assert gu.accuracy(*learned.scored()) > 0.5
    assert learned.embedding.shape[1] == 64
    usual = run().logits
    options = {"hidden": 8, "layers": 5, "dropout": 0.1, "input_dropout": 0.5, "normalize": False, "smoothing": 0.3}
    for option, value in (options | {"lr": 0.1, "weight_decay": 0.1}).items():
        assert not torch.equal(run(**{option: value}).logits, usual), option
