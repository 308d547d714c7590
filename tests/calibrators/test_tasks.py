"""Calibrators for a `MultiLabel`, and the positive class of a fit."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.special import expit
from typer.testing import CliRunner

import gnncal_utils as gu
from gnncal_utils.cli import app
from gnncal_utils.core.notes import codes_of

ROWS = 3000
SPLIT = gu.Split(train=range(1000), val=range(1000, 1150), test=range(1150, ROWS))


def simulated(count=6, weighted=True, scale=1.0, **shared):
    """Tasks from common to rare, and their true log odds. `weighted` moves the logits as `pos_weight` does."""
    rng = np.random.default_rng(0)
    truth = 1.5 * rng.normal(size=(ROWS, count)) + np.linspace(-1, -5.5, count)
    labels = (rng.random(truth.shape) < expit(truth)).astype(float)
    logits = truth + weighted * np.log(1 / labels.mean(0) - 1)
    names = [f"task {place}" for place in range(count)]
    return gu.MultiLabel(logits=scale * logits, labels=labels, split=SPLIT, task_names=names, **shared), truth


def excess_loss(tasks, truth):
    """For each task, the expected log loss of the test rows above that of the true probabilities."""
    truth = torch.tensor(truth[1150:])
    losses = [
        F.binary_cross_entropy_with_logits(logits, truth.sigmoid(), reduction="none").mean(0)
        for logits in (tasks.logits[1150:].double(), truth)
    ]
    return losses[0] - losses[1]


def calibrated(name, tasks):
    return gu.make_calibrator(name).fit(tasks).transform(tasks)


@pytest.mark.filterwarnings("ignore::gnncal_utils.CalibrationWarning")
@pytest.mark.parametrize("scale", [0.1, 1, 10])
def test_auto_undoes_pos_weight_better_than_each_tasks_own_slope_and_intercept(scale):
    tasks, truth = simulated(scale=scale)
    better = calibrated("auto", tasks)
    assert excess_loss(better, truth).mean() < 0.7 * excess_loss(calibrated("vs", tasks), truth).mean()
    assert "intercepts_moved" in codes_of(better.notes)
    assert better.calibrated_by == "auto"


def test_a_task_without_a_positive_among_its_validation_rows_borrows_its_fit():
    tasks, truth = simulated()
    labels = tasks.labels
    labels[1000:1150, -1] = 0
    assert excess_loss(calibrated("auto", tasks.replace(labels=labels)), truth)[-1] < 0.005
    assert excess_loss(tasks, truth)[-1] > 0.3


def test_test_labels_are_hidden_and_the_fit_is_one_file_that_finds_tasks_by_name(tmp_path):
    rng = np.random.default_rng(1)
    tasks, _ = simulated(2, edge_index=rng.integers(0, ROWS, (2, 9000)), features=rng.random((ROWS, 3)))
    labels = tasks.labels
    labels[1150:] = 1 - labels[1150:]
    gu.make_calibrator("auto").fit(tasks.replace(labels=labels)).save(tmp_path / "all.npz")
    loaded = gu.load_calibrator(tmp_path / "all.npz")
    expected = calibrated("auto", tasks)
    turned = tasks.replace(logits=tasks.logits.flip(1), labels=None, task_names=tasks.task_names[::-1])
    assert torch.allclose(loaded.transform(turned).probs.flip(1), expected.probs)
    assert torch.allclose(loaded.transform(tasks, rows=[7, 2]).probs, expected.probs[[7, 2]], atol=1e-6)

    loaded.tasks["task 1"].save(tmp_path / "one.npz")
    alone = gu.load_calibrator(tmp_path / "one.npz").transform(tasks["task 1"])
    assert torch.equal(alone.probs, expected["task 1"].probs)
    for wrong in (tasks["task 0"], tasks.replace(task_names=["a", "b"])):
        with pytest.raises(gu.InputError, match="'task 0', 'task 1'"):
            loaded.transform(wrong)


def test_other_calibrators_fit_each_task_alone_and_an_unlabelled_task_stays():
    tasks, _ = simulated(3, weighted=False, scale=3)
    labels = tasks.labels
    labels[:, 2] = -1
    with pytest.warns(gu.CalibrationWarning) as caught:
        better = calibrated("ts", tasks.replace(labels=labels))
    assert [warning.message.code for warning in caught] == ["task_without_labels"]
    assert torch.equal(better["task 0"].probs, calibrated("ts", tasks["task 0"]).probs)
    assert torch.allclose(better.probs[:, 2], tasks.probs[:, 2])
    assert "intercepts_moved" not in codes_of(better.notes)
    with pytest.raises(gu.InputError, match="validation"):
        gu.make_calibrator("auto").fit(tasks.replace(split=None))


@pytest.mark.filterwarnings("ignore::gnncal_utils.ShiftWarning")
def test_an_update_corrects_every_task():
    tasks, truth = simulated(2, weighted=False)
    fitted = gu.make_calibrator("auto").fit(tasks)
    moved = tasks.replace(logits=tasks.logits + 2, split=gu.Split(val=range(200, 400)))
    after = excess_loss(fitted.update(moved).transform(moved), truth)
    before = excess_loss(fitted.transform(moved), truth)
    assert (after < before).all()
    assert after.mean() < before.mean() / 4


def test_the_command_calibrates_a_table_of_tasks_and_applies_the_fit_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tasks, _ = simulated(2)
    gu.write_csv(tasks, "tasks.csv")
    for flags in ("--multilabel --save fit.npz --out first.csv", "--load fit.npz --out second.csv"):
        result = CliRunner().invoke(app, ["calibrate", "tasks.csv", *flags.split()])
        assert result.exit_code == 0, result.output
    for name in ("first.csv", "second.csv"):
        written = gu.load_predictions(name, multilabel=True)
        assert torch.allclose(written.probs, calibrated("auto", tasks).probs, atol=1e-4)


@pytest.mark.parametrize("names", [["fraud", "legit"], ["not fraud", "fraud"]])
def test_a_saved_fit_passes_on_its_positive_class(tmp_path, names):
    task = simulated(1, weighted=False, scale=2)[0][0].replace(class_names=["legit", "fraud"], positive="legit")
    gu.make_calibrator("ts").fit(task).save(tmp_path / "ts.npz")
    column = names.index("fraud")
    new = gu.Predictions(logits=task.logits if column else task.logits.flip(1), class_names=names)
    loaded = gu.load_calibrator(tmp_path / "ts.npz")
    assert (new.positive, loaded.transform(new).positive) == ("fraud", names[1 - column])
    assert loaded.transform(new.replace(positive="fraud")).positive == "fraud"
