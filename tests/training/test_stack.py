"""A run in a stack is the run that it would be alone."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import gnncal_utils as gu
from gnncal_utils.core.networks import minimise
from gnncal_utils.datasets.graphs import synthetic_graph
from gnncal_utils.training.fitting import EarlyStopping
from gnncal_utils.training.trainer import Trainer, stacks, trained_many
from tests.pretend_cuda import PretendCuda

SMALL = gu.TrainConfig(hidden=16, max_epochs=20)


@pytest.fixture(scope="module")
def small():
    return synthetic_graph(300, 700, 60, 3)


def splits(graph, count):
    """Of unequal sizes, so that runs need padding."""
    order = [torch.randperm(graph.num_nodes, generator=torch.Generator().manual_seed(n)) for n in range(count)]
    return [gu.Split(rank < 20 + 7 * n, rank > 200 + 4 * n, rank == 150) for n, rank in enumerate(order)]


def results(graph, runs, stack, device="cpu"):
    found = dict(trained_many(graph, runs, device, stack))
    return [found[number] for number in range(len(runs))]


def assert_same(stacked, alone):
    for ours, expected in zip(stacked, alone, strict=True):
        assert ours.epochs == expected.epochs
        np.testing.assert_allclose(ours.logits, expected.logits, atol=1e-4)
        np.testing.assert_allclose(ours.embedding, expected.embedding, atol=1e-4)


@pytest.mark.parametrize("one_split", [True, False])
@pytest.mark.parametrize(
    ("dense", "settings"),
    [
        (False, {}),
        (False, {"layers": 1, "smoothing": -0.3, "smoothing_boost": 0.5}),
        (False, {"layers": 3, "input_dropout": 0.3, "stop": "hsu"}),
        (True, {}),
        (False, {"backbone": "gat"}),
        (True, {"backbone": "gat", "heads": 2, "output_heads": 3}),
    ],
)
def test_a_run_does_not_depend_on_what_is_stacked_beside_it(dense, settings, one_split):
    graph = synthetic_graph(300, 700, 60, 3, dense=dense)
    changes = [{}, {"dropout": 0.1, "lr": 0.02}, {"weight_decay": 0.01, "init": "scar", "output_lr": 0.03}]
    chosen = splits(graph, 1) * 3 if one_split else splits(graph, 3)
    runs = [(chosen[seed], replace(SMALL, **settings, **changes[seed]), seed) for seed in range(3)]
    assert len(stacks(graph, runs, "cpu")) == 1
    assert_same(results(graph, runs, 3), results(graph, runs, 1))


@pytest.mark.parametrize("backbone", ["gcn", "gat"])
def test_each_run_stops_by_itself_and_the_rest_go_on_as_before(small, backbone):
    config = replace(SMALL, backbone=backbone, patience=2, max_epochs=30, normalize=False)
    rates = (0.003, 0.01, 0.03, 0.1)
    runs = [(gu.kfold_split(small, number // 2), replace(config, lr=lr), 0) for number, lr in enumerate(rates)]
    alone = results(small, runs, 1)
    assert len({run.epochs for run in alone}) > 2
    for ours, expected in zip(results(small, runs, 4), alone, strict=True):
        assert ours.epochs == expected.epochs
        np.testing.assert_allclose(ours.logits, expected.logits, atol=2e-3)


def test_a_stack_stops_each_run_as_the_single_loop_does():
    scripts = torch.randint(4, (12, 2, 200), generator=torch.Generator().manual_seed(0)).float()
    scripts[5, 0, :40] = torch.nan
    stopping = EarlyStopping({"weight0": torch.zeros(200, 1, 1)}, patience=3)
    for epoch, criteria in enumerate(scripts):
        stopping.update(epoch, criteria, {"weight0": torch.full((200, 1, 1), epoch + 1.0)})
    for run, (weights, epochs) in enumerate(stopping.results(range(200))):
        weight = torch.zeros(1)  # Adam adds 1 to it each epoch
        groups, script = [{"params": [weight], "lr": 1}], iter(scripts[:, :, run])
        expected = minimise(groups, lambda _, w=weight: -w.sum(), script.__next__, max_epochs=12, patience=3)
        assert (weights["weight0"].item(), epochs) == (round(weight.item()), expected)


@pytest.mark.parametrize("backbone", ["gcn", "gat"])
def test_a_refused_or_diverged_run_spoils_no_other(small, backbone):
    first, second = splits(small, 2)
    config = replace(SMALL, backbone=backbone, max_epochs=5)
    empty = gu.Split(first.train, torch.zeros_like(first.val), first.test)
    runs = [(first, config, 0), (second, replace(config, lr=1e30), 1), (empty, config, 2), (first, config, -1)]
    good, *bad = results(small, runs, None)
    assert_same([good], results(small, runs[:1], 1))
    assert all(isinstance(error, gu.InputError) for error in bad)
    with pytest.raises(gu.InputError, match=r"runs\[2\]"):
        gu.train_many(small, runs, "cpu")


def test_results_come_in_the_order_asked_for(small):
    (split,) = splits(small, 1)
    configs = [replace(SMALL, max_epochs=2, **change) for change in ({}, {"hidden": 8}, {"dropout": 0}, {"lr": 0.001})]
    runs = [(split, config, seed) for seed, config in enumerate(configs)]
    assert stacks(small, runs, "cpu") == [[3, 0], [1], [2]]
    for pred, (_, config, seed) in zip(gu.train_many(small, iter(runs), "cpu"), runs, strict=True):
        torch.testing.assert_close(pred.logits, gu.train(small, split, config, seed=seed, device="cpu").logits)
    assert gu.train_many(small, []) == []


@pytest.mark.parametrize(("runs", "stack", "name"), [([0], None, "runs"), ([], 0, "stack"), ([], 2.5, "stack")])
def test_bad_arguments_are_named(small, runs, stack, name):
    with pytest.raises(gu.InputError, match=name):
        gu.train_many(small, runs, stack=stack)


def test_a_stack_suits_its_device(small):
    def largest(device, **settings):
        runs = [(splits(small, 1)[0], gu.TrainConfig(**settings), seed) for seed in range(32)]
        return max(map(len, stacks(small, runs, device)))

    assert [largest("cpu", hidden=width) for width in (16, 32, 64)] == [16, 8, 1]
    with PretendCuda():
        assert (largest("cuda"), largest("cuda", backbone="sage")) == (32, 1)
    with PretendCuda(memory=8 * 2**20):
        assert 1 < largest("cuda") < 8


def test_a_cpu_keeps_the_seeds_of_a_split_to_themselves(small):
    first, second, third = splits(small, 3)
    runs = [(split, SMALL, seed) for seed, split in enumerate([first, second, first, third, first, third])]
    assert stacks(small, runs, "cpu") == [[0, 2, 4], [1, 3, 5]]
    with PretendCuda():
        assert stacks(small, runs, "cuda") == [[0, 2, 4, 1, 3, 5]]


@pytest.mark.parametrize("backbone", ["gcn", "gat"])
def test_a_planned_stack_fits_into_the_gpu(small, backbone):
    runs = [(split, gu.TrainConfig(backbone, max_epochs=2), 0) for split in splits(small, 8)]
    with PretendCuda(claimed=10 * 2**20) as gpu:
        assert 1 < len(stacks(small, runs, "cuda")) < len(runs)
        gu.train_many(small, runs, "cuda")
    assert gpu.claimed / 8 < gpu.peak < gpu.claimed


def test_running_out_of_memory_halves_the_stack_and_loses_no_run(small, monkeypatch):
    runs = [(split, replace(SMALL, max_epochs=3), seed) for seed, split in enumerate(splits(small, 7))]
    alone, sizes, fit, room = results(small, runs, 1), [], Trainer.fit, 2

    def fit_in_little_memory(self):
        sizes.append(len(self.seeds))
        fitted = fit(self)  # so the failed attempt has used random numbers
        if len(self.seeds) > room:
            raise torch.OutOfMemoryError
        return fitted

    monkeypatch.setattr(Trainer, "fit", fit_in_little_memory)
    assert_same(results(small, runs, 7), alone)
    assert sizes == [7, 3, 1, 2, 4, 2, 2]
    room = 0
    with pytest.raises(torch.OutOfMemoryError):
        gu.train_many(small, runs, "cpu")


def test_a_failed_stack_gives_its_memory_back(small):
    runs = [(splits(small, 1)[0], gu.TrainConfig(max_epochs=2), seed) for seed in range(4)]
    with PretendCuda() as gpu:
        gu.train_many(small, runs[:1], "cuda")
    with PretendCuda(memory=gpu.peak * 1.1, claimed=2**30):
        assert len(gu.train_many(small, runs, "cuda")) == 4


def epoch_costs(graph, runs, epochs):
    """The operators, reads and copies of so many more epochs on a GPU."""
    counts = []
    for most in (1, 1 + epochs):
        with PretendCuda() as gpu:
            results(graph, [(split, replace(config, max_epochs=most), 0) for split, config in runs], None, "cuda")
        counts.append(np.array([gpu.operators, gpu.reads, gpu.copies]))
    return counts[1] - counts[0]


@pytest.mark.parametrize(("backbone", "unstacked"), [("gcn", 45), ("gat", 173)])  # the counts before there were stacks
def test_a_run_among_15_takes_a_fifth_of_the_operators(small, backbone, unstacked):
    config = gu.TrainConfig(backbone, hidden=16, stop="hsu")
    operators, _, _ = epoch_costs(small, [(split, config) for split in splits(small, 15)], 1)
    assert 0 < operators / 15 <= unstacked / 5


def test_a_gpu_is_read_every_25_epochs_and_nothing_is_copied_to_it(small):
    assert epoch_costs(small, [(splits(small, 1)[0], SMALL)] * 2, 25)[1:].tolist() == [1, 0]
    assert epoch_costs(small, [(splits(small, 1)[0], replace(SMALL, backbone="gat"))] * 2, 1)[1:].tolist() == [0, 0]
    assert epoch_costs(small, [(splits(small, 1)[0], gu.TrainConfig("sage", hidden=4))], 1)[2] == 0


def test_reading_late_changes_no_result(small):
    config = replace(SMALL, dropout=0, patience=3, max_epochs=27)  # without dropout, both devices draw alike
    runs = [(gu.kfold_split(small), replace(config, lr=lr), 0) for lr in (0.001, 0.5, 1)]
    with PretendCuda():
        on_gpu = results(small, runs, None, "cuda")
    assert [run.epochs < 25 for run in on_gpu] == [False, True, True]
    for ours, expected in zip(on_gpu, results(small, runs, 1), strict=True):
        assert ours.epochs == expected.epochs
        np.testing.assert_allclose(ours.logits, expected.logits, atol=2e-3)
