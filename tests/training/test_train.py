import dataclasses
import random

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import gnncal_utils as gu
from gnncal_utils.core.graph import propagation, training_role
from gnncal_utils.core.networks import Noise, minimise
from gnncal_utils.core.sparse import CPU
from gnncal_utils.training.inputs import TrainingGraph
from gnncal_utils.training.objective import Objective
from gnncal_utils.training.trainer import Trainer


def run(graph, seed=0, device="cpu", **settings):
    config = gu.TrainConfig(**{"hidden": 16, "max_epochs": 20} | settings)
    return gu.train(graph, gu.public_split(graph), config, seed=seed, device=device)


@pytest.mark.parametrize("backbone", ["gcn", "gat"])
def test_a_seed_repeats_and_leaves_the_global_state(graph, backbone):
    states = torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate()
    first = run(graph, backbone=backbone)
    with torch.no_grad():
        assert torch.equal(first.logits, run(graph, backbone=backbone).logits)
    assert not torch.equal(first.logits, run(graph, 1, backbone=backbone).logits)
    assert torch.equal(states[0], torch.get_rng_state())
    assert np.array_equal(states[1], np.random.get_state()[1])
    assert states[2] == random.getstate()


def test_test_labels_play_no_part(graph):
    split, other, config = gu.public_split(graph), graph.clone(), gu.TrainConfig(stop="hsu", max_epochs=20)
    other.y[split.test] = other.y[split.test].flip(0)
    assert torch.equal(
        gu.train(graph, split, config, device="cpu").logits, gu.train(other, split, config, device="cpu").logits
    )


def test_the_embedding_is_the_last_hidden_layer_or_the_logits(graph):
    assert run(graph, layers=3).embedding.shape == (900, 16)
    single = run(graph, layers=1)
    assert torch.equal(single.embedding, single.logits)


CHANGES = {
    "backbone": "gat",
    "hidden": 8,
    "layers": 3,
    "dropout": 0.1,
    "lr": 0.1,
    "weight_decay": 0.1,
    "normalize": True,
}
CHANGES |= {"stop": "hsu", "max_epochs": 3, "patience": 1, "heads": 2, "input_dropout": 0.2, "init": "scar"}
CHANGES |= {
    "output_lr": 0.1,
    "output_weight_decay": 0.1,
    "centroid_mix": (0.1, 0.2),
    "smoothing": -0.3,
    "smoothing_boost": 0.5,
    "output_heads": 2,
}


@pytest.mark.parametrize("name", [option.name for option in dataclasses.fields(gu.TrainConfig)])
def test_every_setting_changes_the_result(graph, name):
    usual = {
        "normalize": False,
        "lr": 0.2,
        "max_epochs": 60,
        "dropout": 0.7,
        "backbone": "gat" if name.endswith("heads") else "gcn",
    }
    usual |= {"lr": 0.01, "max_epochs": 150, "weight_decay": 0.01} if name == "stop" else {}
    pairs = ((run(graph, seed, **usual), run(graph, seed, **usual | {name: CHANGES[name]})) for seed in range(5))
    assert any(not torch.equal(first.logits, second.logits) for first, second in pairs)


@pytest.mark.parametrize(
    ("criteria", "patience", "kept", "ran"),
    [
        ([[1], [2], [3]], 5, 1, 3),
        ([[3], [1], [2], [2], [0]], 2, 2, 4),
        ([[3, 1], [2, 2], [1, 2], [4, 4], [4, 4], [0, 0]], 2, 1, 5),  # Hsu: NLL renews patience, but accuracy peaked
        ([[3, 1], [2, 2], [1, 1]], 2, 3, 3),
        ([[2], [np.nan], [1]], 5, 1, 2),
    ],
)
def test_the_loop_restores_the_best_epoch(criteria, patience, kept, ran):
    weight, script = torch.zeros(1), iter(criteria)
    groups = [{"params": [weight], "lr": 1}]  # Adam then adds 1 each epoch
    epochs = minimise(
        groups, lambda _: -weight.sum(), lambda: torch.tensor(next(script)), max_epochs=len(criteria), patience=patience
    )
    assert (round(weight.item()), epochs) == (kept, ran)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.95])
def test_dropout_has_its_rate_and_keeps_the_mean(rate):
    mask = Noise(0, torch.device("cpu")).mask(torch.empty(1001, 999), rate)
    assert (mask == 0).float().mean() == pytest.approx(rate, abs=0.002)
    assert mask.mean() == pytest.approx(1, abs=0.02)


def test_scar_mixes_the_last_layers_input_with_its_class_column(graph):
    split = gu.public_split(graph)
    inputs, config = TrainingGraph(graph), gu.TrainConfig(max_epochs=10, centroid_mix=(0.1, 0.3))
    ((weights, _),) = Trainer(inputs, [inputs.task((split, config, 0))], CPU).fit()
    weight, bias = weights["weight1"][0], weights["bias1"][0]
    result = gu.train(graph, split, config, device="cpu")
    share = torch.tensor([0, 0.1, 0.3])[training_role(inputs.adjacency, split.train), None]
    inputs = torch.from_numpy(propagation(inputs.adjacency) @ result.embedding.numpy())
    mixed = (1 - share) * inputs + share * weight.T[(inputs @ weight + bias).argmax(1)]
    torch.testing.assert_close(result.logits, mixed @ weight + bias)
    assert not torch.equal(
        run(graph, backbone="gat").logits, run(graph, backbone="gat", centroid_mix=(0.1, 0.3)).logits
    )


def test_au_ls_is_cross_entropy_with_a_smoothed_target(graph):
    config = gu.TrainConfig(smoothing=-0.5, smoothing_boost=0.9)
    split = TrainingGraph(graph).task((gu.public_split(graph), config, 0)).supervision
    logits = torch.randn(len(split.train_nodes), 4, generator=torch.Generator().manual_seed(0))
    smoothing = -0.5 + 0.9 / 3
    target = (1 - smoothing) * torch.nn.functional.one_hot(split.train_labels) + smoothing / 4
    loss = Objective([split], 4, config, CPU).loss(logits[None], 2)
    torch.testing.assert_close(loss, -(target * logits.log_softmax(1)).sum(1).mean())


@pytest.mark.parametrize(
    "settings",
    [
        {"layers": 5},
        {"dropout": 1},
        {"lr": "0.01"},
        {"normalize": "false"},
        {"stop": "acc"},
        {"backbone": "gat", "hidden": 12},
        {"backbone": "gat", "output_heads": 0},
        {"output_heads": 8},
        {"backbone": "gat", "centroid_mix": (0.1, 0.1), "output_heads": 8},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(gu.InputError, match=list(settings)[-1]):
        gu.TrainConfig(**settings)


@pytest.mark.parametrize("device", ["cuda:99", "abacus"])
def test_an_absent_device_is_a_clear_error(graph, pred, device):
    for call in (
        lambda: run(graph, device=device),
        lambda: gu.make_calibrator("gats", device=device),
        lambda: gu.lce(pred.probs, pred.labels, pred.embedding, device=device),
    ):
        with pytest.raises(gu.InputError, match="device"):
            call()


class Synchronisations(TorchDispatchMode):
    """Counts the operations that make a GPU wait: reading a value, or a result whose shape depends on the data."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        indexing = function is torch.ops.aten.index.Tensor
        dynamic = (
            any(i.dtype == torch.bool for i in args[1] if i is not None)
            if indexing
            else torch.Tag.dynamic_output_shape in function.tags
        )
        self.count += dynamic or torch.Tag.data_dependent_output in function.tags
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("name", ["vs", "dirichlet", "oi", "cagcn", "gats", "gets", "wats", "simi_mailbox"])
def test_a_calibrators_epoch_waits_for_the_device_only_to_read_its_criteria(pred, name, monkeypatch):
    counts, read = [], torch.Tensor.tolist
    monkeypatch.setattr(torch.Tensor, "tolist", lambda tensor: (tensor.sum().item(), read(tensor))[1])
    for epochs in (1, 2, 7):  # the first fit may also prepare what `pred` then keeps
        with Synchronisations() as seen:
            gu.make_calibrator(name, max_epochs=epochs).fit(pred)
        counts.append(seen.count)
    assert counts[2] - counts[1] == 5
