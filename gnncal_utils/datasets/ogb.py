"""Node data sets in OGB's raw layout. The `ogb` package and its pickled cache are not used."""

import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Data

from ..core.errors import InputError
from ..core.split import PARTS, Split

URL = "https://snap.stanford.edu/ogb/data/nodeproppred"


def _read(path: Path, dtype: type) -> Tensor:
    try:
        return torch.from_numpy(pd.read_csv(path, header=None, dtype=dtype).to_numpy().copy(order="C"))
    except (OSError, ValueError, EOFError, zlib.error) as error:
        raise InputError(f"{path.parent.name}/{path.name} is missing or damaged ({error})") from None


def read_ogb(folder: Path) -> Data:
    """The graph in `folder/raw`, with the official split in `folder/split`."""
    graph = Data(
        x=_read(folder / "raw/node-feat.csv.gz", np.float32),
        edge_index=_read(folder / "raw/edge.csv.gz", np.int64).T,
        y=_read(folder / "raw/node-label.csv.gz", np.float64).nan_to_num(-1).long().squeeze(1),
    )
    splits = [path.parent for path in folder.glob("split/*/train.csv.gz")]
    if len(splits) != 1:
        raise InputError(f"expected one folder split/NAME with train.csv.gz; found {len(splits)}")
    parts = (_read(splits[0] / f"{name}.csv.gz", np.int64) for name in ("train", "valid", "test"))
    split = Split(*parts, num_nodes=len(graph.x))
    for part in PARTS:
        graph[f"{part}_mask"] = getattr(split, part)
    return graph
