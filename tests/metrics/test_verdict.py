"""The four tests of an audit, on cases whose answer is plain."""

import numpy as np
import pytest
import torch

import gnncal_utils as gu
from gnncal_utils.metrics.classes import binary_scores
from gnncal_utils.metrics.verdict import BUDGET, Checker


@pytest.mark.parametrize("metric", [gu.class_test, gu.worst_regions, gu.node_factors, gu.edge_correlation])
def test_a_part_without_labels_is_named(pred, metric):
    with pytest.raises(gu.InputError, match="no labelled calib rows"):
        metric(pred, part="calib")


def test_the_budget_is_five_percent():
    assert sum(BUDGET.values()) == pytest.approx(0.05)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("shape", ["star", "clique", "pairs", "one edge"])
def test_degenerate_graphs_do_not_hide_a_global_error(shape, classes):
    nodes = np.arange(300)
    edges = {
        "star": [0 * nodes, nodes],
        "clique": np.triu_indices(300, 1),
        "pairs": [nodes[::2], nodes[1::2]],
        "one edge": [[0], [1]],
    }[shape]
    labels = np.random.default_rng(0).integers(classes, size=300)
    logits = np.tile([3.0, 0, 0][:classes], (300, 1))
    assert Checker(gu.Predictions(logits=logits, labels=labels, edge_index=np.array(edges))).run().rejected["overall"]


def test_errors_that_cancel_in_the_top_label_are_one_fault_of_a_class():
    chance = np.repeat([0.75, 0.25], [300, 900])
    labels = np.repeat([1, 0, 1, 0], [60, 240, 60, 840])
    checks = Checker(gu.Predictions(probs=chance, labels=labels)).run()
    assert gu.ece(chance, labels) == pytest.approx(0, abs=1e-9)
    assert checks.overall.observed == pytest.approx(0.275)
    assert checks.rejected["classes"]
    assert not checks.locally_miscalibrated
    assert checks.classes.loc[1, ["probability", "rate"]].tolist() == pytest.approx([0.375, 0.1])
    assert binary_scores(chance, labels)["auroc"] == pytest.approx((1 + 60 / 120 - 240 / 1080) / 2)


def test_an_error_that_only_a_region_shows_and_that_confidence_explains_is_not_called_local():
    chance = np.repeat([0.999, 0.7], [300, 600])
    labels = np.repeat([0, 1, 0, 1], [5, 295, 190, 410])
    checks = Checker(gu.Predictions(probs=chance, labels=labels, groups={"sure": chance > 0.9})).run()
    assert (checks.rejected["overall"], checks.rejected["regions"]) == (False, True)
    assert not checks.locally_miscalibrated


def test_one_error_among_very_sure_nodes_is_no_proof():
    chance = np.repeat([1e-4, 1 - 1e-4], 200)  # one error has a chance of 4 %
    labels = np.r_[1, chance[1:] > 0.5]
    assert gu.class_test(gu.Predictions(probs=chance, labels=labels))["p_value"].min() > 0.04


def test_a_group_is_a_region_and_its_bias_does_not_pass_for_correlation():
    """A ring, whose first quarter is a group that is 20 points too sure."""
    nodes = np.arange(2000)
    labels = np.random.default_rng(0).random(2000) < np.where(nodes < 500, 0.6, 0.8)
    site = np.where(nodes < 500, "a", np.where(nodes < 1995, "b", "tiny"))
    ring = np.stack([nodes, np.roll(nodes, 1)])
    checks = Checker(gu.Predictions(probs=[0.8] * 2000, labels=labels, edge_index=ring, groups={"site": site})).run()
    worst = checks.regions.iloc[0]
    assert (worst["factor"], worst["region"], worst["beyond_global"]) == ("group", "site = a", True)
    assert worst["nodes"].tolist() == list(range(500))
    assert checks.locally_miscalibrated
    assert checks.checker.regions.too_small == {"group: site": 1}


def test_a_planted_region_comes_first(pred, remake, draw_labels):
    logits, predicted = 6 * pred.logits, pred.logits.argmax(1)
    labels = torch.where(predicted == 2, draw_labels(logits, 0, 20), draw_labels(logits, 0))
    worst = gu.worst_regions(remake(pred, logits=logits, labels=labels, embedding=None)).iloc[0]
    assert worst["region"] == "predicted class 2"
    assert worst["low"] < worst["accuracy"] < worst["high"] < worst["confidence"]
    assert worst["beyond_global"]
    assert worst["nodes"].tolist() == ((predicted == 2) & pred.mask()).nonzero()[:, 0].tolist()
