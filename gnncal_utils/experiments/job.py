"""The main job: all notebooks, for each data set."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from ..data.graphs import dataset_name, load_graph
from ..errors import InputError
from ..sparse import pick_device
from .notebooks import execute, notebook_files
from .profiles import get_profile

CORA_TIMEOUT = 20


def run_notebooks(datasets: Sequence[str], profile: str, out: Path, device: str) -> Iterator[str]:
    """Run the job, giving the text to show as it goes. Only the unnamed default may fall back to `synthetic`."""
    get_profile(profile)
    pick_device(device)
    if len({dataset_name(dataset) for dataset in datasets}) < len(datasets):
        raise InputError("two data sets have the same name, so they would share an output folder")
    for dataset in datasets:  # a bad name is an error now, not after the first data set's run
        load_graph(dataset)
    if not datasets:
        try:
            datasets = [load_graph("cora", timeout=CORA_TIMEOUT).name]
        except InputError as error:
            yield f"Cora is not available. {error}."
            yield "Running on `synthetic`, a generated graph: its numbers are not Cora's."
            datasets = ["synthetic"]
    for dataset in datasets:
        folder = out / dataset_name(dataset)
        parameters = {"dataset": dataset, "profile": profile, "device": device, "output_dir": str(folder)}
        for notebook in notebook_files():
            execute(notebook, folder / notebook.name, parameters)
        headline = pd.read_csv(folder / "tables" / "table1.csv", dtype=str, keep_default_na=False)
        yield f"\n{headline.pop('dataset')[0]}: test nodes of the public split, in percent (NLL × 100; 20 bins)"
        yield headline.to_string(index=False)
        yield f"\nNotebooks: {folder}\nFigures:   {folder / 'figures'}\nTables:    {folder / 'tables'}"
