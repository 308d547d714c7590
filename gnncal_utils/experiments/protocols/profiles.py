"""How much of a protocol to run."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import product
from typing import Any

from ...calibrators.registry import CALIBRATORS
from ...core.errors import check_choice
from ...training.config import TrainConfig
from .settings import tuned_options

MANY_EDGES = 100_000  # counted in both directions; Pubmed has 88,648
# Ferrini's grid of widths, depths and dropout rates, and a few of its cells
GRID = [TrainConfig(hidden=h, layers=n, dropout=d) for h, n, d in product((16, 32, 64), (1, 2, 3, 4), (0.1, 0.3, 0.5))]
SMALL_GRID = [TrainConfig(), TrainConfig(dropout=0.1), *(TrainConfig(hidden=16, layers=n) for n in (1, 2, 3))]
SMOKE_GRID = [TrainConfig(hidden=16, layers=3), TrainConfig()]


@dataclass(frozen=True)
class Profile:
    name: str
    grid_seeds: int  # for each cell of Ferrini's search
    seeds: int  # for Ferrini's tables
    hsu_runs: int
    queries: int = 3000  # the most nodes at which local metrics are computed
    epochs: int | None = None  # the most that a model or a calibrator is trained for
    grid: Sequence[TrainConfig] = tuple(GRID)
    decays: Sequence[float] = (1e-4, 5e-4, 2e-3, 1e-2)  # the weight decays that are tried at the grid's winner
    backbones: tuple[str, ...] = ("gcn", "gat")  # those that the notebooks train

    def config(self, config: TrainConfig) -> TrainConfig:
        return replace(config, max_epochs=min(self.epochs, config.max_epochs)) if self.epochs else config

    def options(self, calibrator: str, dataset: str, backbone: str = "gcn") -> dict[str, Any]:
        """The options that the calibrator's authors chose, and the profile's limit on its epochs."""
        iterates = any(option.name == "max_epochs" for option in fields(CALIBRATORS[calibrator]))
        limit = {"max_epochs": self.epochs} if self.epochs and iterates else {}
        return tuned_options(calibrator, dataset, backbone) | limit


PROFILES = {
    "smoke": Profile("smoke", 1, 1, 1, queries=300, epochs=8, grid=SMOKE_GRID, decays=[5e-4]),
    "quick": Profile("quick", 1, 3, 3),
    "paper": Profile("paper", 3, 10, 75),
}
# What `quick` means in the notebooks on a large graph. There one GAT costs as much as all the rest.
REDUCED = Profile("quick", 1, 1, 1, queries=1000, epochs=300, grid=SMALL_GRID, decays=[1e-4, 5e-4], backbones=("gcn",))
REDUCTION = (
    f"The graph has over {MANY_EDGES:,} edges, so the quick profile is reduced: one run unless you give seeds, a "
    f"smaller grid, no GAT of Hsu's, and at most {REDUCED.epochs} epochs. Some models stop before their best, which "
    "can change their calibration. The paper profile and sweeps are never reduced."
)


def get_profile(name: str, edges: int = 0) -> Profile:
    """The profile of that name, for the notebooks on a graph with so many edges."""
    check_choice("profile", name, PROFILES)
    return REDUCED if name == "quick" and edges > MANY_EDGES else PROFILES[name]
