"""Local calibration error (Luo et al. 2022) as Ferrini et al. use it, and its tests."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

import numpy as np
import pandas as pd
from torch import Tensor

from ..core.arrays import ArrayLike
from ..core.errors import check_choice, check_integer, check_positive
from .bias import estimate_bias, weights_of_others
from .dependence import Redraws
from .multiplicity import adjust_p_values
from .neighbourhoods import Neighbourhoods
from .nulls import NullTest
from .outcomes import Outcomes

GAMMAS = (0.1, 0.5, 0.7, 1.0, 2.0, 5.0)


@dataclass(frozen=True)
class LocalError:
    """The result of `lce`.

    Attributes:
        mean, max: of `per_node`.
        mean_ess: the mean effective sample size of a neighbourhood.
        gamma: the kernel's bandwidth.
        sampling_error: the standard error of `mean` that sampled queries add; else 0.
        per_node: (N,) errors; NaN for a node that is unlabelled or was not sampled.
    """

    mean: float
    max: float
    mean_ess: float
    gamma: float
    sampling_error: float
    per_node: Tensor = field(repr=False)


def lce(
    probs: ArrayLike,
    labels: ArrayLike,
    embedding: ArrayLike,
    gamma: float | None = None,
    bins: int = 15,
    *,
    ess: float | None = None,
    kernel: str = "gaussian",
    queries: int | None = None,
    seed: int = 0,
    device: str = "auto",
) -> LocalError:
    """Local calibration error (Luo et al. 2022): the gap between confidence and accuracy around each node.

    The gap is a kernel-weighted mean over the node's confidence bin, itself included. Noise alone makes it
    large: `lce_test` gives its floor, and `local_bias` the part that is no noise.

    Args:
        probs, labels, bins: as in `ece`.
        embedding: (N, D) vectors, or a `GraphLocality`.
        gamma: the bandwidth, 2 by default.
        ess: in place of `gamma`, the mean effective sample size (Σk)² / Σk² to choose it for.
        kernel: `gaussian` is exp(-‖h - h'‖² / γ); `laplacian` is exp(-‖h - h'‖₁ / (D γ)).
        queries: compute only so many nodes, drawn by `seed`. All nodes still count as neighbours.
        device: `auto`, `cpu` or `cuda`.

    Returns:
        A `LocalError`. Below, ECE is 0, but one pair of nodes is always right and the other half of the time.

    >>> gu.lce([0.75] * 4, [1, 1, 1, 0], [0, 0, 9, 9], gamma=1).mean
    0.25
    """
    near = Neighbourhoods(Outcomes.of(probs, labels), embedding, bins, kernel, queries, seed, device)
    gamma = near.bandwidth(2.0 if gamma is None and ess is None else gamma, ess)
    means, sizes = near.smooth(near.columns(near.outcomes, 0), [gamma])
    error = np.abs(means[0, :, 0], dtype=np.float64)
    mean_ess = float(sizes.mean(dtype=np.float64))
    return LocalError(
        float(error.mean()), float(error.max()), mean_ess, gamma, near.sampling_error(error), near.per_row(error)
    )


def _test_of(means: np.ndarray, draws: int | Redraws) -> NullTest:
    errors = np.abs(means).mean(0, dtype=np.float64)
    return NullTest.of(errors[0], errors[1:], smooth=isinstance(draws, Redraws))


def against_floor(near: Neighbourhoods, gamma: float, draws: int | Redraws) -> NullTest:
    """The mean LCE beside that of a calibrated model."""
    means, _ = near.smooth(near.columns(near.outcomes, draws), [gamma])
    return _test_of(means[0], draws)


def lce_test(
    probs: ArrayLike,
    labels: ArrayLike,
    embedding: ArrayLike,
    gamma: float | None = None,
    bins: int = 15,
    *,
    ess: float | None = None,
    null: str = "calibrated",
    kernel: str = "gaussian",
    queries: int | None = None,
    draws: int = 199,
    seed: int = 0,
    device: str = "auto",
    edge_index: ArrayLike = None,
    nodes: ArrayLike = None,
) -> NullTest:
    """Test the local error, by default at a mean ESS of 30.

    Args:
        probs, labels, embedding, gamma, bins, ess, kernel, queries: as in `lce`.
        null: with `calibrated` the statistic is the mean LCE, and a global error alone can reject. With
            `global` it is that of `local_bias`, and only local structure beyond the global error rejects.
        draws: how often correctness is redrawn.
        edge_index, nodes: the graph, as in `ece_test`. Without it, nodes are taken to err independently.

    Returns:
        A `NullTest`. Below, every node is 20 points too sure, which is an error but no local one.

    >>> rows = [0.95] * 400, [1, 1, 1, 0] * 100, np.arange(400) // 40
    >>> gu.lce_test(*rows, gamma=0.1).p_value, gu.lce_test(*rows, gamma=0.1, null="global").p_value
    (0.005, 1.0)
    """
    check_choice("null", null, ("calibrated", "global"))
    check_integer("draws", draws, 2 if null == "global" else 1)
    near = Neighbourhoods(Outcomes.of(probs, labels), embedding, bins, kernel, queries, seed, device)
    gamma = near.bandwidth(gamma, ess)
    redraws = near.null(draws, edge_index, nodes)
    if null == "global":
        return estimate_bias(near, gamma, weights_of_others(near, gamma), near.outcomes, redraws).test
    return against_floor(near, gamma, redraws)


def lce_table(
    probs: ArrayLike,
    labels: ArrayLike,
    embedding: ArrayLike,
    gammas: Sequence[float] = GAMMAS,
    bins: Sequence[int] = (10, 15, 20),
    *,
    queries: int | None = None,
    draws: int = 0,
    seed: int = 0,
    device: str = "auto",
    edge_index: ArrayLike = None,
    nodes: ArrayLike = None,
) -> pd.DataFrame:
    """Tables 2 and 3 of Ferrini et al.: the mean LCE and ESS for every bandwidth and number of bins.

    Args:
        probs, labels, embedding, queries: as in `lce`.
        draws: if above 0, each row is tested as by `lce_test`.
        edge_index, nodes: the graph for those tests, as in `ece_test`.

    Returns:
        A row for each `gamma` and `bins`, with `lce` and `ess`. With `draws` it also has `floor`, `low`,
        `high`, `p_value`, and `p_adjusted`, which is corrected for the number of rows (see `adjust_p_values`).

    >>> gu.lce_table([0.75] * 4, [1, 1, 1, 0], [0, 0, 9, 9], gammas=[1], bins=[10])
       gamma  bins   lce  ess
    0    1.0    10  0.25  2.0
    """
    outcomes = Outcomes.of(probs, labels)
    gammas = [check_positive("gamma", gamma) for gamma in gammas]
    redraws: int | Redraws = check_integer("draws", draws)
    rows: list[dict[str, float]] = []
    for count in bins:
        near = Neighbourhoods(outcomes, embedding, count, "gaussian", queries, seed, device)
        if draws and not rows:  # the null does not depend on the bins
            redraws = near.null(draws, edge_index, nodes)
        for gamma, means, sizes in zip(gammas, *near.smooth(near.columns(outcomes, redraws), gammas), strict=True):
            row = {"gamma": gamma, "bins": count, "lce": np.abs(means[:, 0]).mean(dtype=np.float64)}
            row["ess"] = sizes.mean(dtype=np.float64)
            rows.append(row | asdict(_test_of(means, redraws)) if draws else row)
    table = pd.DataFrame(rows).drop(columns="observed", errors="ignore")
    if "p_value" in table:
        table["p_adjusted"] = adjust_p_values(table["p_value"])
    return table
