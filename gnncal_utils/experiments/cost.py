"""How long a run will take. A few epochs are timed on the graph itself, and multiplied by the usual number."""

import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from ..calibrators.registry import make_calibrator
from ..core.split import Split
from ..datasets.splits import kfold_split, public_split
from ..training.config import TrainConfig
from ..training.trainer import train
from .ferrini import STAGES, effective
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


class _Costs:
    """Seconds for one usual training or fit on this graph and machine."""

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
        return self._training(public_split(self.graph), TrainConfig(hidden=16, layers=3))

    @cached_property
    def fit(self) -> float:
        pred = train(self.graph, kfold_split(self.graph), TrainConfig(layers=1, max_epochs=20), device=self.device)

        def run(epochs: int) -> object:
            return make_calibrator("gats", recipe="hsu", max_epochs=epochs, device=self.device).fit(pred)

        return self.epochs * _epoch_seconds(run)

    def backbone(self, name: str) -> float:
        return self._training(kfold_split(self.graph), TrainConfig(name))

    def ferrini(self, seeds: int) -> float:
        grid, second = STAGES[self.profile.grid]
        cells = len({effective(config, self.profile) for config in grid}) + len(second) - 1
        trainings = cells * min(seeds, self.profile.grid_seeds) + FERRINI_TRAININGS * seeds
        return trainings * self.cell + FERRINI_FITS * seeds * self.fit

    def notebooks(self) -> float:
        runs = min(self.profile.hsu_runs, 15)
        seconds = self.ferrini(self.profile.seeds) + OTHER_TRAININGS * runs * self.cell
        # The GCN is trained again under three other recipes, and with four shares of the labels.
        trainings = dict.fromkeys(self.profile.backbones, self.profile.hsu_runs)
        trainings["gcn"] += 3 * runs + 4 * min(runs, 2)
        seconds += sum(count * self.backbone(name) for name, count in trainings.items())
        return seconds + NOTEBOOK_FITS * self.profile.hsu_runs * len(trainings) * self.fit


def _sentence(graph: Any, seconds: float) -> str | None:
    if seconds < LONG:
        return None
    units = ((3 * 86_400, 86_400, "days"), (2 * 3600, 3600, "hours"), (0, 60, "minutes"))
    size, unit = next((size, unit) for least, size, unit in units if seconds >= least)
    low, high = (max(1, round(seconds * factor / size)) for factor in (0.5, 2))
    return f"{graph.name}: expect roughly {low} to {high} {unit} on this machine, or less if runs are stored."


def notebooks_estimate(graph: Any, profile: Profile, device: str, notebooks: int, lanes: int) -> str | None:
    """A sentence on how long `gnncal run` will take on this graph, or None if that is under a minute."""
    with warnings.catch_warnings(action="ignore"):  # a few epochs make a poor fit
        seconds = NOTEBOOK_START * notebooks + _Costs(graph, profile, device).notebooks()
    return _sentence(graph, seconds / lanes)


def sweep_estimate(
    graph: Any, profile: Profile, device: str, protocol: str, runs: int, backbones: Sequence[str] = (), workers: int = 1
) -> str | None:
    """The same for a sweep of so many `runs` with every calibrator. `backbones` are those of Hsu's protocol."""
    costs = _Costs(graph, profile, device)
    with warnings.catch_warnings(action="ignore"):
        if protocol == "ferrini":
            seconds = costs.ferrini(runs)
        else:
            seconds = runs * sum(costs.backbone(name) + ALL_FITS * costs.fit for name in backbones)
    return _sentence(graph, seconds / workers)
