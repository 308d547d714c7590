"""Which calibrator to recommend. Only validation labels are used.

`auto` keeps every predicted class, so it cannot mend a model that makes a class too likely everywhere, as
training with class weights does. That takes a shift of the class's logit, its intercept, which `vs` can make.
"""

import warnings

import numpy as np

from ..calibrators.auto import MOST_FOR_CHOICE, Auto
from ..calibrators.base import Calibrator
from ..calibrators.labelled import FOLDS, Labelled
from ..calibrators.registry import make_calibrator
from ..errors import CalibrationWarning
from ..metrics.classes import class_test
from ..metrics.scores import nll_by_node
from ..predictions import Predictions, changed
from ..split import Split

CLEAR_GAIN = 2  # standard errors; changing a user's predictions needs more evidence than keeping them
LEVEL = 0.05


def labels_needed(classes: int) -> int:
    """A rule of thumb for the validation labels that a choice needs."""
    return max(200, 10 * classes)


def _held_out_losses(name: str, pred: Predictions, val: Labelled, seed: int) -> np.ndarray:
    """Each validation node's NLL under a fit that left out its fold. The calibrator must need only the logits."""
    alone = Predictions(logits=pred.logits[val.nodes], labels=val.labels, copy=False)
    losses = []
    for fitting, held in Labelled(np.arange(len(val.nodes)), val.labels).folds(seed):
        fold = changed(alone, split=Split(None, np.isin(range(len(val.nodes)), fitting.nodes)))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", CalibrationWarning)  # the fit that is kept gives its own
            probs = make_calibrator(name, seed=seed, device="cpu").fit(fold).transform(fold).probs
        losses.append(nll_by_node(probs[held.nodes], held.labels, pred.floor))
    return np.concatenate(losses)


def _needs_intercept(pred: Predictions, auto: Auto, seed: int) -> bool:
    """Whether `vs` clearly beats a temperature, and `auto` has not mended the classes in another way."""
    val = Labelled.of(pred, "val").sample(MOST_FOR_CHOICE, seed)
    val = val.take((pred.probs[val.nodes, val.labels] > 0).numpy())  # no calibrator mends a ruled-out label
    if len(val.nodes) < 2 * FOLDS:
        return False
    shifted = _held_out_losses("vs", pred, val, seed)
    gains = _held_out_losses("ts", pred, val, seed) - shifted
    if gains.mean() <= CLEAR_GAIN * gains.std() / len(gains) ** 0.5:
        return False
    beats_auto = shifted.mean() < auto.scores.get(auto.chosen, np.inf)

    def classes_stay_off() -> bool:
        return class_test(auto.transform(pred), part="val", seed=seed)["p_value"].min() <= LEVEL

    # With two classes a shift only moves the threshold, and keeps the ranking. With more, it must win on both counts.
    if len(pred.class_names) == 2:
        return beats_auto or classes_stay_off()
    return beats_auto and classes_stay_off()


def choose(pred: Predictions, seed: int, device: str) -> tuple[Calibrator, Auto]:
    """The recommended calibrator, fitted; and `auto`, which it is unless the intercept must move."""
    auto = Auto(seed=seed, device=device).fit(pred)
    if _needs_intercept(pred, auto, seed):
        return make_calibrator("vs", seed=seed, device=device).fit(pred), auto
    return auto, auto
