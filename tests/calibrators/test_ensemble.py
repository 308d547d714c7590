import numpy as np
import pytest
import torch

import gnncal_utils as gu
from gnncal_utils.calibrators.ensemble import ensemble
from gnncal_utils.core.notes import codes_of

ROWS = 30
NAMES = np.array(["a", "b", "c"])
LABELS = np.arange(ROWS) % 3
PART = np.arange(ROWS) // 10
EDGES = np.stack([np.arange(ROWS - 1), np.arange(1, ROWS)])


def member(seed, shuffled=False, **fields):
    rng = np.random.default_rng(seed)
    logits = rng.standard_normal((ROWS, 3))
    rows, classes = (rng.permutation(count) if shuffled else np.arange(count) for count in (ROWS, 3))
    usual = {
        "logits": logits[rows][:, classes],
        "labels": np.argsort(classes)[LABELS[rows]],
        "split": gu.Split(*(PART[rows] == part for part in range(3))),
        "edge_index": np.argsort(rows)[EDGES],
        "features": np.arange(ROWS)[rows, None] + 0.0,
        "node_ids": [f"n{row}" for row in rows],
        "class_names": NAMES[classes],
    }
    return gu.Predictions(**usual | fields)


@pytest.mark.parametrize("seed", range(5))
def test_the_mean_does_not_depend_on_the_order_of_rows_and_classes(seed):
    seeds = range(seed, seed + 3)
    bare = member(seed, labels=None, edge_index=None, features=None)
    result = ensemble([bare, *(member(each, shuffled=True) for each in seeds[1:])])
    torch.testing.assert_close(result.probs, sum(member(each).probs for each in seeds) / 3)
    assert result.labels.tolist() == LABELS.tolist()
    assert result.features[:, 0].tolist() == list(range(ROWS))
    assert (result.adjacency != member(0).adjacency).nnz == 0
    assert result.split.test.tolist() == (PART == 2).tolist()
    assert bare.edge_index is None


def test_members_without_names_go_by_position():
    result = ensemble([member(0, node_ids=None, class_names=None), member(1)])
    torch.testing.assert_close(result.probs, ensemble([member(0), member(1)]).probs)
    assert (result.class_names, result.node_ids[1]) == (["a", "b", "c"], "n1")


def test_equal_values_match_however_they_are_spelt():
    one = gu.Predictions(probs=[[1, 0], [0.5, 0.5]], node_ids=["7", "8"])
    two = gu.Predictions(probs=[[0.5, 0.5], [0, 1]], node_ids=["8.0", "7.0"], class_names=["1.0", "0.0"])
    result = ensemble([one, two])
    assert (result.probs.tolist(), result.class_names) == ([[1, 0], [0.5, 0.5]], ["0", "1"])


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"labels": np.roll(LABELS, 1)}, "different labels"),
        ({"edge_index": EDGES[:, 1:]}, "different edges"),
        ({"split": gu.Split(train=[25])}, "train in one is test"),
        ({"split": gu.Split(val=[0])}, "train in one is val"),
        ({"split": gu.Split(val=[25])}, "val in one is test"),
        ({"split": gu.Split(calib=[15])}, "val in one is calib"),
        ({"class_names": ["a", "b", "d"]}, "has the classes"),
        ({"node_ids": range(ROWS)}, "lacks node_ids"),
        ({"about": "graphs", "edge_index": None}, "different things"),
        ({"positive": "b"}, "positive classes"),
    ],
)
def test_what_does_not_fit_is_refused_even_behind_a_member_that_says_nothing(fields, problem):
    silent = gu.Predictions(logits=np.zeros((ROWS, 3)))
    with pytest.raises(gu.InputError, match=problem):
        ensemble([silent, member(0, positive="a"), member(1, **fields)])


@pytest.mark.parametrize("missing", ["node_ids", "class_names"])
def test_a_position_means_nothing_among_members_in_different_orders(missing):
    with pytest.raises(gu.InputError, match="differ in order"):
        ensemble([member(0, **{missing: None}), member(1), member(3, shuffled=True)])


def test_other_arguments_are_refused():
    tasks = gu.MultiLabel(logits=np.zeros((ROWS, 3)))
    fewer = gu.Predictions(logits=np.zeros((5, 3)))
    for preds in ([], member(0), tasks, "a.npz", [member(0).probs], [member(0), tasks], [member(0), fewer]):
        with pytest.raises(gu.InputError):
            ensemble(preds)


def test_members_may_train_on_different_rows_that_none_scores():
    halves = [gu.Split(train=range(start, start + 5), test=range(20, 30)) for start in (0, 5)]
    result = ensemble(member(0, split=split) for split in halves)
    assert result.split.train.tolist() == (PART == 0).tolist()


def test_a_missing_split_is_assumed_aloud():
    with pytest.warns(gu.CalibrationWarning):
        result = ensemble([member(0, split=None), member(1)])
    assert codes_of(result.notes) == ["ensemble_split_assumed"]
    assert result.split.val.sum() == 10


def test_tiny_probabilities_and_classes_that_are_ruled_out_survive():
    result = ensemble([gu.Predictions(logits=[[0, low, -np.inf]]) for low in (-500.0, -900.0)])
    assert result.logits[0].tolist() == pytest.approx([0, -500 - np.log(2), -np.inf])


def test_it_remembers_that_a_member_was_calibrated_and_can_be_saved(tmp_path):
    ensemble([member(0), member(1, calibrated_by="ts", positive="b")]).save(tmp_path / "mean.npz")
    result = gu.load_predictions(tmp_path / "mean.npz")
    assert (result.calibrated_by, result.positive) == ("ts", "b")


def test_links_need_the_same_pairs_graph_and_base_rate():
    pairs = np.stack([np.arange(ROWS), np.arange(ROWS) + 2])

    def links(pairs=pairs, edges=EDGES, logit=0.0):
        return gu.from_links(pairs, logits=np.full(ROWS, logit), labels=np.arange(ROWS) % 2, edge_index=edges)

    result = ensemble([links(logit=1), links(pairs[::-1].copy(), EDGES[::-1].copy(), logit=-1)])
    assert (result.about, result.pairs.tolist()) == ("pairs", pairs.tolist())
    assert result.probs[:, 1].tolist() == pytest.approx([0.5] * ROWS)
    for other in (links(pairs + 1), links(edges=EDGES[:, 1:]), links().replace(base_rate=0.1)):
        with pytest.raises(gu.InputError):
            ensemble([links(), other])


def test_tasks_are_matched_by_name():
    one = gu.MultiLabel(probs=[[0.25, 1], [0.5, 0]], labels=[[0, 1], [1, None]], task_names=["x", "y"])
    two = gu.MultiLabel(probs=[[0.5, 0.75], [0, 0.5]], labels=[[1, 0], [0, 1]], task_names=["y", "x"])
    result = ensemble([one, two])
    assert (result.probs.tolist(), result.labels.tolist()) == ([[0.5, 0.75], [0.5, 0]], [[0, 1], [1, 0]])
    with pytest.raises(gu.InputError, match="has the tasks"):
        ensemble([one, two.replace(task_names=["y", "z"])])
