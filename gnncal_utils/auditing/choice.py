"""Which calibrator to recommend. Only validation labels are used.

`auto` keeps every predicted class, so it cannot correct a model that makes a class too likely everywhere, as
training with class weights does. That takes a shift of the class's logit, its intercept, which `vs` can make.
With two classes such a shift only moves the threshold, and so it may be recommended. With more it is only named.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from ..calibrators.auto import MOST_FOR_CHOICE, Auto
from ..calibrators.base import Calibrator
from ..calibrators.inputs import FOLDS, Inputs, Labelled, usual_lead
from ..calibrators.registry import CALIBRATORS, make_calibrator
from ..calibrators.temperature import fit_temperature, fit_with_intercepts
from ..core.notes import caught_notes, warn
from ..core.predictions import Predictions
from ..metrics.classes import class_test

CLEAR_GAIN = 2  # standard errors; changing a user's predictions needs more evidence than keeping them
LEVEL = 0.05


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
    """Whether intercepts clearly beat a temperature alone, and `auto` has not corrected the classes in another way."""
    labelled = Labelled.of(pred, "val")
    inputs = Inputs.of(pred, (), usual_lead(pred.logits[labelled.nodes]))
    val = inputs.possible(labelled).sample(MOST_FOR_CHOICE, seed)
    if len(val.nodes) < 2 * FOLDS or len(val.labels.unique()) < 2:
        return False
    scaled, shifted = _held_out_losses(inputs, val, seed)
    gains = scaled - shifted
    if gains.mean() <= CLEAR_GAIN * gains.std() / len(gains) ** 0.5:
        return False
    if shifted.mean() < auto.scores.get(auto.chosen, np.inf):
        return True
    return class_test(auto.transform(pred), part="val", seed=seed)["p_value"].min() <= LEVEL


def recommend(pred: Predictions, seed: int, device: str) -> tuple[Calibrator, dict[str, Any]]:
    """The fitted calibrator, which is `auto` unless the intercept must move, and how it was chosen."""
    with caught_notes() as caught:
        auto = Auto(seed=seed, device=device).fit(pred)
        recommended: Calibrator = auto
        if len(pred.class_names) == 2 and _needs_intercept(pred, auto, seed):
            recommended = make_calibrator("vs", seed=seed, device=device).fit(pred)
    for note in caught:
        if note.code != "already_calibrated":  # this is only a trial
            warn(note)
    method = auto.chosen if recommended is auto else recommended.name
    return recommended, {
        "method": method,
        "summary": CALIBRATORS[method].summary if method in CALIBRATORS else None,
        "changes_predictions": not recommended.preserves_class,
        "validation_nodes": int(pred.mask("val").sum()),
        "cross_validated_nll": auto.scores,
    }
