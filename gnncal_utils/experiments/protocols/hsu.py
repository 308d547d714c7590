"""The protocol of Hsu et al.: 5 splits × 3 folds × 5 initialisations, and every calibrator on each run."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from ...calibrators.registry import CALIBRATORS
from ...datasets.splits import kfold_split
from .measures import factor_scores, scores
from .runner import Job, Measure, Runner
from .settings import HSU_CALIBRATORS, hsu_config

BACKBONES = ("gcn", "gat")  # the paper's
SPLITS = 5
FOLDS = 3
LARGE = 5000  # from this many nodes, GETS and the local metrics run once a split
INFERRED_OUTPUT_HEADS = 8  # the authors' code has one; their published numbers fit eight


def hsu_job(runner: Runner, backbone: str, seed: int, measures: Sequence[Measure] = (), **changes: Any) -> Job:
    """Run number `seed`, with `changes` to the authors' `TrainConfig`.

    Runs 0 to 4 cover the splits, 0 to 14 their folds too, and 0 to 74 the whole protocol.
    """
    split = kfold_split(runner.graph, seed % SPLITS, seed // SPLITS % FOLDS)
    config = runner.profile.config(hsu_config(runner.name, backbone))
    return Job(split, replace(config, **changes), seed, measures)


def _measure(runner: Runner, backbone: str, name: str, recipe: str, queries: int) -> Measure:
    """The scores after one calibrator, which is fitted as in the paper unless `recipe` is `default`."""
    function = partial(scores, queries=queries)
    if name != "uncalibrated":
        options = runner.profile.options(name, runner.name, backbone)
        if recipe != "default":
            options["recipe"] = "hsu"
        function = partial(function, calibrator=name, options=options)
    return Measure(function, {"method": name, "recipe": recipe})


def calibrator_rows(
    runner: Runner, backbone: str, seeds: Sequence[int], calibrators: Collection[str], *, local: bool = True
) -> pd.DataFrame:
    """The paper's nine calibrators by its recipe on every run. Converged TS and the newer ones join on the first 15."""
    newer = [name for name in CALIBRATORS if name not in HSU_CALIBRATORS]  # a user's own too
    jobs = []
    for number, seed in enumerate(seeds):
        thorough = number < SPLITS or len(runner.graph.y) < LARGE
        methods = [(name, "published") for name in ("uncalibrated", *HSU_CALIBRATORS)]
        if number < SPLITS * FOLDS:
            methods += [(name, "default") for name in ("ts", *newer) if thorough or name != "gets"]
        queries = runner.profile.queries if local and thorough else 0
        measures = [
            _measure(runner, backbone, name, recipe, queries)
            for name, recipe in methods
            if name == "uncalibrated" or name in calibrators
        ]
        jobs.append(hsu_job(runner, backbone, seed, measures))
    return runner.rows(f"hsu-{backbone}", jobs)


def inferred_rows(runner: Runner, seeds: Sequence[int], calibrators: Collection[str]) -> pd.DataFrame:
    """The paper's GAT cells again, with a last layer of eight averaged heads. All else is as published."""
    names = ["uncalibrated", *(name for name in HSU_CALIBRATORS if name in calibrators)]
    measures = [_measure(runner, "gat", name, "inferred", queries=0) for name in names]
    jobs = [hsu_job(runner, "gat", seed, measures, output_heads=INFERRED_OUTPUT_HEADS) for seed in seeds]
    return runner.rows("inferred-gat", jobs)


def factor_rows(runner: Runner, backbone: str, seeds: Sequence[int]) -> pd.DataFrame:
    """`factor_test` on the uncalibrated model, once a split."""
    measures = [Measure(factor_scores, {"method": "uncalibrated"})]
    jobs = [hsu_job(runner, backbone, seed, measures) for seed in seeds[:SPLITS]]
    return runner.rows(f"factors-{backbone}", jobs)
