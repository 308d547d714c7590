"""The labels are drawn from known probabilities, so the true refinement is their NLL."""

import numpy as np
import pytest
from scipy.special import expit, logit, softmax

import gnncal_utils as gu
from gnncal_utils.metrics.refinement import nll_parts


def drawn(rows, classes, seed=0):
    rng = np.random.default_rng(seed)
    logits = 2 * rng.standard_normal((rows, classes))
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(1)


DISTORTIONS = {
    "too sure": lambda logits: softmax(2.5 * logits, 1),
    "too unsure": lambda logits: softmax(0.4 * logits, 1),
    "favours a class": lambda logits: softmax(logits + np.array([1.5, 0, 0, -1]), 1),
    "mixed with chance": lambda logits: 0.6 * softmax(logits, 1) + 0.1,
}


@pytest.mark.parametrize("name", DISTORTIONS)
def test_a_distortion_that_loses_nothing_is_all_calibration(name):
    logits, labels = drawn(6000, 4)
    probs = DISTORTIONS[name](logits)
    planted = gu.nll(probs, labels) - gu.nll(softmax(logits, 1), labels)
    parts = nll_parts(probs, labels)
    assert planted > 0.1
    assert parts["calibration"] == pytest.approx(planted, rel=0.08)
    assert parts["calibration"] + parts["refinement"] == pytest.approx(gu.nll(probs, labels))


def test_a_bend_that_no_temperature_removes_is_mostly_found():
    rng = np.random.default_rng(1)
    truth = rng.uniform(0.02, 0.98, 8000)
    labels = rng.random(8000) < truth
    probs = expit(0.5 * logit(truth) ** 3)
    planted = gu.nll(probs, labels) - gu.nll(truth, labels)
    by_temperature = gu.nll(probs, labels) - min(
        gu.nll(expit(logit(probs.clip(1e-15, 1 - 1e-15)) / t), labels) for t in np.geomspace(1, 20, 30)
    )
    # The true curve is vertical at 0.5, which straight pieces cannot follow, so about a fifth is missed.
    assert max(by_temperature + 0.015, 0.75 * planted) < nll_parts(probs, labels)["calibration"] < planted


def test_a_gain_from_new_evidence_is_refinement_and_the_rest_calibration():
    rng = np.random.default_rng(2)
    labels = rng.integers(2, size=8000)
    first, second = rng.normal(labels - 0.5, 1, (2, 8000))  # each is its own log odds
    calibrated, informed, too_sure = (gu.nll(expit(odds), labels) for odds in (first, first + second, 3 * first))
    gain = nll_parts(expit(3 * first), labels) - nll_parts(expit(first + second), labels)
    assert gain["refinement"] == pytest.approx(calibrated - informed, abs=0.003)
    assert gain["calibration"] == pytest.approx(too_sure - calibrated, abs=0.003)


def test_fitting_does_not_make_a_calibrated_model_look_miscalibrated():
    samples = [drawn(200, 8, seed) for seed in range(15)]
    found = [nll_parts(softmax(logits, 1), labels)["calibration"] for logits, labels in samples]
    assert -8 / 200 < np.mean(found) < 0


def test_a_temperature_and_the_order_of_classes_leave_the_refinement():
    logits, labels = drawn(500, 4)
    refinement = nll_parts(softmax(logits, 1), labels)["refinement"]
    assert nll_parts(softmax(logits / 3, 1), labels)["refinement"] == pytest.approx(refinement, abs=1e-4)
    assert nll_parts(softmax(logits, 1)[:, ::-1], 3 - labels)["refinement"] == pytest.approx(refinement, abs=1e-4)


def test_a_lone_mistake_does_not_blow_up():
    labels = np.arange(200) % 2
    probs = np.where(labels, 0.99, 0.01)
    labels[0] = 1
    assert abs(nll_parts(probs, labels)["calibration"]) < 0.02


def test_rounded_zeros_and_unlabelled_rows():
    logits, labels = drawn(2000, 3)
    probs = softmax(4 * logits, 1).round(2)
    labels[::10] = -1
    with pytest.warns(gu.CalibrationWarning) as caught:
        parts = nll_parts(probs, labels)
    assert [warning.message.code for warning in caught] == ["zero_probability"]
    assert gu.nll(softmax(logits, 1), labels) < parts["refinement"] < parts["nll"] - 0.1


def test_few_rows_are_refused():
    with pytest.raises(gu.InputError, match="at least 50"):
        nll_parts([0.7] * 60, [1, 0, -1] * 20)
