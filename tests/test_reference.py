"""Against the code of Hsu et al., on logits for which its results are known."""

import json

import numpy as np
import pytest

import gnncal_utils as gu


@pytest.fixture(scope="module")
def reference(folder, real_graph):
    def load(name):
        graph, saved = real_graph(name), np.load(folder("GNNCAL_REFERENCE") / f"{name}_gcn.npz")
        role = np.load(folder("GNNCAL_HSU_SPLITS") / f"{name}.npz")["role"][saved["split"]]
        val = role == saved["fold"]
        split = gu.Split(np.isin(role, (0, 1, 2)) & ~val, val, role == 3)
        pred = gu.Predictions(logits=saved["logits"], labels=graph.y, edge_index=graph.edge_index, split=split)
        return pred, json.loads((folder("GNNCAL_REFERENCE") / f"{name}_gcn.json").read_text())

    return load


@pytest.mark.parametrize("name", ["cora", "photo"])
def test_six_metrics(reference, name):
    pred, theirs = reference(name)
    for metric, value in theirs["uncalibrated"].items():
        assert getattr(gu, metric)(*pred.scored()) == pytest.approx(value, abs=5e-4 if metric == "kde_ece" else 1e-4)


@pytest.mark.parametrize("name", ["cora", "photo"])
@pytest.mark.parametrize(
    ("method", "metric"), [("ts", "nll"), ("vs", "nll"), ("ets", "nll"), ("irm", "brier"), ("spline", "brier")]
)
def test_deterministic_calibrators(reference, name, method, metric):
    pred, theirs = reference(name)
    result = gu.make_calibrator(method, recipe="hsu").fit(pred).transform(pred)
    assert getattr(gu, metric)(*result.scored()) == pytest.approx(theirs[method][metric], abs=0.003)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["cagcn", "gats", "dirichlet", "oi"])
def test_random_calibrators_in_the_mean_of_five(reference, method):
    pred, theirs = reference("cora")
    fits = [gu.make_calibrator(method, recipe="hsu", seed=seed).fit(pred) for seed in range(5)]
    assert np.mean([gu.nll(*fit.transform(pred).scored()) for fit in fits]) == pytest.approx(
        theirs[method]["nll"], abs=0.02
    )


@pytest.mark.parametrize("name", ["cora", "citeseer", "pubmed", "photo", "computers", "cs", "physics"])
def test_statistics_and_split_sizes_are_the_papers(folder, real_graph, name):
    graph, role = real_graph(name), np.load(folder("GNNCAL_HSU_SPLITS") / f"{name}.npz")["role"][0]
    statistics = gu.experiments.graph_statistics(graph)
    assert statistics["ours"].tolist() == statistics["Hsu (quoted)"].tolist()
    for fold in range(3):
        split = gu.kfold_split(graph, 0, fold)
        assert (split.val.sum(), split.test.sum()) == ((role == fold).sum(), (role == 3).sum())
        assert (split.train | split.val).sum() == np.isin(role, (0, 1, 2)).sum()
