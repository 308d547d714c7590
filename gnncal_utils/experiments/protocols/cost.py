"""How long a run will take. A few epochs are timed on the graph itself, and multiplied by the usual number."""

import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from ...calibrators.registry import make_calibrator
from ...core.split import Split
from ...datasets.splits import kfold_split, public_split
from ...training.config import TrainConfig
from ...training.trainer import train
from .ferrini import effective
from .profiles import Profile

# As counted on Cora. Early stopping makes other graphs differ, so an estimate is rough.
USUAL_EPOCHS = 700
FERRINI_TRAININGS = 9  # for a seed of Table 1: six models, of which SCAR is slow
FERRINI_FITS = 8  # Table 1's calibrators for a seed, as a multiple of one fit of GATS
ALL_FITS = 12  # every calibrator on one run of Hsu's protocol
NOTEBOOK_FITS = 18  # what notebooks 5 and 6 fit on one run
OTHER_TRAININGS = 4  # the notebooks' statistical tests and example models, as a multiple of one training
NOTEBOOK_START = 10  # seconds for the imports and figures of one notebook
LONG = 60  # seconds; a shorter run gets no estimate


def _epoch_seconds(run: Callable[[int], object]) -> float:
    """The time of one more epoch. `run` takes a number of epochs."""

    def timed(epochs: int) -> float:
        start = time.perf_counter()
        with warnings.catch_warnings(action="ignore"):  # a few epochs make a poor fit
            run(epochs)
        return time.perf_counter() - start

    set_up = timed(1)
    if set_up > 1:  # so slow that a second try would cost more than it tells
        more = 3
    else:
        set_up = min(set_up, timed(1))
        more = 30
    whole = timed(1 + more)
    return max(whole - set_up, whole / 10) / more


class Costs:
    """The seconds that trainings, fits and whole protocols take on this graph and machine."""

    def __init__(self, graph: Any, profile: Profile, device: str) -> None:
        self.graph = graph
        self.profile = profile
        self.device = device
        self.epochs = min(USUAL_EPOCHS, profile.epochs or USUAL_EPOCHS)

    def _training(self, split: Split, config: TrainConfig) -> float:
        def run(epochs: int) -> object:
            return train(self.graph, split, replace(config, max_epochs=epochs), device=self.device)

        return self.epochs * _epoch_seconds(run)

    @cached_property
    def cell(self) -> float:
        """A middling cell of Ferrini's grid."""
        with warnings.catch_warnings(action="ignore"):  # the runs themselves say if a part of the split is drawn
            split = public_split(self.graph)
        return self._training(split, TrainConfig(hidden=16, layers=3))

    @cached_property
    def fit(self) -> float:
        """One fit of GATS."""
        pred = train(self.graph, kfold_split(self.graph), TrainConfig(layers=1, max_epochs=20), device=self.device)

        def run(epochs: int) -> object:
            return make_calibrator("gats", recipe="hsu", max_epochs=epochs, device=self.device).fit(pred)

        return self.epochs * _epoch_seconds(run)

    def backbone(self, name: str) -> float:
        return self._training(kfold_split(self.graph), TrainConfig(name))

    def ferrini(self, seeds: int) -> float:
        cells = len({effective(config, self.profile) for config in self.profile.grid})
        cells += 2 * len(self.profile.decays) - 1
        trainings = cells * min(seeds, self.profile.grid_seeds) + FERRINI_TRAININGS * seeds
        return trainings * self.cell + FERRINI_FITS * seeds * self.fit

    def hsu(self, runs: int, backbones: Sequence[str]) -> float:
        """So many runs of each backbone, with every calibrator."""
        return runs * sum(self.backbone(name) + ALL_FITS * self.fit for name in backbones)

    def notebooks(self, count: int) -> float:
        runs = min(self.profile.hsu_runs, 15)
        seconds = NOTEBOOK_START * count + self.ferrini(self.profile.seeds) + OTHER_TRAININGS * runs * self.cell
        # The GCN is trained again under three other recipes, and with four shares of the labels.
        trainings = dict.fromkeys(self.profile.backbones, self.profile.hsu_runs)
        trainings["gcn"] += 3 * runs + 4 * min(runs, 2)
        seconds += sum(count * self.backbone(name) for name, count in trainings.items())
        return seconds + NOTEBOOK_FITS * self.profile.hsu_runs * len(trainings) * self.fit

    def in_words(self, seconds: float) -> str | None:
        """A sentence that gives the time within a factor of two, or None if it is short."""
        if seconds < LONG:
            return None
        units = ((3 * 86_400, 86_400, "days"), (2 * 3600, 3600, "hours"), (0, 60, "minutes"))
        size, unit = next((size, unit) for least, size, unit in units if seconds >= least)
        low, high = (max(1, round(seconds * factor / size)) for factor in (0.5, 2))
        return f"{self.graph.name}: expect roughly {low} to {high} {unit} on this machine, or less if runs are stored."
