"""From predictions to an audit's numbers: which rows are scored, and what is measured on them."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

from ..core.arrays import UNLABELLED
from ..core.errors import InputError
from ..core.notes import Note, codes_of, option
from ..core.predictions import NOUNS, Predictions, changed, indices, other_rate
from ..core.split import Split, parts_of
from ..decisions.acceptance import acceptance_levels
from ..metrics.classes import binary_scores, positive_reliability
from ..metrics.comparison import compare
from ..metrics.ece import ece, reliability
from ..metrics.factors import factor_curve
from ..metrics.fields import MOST_PAIRS
from ..metrics.scores import accuracy, brier, expected_scores, nll
from ..metrics.verdict import BUDGET, LEAST_FOR_LOCAL, Checker, Checks
from .recommendation import CHECK_LABELS, add_calibrator
from .results import NodeTable, Options, Results
from .sanity import notes_on_copies, suspect_labels
from .verdict import errors_found, verdict
from .wording import counted

ALLOWED_ERRORS = (0.01, 0.05, 0.1)
CONFIDENCE = 0.9  # with which the bound on each of those holds
EXAMPLES = 5  # ids for each region
FACTOR_DRAWS = {"distance": 39, "relative_confidence": 39, "homophily": 5}  # homophily has no band, only a mean

# What a report says where the null could not be fitted, by what the rows are about.
INDEPENDENT = {
    "nodes": (
        "Without edges, the tests take the nodes' errors to be independent. On a graph neighbours tend to err "
        "together, so the p-values may be optimistic and the intervals too narrow."
    ),
    "pairs": (
        f"With more than {MOST_PAIRS:,} scored pairs, the tests take their errors to be independent. Pairs that share "
        "a node tend to err together, so the p-values may be optimistic. Audit a random sample to allow for that."
    ),
    "graphs": "The tests take the graphs' errors to be independent, which near-copies of one graph are not.",
}


def _with_test_nodes(pred: Predictions) -> Predictions:
    """Predictions whose test nodes are the ones to score, with a note if those were not marked as such."""
    labelled = pred.labels != UNLABELLED
    row = NOUNS[pred.about]
    if not labelled.any():
        remedy = f"name their column with {option('label')}" if "no_labels" in codes_of(pred.notes) else "pass labels="
        raise InputError(f"an audit checks predictions against true labels, and no {row} has one; {remedy}")
    if pred.split is None:
        text = f"There is no split, so every labelled {row} was scored. Training {row}s flatter a model."
        return changed(pred, notes=[*pred.notes, Note("no_split", text)])
    if pred.mask().any():
        return pred

    train, val, calib = map(pred.mask, ("train", "val", "calib"))
    rest = labelled & ~(train | val | calib)
    no_test = f"No labelled {row} is marked test, so the"
    if rest.any():
        split = Split(train, val, rest, calib=calib)
        parts = "train, val and calib" if calib.any() else "train and val"
        note = Note("unmarked_rows_scored", f"{no_test} labelled {row}s outside {parts} were scored.")
    elif calib.any():
        split = Split(train, val, calib)
        text = f"{no_test} calib {row}s were scored, and they set no threshold in this audit."
        note = Note("calib_rows_scored", text)
    elif val.any():
        split = Split(train, None, val)
        note = Note("validation_rows_scored", f"{no_test} validation {row}s were scored.")
    else:
        raise InputError(f"there is nothing to score: no {row} outside the training set has a label")
    return changed(pred, split=split, notes=[*pred.notes, note])


def _reading(given: Predictions, pred: Predictions) -> dict[str, Any]:
    """How much the caller gave, and under `source` how it was read."""
    adjacency = given.adjacency
    if given.links is not None and given.links.seen is not None:
        adjacency = given.links.graph
    source = dict(given.reading)
    if given.links is not None and adjacency is not None:
        source["edges"] = "those that the model saw"
    elif adjacency is not None:
        source.setdefault("edges", "matched by row number")
    split = given.split
    return {
        "about": given.about,
        "rows": len(given.labels),
        "labelled": int((given.labels != UNLABELLED).sum()),
        "classes": len(given.class_names),
        "parts": None if split is None else {part: int(getattr(split, part).sum()) for part in parts_of(split)},
        "scored": int(pred.mask().sum()),
        "edges": None if adjacency is None else adjacency.nnz // 2,
        "embedding": None if given.embedding is None else given.embedding.shape[1],
        "features": None if given.features is None else given.features.shape[1],
        "groups": list(given.groups),
        "calibrated_by": given.calibrated_by,
        "stated_rate": given.base_rate,
        "other_rate": other_rate(pred, "test"),
        "source": source,
    }


def _scored_alike(other: Predictions, pred: Predictions, notes: list[Note]) -> Predictions:
    """The other model with test nodes. If it comes without a split or labels, it borrows those of `pred`."""
    labelled = bool((other.labels != UNLABELLED).any())
    if labelled and (other.split is not None or pred.split is None):
        return _with_test_nodes(other)
    rows = np.arange(len(pred.labels))  # for each of the other's rows, that of `pred`
    if other.node_ids is not None and pred.node_ids is not None:
        rows = pd.Index(pred.node_ids).get_indexer(other.node_ids)
    if len(rows) != len(other.labels) or (not labelled and other.class_names != pred.class_names):
        return other  # `compare` says what is amiss
    test = (rows >= 0) & pred.mask().numpy()[rows]
    borrowed = f"test {pred.about}" if labelled else f"test {pred.about} and labels"
    notes.append(Note("comparison_borrowed_rows", f"The other model was scored with the {borrowed} of this one."))
    return changed(other, labels=other.labels if labelled else pred.labels[rows], split=Split(None, None, test))


def _comparison(pred: Predictions, against: Predictions, options: Options, notes: list[Note]) -> dict[str, Any]:
    try:
        table = compare(_scored_alike(against, pred, notes), pred, bins=options.bins, seed=options.seed)
    except InputError as error:
        raise InputError(f"cannot compare the other model (a) with the audited one (b): {error}") from None
    return {"name": against.name, "metrics": table.to_dict("index")}


def _scores(pred: Predictions, bins: int) -> dict[str, float]:
    scored = pred.scored()
    return {
        "accuracy": accuracy(*scored),
        "nll": nll(*scored, floor=pred.floor),
        "brier": brier(*scored),
        "ece": ece(*scored, bins),
    }


def _tests(checks: Checks) -> dict[str, dict[str, Any]]:
    """For each test that was made: its p-value, its level and its result. Regions are judged by intervals alone."""
    p_values: dict[str, Any] = {"overall": checks.overall.p_value, "classes": float(checks.classes["p_value"].min())}
    if checks.local is not None:
        p_values["local"] = checks.local.test.p_value
    if len(checks.all_regions):
        p_values["regions"] = None
    return {
        test: {"p_value": p_value, "level": BUDGET[test], "rejected": bool(checks.rejected[test])}
        for test, p_value in p_values.items()
    }


def _add_overall(results: Results, pred: Predictions, checks: Checks, bins: int) -> None:
    """The model as a whole: its scores beside their noise floors, its classes, and the tests behind the verdict."""
    probs, labels = pred.scored()
    results.metrics = {"nodes": len(labels), "classes": probs.shape[1], "bins": bins, **_scores(pred, bins)}
    results.metrics |= {f"ece_{name}": getattr(checks.overall, name) for name in ("floor", "low", "high", "p_value")}
    results.metrics |= expected_scores(probs)
    results.reliability = reliability(probs, labels, bins)
    if len(pred.class_names) == 2:
        results.binary = {"positive": pred.class_names[1], **binary_scores(probs, labels)}
        results.binary["reliability"] = positive_reliability(probs, labels, bins)
    results.by_class = checks.classes
    results.tests = _tests(checks)
    results.edge_correlation = checks.edge_correlation
    if checks.redraws is None:
        results.notes.append(Note("independence_assumed", INDEPENDENT[pred.about]))


def _places(embedding: np.ndarray) -> np.ndarray:
    """(M, 2) positions on the map: the first two principal components, which no far outlier may decide."""
    vectors = embedding - np.median(embedding, axis=0)
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    if lengths.any():
        longest = 2 * np.quantile(lengths[lengths > 0], 0.8)
        vectors *= longest / np.maximum(lengths, longest)
    vectors = np.pad(vectors, [(0, 0), (0, 1)])  # a one-column embedding needs a second
    with np.errstate(invalid="ignore"):
        return PCA(2, svd_solver="full").fit_transform(vectors)


def _add_local(results: Results, pred: Predictions, checks: Checks, options: Options) -> None:
    """The error that similar nodes share, and that their confidence does not explain."""
    if pred.embedding is None:
        results.left_out["local error"] = "Give an embedding (embedding=, or columns emb_0, emb_1, ...)."
        return
    bias = checks.local
    lce = checks.checker.lce(checks.redraws)
    if bias is None or lce is None:
        remedy = f"It needs at least {LEAST_FOR_LOCAL} scored {pred.about}, and no fewer than ess."
        results.left_out["local error"] = remedy
        return
    scored = indices(pred.mask())
    sizes = ("rms", "low", "high", "mean_square", "gamma", "sampling_error")
    results.local = {name: getattr(bias, name) for name in sizes} | {
        "p_value": bias.test.p_value,
        "ess": options.ess,
        "queries": min(len(scored), options.queries),
        "lce": asdict(lce),
    }
    if len(scored) > options.queries:
        text = (
            f"Local errors come from a sample of {options.queries:,} query {pred.about}, with all {len(scored):,} as "
            f"neighbours. Its sampling error is ±{bias.sampling_error:.5f} on a mean squared bias of "
            f"{bias.mean_square:.5f}."
        )
        results.notes.append(Note("queries_sampled", text))
    queried = bias.per_node.isfinite().numpy()
    results.map_nodes = scored[queried]
    results.map = (_places(pred.embedding[results.map_nodes].double().numpy()), bias.per_node[queried].numpy())


def _node_names(pred: Predictions, rows: np.ndarray) -> list[Any]:
    """The user's ids of these rows, or else their numbers. A pair goes by its two nodes."""
    if pred.node_ids is not None:
        return pred.node_ids[rows].tolist()
    if pred.pairs is not None:
        return [f"{first}–{second}" for first, second in pred.pairs[:, rows].T.tolist()]
    return rows.tolist()


def _with_examples(pred: Predictions, regions: pd.DataFrame) -> pd.DataFrame:
    """Add the ids that show each region's error best: its surest mistakes, or else its least sure right answers."""
    confidence, predicted = pred.probs.max(1)
    gaps = (confidence - (predicted == pred.labels).to(confidence.dtype)).numpy()
    examples = []
    for members in regions["nodes"]:
        along_error = gaps[members] if gaps[members].mean() > 0 else -gaps[members]
        chosen = members[np.argsort(-along_error, kind="stable")[:EXAMPLES]]
        examples.append(_node_names(pred, chosen))
    return regions.reset_index(drop=True).assign(examples=pd.Series(examples, dtype=object))


def _add_regions(results: Results, pred: Predictions, checks: Checks) -> None:
    """The user's groups are tested with the other regions, but are all listed, whether or not they have an error."""
    results.regions = _with_examples(pred, checks.regions)
    if pred.groups:
        groups = checks.all_regions.query("factor == 'group'").drop(columns=["factor", "column"])
        results.groups = _with_examples(pred, groups.sort_values("beyond_global", ascending=False, kind="stable"))
    for name in pred.groups:
        if count := checks.checker.regions.too_small.get(f"group: {name}"):
            text = f"{counted(count, 'value')} of {name} had too few scored {pred.about} to be tested."
            results.notes.append(Note("groups_too_small", text))


def _add_factors(results: Results, pred: Predictions, checks: Checks, options: Options) -> None:
    """Over-confidence along the graph factors of Hsu et al."""
    if pred.edge_index is None:
        results.left_out["graph factors"] = "Give the edges (edge_index=, or --edges FILE)."
        return
    for factor, draws in FACTOR_DRAWS.items():
        if factor == "distance" and not pred.mask("train").any():
            results.left_out["distance to training nodes"] = "Mark the training nodes in the split."
            continue
        curve = factor_curve(pred, factor, redraws=checks.redraws, bins=options.bins, draws=draws, seed=options.seed)
        results.factors[factor] = curve


def _add_effect(results: Results, pred: Predictions, before: Checks, options: Options) -> None:
    """What the calibrator does to the scored nodes. They are tested again, so that no gain is taken on trust."""
    if results.calibrator is None or results.recommendation is None:
        return
    calibrated = pred
    after = before
    gain = None
    if results.recommendation["method"] != "none":
        calibrated = results.calibrator.transform(pred)
        gain = compare(pred, calibrated, bins=options.bins, seed=options.seed).to_dict("index")
        after = Checker(calibrated, like=before.checker, **asdict(options)).run()
    errors_before = errors_found(before, results.row)
    errors_after = errors_found(after, results.row)
    gone = [kind for kind in errors_before if kind not in errors_after]
    # A local error that the test misses afterwards counts as gone only if its old size is above the new interval.
    may_remain = before.rejected["local"] and before.local and after.local and after.local.high >= before.local.rms
    changes = calibrated.scored()[0].argmax(1) != pred.scored()[0].argmax(1)
    results.recommendation |= {
        "after": _scores(calibrated, options.bins),
        "changed_predictions": int(changes.sum()),
        "gain": gain,
        "mends": [kind for kind in gone if kind != "local" or not may_remain],
        "leaves": {kind: size for kind, size in errors_after.items() if kind in errors_before},
        "adds": {kind: size for kind, size in errors_after.items() if kind not in errors_before},
        "tests_after": _tests(after),
        "local_after": after.local and {name: getattr(after.local, name) for name in ("rms", "low", "high")},
        "binary_after": binary_scores(*calibrated.scored()) if len(pred.class_names) == 2 else None,
    }


def _add_acceptance(results: Results, pred: Predictions, seed: int) -> None:
    """The share that can be accepted. Its thresholds need labels that no calibrator has seen."""
    has_val = pred.mask("val").any()
    if "suspect_labels" in results.more:
        results.left_out["what can be accepted"] = CHECK_LABELS
    elif pred.mask("calib").any() or (has_val and not pred.calibrated_by):
        results.acceptance = acceptance_levels(pred, results.calibrator, ALLOWED_ERRORS, CONFIDENCE, seed)
    elif "calib_rows_scored" in codes_of(results.notes):
        remedy = f"Mark other {pred.about} as test, so that these can set the thresholds."
        results.left_out["what can be accepted"] = f"The calib {pred.about} were scored. {remedy}"
    elif has_val:  # without them, the recommendation has asked for labels already
        results.left_out["what can be accepted"] = "Mark rows that no calibrator has seen as calib in the split."


def measure(results: Results, given: Predictions, against: Predictions | None, options: Options) -> NodeTable:
    """Fill in `results`, step by step. A step that the input does not allow is listed in `left_out`, with a remedy."""
    pred = _with_test_nodes(given)
    results.reading = _reading(given, pred)
    results.notes = list(pred.notes)
    if against is not None:
        results.comparison = _comparison(pred, against, options, results.notes)
    results.notes += notes_on_copies(pred)
    if doubt := suspect_labels(pred, options.seed):
        results.more["suspect_labels"] = doubt
        results.notes.append(Note("suspect_labels", "The labels do not seem to fit the classes of the scores."))
    add_calibrator(results, pred, options)  # before the tests take up memory

    checks = Checker(pred, **asdict(options)).run()
    _add_effect(results, pred, checks, options)
    _add_overall(results, pred, checks, options.bins)
    _add_local(results, pred, checks, options)
    _add_regions(results, pred, checks)
    if pred.about == "nodes":
        _add_factors(results, pred, checks, options)
    _add_acceptance(results, pred, options.seed)
    results.findings, results.verdict = verdict(results, checks)
    return NodeTable(pred, given.split, checks, options)
