"""Files that each format version wrote still open, whole. They hold a small generated graph."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import gnncal_utils as gu
from gnncal_utils.core.notes import caught_notes, codes_of
from gnncal_utils.core.storage import FORMAT_VERSION
from gnncal_utils.training import trainer

pytestmark = pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))


@pytest.fixture
def stored(version):
    return Path(__file__).parent / "stored" / f"v{version}"


def test_predictions_and_calibrators(stored, version):
    pred, graph = gu.load_predictions(stored / "predictions.npz"), gu.load_graph(stored / "graph.npz")
    assert (pred.node_ids[7], pred.class_names, pred.split.val.sum()) == ("007", ["a", "b", "c"], 70)
    assert all(map(torch.equal, (pred.features, pred.edge_index, pred.labels), (graph.x, graph.edge_index, graph.y)))
    expected = np.load(stored / "expected.npz")
    assert len(expected) >= 17
    for name, probs in expected.items():
        with caught_notes() as warned:
            result = gu.load_calibrator(stored / "calibrators" / f"{name}.npz").transform(pred)
        assert version == 1 or "statistics_not_saved" not in codes_of(warned)
        np.testing.assert_allclose(result.probs, probs, atol=1e-3, err_msg=name)


def test_what_version_2_added(stored, version):
    pred = gu.load_predictions(stored / "predictions.npz")
    if version == 1:
        assert (pred.groups, pred.feature_names, pred.calibrated_by) == ({}, None, None)
        return
    assert (pred.name, pred.groups["half"][[0, -1]].tolist()) == ("stored", ["first", "second"])
    assert pred.feature_names[:2] == ["word 0", "word 1"]
    unlabelled = pred.replace(labels=None, split=None, edge_index=None)
    result = gu.load_calibrator(stored / "calibrators/auto.npz").transform(unlabelled)
    np.testing.assert_allclose(result.probs, np.load(stored / "without_edges.npy"), atol=1e-3)


def test_run_store(stored, tmp_path, monkeypatch):
    shutil.copytree(stored / "runs", tmp_path / "cache/runs")
    monkeypatch.setattr(trainer, "TRAINER_VERSION", 1)
    monkeypatch.setattr(trainer.Trainer, "run", None)
    pred, config = gu.load_predictions(stored / "predictions.npz"), gu.TrainConfig(hidden=4, max_epochs=60)
    found = gu.experiments.stored_train(gu.load_graph(stored / "graph.npz"), pred.split, config, device="cpu")
    assert torch.equal(found.logits, pred.logits)
    assert torch.equal(found.embedding, pred.embedding)


def test_rules_links_and_graphs_of_version_2_on(stored, version):
    if version == 1:
        assert not gu.load_predictions(stored / "predictions.npz").split.calib.any()
        return
    pred = gu.load_predictions(stored / "predictions.npz")
    assert pred.split.calib.any()
    for name, decisions in np.load(stored / "decisions.npz").items():
        # A row that lies on the threshold may fall either way on another CPU.
        assert (gu.load_rule(stored / "rules" / f"{name}.npz").predict(pred).numpy() != decisions).sum() <= 2, name
    assert gu.load_predictions(stored / "links.npz").pairs.tolist() == [[0, 0, 1], [1, 2, 2]]
    assert gu.load_graph(stored / "graph.npz").node_ids[7] == "007"


def test_tasks_and_thresholds_of_version_3_on(stored, version):
    if version < 3:
        assert gu.load_predictions(stored / "predictions.npz").positive is None
        return
    tasks, expected = gu.load_predictions(stored / "tasks/predictions.npz"), np.load(stored / "tasks/expected.npz")
    assert (tasks.task_names, tasks.labels[11, 0]) == (["a", "b", "c"], -1)
    with caught_notes():
        calibrated = gu.load_calibrator(stored / "tasks/calibrator.npz").transform(tasks)
        flags = gu.load_rule(stored / "tasks/rule.npz").predict(tasks)
        for_b = gu.load_rule(stored / "tasks/rule_for_b.npz").predict(gu.load_predictions(stored / "predictions.npz"))
    np.testing.assert_allclose(calibrated.probs, expected["probs"], atol=1e-3)
    assert (flags.numpy() != expected["flags"]).sum() + (for_b.numpy() != expected["flags_for_b"]).sum() <= 4
