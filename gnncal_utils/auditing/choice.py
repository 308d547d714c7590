"""Which calibrator to recommend. Only validation labels are used.

`auto` keeps every predicted class, so it cannot mend a model that makes a class too likely everywhere, as
training with class weights does. That takes a shift of the class's logit, its intercept, which `vs` can make.
"""

import numpy as np
import torch
import torch.nn.functional as F

from ..calibrators.auto import MOST_FOR_CHOICE, Auto
from ..calibrators.base import Calibrator
from ..calibrators.inputs import Inputs, usual_lead
from ..calibrators.labelled import FOLDS, Labelled
from ..calibrators.registry import make_calibrator
from ..calibrators.temperature import fit_temperature, fit_with_intercepts
from ..metrics.classes import class_test
from ..predictions import Predictions

CLEAR_GAIN = 2  # standard errors; changing a user's predictions needs more evidence than keeping them
LEVEL = 0.05


def labels_needed(classes: int) -> int:
    """A rule of thumb for the validation labels that a choice needs."""
    return max(200, 10 * classes)


def _held_out_losses(inputs: Inputs, val: Labelled, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each validation node's NLL under a temperature, and under one with intercepts, both fitted without its fold."""
    scaled = []
    shifted = []
    for fitting, held in val.folds(seed):
        known = inputs.exact(fitting.nodes)
        logits = inputs.exact(held.nodes).double()
        scaled.append(F.cross_entropy(logits / fit_temperature(known, fitting.labels), held.labels, reduction="none"))
        temperature, intercepts = fit_with_intercepts(known, fitting.labels)
        shifted.append(F.cross_entropy(logits / temperature + intercepts, held.labels, reduction="none"))
    return torch.cat(scaled).numpy(), torch.cat(shifted).numpy()


def _needs_intercept(pred: Predictions, auto: Auto, seed: int) -> bool:
    """Whether intercepts clearly beat a temperature alone, and `auto` has not mended the classes in another way."""
    labelled = Labelled.of(pred, "val")
    inputs = Inputs.of(pred, (), usual_lead(pred.logits[labelled.nodes]))
    val = inputs.possible(labelled).sample(MOST_FOR_CHOICE, seed)
    unseen = torch.bincount(labelled.labels, minlength=inputs.classes) == 0
    if len(val.nodes) < 2 * FOLDS or pred.probs[:, unseen].any():  # a fit would rule out a class that it never sees
        return False
    scaled, shifted = _held_out_losses(inputs, val, seed)
    gains = scaled - shifted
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
