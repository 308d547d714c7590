"""The files of `gnncal calibrate`: predictions in the shape that they came in."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from ..core import storage
from ..core.notes import listed
from ..core.predictions import Predictions, changed
from .prediction_files import Loaded
from .prediction_table import CALIBRATED_BY, prediction_columns
from .table_columns import plain
from .table_layout import Layout
from .table_output import is_parquet, typed, write_table

FROM_SCORES = re.compile(r"pred|conf|prob|logit|score|correct|entropy|margin|uncertain|argmax|yhat|^top|^p\d*$|^loss$")


def kept_column(layout: Layout, place: int, parquet: bool) -> Any:
    """A column of the input, with the values that it had."""
    table = layout.table
    if not table.typed and (place in layout.embedding or place in layout.scores.values()):
        return table.values(place)
    if table.typed and (parquet or table.cells[place].dtype.kind in "iub"):
        return table.cells[place].array
    return typed(table.texts(place)) if parquet else table.texts(place)


def _columns(layout: Layout, better: Predictions, parquet: bool) -> list[tuple[str, Any]]:
    """Every column of the input in its place, with the new probabilities where the scores were."""
    table = layout.table
    probs = dict(zip(better.class_names, better.probs.numpy().T, strict=True))
    classes = {place: name for name, place in layout.scores.items()}
    columns = []
    for place in sorted([*classes, *table.others(classes)]):
        if place in classes:
            columns.append((f"prob_{classes[place]}", probs[classes[place]]))
        elif table.header[place] != CALIBRATED_BY:
            columns.append((table.header[place], kept_column(layout, place, parquet)))
    if better.calibrated_by is not None:
        columns.append((CALIBRATED_BY, np.full(len(better.labels), better.calibrated_by, dtype=object)))
    return columns


def _stale(layout: Layout, before: Predictions) -> list[str]:
    """The other columns that were computed from the old scores, to judge by their titles or their values."""
    table = layout.table
    head = table.head()
    confidence = before.probs[: len(head.cells)].amax(1).numpy()
    return [
        table.title(place)
        for place in layout.unused
        if FROM_SCORES.search(plain(table.header[place])) or np.allclose(head.values(place), confidence, atol=0.006)
    ]


def write_calibrated(loaded: Loaded, better: Predictions, path: storage.PathLike) -> list[str]:
    """Write `better`, the calibrated `loaded.pred`. Returns notes on what the new file lacks or has left as it was."""
    name = Path(path).name
    as_arrays = Path(path).suffix.lower() == ".npz"
    if as_arrays:
        # A name that was only the old file's would pass the new file off as that one.
        own_name = None if better.name == loaded.name else better.name
        reading = {topic: text for topic, text in better.reading.items() if topic != "rows"}
        changed(better, name=own_name, reading=reading).save(path)
        notes = []
    elif loaded.layout is None:
        notes = write_table(prediction_columns(better), path)
    else:
        notes = write_table(_columns(loaded.layout, better, is_parquet(path)), path)
    if loaded.layout is None or as_arrays:
        mend = "; a .csv or .parquet would keep them" if loaded.layout else ""
        if loaded.unused:
            notes.append(f"{name} does not hold {listed(loaded.unused)}{mend}.")
        return notes
    if loaded.layout.kind == "logit":
        notes.append(f"In {name}, calibrated prob_ columns stand in place of the logit_ columns.")
    if stale := _stale(loaded.layout, loaded.pred):
        notes.append(f"{name} keeps {listed(stale)} unchanged: values from the old scores are not calibrated.")
    return notes
