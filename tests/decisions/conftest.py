import numpy as np
import pytest

import gnncal_utils as gu


@pytest.fixture(scope="session")
def divided(weak):
    """Every input, and 250 calib nodes."""
    test = np.flatnonzero(weak.split.test)
    split = gu.Split(weak.split.train, weak.split.val, test[250:], calib=test[:250])
    return weak.replace(split=split, positive=1, groups={"site": np.array(["a", "b", "c"])[np.arange(900) % 3]})


@pytest.fixture(scope="session")
def simulate():
    """A calibrated model without a graph. Its first `calib` rows set thresholds, and the others are test rows."""

    def simulated(calib, test=1000, classes=4, seed=0, scale=2.5):
        rng = np.random.default_rng(seed)
        logits = scale * rng.standard_normal((calib + test, classes))
        labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
        is_calib = np.arange(calib + test) < calib
        return gu.Predictions(logits=logits, labels=labels, split=gu.Split(test=~is_calib, calib=is_calib))

    return simulated
