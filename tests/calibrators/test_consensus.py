"""What the consensus calibrators promise beyond the contract that all calibrators keep."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.linear_model import Ridge

import gnncal_utils as gu
from gnncal_utils.calibrators.consensus import opinions
from gnncal_utils.calibrators.consensus.weighing import TEMPERATURE_PRIOR, weigh_temperature
from gnncal_utils.calibrators.ties import CAPS, Ties, tie


def calibrated(name, pred):
    return gu.make_calibrator(name).fit(pred).transform(pred)


def ignoring_features(classes, model, features, nodes=4000):
    """A calibrated model of the strength `model`, and features of the strength `features` that it did not read."""
    rng = np.random.default_rng(1)
    labels = rng.integers(classes, size=nodes)
    truth = np.eye(classes)[labels]
    return gu.Predictions(
        logits=model * (model * truth + rng.normal(size=truth.shape)),
        features=features * truth + rng.normal(size=truth.shape),
        labels=labels,
        split=gu.Split(range(400), range(400, 1000), range(1000, nodes)),
    )


def test_ridge_gives_each_row_the_prediction_of_a_fit_without_it(monkeypatch):
    monkeypatch.setattr(opinions, "PENALTIES", (3,))
    rng = np.random.default_rng(0)
    x = rng.normal(size=(12, 5)).astype(np.float32)
    y = rng.normal(size=(12, 2)).astype(np.float32)
    weights, intercept, left_out = opinions.ridge(torch.from_numpy(x), torch.from_numpy(y))
    expected = [Ridge(3).fit(np.delete(x, i, 0), np.delete(y, i, 0)).predict(x[[i]])[0] for i in range(12)]
    np.testing.assert_allclose(left_out, expected, atol=1e-4)
    np.testing.assert_allclose(x @ weights.numpy() + intercept.numpy(), Ridge(3).fit(x, y).predict(x), atol=1e-4)


def test_the_temperature_integrals_equal_those_on_a_fine_grid(pred):
    logits = pred.logits[pred.mask("val")][:40].double()
    labels = pred.labels[pred.mask("val")][:40]
    grid = np.linspace(-8, 8, 1601)
    likelihood = np.array([float((logits / np.exp(t)).softmax(1)[range(40), labels].prod()) for t in grid])
    masses = likelihood * TEMPERATURE_PRIOR.pdf(grid) * 0.01
    temperature, log_ratio = weigh_temperature(logits, labels)
    assert np.log(temperature) == pytest.approx(masses @ grid / masses.sum(), abs=0.02)
    assert log_ratio == pytest.approx(np.log(masses.sum() / likelihood[800]), abs=0.05)


def test_a_tie_is_the_best_that_a_kept_class_allows():
    truth = np.array([0.05, 0.45, 0.35, 0.15])
    rules = [{"type": "eq", "fun": lambda p: p.sum() - 1}, {"type": "ineq", "fun": lambda p: p[0] - p}]
    best = minimize(
        lambda p: -truth @ np.log(p), np.full(4, 0.25), bounds=[(1e-3, 1)] * 4, constraints=rules, tol=1e-12
    )
    np.testing.assert_allclose(tie(torch.tensor(truth[None]), torch.tensor([[0]]))[0], best.x, atol=1e-4)


@given(st.integers(0, 1000), st.integers(2, 9), st.floats(-0.3, 8), st.sampled_from(CAPS), st.sampled_from([1, 5, 900]))
def test_any_correction_keeps_the_class_and_gives_probabilities(seed, classes, threshold, cap, sharpness):
    rng = np.random.default_rng(seed)
    predicted = rng.integers(classes, size=50)
    allowed = (rng.random((50, classes)) < 0.8) | np.eye(classes, dtype=bool)[predicted]
    probs = softmax(np.where(allowed, sharpness * rng.normal(size=allowed.shape), -np.inf), axis=1)
    ties = Ties(*map(torch.from_numpy, (probs, predicted, allowed)))
    kept = ties.apply(threshold, cap).numpy()
    np.testing.assert_allclose(kept.sum(1), 1)
    assert kept.min() >= 0
    assert not kept[~allowed].any()
    assert np.array_equal(ties.logits(torch.tensor([threshold, cap], dtype=torch.float64)).argmax(1), predicted)


def test_where_the_consensus_agrees_with_the_model_the_correction_changes_nothing():
    probs = torch.from_numpy(np.random.default_rng(0).normal(size=(200, 4))).softmax(1)
    ties = Ties(probs, probs.argmax(1), probs > 0)
    np.testing.assert_allclose(ties.apply(*ties.best_correction()), probs)


@pytest.mark.slow
@pytest.mark.parametrize(("classes", "model", "features"), [(2, 0.6, 2), (5, 0.4, 2), (9, 1.4, 3), (9, 0.2, 3)])
def test_confidence_stays_honest_when_the_features_overrule_the_model_often(classes, model, features):
    pred = ignoring_features(classes, model, features)
    kept = calibrated("auto", pred).scored()
    free = calibrated("consensus_free", pred).scored()
    assert gu.accuracy(*free) > gu.accuracy(*kept) + 0.2
    assert gu.nll(*free) < gu.nll(*kept) < 0.9 * gu.nll(*pred.scored())
    assert gu.ece(*kept) < 0.05  # ties alone give over 0.1


def test_ties_do_not_jump_when_two_rivals_change_places():
    probs = torch.tensor([[0.6, 0.2 + 1e-6, 0.2 - 1e-6], [0.6, 0.2 - 1e-6, 0.2 + 1e-6]], dtype=torch.float64)
    first, second = Ties(probs, torch.tensor([0, 0]), probs > 0).apply(threshold=2, cap=0.5)
    assert first[0] < 0.4
    assert (first - second).abs().max() < 1e-4


def test_a_validation_node_with_an_id_does_not_see_its_own_label(pred):
    """Labels that are noise cannot be predicted, though a regression on 400 columns can learn them by heart."""
    noise = torch.from_numpy(np.random.default_rng(0).integers(4, size=len(pred.labels)))
    corrupted = pred.replace(
        node_ids=[f"n{node}" for node in range(len(noise))],
        labels=torch.where(pred.split.val & (torch.arange(len(noise)) % 2 == 0), noise, pred.labels),
    )
    calibrator = gu.make_calibrator("consensus_free").fit(corrupted)
    redrawn = pred.split.val & (torch.arange(len(noise)) % 2 == 0)

    def nll_of_noise(inputs):
        return gu.nll(calibrator.transform(inputs).probs[redrawn], noise[redrawn])

    disguised = corrupted.replace(node_ids=None)  # no node is recognised, so none is left out
    assert nll_of_noise(corrupted) > np.log(4)
    assert nll_of_noise(corrupted.replace(logits=pred.logits.half())) > np.log(4)
    assert nll_of_noise(disguised) < nll_of_noise(corrupted) - 0.03


def test_the_trace_that_leaving_a_node_out_leaves_is_not_taken_for_evidence():
    pred = ignoring_features(2, 1.5, 0)
    pred = pred.replace(features=np.ones((4000, 2)), split=gu.Split(val=range(4000)), node_ids=range(4000))
    assert gu.nll(*calibrated("consensus_free", pred).scored("val")) > 0.99 * gu.nll(*pred.scored("val"))


def test_a_second_run_of_the_model_that_rounds_differently_gives_the_same(pred):
    calibrator = gu.make_calibrator("consensus").fit(pred)
    jitter = 1 + 1e-6 * torch.from_numpy(np.random.default_rng(0).normal(size=pred.logits.shape)).float()
    for again in (pred.replace(logits=pred.logits * jitter + 3), pred.replace(probs=pred.probs)):
        assert (calibrator.transform(again).probs - calibrator.transform(pred).probs).abs().max() < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("missing", [(), ("features",), ("features", "embedding"), ("edge_index", "embedding")])
def test_it_gains_on_ts_with_whatever_there_is(missing, graph):
    truth = torch.nn.functional.one_hot(graph.y)
    noise = torch.from_numpy(np.random.default_rng(0).normal(size=(2, *truth.shape))).float()
    given = {"edge_index": graph.edge_index, "features": graph.x, "embedding": truth + noise[1]}
    given |= dict.fromkeys(missing)
    pred = gu.Predictions(logits=truth + noise[0], labels=graph.y, split=gu.public_split(graph), **given)
    assert gu.nll(*calibrated("auto", pred).scored()) < 0.97 * gu.nll(*calibrated("ts", pred).scored())


@pytest.mark.slow
def test_auto_takes_the_simplest_explanation_that_suffices():
    useless = ignoring_features(3, 1.5, 0).replace(split=gu.Split(range(400), range(400, 4000)))
    cases = {"none": useless, "ts": useless.replace(logits=3 * useless.logits), "consensus": ignoring_features(3, 1, 2)}
    assert [gu.make_calibrator("auto").fit(pred).chosen for pred in cases.values()] == list(cases)


@pytest.mark.slow
def test_with_25_labels_auto_harms_a_calibrated_model_far_less_than_ts_does(draw_labels):
    logits = torch.from_numpy(np.random.default_rng(0).normal(0, 2, (300, 4)))
    truth = logits.softmax(1)
    harm = {"ts": 0.0, "auto": 0.0}
    for seed in range(20):
        pred = gu.Predictions(logits=logits, labels=draw_labels(logits, seed), split=gu.Split(val=range(25)))
        for name in harm:
            harm[name] += float((truth * (truth / calibrated(name, pred).probs).log()).sum(1).mean()) / 20
    assert harm["auto"] < harm["ts"] / 3


def test_the_weights_say_what_counted():
    weights = gu.make_calibrator("consensus").fit(ignoring_features(3, 1, 2)).weights
    from_features = ("centroid", "linear", "features_linear", "features_curved")
    assert sum(weights[name] for name in from_features) > 1 > abs(weights["logits_linear"] + weights["logits_curved"])
