"""LCE, the local bias and their kernels, against the dense formulas."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from torch.utils._python_dispatch import TorchDispatchMode

import gnncal_utils as gu
from benchmarks.baselines import dense_lce
from gnncal_utils.metrics.outcomes import Outcomes
from gnncal_utils.metrics.verdict import Checker


def case(seed, nodes=300, width=5):
    rng = np.random.default_rng(seed)
    probs, labels = rng.dirichlet([0.4] * 3, nodes), rng.integers(3, size=nodes)
    return torch.tensor(probs), torch.tensor(labels), torch.tensor(rng.normal(size=(nodes, width)))


@given(st.integers(0, 10**6), st.floats(0.05, 50), st.integers(1, 20), st.sampled_from(["gaussian", "laplacian"]))
def test_equals_the_dense_formula(seed, gamma, bins, kernel):
    probs, labels, h = case(seed)
    distance = torch.cdist(h, h).square() if kernel == "gaussian" else torch.cdist(h, h, p=1) / 5
    errors, sizes = dense_lce(probs, labels, distance, gamma, bins)
    result = gu.lce(probs, labels, h + 1e4, gamma, bins, kernel=kernel)  # far from 0, where float32 would fail
    torch.testing.assert_close(result.per_node, errors, atol=1e-5, rtol=0)
    assert (result.mean, result.max, result.mean_ess) == pytest.approx(
        (errors.mean().item(), errors.max().item(), sizes.mean().item()), rel=1e-4
    )


def test_limits_are_ece_and_the_nodes_own_error():
    probs, labels, h = case(0)
    own = (probs.amax(1) - (probs.argmax(1) == labels).double()).abs().mean().item()
    assert gu.lce(probs, labels, h, gamma=1e12).mean == pytest.approx(gu.ece(probs, labels), abs=1e-6)
    assert gu.lce(probs, labels, h, gamma=1e-12).mean == pytest.approx(own, abs=1e-6)


def test_table_equals_its_cells():
    for cell in gu.lce_table(*case(1), draws=19).itertuples():
        alone, test = gu.lce(*case(1), cell.gamma, cell.bins), gu.lce_test(*case(1), cell.gamma, cell.bins, draws=19)
        assert (cell.lce, cell.ess, cell.floor) == pytest.approx((alone.mean, alone.mean_ess, test.floor), rel=1e-5)


def test_a_table_takes_single_values_too():
    assert gu.lce_table(*case(1), gammas=2, bins=15).equals(gu.lce_table(*case(1), gammas=[2], bins=[15]))


def test_no_square_matrix_even_when_all_nodes_share_a_bin():
    sizes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    with Watch():
        result = gu.lce(*case(0, 6000), bins=1, ess=30, device="cpu")
    assert 6000 < max(sizes) < 6000**2 / 50
    assert result.mean_ess == pytest.approx(30, rel=0.01)


@pytest.mark.parametrize("ess", [5, 30])
def test_equal_ess_removes_the_embeddings_scale(ess):
    probs, labels, h = case(0, 1500)
    small, large = (gu.lce(probs, labels, h * scale, ess=ess) for scale in (1e-3, 1e3))
    assert small.mean_ess == pytest.approx(ess, rel=0.01)
    assert (small.mean, small.gamma * 1e12) == pytest.approx((large.mean, large.gamma), rel=0.01)


def test_impossible_bandwidths(warns):
    with warns("ess_out_of_reach"):
        assert gu.lce(*case(0), ess=200).mean_ess < 200
    for options, message in [
        ({"ess": 301}, "only 300"),
        ({"ess": 5, "gamma": 1}, "not both"),
        ({"gamma": 0}, "above 0"),
        ({"seed": -1}, "seed"),
    ]:
        with pytest.raises(gu.InputError, match=message):
            gu.lce(*case(0), **options)


def test_sampled_queries_are_exact_and_state_their_error():
    whole = gu.lce(*case(0, 2000))
    samples = [gu.lce(*case(0, 2000), queries=200, seed=seed) for seed in range(40)]
    drawn = samples[0].per_node.isfinite()
    assert (drawn.sum(), whole.sampling_error) == (200, 0)
    torch.testing.assert_close(samples[0].per_node[drawn], whole.per_node[drawn], atol=1e-6, rtol=0)
    assert np.std([sample.mean for sample in samples]) == pytest.approx(samples[0].sampling_error, rel=0.35)


def test_unlabelled_rows_are_in_no_neighbourhood():
    probs, labels, h = case(0)
    result = gu.lce(probs, torch.where(torch.arange(300) < 100, -1, labels), h)
    assert result.per_node[:100].isnan().all()
    torch.testing.assert_close(result.per_node[100:], gu.lce(probs[100:], labels[100:], h[100:]).per_node)


def test_hops_pass_through_unscored_nodes_and_stop_at_gaps():
    probs, labels, _ = case(0, 5)
    path, scored = [[0, 1, 2, 3, 4], [1, 2, 3, 4, 5]], [5, 0, 2, 3, 7]  # node 7 is isolated
    place = torch.tensor([5, 0, 2, 3, 1e6]).double()
    by_hops = gu.lce(probs, labels, gu.GraphLocality(path, scored), gamma=4, bins=1)
    torch.testing.assert_close(
        by_hops.per_node, gu.lce(probs, labels, place, gamma=4, bins=1).per_node, atol=1e-4, rtol=0
    )


def test_a_mask_that_is_shorter_than_the_graph_is_refused(pred):
    scored_rows = np.ones(int(pred.mask().sum()), dtype=bool)  # it would place the rows on the first nodes
    with pytest.raises(gu.InputError, match=r"nodes=pred.mask\(\)"):
        gu.GraphLocality(pred.edge_index, scored_rows)
    with pytest.raises(gu.InputError, match=r"nodes=pred.mask\(\)"):
        gu.ece_test(*pred.scored(), edge_index=pred.edge_index, nodes=scored_rows)


@pytest.mark.parametrize("kind", ["hops", "diffusion"])
def test_graph_locality_finds_an_error_planted_on_communities(kind):
    rng = np.random.default_rng(0)
    community, source = np.arange(1500) // 50, np.repeat(np.arange(1500), 4)
    edges = [source, community[source] * 50 + rng.integers(50, size=len(source))]
    correct = rng.random(1500) < 0.75 + np.where(community % 2, 0.15, -0.15)
    bias = gu.local_bias(np.full(1500, 0.75), correct, gu.GraphLocality(edges, np.ones(1500, bool), kind))
    assert bias.rms == pytest.approx(0.15, abs=0.04)
    assert bias.test.p_value < 0.01


def test_piece_sees_an_error_that_follows_proximity():
    rng = np.random.default_rng(0)
    sparse = np.arange(4000) % 2 == 0
    h, correct = (
        rng.normal(size=(4000, 2)) * np.where(sparse, 50, 1)[:, None],
        rng.random(4000) < np.where(sparse, 0.6, 0.9),
    )
    for reference in (None, h[::3] + 0.01):
        result = gu.piece(np.full(4000, 0.75), correct, h, reference=reference)
        assert gu.ece(np.full(4000, 0.75), correct) < 0.02 < 0.12 < result.observed
        assert result.floor < 0.03
    assert gu.piece(np.full(4000, 0.75), correct, h, groups=1).observed < 0.02


def test_a_table_of_tests_is_corrected(pred):
    table = gu.lce_table(*pred.scored(), pred.embedding[pred.mask()], bins=[10], draws=19)
    assert table["p_adjusted"].tolist() == gu.adjust_p_values(table["p_value"]).tolist()


@given(st.integers(0, 10**6), st.integers(2, 40), st.integers(1, 30))
def test_local_bias_reads_a_ridge_regression_through_the_nearest_neighbours(seed, ess, bins):
    probs, labels, h = case(seed, 100)
    bias = gu.local_bias(probs, labels, h, bins=bins, ess=ess, draws=2)
    outcomes = Outcomes(probs, labels)
    confidence, residual = outcomes.confidence, outcomes.curve.residual
    distance, nearest = (part[:, 1:].numpy() for part in torch.cdist(h, h).square().sort())
    count = round(1.5 * ess)
    assert bias.gamma == pytest.approx(distance[:, count - 1].mean(), rel=1e-4)
    for node in range(3):
        others, kernel = nearest[node, :count], np.exp(-distance[node, :count] / bias.gamma)
        line = Ridge(1 / bins**2).fit(confidence[others, None], residual[others], kernel / kernel.sum())
        assert bias.per_node[node] == pytest.approx(line.predict([[confidence[node]]])[0], abs=1e-4)
    assert bias.test.observed == pytest.approx(np.mean(residual * bias.per_node.numpy()), abs=1e-6)


def test_the_neighbours_do_not_depend_on_the_confidences(pred):
    other = pred.replace(logits=pred.logits.roll(1, 0))
    first, second = (Checker(each, queries=100).nearest for each in (pred, other))
    assert np.array_equal(first.nodes, second.nodes)
    assert np.array_equal(first.weights, second.weights)


def test_the_bandwidth_of_a_local_bias_gives_it_again():
    bias = gu.local_bias(*case(0), draws=9)
    assert gu.lce_test(*case(0), bias.gamma, null="global", draws=9) == bias.test
    assert gu.local_bias(*case(0), bias.gamma / 10, draws=9).mean_square != bias.mean_square


def test_the_binned_local_bias_has_the_neighbourhoods_of_the_lce():
    probs, labels, h = case(0)
    bias = gu.local_bias(probs, labels, h, bins=3, draws=9, method="binned")
    assert bias.gamma == gu.lce(probs, labels, h, bins=3, ess=30).gamma
    assert bias.test == gu.lce_test(probs, labels, h, bins=3, null="global", draws=9, method="binned")
    node_bins = (3 * probs.amax(1)).long()
    kernel = (-torch.cdist(h, h).square() / bias.gamma).exp().fill_diagonal_(0) * (node_bins == node_bins[:, None])
    around = kernel @ torch.tensor(Outcomes(probs, labels).curve.residual) / kernel.sum(1)
    torch.testing.assert_close(bias.per_node, around, atol=1e-5, rtol=0)


def test_tied_neighbours_are_drawn_by_lot():
    right = np.arange(1000) >= 250  # the first rows are all wrong, and must not stand for the rest
    bias = gu.local_bias([0.75] * 1000, right, np.zeros(1000), draws=19)
    assert bias.per_node.mean().abs() < 0.01
    assert bias.per_node.std() == pytest.approx((0.75 * 0.25 / 45) ** 0.5, rel=0.15)


def test_the_local_bias_refuses_what_it_cannot_measure():
    for options in [{"method": "nearest"}, {"bins": 0}, {"ess": 301}, {"gamma": -1}, {"gamma": 1, "ess": 5}]:
        with pytest.raises(gu.InputError, match=next(iter(options))):
            gu.local_bias(*case(0), **options)
    with pytest.raises(gu.InputError, match="labels"):
        gu.local_bias([0.7], [1], [0], gamma=1)
