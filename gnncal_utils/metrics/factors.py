"""The factors of miscalibration of Hsu et al., and what they look like when labels are redrawn."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch

from ..errors import InputError, check_choice, check_integer
from ..graph import degrees, hops_from, neighbour_mean
from ..predictions import Predictions, check_predictions, graph_of, indices
from ..tools.streams import generator
from .nulls import NullTest
from .outcomes import GlobalCurve, Outcomes
from .scores import bin_gap

# Each factor's step on an axis, and its last level; larger values join that level.
LEVELS = {"distance": (1, 5), "relative_confidence": (0.1, 0.4), "homophily": (0.5, 3), "entropy": (0.25, 5)}


def same_neighbours(rows: sp.csr_array, own: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For each row of the adjacency, how many neighbours have the class `own`."""
    same = classes[rows.indices] == np.repeat(own, degrees(rows))
    return np.diff(np.r_[0, np.cumsum(same)][rows.indptr])


def _homophily(rows: sp.csr_array, nodes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    agree = same_neighbours(rows, labels[nodes], labels)
    return np.log((agree + 1) / (rows @ (labels >= 0).astype(np.float32) - agree + 1))


def node_factors(pred: Predictions, *, part: str = "test", bins: int = 15) -> pd.DataFrame:
    """A row for each scored node, with the columns that its inputs allow.

    `confidence`, `correct`, nodewise `error` and `entropy` (in nats) need nothing more. The graph adds
    `degree`, `agreement` (the share of neighbours with the same *predicted* class), `relative_confidence`
    (against the neighbours' mean) and `homophily`: ln((agreeing + 1) / (disagreeing + 1)) by *true* labels.
    Training nodes add `distance`, the hops to the nearest one.
    """
    check_predictions(pred)
    nodes, (probs, labels) = indices(pred.mask(part)), pred.scored(part)
    outcomes = Outcomes.of(probs, labels)
    table = pd.DataFrame({"confidence": outcomes.confidence, "correct": outcomes.correct}, pd.Index(nodes, name="node"))
    table["error"] = bin_gap(outcomes.confidence, outcomes.correct, bins)
    table["entropy"] = torch.special.entr(probs).sum(1).numpy()
    if pred.edge_index is not None:
        matrix = graph_of(pred, "node_factors")
        rows, (confidence, predicted) = matrix[nodes], (values.numpy() for values in pred.probs.max(1))
        table["degree"] = degree = degrees(rows)
        table["agreement"] = same_neighbours(rows, predicted[nodes], predicted) / np.where(degree, degree, np.nan)
        table["relative_confidence"] = np.where(degree, confidence[nodes] - neighbour_mean(rows) @ confidence, 0)
        table["homophily"] = _homophily(rows, nodes, pred.labels.numpy())
        if pred.mask("train").any():
            table["distance"] = hops_from(matrix, pred.mask("train"))[nodes]
    return table


def factor_levels(factor: str, values: np.ndarray) -> np.ndarray:
    step, last = LEVELS[factor]
    return np.round(np.round(np.clip(values.astype(np.float64), -last, last) / step) * step, 2) + 0.0


def _worlds(
    pred: Predictions, factor: str, table: pd.DataFrame, chance: np.ndarray, draws: int, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each scored node's level and correctness: as observed, then with labels redrawn `draws` times.

    A redrawn label is the predicted class with probability `chance` (given for all nodes), else another
    class in proportion to its probability. Training nodes keep their labels.
    """
    check_choice("factor", factor, LEVELS)
    if factor not in table:
        raise InputError(f"{factor} needs edge_index{' and training nodes' * (factor == 'distance')}")
    levels, nodes, rng = factor_levels(factor, table[factor].to_numpy()), table.index.to_numpy(), generator(seed, 3)
    yield levels, table["correct"].to_numpy()
    if factor != "homophily":
        for _ in range(check_integer("draws", draws, 1)):
            yield levels, rng.random(len(nodes)) < chance[nodes]
        return
    rows, predicted = graph_of(pred, factor)[nodes], pred.probs.argmax(1)
    rivals = pred.probs.clamp(min=1e-30).scatter_(1, predicted[:, None], 0).cumsum_(1)
    fixed = (pred.mask("train") | (pred.labels < 0)).numpy()
    for _ in range(check_integer("draws", draws, 1)):
        right, spot = rng.random(len(chance)) < chance, torch.from_numpy(1 - rng.random((len(chance), 1)))
        rival = torch.searchsorted(rivals, spot.to(rivals.dtype) * rivals[:, -1:])[:, 0]
        labels = np.where(fixed, pred.labels.numpy(), np.where(right, predicted.numpy(), rival.numpy()))
        yield factor_levels(factor, _homophily(rows, nodes, labels)), right[nodes]


def factor_curve(pred: Predictions, factor: str, *, bins: int = 15, draws: int = 39, seed: int = 0) -> pd.DataFrame:
    """Test nodes by `level` of a factor: `count`, mean nodewise `error`, and `gap` (confidence minus accuracy).

    `error_redrawn` and `gap_redrawn` are the means when labels are drawn from the model's own
    probabilities, with the middle 95 % of the draws in the columns ending `_low` and `_high`.
    """
    table = node_factors(pred, bins=bins)
    confidence, curves = table["confidence"].to_numpy(), []
    for levels, correct in _worlds(pred, factor, table, pred.probs.amax(1).numpy(), draws, seed):
        values = pd.DataFrame({"error": bin_gap(confidence, correct, bins), "gap": confidence - correct})
        groups = values.groupby(levels)
        curves.append(groups.mean().assign(count=groups.size()))
    null = pd.concat(curves[1:]).drop(columns="count").groupby(level=0)
    bands = {"_redrawn": null.mean(), "_low": null.quantile(0.025), "_high": null.quantile(0.975)}
    return curves[0].join([band.add_suffix(suffix) for suffix, band in bands.items()]).rename_axis("level")


def factor_test(pred: Predictions, factor: str, *, draws: int = 99, seed: int = 0) -> NullTest:
    """Does the factor matter *at equal confidence*?

    The statistic is the root mean square, over test nodes, of their level's mean residual from the
    global curve. Under the null, labels are redrawn from that curve.
    """
    table, outcomes = node_factors(pred), Outcomes.of(*pred.scored())
    curve, order = GlobalCurve(outcomes), np.argsort(outcomes.confidence)
    chance = np.interp(pred.probs.amax(1).numpy(), outcomes.confidence[order], curve.accuracy[order])
    sizes = []
    for levels, correct in _worlds(pred, factor, table, chance, draws, seed):
        groups = pd.factorize(levels)[0]
        sums = np.bincount(groups, curve.remove(outcomes.confidence - correct))
        sizes.append(np.sqrt((sums**2 / np.bincount(groups)).sum() / len(groups)))
    return NullTest.of(sizes[0], np.array(sizes[1:]))
