"""What each calibrator does in particular."""

import numpy as np
import pytest
import torch

import gnncal_utils as gu
from benchmarks.baselines import PlainCaGCN, PlainGATS
from gnncal_utils.calibrators.inputs import Inputs
from gnncal_utils.datasets.graphs import synthetic_graph


def test_temperature_is_fitted_to_convergence():
    pred = gu.Predictions(logits=[[0.5, 0]] * 10, labels=[0] * 9 + [1], split=gu.Split(val=range(10)))
    assert gu.make_calibrator("ts").fit(pred).temperature == pytest.approx(0.227560, abs=1e-6)


def test_only_the_default_vs_trains_its_bias(pred):
    biases = [gu.make_calibrator("vs", recipe=r, max_epochs=5).fit(pred).state["bias"] for r in ("default", "hsu")]
    assert biases[0].abs().max() > 0 == biases[1].abs().max()


def test_default_dirichlet_starts_at_the_identity(pred):
    state = gu.make_calibrator("dirichlet", lr=1e-9, max_epochs=1).fit(pred).state
    torch.testing.assert_close(state["map_weight"], torch.eye(4))


def test_oi_keeps_the_whole_order(pred):
    result = gu.make_calibrator("oi", max_epochs=30).fit(pred).transform(pred)
    assert torch.equal(result.logits.argsort(1), pred.logits.argsort(1))


def test_gats_equals_message_passing_on_all_nodes(pred):
    gats = gu.make_calibrator("gats", recipe="hsu", max_epochs=30, lr=0.03).fit(pred)
    plain = PlainGATS(pred.logits, pred.edge_index, pred.split.train)
    plain.load_state_dict({name: value for name, value in gats.state.items() if name != "start"})
    assert (gats.state["gamma"] != 1).all()
    torch.testing.assert_close(gats.transform(pred).logits, plain(pred.logits, None), atol=1e-4, rtol=1e-3)


def test_cagcn_equals_pyg_on_all_nodes(pred):
    cagcn, plain = gu.make_calibrator("cagcn", recipe="hsu", max_epochs=30).fit(pred), PlainCaGCN(4).eval()
    for layer, conv in enumerate((plain.gcn.first, plain.gcn.last)):
        conv.load_state_dict({"lin.weight": cagcn.state[f"weight{layer}"].T, "bias": cagcn.state[f"bias{layer}"]})
    torch.testing.assert_close(cagcn.transform(pred).logits, plain(pred.logits, pred.edge_index), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["gats", "cagcn", "gets"])
def test_a_fit_on_few_nodes_sees_what_the_whole_graph_gives(name, pred):
    calibrator, nodes = gu.make_calibrator(name, max_epochs=5).fit(pred), np.arange(0, 900, 37)
    inputs = calibrator._prepare(Inputs.of(pred, ("edges", "features", "train"), 1.0), calibrator.state)
    torch.testing.assert_close(
        calibrator._logits(inputs, calibrator.state, nodes).cpu(), calibrator.transform(pred).logits[nodes]
    )


def test_lore_with_a_wide_kernel_is_histogram_binning():
    pred = gu.Predictions(
        probs=[0.9] * 10 + [0.6] * 10, labels=[1] * 7 + [0] * 5 + [1] * 8, split=gu.Split(val=range(20))
    )
    result = gu.make_calibrator("lore", gamma=1e9).fit(pred).transform(pred)
    np.testing.assert_allclose(result.probs[:, 1], [0.7] * 10 + [0.8] * 10, atol=1e-6)


@pytest.mark.parametrize("name", ["support_ts", "support_stack"])
@pytest.mark.parametrize("missing", [(), ("features", "embedding"), ("features", "embedding", "edge_index")])
def test_support_works_with_whatever_there_is(name, missing, pred, remake):
    lean = remake(pred, **dict.fromkeys(missing))
    ours, scaled = (gu.nll(*gu.make_calibrator(each).fit(lean).transform(lean).scored()) for each in (name, "ts"))
    assert ours < (1.02 if missing else 0.98) * scaled


def test_support_uses_dense_features_that_the_model_ignored():
    graph = synthetic_graph(1500, 10, 100, 3, dense=True)
    logits = torch.nn.functional.one_hot(graph.y) + torch.from_numpy(np.random.default_rng(0).normal(size=(1500, 3)))
    pred = gu.Predictions(logits=logits, labels=graph.y, features=graph.x, split=gu.public_split(graph))
    assert (
        gu.accuracy(*gu.make_calibrator("support_stack").fit(pred).transform(pred).scored())
        > gu.accuracy(*pred.scored()) + 0.03
    )


def test_auto_improves_a_bad_model(pred):
    auto = gu.make_calibrator("auto").fit(pred)
    assert auto.scores[auto.chosen] < auto.scores["none"]


@pytest.mark.slow
def test_auto_mostly_leaves_a_good_model(pred, remake, draw_labels):
    good = [remake(pred, logits=6 * pred.logits, labels=draw_labels(6 * pred.logits, seed)) for seed in range(10)]
    fits = [(gu.make_calibrator("auto").fit(each), each) for each in good]
    unchanged = [torch.equal(fit.transform(each).probs, each.probs) for fit, each in fits if fit.chosen == "none"]
    assert len(unchanged) >= 7
    assert all(unchanged)


@pytest.mark.slow
@pytest.mark.parametrize("by", ["train", "cv"])
def test_search_ranks_options_without_test_labels(pred, remake, by):
    hidden = remake(pred, labels=torch.where(pred.split.test, -1, pred.labels))
    tables = [gu.experiments.search_options("dirichlet", each, by=by, max_epochs=10) for each in (pred, hidden)]
    assert tables[0].equals(tables[1])
    assert len(tables[0]) == tables[0]["nll"].nunique() == 7
    assert tables[0]["nll"].is_monotonic_increasing


def test_other_files_are_not_calibrators(pred, tmp_path):
    pred.save(tmp_path / "pred.npz")
    np.savez(tmp_path / "plain.npz", x=[1])
    for name, message in (
        ("pred", "holds a saved 'predictions'"),
        ("plain", "not a saved calibrator"),
        ("gone", "No such file"),
    ):
        with pytest.raises(gu.InputError, match=message):
            gu.load_calibrator(tmp_path / f"{name}.npz")
