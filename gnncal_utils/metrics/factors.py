"""What makes a GNN miscalibrated? The factors of Hsu et al. (2022).

The first of their five factors is general under-confidence, which ece.py shows. The others have a value at node i:

    entropy              -Σ_k p_ik ln p_ik, for its probabilities p_i;
    distance             the hops to the nearest training node;
    relative confidence  its confidence minus the mean confidence of its neighbours;
    homophily            ln((s_i + 1) / (o_i + 1)), where s_i neighbours have its true label and o_i have another.

A factor's values are rounded to a few levels, and the error is averaged at each. Such a curve need not be flat even
for a calibrated model. So it comes with the same curve for redrawn labels.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import starmap

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch

from ..core.errors import InputError, check_choice, check_integer
from ..core.graph import degrees, hops_from, neighbour_mean
from ..core.numerics import generator
from ..core.predictions import Predictions, graph_of, indices
from .ece import distance_to_bin_accuracy
from .fields import fields_of
from .graph_null import GraphNull, fit_graph_null
from .outcomes import scored_nodes
from .significance import NullTest

# For each factor, the step between its levels, and its last level, which larger values join.
LEVELS = {"distance": (1, 5), "relative_confidence": (0.1, 0.4), "homophily": (0.5, 3), "entropy": (0.25, 5)}
Draw = tuple[np.ndarray, np.ndarray]  # each scored node's level, and whether it is right


def node_factors(pred: Predictions, *, part: str = "test", bins: int = 15) -> pd.DataFrame:
    """Each scored node's error and factors.

    Args:
        pred: `Predictions` with labels. Edges and training nodes add columns.
        part: the nodes to score: `test` (the default), `val`, `calib` or `train`.
        bins: how many confidence bins the nodewise error has; by default 15.

    Returns:
        Under each node's row number: `confidence`, `correct`, the nodewise `error` and `entropy`. The graph adds
        `degree`, `agreement` (the share of neighbours with the same *predicted* class), `relative_confidence` (against
        the neighbours' mean), `homophily` (by *true* labels) and `distance` (the hops to the nearest training node).

    >>> pred = gu.Predictions(probs=[0.9, 0.8, 0.3], labels=[1, 1, 0], edge_index=[[0, 1], [1, 2]])
    >>> gu.node_factors(pred)["agreement"].tolist()
    [1.0, 0.5, 0.0]
    """
    nodes, outcomes = scored_nodes(pred, part)
    table = pd.DataFrame({"confidence": outcomes.confidence, "correct": outcomes.correct}, pd.Index(nodes, name="node"))
    table["error"] = distance_to_bin_accuracy(outcomes.confidence, outcomes.correct, bins)
    table["entropy"] = torch.special.entr(pred.probs[nodes]).sum(1).numpy()
    matrix = pred.adjacency
    if matrix is None:
        return table
    rows = matrix[nodes]
    degree = degrees(rows)
    confidence, predicted = (values.numpy() for values in pred.probs.max(1))
    table["degree"] = degree
    table["agreement"] = agreement(rows, predicted[nodes], predicted)
    table["relative_confidence"] = np.where(degree > 0, confidence[nodes] - neighbour_mean(rows) @ confidence, 0)
    table["homophily"] = _homophily(rows, nodes, pred.labels.numpy())
    if pred.mask("train").any():
        table["distance"] = hops_from(matrix, pred.mask("train"))[nodes]
    return table


def same_neighbours(rows: sp.csr_array, own: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For each row of the adjacency, how many neighbours have its `own` class, by all nodes' `classes`."""
    edge_agrees = classes[rows.indices] == np.repeat(own, degrees(rows))
    running_count = np.append(0, np.cumsum(edge_agrees))
    return np.diff(running_count[rows.indptr])


def agreement(rows: sp.csr_array, own: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """`same_neighbours` as a share of the row's neighbours; NaN where there are none."""
    degree = degrees(rows)
    return same_neighbours(rows, own, classes) / np.where(degree > 0, degree, np.nan)


def _homophily(rows: sp.csr_array, nodes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    same = same_neighbours(rows, labels[nodes], labels)
    other = rows @ (labels >= 0).astype(np.float32) - same  # an unlabelled neighbour is neither
    return np.log((same + 1) / (other + 1))


def _levels(factor: str, values: np.ndarray) -> np.ndarray:
    step, last = LEVELS[factor]
    steps = np.round(np.clip(values.astype(np.float64), -last, last) / step)
    return np.round(steps * step, 2) + 0.0  # adding 0 turns -0.0 into 0.0


def factor_curve(
    pred: Predictions, factor: str, *, bins: int = 15, draws: int = 39, seed: int = 0, redraws: GraphNull | None = None
) -> pd.DataFrame:
    """The test nodes' error at each level of a factor, beside that of a calibrated model.

    Args:
        pred: `Predictions` with labels. If they have edges, the null lets linked nodes err together.
        factor: `distance`, `relative_confidence`, `homophily` or `entropy`, which are columns of `node_factors`.
        bins: how many confidence bins the nodewise error has; by default 15.
        draws: how often labels are redrawn from the model's probabilities; by default 39, and on a graph at most 199.
        seed: of the redraws; by default 0.
        redraws: the null on the graph, where an audit has it already. By default it is fitted here.

    Returns:
        A row for each `level`, with its `count`, mean nodewise `error` and `gap` (confidence minus accuracy). The
        suffix `_redrawn` gives their means over the draws; `_low` and `_high` the middle 95 %, or NaN for homophily.

    >>> pred = gu.Predictions(probs=[0.75] * 4, labels=[1, 1, 0, 0])
    >>> gu.factor_curve(pred, "entropy")[["count", "gap"]].to_dict("index")
    {0.5: {'count': 4, 'gap': 0.25}}
    """
    _, outcomes = scored_nodes(pred)

    def curve_in(levels: np.ndarray, correct: np.ndarray) -> pd.DataFrame:
        error = distance_to_bin_accuracy(outcomes.confidence, correct, bins)
        by_level = pd.DataFrame({"error": error, "gap": outcomes.confidence - correct}).groupby(levels)
        return by_level.mean().assign(count=by_level.size())

    chance = pred.probs.amax(1).numpy()
    observed, *redrawn = starmap(curve_in, _observed_and_redrawn(pred, factor, chance, draws, seed, redraws))
    null = pd.concat(redrawn).drop(columns="count").groupby(level=0)
    bands = {"_redrawn": null.mean(), "_low": null.quantile(0.025), "_high": null.quantile(0.975)}
    curve = observed.join([band.add_suffix(suffix) for suffix, band in bands.items()]).rename_axis("level")
    if factor == "homophily":
        curve[["error_low", "error_high", "gap_low", "gap_high"]] = np.nan
    return curve


def factor_test(pred: Predictions, factor: str, *, draws: int = 99, seed: int = 0) -> NullTest:
    """Does the factor matter *at equal confidence*?

    The statistic is the root mean square, over test nodes, of their level's mean residual from the global curve.
    Under the null, correctness is redrawn from that curve. Homophily is made of true labels, and calibration does not
    say how those of neighbours go together. So it gets only the `floor` of independent labels, and NaN for the rest.

    Args:
        pred: `Predictions` with labels. If they have edges, the null lets linked nodes err together.
        factor: `distance`, `relative_confidence`, `homophily` or `entropy`, which are columns of `node_factors`.
        draws: how often correctness is redrawn; by default 99, and on a graph at most 199.
        seed: of the redraws; by default 0.

    >>> pred = gu.Predictions(probs=[0.75] * 4, labels=[1, 1, 1, 0])
    >>> gu.factor_test(pred, "entropy").p_value
    1.0
    """
    _, outcomes = scored_nodes(pred)

    def statistic_in(levels: np.ndarray, correct: np.ndarray) -> float:
        level_of_node, _ = pd.factorize(levels)
        sums = np.bincount(level_of_node, weights=outcomes.curve.remove(outcomes.confidence - correct))
        return np.sqrt((sums**2 / np.bincount(level_of_node)).sum() / len(levels))

    order = np.argsort(outcomes.confidence)
    chance = np.interp(pred.probs.amax(1).numpy(), outcomes.confidence[order], outcomes.curve.accuracy[order])
    observed, *redrawn = starmap(statistic_in, _observed_and_redrawn(pred, factor, chance, draws, seed))
    test = NullTest.of(observed, np.array(redrawn))
    if factor == "homophily":
        return replace(test, low=np.nan, high=np.nan, p_value=np.nan)
    return test


def _observed_and_redrawn(
    pred: Predictions, factor: str, chance: np.ndarray, draws: int, seed: int, null: GraphNull | None = None
) -> Iterator[Draw]:
    """What was observed, and then `draws` in which each node is right with its `chance` (given for all nodes)."""
    check_choice("factor", factor, LEVELS)
    check_integer("draws", draws, 1)
    table = node_factors(pred)
    if factor not in table:
        needs = "edge_index and training nodes" if factor == "distance" else "edge_index"
        raise InputError(f"{factor} needs {needs}")
    levels = _levels(factor, table[factor].to_numpy())
    yield levels, table["correct"].to_numpy()
    if factor == "homophily":
        yield from _homophily_draws(pred, chance, draws, seed)
        return
    nodes, outcomes = scored_nodes(pred)
    chance = chance[nodes].astype(np.float64)
    if null is None:
        level_of_node, _ = pd.factorize(levels)
        null = fit_graph_null(fields_of(pred, nodes, seed, draws), outcomes, level_of_node)
    if null is None:  # there are no edges
        rng = generator(seed, 3)
        for _ in range(draws):
            yield levels, rng.random(len(chance)) < chance
    else:
        for right in null.redraw(chance).T[:draws]:
            yield levels, right.numpy() > 0


def _homophily_draws(pred: Predictions, chance: np.ndarray, draws: int, seed: int) -> Iterator[Draw]:
    """Homophily's levels move with the labels. A wrong node gets another class, in proportion to its probability."""
    rng = generator(seed, 3)
    nodes = indices(pred.mask())
    rows = graph_of(pred, "homophily")[nodes]
    predicted = pred.probs.argmax(1)
    other_classes = pred.probs.clamp(min=1e-30).scatter_(1, predicted[:, None], 0)
    cumulative = other_classes.cumsum_(1)
    keeps_label = (pred.mask("train") | (pred.labels < 0)).numpy()
    for _ in range(draws):
        right = rng.random(len(chance)) < chance
        uniform = torch.from_numpy(1 - rng.random((len(chance), 1))).to(cumulative.dtype)
        other_class = torch.searchsorted(cumulative, uniform * cumulative[:, -1:])[:, 0]
        redrawn = np.where(right, predicted.numpy(), other_class.numpy())
        labels = np.where(keeps_label, pred.labels.numpy(), redrawn)
        yield _levels("homophily", _homophily(rows, nodes, labels)), right[nodes]
