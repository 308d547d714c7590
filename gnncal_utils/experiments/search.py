"""Finding a calibrator's options for a new graph, as Hsu et al. did for theirs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import ParameterGrid

from ..calibrators.base import Labelled
from ..calibrators.registry import make_calibrator
from ..core.errors import InputError, check_choice
from ..core.predictions import Predictions, changed
from ..core.split import Split
from ..metrics.scores import nll

GRIDS: dict[str, dict[str, Sequence[float]]] = {
    "gats": {"weight_decay": (0, 1e-3, 5e-3, 1e-2, 5e-2, 0.1, 0.2, 0.3), "t0": (1.0, 1.5)},
    "dirichlet": {"penalty": (0.01, 0.1, 1, 10, 100, 1e3, 1e4)},
    "oi": {"weight_decay": (0, 1e-3, 5e-3, 1e-2, 1)},  # the values that the authors chose; their grid is not given
}


def _cases(pred: Predictions, by: str) -> list[tuple[Predictions, Labelled]]:
    """Predictions to fit on, each with the nodes that judge the fit."""
    if not pred.mask("val").any() or (by == "train" and not pred.mask("train").any()):
        raise InputError("the search needs labelled validation nodes, and training nodes too with by='train'")
    if by == "train":
        return [(pred, Labelled.of(pred, "train"))]
    folds = Labelled.of(pred, "val").folds(0, 3)
    return [(changed(pred, split=Split(pred.mask("train"), fitting.nodes)), held) for fitting, held in folds]


def search_options(
    name: str,
    runs: Predictions | Sequence[Predictions],
    grid: Mapping[str, Sequence[Any]] | None = None,
    *,
    by: str = "train",
    **fixed: Any,
) -> pd.DataFrame:
    """Fit a calibrator with each combination of options, and rank the combinations. No test label is used.

    Args:
        name: the calibrator.
        runs: one `Predictions` or several, with labelled validation nodes.
        grid: the values to try, by option. `gats`, `dirichlet` and `oi` have default grids, after Hsu et al. (2022).
        by: `train` judges a fit on the training nodes, as Hsu et al. do; `cv` on held-out thirds of the
            validation nodes.
        fixed: options that go to every fit.

    Returns:
        A row for each combination, best first: the dict `options`, and its mean `nll` over the runs.

    >>> graph = gu.load_graph("synthetic")
    >>> pred = gu.train(graph, gu.public_split(graph), gu.TrainConfig(max_epochs=20))
    >>> table = gu.experiments.search_options("rbs", pred, {"bins": [2, 3]})
    >>> list(table), len(table)
    (['options', 'nll'], 2)
    """
    check_choice("by", by, ("train", "cv"))
    if grid is None and name not in GRIDS:
        raise InputError(f"only {', '.join(GRIDS)} have a default grid; pass grid={{option: values}} for {name}")
    cases = [case for pred in ([runs] if isinstance(runs, Predictions) else runs) for case in _cases(pred, by)]
    rows = []
    for options in ParameterGrid(dict(grid or GRIDS[name])):
        calibrator = make_calibrator(name, **fixed | options)
        losses = [
            nll(calibrator.fit(pred).transform(pred).probs[judges.nodes], judges.labels) for pred, judges in cases
        ]
        rows.append({"options": options, "nll": np.mean(losses)})
    return pd.DataFrame(rows).sort_values("nll", kind="stable", ignore_index=True)
