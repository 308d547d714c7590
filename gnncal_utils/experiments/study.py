"""What every notebook starts with: its checked parameters, its graph, and the protocols on that graph."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from .. import storage
from ..calibrators.registry import CALIBRATORS, make_calibrator
from ..data.graphs import dataset_name, load_graph
from ..data.splits import public_split
from ..data.text_table import escape
from ..errors import check_choice
from ..predictions import Predictions
from ..sparse import pick_device
from ..training.config import TrainConfig
from . import ferrini, hsu, parameters
from .profiles import get_profile
from .runner import Job, Runner
from .settings import HSU_CALIBRATORS, tuned_options

EXTRAS = {
    "predictions": parameters.as_path,
    "edges": parameters.as_path,
    "normalize": parameters.as_flag,
    "weight_decay": parameters.as_number,
}


class Study:
    """One graph at one profile. Trainings go through the run store, so notebooks share them and each runs alone.

    `seeds` replaces the profile's, for both papers' protocols. `extras` are a notebook's own
    parameters, which come back converted in the dict `extras`.
    """

    def __init__(
        self,
        dataset: str = "cora",
        profile: str = "quick",
        seeds: Sequence[int] | str | None = None,
        device: str = "auto",
        output_dir: storage.PathLike | None = None,
        **extras: object,
    ) -> None:
        parameters.refuse_unknown(["dataset", "profile", "seeds", "device", "output_dir", *extras])
        for name in extras:
            check_choice("a parameter's name", name, EXTRAS)
        self.extras: dict[str, Any] = {name: EXTRAS[name](name, value) for name, value in extras.items()}
        self._profile, self._dataset, given = get_profile(profile), str(dataset), parameters.as_seeds(seeds)
        self.profile, self.device, self.name = profile, str(pick_device(device)), dataset_name(self._dataset)
        self.seeds = given or list(range(self._profile.seeds))
        self._hsu_seeds = given or list(range(self._profile.hsu_runs))
        self.output_dir = Path("output", self.name) if output_dir is None else Path(str(output_dir))
        remarks = ["a generated graph"] * (self.name == "synthetic") + ["smoke profile: not a result"] * (
            profile == "smoke"
        )
        self.label = f"{self.name} ({'; '.join(remarks)})" if remarks else self.name

    def __repr__(self) -> str:
        return f"{self.label}: profile {self.profile}, seeds {self.seeds}"

    @cached_property
    def graph(self) -> Any:
        return load_graph(self._dataset)

    @cached_property
    def _runner(self) -> Runner:
        return Runner(self.graph, self.device)

    @cached_property
    def tuning(self) -> ferrini.Tuning:
        """Ferrini's search: the tables `grid` and `second`, and the configurations `grid_choice` and `choice`."""
        return ferrini.tune(self._runner, self._profile, self.seeds)

    def public_run(self, config: TrainConfig) -> Predictions:
        """`config` trained on the public split, with the first seed."""
        return self._runner.predictions([Job(public_split(self.graph), self._profile.config(config), self.seeds[0])])[0]

    def global_table(self) -> pd.DataFrame:
        """Ferrini's Table 1: a row of fractions for each method and seed."""
        return ferrini.global_rows(self._runner, self._profile, self.seeds, self.tuning)

    def local_table(self) -> pd.DataFrame:
        """Ferrini's Tables 2 and 3: a row for each model, seed, γ and bin count. Rows without `gamma` are at ESS 30."""
        return ferrini.local_rows(self._runner, self._profile, self.seeds, self.tuning)

    def hsu_runs(self, backbone: str = "gcn", *, most: int = 15, **changes: Any) -> list[Predictions]:
        """The first runs of Hsu's protocol, with `changes` to its `TrainConfig`."""
        jobs = [hsu.hsu_job(self._runner, self._profile, backbone, seed) for seed in self._hsu_seeds[:most]]
        return self._runner.predictions([replace(job, config=replace(job.config, **changes)) for job in jobs])

    def hsu_table(
        self, backbone: str = "gcn", calibrators: Collection[str] = tuple(CALIBRATORS), *, local: bool = True
    ) -> pd.DataFrame:
        """A row of fractions for each run, `method` and `recipe` of Hsu's protocol, with the local bias if `local`."""
        profile = self._profile if local else replace(self._profile, queries=0)
        return hsu.calibrator_rows(self._runner, profile, backbone, self._hsu_seeds, calibrators)

    def calibrator(self, name: str, backbone: str = "gcn", **changes: Any) -> Any:
        """An unfitted calibrator with its authors' recipe and settings for this graph."""
        options = tuned_options(name, self.name, backbone) | ({"recipe": "hsu"} if name in HSU_CALIBRATORS else {})
        return make_calibrator(name, device=self.device, **options | self._profile.options(name) | changes)

    def save_figure(self, figure: Figure, name: str, title: str) -> None:
        """Title the figure, naming the graph, and write it to `figures/NAME.png`."""
        figure.suptitle(f"{title}: {self.label}", parse_math=False)
        with storage.atomic(self.output_dir / "figures" / f"{name}.png") as file:
            figure.savefig(file, format="png")

    def save_table(self, table: pd.DataFrame, name: str) -> pd.DataFrame:
        """Write the table to `tables/NAME.csv`, and return it for display. Both name the graph."""
        flat = table.set_axis([" ".join(map(str, c)) if isinstance(c, tuple) else c for c in table], axis=1)
        flat = flat.reset_index(drop=isinstance(table.index, pd.RangeIndex)).assign(dataset=escape(self.label))
        storage.write_text(self.output_dir / "tables" / f"{name}.csv", flat.to_csv(index=False))
        return table.rename_axis(columns=[self.label, *table.columns.names[1:]])
