"""Levels and power, by seeded simulation. The bounds are three standard errors around 5 %."""

import numpy as np
import pytest
import torch

import gnncal_utils as gu

pytestmark = pytest.mark.slow


def rate(p_values):
    return np.mean(np.array(p_values) <= 0.05)


def world(seed, nodes, local=0.0, overall=0.0):
    """Confidences, correctness and an embedding of four regions, two of them off by +local and two by -local."""
    rng = np.random.default_rng(seed)
    corners, confidence = rng.choice([-3, 3], (nodes, 2)), rng.uniform(0.6, 0.88, nodes)
    correct = rng.random(nodes) < confidence - local * np.sign(corners.prod(1)) - overall
    return confidence, correct, corners + rng.normal(size=(nodes, 2))


@pytest.mark.parametrize("strategy", ["width", "mass"])
def test_ece_test_holds_its_level_and_has_power(strategy):
    tests = [gu.ece_test(*world(seed, 500)[:2], seed=seed, draws=199, strategy=strategy) for seed in range(600)]
    assert 0.023 < rate([test.p_value for test in tests]) < 0.077
    assert np.mean([test.observed for test in tests]) == pytest.approx(
        np.mean([test.floor for test in tests]), rel=0.04
    )
    assert 0.92 < np.mean([test.low <= test.observed <= test.high for test in tests]) < 0.98
    assert (
        rate([gu.ece_test(*world(seed, 1000, overall=0.1)[:2], strategy=strategy).p_value for seed in range(30)]) > 0.9
    )


def test_lce_test_holds_its_level_and_has_power():
    assert (
        0.017
        < rate([gu.lce_test(*world(seed, 400), gamma=4, seed=seed, draws=99).p_value for seed in range(400)])
        < 0.083
    )
    assert rate([gu.lce_test(*world(seed, 1500, local=0.12)).p_value for seed in range(20)]) > 0.9


def test_only_the_global_null_ignores_a_global_error():
    worlds = [world(seed, 1000, overall=0.12) for seed in range(40)]
    assert rate([gu.lce_test(*each, gamma=3).p_value for each in worlds]) > 0.9
    assert rate([gu.lce_test(*each, gamma=3, null="global").p_value for each in worlds]) < 0.16


@pytest.fixture(scope="module")
def cora(real_graph):
    graph = real_graph("cora")
    return gu.train(graph, gu.public_split(graph), gu.TrainConfig(normalize=False), device="cpu")


@pytest.mark.parametrize(
    "warp", [lambda c: c, lambda c: c**0.5, lambda c: 0.85 * c**1.5], ids=["none", "under", "over"]
)
def test_global_null_holds_its_level_on_real_logits_and_embeddings(cora, warp):
    (probs, labels), embedding = cora.scored(), cora.embedding[cora.mask()]
    gamma, p_values = gu.lce(probs, labels, embedding, ess=30).gamma, []
    for seed in range(400):
        right = torch.from_numpy(np.random.default_rng(seed).random(len(probs))) < warp(probs.amax(1))
        drawn = torch.where(right, probs.argmax(1), probs.argmin(1))
        p_values.append(gu.lce_test(probs, drawn, embedding, gamma, null="global", draws=59, seed=seed).p_value)
    assert 0.017 < rate(p_values) < 0.083


@pytest.mark.parametrize("seed", range(3))
def test_local_bias_recovers_a_planted_error_and_nothing_else(seed):
    confidence, correct, h = world(seed, 10_000, local=0.1)
    bias = gu.local_bias(confidence, correct, h)
    assert gu.ece(confidence, correct) < 0.02
    assert bias.rms == pytest.approx(0.1, abs=0.02)
    assert bias.per_node[h.prod(1) > 0].mean() > 0.08
    assert bias.per_node[h.prod(1) < 0].mean() < -0.08
    assert gu.local_bias(*world(seed, 10_000)).rms < 0.04
    assert gu.local_bias(*world(seed, 10_000, overall=0.1)).rms < 0.04


@pytest.mark.parametrize("queries", [None, 600])
def test_local_bias_interval_covers(queries):
    results = [gu.local_bias(*world(seed, 2000, local=0.1), gamma=3, draws=39, queries=queries) for seed in range(300)]
    assert 0 < np.mean([result.low > 0.1 for result in results]) < 0.052  # 2.5 % and three standard errors
    assert 0 < np.mean([result.high < 0.1 for result in results]) < 0.052


def test_the_interval_leaves_out_zero_when_the_test_rejects():
    results = [gu.local_bias(*world(seed, 1000, local=0.05), gamma=3, seed=seed) for seed in range(100)]
    rejected = [result for result in results if result.test.p_value <= 0.025]
    assert 10 < len(rejected) < 90  # a borderline error
    assert np.mean([result.low > 0 for result in rejected]) > 0.95


def test_a_calibrated_model_seldom_yields_a_region(pred, remake, draw_labels):
    logits = 6 * pred.logits
    found = [
        len(gu.worst_regions(remake(pred, logits=logits, labels=draw_labels(logits, seed)))) for seed in range(100)
    ]
    assert np.count_nonzero(found) <= 10


@pytest.mark.parametrize("factor", ["distance", "relative_confidence", "homophily"])
def test_factor_test_ignores_a_global_error(pred, remake, draw_labels, factor):
    logits, p_values = 6 * pred.logits, []
    for seed in range(60):
        labels = torch.where(pred.split.train, pred.labels, draw_labels(logits, seed))
        p_values.append(
            gu.factor_test(remake(pred, logits=logits * 0.8, labels=labels), factor, draws=39, seed=seed).p_value
        )
    assert rate(p_values) < 0.14
