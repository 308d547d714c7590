"""Which class is the positive one, and the metrics about it."""

import numpy as np
import pytest
import torch
from sklearn.metrics import brier_score_loss
from torchmetrics.functional.classification import binary_calibration_error

import gnncal_utils as gu


def fraud(names=("fraud", "legit"), **fields):
    is_fraud = np.arange(100) % 10 == 0
    column = names.index("fraud")
    probs = np.full((100, 2), 0.875)
    probs[:, column] = 0.125
    return gu.Predictions(probs=probs, labels=np.where(is_fraud, column, 1 - column), class_names=names, **fields)


def codes(pred):
    return [note.code for note in pred.notes]


@pytest.mark.parametrize(("yes", "no"), [("1", "0"), ("1.0", "2.0"), ("True", "False"), ("YES", "no"), ("1", "-1")])
def test_one_true_or_yes_is_positive_in_either_order_however_common(yes, no):
    for names in ([yes, no], [no, yes]):
        pred = gu.Predictions(logits=np.zeros((3, 2)), labels=[names.index(yes)] * 3, class_names=names)
        assert (pred.positive, codes(pred)) == (yes, [])


@pytest.mark.parametrize("names", [("fraud", "legit"), ("legit", "fraud")])
def test_else_the_rarer_class_is_with_a_note(names):
    pred = fraud(names)
    assert pred.positive == "fraud"
    assert codes(pred).count("positive_guessed") == 1
    assert pred.replace(labels=None).positive == "fraud"  # by the probabilities
    assert "positive_guessed" not in codes(pred.replace(positive="legit"))


def test_test_labels_do_not_choose_it():
    pred = fraud(split=gu.Split(val=range(20), test=range(20, 100)))
    labels = pred.labels.clone()
    labels[20:] = 0
    assert pred.replace(labels=labels).positive == "fraud"


def test_a_named_class_stays_through_changes_and_files(tmp_path):
    pred = fraud(positive="legit").replace(labels=None)
    pred.save(tmp_path / "pred.npz")
    assert gu.load_predictions(tmp_path / "pred.npz").positive == "legit"
    assert pred.replace(class_names=["bad", "good"]).positive == "good"
    assert pred.replace(class_names=["legit", "fraud"]).positive == "legit"
    assert pred.replace(positive=None).positive == "fraud"


def test_many_classes_have_none_unless_told():
    assert gu.Predictions(logits=np.zeros((2, 3))).positive is None
    assert gu.Predictions(logits=np.zeros((2, 3)), positive=torch.tensor(2)).positive == "2"
    with pytest.raises(gu.InputError, match="'fraud', 'legit'"):
        fraud(positive="spam")


def test_a_base_rate_is_that_of_the_named_class_and_else_of_the_second():
    moved = gu.with_base_rate(fraud(positive="fraud"), 0.5, from_rate=0.125)
    assert moved.probs[0].tolist() == pytest.approx([0.5, 0.5])
    assert gu.with_base_rate(moved, 0.25).replace(positive="legit").base_rate == 0.75
    with pytest.warns(gu.CalibrationWarning) as caught:
        as_before = gu.with_base_rate(fraud(), 0.75, from_rate=0.875)
    assert caught[0].message.code == "base_rate_of_second_class"
    assert (float(as_before.probs[0, 1]), as_before.positive) == (pytest.approx(0.75), "legit")


def test_the_positive_kind_sees_errors_that_cancel_for_the_top_label():
    probs = [0.3] * 10 + [0.7] * 10
    labels = [1] + [0] * 9 + [1] * 5 + [0] * 5
    assert gu.ece(probs, labels) == pytest.approx(0)
    assert gu.ece(probs, labels, kind="positive") == pytest.approx(0.2)
    table = gu.reliability(probs, labels, kind="positive").dropna()
    assert table[["confidence", "accuracy"]].to_numpy() == pytest.approx(np.array([[0.3, 0.1], [0.7, 0.5]]))
    ring = np.stack([np.arange(400), np.roll(np.arange(400), 1)])
    for edges in (None, ring):
        many = (np.random.default_rng(0).permutation(np.tile([probs, labels], 20), axis=1), edges)
        assert gu.ece_test(*many[0], kind="positive", edge_index=edges).p_value < 0.01
        assert gu.ece_test(*many[0], edge_index=edges).p_value > 0.5


def test_the_positive_kind_is_torchmetrics_binary_ece_and_brier_is_twice_scikit_learns():
    rng = np.random.default_rng(0)
    probs = rng.random(500)
    labels = (rng.random(500) < probs**2).astype(int)
    theirs = binary_calibration_error(torch.tensor(probs), torch.tensor(labels))
    assert gu.ece(probs, labels, kind="positive") == pytest.approx(float(theirs))
    assert gu.brier(probs, labels) == pytest.approx(2 * brier_score_loss(labels, probs))


def test_one_class_among_many_must_be_named():
    probs = [[0.5, 0.25, 0.25]] * 4
    assert gu.ece(probs, [0, 0, 2, 2], kind="positive", positive=2) == 0.25
    with pytest.raises(gu.InputError, match="positive="):
        gu.ece(probs, [0, 0, 2, 2], kind="positive")
