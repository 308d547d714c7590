"""How much of a protocol to run."""

from dataclasses import dataclass, fields, replace
from typing import Any

from ..calibrators.registry import CALIBRATORS
from ..errors import check_choice
from ..training.config import TrainConfig


@dataclass(frozen=True)
class Profile:
    name: str
    grid_seeds: int
    seeds: int  # for Ferrini's tables
    hsu_runs: int
    queries: int = 3000  # the most nodes at which local metrics are computed
    epochs: int | None = None  # a cap, which makes the numbers meaningless

    def config(self, config: TrainConfig) -> TrainConfig:
        return replace(config, max_epochs=self.epochs) if self.epochs else config

    def options(self, calibrator: str) -> dict[str, Any]:
        iterates = any(option.name == "max_epochs" for option in fields(CALIBRATORS[calibrator]))
        return {"max_epochs": self.epochs} if self.epochs and iterates else {}


PROFILES = {
    "smoke": Profile("smoke", 1, 1, 1, queries=300, epochs=8),
    "quick": Profile("quick", 1, 3, 3),
    "paper": Profile("paper", 3, 10, 75),
}


def get_profile(name: str) -> Profile:
    check_choice("profile", name, PROFILES)
    return PROFILES[name]
