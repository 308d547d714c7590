"""Inputs on which a calibrator could be wrong without a word, each with its right result."""

from dataclasses import make_dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import gnncal_utils as gu
from gnncal_utils.datasets.synthetic import synthetic_graph

V1 = Path(__file__).parents[1] / "stored/v1"


def all_validate(**fields):
    return gu.Predictions(**fields, split=gu.Split(val=np.ones(len(fields["labels"]), dtype=bool)))


@pytest.mark.parametrize("size", [1e-6, 1e5, 1e7])
def test_the_temperature_follows_the_size_of_the_logits(size):
    pred = all_validate(logits=[[size, 0]] * 10, labels=[0] * 9 + [1])
    assert gu.make_calibrator("ts").fit(pred).temperature == pytest.approx(size / np.log(9), rel=1e-6)


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
@pytest.mark.parametrize("name", ["vs", "dirichlet"])
@pytest.mark.parametrize("low", [0.6, 0.49], ids=["mostly wrong", "mostly right"])
def test_a_model_that_favours_one_class_gets_its_intercept_moved(name, low):
    pred = all_validate(probs=[0.8] * 300 + [low] * 900, labels=[1] * 90 + [0] * 210 + [1] * 30 + [0] * 870)
    better = gu.make_calibrator(name).fit(pred).transform(pred)
    np.testing.assert_allclose(better.probs[[0, -1], 1], [0.3, 1 / 30], atol=2e-3)
    assert gu.nll(*better.scored("val")) == pytest.approx(0.2623, abs=2e-4)


def test_vs_mends_class_weights_among_many_classes(draw_labels):
    true = torch.from_numpy(np.random.default_rng(0).normal(size=(3000, 4))) + torch.tensor([4.0, 0, 0, 0])
    pred = all_validate(logits=true - torch.tensor([9.0, 0, 0, 0]), labels=draw_labels(true, 1))
    better = gu.make_calibrator("vs").fit(pred).transform(pred)
    assert (better.probs - true.softmax(1)).abs().mean() < 0.01


@pytest.mark.parametrize("name", ["vs", "dirichlet", "support_stack"])
def test_a_class_that_validation_lacks_is_named(name, pred):
    split = gu.Split(pred.split.train, pred.split.val & (pred.labels != 1), pred.split.test)
    with pytest.warns(gu.CalibrationWarning, match="no validation node has the class 'b'"):
        gu.make_calibrator(name).fit(pred.replace(split=split, class_names="abcd"))


@pytest.mark.parametrize("name", ["wats", "gets"])
def test_a_fit_that_sharpens_an_over_confident_model_warns(name, real_graph):
    cora = real_graph("cora")
    pred = gu.train(cora, gu.public_split(cora), device="cpu")
    with pytest.warns(gu.CalibrationWarning, match="raises the NLL of the validation nodes") as caught:
        gu.make_calibrator(name, max_epochs=60).fit(pred.replace(logits=6 * pred.logits))
    assert caught[0].filename == __file__


@pytest.mark.parametrize("edges", [[], [[0, 1, 2], [0, 1, 2]]], ids=["none", "loops"])
def test_gats_without_neighbours_survives_its_weight_decay(pred, edges):
    alone = pred.replace(edge_index=edges)
    gats = gu.make_calibrator("gats", lr=0.05, max_epochs=50).fit(alone)
    gats.state["gamma"][:] = 0  # where a long fit ends, since no validation node depends on them
    assert gu.nll(*gats.transform(alone).scored()) < gu.nll(*alone.scored())


@pytest.mark.parametrize("name", ["ts", "ets", "irm", "spline", "rbs"])
def test_a_class_that_is_masked_everywhere_might_as_well_be_absent(name, pred):
    wider = pred.replace(logits=torch.nn.functional.pad(pred.logits, (0, 1), value=-1e9))
    with_mask, without = (gu.make_calibrator(name).fit(each).transform(each).probs for each in (wider, pred))
    torch.testing.assert_close(with_mask[:, :4], without)


def test_a_label_that_the_model_rules_out_is_left_out_of_the_fit_aloud():
    pred = all_validate(logits=[[0.5, 0]] * 10 + [[0, -np.inf]], labels=[0] * 9 + [1, 1])
    with pytest.warns(gu.CalibrationWarning, match="rules out the label of 1 of 11"):
        assert gu.make_calibrator("ts").fit(pred).temperature == pytest.approx(0.227560, abs=1e-6)


def test_calibrating_twice_warns_also_after_saving(pred, tmp_path):
    ts = gu.make_calibrator("ts").fit(pred)
    ts.transform(pred).save(tmp_path / "once.npz")
    once = gu.load_predictions(tmp_path / "once.npz")
    for call in (ts.transform, gu.make_calibrator("irm").fit):
        with pytest.warns(gu.CalibrationWarning, match="already calibrated, by ts"):
            call(once)
    assert once.replace(logits=pred.logits).calibrated_by is None


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
@pytest.mark.parametrize(
    ("dropped", "named"),
    [((), "training labels"), (("edge_index",), "the graph"), (("edge_index", "features"), "node features")],
)
def test_a_saved_auto_works_on_new_unlabelled_data_and_says_what_it_left_out(weak, dropped, named, tmp_path):
    pred = weak
    gu.make_calibrator("auto").fit(pred).save(tmp_path / "auto.npz")
    bare = pred.replace(labels=None, split=None, **dict.fromkeys(dropped))
    better = gu.load_calibrator(tmp_path / "auto.npz").transform(bare)
    assert named in better.notes[-1]
    assert gu.nll(better.probs[pred.mask()], pred.labels[pred.mask()]) < 0.9 * gu.nll(*pred.scored())


def test_an_input_that_the_fit_lacked_is_not_used_and_that_is_said(pred):
    lean = pred.replace(features=None)
    calibrator = gu.make_calibrator("support_ts").fit(lean)
    result = calibrator.transform(pred)
    assert torch.equal(result.probs, calibrator.transform(lean).probs)
    assert "fitted without node features" in result.notes[-1]


def test_nodes_that_the_fit_never_saw_gain_from_their_features_too():
    graph = synthetic_graph(3000, 10, 100, 3, dense=True)
    logits = torch.nn.functional.one_hot(graph.y) + torch.from_numpy(np.random.default_rng(0).normal(size=(3000, 3)))
    old, new = (
        all_validate(logits=logits[half], labels=graph.y[half], features=graph.x[half])
        for half in (slice(1500), slice(1500, None))
    )
    ours, scaled = (gu.make_calibrator(name).fit(old).transform(new) for name in ("support_stack", "ts"))
    assert gu.nll(*ours.scored("val")) < 0.93 * gu.nll(*scaled.scored("val"))


def test_a_support_calibrator_of_format_1_says_that_it_is_tied_to_its_graph():
    with pytest.warns(gu.CalibrationWarning, match="right only on the graph of its fit"):
        gu.load_calibrator(V1 / "calibrators/support_ts.npz").transform(gu.load_predictions(V1 / "predictions.npz"))


def test_an_option_without_a_declared_range_may_be_zero():
    kind = make_dataclass("Mine", [("hops", int, 0)], bases=(gu.CALIBRATORS["ts"],), kw_only=True)
    assert kind().hops == 0


def test_features_in_a_table_are_found_by_their_names(pred, tmp_path):
    table = pd.DataFrame(pred.features.numpy()).add_prefix("word ")
    gu.make_calibrator("support_ts").fit(pred.replace(features=table)).save(tmp_path / "fitted.npz")
    calibrator = gu.load_calibrator(tmp_path / "fitted.npz")
    pred.replace(features=table.iloc[:, ::-1].assign(extra=1.0)).save(tmp_path / "turned.npz")
    turned = calibrator.transform(gu.load_predictions(tmp_path / "turned.npz"))
    torch.testing.assert_close(turned.probs, calibrator.transform(pred).probs)
    with pytest.raises(gu.InputError, match="lacks: 'word 3'"):
        calibrator.transform(pred.replace(features=table.rename(columns={"word 3": "other"})))
