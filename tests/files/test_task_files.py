"""Several yes/no tasks, and the positive class, in tables and arrays."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import gnncal_utils as gu
from gnncal_utils.core.notes import codes_of, command_line
from gnncal_utils.core.predictions import changed
from gnncal_utils.files.columns import Choices
from gnncal_utils.files.predictions import load_file, load_rival
from gnncal_utils.files.sources import Source
from gnncal_utils.files.writing import write_calibrated, write_decided

pytestmark = pytest.mark.filterwarnings("error::gnncal_utils.CalibrationWarning")

TOXIC, OILY = [0.75, 0.25, 0.625, 0.125], [0.5, 0.03125, 0.875, 0.25]
SCORES = {"prob_toxic": TOXIC, "prob_oily": OILY}
LOGITS = {"logit_toxic": TOXIC, "logit_oily": [-1, 2, 0, 1]}
LABELS = {"label_toxic": [1, 0, 1, None], "label_oily": [1, 0, 0, 1]}
FRAUD = ["fraud", "legit", "legit", "legit"]


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(columns, name="pred.csv"):
    pd.DataFrame(columns).to_csv(name, index=False)
    return name


def loaded(name, **choices):
    return load_file(Source(name, "path"), None, None, Choices(**choices))


def made(names, rows=40):
    rng = np.random.default_rng(0)
    labels = rng.choice([0, 1, np.nan], (rows, len(names)))
    labels[:, 0] = rng.choice([1, np.nan], rows)  # as -1 and 1, these must not be taken for signs
    parts = np.arange(rows) % 3
    return gu.MultiLabel(
        logits=torch.from_numpy(rng.normal(0, 8, labels.shape).clip(-20, 20)).float(),
        labels=labels,
        task_names=names,
        split=gu.Split(parts == 0, parts == 1, parts == 2),
        node_ids=[f"n{row}" for row in range(rows)],
        groups={"site": parts},
        embedding=rng.normal(size=(rows, 2)),
        calibrated_by="ts",
    )


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        (SCORES | LABELS, {}),
        (SCORES | {"toxic": ["yes", "no", "Yes", "NaN"], "oily": [True, False, False, True]}, {}),
        (SCORES | {"Label Toxic": [1, 0, 1, -1], "OILY": [1.0, 0, 0, 1]}, {}),
        (SCORES | LABELS | {"toxic": [0, 0, 0, 0]}, {}),
        (SCORES | {"y_toxic": LABELS["label_toxic"], "y_oily": LABELS["label_oily"]}, {"label": "y_oily,y_toxic"}),
        ({"toxic_p": TOXIC, "oily_p": OILY} | LABELS, {"prob": ["oily_p", "toxic_p"]}),
        (
            SCORES | {"a, b": LABELS["label_toxic"], "c": LABELS["label_oily"]},
            {"prob": ["prob_oily", "prob_toxic"], "label": ["c", "a, b"]},
        ),
    ],
)
def test_tasks_are_read_whatever_the_order_of_the_columns(columns, options):
    rng = np.random.default_rng(0)
    for _ in range(3):
        shuffled = {title: columns[title] for title in rng.permutation(list(columns))}
        tasks = gu.load_predictions(table(shuffled), multilabel=True, **options)
        assert sorted(tasks) == ["oily", "toxic"]
        assert (tasks["toxic"].probs[:, 1].tolist(), tasks["oily"].probs[:, 1].tolist()) == (TOXIC, OILY)
        assert (tasks["toxic"].labels.tolist(), tasks["oily"].labels.tolist()) == ([1, 0, 1, -1], [1, 0, 0, 1])


def test_one_task_and_tasks_without_labels():
    assert gu.load_predictions(table({"id": list("abcd"), "prob_toxic": TOXIC}), multilabel=True).task_names == [
        "toxic"
    ]
    assert "no_labels" in codes_of(gu.load_predictions(table(SCORES), multilabel=True).notes)
    with pytest.warns(gu.CalibrationWarning) as caught:
        tasks = gu.load_predictions(table({"prob_C++": TOXIC, "prob_C": OILY, "C": [1, 0, 0, 1]}), multilabel=True)
    assert [warning.message.code for warning in caught] == ["tasks_without_labels"]
    assert tasks.labels.T.tolist() == [[-1] * 4, [1, 0, 0, 1]]
    with pytest.warns(gu.CalibrationWarning) as caught:
        gu.load_predictions(table(SCORES | {"toxic": [1, None] * 2, "oily": [None, 1] * 2}), multilabel=True)
    assert [warning.message.code for warning in caught] == ["only_yes_labels"]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        (SCORES | LABELS | {"label_oily": [0, 0.37, 1, 1]}, {}, "row 3: 'label_oily' holds '0.37'.*regression"),
        (SCORES | LABELS | {"label_oily": [0, 1, 1, 2]}, {}, "row 5: 'label_oily' holds '2'"),
        (SCORES | LABELS | {"prob_oily": [0, 0, 1.5, 1]}, {}, r"row 4: .*outside \[0, 1\]"),
        (SCORES | LABELS, {"label": "label_oily"}, "label=.*each of the tasks"),
        (SCORES | {"a": [0] * 4, "b": [1] * 4}, {"label": "a,b"}, "same order, with prob="),
        (SCORES | LABELS, {"positive": "toxic"}, "positive="),
        ({title: values * 3 for title, values in SCORES.items()} | {"toxic": [1, -1] * 6, "oily": 1}, {}, "-1 and 1"),
        ({"prob_a": [0.1, 0.9] * 20, "a": [0, 1] * 20}, {}, "predicted answers"),
    ],
)
def test_faulty_tasks_are_refused(columns, options, message):
    with pytest.raises(gu.InputError, match=message):
        gu.load_predictions(table(columns), multilabel=True, **options)


NEVER_TOGETHER = {"toxic": [1, 0, 0, 0], "oily": [0, 1, 0, 0]}


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        (SCORES, {}),
        (SCORES | LABELS, {}),
        (SCORES | NEVER_TOGETHER, {}),
        (LOGITS | LABELS, {}),
        (LOGITS | NEVER_TOGETHER, {}),
        (LOGITS | NEVER_TOGETHER, {"label": "toxic"}),
        (LOGITS | {"a": 0, "b": 1}, {"label": ["a", "b"]}),
        (LOGITS | {"label": ["toxic", "toxic;oily", "", "oily"]}, {}),
    ],
)
def test_tasks_in_a_table_are_never_one_choice(columns, options):
    with pytest.raises(gu.InputError, match="multilabel=True"):
        gu.load_predictions(table(columns), **options)
    with command_line(), pytest.raises(gu.InputError, match=r"--multilabel(?! True)"):
        gu.load_predictions("pred.csv", **options)


def test_one_choice_may_have_a_column_for_each_class_beside_it():
    labels = {"label": ["toxic", "oily", None, None]}
    assert gu.load_predictions(table(LOGITS | NEVER_TOGETHER | labels)).labels.tolist() == [0, 1, -1, -1]
    assert gu.load_predictions(table(LOGITS | NEVER_TOGETHER), label="none").class_names == ["toxic", "oily"]


def test_tasks_in_plain_arrays():
    probs, labels = np.column_stack([TOXIC, OILY]), np.array([[1, 0], [0, 1], [0, 0], [-1, 0]])
    for arrays in ({"probs": probs, "y": labels}, {"logits": probs - 0.5, "labels": labels.clip(0)}):
        np.savez("pred.npz", **arrays)
        with pytest.raises(gu.InputError, match="multilabel=True"):
            gu.load_predictions("pred.npz")
    np.savez("pred.npz", logits=probs - 0.5, task_names=["toxic", "oily"])
    with pytest.raises(gu.InputError, match="multilabel=True"):
        gu.load_predictions("pred.npz")
    for names in ("task_names", "classes"):
        np.savez("pred.npz", probs=probs, y=labels, edges=[[0, 1], [1, 2], [2, 3]], **{names: ["toxic", "oily"]})
        tasks = gu.load_predictions("pred.npz", multilabel=True)
        assert tasks.task_names == ["toxic", "oily"]
        assert (tasks.probs.tolist(), tasks.labels.tolist()) == (probs.tolist(), labels.tolist())
        assert tasks.edge_index.shape == (2, 3)
    np.savez("pred.npz", logits=probs, labels=probs)
    for multilabel in (False, True):
        with pytest.raises(gu.InputError, match="regression"):
            gu.load_predictions("pred.npz", multilabel=multilabel)
    gu.Predictions(logits=probs).save("pred.npz")
    with pytest.raises(gu.InputError, match="one class a row"):
        gu.load_predictions("pred.npz", multilabel=True)


@pytest.mark.parametrize("name", ["out.npz", "out.csv", "out.csv.gz", "out.parquet"])
@pytest.mark.parametrize("names", [["C", "C++", "=a, b", "train", "label", "label_C", "split", "é"], ["0", "1"]])
def test_tasks_come_back_as_they_were_written(name, names):
    tasks = made(names)
    if name.endswith(".npz"):
        tasks.save(name)
        back = gu.load_predictions(name)
    else:
        gu.write_csv(tasks, name)
        back = gu.load_predictions(name, multilabel=True, groups=["site"])
    assert (back.task_names, back.calibrated_by) == (names, "ts")
    assert torch.equal(back.labels, tasks.labels)
    assert torch.equal(back.split.val, tasks.split.val)
    assert (back.node_ids == tasks.node_ids).all()
    assert (back.groups["site"] == tasks.groups["site"]).all()
    np.testing.assert_allclose(back.logits, tasks.logits, atol=1e-5)
    np.testing.assert_allclose(back.embedding, tasks.embedding)


def test_tasks_share_edges_and_features_that_give_no_task_away():
    tasks = made(["toxic", "oily"], rows=90)
    gu.write_csv(tasks, "pred.csv")
    table({"source": ["n0"], "target": ["n5"]}, "edges.csv")
    table({"node": tasks.node_ids, "mass": np.arange(90) / 7, "leak": tasks.labels[:, 1] == 1}, "x.csv")
    back = gu.load_predictions("pred.csv", "edges.csv", features="x.csv", multilabel=True)
    assert (back.edge_index.tolist(), back.feature_names) == ([[0], [5]], ["mass"])
    assert back["toxic"].adjacency is back["oily"].adjacency


@pytest.mark.parametrize("out", ["out.csv", "out.parquet", "out.npz"])
@pytest.mark.parametrize("source", ["pred.csv", "pred.npz"])
def test_the_commands_write_tasks(source, out):
    gu.load_predictions(table({"remark": list("wxyz")} | LOGITS | LABELS), multilabel=True).save("pred.npz")
    file = loaded(source, multilabel=source == "pred.csv")
    assert load_rival("pred.csv", file).task_names == ["toxic", "oily"]
    better = file.pred.replace(logits=file.pred.logits / 2, calibrated_by="ts")
    write_calibrated(file, better, out)
    back = gu.load_predictions(out, multilabel=True)
    assert back.calibrated_by == "ts"
    assert torch.equal(back.labels, better.labels)
    np.testing.assert_allclose(back.probs, better.probs)
    write_decided(file, {"flag_toxic": np.arange(4) < 1}, "decided.csv")
    assert pd.read_csv("decided.csv").flag_toxic.tolist() == [True, False, False, False]
    np.testing.assert_allclose(gu.load_predictions("decided.csv", multilabel=True).probs, file.pred.probs)


@pytest.mark.parametrize(
    ("title", "labels", "options", "scored", "positive", "code"),
    [
        ("prob_fraud", FRAUD, {"prob": "prob_fraud"}, "fraud", "fraud", "positive_guessed"),
        ("prob_fraud", FRAUD, {"positive": "fraud"}, "fraud", "fraud", None),
        ("prob_legit", FRAUD, {"positive": "fraud"}, "legit", "fraud", None),
        ("score", FRAUD, {"prob": "score", "positive": "fraud"}, "fraud", "fraud", "score_of_positive_class"),
        ("score", FRAUD, {"prob": "score", "positive": "legit"}, "legit", "legit", "score_of_positive_class"),
        ("score", ["legit"] * 4, {"prob": "score", "positive": "fraud"}, "fraud", "fraud", "score_of_positive_class"),
        ("risk", ["legit"] * 4, {"prob": "risk", "positive": "fraud"}, "fraud", "fraud", "score_of_positive_class"),
        ("score", None, {"prob": "score", "positive": "fraud"}, "fraud", "fraud", "score_of_positive_class"),
        ("prob_fraud", None, {"positive": "fraud"}, "fraud", "fraud", None),
        ("score", [1, 0, 0, 0], {"prob": "score", "positive": True}, "1", "1", "score_of_class_1"),
        ("prob_1", [1, 0, 0, 0], {"positive": 0}, "1", "0", None),
        ("prob_1", [1, -1, -1, -1], {"prob": "prob_1"}, "1", "1", "labels_read_as_names"),
        ("prob_-1", [1, -1, -1, -1], {"prob": "prob_-1"}, "-1", "1", "labels_read_as_names"),
    ],
)
def test_what_one_column_of_scores_is_about(title, labels, options, scored, positive, code):
    pred = gu.load_predictions(table({"id": list("abcd"), title: TOXIC, "label": labels}), **options)
    assert pred.probs[:, pred.class_names.index(scored)].tolist() == TOXIC
    assert pred.positive == positive
    assert set(codes_of(pred.notes)) - {"rounded_probabilities"} == {code} - {None}


def test_doubts_about_one_column_of_scores():
    with pytest.raises(gu.InputError, match="positive="):
        gu.load_predictions(table({"score": TOXIC, "label": FRAUD}), prob="score")
    with pytest.raises(gu.InputError, match="names no class"):
        gu.load_predictions("pred.csv", prob="score", positive="frod")
    with pytest.raises(gu.InputError, match="no label shows"):
        gu.load_predictions(table({"id": list("abcd"), "prob_legit": TOXIC}), positive="fraud")
    for labels, positive in ((None, "fraud"), ([1, 0, 0, 0], "0")):
        with pytest.warns(gu.CalibrationWarning) as caught:
            pred = gu.load_predictions(table({"risk": TOXIC, "label": labels}), prob="risk", positive=positive)
        assert [warning.message.code for warning in caught] == ["score_of_positive_class"]
        assert pred.probs[:, pred.class_names.index(positive)].tolist() == TOXIC


@pytest.mark.parametrize("order", [1, -1])
def test_a_told_positive_class_survives_writing(order):
    scores = [("prob_fraud", TOXIC), ("prob_legit", 1 - np.array(TOXIC))][::order]
    name = table(dict(scores) | {"label": FRAUD})
    guessed = gu.load_predictions(name)
    gu.write_csv(guessed, "guessed.csv")
    assert guessed.positive == "fraud"
    assert "class_to_find" not in Path("guessed.csv").read_text()

    file = loaded(name, positive="legit")
    assert "positive_guessed" not in codes_of(file.pred.notes)
    gu.write_csv(file.pred, "written.csv")
    write_decided(file, {}, "decided.csv")
    for out in ("out.csv", "out.parquet", "out.npz"):
        write_calibrated(file, changed(file.pred, calibrated_by="ts", base_rate=0.75), out)
        other = gu.load_predictions(out, positive="fraud")
        assert (other.positive, other.base_rate) == ("fraud", 0.25)
    for out in ("written.csv", "decided.csv", "out.csv", "out.parquet", "out.npz"):
        back = gu.load_predictions(out)
        assert (back.positive, back.positive_told) == ("legit", True)
        assert "columns_unused" not in codes_of(back.notes)


def test_a_default_positive_class_follows_the_labels_of_a_saved_file():
    gu.Predictions(probs=[[0.9, 0.1]] * 4, labels=[0, 1, 1, 1], class_names=["fraud", "legit"]).save("pred.npz")
    assert gu.load_predictions("pred.npz").positive == "fraud"
