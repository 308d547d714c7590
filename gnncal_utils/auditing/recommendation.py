"""Which calibrator to recommend. Only validation labels are used.

`auto` keeps every predicted class. With two classes a changed prediction only means a moved threshold, and keeping
them all has two costs, so there a calibrator that changes them may be recommended:

- A model can make a class too likely everywhere, as training with class weights does. That takes a shift of the class's
  logit, its intercept, which `vs` can make.
- `consensus` gives exactly 50 % to every row whose class it would change. Those are the rows that people need to rank,
  such as the likeliest frauds, so `consensus_free` takes its place.
"""

import numpy as np
import torch
import torch.nn.functional as F

from ..calibrators.auto import MOST_FOR_CHOICE, Auto
from ..calibrators.inputs import FOLDS, Inputs, Labelled, usual_lead
from ..calibrators.registry import CALIBRATORS, make_calibrator
from ..calibrators.temperature import fit_temperature, fit_with_intercepts
from ..core.notes import caught_notes, codes_of, warn
from ..core.predictions import Predictions, other_rate
from ..metrics.classes import class_test
from .results import Options, Results

CLEAR_GAIN = 2  # standard errors; changing a user's predictions needs more evidence than keeping them
LEVEL = 0.05
CHECK_LABELS = "Check the labels first."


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
    only_scores = pred.edge_index is None and pred.features is None and pred.embedding is None
    if only_scores or shifted.mean() < auto.scores.get(auto.chosen, np.inf):
        return True
    return class_test(auto.transform(pred), part="val", seed=seed)["p_value"].min() <= LEVEL


def why_none(results: Results, pred: Predictions) -> str | None:
    rows = pred.about
    if "suspect_labels" in results.more:
        return CHECK_LABELS
    if not pred.mask("val").any():
        return f"Mark validation {rows} in the split (val), apart from the test {rows}."
    if other_rate(pred, "val") is not None:
        reason = f"The validation {rows} have another base rate than these probabilities."
        return f"{reason} Calibrate before with_base_rate."
    return None


def _method(pred: Predictions, auto: Auto, seed: int) -> str:
    if len(pred.class_names) > 2:
        return auto.chosen
    if _needs_intercept(pred, auto, seed):
        return "vs"
    return "consensus_free" if auto.chosen == "consensus" else auto.chosen


def add_calibrator(results: Results, pred: Predictions, options: Options) -> Auto | None:
    """Fit the calibrator to recommend, or say why there is none. The result is the fit of `auto`."""
    if reason := why_none(results, pred):
        results.left_out["recommended calibrator"] = reason
        return None
    with caught_notes() as caught:
        auto = Auto(seed=options.seed, device=options.device).fit(pred)
    if "validation_unlike_rest" in codes_of(caught):
        reason = f"The validation {pred.about} are unlike the rest: their classes are in other proportions."
        results.left_out["recommended calibrator"] = f"{reason} Choose them at random."
        return None
    with caught_notes() as caught_later:
        method = _method(pred, auto, options.seed)
        results.calibrator = auto
        if method != auto.chosen:
            results.calibrator = make_calibrator(method, seed=options.seed, device=options.device).fit(pred)
    for note in dict.fromkeys(caught + caught_later):
        if note.code != "already_calibrated":  # this is only a trial
            warn(note)
    results.recommendation = {
        "method": method,
        "summary": CALIBRATORS[method].summary if method in CALIBRATORS else None,
        "changes_predictions": not results.calibrator.preserves_class,
        "validation_nodes": int(pred.mask("val").sum()),
        "cross_validated_nll": auto.scores,
    }
    return auto
