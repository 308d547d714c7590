import numpy as np
import pytest
import torch

import gnncal_utils as gu


def test_factors_by_hand():
    """The path 0-1-2-3 and the isolated node 4. Node 0 trains; edges are directed, repeated and looped."""
    pred = gu.Predictions(
        probs=[0.9, 0.8, 0.6, 0.3, 0.5],
        labels=[1, 1, 0, 0, 1],
        edge_index=[[0, 1, 1, 2, 2], [1, 2, 2, 3, 2]],
        split=gu.Split([0], None, [1, 2, 3, 4]),
    )
    table = gu.node_factors(pred)
    assert table["degree"].tolist() == [2, 2, 1, 0]
    assert table["distance"].tolist() == [1, 2, 3, np.inf]
    np.testing.assert_allclose(table["relative_confidence"], [0.05, -0.15, 0.1, 0], atol=1e-6)
    np.testing.assert_allclose(table["homophily"], [0, 0, np.log(2), 0])
    np.testing.assert_allclose(table["agreement"], [1, 0.5, 0, np.nan])
    assert table.loc[4, "entropy"] == pytest.approx(np.log(2))


def test_homophily_separates_right_from_wrong_in_a_calibrated_model_too(pred, remake, draw_labels):
    logits = 6 * pred.logits
    curve = gu.factor_curve(remake(pred, logits=logits, labels=draw_labels(logits, 0)), "homophily", draws=99)
    assert curve["count"].sum() == pred.mask().sum()
    assert curve.loc[-0.5, "gap_redrawn"] > 0.1 > 0 > curve.loc[1.0, "gap_redrawn"]
    assert curve[["gap_low", "gap_high", "error_low", "error_high"]].isna().all(axis=None)  # it has no valid null


def test_a_missing_input_is_named(pred, remake):
    with pytest.raises(gu.InputError, match="distance needs edge_index and training nodes"):
        gu.factor_curve(remake(pred, split=None), "distance")


def test_factor_test_finds_an_error_planted_on_distance(pred, remake, draw_labels):
    logits, far = 6 * pred.logits, torch.zeros(len(pred.labels), dtype=torch.bool)
    far[gu.node_factors(pred).query("distance > 2").index.tolist()] = True
    labels = torch.where(far, draw_labels(logits, 0, 10), draw_labels(logits, 0))
    assert gu.factor_test(remake(pred, logits=logits, labels=labels), "distance").p_value <= 0.01


def test_homophily_has_no_p_value(pred):
    assert np.isnan(gu.factor_test(pred, "homophily", draws=3).p_value)
