"""Simple rivals of our calibrators, which are given the same features, edges or validation labels."""

from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from torch_geometric.nn.models import CorrectAndSmooth

import gnncal_utils as gu
from gnncal_utils.calibrators.consensus.weighing import Design
from gnncal_utils.calibrators.features import learn_scales, unit_rows
from gnncal_utils.core.sparse import compact

SMOOTHINGS = (0.2, 0.5, 0.8)
STEPS = 10  # of each propagation in Correct & Smooth


def calibrated(pred: gu.Predictions, name: str, **options: Any) -> gu.Predictions:
    return gu.make_calibrator(name, device="cpu", **options).fit(pred).transform(pred)


def logistic_stack(pred: gu.Predictions) -> gu.Predictions:
    """a · the model's logits + b · those of a logistic regression on the training nodes' features."""
    train = pred.mask("train").numpy()
    val = pred.mask("val").numpy()
    labels = pred.labels.numpy()
    features = compact(pred.features)
    x = unit_rows(features, learn_scales(features))
    second = LogisticRegression(C=10, max_iter=300).fit(x[train], labels[train]).predict_log_proba(x)
    both = np.stack([pred.logits.double().numpy(), second], axis=2)
    design = Design(np.zeros(second.shape), both, np.ones(second.shape, dtype=bool))
    weights = design.take(val).fit(labels[val], 1e-3 * np.eye(2), np.zeros(2))
    return pred.replace(logits=(both @ weights).astype(np.float32))


def correct_and_smooth(pred: gu.Predictions) -> gu.Predictions:
    """PyG's Correct & Smooth (Huang et al. 2021) on the training labels, between two temperature scalings.

    The validation NLL chooses the strength of the smoothing.
    """
    train = pred.mask("train")
    known = (pred.labels[train], train, pred.edge_index)
    steps = [CorrectAndSmooth(STEPS, 0.5, STEPS, alpha, autoscale=False) for alpha in SMOOTHINGS]
    corrected = steps[0].correct(calibrated(pred, "ts").probs, *known)
    scores = [step.smooth(corrected, *known).clamp(min=1e-4) for step in steps]
    candidates = [calibrated(pred.replace(logits=each.log()), "ts") for each in scores]
    return min(candidates, key=lambda candidate: gu.nll(*candidate.scored("val")))


def retrained(pred: gu.Predictions, graph: Any, config: gu.TrainConfig, seed: int) -> gu.Predictions:
    """The backbone trained again on train and val. As many unused nodes again stop it and fit its temperature."""
    unused = np.flatnonzero(~(pred.split.train | pred.split.val | pred.split.test))
    val = np.random.default_rng(seed).permutation(unused)[: int(pred.split.val.sum())]
    split = gu.Split(pred.split.train | pred.split.val, val, pred.split.test)
    return calibrated(gu.experiments.stored_train(graph, split, config, seed=seed, device="cpu"), "ts")
