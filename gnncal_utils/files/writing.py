"""Writing tables: as CSV in which a user's text stays text in a spreadsheet, or as Parquet.

The commands write a user's table again with all its columns, and say what they could not keep.
"""

import csv
import gzip
import json
import re
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ..core import storage
from ..core.arrays import UNLABELLED
from ..core.multilabel import MultiLabel, with_fields
from ..core.notes import Note, listed
from ..core.predictions import Predictions, check_predictions
from ..core.split import ALL_PARTS
from .cells import escape
from .columns import is_score, plain
from .prediction_tables import ABOUT, BASE_RATE, BIPARTITE, CALIBRATED_BY, ENDS, POSITIVE, Layout
from .predictions import Loaded

TABLE_SUFFIXES = (".csv", ".csv.gz", ".parquet")
RESERVED = ("node", "label", "split", CALIBRATED_BY, BASE_RATE, POSITIVE, ABOUT, *ENDS)
FROM_SCORES = re.compile(r"pred|conf|prob|logit|score|correct|entropy|margin|uncertain|argmax|yhat|^top|^p\d*$|^loss$")
Columns = list[tuple[str, Any]]  # a title and one value a row


def _is_parquet(path: storage.PathLike) -> bool:
    return Path(path).suffix.lower() == ".parquet"


def frame_columns(frame: pd.DataFrame) -> Columns:
    return [(str(title), values.reset_index(drop=True)) for title, values in frame.items()]


def _typed(texts: np.ndarray) -> Any:
    """The texts as integers, floats or truth values where that changes none of them, and otherwise as they are."""
    cells = texts.copy()
    cells[texts == ""] = None
    codes, distinct = pd.factorize(cells)
    for kind, parse in (("Int64", int), ("Float64", float), ("boolean", "True".__eq__)):
        try:
            if len(distinct) and all(str(parse(text)) == text != "nan" for text in distinct):
                return pd.array([parse(text) for text in distinct], dtype=kind).take(codes, allow_fill=True)
        except (ValueError, TypeError, OverflowError):
            continue
    return pd.array(cells, dtype="string")


def _write_parquet(columns: Columns, path: storage.PathLike) -> None:
    arrays: dict[str, Any] = {}
    for place, (title, values) in enumerate(columns):
        title = title or f"Unnamed: {place}"
        arrays[f"{title}.{place}" if title in arrays else title] = pa.array(values, from_pandas=True)
    with storage.atomic(path) as file:
        pq.write_table(pa.table(arrays), file)


def _write_csv(columns: Columns, path: storage.PathLike) -> bool:
    """Write CSV, packed if the name ends in `.gz`. Returns whether any text needed an apostrophe."""
    titles = [escape(title) for title, _ in columns]
    guarded = titles != [title for title, _ in columns]
    cells = {}
    texts = ["".join(titles)]
    for place, (_, values) in enumerate(columns):
        if not pd.api.types.is_numeric_dtype(values):
            codes, distinct = pd.factorize(np.asarray(values, dtype=object))  # a missing value has the code -1
            safe = [escape(str(text)) for text in distinct]
            guarded |= safe != [str(text) for text in distinct]
            texts.append("".join(safe))
            values = pd.Series(np.array([*safe, ""], dtype=object)[codes], dtype=object)
        cells[place] = values
    text = "".join(texts)
    # Quotes keep a cell whole where a spreadsheet splits at other marks, and Excel needs the mark to read UTF-8.
    quoting = csv.QUOTE_MINIMAL if text.isascii() and not re.search(r"[\s;|#%]", text) else csv.QUOTE_NONNUMERIC
    encoding = "utf-8" if text.isascii() else "utf-8-sig"
    packed = Path(path).suffix.lower() == ".gz"
    with storage.atomic(path) as file, gzip.GzipFile("", "wb", 6, file, 0) if packed else nullcontext(file) as target:
        pd.DataFrame(cells).to_csv(
            target, header=titles, index=False, quoting=quoting, lineterminator="\n", encoding=encoding, mode="wb"
        )
    return guarded


def write_table(columns: Columns, path: storage.PathLike) -> list[Note]:
    """Write Parquet or CSV, as the name says. Returns notes on what had to change."""
    if _is_parquet(path):
        _write_parquet(columns, path)
    elif _write_csv(columns, path):
        note = f"In {Path(path).name}, texts that a spreadsheet would run as formulas have an apostrophe before them."
        return [Note("formulas_escaped", note)]
    return []


def _history_columns(pred: Predictions | MultiLabel) -> Columns:
    """What was done to the scores, and the positive class if it was told."""
    one = pred[0] if isinstance(pred, MultiLabel) else pred
    history = {CALIBRATED_BY: one.calibrated_by, BASE_RATE: one.base_rate}
    history[POSITIVE] = pred.positive if isinstance(pred, Predictions) and pred.positive_told else None
    return [(title, np.full(len(one.labels), value)) for title, value in history.items() if value is not None]


def _label_columns(pred: Predictions | MultiLabel) -> dict[str, Any]:
    if isinstance(pred, Predictions):
        return {"label": np.array([*pred.class_names, None], dtype=object)[pred.labels.numpy()]}
    labels = zip(pred, pred.labels.T.contiguous().numpy(), strict=True)
    return {f"label_{task}": pd.arrays.IntegerArray(values, values == UNLABELLED) for task, values in labels}


def _prob_columns(pred: Predictions | MultiLabel) -> Columns:
    if isinstance(pred, Predictions):
        names, probs = pred.class_names, pred.probs
    else:  # a task has no column for no, and in single precision a probability near 1 would lose that of no
        names, probs = pred.task_names, pred.logits.double().sigmoid() if pred.score_kind == "logits" else pred.probs
    return [(f"prob_{name}", values) for name, values in zip(names, probs.numpy().T, strict=True)]


def _prediction_columns(pred: Predictions | MultiLabel) -> Columns:
    """Ids, labels, split, probabilities, embedding and groups, each column with its title."""
    columns: dict[str, Any] = {} if pred.node_ids is None else {"node": pred.node_ids}
    if pred.links is not None:
        columns |= dict(zip(ENDS, pred.links.pairs.numpy(), strict=True))
    if pred.about != "nodes":
        columns[ABOUT] = np.full(len(pred.labels), BIPARTITE if pred.links and pred.links.bipartite else pred.about)
    columns |= _label_columns(pred)
    if pred.split is not None:
        columns["split"] = np.select([getattr(pred.split, part).numpy() for part in ALL_PARTS], ALL_PARTS, "")
    columns.update(_prob_columns(pred))
    if pred.embedding is not None:
        columns |= {f"emb_{place}": values for place, values in enumerate(pred.embedding.numpy().T)}
    for name, values in pred.groups.items():
        reserved = name.lower() in RESERVED or is_score(name) or name in columns
        columns[f"group_{name}" if reserved else name] = values
    return [*columns.items(), *_history_columns(pred)]


def write_csv(pred: Predictions | MultiLabel, path: storage.PathLike) -> None:
    """Write ids, labels, split, probabilities, embedding and groups as a table. Edges and features stay out.

    Rows that are pairs or graphs get a column `rows_are`, and pairs their nodes as `pair_from` and `pair_to`.
    A `MultiLabel` gets `label_TASK` and `prob_TASK` for each task, and is read back with `multilabel=True`.

    A text that a spreadsheet would run as a formula gets an apostrophe before it, which `load_predictions` removes.

    Args:
        pred: the predictions. Calibrated ones get a column `calibrated_by`, and a positive class that was told
            goes into `class_to_find`.
        path: the file. A name that ends in `.gz` packs it, and one that ends in `.parquet` writes Parquet.

    >>> gu.write_csv(gu.Predictions(probs=[[0.75, 0.25]], labels=[0], class_names=["cat", "dog"]), "out.csv")
    >>> print(open("out.csv").read(), end="")
    label,prob_cat,prob_dog
    cat,0.75,0.25
    """
    if not isinstance(pred, MultiLabel):
        check_predictions(pred)
    write_table(_prediction_columns(pred), path)


def _kept_columns(layout: Layout, path: storage.PathLike) -> dict[int, tuple[str, Any]]:
    """The input's columns by their places, with the titles and the values that they had."""
    table = layout.table
    parquet = _is_parquet(path)
    numeric = {*layout.embedding, *layout.scores.values()}

    def values(place: int) -> Any:
        cells = table.columns[place]
        if not table.typed and place in numeric:
            return table.values(place, are_scores=True)
        if table.typed and (parquet or pa.types.is_integer(cells.type) or pa.types.is_boolean(cells.type)):
            return pd.arrays.ArrowExtensionArray(cells)
        return _typed(table.texts(place)) if parquet else table.texts(place)

    return {place: (table.header[place], values(place)) for place in table.others([])}


def _calibrated_columns(
    layout: Layout, named: bool, better: Predictions | MultiLabel, path: storage.PathLike
) -> Columns:
    """Every column of the input in its place, with the new probabilities where the scores were.

    If the user `named` the scores, or one column served two classes, the new ones stand together in the order of the
    classes, which labels may count.
    """
    probs = _prob_columns(better)
    places = list(layout.scores.values())
    new: dict[int | None, Columns] = {place: [column] for place, column in zip(places, probs, strict=True)}
    if named:
        new = {place: [] for place in places} | {min(place for place in places if place is not None): probs}
    columns = []
    for place, (title, values) in _kept_columns(layout, path).items():
        if place in new:
            columns += new[place]
        elif place in layout.unused and is_score(title):  # it would be read as scores beside the new ones
            columns.append((f"old_{title}", values))
        elif title not in (CALIBRATED_BY, BASE_RATE, POSITIVE):
            columns.append((title, values))
    return columns + _history_columns(better)


def _stale(layout: Layout, before: Predictions | MultiLabel) -> list[str]:
    """The other columns that were computed from the old scores, to judge by their titles or their values."""
    sample = layout.table.sample
    confidence = before.probs[: len(sample)].amax(1).numpy()
    return [
        sample.titles[place]
        for place in layout.unused
        if FROM_SCORES.search(plain(sample.header[place])) or np.allclose(sample.values(place), confidence, atol=0.006)
    ]


def _left_out(loaded: Loaded, path: storage.PathLike) -> list[Note]:
    remedy = "; a .csv or .parquet would keep them" if loaded.layout else ""
    note = Note("columns_not_written", f"{Path(path).name} does not hold {listed(loaded.unused)}{remedy}.")
    return [note] if loaded.unused else []


def write_calibrated(loaded: Loaded, better: Predictions | MultiLabel, path: storage.PathLike) -> list[Note]:
    """Write `better`, the calibrated `loaded.pred`. Returns notes on what the new file lacks or has left as it was."""
    name = Path(path).name
    layout = loaded.layout
    if name.lower().endswith(".npz"):
        # A name that was only the old file's would pass the new file off as that one.
        own_name = None if better.name == loaded.source.name else better.name
        reading = {topic: text for topic, text in better.reading.items() if topic != "rows"}
        with_fields(better, name=own_name, reading=reading).save(path)
        return _left_out(loaded, path)
    if layout is None:
        return write_table(_prediction_columns(better), path) + _left_out(loaded, path)

    named = bool(loaded.choices.prob or loaded.choices.logit) or None in layout.scores.values()
    notes = write_table(_calibrated_columns(layout, named, better, path), path)
    if layout.kind == "logit" or named:
        old = layout.table.listed(place for place in layout.scores.values() if place is not None)
        notes.append(Note("scores_replaced", f"In {name}, calibrated prob_ columns stand in place of {old}."))
    if stale := _stale(layout, loaded.pred):
        note = f"{name} keeps {listed(stale)} unchanged: values from the old scores are not calibrated."
        notes.append(Note("stale_columns", note))
    return notes


def set_texts(sets: np.ndarray, class_names: list[str]) -> np.ndarray:
    """Each set as a JSON list, which no class name can make ambiguous and no spreadsheet takes for a formula.

    >>> set_texts(np.array([[True, True], [False, False]]), ["cat", "dog"]).tolist()
    ['["cat", "dog"]', '[]']
    """
    _, first, which = np.unique(np.packbits(sets, axis=1), axis=0, return_index=True, return_inverse=True)
    names = np.array(class_names, dtype=object)
    texts = [json.dumps(names[members].tolist(), ensure_ascii=False) for members in sets[first]]
    return np.array(texts, dtype=object)[which.ravel()]


def write_decided(loaded: Loaded, decisions: dict[str, Any], path: storage.PathLike) -> list[Note]:
    """Write the input's columns as they were, and the `decisions` after them. Returns notes on what had to change."""
    if loaded.layout is None:
        columns = _prediction_columns(loaded.pred)
        notes = _left_out(loaded, path)
    else:
        columns = list(_kept_columns(loaded.layout, path).values())
        if POSITIVE not in loaded.layout.table.header:
            columns += [column for column in _history_columns(loaded.pred) if column[0] == POSITIVE]
        notes = []
    taken = {title.lower() for title, _ in columns}
    for title, values in decisions.items():
        free = title
        while free.lower() in taken:
            free = f"new_{free}"
        if free != title:
            note = f"{Path(path).name} keeps the input's column {title!r} as it was. The new one is {free!r}."
            notes.append(Note("column_renamed", note))
        columns.append((free, values))
    return notes + write_table(columns, path)
