import numpy as np
import pytest
import torch
from scipy.special import expit

import gnncal_utils as gu
from gnncal_utils.core.notes import codes_of
from gnncal_utils.decisions.acceptance import candidate_thresholds, loosest_passing

pytestmark = pytest.mark.filterwarnings("error::gnncal_utils.CalibrationWarning")


@pytest.mark.slow
@pytest.mark.parametrize("claimed", [1, 3, 0.3], ids=["calibrated", "over-confident", "under-confident"])
def test_the_bound_fails_no_more_often_than_stated_and_accepts_much(claimed):
    rng = np.random.default_rng(0)
    log_odds = rng.normal(2, 2, 20_000)
    risk = expit(-log_odds)
    candidates = candidate_thresholds(claimed * log_odds, 500, 0.05, 0.9, calibrated=claimed == 1)
    failures = []
    shares = []
    for _ in range(400):
        rows = rng.integers(len(risk), size=500)
        threshold = loosest_passing(candidates, claimed * log_odds[rows], rng.random(500) < risk[rows], 0.05, 0.9)
        accepted = claimed * log_odds >= threshold
        failures.append(accepted.any() and risk[accepted].mean() > 0.05)
        shares.append(accepted.mean())
    assert 0.02 < np.mean(failures) <= 0.11
    assert np.mean(shares) > 0.25  # 0.54 could be accepted if the risks were known


def test_the_testing_stops_at_the_first_failure():
    log_odds = np.repeat([3.0, 2.0, 1.0], [45, 5, 1000])
    wrong = log_odds == 2
    assert loosest_passing(np.array([3.0, 2.0, 1.0]), log_odds, wrong, 0.05, 0.9) == 3


@pytest.mark.parametrize(("error", "needed"), [(0.1, 22), (0.05, 45), (0.01, 230)])
@pytest.mark.parametrize("part", ["val", "calib"])
def test_too_few_labels_accept_nothing_and_say_how_many(error, needed, part, warns):
    def perfect(labels):
        split = gu.Split(**{part: range(labels)})
        return gu.Predictions(logits=np.linspace(6, 9, labels), labels=[1] * labels, split=split)

    with warns("too_few_threshold_labels"):
        rule = gu.Acceptance(error, score="model").fit(perfect(needed - 1))
    assert codes_of(rule.notes)[-1] == "too_few_threshold_labels"
    assert f"{needed} labels" in rule.notes[-1]
    assert not rule.predict(perfect(needed)).any()
    assert (rule.labels_needed, rule.threshold) == (needed, np.inf)
    assert gu.Acceptance(error, score="model").fit(perfect(needed)).predict(perfect(needed)).all()


def test_a_model_that_errs_too_often_is_not_accepted(warns):
    pred = gu.Predictions(probs=[1.0] * 500, labels=[1, 1, 1, 0] * 125, split=gu.Split(calib=range(500)))
    with warns("nothing_accepted") as caught:
        assert not gu.Acceptance().fit(pred).predict(pred).any()
    assert "500 of 500 labelled rows, with 125 wrong" in str(caught[0].message)


def test_options_have_their_effect(simulate):
    pred = simulate(1000)
    counts = [
        gu.Acceptance(*options).fit(pred).predict(pred).sum() for options in ((0.1, 0.99), (0.1, 0.6), (0.2, 0.6))
    ]
    assert counts[0] < counts[1] < counts[2]


def test_confidences_that_round_to_one_are_still_ranked(simulate):
    pred = simulate(1000, classes=2)
    sharp = pred.replace(logits=40 * pred.logits)
    assert (sharp.probs.amax(1) == 1).float().mean() > 0.7
    assert gu.Acceptance(0.03).fit(sharp).predict(sharp).float().mean() > 0.3


def test_it_ranks_by_the_chance_of_the_models_own_class(divided):
    rule = gu.Acceptance(0.15).fit(divided)
    chance = rule.chance(divided)
    assert chance.min() < 0.25  # which no calibrator that keeps the class can say
    assert rule.predict(divided).equal(chance >= rule.threshold)
    assert gu.risk_coverage(divided, chance)["risk"].mean() < 0.7 * gu.risk_coverage(divided)["risk"].mean()
    accepted = rule.predict(divided) & divided.mask()
    wrong = divided.probs.argmax(1) != divided.labels
    assert rule.evaluate(divided).loc[0, "error"] == wrong[accepted].double().mean()


def test_tied_rows_share_their_mistakes_whatever_their_order():
    for labels in ([1, 1, 0, 0], [1, 0, 1, 0]):
        table = gu.risk_coverage(gu.Predictions(probs=[0.9, 0.8, 0.8, 0.6], labels=labels))
        assert table["risk"].tolist() == pytest.approx([0, 1 / 4, 1 / 3, 1 / 2])
        assert table["coverage"].tolist() == [0.25, 0.5, 0.75, 1]


@pytest.mark.slow
def test_the_report_has_the_rules_shares_and_test_labels_set_none(divided, weak):
    better = weak.replace(logits=weak.logits + 0.5 * torch.eye(4)[weak.labels])
    for pred, score in ((divided, "auto"), (better, "model")):
        other = pred.replace(labels=torch.where(pred.split.test, 0, pred.labels), embedding=None)
        report = gu.audit(other)
        found = report.to_dict()["acceptance"]
        rule = gu.Acceptance(0.1, score=score).fit(pred.replace(embedding=None))
        assert found["score"] == score
        assert 0 < found["levels"][2]["accepted"] == rule.predict(other)[pred.mask()].double().mean()
        assert "At 1, 5 and 10 % error" in str(report)
