"""How the time to read a CSV file grows with its size. At linear cost, ten times the cells take ten times as long."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import gnncal_utils as gu

from .timing import Row, row, seconds

# Ten times the columns is some 4,000, where a cost that grows with the square of the width stands out.
ROWS = 2_000
COLUMNS = 400
CLASSES = 4

Read = Callable[[], object]


def _numbers(prefix: str, rows: int, columns: int) -> pd.DataFrame:
    """Random numbers, indexed by node ids that are words."""
    values = np.random.default_rng(0).normal(size=(rows, columns)).round(4)
    ids = pd.Index([f"n{node}" for node in range(rows)], name="node")
    return pd.DataFrame(values, ids).add_prefix(prefix)


def _labelled(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(label=np.arange(len(table)) % CLASSES)


def _predictions(folder: Path, rows: int, columns: int) -> Read:
    """The logits of a few classes, and an embedding in the other columns."""
    table = _numbers("logit_", rows, CLASSES).join(_numbers("emb_", rows, columns - CLASSES))
    _labelled(table).to_csv(folder / "predictions.csv")
    return partial(gu.load_predictions, folder / "predictions.csv")


def _node_table(folder: Path, rows: int, columns: int) -> Read:
    """Its columns are the features, and the edges form a ring."""
    table = _labelled(_numbers("x", rows, columns))
    table.to_csv(folder / "nodes.csv")
    pd.DataFrame({"source": table.index, "target": np.roll(table.index, 1)}).to_csv(folder / "edges.csv", index=False)
    return partial(gu.read_graph, folder / "nodes.csv", folder / "edges.csv")


def _feature_table(folder: Path, rows: int, columns: int) -> Read:
    """Its rows are shuffled, and are matched by id to those of a narrow table of predictions."""
    _labelled(_numbers("logit_", rows, CLASSES)).to_csv(folder / "predictions.csv")
    _numbers("x", rows, columns).sample(frac=1, random_state=0).to_csv(folder / "features.csv")
    return partial(gu.load_predictions, folder / "predictions.csv", features=folder / "features.csv")


def _seconds_to_read(write: Callable[[Path, int, int], Read], rows: int, columns: int) -> float:
    """The best of three, which leaves out the imports of the first call."""
    with tempfile.TemporaryDirectory() as folder:
        return seconds(write(Path(folder), rows, columns), repeats=3)


def reading(device: str) -> Iterator[Row]:
    """For each kind of table, the time at one size, and the factor by which it grows. Files are read on the CPU."""
    for kind, write in (("predictions", _predictions), ("node table", _node_table), ("feature table", _feature_table)):
        work = f"reading, {kind}"
        base = _seconds_to_read(write, ROWS, COLUMNS)
        yield row(work, f"{ROWS:,} × {COLUMNS} cells", "s", base)
        yield row(work, "10 × the rows", "×", _seconds_to_read(write, 10 * ROWS, COLUMNS) / base)
        yield row(work, "10 × the columns", "×", _seconds_to_read(write, ROWS, 10 * COLUMNS) / base)
