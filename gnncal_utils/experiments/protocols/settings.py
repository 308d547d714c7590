"""The settings that the papers' authors chose for each graph, and their search for those of a new graph.

A graph that the authors did not use gets Cora's settings.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import ParameterGrid

from ...calibrators.inputs import Labelled
from ...calibrators.registry import make_calibrator
from ...core.errors import InputError, check_choice
from ...core.predictions import Predictions, changed
from ...core.split import Split
from ...metrics.scores import nll
from ...training.config import TrainConfig

HSU_CALIBRATORS = ("ts", "vs", "ets", "irm", "spline", "dirichlet", "oi", "cagcn", "gats")

# GATS's weight decay (GCN, GAT), Dirichlet's penalty (GCN, GAT), OI's weight decay (GCN, GAT)
_HSU = {
    "cora": ((5e-3, 1e-2), (10, 10), (1e-2, 5e-3)),
    "citeseer": ((5e-3, 1e-2), (10, 10), (1e-2, 5e-3)),
    "pubmed": ((0, 0.2), (10, 10), (1e-3, 0)),
    "computers": ((0, 0), (1e3, 1e3), (0, 5e-3)),
    "photo": ((0, 0), (10, 10), (1e-2, 1e-2)),
    "cs": ((1e-3, 1e-3), (1e3, 1e3), (5e-3, 1e-2)),
    "physics": ((1e-3, 1e-3), (10, 10), (1e-3, 1e-2)),
    "corafull": ((1e-2, 5e-3), (1e4, 1e5), (1, 1)),
}
_NO_DECAY = ("computers", "photo", "cs", "physics", "corafull")

_GETS_NAMES = ("lr", "weight_decay", "dropout", "top", "feature_width", "degree_width", "hidden", "balance")
_GETS = {
    "cora": (1e-3, 0, 0.5, 2, 16, 16, 16, 1),
    "citeseer": (0.1, 1e-2, 0.2, 2, 32, 64, 16, 1),
    "pubmed": (0.1, 0, 0.8, 1, 64, 64, 16, 1),
    "computers": (0.1, 0, 0.8, 2, 64, 16, 16, 1),
    "photo": (0.1, 1e-3, 0.8, 2, 64, 32, 32, 0.1),
    "cs": (0.1, 0, 0.8, 1, 64, 32, 16, 1),
    "physics": (0.1, 1e-3, 0.2, 1, 64, 64, 16, 1),
    "corafull": (0.1, 0, 0.8, 1, 64, 16, 16, 1),
    "ogbn_arxiv": (0.1, 1e-2, 0.2, 2, 64, 64, 16, 1),
}
# Hidden width and dropout
_WATS = {
    "cora": (16, 0.95),
    "citeseer": (32, 0.4),
    "pubmed": (32, 0.4),
    "photo": (32, 0.4),
    "computers": (64, 0.4),
    "corafull": (128, 0.2),
}
_RBS_BINS = {"cora": (2, 2), "citeseer": (3, 3), "pubmed": (2, 4)}

_SCAR_NAMES = ("hidden", "dropout", "lr", "output_lr", "output_weight_decay", "centroid_mix")
_SCAR = {
    "cora": (64, 0.6, 0.015, 0.01, 1e-4, (2e-4, 2e-3)),
    "citeseer": (64, 0.5, 0.01, 0.01, 4.5e-4, (5e-5, 5e-3)),
    "pubmed": (16, 0.5, 0.02, 0.03, 4e-4, (5e-8, 5e-6)),
    "corafull": (64, 0.5, 0.01, 0.01, 2e-6, (3e-5, 5e-4)),
}
# ε and γ
_AU_LS = {"cora": (-0.5, 0.5), "citeseer": (-0.3, 0.5), "pubmed": (-0.5, 0.9)}

# What `search_options` tries by default
GRIDS: dict[str, dict[str, Sequence[float]]] = {
    "gats": {"weight_decay": (0, 1e-3, 5e-3, 1e-2, 5e-2, 0.1, 0.2, 0.3), "t0": (1.0, 1.5)},
    "dirichlet": {"penalty": (0.01, 0.1, 1, 10, 100, 1e3, 1e4)},
    "oi": {"weight_decay": (0, 1e-3, 5e-3, 1e-2, 1)},  # the values that the authors chose; their grid is not given
}


def _for(table: dict[str, Any], dataset: str) -> Any:
    return table.get(dataset, table["cora"])


def hsu_config(dataset: str, backbone: str = "gcn") -> TrainConfig:
    """The backbone of Hsu et al. (2022): normalised features and their joint stopping rule.

    Args:
        dataset: a name in the catalogue. A graph that the authors did not use gets Cora's settings.
        backbone: `gcn` or `gat`. Any other gets the settings of their GCN.

    >>> gu.experiments.hsu_config("photo").weight_decay
    0.0
    """
    return TrainConfig(backbone, stop="hsu", weight_decay=0 if dataset in _NO_DECAY else 5e-4)


def scar_config(dataset: str) -> TrainConfig:
    """SCAR's GCN, with both of its parts: less weight decay on the last layer, and a move towards class centroids.

    Args:
        dataset: a name in the catalogue. A graph that the authors did not use gets Cora's settings.

    >>> gu.experiments.scar_config("cora").output_weight_decay
    0.0001
    """
    chosen = dict(zip(_SCAR_NAMES, _for(_SCAR, dataset), strict=True))
    return TrainConfig(
        **chosen, input_dropout=chosen["dropout"], init="scar", normalize=dataset != "corafull", patience=2000
    )


def au_ls_config(dataset: str) -> TrainConfig:
    """A GCN with AU-LS, a label smoothing that changes over the epochs and may be negative.

    It is as the authors of SCAR implement it; its own authors' code is not public.

    Args:
        dataset: a name in the catalogue. A graph that the authors did not use gets Cora's settings.

    >>> gu.experiments.au_ls_config("cora").smoothing
    -0.5
    """
    smoothing, boost = _for(_AU_LS, dataset)
    return TrainConfig(
        hidden=16,
        weight_decay=5e-4 if dataset == "corafull" else 5e-3,
        normalize=False,
        max_epochs=500,
        patience=500,
        input_dropout=0.5,
        init="scar",
        smoothing=smoothing,
        smoothing_boost=boost,
    )


def tuned_options(method: str, dataset: str, backbone: str = "gcn") -> dict[str, Any]:
    """The options that a calibrator's authors chose for that graph and backbone.

    Args:
        method: the calibrator's name.
        dataset: a name in the catalogue. A graph that the authors did not use gets Cora's settings.
        backbone: `gcn` or `gat`. Any other gets the options for a GCN.

    Returns:
        Options for `make_calibrator`; none for a calibrator that was not tuned.

    >>> gu.experiments.tuned_options("gats", "pubmed", "gat")
    {'weight_decay': 0.2, 't0': 1.0}
    """
    column = 1 if backbone == "gat" else 0
    corafull = dataset == "corafull"
    gats, dirichlet, oi = (pair[column] for pair in _for(_HSU, dataset))
    options: dict[str, dict[str, Any]] = {
        "gats": {"weight_decay": gats, "t0": 1.5 if corafull else 1.0},
        "dirichlet": {"penalty": dirichlet},
        "oi": {"weight_decay": oi},
        "cagcn": {"weight_decay": 0.03 if corafull else 5e-3},
        "gets": dict(zip(_GETS_NAMES, _for(_GETS, dataset), strict=True)),
        "wats": dict(zip(("hidden", "dropout"), _for(_WATS, dataset), strict=True)),
        "rbs": {"bins": _for(_RBS_BINS, dataset)[column]},
    }
    return options.get(method, {})


def _cases(pred: Predictions, by: str) -> list[tuple[Predictions, Labelled]]:
    """Predictions to fit on, each with the held-out nodes that judge the fit."""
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
        losses = [nll(calibrator.fit(pred).transform(pred).probs[held.nodes], held.labels) for pred, held in cases]
        rows.append({"options": options, "nll": np.mean(losses)})
    return pd.DataFrame(rows).sort_values("nll", kind="stable", ignore_index=True)
