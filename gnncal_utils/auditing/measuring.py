"""From predictions to an audit's numbers: which rows are scored, and what is measured on them."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

from ..calibrators.base import Calibrator
from ..core.arrays import UNLABELLED
from ..core.errors import InputError
from ..core.notes import Note, codes_of, option
from ..core.predictions import NOUNS, Predictions, changed, indices, other_rate, positive_column
from ..core.split import Split, parts_of
from ..decisions.acceptance import acceptance_levels
from ..metrics.classes import binary_scores
from ..metrics.comparison import compare
from ..metrics.ece import ece, reliability, reliability_table
from ..metrics.factors import factor_curve
from ..metrics.fields import MOST_PAIRS
from ..metrics.scores import accuracy, brier, expected_scores, nll
from ..metrics.significance import NullTest
from ..metrics.verdict import LEAST_FOR_LOCAL, Checks
from .checks import Tested, claims_of, run_tests, top_label_test
from .recommendation import CHECK_LABELS, add_calibrator
from .results import NodeTable, Options, Results
from .sanity import notes_on_copies, suspect_labels
from .verdict import COARSEST, errors_found, verdict
from .wording import counted, roundest_between

ALLOWED_ERRORS = (0.01, 0.05, 0.1)
CONFIDENCE = 0.9  # with which the bound on each of those holds
EXAMPLES = 5  # ids for each region
ROWS_A_POINT = 100  # of the overview, at least
WORST_SHARE = 0.1  # of the map's nodes, which are distrusted where no named region holds the local error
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


def with_test_nodes(pred: Predictions) -> Predictions:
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


def reading_of(given: Predictions, pred: Predictions) -> dict[str, Any]:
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
        return with_test_nodes(other)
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


def scores_of(pred: Predictions, bins: int) -> dict[str, float]:
    scored = pred.scored()
    return {
        "accuracy": accuracy(*scored),
        "nll": nll(*scored, floor=pred.floor),
        "brier": brier(*scored),
        "ece": ece(*scored, bins),
    }


def _beside_floor(test: NullTest) -> dict[str, float]:
    return {"ece": test.observed} | {f"ece_{name}": getattr(test, name) for name in ("floor", "low", "high", "p_value")}


def overview(pred: Predictions) -> pd.DataFrame:
    """A coarse reliability table. Its bins hold equally many nodes, so that it also suits a rare class."""
    chance, happened = claims_of(pred)
    return reliability_table(chance, happened, int(np.clip(len(chance) // ROWS_A_POINT, 3, 10)), "mass")


def _binary(pred: Predictions, checks: Checks) -> dict[str, Any]:
    return binary_scores(*pred.scored(), positive_column(pred)) | _beside_floor(checks.overall)


def _above_average(chance: np.ndarray, is_positive: np.ndarray) -> dict[str, float]:
    """What the mean probability would do as a threshold. No label has a part in choosing it."""
    threshold = float(f"{chance.mean():.2g}")
    flagged = chance > threshold
    return {"threshold": threshold, "flagged": int(flagged.sum()), "found": int(is_positive[flagged].sum())}


def positives_for_threshold(pred: Predictions) -> int:
    """How many positives a rule could set its threshold on."""
    part = "calib" if pred.mask("calib").any() else "val"
    return int((pred.labels[pred.mask(part)] == positive_column(pred)).sum())


def _add_overall(results: Results, pred: Predictions, tested: Tested, options: Options) -> None:
    """The model as a whole: its scores beside their noise floors, its classes, and the tests behind the verdict."""
    checks = tested.checks
    bins = options.bins
    probs, labels = pred.scored()
    top_label = checks.overall
    if len(pred.class_names) == 2:
        top_label = top_label_test(checks, options)
        results.binary = {"positive": pred.positive, **_binary(pred, checks)}
        results.binary["above_average"] = _above_average(*claims_of(pred))
        results.binary["positives_for_threshold"] = positives_for_threshold(pred)
        results.binary["reliability"] = reliability_table(*claims_of(pred), bins, "width")
    results.metrics = {"nodes": len(labels), "classes": probs.shape[1], "bins": bins, **_beside_floor(top_label)}
    results.metrics |= scores_of(pred, bins) | expected_scores(probs)
    results.reliability = reliability(probs, labels, bins)
    results.overview["now"] = overview(pred)
    results.by_class = checks.classes
    results.tests = tested.tests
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
    sizes = ("rms", "low", "high", "mean_square", "sampling_error")
    results.local = {name: getattr(bias, name) for name in sizes} | {
        "gamma": checks.checker.gamma,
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


def small_groups(name: str, count: int, rows: str) -> Note:
    return Note("groups_too_small", f"{counted(count, 'value')} of {name} had too few scored {rows} to be tested.")


def _add_regions(results: Results, pred: Predictions, tested: Tested) -> None:
    """The user's groups are tested with the other regions, but are all listed, whether or not they have an error."""
    checks = tested.checks
    results.regions = _with_examples(pred, checks.regions)
    if pred.groups:
        results.groups = _with_examples(pred, tested.groups.drop(columns=["factor", "column"]))
    for name in pred.groups:
        if count := checks.checker.regions.too_small.get(f"group: {name}"):
            results.notes.append(small_groups(name, count, pred.about))


def _distrust(results: Results, tested: Tested) -> np.ndarray:
    """(N,) booleans: the nodes whose error recalibrating by their confidence alone would not remove."""
    of_nodes = tested.checks.checker.regions.of_nodes

    def members(regions: pd.DataFrame) -> np.ndarray:
        inside = np.zeros(len(of_nodes), dtype=bool)
        for column, names in regions.groupby("column")["region"]:
            inside |= of_nodes[column].isin(names).to_numpy()
        return inside

    # One bad region pulls the global curve, so the good ones differ from that curve too. Their error is the smaller.
    own = tested.checks.all_regions.query("beyond_global")
    gap = own["confidence"] - own["accuracy"]
    odd_rate = own.index.isin(tested.groups.index) & ("groups" in tested.tests)
    worse = (gap.abs() > results.metrics["ece"]) | odd_rate
    distrust = members(own[worse if worse.any() else gap.notna()])
    if distrust.mean() > 0.5 and (worse & (gap > 0)).any():  # that would single out nothing
        distrust = members(own[worse & (gap > 0)])
    if not distrust.any() and tested.rejected("local") and results.map is not None:
        errors = np.abs(results.map[1])
        distrust[results.map_nodes[errors >= np.quantile(errors, 1 - WORST_SHARE)]] = True
    return distrust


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


def _same_count_threshold(calibrated: Predictions, count: int) -> float:
    """The threshold above which `count` of the scored nodes lie."""
    chances = np.r_[1, np.sort(claims_of(calibrated)[0])[::-1], 0]
    return roundest_between(chances[count + 1], chances[count])


def _clearly_fixed(before: Checks, after: Checks, gain: dict[str, Any], binary: bool) -> dict[str, bool]:
    """A test may miss an error that is still there. So the error must also be larger than what it could miss."""
    sharp = after.overall.high <= COARSEST
    smaller = after.overall.high < before.overall.observed and (binary or gain["ece"]["high"] < 0)
    local = sharp
    if before.rejected["local"] and before.local and after.local:
        local = sharp and after.local.high < min(before.local.rms, COARSEST)
    return {"overall": sharp and smaller, "classes": sharp, "local": local}


def _add_effect(results: Results, pred: Predictions, before: Tested, options: Options) -> None:
    """What the calibrator does to the scored nodes. They are tested again, so that no gain is taken on trust."""
    if results.calibrator is None or results.recommendation is None:
        return
    calibrated = pred
    after = before
    gain = None
    fixed = {}
    if results.recommendation["method"] != "none":
        calibrated = results.calibrator.transform(pred)
        gain = compare(pred, calibrated, bins=options.bins, seed=options.seed).to_dict("index")
        after = run_tests(calibrated, options, like=before)
        fixed = _clearly_fixed(before.checks, after.checks, gain, results.binary is not None)
        results.overview["recalibrated"] = overview(calibrated)
    errors_before = errors_found(before, results)
    errors_after = errors_found(after, results)
    gone = [kind for kind in errors_before if kind not in errors_after]
    changes = calibrated.scored()[0].argmax(1) != pred.scored()[0].argmax(1)
    local = after.checks.local
    binary_after = None
    if results.binary:
        binary_after = _binary(calibrated, after.checks)
        binary_after["same_count_threshold"] = _same_count_threshold(calibrated, results.binary["flagged"])
    results.recommendation |= {
        "after": scores_of(calibrated, options.bins),
        "changed_predictions": int(changes.sum()),
        "gain": gain,
        "mends": [kind for kind in gone if fixed[kind]],
        "cannot_tell": [kind for kind in gone if not fixed[kind]],
        "leaves": {kind: size for kind, size in errors_after.items() if kind in errors_before},
        "adds": {kind: size for kind, size in errors_after.items() if kind not in errors_before},
        "tests_after": after.tests,
        "local_after": local and {name: getattr(local, name) for name in ("rms", "low", "high")},
        "binary_after": binary_after,
    }


def _add_acceptance(results: Results, pred: Predictions, auto: Calibrator | None, seed: int) -> None:
    """The share that can be accepted. Its thresholds need labels that no calibrator has seen."""
    has_val = pred.mask("val").any()
    if "suspect_labels" in results.more:
        results.left_out["what can be accepted"] = CHECK_LABELS
    elif pred.mask("calib").any() or (has_val and not pred.calibrated_by):
        results.acceptance = acceptance_levels(pred, auto, ALLOWED_ERRORS, CONFIDENCE, seed)
    elif "calib_rows_scored" in codes_of(results.notes):
        remedy = f"Mark other {pred.about} as test, so that these can set the thresholds."
        results.left_out["what can be accepted"] = f"The calib {pred.about} were scored. {remedy}"
    elif has_val:  # without them, the recommendation has asked for labels already
        results.left_out["what can be accepted"] = "Mark rows that no calibrator has seen as calib in the split."


def measure(results: Results, given: Predictions, against: Predictions | None, options: Options) -> NodeTable:
    """Fill in `results`, step by step. A step that the input does not allow is listed in `left_out`, with a remedy."""
    pred = with_test_nodes(given)
    results.reading = reading_of(given, pred)
    results.notes = list(pred.notes)
    if against is not None:
        results.comparison = _comparison(pred, against, options, results.notes)
    results.notes += notes_on_copies(pred)
    if doubt := suspect_labels(pred, options.seed):
        results.more["suspect_labels"] = doubt
        results.notes.append(Note("suspect_labels", "The labels do not seem to fit the classes of the scores."))
    auto = add_calibrator(results, pred, options)  # before the tests take up memory

    tested = run_tests(pred, options)
    _add_overall(results, pred, tested, options)
    _add_effect(results, pred, tested, options)
    _add_local(results, pred, tested.checks, options)
    _add_regions(results, pred, tested)
    if pred.about == "nodes":
        _add_factors(results, pred, tested.checks, options)
    _add_acceptance(results, pred, auto, options.seed)
    results.findings, results.verdict = verdict(results, tested)
    distrust = _distrust(results, tested) & ("locally_miscalibrated" in results.findings)
    results.distrusted = int(distrust.sum())
    return NodeTable(pred, given.split, tested.checks, distrust, options)
