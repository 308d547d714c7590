"""Rows that are pairs of nodes, and base rates."""

import pickle
import re
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import gnncal_utils as gu
from gnncal_utils.cli import app
from gnncal_utils.core import links
from gnncal_utils.core.notes import codes_of
from gnncal_utils.metrics import fields
from reproduction.links import simulate

pytestmark = pytest.mark.filterwarnings("error::gnncal_utils.CalibrationWarning")
SPLIT = gu.Split(val=range(450), test=range(450, 900))


def scores(positives, negatives, seed=0):
    """Logits that are calibrated where half of the pairs are links, and their labels, in a random order."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat([1, 0], [positives, negatives]))
    return rng.normal(4 * labels - 2, 2), labels


@pytest.fixture(scope="module")
def given_links(graph):
    """As many pairs as the graph has nodes, so that no shape would stop a row from passing for a node."""
    logits, labels = scores(450, 450)
    edges = graph.edge_index[:, graph.edge_index[0] < graph.edge_index[1]]
    pairs = np.stack([np.arange(900), np.random.default_rng(3).permutation(900)])
    pairs[:, labels == 1] = edges[:, :1350:3]
    seen = edges[:, ~np.isin(edges[0] * 900 + edges[1], pairs.min(0) * 900 + pairs.max(0))]
    return {"pairs": pairs, "logits": logits, "labels": labels, "split": SPLIT, "edge_index": seen}


@pytest.fixture(scope="module")
def linked(given_links):
    return gu.from_links(**given_links)


def test_other_forms_of_the_same_input(given_links, linked):
    other = given_links | {
        "pairs": given_links["pairs"].T.tolist(),
        "logits": None,
        "probs": linked.probs[:, 1],
        "labels": linked.labels.float(),
        "split": {"valid": SPLIT.val, "test": SPLIT.test},
    }
    pred = gu.from_links(**other)
    assert torch.equal(pred.pairs, linked.pairs)
    assert all(torch.allclose(*both) for both in zip(pred.scored(), linked.scored(), strict=True))
    assert repr(pred).startswith("Predictions(900 pairs, 2 classes")


@pytest.mark.parametrize("name", gu.CALIBRATORS)
def test_a_calibrator_refuses_pairs_or_treats_them_as_plain_rows(linked, name):
    warnings.simplefilter("ignore", gu.CalibrationWarning)  # three epochs make no good fit
    options = {"max_epochs": 3} if hasattr(gu.CALIBRATORS[name], "max_epochs") else {}
    calibrator = gu.make_calibrator(name, device="cpu", **options)
    if calibrator.needs:
        with pytest.raises(gu.InputError, match="needs"):
            calibrator.fit(linked)
        return
    plain = linked.replace(links=None, about="nodes")
    better = calibrator.fit(linked).transform(linked)
    assert torch.equal(better.logits, calibrator.fit(plain).transform(plain).logits)
    assert torch.equal(better.pairs, linked.pairs)


def test_nothing_takes_a_pair_for_a_node(linked, given_links, pred):
    seen = given_links["edge_index"]
    other_order = gu.from_links(**given_links | {"pairs": given_links["pairs"][:, ::-1], "edge_index": None})
    for call in (
        lambda: linked.replace(edge_index=seen),
        lambda: linked.replace(about="nodes"),
        lambda: linked.replace(logits=linked.logits[:10], labels=None, split=None),
        lambda: gu.ece_test(*linked.scored(), edge_index=linked.edge_index, nodes=linked.mask()),
        lambda: gu.factor_curve(linked, "homophily"),
        lambda: gu.compare(linked, other_order),
        lambda: gu.compare(linked, linked.replace(links=None, about="nodes", edge_index=seen)),
    ):
        with pytest.raises(gu.InputError):
            call()
    assert "degree" not in gu.node_factors(linked)


@pytest.mark.parametrize("name", ["pairs.npz", "pairs.csv", "pairs.parquet"])
@pytest.mark.parametrize("bipartite", [False, True])
def test_files_keep_the_pairs_and_the_base_rate(given_links, tmp_path, name, bipartite):
    pred = gu.with_base_rate(gu.from_links(**given_links, bipartite=bipartite), 0.01)
    (gu.Predictions.save if name.endswith("npz") else gu.write_csv)(pred, tmp_path / name)
    loaded = gu.load_predictions(tmp_path / name)
    assert (loaded.about, loaded.links.bipartite, loaded.notes) == ("pairs", bipartite, ())
    assert torch.equal(loaded.pairs, pred.pairs)
    assert not name.endswith("npz") or torch.equal(loaded.links.seen, pred.links.seen)
    assert torch.allclose(gu.with_base_rate(loaded, 0.01).probs.double(), pred.probs)
    with pytest.raises(gu.InputError, match="are pairs"):
        gu.load_predictions(tmp_path / name, tmp_path / "edges.csv")


def test_a_users_own_files_and_the_command_line(given_links, tmp_path):
    np.savez(tmp_path / "own.npz", **{key: value for key, value in given_links.items() if key != "split"})
    assert gu.load_predictions(tmp_path / "own.npz").links.seen.shape == given_links["edge_index"].shape
    (tmp_path / "own.csv").write_text("pair_from,pair_to,label,prob_0,prob_1\nann,bo,1,0.2,0.8\ncy,ann,0,0.7,0.3\n")
    assert gu.load_predictions(tmp_path / "own.csv").pairs.tolist() == [[0, 2], [1, 0]]
    (tmp_path / "sheet.csv").write_text("Pair From;PAIR_TO;Rows Are;prob_0;prob_1\n12.0;3; Pairs;0,2;0,8\n")
    assert gu.load_predictions(tmp_path / "sheet.csv").pairs.tolist() == [[12], [3]]
    gu.write_csv(gu.Predictions(logits=[1.0, -1.0], about="graphs"), tmp_path / "graphs.csv")
    assert gu.load_predictions(tmp_path / "graphs.csv").about == "graphs"
    gu.from_links(**given_links).save(tmp_path / "in.npz")
    line = ["calibrate", str(tmp_path / "in.npz"), "--method", "vs", "--out", str(tmp_path / "out.csv")]
    assert CliRunner().invoke(app, line).exit_code == 0
    assert gu.load_predictions(tmp_path / "out.csv").pairs.tolist() == given_links["pairs"].tolist()


@pytest.mark.slow
def test_a_report_speaks_of_pairs(linked):
    embedding = np.random.default_rng(0).normal(size=(900, 3))
    report = gu.audit(linked.replace(logits=3 * linked.logits, embedding=embedding), device="cpu")
    assert report.findings[0] == "over_confident"
    assert "with_base_rate" in report.advice
    assert {"lower degree", "common neighbours"} <= set(report.regions["factor"])
    page = re.sub(r'src="[^"]*"', "", report._repr_html_())
    for text in (str(report), page):
        text = " ".join(text.split()).replace("share a node", "")
        assert re.findall(r".{,30}(?<![-.\w])[Nn]odes?\b", text) == []
    assert report.node_table()[["pair_from", "pair_to"]].to_numpy().T.tolist() == linked.pairs.tolist()
    assert report.left_out == {}


@pytest.mark.slow
def test_pairs_that_share_a_node_do_not_raise_false_alarms():
    rng = np.random.default_rng(0)
    pairs = np.stack([np.arange(10).repeat(80), 20 + np.arange(800)])
    pred = gu.from_links(pairs, logits=rng.normal(0, 2, 800), labels=np.zeros(800))
    found = simulate(pred, rho=0.6, steps=0, shift=0, draws=20)
    assert found["as_pairs"] <= 3
    assert found["as_independent"] >= 7
    assert gu.edge_correlation(pred.replace(labels=pairs[0] % 2, logits=np.ones(800))) == pytest.approx(1)


def test_too_many_pairs_are_said_to_be_taken_as_independent(linked, monkeypatch):
    monkeypatch.setattr(fields, "MOST_PAIRS", 100)
    assert "independence_assumed" in codes_of(gu.audit(linked.replace(split=None), device="cpu").notes)


@given(st.lists(st.tuples(*[st.integers(0, 7)] * 2), min_size=6, max_size=25), st.booleans())
def test_the_counts_of_neighbours_are_those_by_hand(listed, bipartite):
    pairs, seen = listed[:3], listed[3:]
    found = links.Links.of(np.array(pairs) * 10**12, 3, np.array(seen).T * 10**12, bipartite)
    pairs, seen = ([(a, b + 8 * bipartite) for a, b in part] for part in (pairs, seen))
    around = [{a + b - node for a, b in seen if node in (a, b)} - {node} for node in range(16)]
    assert found.common_neighbours().tolist() == [len(around[a] & around[b]) for a, b in pairs]
    assert found.lower_degree().tolist() == [min(len(around[a]), len(around[b])) for a, b in pairs]
    assert found.is_seen().tolist() == [(a, b) in seen or (b, a) in seen for a, b in pairs]


def test_leaks_and_repeats_are_warned_of(given_links, graph, warns):
    doubled = np.c_[given_links["pairs"], given_links["pairs"][::-1]]
    both_ways = {"pairs": doubled, **{key: np.tile(given_links[key], 2) for key in ("logits", "labels")}}
    for code, changes in {
        "held_out_links_seen": {"edge_index": graph.edge_index},
        "held_out_links_trained": both_ways | {"split": gu.Split(train=range(900), test=range(900, 1800))},
        "repeated_pairs": both_ways | {"split": None},
        "logits_like_probabilities": {"logits": torch.tensor(given_links["logits"]).sigmoid()},
    }.items():
        with warns(code):
            assert gu.from_links(**given_links | changes).notes[0].code == code


def test_two_pairs_and_joined_negatives_are_noted():
    pred = gu.from_links([[0, 1], [2, 3]], logits=[2.0, -1.0], labels=[1, 0], edge_index=[[3], [1]])
    assert codes_of(pred.notes) == ["two_pairs", "negative_pairs_joined"]


@pytest.mark.parametrize("pairs", [[[0, 1, 2]], [[0, 1, 2], [1, 2, -1]], [[0, 1, 2], [1, 2, 0.5]], [list("abc")] * 2])
def test_bad_pairs(pairs):
    with pytest.raises(gu.InputError, match="pairs"):
        gu.from_links(pairs, logits=[1.0, 2.0, 3.0])


def test_the_moved_probabilities_hold_where_links_are_rare():
    """The validation rows are one link to three others, and the test rows one to 99."""
    val, test = scores(500, 1500), scores(1000, 99_000, seed=1)
    logits, labels = (np.r_[a, b] for a, b in zip(val, test, strict=True))
    pred = gu.Predictions(logits=logits - np.log(3), labels=labels, split=gu.Split(val=range(2000)))
    moved = gu.with_base_rate(pred, 0.01)
    assert moved.notes == ()
    chance, truth = moved.probs[2000:, 1].numpy(), labels[2000:]
    for low, high in ((0, 0.01), (0.01, 0.1), (0.1, 0.5), (0.5, 1)):
        inside = (low <= chance) & (chance < high)
        assert abs(truth[inside].sum() - chance[inside].sum()) < 3 * chance[inside].sum() ** 0.5
    assert torch.allclose(gu.with_base_rate(moved, 0.25).probs, pred.probs)
    assert torch.equal(gu.with_base_rate(pred.replace(labels=None), 0.01, from_rate=0.25).logits, moved.logits)


def test_moved_probabilities_are_not_judged_or_refitted_at_the_old_rate(linked, warns):
    moved = gu.with_base_rate(gu.make_calibrator("vs").fit(linked).transform(linked), 1e-5)
    assert moved.calibrated_by == "vs, then with_base_rate(1e-05)"
    report = gu.audit(moved, device="cpu")
    assert report.advice.startswith("Do not act on this verdict")
    assert report.calibrator is None
    with warns("already_calibrated"):
        gu.make_calibrator("vs").fit(moved)
    biased = gu.with_base_rate(linked.replace(logits=linked.logits[:, 1] + 2), 0.1)
    assert codes_of(biased.notes) == ["base_rate_from_miscalibrated"]


def test_a_second_move_starts_from_the_first_whatever_the_scores_are_called(linked):
    moved = gu.with_base_rate(linked, 0.01)
    assigned = moved.replace()
    assigned.logits = moved.logits.clone()
    replaced = (moved.replace(logits=moved.logits).replace(labels=None), moved.replace(probs=moved.probs.float()))
    for same in (moved, assigned, pickle.loads(pickle.dumps(moved)), *replaced):
        assert same.base_rate == 0.01
        assert torch.allclose(gu.with_base_rate(same, 0.01).probs.double(), moved.probs, atol=1e-6)
    named = linked.replace(calibrated_by="with_base_rate(0.2)")
    assert torch.equal(gu.with_base_rate(named, 0.01).logits, moved.logits)


def test_moved_scores_that_lost_their_rate_are_not_moved_again_in_silence(linked):
    bare = gu.Predictions(logits=gu.with_base_rate(linked, 0.01).logits, labels=linked.labels, split=SPLIT)
    assert codes_of(gu.with_base_rate(bare, 0.01).notes) == ["base_rate_from_miscalibrated"]


def test_bad_base_rates(linked, pred):
    for rate in (0, 1, 5, "1 %", float("nan")):
        with pytest.raises(gu.InputError, match="rate"):
            gu.with_base_rate(linked, rate)
    with pytest.raises(gu.InputError, match="from_rate="):
        gu.with_base_rate(linked.replace(split=None), 0.1)
    with pytest.raises(gu.InputError, match="4 classes"):
        gu.with_base_rate(pred, 0.1)


@pytest.mark.parametrize("about", ["pairs", "graphs"])
def test_decisions_are_those_for_plain_rows_and_never_read_neighbours(linked, about):
    pred = linked.replace(split=gu.Split(calib=SPLIT.val, test=SPLIT.test))
    plain = pred.replace(links=None, about="nodes")
    pred = pred if about == "pairs" else plain.replace(about=about)
    for rule in (gu.Acceptance(error=0.1), gu.PredictionSets(coverage=0.9)):
        chosen = rule.fit(pred).predict(pred)
        assert chosen.any()
        assert (chosen == rule.fit(plain).predict(plain)).all()
    with pytest.raises(gu.InputError, match=f"these rows are {about}"):
        gu.PredictionSets(score="daps").fit(pred)
