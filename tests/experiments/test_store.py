import pytest
import torch

import gnncal_utils as gu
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
