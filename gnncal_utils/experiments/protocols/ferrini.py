"""The protocol of Ferrini et al.: tune a GCN on the public split, then Tables 1 to 3."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import pandas as pd

from ...core.errors import InputError
from ...datasets.splits import public_split
from ...training.config import TrainConfig
from .measures import FERRINI_BINS, grid_scores, local_scores, scores
from .profiles import Profile
from .runner import Job, Measure, Runner
from .settings import HSU_CALIBRATORS, au_ls_config, scar_config

SETTINGS = ["hidden", "layers", "dropout", "normalize", "weight_decay"]
# CaGCN as in its own paper, and GATS as in its own.
RECIPES: dict[str, dict[str, object]] = {
    "cagcn": {"recipe": "hsu", "margin": 0.5, "stop": "val"},
    "gats": {"recipe": "hsu"},
}
MORE_CALIBRATORS = ("support_ts", "support_stack")  # stored sweeps hold their rows in Table 1
RAW = TrainConfig(normalize=False)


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


def table_1_row(method: str, **calibration: Any) -> Measure:
    """`calibration` is the `calibrator` and its `options`, if the method is no model of its own."""
    recipe = "published" if method in ("tuned", "au_ls", "scar", *RECIPES) else "default"
    return Measure(partial(scores, bins=FERRINI_BINS, **calibration), {"method": method, "recipe": recipe})


class Ferrini:
    """The protocol on the runner's graph, with one run of each model for each of the `seeds`."""

    def __init__(self, runner: Runner, seeds: Sequence[int]) -> None:
        self.runner = runner
        self.profile = runner.profile
        self.seeds = seeds
        self.split = public_split(runner.graph)

    def jobs(self, config: TrainConfig, *measures: Measure) -> list[Job]:
        return [Job(self.split, effective(config, self.profile), seed, measures) for seed in self.seeds]

    def search(self, stage: int, configs: Sequence[TrainConfig], table: str) -> tuple[pd.DataFrame, TrainConfig]:
        """Each configuration's means over the first seeds, and the one with the lowest validation NLL."""
        jobs = []
        for config in configs:
            labels = {"stage": stage} | {name: getattr(config, name) for name in SETTINGS}
            jobs += self.jobs(config, Measure(grid_scores, labels))[: self.profile.grid_seeds]
        rows = self.runner.rows(table, jobs)
        if rows.empty:
            raise InputError("no cell of the grid could be trained")
        cells = rows.drop(columns=["stage", "seed"]).groupby(SETTINGS, as_index=False).mean(numeric_only=True)
        best = cells.loc[[cells["val_nll"].idxmin()], SETTINGS].to_dict("records")[0]
        return cells, TrainConfig(**best)

    def tune(self) -> Tuning:
        """The paper's grid, then feature scaling and weight decay at its winner."""
        grid, winner = self.search(1, self.profile.grid, "ferrini-grid")
        pairs = product((True, False), self.profile.decays)
        variants = [replace(winner, normalize=normalize, weight_decay=decay) for normalize, decay in pairs]
        second, choice = self.search(2, variants, "ferrini-grid")
        return Tuning(grid, second, effective(winner, self.profile), effective(choice, self.profile))

    def _calibrated(self, name: str) -> Measure:
        options = self.profile.options(name, self.runner.name) | RECIPES.get(name, {})
        return table_1_row(name, calibrator=name, options=options)

    def global_rows(self, tuning: Tuning, more: Sequence[str] = MORE_CALIBRATORS) -> pd.DataFrame:
        """Table 1. Hsu's calibrators and `more` work on the standard GCN, which is the method `uncalibrated`."""
        calibrators = dict.fromkeys([*HSU_CALIBRATORS, *more])
        models = {
            "raw": RAW,
            "grid": tuning.grid_choice,
            "tuned": tuning.choice,
            "au_ls": au_ls_config(self.runner.name),
            "scar": scar_config(self.runner.name),
        }
        jobs = self.jobs(TrainConfig(), table_1_row("uncalibrated"), *map(self._calibrated, calibrators))
        for name, config in models.items():
            jobs += self.jobs(config, table_1_row(name))
        return self.runner.rows("ferrini-global", jobs)

    def _local(self, method: str, recipe: str, embedding: str, kernel: str) -> Measure:
        function = partial(local_scores, queries=self.profile.queries, embedding=embedding, kernel=kernel)
        return Measure(function, {"method": method, "recipe": recipe})

    def local_rows(self, tuning: Tuning, embedding: str = "hidden", kernel: str = "d2/gamma") -> pd.DataFrame:
        """Tables 2 and 3, for the tuned GCN and for two layers on raw features."""
        tuned = self.jobs(tuning.choice, self._local("tuned", "published", embedding, kernel))
        raw = self.jobs(RAW, self._local("raw", "default", embedding, kernel))
        return self.runner.rows("ferrini-local", tuned + raw)

    def inferred_rows(self, tuning: Tuning) -> pd.DataFrame:
        """Tables 2 and 3 for the tuned GCN, with an embedding and a kernel that fit the paper's numbers better."""
        measure = self._local("tuned", "inferred", "logits", "d2/2gamma2")
        return self.runner.rows("inferred-local", self.jobs(tuning.choice, measure))
