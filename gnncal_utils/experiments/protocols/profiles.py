"""How much of a protocol to run."""

from dataclasses import dataclass, fields, replace
from typing import Any

from ...calibrators.registry import CALIBRATORS
from ...core.errors import check_choice
from ...training.config import TrainConfig

MANY_EDGES = 100_000  # counted in both directions; Pubmed has 88,648


@dataclass(frozen=True)
class Profile:
    name: str
    grid_seeds: int  # for each cell of Ferrini's search
    seeds: int  # for Ferrini's tables
    hsu_runs: int
    queries: int = 3000  # the most nodes at which local metrics are computed
    epochs: int | None = None  # the most that a model or a calibrator is trained for
    grid: str = "whole"  # a key of `ferrini.STAGES`
    backbones: tuple[str, ...] = ("gcn", "gat")  # those that the notebooks train

    def config(self, config: TrainConfig) -> TrainConfig:
        return replace(config, max_epochs=min(self.epochs, config.max_epochs)) if self.epochs else config

    def options(self, calibrator: str) -> dict[str, Any]:
        iterates = any(option.name == "max_epochs" for option in fields(CALIBRATORS[calibrator]))
        return {"max_epochs": self.epochs} if self.epochs and iterates else {}


PROFILES = {
    "smoke": Profile("smoke", 1, 1, 1, queries=300, epochs=8, grid="smoke"),
    "quick": Profile("quick", 1, 3, 3),
    "paper": Profile("paper", 3, 10, 75),
}
# What `quick` means in the notebooks on a large graph. There one GAT costs as much as all the rest.
REDUCED = Profile("quick", 1, 1, 1, queries=1000, epochs=300, grid="small", backbones=("gcn",))
REDUCTION = (
    f"The graph has over {MANY_EDGES:,} edges, so the quick profile is reduced: one run unless you give seeds, a "
    f"smaller grid, no GAT of Hsu's, and at most {REDUCED.epochs} epochs. Some models stop before their best, which "
    "can change their calibration. The paper profile and sweeps are never reduced."
)


def get_profile(name: str, edges: int = 0) -> Profile:
    """The profile of that name, for the notebooks on a graph with so many edges."""
    check_choice("profile", name, PROFILES)
    return REDUCED if name == "quick" and edges > MANY_EDGES else PROFILES[name]
