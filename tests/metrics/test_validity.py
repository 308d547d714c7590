"""Seeded simulations on graphs whose neighbours err together. `reproduction.validity` is the long version."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy.stats import norm

import gnncal_utils as gu
from gnncal_utils.metrics.verdict import Checker
from reproduction.validity import CORA_RHO, Case, Worlds, simulate, smooth_model

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cora(real_graph):
    graph = real_graph("cora")
    return gu.train(graph, gu.kfold_split(graph, 0, 0), gu.experiments.hsu_config("cora", "gcn"), device="cpu")


def test_few_false_alarms_on_cora_where_independent_tests_have_many(cora):
    case = Case("cora", 0.6, draws=60)
    assert simulate(cora, case)["verdict"] <= 6
    worlds, rng = Worlds(cora, 2), np.random.default_rng(0)
    blind = Checker(cora.replace(edge_index=None))
    assert sum(blind.run(worlds.labels(case, rng)).miscalibrated for _ in range(20)) >= 6


def test_planted_errors_on_cora_are_found_and_told_apart(cora):
    assert simulate(cora, Case("cora", CORA_RHO, bias=0.12, draws=20))["as_local"] >= 16
    shifted = simulate(cora, Case("cora", CORA_RHO, shift=0.1, draws=15))
    assert shifted["overall"] == 15
    assert shifted["as_local"] <= 2


def test_the_audit_decides_as_the_simulation_does(cora):
    pred = cora.replace(split=gu.Split(cora.split.train, None, cora.split.test))
    checker, worlds, rng = Checker(pred), Worlds(pred, 2), np.random.default_rng(0)
    for bias in (0, 0.15):
        labels = pred.labels.clone()
        labels[pred.mask()] = torch.from_numpy(worlds.labels(Case("cora", CORA_RHO, bias), rng))
        checks = checker.run(labels[pred.mask()].numpy())
        findings = gu.audit(pred.replace(labels=labels)).findings
        assert (findings != ["calibrated"]) == checks.miscalibrated == (bias > 0)
        assert ("locally_miscalibrated" in findings) == checks.locally_miscalibrated


def test_few_false_alarms_on_a_dense_graph_with_hubs():
    assert simulate(smooth_model(12_000), Case("dense", 0.6, draws=150))["verdict"] <= 15


def test_few_false_alarms_if_edges_carry_each_class_its_own_noise():
    pred, rng = smooth_model(1600), np.random.default_rng(0)
    start, end = sp.triu(pred.adjacency).coords
    checker, alarms = Checker(pred), 0
    for _ in range(40):
        noise, shared = rng.normal(size=(800, 3)), rng.normal(size=(len(start), 3))
        np.add.at(noise, start, shared)
        np.add.at(noise, end, shared)
        noise /= np.sqrt(1 + pred.adjacency.sum(1))[:, None]
        alarms += checker.run((pred.logits.numpy() - np.log(-norm.logcdf(noise))).argmax(1)).miscalibrated
    assert alarms <= 5


def test_array_level_tests_and_factors_hold_their_level():
    pred, rng, p_values, sizes = smooth_model(1200), np.random.default_rng(0), [], []
    worlds, graph = Worlds(pred, 2), {"edge_index": pred.edge_index, "draws": 59}
    for seed in range(25):
        labels = worlds.labels(Case("sparse", 0.8), rng)
        rows = pred.probs, labels, pred.embedding, 0.3
        bias = gu.local_bias(*rows, seed=seed, **graph)
        sizes.append([bias.mean_square, gu.local_bias(*rows, draws=19).mean_square])
        factor = gu.factor_test(pred.replace(labels=labels), "relative_confidence", draws=59, seed=seed)
        p_values.append([bias.test.p_value, gu.ece_test(*rows[:2], seed=seed, **graph).p_value, factor.p_value])
    assert (np.sum(np.array(p_values) <= 0.05, axis=0) <= 4).all()
    with_graph, without = np.mean(sizes, axis=0)
    assert abs(with_graph) < without / 2
