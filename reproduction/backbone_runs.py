"""The runs behind docs/results/backbones.md, into results/backbones/runs.csv. Splits that are there are skipped.

Usage: python -m reproduction.backbone_runs
"""

from collections.abc import Iterator
from typing import Any

import pandas as pd
import torch

import gnncal_utils as gu
from gnncal_utils.core import storage
from gnncal_utils.experiments import tuned_options
from gnncal_utils.metrics.verdict import Checker

from .backbone_training import RECIPES, score, split_of, stored_run
from .rivals import calibrated
from .sources import ROOT, graph_named

Rows = Iterator[dict[str, Any]]
PATH = ROOT / "results/backbones/runs.csv"
RUNS = {  # splits, and seeds on each
    **dict.fromkeys(["cora", "citeseer", "pubmed"], (1, 5)),
    "chameleon_filtered": (5, 3),
    **dict.fromkeys(["photo", "minesweeper"], (1, 3)),
}
WITHHELD = {
    "auto": {},
    "auto, no features": {"features": None},
    "auto, neither": {"features": None, "embedding": None},
}


def _scores(pred: gu.Predictions) -> dict[str, float]:
    probs, labels = pred.scored()
    row = {metric.__name__: metric(probs, labels) for metric in (gu.accuracy, gu.brier, gu.ece)}
    return row | {"confidence": float(probs.amax(1).mean())} | gu.nll_parts(probs, labels).to_dict()


def _verdict(pred: gu.Predictions) -> dict[str, float]:
    """What an audit finds. "Local" refers to the model's last hidden layer."""
    checks = Checker(pred, device="cpu").run()
    return {
        "miscalibrated": int(checks.miscalibrated),
        "local": int(checks.locally_miscalibrated),
        "local_mean_square": checks.local.mean_square if checks.local else float("nan"),  # too few test nodes
    }


def _interval(ts: gu.Predictions, other: gu.Predictions) -> dict[str, float]:
    """The 95 % interval for the NLL of `other` minus that of `ts`."""
    low, high = gu.compare(ts, other).loc["nll", ["low", "high"]]
    return {"low": low, "high": high}


def model_rows(pred: gu.Predictions, dataset: str, seed: int) -> Rows:
    test = pred.mask()
    tested = {"score": score(RECIPES[dataset], pred.logits[test], pred.labels[test])}
    yield {"method": "uncalibrated"} | _scores(pred) | _verdict(pred) | tested
    ts = calibrated(pred, "ts")
    yield {"method": "ts"} | _scores(ts) | _verdict(ts)
    yield {"method": "gats"} | _scores(calibrated(pred, "gats", seed=seed))
    as_published = calibrated(pred, "gats", recipe="hsu", seed=seed, **tuned_options("gats", dataset))
    yield {"method": "gats, hsu"} | _scores(as_published)
    for method, withheld in WITHHELD.items():
        auto = pred.replace(logits=calibrated(pred.replace(**withheld), "auto").logits)
        checked = {} if withheld else _verdict(auto) | _interval(ts, auto)
        yield {"method": method} | _scores(auto) | checked


def split_rows(graph: Any, index: int, seeds: int) -> Rows:
    """The rows of each seed's model, and then those of their ensemble, which have no seed."""
    split = split_of(graph, index)
    members = []
    for seed in range(10 * index, 10 * index + seeds):
        run = stored_run(graph, split, seed)
        members.append(run.predictions(graph, split))
        for row in model_rows(members[-1], graph.name, seed):
            yield {"seed": seed, "epoch": run.epochs} | row
    for method in ("ts", "auto"):
        yield {"method": f"ensemble, {method}"} | _scores(calibrated(gu.ensemble(members), method))


def main() -> None:
    torch.set_flush_denormal(True)  # weight decay drives unused weights to where arithmetic is slow
    rows = pd.read_csv(PATH).to_dict("records") if PATH.exists() else []
    for dataset, (splits, seeds) in RUNS.items():
        graph = graph_named(dataset)
        for split in range(splits):
            job = {"dataset": dataset, "split": split}
            if any(job.items() <= row.items() for row in rows):
                continue
            rows += [job | row for row in split_rows(graph, split, seeds)]
            storage.write_text(PATH, pd.DataFrame(rows).to_csv(index=False, float_format="%.6g", lineterminator="\n"))
            print(*job.values(), flush=True)


if __name__ == "__main__":
    main()
