"""Local calibration error (Luo et al. 2022) as Ferrini et al. use it, and its tests."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

import numpy as np
import pandas as pd
from torch import Tensor

from ..arrays import ArrayLike
from ..errors import check_choice, check_integer, check_positive
from .bias import local_bias
from .neighbourhoods import Neighbourhoods
from .nulls import NullTest
from .outcomes import Outcomes

GAMMAS = (0.1, 0.5, 0.7, 1.0, 2.0, 5.0)


@dataclass(frozen=True)
class LocalError:
    """The `mean` and `max` of `per_node`, at bandwidth `gamma`. `sampling_error` is 0 unless queries were sampled."""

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
    """Each node's kernel-weighted gap between confidence and accuracy, over its bin, itself included.

    Args:
        embedding: (N, D) vectors, or a `GraphLocality`.
        gamma: the bandwidth, 2 by default.
        ess: in place of `gamma`, the mean effective sample size (Σk)² / Σk² to choose it for.
        kernel: `gaussian` is exp(-‖h - h'‖² / γ); `laplacian` is exp(-‖h - h'‖₁ / (D γ)).
        queries: compute only so many nodes, drawn by `seed`. All nodes still count as neighbours.
    """
    near = Neighbourhoods(Outcomes.of(probs, labels), embedding, bins, kernel, queries, seed, device)
    gamma = near.bandwidth(2.0 if gamma is None and ess is None else gamma, ess)
    means, sizes = near.smooth(near.columns(0), [gamma])
    error = np.abs(means[0, :, 0], dtype=np.float64)
    mean_ess = float(sizes.mean(dtype=np.float64))
    return LocalError(
        float(error.mean()), float(error.max()), mean_ess, gamma, near.sampling_error(error), near.per_row(error)
    )


def _against_floor(means: np.ndarray) -> NullTest:
    errors = np.abs(means).mean(0, dtype=np.float64)
    return NullTest.of(errors[0], errors[1:])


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
) -> NullTest:
    """Test the local error, by default at a mean ESS of 30. Other arguments are those of `lce`.

    With `null="calibrated"` the statistic is the mean LCE, and a global error alone can reject.
    With `null="global"` it is the mean product of a node's residual and its neighbours' (see
    `local_bias`), and only local structure beyond the global error rejects. Both nulls take the
    nodes' correctness to be independent, given the confidences.
    """
    check_choice("null", null, ("calibrated", "global"))
    if null == "global":
        return local_bias(
            probs,
            labels,
            embedding,
            gamma,
            bins,
            ess=ess,
            kernel=kernel,
            queries=queries,
            draws=draws,
            seed=seed,
            device=device,
        ).test
    near = Neighbourhoods(Outcomes.of(probs, labels), embedding, bins, kernel, queries, seed, device)
    means, _ = near.smooth(near.columns(check_integer("draws", draws, 1)), [near.bandwidth(gamma, ess)])
    return _against_floor(means[0])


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
) -> pd.DataFrame:
    """Mean `lce` and `ess` for every `gamma` and `bins`, sharing the distances.

    With `draws`, each row also has the `floor`, `low`, `high` and `p_value` of `lce_test`.
    """
    outcomes, gammas, rows = Outcomes.of(probs, labels), [check_positive("gamma", gamma) for gamma in gammas], []
    for count in bins:
        near = Neighbourhoods(outcomes, embedding, count, "gaussian", queries, seed, device)
        for gamma, means, sizes in zip(
            gammas, *near.smooth(near.columns(check_integer("draws", draws)), gammas), strict=True
        ):
            row = {"gamma": gamma, "bins": count, "lce": np.abs(means[:, 0]).mean(dtype=np.float64)}
            rows.append(row | {"ess": sizes.mean(dtype=np.float64)} | (asdict(_against_floor(means)) if draws else {}))
    return pd.DataFrame(rows).drop(columns="observed", errors="ignore")
