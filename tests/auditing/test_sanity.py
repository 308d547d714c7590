"""Mixed-up labels and copied rows are named, and good input that looks a little like them is not."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import make_classification
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier
from typer.testing import CliRunner

import gnncal_utils as gu
from gnncal_utils.auditing.sanity import notes_on_copies, suspect_labels
from gnncal_utils.cli import app
from gnncal_utils.core.notes import codes_of


def calibrated(rows, classes, scale=2.0, lead=0.0, seed=0):
    """Logits, and labels that are drawn from them. A `lead` makes class 0 the common one."""
    rng = np.random.default_rng(seed)
    logits = scale * rng.normal(size=(rows, classes))
    logits[:, 0] += lead
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(1)


def thirds(rows):
    return gu.Split(None, range(rows // 3), range(rows // 3, rows))


def doubt(logits, labels):
    return suspect_labels(gu.Predictions(logits=logits, labels=labels), seed=0)


def test_labels_from_minus_one_are_questioned_and_nothing_is_handed_out():
    logits, labels = calibrated(900, 3)
    report = gu.audit(gu.Predictions(logits=logits, labels=labels - 1, split=thirds(900)))
    assert report.findings == ["suspect_labels"]
    assert "suspect_labels" in codes_of(report.notes)
    assert "label 0 meant class 1" in report.verdict
    assert "label 1 meant class 2" in report.verdict
    restored = (logits.argmax(1) == labels)[300:][labels[300:] > 0].mean()
    assert f"would be {100 * restored:.1f} %" in report.verdict
    assert report.advice.startswith("Do not recalibrate")
    assert "add 1" in report.advice
    assert (report.calibrator, report.recommendation, report.acceptance) == (None, None, None)
    assert "gnncal calibrate" not in str(report)
    assert report.to_dict()["suspect_labels"]["chance"] > 2 * report.metrics["accuracy"]


@pytest.mark.parametrize(("rows", "classes", "lead"), [(60, 2, 0), (600, 2, 4), (200, 7, 0), (600, 7, 6), (600, 40, 0)])
def test_labels_that_are_shifted_by_one_class_are_questioned(rows, classes, lead):
    logits, labels = calibrated(rows, classes, lead=lead)
    assert doubt(logits, labels) is None
    assert doubt(logits, (labels + 1) % classes)


def test_a_rare_class_that_is_never_predicted_still_shows_swapped_labels():
    logits, labels = calibrated(4000, 2, scale=0.8, lead=5)
    assert not logits.argmax(1).any()
    assert doubt(logits, labels) is None
    assert doubt(logits, 1 - labels)["chance"] == 0.5


def test_a_weak_model_with_swapped_labels_is_questioned_once_there_are_rows_enough():
    logits, labels = calibrated(4000, 2, scale=0.3)
    assert 0.41 < (logits.argmax(1) != labels).mean() < 0.45
    assert doubt(logits, 1 - labels)["chance"] == 0.5
    assert doubt(logits[:100], 1 - labels[:100]) is None


def test_an_untrained_model_claims_too_little_to_cast_doubt():
    logits, labels = calibrated(2000, 2, scale=0.8)
    assert doubt(logits, 1 - labels)
    assert doubt(logits / 100, 1 - labels) is None


def test_two_swapped_classes_are_named_though_accuracy_stays_above_chance():
    logits, labels = calibrated(1000, 4, scale=3)
    found = doubt(logits, np.array([0, 1, 3, 2])[labels])
    assert found["chance"] is None
    assert "label 2 meant class 3" in found["reason"]
    assert "label 0" not in found["reason"]


def test_labels_that_avoid_the_prediction_are_questioned_though_no_matching_helps():
    logits, _ = calibrated(1000, 12)
    labels = (logits.argmax(1) + np.random.default_rng(1).integers(1, 12, 1000)) % 12
    assert doubt(logits, labels)["chance"] == pytest.approx(1 / 12, abs=0.005)


@pytest.mark.parametrize("rows", [8, 40, 2000])
@pytest.mark.parametrize(("classes", "lead"), [(2, 0), (2, 2), (7, 0), (7, 4)])
def test_a_model_that_has_learned_nothing_casts_no_doubt_on_the_labels(rows, classes, lead):
    for seed in range(5):
        _, labels = calibrated(rows, classes, lead=lead, seed=seed)
        noise, _ = calibrated(rows, classes, seed=100 + seed)
        assert doubt(noise, labels) is None
        assert doubt(noise + np.arange(classes) / classes, labels) is None  # it leans to the rarer classes


@pytest.mark.parametrize("classes", [2, 7, 40])
def test_an_accuracy_far_below_chance_is_questioned_unless_the_ranking_is_good(classes):
    logits, labels = calibrated(3000, classes, scale=1, lead=6)
    noise, _ = calibrated(3000, classes, scale=1, seed=1)
    towards_a_rare_class = 12 * np.eye(classes)[1]
    assert doubt(noise + towards_a_rare_class, labels)["chance"] == 1 / classes
    assert doubt(logits + towards_a_rare_class, labels) is None


def test_class_weights_may_take_accuracy_below_a_half():
    logits, labels = calibrated(3000, 2, scale=1, lead=4)
    logits[:, 1] += 5
    assert (logits.argmax(1) == labels).mean() < 0.35
    assert doubt(logits, labels) is None


@pytest.mark.parametrize(("classes", "scale"), [(2, 1), (7, 2), (3, 100)])
def test_repeated_rows_get_a_note(classes, scale):
    logits, labels = calibrated(60, classes, scale)
    rows = np.random.default_rng(0).permutation(1200) % 60
    report = gu.audit(gu.Predictions(logits=logits[rows], labels=labels[rows], node_ids=range(1200)))
    (note,) = [note for note in report.notes if note.code == "rows_repeated"]
    assert note.startswith("1,140 of the 1,200")
    assert "copies" in report.advice


@pytest.mark.parametrize("part", ["train", "val", "calib"])
@pytest.mark.parametrize("others", [0, 2000])
def test_rows_that_are_copied_as_test_rows_get_a_note(part, others):
    logits, labels = calibrated(100 + others, 3)
    rows = np.r_[:100, : 100 + others]
    split = gu.Split(test=range(100, len(rows)), **{part: range(100)})
    (note,) = notes_on_copies(gu.Predictions(logits=logits[rows], labels=labels[rows], split=split))
    assert note.code == "rows_in_two_parts"
    assert note.startswith("100 of")
    assert part in note


@pytest.mark.parametrize("digits", [2, 8])
def test_a_few_copied_rows_are_found_and_so_is_a_sample_with_replacement(digits):
    logits, labels = calibrated(600, 4)
    probs = torch.tensor(logits).softmax(1).round(decimals=digits)
    rows = np.r_[:300, 260:600]
    leaked = gu.Predictions(probs=probs[rows], labels=labels[rows], split=gu.Split(None, range(300), range(300, 640)))
    assert codes_of(notes_on_copies(leaked)) == ["rows_in_two_parts"]
    rows = np.random.default_rng(0).choice(100, 1000)
    assert codes_of(notes_on_copies(gu.Predictions(probs=probs[rows], labels=labels[rows]))) == ["rows_repeated"]


@pytest.mark.parametrize("rows", [150, 600])
def test_rounded_scores_that_share_mistakes_on_the_common_class_are_no_copies(rows):
    logits, labels = calibrated(rows, 2, scale=1, lead=5)
    weighted = torch.tensor(logits + np.array([0, 5])).softmax(1).round(decimals=2)
    assert notes_on_copies(gu.Predictions(probs=weighted, labels=labels, split=thirds(rows))) == []


def test_twins_that_a_random_split_has_parted_are_no_copies():
    logits, labels = calibrated(1600, 4)
    rows = np.random.default_rng(0).permutation(np.r_[:1600, :400])
    assert notes_on_copies(gu.Predictions(logits=logits[rows], labels=labels[rows], split=thirds(2000))) == []


@pytest.mark.parametrize("rows", [90, 3000])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("scale", [1, 4, 50])
def test_rounded_and_saturated_scores_are_no_copies(rows, classes, scale):
    logits, labels = calibrated(rows, classes, scale)
    probs = torch.tensor(logits).softmax(1)
    coarse = [{"probs": probs.round(decimals=2)}, {"probs": probs.half()}, {"logits": logits.round().clip(-6, 6)}]
    for scores in coarse:
        assert notes_on_copies(gu.Predictions(**scores, labels=labels, split=thirds(rows))) == []


@pytest.mark.slow
@pytest.mark.parametrize("separation", [0.7, 4])
def test_the_leaves_of_trees_are_no_copies(separation):
    shape = {"n_informative": 6, "n_classes": 5, "class_sep": separation, "flip_y": 0, "random_state": 0}
    features, labels = make_classification(4000, 12, **shape)
    for model in (
        DecisionTreeClassifier(max_depth=6, random_state=0),
        RandomForestClassifier(10, random_state=0),
        GradientBoostingClassifier(n_estimators=8, max_depth=2, random_state=0),
    ):
        probs = model.fit(features[:2000], labels[:2000]).predict_proba(features[2000:])
        assert len(np.unique(probs, axis=0)) < 0.8 * len(probs)
        assert notes_on_copies(gu.Predictions(probs=probs, labels=labels[2000:], split=thirds(2000))) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cora", "citeseer", "chameleon_filtered"])
def test_the_twins_of_a_real_graph_are_no_copies_and_hide_none(real_graph, name):
    graph = real_graph(name)
    nodes = np.random.default_rng(0).permutation(graph.num_nodes)
    train, val, test = np.split(nodes, [len(nodes) // 5, len(nodes) // 2])
    pred = gu.train(graph, gu.Split(train, val, test), gu.TrainConfig(hidden=16, max_epochs=20), device="cpu")
    assert len(pred.logits.unique(dim=0)) < 0.98 * len(nodes)
    assert notes_on_copies(pred) == notes_on_copies(pred.replace(split=None)) == []
    rows = np.r_[val, val, test]
    split = gu.Split(None, range(len(val)), range(len(val), len(rows)))
    leaked = gu.Predictions(logits=pred.logits[rows], labels=pred.labels[rows], split=split)
    assert codes_of(notes_on_copies(leaked)) == ["rows_in_two_parts"]


@pytest.fixture
def audited(tmp_path):
    """The JSON of `gnncal audit` for a table with these logits and further columns."""

    def run(logits, names, **columns):
        probs = pd.DataFrame(torch.tensor(logits).softmax(1).numpy(), columns=[f"prob_{name}" for name in names])
        probs.assign(id=range(len(probs)), **columns).to_csv(tmp_path / "table.csv", index=False)
        return json.loads(CliRunner().invoke(app, ["audit", str(tmp_path / "table.csv"), "--json"]).stdout)

    return run


def test_a_files_labels_are_read_rightly_or_questioned(audited):
    logits, labels = calibrated(300, 3)
    assert audited(logits, "abc", label=labels - 1)["findings"] == ["suspect_labels"]
    untrained = audited(np.zeros_like(logits), "abc", label=labels - 1)
    assert "labels_may_count_from_minus_1" in untrained["note_codes"]
    assert untrained["advice"].startswith("First look at the labels")
    logits, labels = calibrated(300, 2)
    assert audited(logits, ["fraud", "legit"], label=1 - labels)["findings"] == ["suspect_labels"]
    by_name = audited(logits, ["True", "False"], label=1 - labels)
    assert by_name["accuracy"] == (logits.argmax(1) == labels).mean()
    assert "suspect_labels" not in by_name["findings"]


@pytest.mark.parametrize(
    ("rows", "parts", "code"),
    [
        (np.arange(1200) % 60, ["test"], "rows_repeated"),
        (np.r_[:60, :60], ["val", "test"], "rows_in_two_parts"),
        (np.r_[:60], ["train", "calib"], "calib_rows_scored"),
    ],
)
def test_the_command_says_which_rows_it_scored(audited, rows, parts, code):
    logits, labels = calibrated(60, 3)
    report = audited(logits[rows], "abc", label=labels[rows], split=np.repeat(parts, len(rows) // len(parts)))
    assert code in report["note_codes"]
