import numpy as np
import pytest
import scipy.sparse as sp
import torch

import gnncal_utils as gu
from gnncal_utils import storage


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
        (lambda: {"split": gu.Split([True, False])}, r"lengths \[2\]; expected 3"),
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


def test_a_failed_write_keeps_the_old_file_and_leaves_no_other(tmp_path):
    def write_half():
        with storage.atomic(tmp_path / "out.csv") as file:
            file.write(b"half")
            raise OSError(28, "No space left on device")

    storage.write_text(tmp_path / "out.csv", "old")
    with pytest.raises(gu.InputError, match=r"out\.csv: No space left"):
        write_half()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out.csv": "old"}
