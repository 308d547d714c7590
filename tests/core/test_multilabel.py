"""`MultiLabel`: several two-class `Predictions` over one graph."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch

import gnncal_utils as gu


@pytest.fixture
def tasks():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2, (20, 3)).astype(float)
    labels[0, 1] = np.nan
    return gu.MultiLabel(
        logits=rng.normal(size=(20, 3)),
        labels=labels,
        task_names=["a", "b", "c"],
        split=gu.Split(val=range(10), test=range(10, 20)),
        edge_index=rng.integers(0, 20, (2, 40)),
        features=rng.random((20, 4)),
    )


def test_each_task_is_two_classes_over_the_one_graph(tasks):
    assert list(tasks) == ["a", "b", "c"]
    assert torch.allclose(tasks.probs, tasks.logits.sigmoid())
    assert torch.equal(tasks["b"].probs[:, 1], tasks.probs[:, 1])
    assert (tasks["b"].labels[0], tasks["b"].positive, int(tasks[1].mask("val").sum())) == (-1, "1", 9)
    assert tasks["a"].adjacency is tasks["c"].adjacency
    assert tasks["a"].features is tasks.features


def test_assigning_reaches_every_task_and_a_copy_stays(tasks):
    for before in (tasks.replace(), copy.deepcopy(tasks), pickle.loads(pickle.dumps(tasks))):
        assert torch.equal(before.labels, tasks.labels)
    tasks.split = None
    tasks.logits = 2 * tasks.logits
    assert tasks["c"].split is None
    assert before["c"].split is not None
    assert torch.allclose(tasks.logits, 2 * before.logits)


def test_pandas_tables_are_matched_by_their_titles():
    probs = pd.DataFrame({"toxic": [0.12, 0.0], "oily": [0.5, 1.0]})
    tasks = gu.MultiLabel(probs=probs, labels=pd.DataFrame({"oily": [1, 1], "toxic": [0, None]}))
    assert tasks["toxic"].labels.tolist() == [0, -1]
    assert [note.code for note in tasks.notes] == ["rounded_probabilities"]
    assert tasks.logits.isfinite().all()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"labels": np.linspace(0, 3, 40).reshape(20, 2)}, "regression"),
        ({"labels": np.tile([[-1, 1]], (20, 1))}, "labels > 0"),
        ({"labels": np.zeros(20)}, "a column a task"),
        ({"task_names": ["a", "a"]}, "repeated"),
        ({"class_names": ["a", "b"]}, "task_names"),
    ],
)
def test_bad_input_is_refused_by_its_cause(fields, cause):
    with pytest.raises(gu.InputError, match=cause):
        gu.MultiLabel(logits=np.zeros((20, 2)), **fields)


def test_what_takes_one_task_says_so(tasks):
    with pytest.raises(gu.InputError, match=r"tasks\[name\]"):
        gu.class_test(tasks)
    with pytest.raises(gu.InputError, match="MultiLabel"):
        gu.Predictions(logits=tasks.logits, labels=tasks.labels)
