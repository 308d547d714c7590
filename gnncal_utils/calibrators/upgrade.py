"""Calibrators that were saved in format version 1. They keep no record of their data, and no statistics of it."""

from ..core.notes import warn
from .base import Calibrator, Record
from .evidence import Evidence, gather_evidence, learn_evidence
from .feature_evidence import deal_folds
from .inputs import Inputs


def upgrade(calibrator: Calibrator) -> None:
    """Give a loaded calibrator the record that its fitted values imply. A width of 0 is unknown."""
    state = calibrator.state
    inputs = dict.fromkeys(calibrator.needs + calibrator.uses, 0)
    if "term_range" in state:  # the support calibrators, also inside auto
        inputs = dict.fromkeys(calibrator._relies_on(state, inputs), 0)
    if "project" in state:  # gets
        inputs["features"] = state["project"].shape[1]
    if "points" in state:  # lore, whose points were the embedding, or the logits where there was none
        inputs["embedding"] = state["points"].shape[1]
        if inputs["embedding"] == len(calibrator.class_names):
            state["embedding_or_logits"] = state["points"].new_ones(())
    calibrator.record = Record(inputs)


def relearned_evidence(inputs: Inputs) -> Evidence:
    """Take the missing statistics from the nodes at hand. On the graph of the fit, that gives them back."""
    warn(
        "this calibrator was saved in format version 1, without the statistics of its graph, so they are taken from "
        "these nodes. That is right only on the graph of its fit; for any other data, fit and save it again"
    )
    folds, _ = deal_folds(len(inputs.logits))
    return gather_evidence(inputs, learn_evidence(inputs), folds)
