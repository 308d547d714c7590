"""`gnncal run`: all notebooks for each data set, with what to expect before, and the main table after."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ...core import storage
from ...core.errors import InputError
from ...core.numerics import pick_device
from ...datasets.graphs import dataset_name, load_graph
from ...datasets.splits import kfold_split, split_remark
from ..protocols.cost import Costs
from ..protocols.profiles import MANY_EDGES, REDUCED, REDUCTION, Profile, get_profile
from .execution import execute_all, notebook_files, to_run_aside

CORA_TIMEOUT = 20


class NotebookRun:
    """All notebooks on one data set. The graph is checked here and not kept, since each notebook loads its own."""

    def __init__(self, dataset: str, graph: Any, profile: str, device: str) -> None:
        with storage.naming(dataset):
            kfold_split(graph)  # it refuses a graph with too few labels
        self.name = graph.name
        self.parameters = {"dataset": dataset, "profile": profile, "device": device}
        self.split_remark = split_remark(graph)
        self.notebooks = notebook_files()
        self.aside = to_run_aside(self.notebooks, graph.num_edges)
        self.announcement = list(self._what_to_expect(graph, get_profile(profile, graph.num_edges), device))

    def _what_to_expect(self, graph: Any, profile: Profile, device: str) -> Iterator[str]:
        for note in graph.get("notes", []):
            yield f"{graph.name}: {note}"
        if profile is REDUCED:
            yield f"{graph.name}: {REDUCTION}"
        if profile.name != "smoke" or graph.num_edges > MANY_EDGES:
            costs = Costs(graph, profile, device)
            if estimate := costs.in_words(costs.notebooks(len(self.notebooks)) / (2 if self.aside else 1)):
                yield estimate
        if self.aside:
            yield f"{', '.join(path.stem for path in self.aside)} run beside the others, without a progress bar."

    def execute(self, out: Path) -> Iterator[str]:
        """Run them into `out/NAME`, and give Table 1 and the places of the results."""
        folder = out / self.name
        execute_all(self.notebooks, self.aside, folder, self.parameters | {"output_dir": str(folder)})
        headline = pd.read_csv(folder / "tables" / "table1.csv", dtype=str, keep_default_na=False)
        yield f"\n{headline.pop('dataset')[0]}: test nodes of Ferrini's protocol, in percent (NLL × 100; 20 bins)"
        yield headline.to_string(index=False)
        if self.split_remark:
            yield self.split_remark
        yield f"\nNotebooks: {folder}\nFigures:   {folder / 'figures'}\nTables:    {folder / 'tables'}"


def run_notebooks(datasets: Sequence[str], profile: str, out: Path, device: str) -> Iterator[str]:
    """Run them, and give the text to show along the way. Only the unnamed default may fall back to `synthetic`."""
    get_profile(profile)
    pick_device(device)
    if len({dataset_name(dataset) for dataset in datasets}) < len(datasets):
        raise InputError("two data sets have the same name, so they would share an output folder")
    # A bad graph is an error now, and not after the first data set's run.
    runs = [NotebookRun(dataset, load_graph(dataset), profile, device) for dataset in datasets]
    if not datasets:
        try:
            default = load_graph("cora", timeout=CORA_TIMEOUT)
        except InputError as error:
            yield f"Cora is not available. {error}."
            yield "Running on `synthetic`, a generated graph: its numbers are not Cora's."
            default = load_graph("synthetic")
        runs = [NotebookRun(default.name, default, profile, device)]
    for run in runs:
        yield from run.announcement
    for run in runs:
        yield from run.execute(out)
