"""Sparse features with far more columns than they use. One number for each column would take 8 TiB or more."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch

import gnncal_utils as gu
from gnncal_utils.calibrators import features

WIDTH = 2**41


def spread(pred, width=WIDTH):
    """The same features, with empty columns between them."""
    x = sp.csr_array(pred.features.numpy())
    indices = x.indices.astype(np.int64) * (width // x.shape[1]) + 1
    return pred.replace(features=sp.csr_array((x.data, indices, x.indptr), (x.shape[0], width)))


@pytest.mark.parametrize("name", ["auto", "consensus", "consensus_free", "support_ts", "gets"])
def test_empty_columns_cost_a_calibrator_nothing_and_change_nothing(name, weak, tmp_path):
    options = {"max_epochs": 5} if name == "gets" else {}
    gu.make_calibrator(name, **options).fit(spread(weak)).save(tmp_path / "wide.npz")
    expected = gu.make_calibrator(name, **options).fit(weak).transform(weak)
    assert torch.equal(gu.load_calibrator(tmp_path / "wide.npz").transform(spread(weak)).logits, expected.logits)


@pytest.mark.parametrize(
    "make", [gu.PredictionSets, lambda: gu.PredictionSets(score="snaps"), lambda: gu.Acceptance(0.3)]
)
def test_nor_a_rule(make, weak, tmp_path):
    make().fit(spread(weak)).save(tmp_path / "wide.npz")
    loaded = gu.load_rule(tmp_path / "wide.npz")
    expected = make().fit(weak).predict(weak)
    assert expected.any()
    assert torch.equal(loaded.predict(spread(weak)), expected)
    with pytest.raises(gu.InputError, match="120 columns"):
        loaded.predict(weak)


@pytest.mark.parametrize("name", ["support_stack", "snaps"])
def test_a_column_that_the_fit_never_saw_counts_as_if_it_had_been_kept(name, weak, monkeypatch):
    old = weak.replace(features=torch.nn.functional.pad(weak.features, (0, 40)))
    new = old.replace(features=torch.cat([weak.features, weak.features[:, :40]], dim=1))

    def result():
        if name == "snaps":
            return gu.PredictionSets(score=name).fit(old).predict(new)
        return gu.make_calibrator(name).fit(old).transform(new).probs

    with_all_columns = result()
    monkeypatch.setattr(features, "MOST_EMPTY", 10)
    torch.testing.assert_close(result(), with_all_columns)


def test_a_users_calibrator_is_refused_features_that_it_could_not_get_dense(weak):
    class Mine(gu.Calibrator):
        name = "mine"
        needs = ("features",)

        def learn(self, pred):
            return {"total": pred.features.sum()}

        def apply(self, pred, state):
            return 2 * pred.logits

    assert Mine().fit(spread(weak, 1200)).state["total"] == pytest.approx(float(weak.features.sum()))
    with pytest.raises(gu.InputError, match=r"too large for mine.*4,194,304 columns.*14\.1 GiB"):
        Mine().fit(spread(weak, 2**22))
