"""What every rule promises, as every calibrator does."""

import dataclasses
import warnings

import numpy as np
import pytest
import torch

import gnncal_utils as gu
from gnncal_utils.core import storage
from gnncal_utils.core.notes import caught_notes, codes_of
from gnncal_utils.decisions.estimate import assign_roles
from gnncal_utils.decisions.rule import decide_together
from gnncal_utils.decisions.scores import SCORES

RULES = {
    **{score: gu.PredictionSets(score=score) for score in SCORES},
    "by class": gu.PredictionSets(score="aps", by="class"),
    "by group": gu.PredictionSets(score="lac", by="site"),
    "accept": gu.Acceptance(error=0.15),
    "accept model": gu.Acceptance(error=0.16, confidence=0.5, score="model"),
    "accept by group": gu.Acceptance(error=0.25, by="site"),
    "accept by class": gu.Acceptance(error=0.3, confidence=0.6, by="class"),
    "precision": gu.Threshold(precision=0.7),
    "recall by group": gu.Threshold(recall=0.7, by="site", score="model"),
    "costs": gu.Threshold(costs=(1, 3)),
}
pytestmark = pytest.mark.filterwarnings("error::gnncal_utils.CalibrationWarning")


@pytest.fixture(scope="module", params=RULES)
def fitted(request, divided):
    rule = dataclasses.replace(RULES[request.param]).fit(divided)
    decisions = rule.predict(divided)
    assert decisions.dtype == torch.bool
    assert 0 < decisions.sum() < decisions.numel()
    return rule, decisions


def rows_of(pred, rows, edges, **changes):
    """Unlabelled predictions made of these rows."""
    fields = {name: getattr(pred, name)[rows] for name in ("logits", "embedding", "features")}
    return gu.Predictions(**fields | changes, edge_index=edges, groups={"site": pred.groups["site"][rows]})


def test_test_labels_are_hidden(fitted, divided):
    rule, decisions = fitted
    other = divided.replace(labels=torch.where(divided.split.test, (divided.labels + 1) % 4, divided.labels))
    assert dataclasses.replace(rule).fit(other).predict(other).equal(decisions)


def test_a_saved_rule_needs_no_labels_and_no_split(fitted, divided, tmp_path):
    rule, decisions = fitted
    rule.save(tmp_path / "rule.npz")
    assert all(values.dtype != object for values in np.load(tmp_path / "rule.npz", allow_pickle=False).values())
    loaded = gu.load_rule(tmp_path / "rule.npz")
    assert repr(loaded) == repr(rule)
    assert loaded.predict(divided.replace(labels=None, split=None)).equal(decisions)


def test_a_fit_is_handed_over_whole(fitted, divided):
    rule, decisions = fitted
    assert dataclasses.replace(rule).load_fit(*rule.dump_fit()).predict(divided).equal(decisions)


def test_renumbering_and_an_unrelated_component_change_no_row(fitted, divided):
    rule, decisions = fitted
    order = np.random.default_rng(0).permutation(900)
    rows = np.r_[np.arange(300), order]
    edges = torch.cat(
        [torch.arange(600).view(2, -1) % 299, 300 + torch.from_numpy(order.argsort())[divided.edge_index]], 1
    )
    logits = torch.cat([5 * divided.logits[:300].flip(1), divided.logits[order]])
    with warnings.catch_warnings(action="ignore", category=gu.ShiftWarning):
        assert rule.predict(rows_of(divided, rows, edges, logits=logits))[300:].equal(decisions[order])


def test_classes_are_matched_by_name(fitted, divided):
    rule, decisions = fitted
    order = [2, 0, 3, 1]
    moved = divided.replace(logits=divided.logits[:, order], class_names=list("2031"), labels=None, positive=None)
    assert rule.predict(moved).equal(decisions[:, order] if decisions.ndim == 2 else decisions)


def test_moved_scores_warn_once(fitted, divided):
    with warnings.catch_warnings(record=True, action="always") as caught:
        fitted[0].predict(divided.replace(logits=4 * divided.logits))
    assert [warning.category for warning in caught] == [gu.ShiftWarning]
    assert caught[0].filename == __file__


@pytest.mark.parametrize("with_calib", [True, False])
def test_the_labels_of_the_threshold_do_not_reach_the_estimate(with_calib, divided, weak):
    pred = divided if with_calib else weak
    roles = assign_roles(pred, learns=True, seed=0)
    assert len(roles.fit)
    assert not np.intersect1d(roles.fit, roles.pool).size
    labels = pred.labels.clone()
    labels[roles.threshold.nodes] = (labels[roles.threshold.nodes] + 1) % 4
    first = gu.PredictionSets().fit(pred)
    second = gu.PredictionSets().fit(pred.replace(labels=labels))
    assert first.chance(pred).equal(second.chance(pred))
    assert second.predict(pred).sum() > first.predict(pred).sum()
    assert codes_of(first.notes) == ([] if with_calib else ["threshold_from_val"])


def test_calibrated_inputs(divided, weak, warns):
    scaled = gu.make_calibrator("ts").fit(weak).transform(weak)
    with warns("threshold_rows_reused"):
        gu.PredictionSets(score="lac").fit(scaled)
    rule = gu.PredictionSets().fit(scaled.replace(split=divided.split))
    rule.predict(scaled)
    with warns("calibration_differs") as caught:
        rule.predict(weak)
    assert "by ts" in str(caught[0].message)


def test_rows_gives_the_decisions_of_those_rows_in_their_order(fitted, divided):
    rule, decisions = fitted
    rows = np.random.default_rng(0).permutation(900)[:300]
    assert rule.predict(divided, rows=rows).equal(decisions[rows])
    assert rule.predict(divided, rows=divided.split.test).equal(decisions[divided.split.test])
    assert rule.chance(divided, rows=rows).equal(rule.chance(divided)[rows])


def test_a_batch_that_is_cut_out_gets_a_warning(fitted, divided, warns):
    with warns("degrees_moved", gu.ShiftWarning):
        fitted[0].predict(rows_of(divided, np.arange(64), edges=[]))


def test_an_update_reads_no_test_label_and_leaves_the_old_rule(fitted, divided, tmp_path):
    rule, decisions = fitted
    moved = divided.replace(logits=3 * divided.logits)
    scrambled = moved.replace(labels=torch.where(divided.split.test, (divided.labels + 1) % 4, divided.labels))
    rule.update(scrambled).save(tmp_path / "rule.npz")
    assert gu.load_rule(tmp_path / "rule.npz").predict(moved).equal(rule.update(moved).predict(moved))
    assert rule.predict(divided).equal(decisions)


def test_a_check_finds_wrong_labels_and_no_fault_in_right_ones(fitted, divided):
    rule, _ = fitted
    new = divided.replace(labels=torch.where(divided.split.test, divided.labels, -1), split=None)
    assert not rule.check(new).broken
    assert rule.check(new.replace(labels=torch.where(new.labels < 0, -1, (new.labels + 1) % 4))).broken


def test_new_data_must_have_the_inputs_of_the_fit(divided, warns):
    rule = gu.PredictionSets().fit(divided)
    with pytest.raises(gu.InputError, match="the rule was fitted with node features"):
        rule.predict(divided.replace(features=None))
    with warns("graph_lacking"):
        rule.predict(divided.replace(edge_index=None))
    snaps = gu.PredictionSets(score="snaps").fit(divided)
    with pytest.raises(gu.InputError, match="have 5 columns"):
        snaps.predict(divided.replace(features=divided.features[:, :5]))
    with pytest.raises(gu.InputError, match="fitted on the classes"):
        snaps.predict(gu.Predictions(probs=[0.5]))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda pred: gu.Acceptance(error=5), "fraction between 0 and 1"),
        (lambda pred: gu.Acceptance(confidence=1), "confidence must"),
        (lambda pred: gu.PredictionSets(coverage=float("nan")), "finite"),
        (lambda pred: gu.PredictionSets(score="tps"), "one of auto, lac"),
        (lambda pred: gu.PredictionSets(by=[0, 1]), "by must be"),
        (lambda pred: gu.PredictionSets(score="lac", by="country").fit(pred), "they have 'site'"),
        (lambda pred: gu.PredictionSets(score="daps").fit(pred.replace(edge_index=None)), "needs the graph"),
        (lambda pred: gu.PredictionSets(score="snaps").fit(pred.replace(features=None)), "needs node features"),
        (lambda pred: gu.Acceptance().fit(pred.replace(split=None)), "mark them with calib"),
        (lambda pred: gu.Acceptance().fit(pred.logits), "expected Predictions"),
        (lambda pred: gu.Acceptance().predict(pred), "not fitted"),
        (lambda pred: gu.risk_coverage(pred, [1, 2]), "one value a row"),
    ],
)
def test_bad_input(make, message, divided):
    with pytest.raises(gu.InputError, match=message):
        make(divided)


def test_other_files_are_refused(divided, tmp_path):
    path = tmp_path / "file.npz"
    divided.save(path)
    with pytest.raises(gu.InputError, match="holds a saved 'predictions'"):
        gu.load_rule(path)
    gu.PredictionSets(score="lac").fit(divided).save(path)
    with pytest.raises(gu.InputError, match="kind must be one of sets"):
        gu.load_rule(path, "acceptance")
    storage.save(path, "rule", storage.load(path, "rule")[0], {})
    with pytest.raises(gu.InputError, match="damaged"):
        gu.load_rule(path)


def test_notes_keep_their_codes_in_a_file(simulate, tmp_path, warns):
    with warns("too_few_threshold_labels"):
        rule = gu.Acceptance().fit(simulate(30))
    rule.save(tmp_path / "rule.npz")
    loaded = gu.load_rule(tmp_path / "rule.npz")
    assert loaded.notes == rule.notes
    assert codes_of(loaded.notes) == ["too_few_threshold_labels", "estimate_not_fitted"]


def test_rules_that_decide_together_give_what_each_gives_and_say_each_thing_once(weak):
    def new_rules():
        return [gu.Acceptance(error=0.001), gu.PredictionSets()]

    rules = new_rules()
    with caught_notes() as warned:
        decided = decide_together(rules, weak, fit=True)
    assert (codes_of(warned), codes_of(decided.notes)) == (["too_few_threshold_labels"], ["threshold_from_val"])
    with caught_notes():
        for alone in new_rules():
            assert np.array_equal(alone.fit(weak).predict(weak), decided.by_kind[alone.kind])
            assert np.array_equal(alone.chance(weak), decided.chance)
    again = decide_together(rules, weak, fit=False)
    assert codes_of(again.notes) == ["threshold_from_val", "too_few_threshold_labels"]


def test_an_input_that_the_fit_lacked_is_noted(divided):
    rule = gu.PredictionSets().fit(divided.replace(embedding=None))
    (note,) = decide_together([rule], divided, fit=False).notes
    assert note.code == "input_unused"
    assert "the rule" in note
