"""Is the model as often right as it says? The expected calibration error, its variants and its test.

The n scored nodes are put into bins by their confidence, and

    ECE = (1/n) Σ_B | Σ_{i in B} (c_i - a_i) |,

where

    B     runs over the bins;
    c_i   is node i's confidence, its largest probability;
    a_i   is 1 if its most probable class is its label, and else 0.

So ECE is the distance between a bin's mean confidence and its accuracy, weighted by the bin's size. Chance alone
makes it positive, even for a calibrated model. `ece_test` gives that floor.

Where one class matters, such as fraud, `kind="positive"` takes that class's probability for c_i, and whether the node
has that class for a_i. It sees errors that cancel for the top label, to which 30 % and 70 % are the same confidence.
"""

import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors
from torch import Tensor

from ..core.arrays import ArrayLike, as_matrix
from ..core.errors import InputError, check_choice, check_integer
from ..core.numerics import bin_of, generator
from .fields import fields_for_rows
from .graph_null import GraphNull, fit_graph_null
from .outcomes import Outcomes
from .significance import NullTest, Z, cells_of

NORMAL_FROM = 1000  # above this variance, a bin's count of right nodes is drawn from a normal distribution
KDE_GRID, KDE_STEP = np.linspace(-0.6, 1.6, 2**14, retstep=True)


def ece(
    probs: ArrayLike,
    labels: ArrayLike,
    bins: int = 15,
    *,
    strategy: str = "width",
    kind: str = "top",
    positive: int | None = None,
) -> float:
    """Expected calibration error of the top label (Naeini et al. 2015; Guo et al. 2017). `ece_test` gives its floor.

    Args:
        probs: (N, K) probabilities, or (N,) probabilities of class 1.
        labels: (N,) classes from 0. A node whose label is -1 or NaN is skipped.
        bins: how many confidence bins; by default 15. Each is [low, high), and the last holds 1 too.
        strategy: bins of equal `width` (the default), or of equal `mass`.
        kind: `top` (the default) for the top label's confidence, or `positive` for one class's probability.
        positive: that class's column; by default 1, for two classes.

    >>> ece([[0.875, 0.125]] * 4, [0, 0, 0, 1])
    0.125
    """
    chance, happened = _event(Outcomes(probs, labels), kind, positive)
    return _binned_error(chance - happened, bin_of(chance, bins, strategy))


def _event(outcomes: Outcomes, kind: str, positive: int | None) -> tuple[np.ndarray, np.ndarray]:
    """c_i and a_i: the chance that the model gives an event, and whether it happened."""
    check_choice("kind", kind, ("top", "positive"))
    classes = outcomes.probs.shape[1]
    if kind == "top":
        if positive is not None:
            raise InputError("positive= belongs to kind='positive'")
        return outcomes.confidence, outcomes.correct
    if positive is None and classes > 2:
        raise InputError(f"there are {classes} classes, so give the positive one's column as positive=")
    column = 1 if positive is None else check_integer("positive", positive, 0, classes - 1)
    return outcomes.probs[:, column].double().numpy(), outcomes.labels == column


def _binned_error(gap: np.ndarray, node_bins: np.ndarray) -> float:
    """The formula of ECE, for any gaps and any bins."""
    gap_of_bin = np.bincount(node_bins, weights=gap)
    return float(np.abs(gap_of_bin).sum() / len(gap))


def reliability(
    probs: ArrayLike,
    labels: ArrayLike,
    bins: int = 15,
    *,
    strategy: str = "width",
    kind: str = "top",
    positive: int | None = None,
) -> pd.DataFrame:
    """The table behind a reliability diagram.

    Args:
        probs: (N, K) probabilities, or (N,) probabilities of class 1.
        labels: (N,) classes from 0. A node whose label is -1 or NaN is skipped.
        bins: how many confidence bins; by default 15.
        strategy: bins of equal `width` (the default), or of equal `mass`.
        kind: `top` (the default) for the top label's confidence, or `positive` for one class's probability.
        positive: that class's column; by default 1, for two classes.

    Returns:
        A row for every bin, empty ones too: its `count`, mean `confidence`, `accuracy`, and the accuracy's
        Wilson 95 % interval `low` to `high`, which takes nodes to be independent. For the `positive` kind,
        `confidence` is that class's mean probability, and `accuracy` its rate.

    >>> gu.reliability([0.75] * 4, [1, 1, 1, 0], bins=2).round(2).loc[1].tolist()
    [4.0, 0.75, 0.75, 0.3, 0.95]
    """
    chance, happened = _event(Outcomes(probs, labels), kind, positive)
    return reliability_table(chance, happened, bins, strategy)


def reliability_table(chance: np.ndarray, happened: np.ndarray, bins: int, strategy: str) -> pd.DataFrame:
    """The table of `reliability`, for any event and its predicted chance."""
    node_bins = bin_of(chance, bins, strategy)
    count = np.bincount(node_bins, minlength=bins)
    size = np.where(count > 0, count, np.nan)  # an empty bin has no mean
    mean_chance = np.bincount(node_bins, weights=chance, minlength=bins) / size
    rate = np.bincount(node_bins, weights=happened, minlength=bins) / size
    # Wilson's interval
    centre = (rate * size + Z**2 / 2) / (size + Z**2)
    half = Z * np.sqrt(size * rate * (1 - rate) + Z**2 / 4) / (size + Z**2)
    low = np.clip(centre - half, 0, rate)
    high = np.clip(centre + half, rate, 1)
    table = pd.DataFrame({"count": count, "confidence": mean_chance, "accuracy": rate, "low": low, "high": high})
    return table.rename_axis("bin")


def nodewise_error(probs: ArrayLike, labels: ArrayLike, bins: int = 15) -> Tensor:
    """(N,) distances from each node's confidence to its bin's accuracy (Hsu et al. 2022); NaN without a label.

    Args:
        probs: (N, K) probabilities, or (N,) probabilities of class 1.
        labels: (N,) classes from 0. A node whose label is -1 or NaN is skipped.
        bins: how many confidence bins; by default 15.

    >>> gu.nodewise_error([0.75, 0.75, 0.75], [1, 0, -1]).tolist()
    [0.25, 0.25, nan]
    """
    outcomes = Outcomes(probs, labels)
    return outcomes.per_row(distance_to_bin_accuracy(outcomes.confidence, outcomes.correct, bins))


def distance_to_bin_accuracy(confidence: np.ndarray, correct: np.ndarray, bins: int) -> np.ndarray:
    node_bins = bin_of(confidence, bins)
    accuracy = np.bincount(node_bins, weights=correct)[node_bins] / np.bincount(node_bins)[node_bins]
    return np.abs(accuracy - confidence)


def classwise_ece(probs: ArrayLike, labels: ArrayLike, bins: int = 15) -> float:
    """The ECE of each class's probability against that class's frequency, averaged over classes (Kull et al. 2019).

    Args:
        probs: (N, K) probabilities, or (N,) probabilities of class 1.
        labels: (N,) classes from 0. A node whose label is -1 or NaN is skipped.
        bins: how many bins of equal width for each class's probability; by default 15.

    >>> gu.classwise_ece([[0.75, 0.25]] * 2, [0, 1])
    0.25
    """
    outcomes = Outcomes(probs, labels)
    errors = []
    for label, column in enumerate(outcomes.probs.T):
        chance = column.double().numpy()
        gap = chance - (outcomes.labels == label)
        errors.append(_binned_error(gap, bin_of(chance, bins)))
    return float(np.mean(errors))


def kde_ece(probs: ArrayLike, labels: ArrayLike) -> float:
    """The integral of |c - accuracy(c)| over a kernel density estimate of the confidence c (Zhang et al. 2020).

    This follows the code of Hsu et al., whose bandwidth and mirroring differ from those of their appendix.

    Args:
        probs: (N, K) probabilities, or (N,) probabilities of class 1.
        labels: (N,) classes from 0. A node whose label is -1 or NaN is skipped.

    >>> round(gu.kde_ece(np.linspace(0.6, 0.9, 400), [1, 0] * 200), 2)
    0.25
    """
    outcomes = Outcomes(probs, labels)
    confidence = outcomes.confidence
    correct = outcomes.correct
    spread = confidence[correct].std() if correct.any() else 0
    bandwidth = max(spread * (2 * len(confidence)) ** -0.2, 2 * KDE_STEP)  # equal confidences still need a kernel
    density = _density(confidence, bandwidth)
    density_if_correct = _density(confidence[correct], bandwidth)
    # Bayes' rule gives the accuracy at each confidence.
    accuracy = np.minimum(1, correct.mean() * density_if_correct / np.where(density > 0, density, 1))
    has_nodes = np.maximum(density_if_correct, density) > 1e-6
    error = np.where(has_nodes, np.abs(KDE_GRID - accuracy) * density, 0)
    error[1:] = np.where(has_nodes[1:], error[1:], error[:-1])  # an empty stretch starts with the value before it
    inside = (KDE_GRID >= 0) & (KDE_GRID <= 1)
    return float(np.trapezoid(error[inside]) / np.trapezoid(density[inside]))


def _density(values: np.ndarray, bandwidth: float) -> np.ndarray:
    """The density on `KDE_GRID`, by a triweight kernel of standard deviation `bandwidth`, mirrored at 0 and 1."""
    mirrored = np.where(values < 0.5, -values, 2 - values)
    position = (np.concatenate([values, mirrored]) - KDE_GRID[0]) / KDE_STEP
    # Each value divides its mass between the two grid points around it.
    below = np.floor(position).astype(int)
    upper_share = position % 1
    mass = np.bincount(below, 1 - upper_share, len(KDE_GRID)) + np.bincount(below + 1, upper_share, len(KDE_GRID))
    reach = int(3 * bandwidth / KDE_STEP)
    offsets = np.arange(-reach, reach + 1) * KDE_STEP
    kernel = 35 / (96 * bandwidth) * (1 - (offsets / (3 * bandwidth)) ** 2) ** 3
    inside = (KDE_GRID > 0) & (KDE_GRID < 1)
    return np.convolve(mass, kernel, "same") / max(len(values), 1) * inside


def ece_test(
    probs: ArrayLike,
    labels: ArrayLike,
    bins: int = 15,
    seed: int = 0,
    *,
    strategy: str = "width",
    draws: int = 999,
    edge_index: ArrayLike = None,
    nodes: ArrayLike = None,
    kind: str = "top",
    positive: int | None = None,
) -> NullTest:
    """ECE beside the ECE of a perfectly calibrated model with the same confidences.

    Args:
        probs: (N, K) probabilities, or (N,) probabilities of class 1.
        labels: (N,) classes from 0. A node whose label is -1 or NaN is skipped.
        bins: how many confidence bins; by default 15.
        seed: of the redraws; by default 0.
        strategy: bins of equal `width` (the default), or of equal `mass`.
        draws: how often correctness is redrawn; by default 999. The null on a graph has 59 to 199 draws.
        edge_index: (2, E) edges of the whole graph. By default nodes count as independent, and p may be too small.
        nodes: the rows' nodes in that graph, as numbers or a mask such as `pred.mask()`. By default row i is node i.
        kind: `top` (the default) for the top label's confidence, or `positive` for one class's probability.
        positive: that class's column; by default 1, for two classes.

    >>> test = gu.ece_test([0.9] * 100, [1] * 70 + [0] * 30)
    >>> round(test.observed, 2), test.p_value
    (0.2, 0.001)
    """
    outcomes = Outcomes(probs, labels)
    chance, happened = _event(outcomes, kind, positive)
    node_bins = bin_of(chance, bins, strategy)
    fields = fields_for_rows(edge_index, nodes, outcomes.known, seed, draws)
    independent = independent_eces(chance, node_bins, draws, seed)
    return binned_test(chance, happened, node_bins, independent, fit_graph_null(fields, outcomes))


def independent_eces(confidence: np.ndarray, node_bins: np.ndarray, draws: int, seed: int) -> np.ndarray:
    """The ECE in each of `draws` simulations, in which the nodes are calibrated and err independently."""
    rng = generator(seed, 0)
    order = np.lexsort([confidence, node_bins])
    bin_starts = np.flatnonzero(np.diff(node_bins[order])) + 1
    total = np.zeros(draws)
    for chance in np.split(confidence[order], bin_starts):
        variance = chance @ (1 - chance)
        if variance > NORMAL_FROM:
            total += np.abs(rng.normal(0, variance**0.5, draws))
        else:
            parts = np.array_split(chance, 1 + len(chance) * draws // 2**21)  # to bound the memory
            right = sum((rng.random((draws, len(part))) < part).sum(1) for part in parts)
            total += np.abs(right - chance.sum())
    return total / len(confidence)


def binned_test(
    chance: np.ndarray,
    happened: np.ndarray,
    node_bins: np.ndarray,
    independent: np.ndarray,
    graph_null: GraphNull | None,
) -> NullTest:
    """The ECE in these bins, against the `independent_eces` or the graph's null, whichever is wider."""
    observed = _binned_error(chance - happened, node_bins)
    as_independent = NullTest.of(observed, independent)
    if graph_null is None:
        return as_independent
    cells = cells_of(np.unique(node_bins, return_inverse=True)[1])
    gaps = (cells @ chance)[:, None] - graph_null.counts(cells, chance)
    on_graph = NullTest.of(observed, np.abs(gaps).sum(0) / len(node_bins), fit_tail=True)
    return on_graph if on_graph.high > as_independent.high else as_independent


def piece(
    probs: ArrayLike,
    labels: ArrayLike,
    embedding: ArrayLike,
    bins: int = 15,
    *,
    reference: ArrayLike = None,
    groups: int = 10,
    neighbours: int = 10,
    seed: int = 0,
    draws: int = 999,
    edge_index: ArrayLike = None,
    nodes: ArrayLike = None,
) -> NullTest:
    """Proximity-informed ECE (Xiong et al. 2023): is the model off where the embedding is crowded, or sparse?

    It is the ECE after each confidence bin has been cut by the nodes' mean distance to their nearest neighbours.

    Args:
        probs: (N, K) probabilities, or (N,) probabilities of class 1.
        labels: (N,) classes from 0. A node whose label is -1 or NaN is skipped.
        embedding: (N, D) vectors.
        bins: how many confidence bins; by default 15.
        reference: (M, D) vectors among which neighbours are sought; by default the other scored nodes.
        groups: into how many quantiles the distance is cut; by default 10.
        neighbours: how many nearest neighbours count; by default 10.
        seed: of the redraws; by default 0.
        draws: how often correctness is redrawn; by default 999. The null on a graph has 59 to 199 draws.
        edge_index: (2, E) edges of the whole graph. By default nodes count as independent, and p may be too small.
        nodes: the rows' nodes in that graph, as numbers or a mask such as `pred.mask()`. By default row i is node i.

    Below, ECE is 0, but the two crowded nodes are always right and the two lonely ones half of the time.

    >>> gu.piece([0.75] * 4, [1, 1, 1, 0], [0, 1, 10, 20], groups=2, neighbours=1).observed
    0.25
    """
    outcomes = Outcomes(probs, labels)
    points = as_matrix("embedding", embedding, len(outcomes.known))[outcomes.known].numpy()
    others = points if reference is None else as_matrix("reference", reference).numpy()
    if others.shape[1] != points.shape[1]:
        raise InputError(f"reference has {others.shape[1]} columns, but embedding has {points.shape[1]}")
    most = len(points) - 1 if reference is None else len(others)  # no node is its own neighbour
    search = NearestNeighbors(n_neighbors=check_integer("neighbours", neighbours, 1, most)).fit(others)
    distances, _ = search.kneighbors(None if reference is None else points)
    proximity = bin_of(distances.mean(1), check_integer("groups", groups, 1), "mass")
    node_bins = bin_of(outcomes.confidence, bins) * groups + proximity
    fields = fields_for_rows(edge_index, nodes, outcomes.known, seed, draws)
    independent = independent_eces(outcomes.confidence, node_bins, draws, seed)
    null = fit_graph_null(fields, outcomes, proximity)
    return binned_test(outcomes.confidence, outcomes.correct, node_bins, independent, null)
