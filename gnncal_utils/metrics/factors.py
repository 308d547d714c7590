"""The factors of miscalibration of Hsu et al., and what they look like when labels are redrawn."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch

from ..core.errors import InputError, check_choice, check_integer
from ..core.graph import degrees, hops_from, neighbour_mean
from ..core.predictions import Predictions, check_predictions, graph_of, indices
from ..core.randomness import generator
from .dependence import Redraws, redraws_of
from .fields import fields_of
from .nulls import NullTest
from .outcomes import GlobalCurve, Outcomes
from .scores import bin_gap

# Each factor's step on an axis, and its last level; larger values join that level.
LEVELS = {"distance": (1, 5), "relative_confidence": (0.1, 0.4), "homophily": (0.5, 3), "entropy": (0.25, 5)}
World = tuple[np.ndarray, np.ndarray]  # each scored node's level, and whether it is right


def same_neighbours(rows: sp.csr_array, own: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For each row of the adjacency, how many neighbours have the class `own`."""
    same = classes[rows.indices] == np.repeat(own, degrees(rows))
    return np.diff(np.r_[0, np.cumsum(same)][rows.indptr])


def agreement(rows: sp.csr_array, own: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """`same_neighbours` as a share of the row's neighbours; NaN where there are none."""
    degree = degrees(rows)
    return same_neighbours(rows, own, classes) / np.where(degree, degree, np.nan)


def _homophily(rows: sp.csr_array, nodes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    agree = same_neighbours(rows, labels[nodes], labels)
    return np.log((agree + 1) / (rows @ (labels >= 0).astype(np.float32) - agree + 1))


def node_factors(pred: Predictions, *, part: str = "test", bins: int = 15) -> pd.DataFrame:
    """A row for each scored node, with the columns that its inputs allow.

    `confidence`, `correct`, nodewise `error` and `entropy` (in nats) need nothing more. The graph adds
    `degree`, `agreement` (the share of neighbours with the same *predicted* class), `relative_confidence`
    (against the neighbours' mean) and `homophily`: ln((agreeing + 1) / (disagreeing + 1)) by *true* labels.
    Training nodes add `distance`, the hops to the nearest one.

    Args:
        part: the nodes to score. The table's index holds their row numbers.
        bins: the bins of the nodewise error.

    >>> pred = gu.Predictions(probs=[0.9, 0.8, 0.3], labels=[1, 1, 0], edge_index=[[0, 1], [1, 2]])
    >>> gu.node_factors(pred)["agreement"].tolist()
    [1.0, 0.5, 0.0]
    """
    check_predictions(pred)
    nodes = indices(pred.mask(part))
    probs, labels = pred.scored(part)
    outcomes = Outcomes.of(probs, labels)
    table = pd.DataFrame({"confidence": outcomes.confidence, "correct": outcomes.correct}, pd.Index(nodes, name="node"))
    table["error"] = bin_gap(outcomes.confidence, outcomes.correct, bins)
    table["entropy"] = torch.special.entr(probs).sum(1).numpy()
    if pred.edge_index is not None:
        matrix = graph_of(pred, "node_factors")
        rows = matrix[nodes]
        confidence, predicted = (values.numpy() for values in pred.probs.max(1))
        table["degree"] = degree = degrees(rows)
        table["agreement"] = agreement(rows, predicted[nodes], predicted)
        table["relative_confidence"] = np.where(degree, confidence[nodes] - neighbour_mean(rows) @ confidence, 0)
        table["homophily"] = _homophily(rows, nodes, pred.labels.numpy())
        if pred.mask("train").any():
            table["distance"] = hops_from(matrix, pred.mask("train"))[nodes]
    return table


def factor_levels(factor: str, values: np.ndarray) -> np.ndarray:
    step, last = LEVELS[factor]
    return np.round(np.round(np.clip(values.astype(np.float64), -last, last) / step) * step, 2) + 0.0


def _relabelled(pred: Predictions, chance: np.ndarray, draws: int, seed: int) -> Iterator[World]:
    """Worlds for homophily, whose levels move with the labels.

    A redrawn label is the predicted class with probability `chance` (given for all nodes), else another
    class in proportion to its probability. Training nodes keep their labels.
    """
    rng = generator(seed, 3)
    nodes = indices(pred.mask())
    rows = graph_of(pred, "homophily")[nodes]
    predicted = pred.probs.argmax(1)
    rivals = pred.probs.clamp(min=1e-30).scatter_(1, predicted[:, None], 0).cumsum_(1)
    fixed = (pred.mask("train") | (pred.labels < 0)).numpy()
    for _ in range(draws):
        right = rng.random(len(chance)) < chance
        spot = torch.from_numpy(1 - rng.random((len(chance), 1)))
        rival = torch.searchsorted(rivals, spot.to(rivals.dtype) * rivals[:, -1:])[:, 0]
        labels = np.where(fixed, pred.labels.numpy(), np.where(right, predicted.numpy(), rival.numpy()))
        yield factor_levels("homophily", _homophily(rows, nodes, labels)), right[nodes]


def _worlds(
    pred: Predictions,
    factor: str,
    table: pd.DataFrame,
    chance: np.ndarray,
    draws: int,
    seed: int,
    redraws: Redraws | None = None,
) -> Iterator[World]:
    """The observed world, and then `draws` in which each node is right with its `chance` (given for all nodes)."""
    check_choice("factor", factor, LEVELS)
    check_integer("draws", draws, 1)
    if factor not in table:
        needs = "edge_index and training nodes" if factor == "distance" else "edge_index"
        raise InputError(f"{factor} needs {needs}")
    levels = factor_levels(factor, table[factor].to_numpy())
    yield levels, table["correct"].to_numpy()
    if factor == "homophily":
        yield from _relabelled(pred, chance, draws, seed)
        return
    chance = chance[table.index].astype(np.float64)
    if redraws is None:
        fields = fields_of(pred, table.index.to_numpy(), seed, draws)
        redraws = redraws_of(fields, Outcomes.of(*pred.scored()), pd.factorize(levels)[0])
    if redraws is None:
        rng = generator(seed, 3)
        for _ in range(draws):
            yield levels, rng.random(len(chance)) < chance
    else:
        for right in redraws.hits(chance).T[:draws]:
            yield levels, right.numpy() > 0


def factor_curve(
    pred: Predictions, factor: str, *, bins: int = 15, draws: int = 39, seed: int = 0, redraws: Redraws | None = None
) -> pd.DataFrame:
    """The test nodes' error at each level of a factor, beside that of a calibrated model.

    Args:
        factor: `distance`, `relative_confidence`, `homophily` or `entropy`; see `node_factors`.
        draws: how often labels are redrawn from the model's own probabilities. Errors are then as
            correlated along `pred`'s edges as the observed ones, and at most 199 draws are made.
        redraws: that null, where an audit has fitted it already.

    Returns:
        A row for each `level`, with its `count`, mean nodewise `error` and `gap` (confidence minus accuracy).
        `error_redrawn` and `gap_redrawn` are means over the draws, and the columns that end in `_low` and
        `_high` hold their middle 95 %, for each level on its own. For homophily those four are NaN: see `factor_test`.

    >>> pred = gu.Predictions(probs=[0.75] * 4, labels=[1, 1, 0, 0])
    >>> gu.factor_curve(pred, "entropy")[["count", "gap"]].to_dict("index")
    {0.5: {'count': 4, 'gap': 0.25}}
    """
    table = node_factors(pred, bins=bins)
    confidence = table["confidence"].to_numpy()
    curves = []
    for levels, correct in _worlds(pred, factor, table, pred.probs.amax(1).numpy(), draws, seed, redraws):
        values = pd.DataFrame({"error": bin_gap(confidence, correct, bins), "gap": confidence - correct})
        groups = values.groupby(levels)
        curves.append(groups.mean().assign(count=groups.size()))
    null = pd.concat(curves[1:]).drop(columns="count").groupby(level=0)
    bands = {"_redrawn": null.mean(), "_low": null.quantile(0.025), "_high": null.quantile(0.975)}
    curve = curves[0].join([band.add_suffix(suffix) for suffix, band in bands.items()]).rename_axis("level")
    if factor == "homophily":
        curve[["error_low", "error_high", "gap_low", "gap_high"]] = np.nan
    return curve


def factor_test(pred: Predictions, factor: str, *, draws: int = 99, seed: int = 0) -> NullTest:
    """Does the factor matter *at equal confidence*?

    The statistic is the root mean square, over test nodes, of their level's mean residual from the
    global curve. Under the null, correctness is redrawn from that curve, with errors as correlated
    along `pred`'s edges as the observed ones.

    Homophily is made of true labels, and calibration does not say how neighbours' labels go together.
    So it has no null: `low`, `high` and `p_value` are NaN. Its `floor` is the mean with independently
    redrawn labels, which shows only that a calibrated model has a large statistic too.

    Args:
        factor, draws: as in `factor_curve`.

    >>> pred = gu.Predictions(probs=[0.75] * 4, labels=[1, 1, 1, 0])
    >>> gu.factor_test(pred, "entropy").p_value
    1.0
    """
    table = node_factors(pred)
    outcomes = Outcomes.of(*pred.scored())
    curve = GlobalCurve(outcomes)
    order = np.argsort(outcomes.confidence)
    chance = np.interp(pred.probs.amax(1).numpy(), outcomes.confidence[order], curve.accuracy[order])
    sizes = []
    for levels, correct in _worlds(pred, factor, table, chance, draws, seed):
        groups = pd.factorize(levels)[0]
        sums = np.bincount(groups, curve.remove(outcomes.confidence - correct))
        sizes.append(np.sqrt((sums**2 / np.bincount(groups)).sum() / len(groups)))
    test = NullTest.of(sizes[0], np.array(sizes[1:]))
    if factor == "homophily":
        return replace(test, low=np.nan, high=np.nan, p_value=np.nan)
    return test
