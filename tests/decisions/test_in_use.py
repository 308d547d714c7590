"""Rules for the batch in hand, after a shift, and as a serving head."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.special import comb, expit

import gnncal_utils as gu
from gnncal_utils.core.notes import caught_notes, codes_of
from gnncal_utils.decisions.acceptance import batch_p_values


def test_the_p_value_of_a_batch_counts_the_ways_to_divide_the_mistakes():
    """20 accepted rows may hold one mistake, so two break the bound. One among 30 labelled rows makes three."""
    ways = comb(30, 0) * comb(20, 3) + comb(30, 1) * comb(20, 2)
    assert batch_p_values(np.array(20), np.array(30), np.array(1), 0.05) == pytest.approx(ways / comb(50, 3))


@pytest.mark.slow
@pytest.mark.parametrize(("size", "least_share"), [(100, 2 / 3), (500, 0.9)])
def test_the_bound_holds_in_each_batch_only_with_per_batch(size, least_share, simulate):
    fails = {False: 0, True: 0}
    accepted = {False: 0, True: 0}
    for seed in range(300):
        pred = simulate(500, size, seed=seed, scale=6)
        for per_batch in fails:
            with caught_notes():
                kept = gu.Acceptance(score="model", per_batch=per_batch).fit(pred).predict(pred, rows=pred.split.test)
            wrong = (pred.probs.argmax(1) != pred.labels)[pred.split.test]
            fails[per_batch] += wrong[kept].sum() > 0.05 * kept.sum()
            accepted[per_batch] += kept.sum()
    assert fails[True] <= 30 < fails[False]
    assert accepted[True] > least_share * accepted[False]


def test_a_rule_for_batches_is_saved_and_takes_any_batch(divided, tmp_path):
    rule = gu.Acceptance(error=0.15, per_batch=True).fit(divided)
    rule.save(tmp_path / "rule.npz")
    loaded = gu.load_rule(tmp_path / "rule.npz")
    with caught_notes():
        for pred in (divided, divided.replace(edge_index=None)):
            for rows in ([7], [7, 7], range(100), None):
                assert loaded.predict(pred, rows).equal(rule.predict(pred, rows))
    assert 0 < rule.evaluate(divided).loc[0, "accepted"] <= 1


def test_rules_keep_their_promise_on_rows_without_their_edges(divided):
    test = divided.split.test
    alone = divided.replace(edge_index=[])
    with caught_notes():
        sets = gu.PredictionSets().fit(divided).predict(alone, rows=test)
        accepted = gu.Acceptance(error=0.1).fit(divided).predict(alone, rows=test)
    assert sets[np.arange(len(sets)), divided.labels[test]].float().mean() > 0.86
    assert (divided.probs.argmax(1) != divided.labels)[test][accepted].float().mean() < 0.12


@pytest.mark.parametrize("choice", ["doubtful", "alerts", "random"])
def test_labels_that_were_chosen_by_their_scores_get_a_warning(choice):
    rng = np.random.default_rng(0)
    logits = rng.normal(-2, 2, 5000)
    order = {"doubtful": np.abs(logits), "alerts": -logits, "random": rng.random(5000)}[choice].argsort()
    pred = gu.Predictions(logits=logits, labels=rng.random(5000) < expit(logits), split=gu.Split(calib=order[:100]))
    with caught_notes() as warned:
        rule = gu.PredictionSets().fit(pred)
    assert ("labels_not_random" in codes_of(warned)) == ("labels_not_random" in codes_of(rule.notes))
    assert ("labels_not_random" in codes_of(warned)) == (choice != "random")


def after_a_shift(seed, labelled=100):
    rng = np.random.default_rng(seed)
    logits = 3 * rng.normal(size=(1100, 4))
    labels = (logits / 3 + rng.gumbel(size=logits.shape)).argmax(1)
    return gu.Predictions(logits=logits, labels=np.where(np.arange(1100) < labelled, labels, -1)), labels


def test_a_check_finds_a_shift_and_an_update_restores_the_coverage(simulate):
    home = simulate(1000, 600)
    rule = gu.PredictionSets().fit(home.replace(split=gu.Split(val=range(1000, 1600), calib=range(1000))))
    coverages = []
    for seed in range(30):
        new, labels = after_a_shift(seed)
        assert rule.check(new).broken
        coverages.append(rule.update(new).predict(new)[np.arange(100, 1100), labels[100:]].float().mean())
    assert 0.885 < np.mean(coverages) < 0.93
    assert rule.update(new).thresholds["labels"].tolist() == [67]


@pytest.mark.slow
@pytest.mark.parametrize("make", [lambda: gu.Acceptance(0.1, score="model"), lambda: gu.PredictionSets(score="lac")])
def test_a_check_seldom_faults_a_rule_that_holds(make, simulate):
    with caught_notes():
        rules = [make().fit(simulate(200, 1, seed=seed, scale=4)) for seed in range(200)]
        checks = [rule.check(simulate(1, 2000, seed=500 + seed, scale=4)) for seed, rule in enumerate(rules)]
    assert sum(check.broken for check in checks) <= 16


def test_a_check_needs_labels_and_a_rule_that_accepts_nothing_passes(simulate):
    with caught_notes():
        rule = gu.Acceptance().fit(simulate(10))
    assert (rule.check(simulate(10)).rows, rule.check(simulate(10)).broken) == (0, False)
    with pytest.raises(gu.InputError, match="needs labelled rows"):
        rule.check(simulate(10).replace(labels=None))


def tensors(pred, rows=slice(None)):
    return tuple(None if values is None else values[rows] for values in (pred.logits, pred.embedding, pred.features))


def assert_agrees(head, pred):
    alone = pred.replace(edge_index=None)
    probs, accept, sets = head(*tensors(pred))
    with caught_notes():
        torch.testing.assert_close(probs, head.calibrator.transform(alone).probs, atol=1e-4, rtol=0)
        assert (accept != head.acceptance.predict(alone)).sum() <= 1  # a row on the threshold may fall either way
        assert (sets != head.sets.predict(alone)).sum() <= 1


@pytest.fixture(scope="module")
def head(divided):
    return gu.serving_head(divided, error=0.15)


VARIANTS = {
    "every input": lambda pred: pred,
    "no calib rows": lambda pred: pred.replace(split=gu.Split(pred.split.train, pred.split.val)),
    "few val rows": lambda pred: pred.replace(split=gu.Split(val=np.flatnonzero(pred.split.val)[:60])),
    "no features": lambda pred: pred.replace(features=None),
    "dense features": lambda pred: pred.replace(features=pred.features[:, :9] + pred.embedding[:, :9] + 1),
    "logits alone": lambda pred: pred.replace(features=None, embedding=None),
    "float64": lambda pred: pred.replace(logits=pred.logits.double()),
    "ids": lambda pred: pred.replace(node_ids=range(900)),
    "all right": lambda pred: pred.replace(labels=pred.probs.argmax(1)),
    "masks": lambda pred: pred.replace(logits=pred.logits.masked_fill(torch.eye(4)[(pred.labels + 1) % 4] > 0, -1e9)),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_head_agrees_with_its_ordinary_objects(variant, divided):
    pred = VARIANTS[variant](divided)
    with caught_notes():
        assert_agrees(gu.serving_head(pred, error=0.15), pred)


def test_the_head_agrees_after_an_update(head, divided):
    moved = divided.replace(logits=3 * divided.logits, split=gu.Split(val=divided.split.test))
    updated = head.update(moved)
    assert_agrees(updated, moved)
    assert not torch.allclose(updated(*tensors(moved))[0], head(*tensors(moved))[0], atol=0.01)


def test_the_head_takes_hashed_features_and_one_logit_for_two_classes(divided):
    wide = torch.zeros(900, 70_000)
    wide[:, ::500][:, :120] = divided.features
    two = divided.replace(logits=divided.logits[:, 0] - 0.3, labels=divided.labels == 0, features=wide.to_sparse())
    head = gu.serving_head(two, error=0.15)
    probs, _, _ = head(two.logits[:50, 1], two.embedding[:50], wide[:50])
    expected = head.calibrator.transform(two.replace(edge_index=None)).probs[:50]
    torch.testing.assert_close(probs, expected, atol=1e-4, rtol=0)


def test_the_head_moves_between_devices_and_keeps_its_precision(divided):
    head = gu.serving_head(divided, error=0.15)
    expected = head(*tensors(divided))
    with torch.autocast("cpu", torch.bfloat16):
        assert all(map(torch.equal, head.half()(*tensors(divided)), expected))
    assert (head(*(values.half() for values in tensors(divided)))[0] - expected[0]).abs().mean() < 1e-3
    results = head.to("meta")(*(values.to("meta") for values in tensors(divided)))
    assert [(result.device.type, result.shape) for result in results] == [("meta", one.shape) for one in expected]


@pytest.mark.slow
@pytest.mark.skipif(torch.__version__ < "2.7", reason="PyTorch 2.6 cannot export the head")
@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_head_serves_any_batch_size_without_the_package(strict, head, divided, tmp_path):
    sizes = [{0: torch.export.Dim("rows")}] * 3
    program = torch.export.export(head, tensors(divided, slice(8)), dynamic_shapes=sizes, strict=strict)
    torch.export.save(program, tmp_path / "head.pt2")
    torch.save([tensors(divided), head(*tensors(divided))], tmp_path / "case.pt")
    script = """
import sys, torch
inputs, expected = torch.load("case.pt")
torch.testing.assert_close(torch.export.load("head.pt2").module()(*inputs), expected)
assert "gnncal_utils" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda z, h, x: (z[:, :3], h, x), r"logits has shape \(900, 3\), but the head expects \(rows, 4\)"),
        (lambda z, h, x: (z, x, h), r"embedding has shape \(900, 120\), but the head expects \(900, 16\)"),
        (lambda z, h, x: (z, h, x[:1]), r"features has shape \(1, 120\)"),
        (lambda z, h, x: (z[None], h, x), "logits has shape"),
        (lambda z, h, x: (z, h), "needs features as a dense tensor"),
        (lambda z, h, x: (z, h, x.to_sparse()), "needs features as a dense tensor"),
        (lambda z, h, x: (z.numpy(), h, x), "needs logits as a dense tensor"),
    ],
)
def test_wrong_shapes_get_a_clear_error(change, message, head, divided):
    with pytest.raises(gu.InputError, match=message):
        head(*change(*tensors(divided)))


def test_the_head_never_accepts_a_row_that_holds_nan(head, divided):
    logits, embedding, features = (values.clone() for values in tensors(divided, slice(3)))
    logits[0, 0] = embedding[1, 0] = features[2, 0] = torch.nan
    probs, accept, sets = head(logits, embedding, features)
    assert probs.isnan().any(1).all()
    assert not accept.any()
    assert sets.all()
