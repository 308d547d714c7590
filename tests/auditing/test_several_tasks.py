import json

import numpy as np
import pytest
from scipy.special import expit

import gnncal_utils as gu
from gnncal_utils.metrics import fields


def tasks(seed=0, count=6, shift=0.0, nodes=1500, unknown=0.0, **more):
    """Calibrated tasks, but for a `shift` of the third one's logits."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(-2, 1.5, (nodes, count))
    labels = np.where(rng.random(logits.shape) < unknown, np.nan, rng.random(logits.shape) < expit(logits))
    logits[:, 2] += shift
    return gu.MultiLabel(logits=logits, labels=labels, task_names=[f"<b>{task}" for task in range(count)], **more)


def test_one_verdict_and_the_worst_task_first():
    report = gu.audit(tasks(shift=1.5, split=gu.Split(None, range(500), range(500, 1500))))
    assert report.findings == ["miscalibrated"]
    assert report.tasks["finding"].tolist() == ["miscalibrated"] + ["calibrated"] * 5
    assert report.tasks["task"][0] == "<b>2"
    assert "<b>" not in report._repr_html_()
    assert len(json.loads(report.to_json())["tasks"]) == 6
    assert len(report.node_table()) == 1500


def test_its_calibrator_corrects_the_task():
    shifted = tasks(shift=1.5, split=gu.Split(None, range(700), range(700, 1500)))
    assert gu.audit(gu.audit(shifted).calibrator.transform(shifted)).findings == ["calibrated"]


def test_the_fields_are_drawn_once_though_each_task_has_its_own_labelled_rows(monkeypatch):
    made = []
    draw = fields.RandomFields.__init__
    monkeypatch.setattr(fields.RandomFields, "__init__", lambda *arguments: made.append(draw(*arguments)))
    model = tasks(shift=1.5, unknown=0.3, edge_index=np.random.default_rng(0).integers(1500, size=(2, 3000)))
    report = gu.audit(model)
    assert len(made) == 1
    assert report.tasks.set_index("task")["nodes"].to_dict() == {
        name: task.mask().sum() for name, task in model.items()
    }
    assert report.tasks.query("finding == 'miscalibrated'")["task"].tolist() == ["<b>2"]


def test_a_task_without_test_labels_is_not_called_calibrated():
    model = tasks()
    labels = model.labels.double()
    labels[:, 0] = np.nan
    assert gu.audit(model.replace(labels=labels)).tasks.set_index("task")["finding"]["<b>0"] == "too_few_nodes"


@pytest.mark.slow
def test_many_tasks_share_one_budget():
    assert sum(gu.audit(tasks(seed, 20, nodes=600)).tests["tasks"]["rejected"] for seed in range(40)) <= 5
