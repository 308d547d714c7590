"""Global metrics, on inputs that calibration tools are known to get wrong."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import brier_score_loss, log_loss
from torchmetrics.functional.classification import multiclass_calibration_error

import gnncal_utils as gu

METRICS = [gu.accuracy, gu.nll, gu.brier, gu.ece, gu.classwise_ece, gu.kde_ece]
P, Y = np.array([[0.75, 0.125, 0.125], [0.25, 0.5, 0.25], [0.0625, 0.0625, 0.875], [0.5, 0.25, 0.25]]), [0, 1, 2, 1]


def random_case(seed, nodes=200, classes=4):
    rng = np.random.default_rng(seed)
    return rng.dirichlet(np.full(classes, 0.5), nodes), rng.integers(classes, size=nodes)


@pytest.mark.parametrize(
    ("probs", "labels", "bins", "expected"),
    [
        pytest.param([[1, 0]] + [[0.9375, 0.0625]] * 3, [1, 0, 0, 0], 10, 0.203125, id="confidence 1"),
        pytest.param([[0.75, 0.25]] + [[0.875, 0.125]] * 2, [0, 1, 1], 4, 0.5, id="on an edge"),
        pytest.param([[0.875, 0.0625, 0.0625]] * 4, [0] * 4, 10, 0.125, id="a class never occurs"),
        pytest.param([0.25, 0.25, 0.75, 0.75], [1, 0, 1, 1], 10, 0, id="binary scores"),
        pytest.param([[0.875, 0.125]] * 2, [0, -1], 10, 0.125, id="unlabelled"),
    ],
)
def test_known_ece(probs, labels, bins, expected):
    assert gu.ece(probs, labels, bins=bins) == pytest.approx(expected, abs=1e-12)


def test_logits_that_look_like_probabilities():
    pred = gu.Predictions(logits=0.9 * np.eye(3), labels=[0, 1, 2])
    assert gu.ece(pred.probs, pred.labels, bins=10) == pytest.approx(0.448470, abs=1e-6)


@pytest.mark.parametrize("metric", [*METRICS, gu.ece_test, gu.reliability, gu.nodewise_error])
@pytest.mark.parametrize(
    ("probs", "labels", "message"),
    [
        (np.log(P), Y, "as logits"),
        (P / 2, Y, "row 0: sums to 0.5"),
        (np.where(np.arange(4)[:, None] == 2, np.nan, P), Y, "row 2: holds NaN"),
        (np.where(np.arange(4)[:, None] == 1, np.inf, P), Y, "row 1: holds NaN or infinity"),
        (P, np.add(Y, 1), "row 2: 3 is out of range; classes run from 0 to 2"),
        (P, [0, 1, 1.5, 1], "row 2: is not a whole number"),
        (P, Y[:3], r"\(4, 3\).*\(3,\)"),
        (np.empty((0, 3)), [], r"\(0, 3\).*\(0,\)"),
        (P, [-1] * 4, "nothing to score"),
        ([0.8] * 12, [-1, 1] * 6, "labels are -1 and 1"),
        (P, list("abcd"), "array of numbers"),
    ],
)
def test_bad_input_is_named(metric, probs, labels, message):
    with pytest.raises(gu.InputError, match=message):
        metric(probs, labels)


def test_mere_rounding_is_accepted():
    assert gu.ece([[0.33, 0.33, 0.33]], [0]) == pytest.approx(2 / 3)


@pytest.mark.parametrize("metric", METRICS)
def test_containers_and_types_give_the_same_value(metric):
    tensor = torch.tensor(P, requires_grad=True)
    scores = [
        P.tolist(),
        pd.DataFrame(P),
        tensor,
        tensor.half(),
        tensor.bfloat16(),
        P.astype(">f4"),
        np.asfortranarray(P),
    ]
    labels = [
        pd.Series(Y),
        np.array(Y)[:, None],
        np.array(Y, np.uint16),
        torch.tensor(Y).float(),
        pd.Series(Y, dtype="Int64"),
    ]
    values = [metric(probs, Y) for probs in scores] + [metric(P, each) for each in labels]
    assert values == pytest.approx([metric(P, Y)] * len(values))
    assert {type(value) for value in values} == {float}


def test_many_rows_are_summed_in_float64():
    probs = torch.tensor([0.9, 0.1]).expand(2_400_000, 2)
    assert gu.ece(probs, torch.arange(len(probs)) % 10 == 0, bins=10) < 1e-6


def test_reliability_keeps_every_bin_with_counts_and_wilson_intervals():
    table = gu.reliability([0.55, 0.95, 0.95, 0.95, 0.95], [1, 1, 1, 1, 0], bins=10)
    assert table["count"].tolist() == [0, 0, 0, 0, 0, 1, 0, 0, 0, 4]
    np.testing.assert_allclose(table.loc[[5, 9], ["low", "high"]], [[0.2065, 1], [0.3006, 0.9544]], atol=5e-5)


def test_equal_mass_bins_hold_equal_counts_and_keep_ties_together():
    assert gu.ece([0.6, 0.7, 0.72, 0.74], [1, 1, 0, 0], bins=2, strategy="mass") == pytest.approx((0.7 + 1.46) / 4)
    assert gu.ece([0.75] * 4, [1, 1, 1, 0], bins=9, strategy="mass") == 0


def test_nodewise_error_is_the_distance_to_the_bins_accuracy():
    errors = gu.nodewise_error([0.6, 0.8, 0.9, 0.9], [1, 1, 0, -1], bins=4)
    np.testing.assert_allclose(errors, [0.4, 0.3, 0.4, np.nan])


def test_nll_of_a_zero_is_finite_and_follows_the_floor(warns):
    with warns("zero_probability"):
        assert gu.nll([[1, 0]], [1]) == pytest.approx(87.3365, abs=1e-3)
    assert gu.nll([[1, 0]], [1], floor=0.005) == pytest.approx(-math.log(0.005))


@pytest.mark.parametrize("labels", [[1] * 4, [0] * 4, [1, 1, 1, 0]])
def test_kde_ece_of_equal_confidences_is_their_gap(labels):
    assert gu.kde_ece([0.75] * 4, labels) == pytest.approx(abs(0.75 - np.mean(labels)), abs=1e-3)


@given(st.integers(0, 10**6), st.integers(3, 8), st.integers(1, 30))
def test_metrics_agree_with_other_libraries(seed, classes, bins):
    probs, labels = random_case(seed, classes=classes)
    theirs = multiclass_calibration_error(torch.tensor(probs), torch.tensor(labels), classes, bins)
    assert gu.ece(probs, labels, bins) == pytest.approx(float(theirs), abs=1e-5)
    assert gu.nll(probs, labels) == pytest.approx(log_loss(labels, probs, labels=range(classes)), rel=1e-3)
    by_class = [brier_score_loss((labels == k).astype(int), probs[:, k], pos_label=1) for k in range(classes)]
    assert gu.brier(probs, labels) == pytest.approx(sum(by_class))


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.permutations(range(4)))
def test_reordering_nodes_and_classes_changes_nothing(seed, order):
    probs, labels = random_case(seed)
    for metric in METRICS:
        assert metric(probs[::-1, order], np.argsort(order)[labels[::-1]]) == pytest.approx(metric(probs, labels))


@given(st.integers(0, 10**6), st.integers(1, 20))
def test_finer_bins_never_lower_ece(seed, bins):
    probs, labels = random_case(seed)
    assert gu.ece(probs, labels, 1) <= gu.ece(probs, labels, bins) + 1e-12 <= gu.ece(probs, labels, 2 * bins) + 2e-12


def test_the_floor_of_a_huge_bin_is_the_normal_one():
    test = gu.ece_test(np.full(10**5, 0.75), np.arange(10**5) % 4 > 0)
    assert test.floor == pytest.approx(np.sqrt(2 * 0.75 * 0.25 / np.pi / 10**5), rel=0.07)
