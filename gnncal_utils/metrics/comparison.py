"""Is one model better than another on the same nodes, and by more than chance?

Accuracy, NLL and the Brier score are means over nodes. So their difference gets Student's paired interval,

    mean(d) ± t √(inflation × var(d) / n),

where

    d_i         is model b's score at node i minus model a's, for n nodes;
    t           is the 97.5 % quantile of Student's distribution;
    inflation   is how much correlation between neighbours raises the variance of the mean (graph_null.py).

ECE is no such mean, so its interval is simulated.
"""

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from scipy.stats import t as student

from ..core.errors import InputError
from ..core.notes import option
from ..core.numerics import bin_of, generator
from ..core.predictions import Predictions, check_predictions, indices
from ..files.ids import Key
from .fields import RandomFields, fields_of
from .graph_null import Trend, fit_shares
from .outcomes import Outcomes, scored_nodes
from .scores import brier_by_node, nll_by_node
from .significance import cells_of

ECE_DRAWS = 3999
COLUMNS = ["a", "b", "difference", "low", "high", "p_value"]


def compare(a: Predictions, b: Predictions, *, bins: int = 15, seed: int = 0) -> pd.DataFrame:
    """Paired differences between two models on the same test nodes, with 95 % intervals.

    Errors may be correlated along the edges of `a`, or else of `b`; without edges, nodes are taken to be independent.
    The intervals are about these two sets of predictions: they do not cover what another training seed would give.

    Args:
        a: the first model's `Predictions`, with labels.
        b: the second model's. Classes are matched by name, and rows by `node_ids`, or else by position.
        bins: how many confidence bins the ECE has; by default 15.
        seed: of the simulations; by default 0.

    Returns:
        Rows `accuracy`, `nll`, `brier` and `ece`. Columns `a`, `b`, `difference` (b - a), its interval `low`
        to `high`, and the two-sided `p_value` for no difference. Each row is a test on its own.

    >>> labels = [1, 1, 1, 0] * 100
    >>> sure, fair = (gu.Predictions(probs=[p] * 400, labels=labels) for p in (0.95, 0.75))
    >>> gu.compare(sure, fair).loc["brier", ["difference", "low", "high"]].round(2).tolist()
    [-0.08, -0.11, -0.05]
    """
    rows_a, first = scored_nodes(a)
    rows_b = _matching_rows(a, b, rows_a)
    class_in_b = _matching_classes(a, b, rows_a, rows_b)
    second = Outcomes(b.probs[rows_b], b.labels[rows_b])
    by_node = {
        "accuracy": (first.correct.astype(np.float64), second.correct.astype(np.float64)),
        "nll": (nll_by_node(first, a.floor), nll_by_node(second, b.floor)),
        "brier": (brier_by_node(first), brier_by_node(second)),
        "ece": (_ece_by_node(first, bins), _ece_by_node(second, bins)),
    }

    inflation = dict.fromkeys(by_node, 1.0)
    fields = fields_of(a, rows_a, seed) or fields_of(b, rows_b, seed)
    if fields is not None:
        # What the two predictions foretell of a difference is no noise, however smoothly it lies on the graph.
        trend = Trend(first, cells_of(first.predicted, second.predicted, bin_of(second.confidence, 10, "mass")))
        differences = np.stack([of_b - of_a for of_a, of_b in by_node.values()], axis=1)
        inflation = dict(zip(by_node, _variance_inflations(differences, fields, trend), strict=True))
    # Correlation also raises each bin's noise, though less than a mean's, and with it the floors of both ECEs.
    ece_inflation = max(inflation["ece"], max(inflation.values()) ** 0.5)

    # A handful of wins on one side is no proof, so accuracy's variance is as if each model had won one more node.
    models_disagree = (class_in_b[first.predicted] != second.predicted).any()
    added_wins = 2 if models_disagree else 0
    rows = {
        "accuracy": _mean_difference(*by_node["accuracy"], inflation["accuracy"], added_wins),
        "nll": _mean_difference(*by_node["nll"], inflation["nll"]),
        "brier": _mean_difference(*by_node["brier"], inflation["brier"]),
        "ece": _ece_difference(first, second, bins, ece_inflation, seed),
    }
    return pd.DataFrame.from_dict(rows, orient="index", dtype=np.float64, columns=COLUMNS)


def _matching_rows(a: Predictions, b: Predictions, rows_a: np.ndarray) -> np.ndarray:
    """For each of a's test rows, its row in b."""
    check_predictions(b)
    # Rows of "nodes" without edges may be a table that does not say what it is about, so they go with any kind.
    kinds = {pred.about for pred in (a, b) if pred.about != "nodes" or pred.edge_index is not None}
    if len(kinds) > 1:
        raise InputError(f"the rows of a are {a.about}, and those of b are {b.about}")
    if a.node_ids is not None and b.node_ids is not None:
        rows_b = Key(len(b.node_ids), ids=b.node_ids).rows(a.node_ids[rows_a])
    elif len(a.labels) == len(b.labels):
        rows_b = rows_a
    else:
        counts = f"a has {len(a.labels):,} rows and b has {len(b.labels):,}"
        raise InputError(f"{counts}; give both ids, with {option('node_ids', flag='id')}")
    tests_b = indices(b.mask())
    in_common = np.isin(tests_b, rows_b).sum()
    if not in_common == len(rows_a) == len(tests_b):
        counts = f"a has {len(rows_a):,} labelled test nodes and b has {len(tests_b):,}, with {in_common:,} in common"
        raise InputError(f"{counts}; both must be scored on the same nodes")
    if a.links is not None and b.links is not None:
        pairs = torch.stack([a.links.pairs[:, rows_a], b.links.pairs[:, rows_b]])
        if not a.links.bipartite:  # then (u, v) is (v, u)
            pairs = pairs.sort(1).values
        if count := int((pairs[0] != pairs[1]).any(0).sum()):
            raise InputError(f"{count:,} test rows are other pairs in a than in b; score the same pairs, in one order")
    return rows_b


def _matching_classes(a: Predictions, b: Predictions, rows_a: np.ndarray, rows_b: np.ndarray) -> np.ndarray:
    """For each of a's classes, its number in b. The matched rows must have the same labels."""
    class_in_b = Key(len(b.class_names), ids=np.array(b.class_names, dtype=object)).rows(a.class_names)
    if sorted(class_in_b) != list(range(len(b.class_names))):
        raise InputError(f"a and b have different classes: {a.class_names[:10]} and {b.class_names[:10]}")
    differs = class_in_b[a.labels[rows_a].numpy()] != b.labels[rows_b].numpy()
    if differs.any():
        names = rows_a if a.node_ids is None else a.node_ids[rows_a]
        raise InputError(
            f"a and b give different labels to {differs.sum():,} test nodes, first to node {names[differs][0]}; "
            f"if their rows are in different orders, give both ids, with {option('node_ids', flag='id')}"
        )
    return class_in_b


def _ece_by_node(outcomes: Outcomes, bins: int) -> np.ndarray:
    """What each node adds to the ECE: its gap, with the sign of its bin's."""
    node_bins = bin_of(outcomes.confidence, bins)
    sign_of_bin = np.sign(np.bincount(node_bins, weights=outcomes.gap))
    return sign_of_bin[node_bins] * outcomes.gap


def _variance_inflations(differences: np.ndarray, fields: RandomFields, trend: Trend) -> np.ndarray:
    """For each column, the variance of its mean over what that would be for independent nodes; at least 1."""
    spread = differences.std(0)
    residuals = trend.remove(torch.from_numpy(differences / np.maximum(spread, 1e-12)).float())
    unexplained = residuals.square().mean(0).clamp(1e-9, 1)  # the share of the variance that the trend leaves
    observed = fields.pair_products(residuals / unexplained.sqrt())
    # Here the standardised differences are themselves the mix of fields.
    shares = fit_shares(fields, trend, observed, lambda latent: latent, torch.ones(len(residuals), 1)).mean(1)
    inflation_of_field = np.array([float(field.sum(0).square().mean()) / len(field) for field in fields.smooth])
    added = shares @ np.maximum(0, inflation_of_field - 1) * unexplained.numpy()
    return np.where(spread > 1e-9, 1 + added, 1)


def _mean_difference(a: np.ndarray, b: np.ndarray, inflation: float, added_squares: float = 0) -> tuple[float, ...]:
    """The `COLUMNS` by Student's paired interval, from each node's score under both models."""
    nodes = len(a)
    difference = (b - a).mean()
    if nodes < 2:
        return a.mean(), b.mean(), difference, np.nan, np.nan, np.nan
    sum_of_squares = nodes * (b - a).var(ddof=1) + added_squares
    standard_error = (inflation * sum_of_squares) ** 0.5 / nodes
    # The part of the variance that correlation adds is itself an estimate, worth about 20 degrees of freedom.
    freedom = 1 / (1 / (nodes - 1) + (1 - 1 / inflation) ** 2 / 20)
    half = student.ppf(0.975, freedom) * standard_error
    if standard_error > 0:
        p_value = 2 * student.sf(abs(difference) / standard_error, freedom)
    else:
        p_value = float(difference == 0)
    return a.mean(), b.mean(), difference, difference - half, difference + half, p_value


def _ece_difference(a: Outcomes, b: Outcomes, bins: int, inflation: float, seed: int) -> tuple[float, ...]:
    """The `COLUMNS` for ECE. How much noise raises it depends on the bins' true gaps, so we try three guesses."""
    nodes = len(a.gap)
    seen, covariance = _bin_gaps(a, b, bins)
    covariance = covariance * inflation
    variances, axes = np.linalg.eigh(covariance)
    roots = np.sqrt(np.where(variances > 1e-12 * variances[-1], variances, 0))
    noise = generator(seed, 21).standard_normal((ECE_DRAWS, len(seen))) @ (axes * roots).T

    # The gaps are as seen; or one model has only those beyond two standard errors, and the other differs as seen.
    seen_a, seen_b = np.split(seen, 2)
    clear_a, clear_b = np.split(np.where(seen**2 > 4 * covariance.diagonal(), seen, 0), 2)
    change = seen_b - seen_a
    guesses = [seen, np.append(clear_a, clear_a + change), np.append(clear_b - change, clear_b)]
    b_minus_a = np.repeat([-1, 1], len(seen_a)) / nodes
    errors = [(np.abs(guess + noise) - np.abs(guess)) @ b_minus_a for guess in guesses]
    errors += [error - error.mean() for error in errors]  # the interval also holds the ECEs with their noise

    ece_a = np.abs(seen_a).sum() / nodes
    ece_b = np.abs(seen_b).sum() / nodes
    plausible = (ece_b - ece_a) - np.stack(errors)  # (guesses, draws) values of the true difference
    plausible[np.abs(plausible) < 1e-12] = 0
    low = np.quantile(plausible, 0.025, axis=1).min()
    high = np.quantile(plausible, 0.975, axis=1).max()
    beyond_zero = min((plausible <= 0).sum(1).max(), (plausible >= 0).sum(1).max())
    p_value = min(1, 2 * (1 + beyond_zero) / (1 + ECE_DRAWS))
    return ece_a, ece_b, ece_b - ece_a, low, high, p_value


def _bin_gaps(a: Outcomes, b: Outcomes, bins: int) -> tuple[np.ndarray, np.ndarray]:
    """The total gap in each used bin, for a and then for b, and the totals' covariance for independent nodes."""
    nodes = len(a.gap)
    used, places = np.unique(bin_of(np.append(a.confidence, b.confidence), bins), return_inverse=True)
    totals = []
    deviations = []  # for each model, (bins, nodes): what each node adds to the noise of its bin's total
    for outcomes, node_bins in zip((a, b), np.split(places, 2), strict=True):
        total = np.bincount(node_bins, weights=outcomes.gap, minlength=len(used))
        mean = total / (np.bincount(node_bins, minlength=len(used)) + 1)  # with the 1, a bin of one node has noise too
        centred = outcomes.gap - mean[node_bins]
        totals.append(total)
        deviations.append(sp.csr_array((centred, (node_bins, np.arange(nodes))), (len(used), nodes)))
    both = sp.vstack(deviations, format="csr")
    return np.concatenate(totals), (both @ both.T).toarray()
