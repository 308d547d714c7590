import numpy as np
import pytest
import scipy.sparse as sp
from scipy.stats import norm, ttest_rel

import gnncal_utils as gu
from gnncal_utils.core.notes import command_line


def pair(nodes=300, **more):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(nodes, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    other = logits + rng.normal(size=logits.shape)
    return (gu.Predictions(logits=scores, labels=labels, **more) for scores in (logits, other))


def test_the_table_holds_the_metrics_and_students_paired_test():
    a, b = pair()
    table = gu.compare(a, b)
    assert list(table.index) == ["accuracy", "nll", "brier", "ece"]
    assert list(table.columns) == ["a", "b", "difference", "low", "high", "p_value"]
    for name, row in table.iterrows():
        assert [row["a"], row["b"]] == pytest.approx([getattr(gu, name)(*each.scored()) for each in (a, b)])
        assert row["low"] < row["b"] - row["a"] == pytest.approx(row["difference"])
        assert row["difference"] < row["high"]
        assert (row["p_value"] < 0.05) == (row["low"] > 0 or row["high"] < 0)
    test = ttest_rel(*(-each.probs[range(300), each.labels].log().numpy() for each in (b, a)))
    assert table.loc["nll", ["low", "high", "p_value"]].tolist() == pytest.approx(
        [*test.confidence_interval(), test.pvalue]
    )


def test_a_model_does_not_differ_from_itself(pred):
    table = gu.compare(pred, pred)
    assert (table[["difference", "low", "high"]] == 0).all(axis=None)
    assert (table["p_value"] == 1).all()


def test_rows_are_matched_by_id_and_classes_by_name():
    a, b = pair(node_ids=[f"n{row}" for row in range(300)], class_names=["x", "y", "z"])
    order = np.random.default_rng(1).permutation(300)
    fields = {"logits": b.logits[order].flip(1), "labels": 2 - b.labels[order], "class_names": ["z", "y", "x"]}
    shuffled = gu.Predictions(**fields, node_ids=b.node_ids[order])
    np.testing.assert_allclose(gu.compare(a, shuffled), gu.compare(a, b), atol=1e-3)
    with pytest.raises(gu.InputError, match=r"different labels.*node_ids"):
        gu.compare(a, gu.Predictions(**fields))
    with command_line(), pytest.raises(gu.InputError, match="--id"):
        gu.compare(a, gu.Predictions(**fields))


def test_ids_and_classes_match_in_any_spelling_of_their_value():
    a, b = pair(node_ids=range(300), class_names=[1, 2, 3])
    as_floats = b.replace(node_ids=np.arange(300.0), class_names=["1.0", "2.0", " 3"])
    assert gu.compare(a, as_floats).equals(gu.compare(a, b))
    with pytest.raises(gu.InputError, match="200 in common"):  # a leading zero makes another id
        gu.compare(a, b.replace(node_ids=[f"{row:03}" for row in range(300)]))


def test_other_nodes_or_classes_are_refused():
    a, b = pair()
    with pytest.raises(gu.InputError, match="same nodes"):
        gu.compare(a, b.replace(split=gu.Split(test=range(200))))
    with pytest.raises(gu.InputError, match="different classes"):
        gu.compare(a, b.replace(class_names=["x", "y", "z"]))
    with pytest.raises(gu.InputError, match="300 rows and b has 100"):
        gu.compare(a, next(pair(100)))


def expected_scores(chance, predicted):
    """Accuracy, NLL, Brier score and ECE without noise, for two classes."""
    right = np.where(predicted > 0.5, chance, 1 - chance)
    confidence = np.maximum(predicted, 1 - predicted)
    nll = -chance * np.log(predicted) - (1 - chance) * np.log(1 - predicted)
    brier = 2 * (chance * (1 - predicted) ** 2 + (1 - chance) * predicted**2)
    ece = np.abs(np.bincount((15 * confidence).astype(int), confidence - right)).sum() / len(chance)
    return np.array([right.mean(), nll.mean(), brier.mean(), ece])


@pytest.mark.slow
@pytest.mark.parametrize(("sharpness", "shift"), [(1.3, 0), (1, -1)])
def test_intervals_cover_where_neighbours_share_their_label(sharpness, shift):
    """On a ring, against a calibrated model. Without the edges, the shifted model's intervals are far too narrow."""
    rng, nodes = np.random.default_rng(0), np.arange(1000)
    edges = np.hstack([[nodes, np.roll(nodes, step)] for step in (1, 2, 3)])
    logits = rng.normal(1, 1, 1000)
    a, b = (gu.Predictions(logits=z, edge_index=edges) for z in (sharpness * logits + shift, logits))
    chance = b.probs[:, 1].numpy()
    truth = expected_scores(chance, chance) - expected_scores(chance, a.probs[:, 1].numpy())
    smoothing = (a.adjacency + sp.eye_array(1000)) / 7**0.5
    missed = np.zeros(4)
    for seed in range(40):
        labels = norm.cdf(0.9**0.5 * smoothing @ rng.normal(size=1000) + 0.1**0.5 * rng.normal(size=1000)) < chance
        table = gu.compare(a.replace(labels=labels), b.replace(labels=labels), seed=seed)
        missed += (truth < table["low"] - 1e-9) | (truth > table["high"] + 1e-9)
    assert missed.max() <= 5
