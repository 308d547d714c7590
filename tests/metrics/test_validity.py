"""Seeded simulations on graphs whose neighbours err together. `reproduction.validity` is the long version."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy.stats import norm

import gnncal_utils as gu
from gnncal_utils.datasets.synthetic import synthetic_graph
from gnncal_utils.metrics.classes import binary_scores
from gnncal_utils.metrics.verdict import BUDGET, Checker, run_checks
from reproduction.validity import CORA_RHO, Case, Worlds, simulate


@pytest.fixture(scope="module")
def cora(real_graph):
    graph = real_graph("cora")
    return gu.train(graph, gu.kfold_split(graph, 0, 0), gu.experiments.hsu_config("cora", "gcn"), device="cpu")


def smooth_model(edges, nodes=800):
    """Three classes, with logits and an embedding that are smooth on a graph with heavy-tailed degrees."""
    graph = synthetic_graph(nodes, edges, 8, 3, dense=True)
    looped = gu.Predictions(logits=graph.x, edge_index=graph.edge_index).context.adjacency + sp.eye_array(nodes)
    embedding = looped @ graph.x.numpy() / looped.sum(1)[:, None]
    logits = 1.5 * embedding[:, :3] / embedding[:, :3].std()
    return gu.Predictions(logits=logits, labels=graph.y, edge_index=graph.edge_index, embedding=embedding)


def test_the_budget_is_five_percent():
    assert sum(BUDGET.values()) == pytest.approx(0.05)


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
    assert simulate(smooth_model(6000), Case("dense", 0.6, draws=40))["verdict"] <= 5


def test_few_false_alarms_if_edges_carry_each_class_its_own_noise():
    pred, rng = smooth_model(1600), np.random.default_rng(0)
    start, end = sp.triu(pred.context.adjacency).coords
    checker, alarms = Checker(pred), 0
    for _ in range(40):
        noise, shared = rng.normal(size=(800, 3)), rng.normal(size=(len(start), 3))
        np.add.at(noise, start, shared)
        np.add.at(noise, end, shared)
        noise /= np.sqrt(1 + pred.context.adjacency.sum(1))[:, None]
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


def test_the_graph_keyword_places_the_rows(pred):
    mask = pred.mask()
    by_mask = gu.ece_test(*pred.scored(), edge_index=pred.edge_index, nodes=mask)
    assert by_mask == gu.ece_test(*pred.scored(), edge_index=pred.context.adjacency, nodes=mask.nonzero()[:, 0])
    assert by_mask == gu.ece_test(pred.probs, pred.labels.where(mask, -1), edge_index=pred.edge_index)
    assert gu.ece_test(*pred.scored(), edge_index=[]) == gu.ece_test(*pred.scored())
    with pytest.raises(gu.InputError, match=r"nodes=pred.mask\(\)"):
        gu.ece_test(*pred.scored(), edge_index=pred.edge_index)
    with pytest.raises(gu.InputError, match="one for each row"):
        gu.ece_test(*pred.scored(), edge_index=pred.edge_index, nodes=[0, 5])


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
    assert run_checks(gu.Predictions(logits=logits, labels=labels, edge_index=np.array(edges))).rejected["overall"]


def test_errors_that_cancel_in_the_top_label_are_one_fault_of_a_class():
    chance = np.repeat([0.75, 0.25], [300, 900])
    labels = np.repeat([1, 0, 1, 0], [60, 240, 60, 840])
    checks = run_checks(gu.Predictions(probs=chance, labels=labels))
    assert (checks.rejected["overall"], checks.rejected["classes"]) == (False, True)
    assert not checks.locally_miscalibrated
    assert checks.classes.loc[1, ["probability", "rate"]].tolist() == pytest.approx([0.375, 0.1])
    assert binary_scores(chance, labels)["auroc"] == pytest.approx((1 + 60 / 120 - 240 / 1080) / 2)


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
    checks = run_checks(gu.Predictions(probs=[0.8] * 2000, labels=labels, edge_index=ring, groups={"site": site}))
    worst = checks.regions.iloc[0]
    assert (worst["factor"], worst["region"], worst["beyond_global"]) == ("group", "site = a", True)
    assert worst["nodes"].tolist() == list(range(500))
    assert checks.locally_miscalibrated
    assert checks.checker.regions.too_small == {"group: site": 1}


def test_edge_correlation_is_pearsons(pred):
    flat = pred.replace(probs=0.125 + 0.5 * torch.eye(4)[pred.probs.argmax(1)], split=None)
    right = (flat.probs.argmax(1) == flat.labels).numpy()
    start, end = flat.context.adjacency.tocoo().coords
    assert gu.edge_correlation(flat) == pytest.approx(np.corrcoef(right[start], right[end])[0, 1], abs=1e-4)
    assert gu.edge_correlation(flat.replace(edge_index=[])) is None


def test_homophily_has_no_p_value_and_tables_are_corrected(pred):
    assert np.isnan(gu.factor_test(pred, "homophily", draws=3).p_value)
    table = gu.lce_table(*pred.scored(), pred.embedding[pred.mask()], bins=[10], draws=19)
    assert table["p_adjusted"].tolist() == gu.adjust_p_values(table["p_value"]).tolist()
