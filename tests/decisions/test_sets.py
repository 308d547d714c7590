import numpy as np
import pytest
import torch
from mapie.classification import SplitConformalClassifier
from scipy.stats import kstest
from sklearn.base import BaseEstimator, ClassifierMixin

import gnncal_utils as gu
from gnncal_utils.core import storage
from gnncal_utils.decisions import scores
from gnncal_utils.decisions.estimate import Estimate
from gnncal_utils.decisions.sets import conformal_threshold, coverage_range

pytestmark = pytest.mark.filterwarnings("error::gnncal_utils.CalibrationWarning")


class Given(ClassifierMixin, BaseEstimator):
    """A fitted classifier whose input is its probabilities."""

    def fit(self, x, y):
        self.classes_ = np.arange(x.shape[1])
        self.n_features_in_ = x.shape[1]
        return self

    def predict_proba(self, x):
        return x

    def predict(self, x):
        return x.argmax(1)


def mapie(pred, score, coverage):
    probs = pred.logits.double().softmax(1).numpy()
    calib = pred.split.calib.numpy()
    model = Given().fit(probs, None)
    sets = SplitConformalClassifier(model, confidence_level=coverage, conformity_score=score, random_state=0)
    return sets.conformalize(probs[calib], pred.labels.numpy()[calib]), probs


@pytest.mark.parametrize("coverage", [0.8, 0.9, 0.95])
def test_lac_gives_the_sets_of_mapie(coverage, simulate):
    pred = simulate(499)
    theirs, probs = mapie(pred, "lac", coverage)
    ours = gu.PredictionSets(coverage, "lac").fit(pred).predict(pred)
    assert np.array_equal(ours, theirs.predict_set(probs)[1][:, :, 0])


def test_aps_gives_the_scores_of_mapie_and_sets_of_the_same_size(simulate):
    pred = simulate(3000, 3000, classes=6, scale=1)
    theirs, probs = mapie(pred, "aps", 0.9)
    u = np.random.RandomState(0).uniform(size=3000)
    true_scores = scores.aps(probs[:3000], u)[np.arange(3000), pred.labels[:3000]]
    assert true_scores == pytest.approx(theirs.conformity_scores.ravel())
    sets = theirs.predict_set(probs, conformity_score_params={"include_last_label": "randomized"})[1]
    ours = gu.PredictionSets(0.9, "aps").fit(pred).predict(pred)
    assert ours.sum(1).double().mean() == pytest.approx(sets.sum(1).mean(), rel=0.03)


def test_the_hashed_numbers_are_uniform_and_follow_the_seed(simulate):
    probs = simulate(3000).probs.double().numpy()
    drawn = [scores.uniforms(probs, seed) for seed in range(50)]
    assert kstest([kstest(u, "uniform").pvalue for u in drawn], "uniform").pvalue > 0.01
    assert np.abs(np.corrcoef([*drawn, probs.max(1)])[0, 1:]).max() < 0.06


@pytest.mark.parametrize("density", [0.05, 0.4])
def test_raps_daps_and_snaps_equal_their_dense_formulas(density):
    rng = np.random.default_rng(0)
    x = (rng.random((18, 200)) < density).astype(float)  # under 20 nodes, so that no tie decides who is near
    x[0] = 0
    edges = rng.integers(1, 18, size=(2, 30))
    pred = gu.Predictions(logits=rng.normal(size=(18, 7)), edge_index=edges, features=3 * x)
    rows = Estimate(pred.class_names, 1, None, {}).apply(pred)
    found = {name: scores.compute(name, rows, scores.learn(name, rows, 0), 0, np.arange(18)) for name in scores.SCORES}

    def mean(weights):
        weights = weights * (1 - np.eye(18))
        weights += np.diag(weights.sum(1) == 0)
        return weights @ found["aps"] / weights.sum(1, keepdims=True)

    unit = x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1)
    around = mean(pred.adjacency.toarray())
    ranks = (-rows.probs).argsort(1).argsort(1) + 1
    assert found["raps"] == pytest.approx(found["aps"] + 0.01 * np.maximum(ranks - 5, 0))
    assert found["daps"] == pytest.approx((found["aps"] + around) / 2)
    assert found["snaps"] == pytest.approx((found["aps"] + around + mean(unit @ unit.T)) / 3)


def test_snaps_says_when_a_graph_is_too_large(divided, monkeypatch):
    monkeypatch.setattr(scores, "SNAPS_MOST_NODES", 899)
    with pytest.raises(gu.InputError, match=r"too large for snaps.*900 nodes"):
        gu.PredictionSets(score="snaps").fit(divided)


def test_snaps_says_when_binarised_features_tell_nothing(divided, warns):
    with warns("features_all_alike"):
        gu.PredictionSets(score="snaps").fit(divided.replace(features=divided.features + 1))


def test_coverage_is_as_promised_and_wanders_as_the_floor_says():
    rng = np.random.default_rng(0)
    draws = rng.random((2000, 249))
    covered = np.array([(draw[49:] <= conformal_threshold(draw[:49], 0.9)).mean() for draw in draws])
    low, high = coverage_range(np.array([49]), np.array([200]), 0.9, rng)
    assert covered.mean() == pytest.approx(0.9, abs=0.003)
    assert 0.94 < ((low <= covered) & (covered <= high)).mean() < 0.975


@pytest.mark.parametrize("by", ["class", "site"])
def test_each_class_or_group_gets_its_coverage(by, simulate):
    pred = simulate(4000, 4000, classes=3)
    hard = (pred.labels == 0) if by == "class" else torch.arange(8000) % 3 == 0
    pred = pred.replace(logits=torch.where(hard[:, None], pred.logits.flip(0), pred.logits), groups={"site": hard})
    name = "true class 0" if by == "class" else "site = True"
    overall = gu.PredictionSets(0.8, "lac").fit(pred).evaluate(pred).set_index("region")
    each = gu.PredictionSets(0.8, "lac", by).fit(pred).evaluate(pred).set_index("region")
    assert overall.loc[name, "coverage"] < overall.loc[name, "low"] - 0.1
    assert each.loc[name, "low"] <= each.loc[name, "coverage"] <= each.loc[name, "high"]


def test_the_table_has_classes_degrees_and_regions(divided):
    sets = gu.PredictionSets(score="daps").fit(divided)
    table = sets.evaluate(divided)
    inside = sets.predict(divided)[divided.mask()]
    assert {"all", "label", "degree", "cluster", "group"} <= set(table["factor"])
    assert table.loc[0, "size"] == inside.sum(1).double().mean()
    assert table.loc[0, "coverage"] == inside.gather(1, divided.scored()[1][:, None]).double().mean()


def test_too_few_labels_give_full_sets(simulate, warns):
    with warns("too_few_threshold_labels") as caught:
        assert gu.PredictionSets(0.95).fit(simulate(18)).predict(simulate(18)).all()
    assert all(count in str(caught[0].message) for count in ("19 labels", "has 18"))
    assert not gu.PredictionSets(0.95).fit(simulate(19)).predict(simulate(19)).all()


def test_an_empty_class_or_group_and_an_unseen_group(simulate, warns):
    pred = simulate(200, 200)
    pred = pred.replace(labels=pred.labels.clamp(max=2), groups={"site": ["a"] * 390 + ["b"] * 10})
    with warns("too_few_threshold_labels") as of_class:
        assert gu.PredictionSets(by="class").fit(pred).predict(pred).all(0).tolist() == [False, False, False, True]
    with warns("too_few_threshold_labels") as of_group:
        rule = gu.PredictionSets(by="site").fit(pred)
    assert rule.thresholds["labels"].to_dict() == {"a": 200, "b": 0}
    new = pred.replace(groups={"site": ["a"] * 370 + ["c"] * 30})
    with warns("unseen_group") as of_unseen:
        assert rule.predict(new)[370:].all()
    for caught, name in ((of_class, "'3'"), (of_group, "'b'"), (of_unseen, "'c'")):
        assert name in str(caught[0].message)
    with warns("unseen_group"):
        assert rule.evaluate(new).set_index("region").loc["site = c", "low"] == 1


@pytest.mark.parametrize(
    ("saved", "given"),
    [
        (["2019", "2020"], ["2019.0", "2020.0"]),
        (["2019.0", "2020.0"], [2019, 2020]),
        (["2019.0", "2020.0"], ["2019.0", "2020.00"]),
        (["2019", "2020"], np.float32([2019, 2020])),
        (["Orle\u0301ans", "Paris "], ["Orl\u00e9ans", "Paris"]),
    ],
)
def test_a_saved_group_is_found_in_any_spelling(saved, given, simulate, tmp_path):
    pred = simulate(400, 200)
    second = np.arange(600) % 2
    rule = gu.PredictionSets(0.8, "lac", by="site").fit(pred.replace(groups={"site": second}))
    rule.save(tmp_path / "rule.npz")
    meta, arrays = storage.load(tmp_path / "rule.npz", "rule")
    storage.save(tmp_path / "rule.npz", "rule", meta, arrays | {"sets_strata": np.array(saved)})
    sets = gu.load_rule(tmp_path / "rule.npz").predict(pred.replace(groups={"site": np.array(given)[second]}))
    assert sets.equal(rule.predict(pred.replace(groups={"site": second})))


def test_two_spellings_in_the_fit_are_one_group(simulate):
    pred = simulate(400, 200).replace(groups={"year": ["2019", "2019.0", "02019"] * 200})
    assert gu.PredictionSets(by="year").fit(pred).thresholds["labels"].to_dict() == {"02019": 133, "2019": 267}


@pytest.mark.parametrize("score", ["lac", "aps"])
def test_tied_scores_keep_the_coverage(score):
    pred = gu.Predictions(
        probs=[[0.6, 0.3, 0.1]] * 100, labels=[0] * 60 + [1] * 35 + [2] * 5, split=gu.Split(calib=range(100))
    )
    assert gu.PredictionSets(0.9, score).fit(pred).predict(pred).tolist() == [[True, True, False]] * 100


@pytest.mark.parametrize(("score", "mask"), [("auto", -torch.inf), ("lac", -1e9), ("snaps", -torch.inf)])
def test_a_class_that_is_ruled_out_is_in_no_set(score, mask, divided):
    barred = (divided.labels != 3) & (torch.arange(900) % 2 == 0)
    logits = divided.logits.clone()
    logits[barred, 3] = mask
    pred = divided.replace(logits=logits)
    sets = gu.PredictionSets(0.99, score).fit(pred).predict(pred)
    assert not sets[barred, 3].any()
    assert sets[pred.split.calib].gather(1, pred.labels[pred.split.calib, None]).double().mean() >= 0.99


def test_a_model_that_rules_out_true_classes_cannot_be_covered(simulate, warns):
    pred = simulate(200)
    pred.logits[:, 0] = -torch.inf
    with warns("true_class_ruled_out"):
        gu.PredictionSets(score="lac").fit(pred)


def test_auto_is_smaller_where_the_features_know_more(divided):
    sizes = [gu.PredictionSets(score=score).fit(divided).predict(divided).sum() for score in ("auto", "lac")]
    assert sizes[0] < 0.8 * sizes[1]
