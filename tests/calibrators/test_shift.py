"""A fit warns when new scores have moved, and only then."""

import warnings

import numpy as np
import pytest

import gnncal_utils as gu

NAMES = ["cat", "dog", "eel"]
ROWS = 4000


def scores(seed, rows=ROWS, scale=2.0, lift=(0, 0, 0)):
    return np.random.default_rng(seed).normal(size=(rows, 3)) * scale + lift


def labelled(logits, train=0):
    labels = (logits + np.random.default_rng(0).gumbel(size=logits.shape)).argmax(1)
    split = gu.Split(range(train), range(train, train + 400))
    return gu.Predictions(logits=logits, labels=labels, split=split, class_names=NAMES)


def shifts(fitted, pred):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fitted.transform(pred)
    found = [each.message for each in caught if each.category is gu.ShiftWarning]
    assert all(warning.code == "scores_shifted" for warning in found)
    return list(map(str, found))


@pytest.mark.parametrize("name", ["ts", "vs", "auto"])
def test_a_reloaded_fit_says_what_moved(name, tmp_path):
    gu.make_calibrator(name).fit(labelled(scores(0))).save(tmp_path / "fit.npz")
    fitted = gu.load_calibrator(tmp_path / "fit.npz")
    assert shifts(fitted, gu.Predictions(logits=scores(1))) == []
    (surer,) = shifts(fitted, gu.Predictions(logits=scores(1, scale=4)))
    assert "confidences above" in surer
    assert "predicted as" not in surer
    (more_eels,) = shifts(fitted, gu.Predictions(logits=scores(1, lift=(0, 0, 1.5))))
    assert "predicted as 'eel' went from 3" in more_eels


def test_random_batches_of_any_size_are_quiet_with_unmarked_training_rows():
    logits = scores(0)
    logits[:2000] *= 4
    fitted = gu.make_calibrator("ts").fit(labelled(logits, train=2000))
    rng = np.random.default_rng(0)
    batches = [rng.choice(pool, size) for pool in (ROWS, range(2000, ROWS)) for size in (1, 5, 30, 200, 2000) * 10]
    assert sum(bool(shifts(fitted, gu.Predictions(logits=logits[batch]))) for batch in batches) <= 2


def test_rounding_and_another_order_of_classes_are_no_shift():
    pred = labelled(scores(0, scale=12, lift=(9, 0, 0)))
    fitted = gu.make_calibrator("ts").fit(pred)
    probs = pred.probs.double().numpy()
    for decimals in (2, 3, 4):
        assert shifts(fitted, gu.Predictions(probs=probs.round(decimals))) == []
    assert shifts(fitted, gu.Predictions(probs=probs[:, ::-1].copy(), class_names=NAMES[::-1])) == []
    assert shifts(fitted, gu.Predictions(probs=probs[:, ::-1].copy(), class_names=NAMES))


def test_validation_rows_that_are_unlike_the_rest_of_their_own_graph():
    logits = scores(0)
    logits[400:] /= 3
    pred = labelled(logits)
    assert shifts(gu.make_calibrator("ts").fit(pred), pred)


def test_a_rare_class_that_grows_likelier_without_being_predicted():
    rng = np.random.default_rng(0)
    labels = np.arange(ROWS) % 200 == 0
    logits = rng.normal(size=ROWS) * 0.5 - 9 + 10 * labels
    fitted = gu.make_calibrator("ts").fit(gu.Predictions(logits=logits, labels=labels, split=gu.Split(val=range(2000))))
    assert shifts(fitted, gu.Predictions(logits=logits + 2))
