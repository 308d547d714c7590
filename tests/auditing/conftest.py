import numpy as np
import pytest

import gnncal_utils as gu


@pytest.fixture(scope="session")
def simulated():
    """Two classes, and two sides of the embedding that each hold both.

    `error(confidence, side)` is the over-confidence. The first `val` nodes are validation nodes.
    """

    def made(nodes, error, val=0, seed=0, **more):
        rng = np.random.default_rng(seed)
        side = rng.choice([-1, 1], nodes)
        positive = rng.random(nodes) < 0.5
        confidence = rng.uniform(0.62, 0.85, nodes)
        correct = rng.random(nodes) < confidence - error(confidence, side)
        return gu.Predictions(
            probs=np.where(positive, confidence, 1 - confidence),
            labels=correct == positive,
            embedding=4 * side[:, None] + rng.normal(size=(nodes, 2)),
            split=gu.Split(None, np.arange(nodes) < val, np.arange(nodes) >= val) if val else None,
            **more,
        )

    return made


@pytest.fixture(scope="session")
def weighted():
    """A model trained with class weights. Its top label is exactly calibrated, in each of the two parts."""
    probs = np.repeat([0.75, 0.25], [300, 900])
    labels = np.repeat([1, 0, 1, 0], [60, 240, 60, 840])
    val = np.arange(2400) < 1200
    return gu.Predictions(probs=np.tile(probs, 2), labels=np.tile(labels, 2), split=gu.Split(None, val, ~val))


@pytest.fixture(scope="session")
def report(pred):
    return gu.audit(pred)
