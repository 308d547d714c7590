"""The default calibrator on parts of a graph, on rounded inputs, and after a shift."""

import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.utils import k_hop_subgraph

import gnncal_utils as gu
from gnncal_utils.core.notes import Note, caught_notes, codes_of

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def auto(weak):
    return gu.make_calibrator("auto").fit(weak)


@pytest.fixture(scope="module")
def by_row(auto, weak):
    return auto.transform(weak.replace(edge_index=None)).probs


def part_of(pred, nodes, **changes):
    own = {name: getattr(pred, name)[nodes] for name in ("logits", "embedding", "features")}
    return gu.Predictions(**own | {"edge_index": pred.adjacency[nodes][:, nodes]} | changes)


def assert_close(first, second):
    torch.testing.assert_close(first, second, atol=1e-5, rtol=0)


@given(st.lists(st.integers(0, 899), min_size=1, max_size=40, unique=True))
def test_the_row_part_is_exact_on_any_batch_in_any_order(auto, weak, by_row, nodes):
    with caught_notes():
        assert_close(auto.transform(part_of(weak, nodes, edge_index=[])).probs, by_row[nodes])


def test_the_row_part_is_a_fit_without_edges(weak, by_row):
    alone = weak.replace(edge_index=None)
    assert_close(gu.make_calibrator("auto").fit(alone).transform(alone).probs, by_row)


def test_two_hops_of_context_are_exact_and_seldom_warn(auto, weak):
    whole = auto.transform(weak).probs
    rng = np.random.default_rng(0)
    warned = 0
    for _ in range(50):
        seeds = torch.from_numpy(rng.choice(900, 8, replace=False))
        nodes, _, rows, _ = k_hop_subgraph(seeds, 2, weak.edge_index, num_nodes=900)
        with caught_notes() as notes:
            assert_close(auto.transform(part_of(weak, nodes.numpy()), rows=rows).probs, whole[seeds])
        warned += bool(notes)
    assert warned <= 1


def test_a_known_node_that_lost_its_edges_gets_the_row_part(auto, weak, by_row):
    nodes = np.arange(0, 900, 2)
    with caught_notes():
        named = auto.transform(part_of(weak, nodes, node_ids=nodes))
        unnamed = auto.transform(part_of(weak, nodes))
    lost = named.probs.new_tensor(weak.adjacency[nodes][:, nodes].sum(1) / weak.adjacency[nodes].sum(1).clip(1)) < 0.6
    assert_close(named.probs[lost], by_row[nodes][lost])
    assert (unnamed.probs[lost] - by_row[nodes][lost]).abs().max() > 0.01
    assert codes_of(named.notes) == ["row_part_used"]


def test_rows_that_a_loader_cut_out_get_the_row_part(auto, weak, by_row):
    assert_close(auto.transform(weak.replace(notes=[Note("seed_nodes_only", "")])).probs, by_row)


def test_a_graph_that_is_thinned_all_over_gets_a_warning(auto, weak, warns):
    with warns("degrees_moved", gu.ShiftWarning):
        auto.transform(weak.replace(edge_index=weak.edge_index[:, ::3]))


@pytest.mark.parametrize("name", ["auto", "consensus_free"])
def test_half_precision_moves_probabilities_by_less_than_a_point(name, pred):
    almost_constant = 300 + pred.labels[:, None] + torch.zeros(900, 4)  # half precision rounds its signal
    pred = pred.replace(embedding=torch.cat([pred.embedding, almost_constant * 1.01], 1), features=pred.features / 3)
    calibrator = gu.make_calibrator(name).fit(pred)
    half = pred.replace(**{name: getattr(pred, name).half() for name in ("logits", "embedding", "features")})
    same_class = half.probs.argmax(1) == pred.probs.argmax(1)
    assert (calibrator.transform(half).probs - calibrator.transform(pred).probs)[same_class].abs().max() < 0.01


def test_a_row_is_not_taken_for_a_validation_row_by_its_logits(draw_labels):
    logits = torch.from_numpy(np.random.default_rng(0).normal(size=(2000, 2)))
    pred = gu.Predictions(logits=logits, labels=draw_labels(logits, 0, 0.5), split=gu.Split(val=range(1000)))
    calibrator = gu.make_calibrator("consensus_free").fit(pred)
    nudged = calibrator.transform(pred.replace(logits=logits * 1.001))
    assert (nudged.probs - calibrator.transform(pred).probs).abs().max() < 1e-3


def test_a_retrained_model_gets_a_warning(auto, graph, weak, warns):
    again = gu.train(graph, weak.split, gu.TrainConfig(hidden=16, max_epochs=40), seed=1, device="cpu")
    with warns("embedding_changed", gu.ShiftWarning):
        auto.transform(again.replace(features=weak.features))
    with caught_notes() as warned:
        gu.make_calibrator("ts").fit(weak).transform(again)
    assert "embedding_changed" not in codes_of(warned)


@pytest.mark.parametrize(("classes", "seed"), [(2, 0), (2, 1), (3, 2), (5, 3)])
def test_auto_declines_validation_rows_of_nearly_one_class(classes, seed, draw_labels, warns):
    rng = np.random.default_rng(seed)
    logits = torch.from_numpy(1.2 * rng.normal(size=(3000, classes)))
    labels = draw_labels(logits, seed).numpy()
    val = np.r_[np.flatnonzero(labels == 0)[:57], np.flatnonzero(labels != 0)[:3]]
    pred = gu.Predictions(logits=logits, labels=labels, features=rng.normal(size=(3000, 5)), split=gu.Split(val=val))
    with warns("validation_unlike_rest"):
        assert gu.make_calibrator("auto").fit(pred).chosen == "none"
    with warns("validation_unlike_rest"):
        gu.make_calibrator("vs", max_epochs=5).fit(pred)
    assert gu.audit(pred.replace(split=gu.Split(val=val, test=np.setdiff1d(range(3000), val)))).calibrator is None


@pytest.mark.filterwarnings("error::gnncal_utils.CalibrationWarning")
def test_a_model_that_favours_a_class_is_not_taken_for_skewed_validation_rows(weak):
    favouring = weak.replace(logits=weak.logits + torch.tensor([1.5, 0, 0, 0]))
    assert gu.make_calibrator("auto").fit(favouring).chosen == "consensus"


@pytest.mark.slow
def test_many_isolated_nodes_are_fitted_while_denormals_are_flushed():
    script = f"""
import numpy as np, torch, gnncal_utils as gu
torch.set_flush_denormal(True)
rng = np.random.default_rng(0)
labels = rng.integers(3, size=3000)
logits = np.eye(3)[labels] + rng.normal(size=(3000, 3))
pred = gu.Predictions(logits=logits, labels=labels, edge_index=[[0, 1], [1, 2]], split=gu.Split(val=range(1500)))
assert gu.make_calibrator("consensus").fit(pred).transform(pred).probs.isfinite().all()
stored = gu.load_predictions({str(STORED / "v2/predictions.npz")!r}).replace(edge_index=[])
assert gu.load_calibrator({str(STORED / "v2/calibrators/consensus.npz")!r}).transform(stored).probs.isfinite().all()
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], check=True)


def test_a_consensus_of_format_version_2_warns_on_part_of_a_graph(warns):
    pred = gu.load_predictions(STORED / "v2/predictions.npz")
    calibrator = gu.load_calibrator(STORED / "v2/calibrators/consensus.npz")
    with warnings.catch_warnings(action="error", category=gu.ShiftWarning):
        calibrator.transform(pred)
    with warns("degrees_moved", gu.ShiftWarning):
        calibrator.transform(pred.replace(edge_index=pred.edge_index[:, :20]))


def shifted(seed, labelled, bias=(1.2, 0, -0.6)):
    """A model that is calibrated on its first data; on its second, too sure and wrong about the classes' shares."""
    rng = np.random.default_rng(seed)
    logits = 1.5 * rng.normal(size=(4000, 3))
    home = gu.Predictions(
        logits=logits, labels=(logits + rng.gumbel(size=logits.shape)).argmax(1), split=gu.Split(val=range(1000))
    )
    labels = (logits / 2 + bias + rng.gumbel(size=logits.shape)).argmax(1)
    return home, gu.Predictions(logits=logits, labels=np.where(np.arange(4000) < labelled, labels, -1)), labels


@pytest.mark.parametrize("name", ["auto", "ts", "vs"])
def test_an_update_with_100_labels_corrects_most_of_a_shift(name):
    home, new, labels = shifted(0, labelled=100)
    old = gu.make_calibrator(name).fit(home)
    before, after = (gu.ece(fit.transform(new).probs, labels) for fit in (old, old.update(new)))
    assert after < 0.4 * before


def test_an_update_is_shrunk_toward_the_old_fit_and_updates_add_up():
    home, few, _ = shifted(0, labelled=5)
    _, many, _ = shifted(0, labelled=4000, bias=(0, 0, 0))
    ts = gu.make_calibrator("ts").fit(home)
    assert ts.update(few).temperature < 1.6 * ts.temperature
    assert ts.update(many).temperature == pytest.approx(2, abs=0.15)
    assert ts.update(many).update(few).temperature > 1.6


def test_an_update_matches_classes_by_name():
    home, new, _ = shifted(0, labelled=100)
    auto = gu.make_calibrator("auto").fit(home.replace(class_names="abc"))
    labels = torch.where(new.labels < 0, -1, 2 - new.labels)
    flipped = new.replace(logits=new.logits.flip(1), labels=labels, class_names="cba")
    assert_close(auto.update(flipped).transform(new).probs, auto.update(new).transform(new).probs)


def test_an_update_says_what_is_wrong_with_its_labels(auto, weak, warns):
    with pytest.raises(gu.InputError, match="never uses those of train or test"):
        auto.update(weak.replace(split=gu.Split(weak.split.train, test=~weak.split.train)))
    with pytest.raises(gu.InputError, match="the model's own output"):
        auto.update(auto.transform(weak))
    with warns("labels_reused"):
        auto.update(weak)
    with warns("labels_not_random"):
        auto.update(weak.replace(split=gu.Split(val=weak.probs.amax(1).argsort()[:100])))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([900], "out of range"),
        ([-1], "out of range"),
        ([], "no row"),
        ([True], "mask of 1"),
        (8, "shape"),
        ([0.5], "whole"),
    ],
)
def test_bad_rows_are_refused(auto, weak, rows, message):
    with pytest.raises(gu.InputError, match=message):
        auto.transform(weak, rows=rows)


def test_rows_of_pairs_and_of_sparse_features_keep_their_own(auto, weak):
    part = auto.transform(weak.replace(features=weak.features.to_sparse()), rows=slice(5, 8))
    assert torch.equal(part.features.to_dense(), weak.features[5:8])
    pairs = gu.from_links([[0, 0, 1], [1, 2, 2]], logits=[2, -1, 1], labels=[1, 0, 0], split=gu.Split(val=[0, 1, 2]))
    assert gu.make_calibrator("ts").fit(pairs).transform(pairs, rows=[2]).pairs.tolist() == [[1], [2]]
