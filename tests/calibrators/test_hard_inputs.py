"""Inputs on which a calibrator could be wrong without a word, each with its right result."""

from dataclasses import make_dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch

import gnncal_utils as gu
from gnncal_utils.core import storage
from gnncal_utils.core.notes import codes_of
from gnncal_utils.datasets.graphs import synthetic_graph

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


def test_vs_undoes_class_weights_among_many_classes(draw_labels):
    true = torch.from_numpy(np.random.default_rng(0).normal(size=(3000, 4))) + torch.tensor([4.0, 0, 0, 0])
    pred = all_validate(logits=true - torch.tensor([9.0, 0, 0, 0]), labels=draw_labels(true, 1))
    better = gu.make_calibrator("vs").fit(pred).transform(pred)
    assert (better.probs - true.softmax(1)).abs().mean() < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("name", ["vs", "dirichlet", "support_stack"])
def test_a_class_that_validation_lacks_is_named(name, pred, warns):
    split = gu.Split(pred.split.train, pred.split.val & (pred.labels != 1), pred.split.test)
    with warns("class_not_in_validation") as caught:
        gu.make_calibrator(name).fit(pred.replace(split=split, class_names="abcd"))
    assert "'b'" in str(caught[0].message)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["wats", "gets"])
def test_a_fit_that_sharpens_an_over_confident_model_warns(name, real_graph, warns):
    cora = real_graph("cora")
    pred = gu.train(cora, gu.public_split(cora), device="cpu")
    with warns("nll_raised") as caught:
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


def test_a_label_that_the_model_rules_out_is_left_out_of_the_fit_aloud(warns):
    pred = all_validate(logits=[[0.5, 0]] * 10 + [[0, -np.inf]], labels=[0] * 9 + [1, 1])
    with warns("label_ruled_out") as caught:
        assert gu.make_calibrator("ts").fit(pred).temperature == pytest.approx(0.227560, abs=1e-6)
    assert "1 of 11" in str(caught[0].message)


def test_calibrating_twice_warns_also_after_saving(pred, tmp_path, warns):
    ts = gu.make_calibrator("ts").fit(pred)
    ts.transform(pred).save(tmp_path / "once.npz")
    once = gu.load_predictions(tmp_path / "once.npz")
    for call, code in ((ts.transform, "calibrated_twice"), (gu.make_calibrator("irm").fit, "already_calibrated")):
        with warns(code) as caught:
            call(once)
        assert "by ts" in str(caught[0].message)
    assert once.replace(logits=pred.logits).calibrated_by is None


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
@pytest.mark.parametrize(
    ("dropped", "codes"),
    [((), []), (("edge_index",), ["row_part_used"]), (("edge_index", "features"), ["input_lacking"])],
)
def test_a_saved_auto_works_on_new_unlabelled_data_and_says_what_it_left_out(weak, dropped, codes, tmp_path):
    pred = weak
    gu.make_calibrator("auto").fit(pred).save(tmp_path / "auto.npz")
    bare = pred.replace(labels=None, split=None, **dict.fromkeys(dropped))
    better = gu.load_calibrator(tmp_path / "auto.npz").transform(bare)
    assert codes_of(better.notes) == codes
    assert gu.nll(better.probs[pred.mask()], pred.labels[pred.mask()]) < 0.9 * gu.nll(*pred.scored())


def test_an_input_that_the_fit_lacked_is_not_used_and_that_is_said(pred):
    lean = pred.replace(features=None)
    calibrator = gu.make_calibrator("support_ts").fit(lean)
    result = calibrator.transform(pred)
    assert torch.equal(result.probs, calibrator.transform(lean).probs)
    assert codes_of(result.notes) == ["input_unused"]
    assert "node features" in result.notes[-1]


def test_nodes_that_the_fit_never_saw_gain_from_their_features_too():
    graph = synthetic_graph(3000, 10, 100, 3, dense=True)
    logits = torch.nn.functional.one_hot(graph.y) + torch.from_numpy(np.random.default_rng(0).normal(size=(3000, 3)))
    old, new = (
        all_validate(logits=logits[half], labels=graph.y[half], features=graph.x[half])
        for half in (slice(1500), slice(1500, None))
    )
    ours, scaled = (gu.make_calibrator(name).fit(old).transform(new) for name in ("support_stack", "ts"))
    assert gu.nll(*ours.scored("val")) < 0.93 * gu.nll(*scaled.scored("val"))


def test_a_support_calibrator_of_format_1_says_that_it_is_tied_to_its_graph(warns):
    with warns("statistics_not_saved"):
        gu.load_calibrator(V1 / "calibrators/support_ts.npz").transform(gu.load_predictions(V1 / "predictions.npz"))


def test_an_option_without_a_declared_range_may_be_zero():
    kind = make_dataclass("Mine", [("hops", int, 0)], bases=(gu.CALIBRATORS["ts"],), kw_only=True)
    assert kind().hops == 0


@pytest.mark.parametrize("name", ["consensus", "support_ts"])
def test_sparse_features_with_unsorted_columns_give_the_same_and_stay_unharmed(name, weak):
    unsorted = sp.csr_array(weak.features.flip(1).numpy())[:, np.arange(120)[::-1]]
    assert not unsorted.has_sorted_indices
    pred = weak.replace(features=unsorted)
    result, expected = (gu.make_calibrator(name).fit(each).transform(each) for each in (pred, weak))
    assert torch.equal(pred.features.to_dense(), weak.features)
    assert torch.equal(result.logits, expected.logits)


@pytest.mark.parametrize("damage", [{"options": [1]}, {"record": {"new": 1}}, {"name": ["ts"]}])
def test_a_damaged_header_is_named(damage, pred, tmp_path):
    path = tmp_path / "ts.npz"
    gu.make_calibrator("ts").fit(pred).save(path)
    meta, arrays = storage.load(path, "calibrator")
    storage.save(path, "calibrator", meta | damage, arrays)
    with pytest.raises(gu.InputError, match="damaged"):
        gu.load_calibrator(path)


def test_features_in_a_table_are_found_by_their_names(pred, tmp_path):
    table = pd.DataFrame(pred.features.numpy()).add_prefix("word ")
    gu.make_calibrator("support_ts").fit(pred.replace(features=table)).save(tmp_path / "fitted.npz")
    calibrator = gu.load_calibrator(tmp_path / "fitted.npz")
    pred.replace(features=table.iloc[:, ::-1].assign(extra=1.0)).save(tmp_path / "turned.npz")
    turned = calibrator.transform(gu.load_predictions(tmp_path / "turned.npz"))
    torch.testing.assert_close(turned.probs, calibrator.transform(pred).probs)
    assert codes_of(turned.notes) == ["features_matched_by_name"]
    with pytest.raises(gu.InputError, match="lacks: 'word 3'"):
        calibrator.transform(pred.replace(features=table.rename(columns={"word 3": "other"})))


@pytest.mark.parametrize(
    ("fitted", "given", "swapped"),
    [
        (["2019", "2020"], ["2020.0", "2019.0"], True),
        (["2019.0", "2020.0"], ["2019", "2020"], False),
        (["1.0", "0.0"], ["0", "1"], True),
        (["caf\u00e9", "bar"], ["bar ", "cafe\u0301"], True),
        (["1", "1.0"], ["1.0", "1"], True),
    ],
)
def test_classes_match_in_any_spelling_of_the_same_value(fitted, given, swapped):
    pred = all_validate(probs=[0.8] * 30 + [0.4] * 30, labels=[1, 0] * 15 + [0] * 29 + [1], class_names=fitted)
    vs = gu.make_calibrator("vs", max_epochs=30).fit(pred)
    order = [1, 0] if swapped else [0, 1]
    new = gu.Predictions(logits=pred.logits[:, order], class_names=given)
    assert torch.equal(vs.transform(new).logits, vs.transform(pred).logits[:, order])
    with pytest.raises(gu.InputError, match="classes"):
        vs.transform(new.replace(class_names=["02019", "02020"]))


def test_a_warning_calls_the_rows_what_they_are(warns):
    graphs = all_validate(probs=[0.9] * 5, labels=[1] * 5, about="graphs")
    with warns("validation_all_right") as caught:
        gu.make_calibrator("ts").fit(graphs)
    assert "validation graphs" in str(caught[0].message)
