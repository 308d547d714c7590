import numpy as np
import pytest
import torch

import gnncal_utils as gu
from gnncal_utils.experiments.protocols import store
from gnncal_utils.training import trainer

CONFIG = gu.TrainConfig(max_epochs=3)


@pytest.fixture
def trainings(monkeypatch):
    calls, fit = [], trainer.Trainer.fit
    monkeypatch.setattr(trainer.Trainer, "fit", lambda self: (calls.append(1), fit(self))[1])
    return calls


def test_a_run_is_trained_once_for_all_that_determines_it(graph, trainings, monkeypatch):
    split, stored = gu.public_split(graph), gu.experiments.stored_train
    first, renamed = stored(graph, split, CONFIG), graph.clone()
    renamed.name = "another name"
    assert torch.equal(stored(renamed, split, CONFIG).embedding, first.embedding)
    assert len(trainings) == 1
    for part in ("x", "y", "edge_index"):
        other = graph.clone()
        other[part].view(-1)[0] = 2 if other[part].view(-1)[0] != 2 else 3
        stored(other, split, CONFIG)
    stored(graph, gu.public_split(graph, 1), CONFIG)
    stored(graph, split, gu.TrainConfig(max_epochs=4))
    stored(graph, split, CONFIG, seed=1)
    monkeypatch.setattr(trainer, "TRAINER_VERSION", -1)
    stored(graph, split, CONFIG)
    assert len(trainings) == 8


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: data[:5000] + b"flipped" + data[5007:]])
def test_a_damaged_run_is_trained_again(graph, trainings, tmp_path, damage):
    first = gu.experiments.stored_train(graph, gu.public_split(graph), CONFIG, device="cpu")
    (path,) = (tmp_path / "cache/runs").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert torch.equal(
        gu.experiments.stored_train(graph, gu.public_split(graph), CONFIG, device="cpu").logits, first.logits
    )
    assert len(trainings) == 2


def test_the_runs_that_the_store_lacks_share_a_stack(graph, trainings):
    split, narrow = gu.public_split(graph), gu.TrainConfig(hidden=16, max_epochs=3)
    alone = gu.experiments.stored_train(graph, split, narrow, seed=1, device="cpu")
    runs = [(split, narrow, seed) for seed in (2, 1, 0, 2)]
    first = gu.experiments.stored_train_many(graph, iter(runs), "cpu")
    again = gu.experiments.stored_train_many(graph, runs, "cpu", stack=1)
    assert len(trainings) == 2
    assert torch.equal(first[1].logits, alone.logits)
    for ours, stored, plain in zip(first, again, gu.train_many(graph, runs, "cpu", stack=1), strict=True):
        assert torch.equal(ours.logits, stored.logits)
        torch.testing.assert_close(ours.logits, plain.logits)


def test_a_bad_request_is_refused_before_any_training(graph, trainings):
    good = gu.public_split(graph), CONFIG, 0
    with pytest.raises(gu.InputError, match="split, config, seed"):
        gu.experiments.stored_train_many(graph, [good, good[:2]])
    assert not trainings


def test_a_stored_run_is_never_replaced():
    first, second = (trainer.Run(np.full((2, 2), value), np.zeros((2, 2)), 1) for value in (1.0, 2.0))
    store.keep_run("key", first)
    assert store.keep_run("key", second).logits.max() == store.load_run("key").logits.max() == 1
