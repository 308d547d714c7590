"""Is the model calibrated around each node? The local calibration error (Luo et al. 2022), as Ferrini et al. use it.

ECE can be 0 while the model is too sure in one part of the graph and too modest in another. So each node i gets

    LCE_i = | Σ_j k_ij (c_j - a_j) | / Σ_j k_ij,

where j runs over the nodes of i's confidence bin, i itself included, and

    c_j    is node j's confidence;
    a_j    is 1 if it is right, and else 0;
    k_ij   = exp(-‖h_i - h_j‖² / γ) is the kernel, for the embedding h and the bandwidth γ (neighbourhoods.py).

For a large γ the mean LCE is the ECE. For a small one, each node is left alone with its own |c_i - a_i|, which is
large even in a calibrated model. `lce_test` gives that floor.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..core.arrays import ArrayLike
from ..core.errors import check_choice, check_integer, check_positive
from .graph_null import GraphNull
from .local_bias import METHODS, local_bias
from .neighbourhoods import Neighbourhoods, Null, effective_size, kernel_weights
from .outcomes import Outcomes
from .significance import NullTest, adjust_p_values

GAMMAS = (0.1, 0.5, 0.7, 1.0, 2.0, 5.0)  # those of Ferrini et al.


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

    Noise alone makes it large: `lce_test` gives its floor, and `local_bias` the part that is no noise.

    Args:
        probs: (N, K) probabilities, or (N,) probabilities of class 1.
        labels: (N,) classes from 0. A node whose label is -1 or NaN is skipped.
        embedding: (N, D) vectors h, or a `GraphLocality`.
        gamma: the kernel's bandwidth; by default 2, unless `ess` is given.
        bins: how many confidence bins; by default 15.
        ess: a mean effective sample size (Σk)² / Σk², for which `gamma` is then chosen; by default none.
        kernel: `gaussian` (the default) is exp(-‖h - h'‖² / γ); `laplacian` is exp(-‖h - h'‖₁ / (D γ)).
        queries: compute only so many sampled nodes; by default all. The others still count as neighbours.
        seed: of the sampled queries; by default 0.
        device: `cpu`, `cuda` or `cuda:N`. The default, `auto`, takes a GPU if there is one.

    Below, ECE is 0, but one pair of nodes is always right and the other half of the time.

    >>> gu.lce([0.75] * 4, [1, 1, 1, 0], [0, 0, 9, 9], gamma=1).mean
    0.25
    """
    near = Neighbourhoods(Outcomes(probs, labels), embedding, bins, kernel, queries, seed, device)
    if gamma is None and ess is None:
        gamma = 2.0
    gamma = near.bandwidth(gamma, ess)
    local_gaps, sizes = _local_gaps(near, [gamma])
    error = np.abs(local_gaps[0, :, 0], dtype=np.float64)
    return LocalError(
        mean=float(error.mean()),
        max=float(error.max()),
        mean_ess=float(sizes.mean(dtype=np.float64)),
        gamma=gamma,
        sampling_error=near.sampling_error(error),
        per_node=near.per_row(error),
    )


def _local_gaps(near: Neighbourhoods, gammas: list[float], null: Null | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Σ_j k_ij (c_j - a_j) / Σ_j k_ij as observed and in each draw (γ, query i, 1 + draws), and the ESS (γ, query)."""
    gaps = torch.from_numpy(near.gaps(near.outcomes, null)).to(near.device)
    means = gaps.new_empty(len(gammas), len(near.queries), gaps.shape[1])
    sizes = gaps.new_empty(means.shape[:2])
    for block in near.blocks(near.queries):
        for index, gamma in enumerate(gammas):
            weights = kernel_weights(block.values, gamma)
            means[index, block.queries] = weights @ gaps[block.members] / weights.sum(1, keepdim=True)
            sizes[index, block.queries] = effective_size(weights)
    return means.cpu().numpy(), sizes.cpu().numpy()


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
    method: str = "fixed",
) -> NullTest:
    """Is the local error larger than chance would make it?

    Args:
        probs: (N, K) probabilities, or (N,) probabilities of class 1.
        labels: (N,) classes from 0. A node whose label is -1 or NaN is skipped.
        embedding: (N, D) vectors h, or a `GraphLocality`.
        gamma: the kernel's bandwidth. By default it is chosen by `ess`.
        bins: how many confidence bins; by default 15.
        ess: in place of `gamma`, the mean effective sample size (Σk)² / Σk² of a neighbourhood; by default 30.
        null: `calibrated` (the default) tests the mean LCE, which a global error raises too; `global` the `local_bias`.
        kernel: `gaussian` (the default) is exp(-‖h - h'‖² / γ); `laplacian` is exp(-‖h - h'‖₁ / (D γ)).
        queries: compute only so many sampled nodes; by default all. The others still count as neighbours.
        draws: how often correctness is redrawn; by default 199. The null on a graph has 59 to 199 draws.
        seed: of the sampled queries and the redraws; by default 0.
        device: `cpu`, `cuda` or `cuda:N`. The default, `auto`, takes a GPU if there is one.
        edge_index: (2, E) edges of the whole graph. By default nodes count as independent, and p may be too small.
        nodes: the rows' nodes in that graph, as numbers or a mask such as `pred.mask()`. By default row i is node i.
        method: that of `local_bias`, for `null="global"`: `fixed` (the default) or `binned`. The LCE is always binned.

    Below, every node is 20 points too sure, which is an error but no local one.

    >>> rows = [0.95] * 400, [1, 1, 1, 0] * 100, np.arange(400) // 40
    >>> gu.lce_test(*rows, gamma=0.1).p_value, gu.lce_test(*rows, gamma=0.1, null="global").p_value
    (0.005, 1.0)
    """
    check_choice("null", null, ("calibrated", "global"))
    check_choice("method", method, METHODS)
    if null == "global":
        options: dict[str, Any] = {"ess": ess, "kernel": kernel, "queries": queries, "draws": draws, "seed": seed}
        options |= {"device": device, "edge_index": edge_index, "nodes": nodes, "method": method}
        return local_bias(probs, labels, embedding, gamma, bins, **options).test
    check_integer("draws", draws, 1)
    near = Neighbourhoods(Outcomes(probs, labels), embedding, bins, kernel, queries, seed, device)
    return lce_against_floor(near, near.bandwidth(gamma, ess), near.null(draws, edge_index, nodes))


def lce_against_floor(near: Neighbourhoods, gamma: float, null: Null) -> NullTest:
    """The mean LCE beside that of a calibrated model."""
    local_gaps, _ = _local_gaps(near, [gamma], null)
    return _mean_lce_test(local_gaps[0], null)


def _mean_lce_test(local_gaps: np.ndarray, null: Null) -> NullTest:
    mean_lce = np.abs(local_gaps).mean(0, dtype=np.float64)
    return NullTest.of(mean_lce[0], mean_lce[1:], fit_tail=isinstance(null, GraphNull))


def lce_table(
    probs: ArrayLike,
    labels: ArrayLike,
    embedding: ArrayLike,
    gammas: Iterable[float] | float = GAMMAS,
    bins: Iterable[int] | int = (10, 15, 20),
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
        probs: (N, K) probabilities, or (N,) probabilities of class 1.
        labels: (N,) classes from 0. A node whose label is -1 or NaN is skipped.
        embedding: (N, D) vectors h, or a `GraphLocality`.
        gammas: one or more bandwidths of the Gaussian kernel; by default 0.1, 0.5, 0.7, 1, 2 and 5.
        bins: one or more numbers of confidence bins; by default 10, 15 and 20.
        queries: compute only so many sampled nodes; by default all. The others still count as neighbours.
        draws: the redraws for each row's `lce_test`; on a graph, 59 to 199. The default, 0, makes no test.
        seed: of the sampled queries and the redraws; by default 0.
        device: `cpu`, `cuda` or `cuda:N`. The default, `auto`, takes a GPU if there is one.
        edge_index: (2, E) edges of the whole graph. By default nodes count as independent, and p may be too small.
        nodes: the rows' nodes in that graph, as numbers or a mask such as `pred.mask()`. By default row i is node i.

    Returns:
        A row for each `gamma` and `bins`, with `lce` and `ess`. With `draws` it also has `floor`, `low`,
        `high`, `p_value`, and `p_adjusted`, which is corrected for the number of rows (see `adjust_p_values`).

    >>> gu.lce_table([0.75] * 4, [1, 1, 1, 0], [0, 0, 9, 9], gammas=[1], bins=[10])
       gamma  bins   lce  ess
    0    1.0    10  0.25  2.0
    """
    outcomes = Outcomes(probs, labels)
    gammas = [check_positive("gamma", gamma) for gamma in (gammas if isinstance(gammas, Iterable) else [gammas])]
    bin_counts = bins if isinstance(bins, Iterable) else [bins]
    check_integer("draws", draws)
    null = None
    rows = []
    for bin_count in bin_counts:
        near = Neighbourhoods(outcomes, embedding, bin_count, "gaussian", queries, seed, device)
        if draws and null is None:  # it does not depend on the bins
            null = near.null(draws, edge_index, nodes)
        all_gaps, all_sizes = _local_gaps(near, gammas, null)
        for gamma, local_gaps, sizes in zip(gammas, all_gaps, all_sizes, strict=True):
            mean_lce = np.abs(local_gaps[:, 0]).mean(dtype=np.float64)
            row = {"gamma": gamma, "bins": bin_count, "lce": mean_lce, "ess": sizes.mean(dtype=np.float64)}
            if null is not None:
                test = _mean_lce_test(local_gaps, null)
                row |= {"floor": test.floor, "low": test.low, "high": test.high, "p_value": test.p_value}
            rows.append(row)
    table = pd.DataFrame(rows)
    if "p_value" in table:
        table["p_adjusted"] = adjust_p_values(table["p_value"])
    return table
