import copy

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch

import gnncal_utils as gu
from gnncal_utils.core import storage
from gnncal_utils.core.notes import Note, caught_notes, codes_of
from gnncal_utils.core.predictions import saved_fields


def test_an_unlabelled_node_is_in_the_graph_and_in_no_metric():
    pred = gu.Predictions(probs=[0.75, 0.9, 0.75], labels=[1, -1, 1], edge_index=[[0, 1], [1, 2]])
    assert gu.ece(*pred.scored()) == gu.audit(pred).to_dict()["ece"] == 0.25
    assert gu.node_factors(pred)["degree"].to_dict() == {0: 1, 2: 1}


@pytest.mark.parametrize("val", [[1, 2], np.array([0, 1, 1, 0]), torch.tensor([False, True, True, False]), range(1, 3)])
def test_splits_are_masks_or_index_lists(val):
    pred = gu.Predictions(logits=np.eye(4), labels=range(4), split=gu.Split([0], val))
    assert (pred.split.val.tolist(), pred.split.test.tolist()) == ([False, True, True, False], [False] * 4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: {"probs": np.eye(3)}, "either logits or probs"),
        (lambda: {"logits": None}, "either logits or probs"),
        (lambda: {"split": gu.Split([0, 1], [1])}, "row 1: the node is in two"),
        (lambda: {"split": gu.Split([0], [3])}, "3 is out of range"),
        (lambda: {"split": gu.Split([True, False])}, "a mask of 2 entries; expected 3"),
        (lambda: {"edge_index": [[0, 1], [1, 3]]}, "edge_index, row 1: 3 is out of range"),
        (lambda: {"edge_index": [[0, 1], [1, 2], [0, 2]]}, r"\(2, edges\)"),
        (lambda: {"embedding": np.eye(2)}, "expected 3 rows"),
        (lambda: {"features": [[1], [np.nan], [1]]}, "features, row 1"),
        (lambda: {"class_names": ["a", "a", "b"]}, "'a' is repeated"),
    ],
)
def test_faults_are_named(change, message):
    with pytest.raises(gu.InputError, match=message):
        gu.Predictions(**{"logits": np.eye(3), "labels": [0, 1, 2]} | change())


@pytest.mark.parametrize("form", [np.asarray, sp.coo_array, lambda x: np.asarray(x) + 1])
def test_npz_keeps_everything(pred, remake, form, tmp_path):
    whole = remake(pred, features=form(pred.features.numpy()), notes=["a note"])
    whole.save(tmp_path / "run.npz")
    back = gu.load_predictions(tmp_path / "run.npz")
    for name in ("logits", "probs", "labels", "edge_index", "embedding", "features"):
        assert torch.equal(getattr(back, name).to_dense(), getattr(whole, name).to_dense())
    assert (back.notes, back.features.layout) == (("a note",), whole.features.layout)


def test_labels_are_optional(tmp_path):
    gu.Predictions(logits=-np.eye(3)).save(tmp_path / "bare.npz")
    back = gu.load_predictions(tmp_path / "bare.npz")
    assert back.labels.tolist() == [-1] * 3
    assert not back.mask().any()


def halve_by_assignment(pred):
    pred.logits = pred.logits / 2


def halve_in_place(pred):
    pred.logits.mul_(0.5)


def halve_through_probs(pred):
    pred.probs = (pred.logits / 2).softmax(1)


def halve_probs_in_place(pred):
    pred.probs[:] = (pred.logits / 2).softmax(1)


@pytest.mark.parametrize("halve", [halve_by_assignment, halve_in_place, halve_through_probs, halve_probs_in_place])
@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_logits_and_probabilities_stay_in_step(pred, halve, mode, tmp_path):
    with mode():
        own = gu.Predictions(logits=pred.logits + 0, labels=pred.labels + 0).replace(name="copy")
    halve(own)
    own.save(tmp_path / "halved.npz")
    for each in (own, gu.load_predictions(tmp_path / "halved.npz"), copy.deepcopy(own)):
        torch.testing.assert_close(each.probs, (pred.logits / 2).softmax(1))
        torch.testing.assert_close(each.logits.softmax(1), each.probs)


@pytest.mark.parametrize("form", [torch.tensor, np.array])
def test_the_callers_arrays_and_a_replaced_copy_are_separate(form):
    logits, labels, mask = form([[2.0, 0], [0, 1]]), form([0, 1]), form([True, False])
    pred = gu.Predictions(logits=logits, labels=labels, embedding=logits, split=gu.Split(val=mask))
    other = pred.replace(name="other")
    for array in (logits, labels, mask, other.logits, other.labels):
        array[:] = 0
    assert pred.logits.tolist() == pred.embedding.tolist() == [[2, 0], [0, 1]]
    assert (pred.labels.tolist(), pred.split.val.tolist(), pred.name) == ([0, 1], [True, False], None)


def test_a_bad_assignment_changes_nothing():
    pred = gu.Predictions(logits=np.eye(3), labels=[0, 1, 2])
    for name, value in {"logits": np.eye(4), "labels": [0, 1, 3], "edge_index": [[0], [5]]}.items():
        with pytest.raises(gu.InputError, match=name):
            setattr(pred, name, value)
    with pytest.raises(gu.InputError, match="'logit'"):
        pred.replace(logit=np.eye(3))
    assert (pred.logits.shape, pred.labels.tolist(), pred.edge_index) == ((3, 3), [0, 1, 2], None)


def test_the_adjacency_is_built_once_and_follows_the_edges():
    pred = gu.Predictions(logits=np.eye(3), edge_index=[[0], [1]], reading={"edges": "from a file"})
    assert pred.adjacency is pred.replace(logits=2 * np.eye(3)).adjacency
    pred.edge_index[1] = 2
    assert pred.adjacency[0, 2] == 1
    pred.edge_index = sp.csr_array(([0.5, 0.0], ([1, 0], [2, 1])), shape=(3, 3))
    assert (pred.adjacency.nnz, pred.adjacency[2, 1], pred.reading) == (2, 1, {})


def test_groups_and_the_name_are_saved(tmp_path):
    groups = {"country": ["NO", None, "=1"], "year": pd.Series([1999, None, 2001]), "big": torch.tensor([1, 0, 1])}
    gu.Predictions(logits=-np.eye(3), groups=groups, name="fraud model 3").save(tmp_path / "named.npz")
    back = gu.load_predictions(tmp_path / "named.npz")
    assert back.name == "fraud model 3"
    assert {name: values.tolist() for name, values in back.groups.items()} == {
        "country": ["NO", "(missing)", "=1"],
        "year": ["1999", "(missing)", "2001"],
        "big": ["1", "0", "1"],
    }


@pytest.mark.parametrize("name", ["y", "edge_weight", "logit"])
def test_an_unknown_attribute_warns_and_names_the_real_ones(name):
    pred = gu.Predictions(logits=np.eye(3))
    with caught_notes() as warned:
        pred.labels, pred.name, pred.notes = [0, 1, 2], "known", ["a note"]
        setattr(pred, name, 1)
    assert (codes_of(warned), getattr(pred, name), codes_of(pred.notes)) == (["unknown_attribute"], 1, ["other"])
    assert "labels, split, edge_index" in warned[0]


def test_a_change_in_place_is_followed_in_inference_mode():
    pred = gu.Predictions(logits=np.eye(2))
    pred.logits.zero_()
    with torch.inference_mode():
        assert pred.probs.tolist() == [[0.5, 0.5]] * 2


def test_a_deep_copy_has_the_adjacency_of_its_own_edges():
    pred = gu.Predictions(logits=np.eye(3), edge_index=[[0], [1]])
    assert pred.adjacency[0, 1] == 1
    pred.edge_index[1] = 2
    assert copy.deepcopy(pred).adjacency.toarray()[0].tolist() == [0, 0, 1]


@pytest.mark.parametrize("classes", [2, 7, 40])
@pytest.mark.parametrize("decimals", [2, 3, 4])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounded_probabilities_have_one_nll(classes, decimals, dtype):
    rng = np.random.default_rng(0)
    rounded = rng.dirichlet(np.full(classes, 0.1), 300).round(decimals).astype(dtype)
    labels = rng.integers(classes, size=300)
    pred = gu.Predictions(probs=rounded, labels=labels)
    assert pred.floor == pytest.approx(0.5 / 10**decimals)
    assert codes_of(pred.notes) == ["rounded_probabilities"]
    with caught_notes() as warned:
        found = [gu.nll(probs, labels) for probs in (pred.scored()[0], pred.scored()[0].clone(), rounded)]
    assert found == pytest.approx([gu.nll(*pred.scored(), floor=pred.floor)] * 3)
    assert codes_of(warned) == ["zero_probability"]


def test_the_base_rate_stays_with_new_scores_and_goes_with_a_new_calibrator(tmp_path):
    pred = gu.Predictions(logits=[1.0, -1], calibrated_by="vs", base_rate=0.01)
    assert pred.replace(logits=[2.0, -2]).base_rate == pred.replace(calibrated_by="vs").base_rate == 0.01
    assert pred.replace(calibrated_by="ts").base_rate is None
    assert pred.replace(calibrated_by="ts", base_rate=0.2).base_rate == 0.2
    for fields in ({"base_rate": 5}, {"logits": np.zeros((2, 3))}):
        with pytest.raises(gu.InputError, match="base_rate"):
            pred.replace(**fields)


def test_a_files_metadata_gives_the_base_rate_and_the_codes_of_notes(tmp_path):
    gu.Predictions(logits=[1.0], base_rate=0.01, notes=[Note("mine", "a note")]).save(tmp_path / "p.npz")
    fields = saved_fields(storage.load(tmp_path / "p.npz", "predictions")[0])
    assert (fields["base_rate"], codes_of(fields["notes"])) == (0.01, ["mine"])
    released = saved_fields({"calibrated_by": "vs, then with_base_rate(1e-05)", "notes": ["a note"]})
    assert (released["base_rate"], codes_of(released["notes"])) == (1e-5, ["other"])


def test_a_saved_file_whose_only_known_labels_are_one_opens(tmp_path):
    arrays = {"logits": np.zeros((40, 2)), "labels": np.array([-1, 1] * 20)}
    np.savez(tmp_path / "old.npz", **arrays, format_version=1, kind="predictions", meta='{"class_names": ["0", "1"]}')
    assert gu.load_predictions(tmp_path / "old.npz").mask().sum() == 20
