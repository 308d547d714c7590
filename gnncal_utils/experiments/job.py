"""The main job: all notebooks, for each data set."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ..core import storage
from ..core.errors import InputError
from ..core.sparse import pick_device
from ..datasets.graphs import dataset_name, load_graph
from ..datasets.splits import kfold_split, split_remark
from .cost import notebooks_estimate
from .lanes import execute_all, side_lane
from .notebooks import notebook_files
from .profiles import MANY_EDGES, REDUCED, REDUCTION, get_profile

CORA_TIMEOUT = 20


def _announcement(graph: Any, profile: str, device: str, aside: Sequence[Path]) -> list[str]:
    """What to know before the notebooks start."""
    plan = get_profile(profile, graph.num_edges)
    lines = [f"{graph.name}: {note}" for note in graph.get("notes", [])]
    if plan is REDUCED:
        lines.append(f"{graph.name}: {REDUCTION}")
    if profile != "smoke" or graph.num_edges > MANY_EDGES:
        lines += filter(None, [notebooks_estimate(graph, plan, device, len(notebook_files()), 2 if aside else 1)])
    if aside:
        lines.append(f"{', '.join(path.stem for path in aside)} run beside the others, without a progress bar.")
    return lines


def run_notebooks(datasets: Sequence[str], profile: str, out: Path, device: str) -> Iterator[str]:
    """Run the job, giving the text to show as it goes. Only the unnamed default may fall back to `synthetic`."""
    get_profile(profile)
    device_type = pick_device(device).type
    if len({dataset_name(dataset) for dataset in datasets}) < len(datasets):
        raise InputError("two data sets have the same name, so they would share an output folder")
    if not datasets:
        try:
            datasets = [load_graph("cora", timeout=CORA_TIMEOUT).name]
        except InputError as error:
            yield f"Cora is not available. {error}."
            yield "Running on `synthetic`, a generated graph: its numbers are not Cora's."
            datasets = ["synthetic"]
    splits = {}
    aside = {}
    announcements = []
    for dataset in datasets:  # a bad graph is an error now, not after the first data set's run
        graph = load_graph(dataset)
        with storage.naming(dataset):
            kfold_split(graph)
        splits[dataset] = split_remark(graph)
        aside[dataset] = side_lane(notebook_files(), graph.num_edges, device_type)
        announcements += _announcement(graph, profile, device, aside[dataset])
    graph = None  # each notebook loads its own
    yield from announcements
    for dataset in datasets:
        folder = out / dataset_name(dataset)
        parameters = {"dataset": dataset, "profile": profile, "device": device, "output_dir": str(folder)}
        execute_all(notebook_files(), aside[dataset], folder, parameters)
        headline = pd.read_csv(folder / "tables" / "table1.csv", dtype=str, keep_default_na=False)
        yield f"\n{headline.pop('dataset')[0]}: test nodes of the public split, in percent (NLL × 100; 20 bins)"
        yield headline.to_string(index=False)
        yield from filter(None, [splits[dataset]])
        yield f"\nNotebooks: {folder}\nFigures:   {folder / 'figures'}\nTables:    {folder / 'tables'}"
