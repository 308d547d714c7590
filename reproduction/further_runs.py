"""Runs that go beyond the two papers' protocols, into results/runs. Rows that are there already are skipped.

Usage: python -m reproduction.further_runs STUDY DATASET... [--backbone gcn] [--runs 5] [--jobs 2]
"""

import argparse
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

import gnncal_utils as gu
from gnncal_utils.experiments import tuned_options
from gnncal_utils.experiments.protocols import hsu
from gnncal_utils.experiments.protocols.ferrini import Ferrini, table_1_row
from gnncal_utils.experiments.protocols.measures import Rows, fitted
from gnncal_utils.experiments.protocols.profiles import GRID, PROFILES
from gnncal_utils.experiments.protocols.runner import Measure, Runner
from gnncal_utils.experiments.sweep.ledger import Ledger
from gnncal_utils.experiments.sweep.runner import SweepRunner
from gnncal_utils.experiments.sweep.workers import Workers

from .sources import ROOT

PAPER = PROFILES["paper"]
SURE = 0.9  # Appendix E's "high confidence"
CLOSE = 0.1  # Appendix H's "around zero" relative confidence


def _weights_by_rank(gats: Any) -> dict[str, float]:
    """Appendix F. The lowest logit is always rescaled to 0, so its weight has no effect and is left out."""
    sizes = pd.Series(gats.state["theta"].abs().mean(1)[1:].numpy())
    return {
        "top_is_largest": float(sizes.argmax() == len(sizes) - 1),
        "rank_correlation": sizes.rank().corr(sizes.index.to_series()),
    }


def on_a_share(
    pred: gu.Predictions, seed: int, device: str, *, share: float, calibrator: str, options: dict[str, Any]
) -> Rows:
    """Appendices D to F: a calibrator that is fitted on a random `share` of the validation nodes."""
    val = np.random.default_rng(seed).permutation(np.flatnonzero(pred.split.val))
    val = val[: round(share * len(val))]
    model = fitted(pred.replace(split=gu.Split(pred.split.train, val)), calibrator, seed=seed, device=device, **options)
    probs, labels = model.transform(pred).scored()
    confidence, predicted = probs.max(1)
    gaps = (confidence - (predicted == labels).float())[confidence >= SURE]
    row = {"val_nodes": len(val), "ece": gu.ece(probs, labels), "nll": gu.nll(probs, labels)}
    row |= {"sure_nodes": len(gaps), "sure_gap": float(gaps.mean())}
    if "theta" in model.state:
        row |= _weights_by_rank(model)
    return [row]


def factor_shapes(pred: gu.Predictions, seed: int, device: str) -> Rows:
    """Appendices G and H: the rank correlations of the three local factors, and where most test nodes lie."""
    nodes = gu.node_factors(pred)
    ranks = nodes[["distance", "relative_confidence", "homophily"]].corr("spearman")
    unlike = nodes.query("homophily < 0")
    row = {
        "distance_confidence": ranks.loc["distance", "relative_confidence"],
        "distance_homophily": ranks.loc["distance", "homophily"],
        "confidence_homophily": ranks.loc["relative_confidence", "homophily"],
        "confidence_negative_homophily": unlike["relative_confidence"].corr(unlike["homophily"], "spearman"),
        "within_two_hops": (nodes["distance"] <= 2).mean(),
        "close_to_neighbours": (nodes["relative_confidence"].abs() < CLOSE).mean(),
        "positive_homophily": (nodes["homophily"] > 0).mean(),
    }
    return [row]


def appendix(runner: Runner, backbone: str, runs: int) -> None:
    measures = [Measure(factor_shapes, {"method": "uncalibrated", "share": 1})]
    for name in ("ets", "cagcn", "gats"):
        options = tuned_options(name, runner.name, backbone) | {"recipe": "hsu"}
        for share in (0.25, 1):
            function = partial(on_a_share, share=share, calibrator=name, options=options)
            measures.append(Measure(function, {"method": name, "share": share}))
    runner.rows(f"appendix-{backbone}", [hsu.hsu_job(runner, backbone, seed, measures) for seed in range(runs)])


def ferrini_more(runner: Runner) -> None:
    """Ferrini's grid on raw features. Its winner joins Table 1."""
    protocol = Ferrini(runner, range(PAPER.seeds))
    _, winner = protocol.search(1, [replace(config, normalize=False) for config in GRID], "ferrini-rawgrid")
    runner.rows("ferrini-global", protocol.jobs(winner, table_1_row("raw_grid")))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["ferrini", "appendix"])
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--backbone", action="append", choices=hsu.BACKBONES, help="not for ferrini")
    parser.add_argument("--runs", type=int, default=hsu.SPLITS, help="not for ferrini")
    parser.add_argument("--jobs", type=int, default=joblib.cpu_count())
    parser.add_argument("--out", type=Path, default=ROOT / "results")
    options = parser.parse_args(arguments)
    failures: list[str] = []
    with closing(Workers(options.jobs)) as workers:
        for dataset in options.datasets:
            runner = SweepRunner(gu.load_graph(dataset), "cpu", workers, Ledger(options.out, PAPER.name), failures)
            if options.study == "ferrini":
                ferrini_more(runner)
                continue
            for backbone in options.backbone or hsu.BACKBONES:
                appendix(runner, backbone, options.runs)
    if failures:
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    main()
