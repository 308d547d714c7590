import numpy as np
import pandas as pd
import pytest
import torch
from mapie.risk_control import BinaryClassificationController
from scipy.special import expit, logit

import gnncal_utils as gu
from gnncal_utils.core.notes import caught_notes, codes_of
from gnncal_utils.decisions.threshold import precision_threshold, recall_threshold

pytestmark = pytest.mark.filterwarnings("error::gnncal_utils.CalibrationWarning")


def rare(rows=3000, tasks=(), seed=0):
    """Calibrated log-odds with a tenth of positives, their labels, and a split whose first two thirds are calib."""
    rng = np.random.default_rng(seed)
    log_odds = rng.normal(-3.5, 2, (rows, *tasks))
    calib = np.arange(rows) < 2 * rows // 3
    return log_odds, (rng.random(log_odds.shape) < expit(log_odds)).astype(int), gu.Split(test=~calib, calib=calib)


def scored(**fields):
    log_odds, labels, split = rare()
    return gu.Predictions(**{"logits": log_odds, "labels": labels, "split": split} | fields)


@pytest.mark.parametrize("decimals", [8, 0], ids=["distinct", "tied"])
@pytest.mark.parametrize(("aim", "level"), [("recall", 0.9), ("precision", 0.4)])
def test_the_bound_fails_no_more_often_than_stated(aim, level, decimals):
    rng = np.random.default_rng(0)
    log_odds, _, _ = rare(5000)
    chance = expit(log_odds)
    scores = (1.5 * log_odds + 1).round(decimals)  # not calibrated
    reached = []
    for _ in range(200):
        rows = rng.integers(5000, size=1000)
        positive = rng.random(1000) < chance[rows]
        if aim == "recall":
            reached.append(chance[scores >= recall_threshold(scores[rows[positive]], level, 0.9)].sum() / chance.sum())
        else:
            flagged = scores >= precision_threshold(scores, scores[rows], positive, level, 0.9)
            reached.append(chance[flagged].mean() if flagged.any() else 1)
    assert np.mean(np.array(reached) < level) <= 0.12
    assert np.median(reached) < level + 0.15


def test_a_recall_is_cut_where_mapie_cuts_it_when_it_tests_every_score_in_sequence():
    log_odds, labels, _ = rare()
    probs = expit(log_odds)
    grid = np.sort(probs[labels == 1])
    theirs = BinaryClassificationController(
        lambda p: np.c_[1 - p, p], "recall", 0.9, list_predict_params=grid, fwer_method="fixed_sequence"
    ).calibrate(probs, labels)
    expected = logit(theirs.valid_predict_params.max())
    assert recall_threshold(log_odds[labels == 1], 0.9, 0.9) == pytest.approx(expected, abs=2e-4)


def test_costs_cut_where_the_true_probability_pays_though_the_model_is_miscalibrated():
    log_odds, labels, split = rare(12_000)
    rule = gu.Threshold(costs=(1, 9)).fit(gu.Predictions(logits=2 * log_odds + 3, labels=labels, split=split))
    assert expit((logit(rule.threshold) - 3) / 2) == pytest.approx(0.1, abs=0.015)


@pytest.mark.parametrize(("aim", "flags"), [("recall", True), ("precision", False)])
def test_too_few_positives_say_how_many_are_needed(aim, flags, warns):
    def perfect(positives):
        labels = np.arange(100) < positives
        return gu.Predictions(probs=np.where(labels, 0.9, 0.1), labels=labels, split=gu.Split(calib=range(100)))

    with warns("too_few_positives") as caught:
        rule = gu.Threshold(**{aim: 0.9}).fit(perfect(21))
    assert "at least 22 positives" in str(caught[0].message)
    assert rule.predict(perfect(21)).tolist() == [flags] * 100
    assert gu.Threshold(recall=0.9).fit(perfect(22)).predict(perfect(22)).sum() == 22


def test_an_aim_that_the_scores_cannot_serve_is_warned_of(warns):
    rounded = scored(logits=None, probs=expit(rare()[0]).round(1))
    with warns("everything_flagged"):
        assert gu.Threshold(recall=0.95).fit(rounded).predict(rounded).all()
    with warns("nothing_flagged"):
        assert not gu.Threshold(precision=0.95).fit(scored()).predict(scored()).any()


def test_the_positive_class_is_saved_and_no_order_of_columns_changes_it(tmp_path):
    log_odds, labels, split = rare()
    probs = np.c_[expit(log_odds), expit(-log_odds)]
    first = gu.Predictions(probs=probs, labels=1 - labels, split=split, class_names=["fraud", "sound"])
    second = gu.Predictions(probs=probs[:, ::-1], labels=labels, split=split, class_names=["sound", "fraud"])
    expected = gu.Threshold(recall=0.9).fit(scored()).predict(scored())
    for pred in (first, second):
        gu.Threshold(recall=0.9).fit(pred).save(tmp_path / "rule.npz")
        rule = gu.load_rule(tmp_path / "rule.npz")
        assert rule.positive == "fraud"
        assert rule.predict(first).equal(expected)
        assert rule.predict(second.replace(labels=1 - labels), split.test).equal(
            expected[split.test]
        )  # fraud is common
    with pytest.raises(gu.InputError, match="fitted to find 'fraud'"):
        rule.predict(first.replace(positive="sound"))


def test_one_class_against_the_rest(simulate):
    pred = simulate(1000)
    with pytest.raises(gu.InputError, match="positive="):
        gu.Threshold(recall=0.9).fit(pred)
    rule = gu.Threshold(recall=0.9).fit(pred.replace(positive=2))
    assert rule.predict(pred).equal(pred.probs[:, 2] >= rule.threshold)
    assert 0.87 < rule.evaluate(pred).loc[0, "recall"] < 0.96


@pytest.mark.parametrize(("aim", "new_is_flagged"), [({"recall": 0.8}, True), ({"precision": 0.3}, False)])
def test_each_group_gets_the_threshold_that_it_would_get_alone(aim, new_is_flagged, warns):
    log_odds, labels, split = rare()
    odd = np.arange(3000) % 2 == 1
    pred = scored(logits=log_odds - 3 * odd, groups={"site": np.where(odd, "b", "a")})
    rule = gu.Threshold(**aim, by="site").fit(pred)
    alone = gu.Predictions(logits=log_odds[odd] - 3, labels=labels[odd], split=gu.Split(calib=split.calib[odd]))
    assert rule.thresholds.loc["b", "threshold"] == gu.Threshold(**aim).fit(alone).threshold
    with warns("unseen_group"):
        flagged = rule.predict(pred.replace(groups={"site": np.where(odd, "c", "a")}))
    assert flagged[~odd].equal(rule.predict(pred)[~odd])
    assert (flagged[odd] == new_is_flagged).all()


def test_acceptance_warns_when_its_mistakes_fall_on_the_rare_class(simulate, warns):
    with warns("mistakes_on_rare_class"):
        gu.Acceptance(0.05).fit(scored())
    assert "mistakes_on_rare_class" not in codes_of(gu.Acceptance(0.1).fit(simulate(2000, classes=2)).notes)


def test_acceptance_keeps_its_bound_in_a_group_that_the_others_would_hide(simulate):
    pred = simulate(4000, 4000, classes=2)
    poor = np.arange(8000) % 10 == 0
    labels = np.where(poor & (np.random.default_rng(0).random(8000) < 0.25), 1 - pred.labels, pred.labels)
    pred = pred.replace(labels=labels, groups={"site": np.where(poor, "poor", "good")})
    assert gu.Acceptance(0.1).fit(pred).predict(pred)[poor].float().mean() > 0.5
    with caught_notes() as warned:
        accepted = gu.Acceptance(0.1, by="site").fit(pred).predict(pred)
    assert codes_of(warned) == ["nothing_accepted"]
    assert not accepted[poor].any()
    assert accepted[~poor].float().mean() > 0.5


@pytest.fixture(scope="module")
def tasks():
    log_odds, labels, split = rare(tasks=[3])
    return gu.MultiLabel(logits=log_odds, labels=labels, split=split, task_names=["a", "b", "c"])


@pytest.mark.parametrize("aim", [{"recall": 0.9}, {"precision": 0.4}, {"costs": (1, 5)}])
def test_tasks_are_fitted_at_once_saved_as_one_file_and_matched_by_name(aim, tasks, tmp_path):
    alone = torch.stack([gu.Threshold(**aim).fit(task).predict(task) for _, task in tasks.items()], dim=1)
    gu.Threshold(**aim).fit(tasks).save(tmp_path / "rule.npz")
    rule = gu.load_rule(tmp_path / "rule.npz")
    assert rule.predict(tasks).equal(alone)
    assert list(rule.thresholds.index) == list(rule.evaluate(tasks)["task"]) == ["a", "b", "c"]
    new = gu.MultiLabel(logits=pd.DataFrame(tasks.logits.numpy(), columns=["a", "b", "c"])[["c", "a"]])
    assert rule.predict(new, rows=range(1000)).equal(alone[:1000, [2, 0]])
    assert (rule.chance(new) >= torch.tensor(rule.thresholds["threshold"][["c", "a"]].tolist())).equal(alone[:, [2, 0]])
    with pytest.raises(gu.InputError, match="needs a MultiLabel"):
        rule.predict(tasks["a"])


def test_tasks_without_labels_share_one_warning_and_keep_their_rule_in_an_update(tasks):
    some = tasks.replace(labels=torch.where(torch.tensor([True, False, False]), tasks.labels, torch.nan))
    with caught_notes() as warned:
        rule = gu.Threshold(recall=0.9).fit(some)
    assert codes_of(warned) == codes_of(rule.notes) == ["too_few_positives"]
    assert rule.predict(some).all(0).tolist() == [False, True, True]

    rule = gu.Threshold(recall=0.9).fit(tasks)
    moved = some.replace(logits=tasks.logits - torch.tensor([2, 0, 0]))
    assert {name: check.broken for name, check in rule.check(moved).items()} == {"a": True}
    assert rule.update(moved).predict(moved).equal(rule.predict(tasks))


@pytest.mark.parametrize(
    "options", [{}, {"recall": 0.9, "precision": 0.5}, {"recall": 90}, {"costs": 3}, {"costs": (0, 1)}]
)
def test_one_sound_aim_is_needed(options):
    with pytest.raises(gu.InputError):
        gu.Threshold(**options)
