"""A model and its calibrator move from Twitch DE to Twitch ENGB: runs and tables for docs/results/calibrators.md.

Usage: python -m reproduction.shift
"""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from torch_geometric.data import Batch, Data

import gnncal_utils as gu
from gnncal_utils.experiments import hsu_config, stored_train

from .sources import ROOT, graph_named, markdown

Rows = Iterator[dict[str, Any]]
SAVED = ROOT / "results/shift.csv"
RUNS = 3
BATCH_SIZES = (20, 100, 500, 2000)
BATCHES = 200


def home_and_away(home: Any, away: Any, seed: int) -> tuple[gu.Predictions, gu.Predictions]:
    """A GCN that is trained on `home`, on both graphs. No edge joins the two, so one pass serves both."""
    both = Batch.from_data_list([Data(graph.x, graph.edge_index, y=graph.y) for graph in (home, away)])
    split = gu.kfold_split(home, seed)
    parts = gu.Split(split.train.nonzero()[:, 0], split.val.nonzero()[:, 0])
    logits = stored_train(both, parts, hsu_config(home.name, "gcn"), seed=seed, device="cpu").logits
    first, second = logits.split([home.num_nodes, away.num_nodes])
    return (
        gu.Predictions(logits=first, labels=home.y, edge_index=home.edge_index, split=split),
        gu.Predictions(logits=second, labels=away.y, edge_index=away.edge_index),
    )


def _warns(calibrator: Any, pred: gu.Predictions) -> bool:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        calibrator.transform(pred)
    return any(issubclass(each.category, gu.ShiftWarning) for each in caught)


def batches(fitted_on: gu.Predictions, drawn_from: gu.Predictions, case: str, seed: int) -> Rows:
    """How often random batches of all nodes, with no split marked, get a warning."""
    calibrator = gu.make_calibrator("ts").fit(fitted_on)
    rng = np.random.default_rng(seed)
    for size in BATCH_SIZES:
        draws = [rng.choice(len(drawn_from.logits), size, replace=False) for _ in range(BATCHES)]
        warned = [_warns(calibrator, gu.Predictions(logits=drawn_from.logits[rows])) for rows in draws]
        yield {"case": case, "size": size, "value": np.mean(warned)}


def main() -> None:
    warnings.simplefilter("ignore", gu.CalibrationWarning)
    graphs = [graph_named(f"twitch_{name}") for name in ("de", "engb")]
    rows = []
    for seed in range(RUNS):
        home, away = home_and_away(*graphs, seed)
        found = list(batches(home, away, "Twitch DE, on ENGB", seed))
        found += batches(home, home, "Twitch DE, on itself", seed)
        for name in ("cora", "citeseer", "pubmed"):
            (pred,) = gu.experiments.Study(name, seeds=[seed], device="cpu").hsu_runs("gcn")
            found += batches(pred, pred, f"{name.capitalize()}, on itself", seed)
        rows += [{"seed": seed} | row for row in found]
    pd.DataFrame(rows).to_csv(SAVED, index=False, float_format="%.4f", lineterminator="\n")


def shift_warnings() -> str:
    table = 100 * pd.read_csv(SAVED).pivot_table("value", "case", "size", sort=False)
    return markdown(table.rename(columns="{:,} rows".format).rename_axis("fitted on"), 1)


BLOCKS = (shift_warnings,)

if __name__ == "__main__":
    main()
