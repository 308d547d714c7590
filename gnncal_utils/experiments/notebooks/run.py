"""`gnncal run`: all notebooks for each data set, with what to expect before, and the main table after."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ...core import storage
from ...core.errors import InputError
from ...core.sparse import pick_device
from ...datasets.graphs import dataset_name, load_graph
from ...datasets.splits import kfold_split, split_remark
from ..protocols.cost import Costs
from ..protocols.profiles import MANY_EDGES, REDUCED, REDUCTION, get_profile
from .execution import execute_all, notebook_files, to_run_aside

CORA_TIMEOUT = 20


@dataclass(frozen=True)
class Prepared:
    """What a run must know of one graph. The graph itself is not kept, since each notebook loads its own."""

    dataset: str
    aside: list[Path]  # the notebooks for a second process
    announcement: list[str]
    split_remark: str | None


def _prepared(dataset: str, graph: Any, profile: str, device: str) -> Prepared:
    with storage.naming(dataset):
        kfold_split(graph)  # it refuses a graph with too few labels
    notebooks = notebook_files()
    aside = to_run_aside(notebooks, graph.num_edges, pick_device(device).type)
    size = get_profile(profile, graph.num_edges)

    lines = [f"{graph.name}: {note}" for note in graph.get("notes", [])]
    if size is REDUCED:
        lines.append(f"{graph.name}: {REDUCTION}")
    if profile != "smoke" or graph.num_edges > MANY_EDGES:
        costs = Costs(graph, size, device)
        if estimate := costs.in_words(costs.notebooks(len(notebooks)) / (2 if aside else 1)):
            lines.append(estimate)
    if aside:
        lines.append(f"{', '.join(path.stem for path in aside)} run beside the others, without a progress bar.")
    return Prepared(dataset, aside, lines, split_remark(graph))


def run_notebooks(datasets: Sequence[str], profile: str, out: Path, device: str) -> Iterator[str]:
    """Run them, and give the text to show along the way. Only the unnamed default may fall back to `synthetic`."""
    get_profile(profile)
    pick_device(device)
    if len({dataset_name(dataset) for dataset in datasets}) < len(datasets):
        raise InputError("two data sets have the same name, so they would share an output folder")
    # A bad graph is an error now, and not after the first data set's run.
    graphs = [_prepared(dataset, load_graph(dataset), profile, device) for dataset in datasets]
    if not datasets:
        try:
            default = load_graph("cora", timeout=CORA_TIMEOUT)
        except InputError as error:
            yield f"Cora is not available. {error}."
            yield "Running on `synthetic`, a generated graph: its numbers are not Cora's."
            default = load_graph("synthetic")
        graphs = [_prepared(default.name, default, profile, device)]
    for graph in graphs:
        yield from graph.announcement
    for graph in graphs:
        folder = out / dataset_name(graph.dataset)
        parameters = {"dataset": graph.dataset, "profile": profile, "device": device, "output_dir": str(folder)}
        execute_all(notebook_files(), graph.aside, folder, parameters)
        headline = pd.read_csv(folder / "tables" / "table1.csv", dtype=str, keep_default_na=False)
        yield f"\n{headline.pop('dataset')[0]}: test nodes of the public split, in percent (NLL × 100; 20 bins)"
        yield headline.to_string(index=False)
        if graph.split_remark:
            yield graph.split_remark
        yield f"\nNotebooks: {folder}\nFigures:   {folder / 'figures'}\nTables:    {folder / 'tables'}"
