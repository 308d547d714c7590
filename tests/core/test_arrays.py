"""Input is read as it was meant, or refused for its true cause."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch

import gnncal_utils as gu
from gnncal_utils.core.notes import codes_of

RNG = np.random.default_rng(0)
PROBS = RNG.dirichlet(np.ones(3), 60)
LABELS = RNG.integers(3, size=60)


@pytest.mark.parametrize(
    "labels",
    [
        [1, None, 0],
        [1, pd.NA, 0],
        torch.tensor([1, torch.nan, 0]),
        pd.Series([1, None, 0], dtype="Int64"),
        pd.Series([True, None, False], dtype="boolean"),
        pd.Series([1, None, 0], dtype="category"),
        pd.DataFrame({"y": [1, None, 0]}),
        np.ma.array([1, 1, 0], mask=[False, True, False]),
    ],
)
def test_a_missing_label_marks_an_unlabelled_node(labels):
    assert gu.Predictions(probs=[0.75, 0.5, 0.25], labels=labels, copy=False).labels.tolist() == [1, -1, 0]
    assert gu.ece([0.75, 0.5, 0.25], labels) == 0.25


def test_only_a_written_minus_one_may_be_the_negative_class():
    assert gu.Predictions(logits=np.ones(40), labels=[np.nan, 1] * 20).mask().sum() == 20
    assert codes_of(gu.Predictions(logits=np.ones(4), labels=[-1, 1] * 2).notes) == ["signed_labels"]
    with pytest.raises(gu.InputError, match="labels are -1 and 1"):
        gu.Predictions(logits=np.ones(40), labels=[-1, 1] * 20)


@pytest.mark.parametrize("target", [RNG.normal(size=60), RNG.random((60, 3)), np.arange(60), np.arange(60) / 2])
def test_a_regression_target_is_named(target):
    with pytest.raises(gu.InputError, match="regression"):
        gu.Predictions(logits=target + 0.1, labels=target)
    with pytest.raises(gu.InputError, match="regression"):
        gu.ece(PROBS, target)


@pytest.mark.parametrize("metric", [gu.ece, gu.nll, gu.brier, gu.reliability])
def test_scikit_learns_order_is_named(metric):
    one_hot = np.eye(3)[LABELS]
    for labels, probs in ((LABELS, PROBS), (LABELS == 1, PROBS[:, 1]), (one_hot, PROBS), (LABELS, one_hot)):
        with pytest.raises(gu.InputError, match=r"swapped: the order is \(probs, labels\)"):
            metric(labels, probs)


@pytest.mark.parametrize("percent", [100 * PROBS, (100 * PROBS).round(), 100 * PROBS[:, 0]])
def test_percentages_are_named(percent):
    with pytest.raises(gu.InputError, match="percentages"):
        gu.Predictions(probs=percent)


def test_a_whole_number_is_one_value_in_any_type():
    years = [2019, 2019.0, "2019.0", np.float32(2019), " 2019", "02019", " "]
    pred = gu.Predictions(logits=np.ones(7), groups={"year": years}, node_ids=np.arange(7.0), class_names=[1.0, 2.5])
    assert pred.groups["year"].tolist() == [*["2019"] * 5, "02019", "(missing)"]
    assert (pred.node_ids.tolist(), pred.class_names) == (list("0123456"), ["1", "2.5"])
    with pytest.raises(gu.InputError, match="'2019' is repeated"):
        gu.Predictions(logits=np.ones(2), node_ids=[2019, 2019.0])


@pytest.mark.parametrize("as_tensor", [False, True])
def test_sparse_features_get_sorted_columns_and_the_callers_stay(as_tensor):
    values, columns, offsets = np.float32([1, 2, 3, 4]), np.array([2, 0, 1, 1]), np.array([0, 2, 4])
    given = sp.csr_array((values, columns, offsets), (2, 3))
    if as_tensor:
        given = torch.sparse_csr_tensor(*map(torch.from_numpy, (offsets, columns, values)), check_invariants=False)
    features = gu.Predictions(logits=np.ones(2), features=given, copy=False).features
    assert (features.col_indices().tolist(), features.values().tolist()) == ([0, 2, 1], [2, 1, 7])
    assert (columns.tolist(), values.tolist()) == ([2, 0, 1, 1], [1, 2, 3, 4])
