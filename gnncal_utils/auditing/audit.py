"""Which parts of an audit the inputs allow, and their numbers."""

import warnings
from dataclasses import asdict
from typing import Any

import numpy as np
from sklearn.decomposition import PCA

from ..calibrators.auto import Auto
from ..errors import CalibrationWarning, InputError
from ..metrics.bias import local_bias
from ..metrics.factors import factor_curve
from ..metrics.local import lce_test
from ..metrics.nulls import ece_test, expected_scores
from ..metrics.regions import worst_regions
from ..metrics.scores import accuracy, brier, ece, nll, reliability
from ..predictions import Predictions, changed, check_predictions
from ..sparse import pick_device
from ..split import Split
from .report import Report
from .verdict import verdict

MOST_QUERIES = 5000
LEAST_FOR_LOCAL = 200


def _with_test_nodes(pred: Predictions, report: Report) -> Predictions:
    """Predictions whose test nodes are the ones to score."""
    if pred.mask().any():
        if pred.split is None:
            report.notes.append("There is no split, so every labelled node was scored. Training nodes flatter a model.")
        return pred
    train, val = pred.mask("train"), pred.mask("val")
    if (rest := (pred.labels >= 0) & ~train & ~val).any():
        report.notes.append("No labelled node is marked test, so the labelled nodes outside train and val were scored.")
        return changed(pred, split=Split(train, val, rest))
    if not val.any():
        raise InputError("there is nothing to score: no node outside the training set has a label")
    report.notes.append("No labelled node is marked test, so the validation nodes were scored.")
    return changed(pred, split=Split(train, None, val))


def _scores(pred: Predictions, bins: int) -> dict[str, float]:
    scored = pred.scored()
    return {
        "accuracy": accuracy(*scored),
        "nll": nll(*scored, floor=pred.floor),
        "brier": brier(*scored),
        "ece": ece(*scored, bins),
    }


def _add_local(report: Report, pred: Predictions, ess: float, options: dict[str, Any]) -> None:
    nodes = int(pred.mask().sum())
    if pred.embedding is None:
        report.left_out["local error"] = "Give an embedding (embedding=, or columns emb_0, emb_1, ...)."
        return
    if nodes < max(LEAST_FOR_LOCAL, ess):
        report.left_out["local error"] = f"It needs at least {max(LEAST_FOR_LOCAL, ess):g} scored nodes."
        return
    scored, embedding = pred.scored(), pred.embedding[pred.mask()]
    bias = local_bias(*scored, embedding, ess=ess, queries=MOST_QUERIES, **options)
    error = lce_test(*scored, embedding, bias.gamma, queries=MOST_QUERIES, draws=79, **options)
    report.local = {
        name: getattr(bias, name) for name in ("rms", "low", "high", "mean_square", "gamma", "sampling_error")
    }
    report.local |= {
        "p_value": bias.test.p_value,
        "ess": ess,
        "queries": min(nodes, MOST_QUERIES),
        "lce": asdict(error),
    }
    if nodes > MOST_QUERIES:
        report.notes.append(
            f"Local errors come from a sample of {MOST_QUERIES:,} query nodes, with all {nodes:,} as neighbours. "
            f"Its sampling error is ±{bias.sampling_error:.5f} on a mean squared bias of {bias.mean_square:.5f}."
        )
    queried = bias.per_node.isfinite()
    points = np.pad(embedding[queried].double().numpy(), [(0, 0), (0, 1)])  # a one-column embedding needs a second
    with np.errstate(invalid="ignore"):
        report.map = PCA(2, svd_solver="full").fit_transform(points), bias.per_node[queried].numpy()


def _add_factors(report: Report, pred: Predictions, bins: int, seed: int) -> None:
    if pred.edge_index is None:
        report.left_out["graph factors"] = "Give the edges (edge_index=, or --edges FILE)."
        return
    factors = ["distance", "relative_confidence", "homophily"]
    if not pred.mask("train").any():
        report.left_out["distance to training nodes"] = "Mark the training nodes in the split."
        factors.remove("distance")
    report.factors = {factor: factor_curve(pred, factor, bins=bins, seed=seed) for factor in factors}


def _add_recommendation(report: Report, pred: Predictions, bins: int, seed: int) -> None:
    if not pred.mask("val").any():
        report.left_out["recommended calibrator"] = (
            "Mark validation nodes in the split (val), apart from the test nodes."
        )
        return
    report.calibrator = auto = Auto(seed=seed).fit(pred)
    report.recommendation = {
        "method": auto.chosen,
        "validation_nodes": int(pred.mask("val").sum()),
        "cross_validated_nll": auto.scores,
        "after": _scores(pred if auto.chosen == "none" else auto.transform(pred), bins),
    }


def audit(pred: Predictions, *, bins: int = 15, ess: float = 30, seed: int = 0, device: str = "auto") -> Report:
    """Can these confidences be trusted, where not, and what would help?

    The test nodes are scored, or every labelled node if there is no split. The recommended calibrator
    is chosen on the validation nodes. The same input and `seed` give the same report.
    """
    check_predictions(pred)
    pick_device(device)
    report = Report(notes=list(pred.notes))
    pred = _with_test_nodes(pred, report)
    probs, labels = pred.scored()
    test = ece_test(probs, labels, bins, seed)
    report.metrics = {"nodes": len(labels), "classes": probs.shape[1], "bins": int(bins), **_scores(pred, bins)}
    report.metrics |= {f"ece_{name}": getattr(test, name) for name in ("floor", "low", "high", "p_value")}
    report.metrics |= expected_scores(probs)
    report.reliability = reliability(probs, labels, bins)
    report.regions = worst_regions(pred, seed=seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", CalibrationWarning)
        _add_local(report, pred, ess, {"bins": bins, "seed": seed, "device": device})
        _add_factors(report, pred, bins, seed)
        _add_recommendation(report, pred, bins, seed)
    report.notes += [f"{warning.message}." for warning in caught if warning.category is CalibrationWarning]
    report.findings, report.verdict = verdict(report.metrics, report.local, report.regions)
    return report
