"""The protocol of Ferrini et al.: tune a GCN on the public split, then Tables 1 to 3."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import pandas as pd

from ...core.errors import InputError, check_choice
from ...datasets.splits import public_split
from ...training.config import TrainConfig
from .measures import EMBEDDINGS, FERRINI_BINS, KERNELS, grid_scores, local_scores, scores
from .profiles import Profile
from .runner import Job, Measure, Runner
from .settings import HSU_CALIBRATORS, au_ls_config, scar_config, tuned_options

SETTINGS = ["hidden", "layers", "dropout", "normalize", "weight_decay"]
GRID = [TrainConfig(hidden=h, layers=n, dropout=d) for h, n, d in product((16, 32, 64), (1, 2, 3, 4), (0.1, 0.3, 0.5))]
SECOND_STAGE = list(product((True, False), (1e-4, 5e-4, 2e-3, 1e-2)))
# For each size of the search, the grid's cells and the second stage's pairs of `normalize` and `weight_decay`.
STAGES = {
    "whole": (GRID, SECOND_STAGE),
    "small": (
        [TrainConfig(), TrainConfig(dropout=0.1), *(TrainConfig(hidden=16, layers=n) for n in (1, 2, 3))],
        list(product((True, False), (1e-4, 5e-4))),
    ),
    "smoke": ([TrainConfig(hidden=16, layers=3), TrainConfig()], [(True, 5e-4), (False, 5e-4)]),
}
# CaGCN as in its own paper, and GATS as in its own.
RECIPES: dict[str, dict[str, object]] = {
    "cagcn": {"recipe": "hsu", "margin": 0.5, "stop": "val"},
    "gats": {"recipe": "hsu"},
}
MORE_CALIBRATORS = ("support_ts", "support_stack")  # stored sweeps hold their rows in Table 1
# The paper prints exp(-d²/γ) on the last message-passing layer. Its tables fit this reading better.
INFERRED: dict[str, Any] = {"embedding": "logits", "kernel": "d2/2gamma2"}


@dataclass(frozen=True)
class Tuning:
    """Each stage's cells as means over seeds, and each stage's choice by validation NLL."""

    grid: pd.DataFrame
    second: pd.DataFrame
    grid_choice: TrainConfig
    choice: TrainConfig


def effective(config: TrainConfig, profile: Profile) -> TrainConfig:
    """One layer has no width and no dropout, so its nine cells share a run."""
    return profile.config(replace(config, hidden=64, dropout=0.5) if config.layers == 1 else config)


def search(
    runner: Runner, profile: Profile, stage: int, configs: Sequence[TrainConfig], seeds: Sequence[int], table: str
) -> tuple[pd.DataFrame, TrainConfig]:
    """Each configuration's means over the seeds, and the one with the lowest validation NLL."""
    split = public_split(runner.graph)
    jobs = []
    for config, seed in product(configs, seeds):
        measure = Measure(grid_scores, {"stage": stage, **{name: getattr(config, name) for name in SETTINGS}})
        jobs.append(Job(split, effective(config, profile), seed, [measure]))
    rows = runner.rows(table, jobs)
    if rows.empty:
        raise InputError("no cell of the grid could be trained")
    cells = rows.drop(columns=["stage", "seed"]).groupby(SETTINGS, as_index=False).mean(numeric_only=True)
    best = cells.loc[[cells["val_nll"].idxmin()], SETTINGS].to_dict("records")[0]
    return cells, TrainConfig(**best)


def tune(runner: Runner, profile: Profile, seeds: Sequence[int]) -> Tuning:
    """The paper's grid, then feature scaling and weight decay at its winner."""
    seeds = seeds[: profile.grid_seeds]
    configs, pairs = STAGES[profile.grid]
    grid, winner = search(runner, profile, 1, configs, seeds, "ferrini-grid")
    variants = [replace(winner, normalize=normalize, weight_decay=decay) for normalize, decay in pairs]
    second, choice = search(runner, profile, 2, variants, seeds, "ferrini-grid")
    return Tuning(grid, second, effective(winner, profile), effective(choice, profile))


def global_rows(
    runner: Runner, profile: Profile, seeds: Sequence[int], tuning: Tuning, more: Sequence[str] = MORE_CALIBRATORS
) -> pd.DataFrame:
    """Table 1. Hsu's calibrators and `more` work on the standard GCN, which is the method `uncalibrated`."""
    calibrators = list(dict.fromkeys([*HSU_CALIBRATORS, *more]))
    models = {
        "uncalibrated": TrainConfig(),
        "raw": TrainConfig(normalize=False),
        "grid": tuning.grid_choice,
        "tuned": tuning.choice,
        "au_ls": au_ls_config(runner.name),
        "scar": scar_config(runner.name),
    }

    def measure(method: str) -> Measure:
        recipe = "published" if method in ("tuned", "au_ls", "scar", *RECIPES) else "default"
        labels = {"method": method, "recipe": recipe}
        if method in models:
            return Measure(partial(scores, bins=FERRINI_BINS), labels)
        options = tuned_options(method, runner.name) | RECIPES.get(method, {}) | profile.options(method)
        return Measure(partial(scores, bins=FERRINI_BINS, calibrator=method, options=options), labels)

    split = public_split(runner.graph)
    jobs = []
    for (model, config), seed in product(models.items(), seeds):
        methods = [model, *calibrators] if model == "uncalibrated" else [model]
        jobs.append(Job(split, profile.config(config), seed, list(map(measure, methods))))
    return runner.rows("ferrini-global", jobs)


def local_rows(
    runner: Runner,
    profile: Profile,
    seeds: Sequence[int],
    tuning: Tuning,
    embedding: str = "hidden",
    kernel: str = "d2/gamma",
) -> pd.DataFrame:
    """Tables 2 and 3, for the tuned GCN and for two layers on raw features."""
    check_choice("embedding", embedding, EMBEDDINGS)
    check_choice("kernel", kernel, KERNELS)
    models = [("tuned", "published", tuning.choice), ("raw", "default", profile.config(TrainConfig(normalize=False)))]
    split = public_split(runner.graph)
    function = partial(local_scores, queries=profile.queries, embedding=embedding, kernel=kernel)
    jobs = [
        Job(split, config, seed, [Measure(function, {"method": method, "recipe": recipe})])
        for (method, recipe, config), seed in product(models, seeds)
    ]
    return runner.rows("ferrini-local", jobs)


def inferred_rows(runner: Runner, profile: Profile, seeds: Sequence[int], tuning: Tuning) -> pd.DataFrame:
    """Tables 2 and 3 again, for the same tuned GCN, with the `INFERRED` embedding and kernel."""
    function = partial(local_scores, queries=profile.queries, **INFERRED)
    measures = [Measure(function, {"method": "tuned", "recipe": "inferred"})]
    split = public_split(runner.graph)
    return runner.rows("inferred-local", [Job(split, tuning.choice, seed, measures) for seed in seeds])
