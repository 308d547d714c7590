"""Two models on the same nodes: which is better, and by more than chance?"""

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from scipy.stats import t as student

from ..core.binning import bin_of
from ..core.errors import InputError
from ..core.predictions import Predictions, check_predictions, indices
from ..core.randomness import generator
from .dependence import fit_shares
from .fields import Fields, fields_of
from .outcomes import Outcomes
from .scores import brier_by_node, nll_by_node
from .trend import Trend, cells_of

COLUMNS = ["a", "b", "difference", "low", "high", "p_value"]
ECE_DRAWS = 3999


def _check_same_kind(a: Predictions, b: Predictions, rows: np.ndarray, theirs: np.ndarray) -> None:
    """Rows without edges may be a table that does not say what it is about."""
    kinds = {pred.about for pred in (a, b) if pred.about != "nodes" or pred.edge_index is not None}
    if len(kinds) > 1:
        raise InputError(f"the rows of a are {a.about}, and those of b are {b.about}")
    if a.links is None or b.links is None:
        return
    ours, other = a.links.pairs[:, rows], b.links.pairs[:, theirs]
    if not a.links.bipartite:
        ours, other = ours.sort(0).values, other.sort(0).values
    if count := int((ours != other).any(0).sum()):
        raise InputError(f"{count:,} test rows are other pairs in a than in b; score the same pairs, in the same order")


def _matching_rows(a: Predictions, b: Predictions) -> np.ndarray:
    """For each of a's test nodes, its row in b."""
    rows = indices(a.mask())
    if not len(rows):
        raise InputError("a has no labelled test nodes, so there is nothing to compare")
    if a.node_ids is not None and b.node_ids is not None:
        theirs = pd.Index(b.node_ids).get_indexer(a.node_ids[rows])
    elif len(a.labels) == len(b.labels):
        theirs = rows
    else:
        raise InputError(f"a has {len(a.labels):,} rows and b has {len(b.labels):,}; give both node_ids to match them")
    names = rows if a.node_ids is None else a.node_ids[rows]
    shared = (theirs >= 0) & b.mask().numpy()[theirs]
    if not shared.all() or b.mask().sum() != len(rows):
        raise InputError(
            f"a has {len(rows):,} labelled test nodes and b has {int(b.mask().sum()):,}, with {shared.sum():,} in "
            "common; both must be scored on the same nodes"
        )
    _check_same_kind(a, b, rows, theirs)
    differs = np.array(a.class_names)[a.labels[rows].numpy()] != np.array(b.class_names)[b.labels[theirs].numpy()]
    if differs.any():
        raise InputError(
            f"a and b give different labels to {differs.sum():,} test nodes, first to node {names[differs][0]}; "
            "if their rows are in different orders, give both node_ids"
        )
    return theirs


def _inflations(differences: np.ndarray, fields: Fields, trend: Trend) -> np.ndarray:
    """For each column, the variance of its mean over what that would be for independent nodes; at least 1."""
    spread = differences.std(0)
    residuals = trend.remove(torch.from_numpy(differences / np.maximum(spread, 1e-12)).float())
    unexplained = residuals.square().mean(0).clamp(1e-9, 1)  # the share of the variance that the trend leaves
    observed = fields.pair_products(residuals / unexplained.sqrt())
    shares = fit_shares(fields, trend, observed, lambda latent: latent, torch.ones(len(residuals), 1)).mean(1)
    reach = np.array([float(field.sum(0).square().mean()) / len(field) for field in fields.smooth])
    added = shares @ np.maximum(0, reach - 1) * unexplained.numpy()
    return np.where(spread > 1e-9, 1 + added, 1)


def _mean_row(a: np.ndarray, b: np.ndarray, inflation: float, unseen: float = 0) -> list[float]:
    """Student's paired interval. `unseen` is added to the sum of squares."""
    nodes = len(a)
    difference = (b - a).mean()
    if nodes < 2:
        return [a.mean(), b.mean(), difference, np.nan, np.nan, np.nan]
    error = (inflation * (nodes * (b - a).var(ddof=1) + unseen)) ** 0.5 / nodes
    # The part of the variance that correlation adds is itself an estimate, worth about 20 degrees of freedom.
    freedom = 1 / (1 / (nodes - 1) + (1 - 1 / inflation) ** 2 / 20)
    half = student.ppf(0.975, freedom) * error
    p_value = 2 * student.sf(abs(difference) / error, freedom) if error > 0 else float(difference == 0)
    return [a.mean(), b.mean(), difference, difference - half, difference + half, p_value]


def _ece_by_node(outcomes: Outcomes, bins: int) -> np.ndarray:
    """What each node adds to the ECE: its gap, with the sign of its bin's."""
    groups = bin_of(outcomes.confidence, bins)
    return np.sign(np.bincount(groups, outcomes.gap))[groups] * outcomes.gap


def _ece_row(a: Outcomes, b: Outcomes, bins: int, inflation: float, seed: int) -> list[float]:
    """ECE adds up absolute values, so noise raises it, and most where the true gaps are 0.

    The true gaps are unknown. So the estimate's error is simulated for three guesses at them, and the
    interval holds for all three.
    """
    nodes = len(a.gap)
    sums = []  # for each model, its bins' total gaps
    noises = []  # and what each node adds to their noise
    used, places = np.unique(bin_of(np.r_[a.confidence, b.confidence], bins), return_inverse=True)
    bins = len(used)  # bins that neither model uses play no part
    for outcomes, groups in zip((a, b), np.split(places, 2), strict=True):
        total = np.bincount(groups, outcomes.gap, bins)
        centred = outcomes.gap - (total / (np.bincount(groups, minlength=bins) + 1))[groups]
        sums.append(total)
        noises.append(sp.csr_array((centred, (groups, np.arange(nodes))), (bins, nodes)))
    both = sp.vstack(noises, format="csr")
    covariance = (both @ both.T).toarray() * inflation
    variances, axes = np.linalg.eigh(covariance)
    roots = np.sqrt(np.where(variances > 1e-12 * variances[-1], variances, 0))
    noise = generator(seed, 21).standard_normal((ECE_DRAWS, 2 * bins)) @ (axes * roots).T

    seen = np.concatenate(sums)
    clear_a, clear_b = np.split(np.where(seen**2 > 4 * covariance.diagonal(), seen, 0), 2)
    change = sums[1] - sums[0]
    # The gaps are as seen; or one model has only its clear gaps, and the other differs from it as seen.
    guesses = [seen, np.r_[clear_a, clear_a + change], np.r_[clear_b - change, clear_b]]
    signs = np.repeat([-1, 1], bins) / nodes
    errors = [(np.abs(guess + noise) - np.abs(guess)) @ signs for guess in guesses]
    errors += [error - error.mean() for error in errors]  # the interval also holds the ECEs with their noise

    first, second = (np.abs(total).sum() / nodes for total in sums)
    difference = second - first
    truths = difference - np.stack(errors)
    truths[np.abs(truths) < 1e-12] = 0
    tail = min((truths <= 0).sum(1).max(), (truths >= 0).sum(1).max())
    low = np.quantile(truths, 0.025, axis=1).min()
    high = np.quantile(truths, 0.975, axis=1).max()
    return [first, second, difference, low, high, min(1, 2 * (1 + tail) / (1 + ECE_DRAWS))]


def compare(a: Predictions, b: Predictions, *, bins: int = 15, seed: int = 0) -> pd.DataFrame:
    """Paired differences between two models on the same test nodes, with 95 % intervals.

    Rows are matched by `node_ids` where both models have them, and else by position. Classes are matched
    by name. Other classes, test nodes or labels are refused. Errors may be correlated along the edges of
    `a`, or else of `b`; without edges, nodes are taken to be independent. The intervals are about these
    two sets of predictions: they do not cover what another training seed would give.

    Args:
        bins: the ECE's bins.

    Returns:
        Rows `accuracy`, `nll`, `brier` and `ece`. Columns `a`, `b`, `difference` (b - a), its interval `low`
        to `high`, and the two-sided `p_value` for no difference. Each row is a test on its own.

    >>> labels = [1, 1, 1, 0] * 100
    >>> sure, fair = (gu.Predictions(probs=[p] * 400, labels=labels) for p in (0.95, 0.75))
    >>> gu.compare(sure, fair).loc["brier", ["difference", "low", "high"]].round(2).tolist()
    [-0.08, -0.11, -0.05]
    """
    check_predictions(a)
    check_predictions(b)
    if set(a.class_names) != set(b.class_names):
        raise InputError(f"a and b have different classes: {a.class_names[:10]} and {b.class_names[:10]}")
    theirs = _matching_rows(a, b)
    scored_a = a.scored()
    scored_b = b.probs[theirs], b.labels[theirs]
    first = Outcomes.of(*scored_a)
    second = Outcomes.of(*scored_b)

    by_node = {
        "accuracy": (first.correct.astype(np.float64), second.correct.astype(np.float64)),
        "nll": (nll_by_node(*scored_a, a.floor), nll_by_node(*scored_b, b.floor)),
        "brier": (brier_by_node(*scored_a), brier_by_node(*scored_b)),
    }
    disagree = (np.array(a.class_names)[first.predicted] != np.array(b.class_names)[second.predicted]).any()
    inflations = np.ones(4)
    fields = fields_of(a, indices(a.mask()), seed) or fields_of(b, theirs, seed)
    if fields is not None:
        # What the two predictions foretell of a difference is no noise, however smoothly it lies on the graph.
        trend = Trend(first, cells_of(first.predicted, second.predicted, bin_of(second.confidence, 10, "mass")))
        differences = [after - before for before, after in by_node.values()]
        differences.append(_ece_by_node(second, bins) - _ece_by_node(first, bins))
        inflations = _inflations(np.stack(differences, axis=1), fields, trend)
    rows = {}
    for (name, (before, after)), inflation in zip(by_node.items(), inflations, strict=False):
        # As if each model had won one more node: a handful of wins on one side is no proof.
        unseen = 2 if name == "accuracy" and disagree else 0
        rows[name] = _mean_row(before, after, inflation, unseen)
    # Correlation also raises each bin's noise, though less than a mean's, and with it the floors of both ECEs.
    rows["ece"] = _ece_row(first, second, bins, max(inflations[3], inflations.max() ** 0.5), seed)
    return pd.DataFrame.from_dict(rows, orient="index", columns=COLUMNS).astype(np.float64)
