"""What the tests make of a graph. test_validity.py has the simulations."""

import numpy as np
import pytest
import torch

import gnncal_utils as gu


def test_the_graph_keyword_places_the_rows(pred):
    mask = pred.mask()
    by_mask = gu.ece_test(*pred.scored(), edge_index=pred.edge_index, nodes=mask)
    assert by_mask == gu.ece_test(*pred.scored(), edge_index=pred.adjacency, nodes=mask.nonzero()[:, 0])
    assert by_mask == gu.ece_test(pred.probs, pred.labels.where(mask, -1), edge_index=pred.edge_index)
    assert gu.ece_test(*pred.scored(), edge_index=[]) == gu.ece_test(*pred.scored())
    with pytest.raises(gu.InputError, match=r"nodes=pred.mask\(\)"):
        gu.ece_test(*pred.scored(), edge_index=pred.edge_index)
    with pytest.raises(gu.InputError, match="one for each row"):
        gu.ece_test(*pred.scored(), edge_index=pred.edge_index, nodes=[0, 5])


def test_edge_correlation_is_pearsons(pred):
    flat = pred.replace(probs=0.125 + 0.5 * torch.eye(4)[pred.probs.argmax(1)], split=None)
    right = (flat.probs.argmax(1) == flat.labels).numpy()
    start, end = flat.adjacency.tocoo().coords
    assert gu.edge_correlation(flat) == pytest.approx(np.corrcoef(right[start], right[end])[0, 1], abs=1e-4)
    assert gu.edge_correlation(flat.replace(edge_index=[])) is None
