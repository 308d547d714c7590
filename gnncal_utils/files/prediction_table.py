"""Predictions as a table: one row a node."""

import re
from typing import Any

import numpy as np

from ..core import storage
from ..core.errors import InputError, RowError
from ..core.notes import listed
from ..core.predictions import Predictions, check_predictions
from ..core.split import ALL_PARTS
from .node_ids import Key, Nodes, as_key, bare
from .row_kinds import ABOUT, ENDS, kind_columns, kind_in_table
from .table_columns import ID_NAMES, LABEL_NAMES, Choices, is_score
from .table_labels import read_labels
from .table_layout import Layout, open_layout
from .table_output import write_table
from .table_split import find_split, parts_text

CALIBRATED_BY = "calibrated_by"
RESERVED = ("node", "label", "split", CALIBRATED_BY, ABOUT, *ENDS)
SAVETXT = re.compile(r"-?\d\.\d{18}e\+\d\d")  # how numpy.savetxt writes every number


def _nodes(layout: Layout, name: str | None, notes: list[str]) -> Nodes:
    table = layout.table

    def others() -> list[Key]:
        keys = (as_key(table.title(place), table.texts(place)) for place in layout.unused)
        return [key for key in keys if key]

    places = layout.places(name, "--id", ID_NAMES)
    if not places:
        return Nodes(Key(len(table.cells)), name is not None, others, notes)
    if len(places) > 1:
        places = [place for place in places if as_key("", table.texts(place))] or places
    title = table.title(places[0])
    ids = table.texts(places[0])
    if SAVETXT.fullmatch(ids[0]):
        ids = np.array([bare(text) for text in ids], dtype=object)
    settled = name is not None or title.lower() == "node"
    if not (key := as_key(title, ids)):
        seen = {"": -1}
        row = next(row for row, text in enumerate(ids) if seen.setdefault(text, row) != row)
        problem = f"{ids[row][:40]!r} is repeated; each must appear once" if ids[row] else "is empty"
        hint = "" if settled else f". If {title!r} does not hold the ids, give --id another column, or none"
        raise table.fault(row, f"the node id {problem}{hint}")
    layout.use(places[:1])
    return Nodes(key, settled, others, notes)


def _labels(layout: Layout, name: str | None, names: list[str], scores: np.ndarray, notes: list[str]) -> Any:
    table = layout.table
    places = layout.places(name, "--label", LABEL_NAMES)
    if not places:
        if name is None:
            notes.append("There is no column label, so every node is unlabelled; --label names another column.")
        return None
    if any(not np.array_equal(table.texts(place), table.texts(places[0])) for place in places[1:]):
        raise InputError(f"any of {listed(map(table.title, places))} may hold the labels; say which with --label")
    title = table.title(places[0])
    guessed = name is None and title.lower() != "label"
    layout.use(places[:1])
    try:
        labels = read_labels(table.texts(places[0]), names, notes)
    except RowError as error:
        hint = f". If {title!r} does not hold the labels, give --label another column, or none" if guessed else ""
        raise table.fault(error.row, f"the label {error.problem}{hint}") from None
    doubtful = guessed or (name is None and layout.places(None, "--label", LABEL_NAMES))
    if doubtful and len(labels) >= 30 and np.array_equal(labels, scores.argmax(1)):
        raise InputError(f"{title!r} is the predicted class in every row; say which column is true with --label")
    if guessed:
        notes.append(f"The labels were taken from {title!r}; --label names another column.")
    return labels


def read_table(path: storage.PathLike, choices: Choices, notes: list[str]) -> tuple[Predictions, Nodes, Layout]:
    """The predictions, the ways in which other files may name their rows, and the table that they came from."""
    layout = open_layout(path, choices, notes)
    table = layout.table
    header = table.header
    choices = choices.among(layout.titles)
    names = list(layout.scores)
    columns = [table.numbers(place, minus_infinity=layout.kind == "logit") for place in layout.scores.values()]
    scores = np.column_stack(columns)
    parts: dict[str, Any] = {f"{layout.kind}s": scores, "groups": {}, "reading": {}}
    if layout.embedding:
        parts["embedding"] = np.column_stack([table.numbers(place) for place in layout.embedding])

    # What the user named is set aside first, so that no guess takes it.
    for option, name in (("--id", choices.id), ("--label", choices.label), ("--split", choices.split)):
        layout.use([] if name is None else layout.places(name, option, ()))
    parts |= kind_in_table(layout, notes)
    nodes = _nodes(layout, choices.id, notes)
    parts["labels"] = _labels(layout, choices.label, names, scores, notes)
    layout.scores = dict(zip(names, layout.scores.values(), strict=True))
    taken = set(range(len(header))) - set(layout.unused)
    if found := find_split(table, choices.split, taken if choices.split is None else (), notes):
        parts["split"] = found.split()
        parts["reading"]["parts"] = parts_text(parts["split"], listed(map(table.title, found.columns)))
        layout.use(found.columns)
    for name in choices.groups:
        (place,) = layout.places(name, "--group", ())
        parts["groups"][name] = np.array([text.strip() for text in table.texts(place)], dtype=object)
        layout.use([place])
    if CALIBRATED_BY in header:
        parts["calibrated_by"] = next(filter(None, table.texts(header.index(CALIBRATED_BY))), None)
        layout.use([header.index(CALIBRATED_BY)])
    try:
        return Predictions(**parts, node_ids=nodes.key.ids, class_names=names, copy=False), nodes, layout
    except RowError as error:
        raise table.fault(error.row, f"the row {error.problem}") from None


def prediction_columns(pred: Predictions) -> list[tuple[str, Any]]:
    """Ids, labels, split, probabilities, embedding and groups, each column with its title."""
    columns: dict[str, Any] = {} if pred.node_ids is None else {"node": pred.node_ids}
    columns |= kind_columns(pred)
    columns["label"] = np.array([*pred.class_names, None], dtype=object)[pred.labels.numpy()]
    if pred.split is not None:
        columns["split"] = np.select([getattr(pred.split, part).numpy() for part in ALL_PARTS], ALL_PARTS, "")
    columns |= {f"prob_{name}": values for name, values in zip(pred.class_names, pred.probs.numpy().T, strict=True)}
    if pred.embedding is not None:
        columns |= {f"emb_{place}": values for place, values in enumerate(pred.embedding.numpy().T)}
    for name, values in pred.groups.items():
        reserved = name.lower() in RESERVED or is_score(name) or name in columns
        columns[f"group_{name}" if reserved else name] = values
    if pred.calibrated_by is not None:
        columns[CALIBRATED_BY] = np.full(len(pred.labels), pred.calibrated_by, dtype=object)
    return list(columns.items())


def write_csv(pred: Predictions, path: storage.PathLike) -> None:
    """Write ids, labels, split, probabilities, embedding and groups as a table. Edges and features stay out.

    Rows that are pairs or graphs get a column `rows_are`, and pairs their nodes as `pair_from` and `pair_to`.

    A text that a spreadsheet would run as a formula gets an apostrophe before it, which `load_predictions` removes.

    Args:
        pred: the predictions. Calibrated ones get a column `calibrated_by`.
        path: the file. A name that ends in `.gz` packs it, and one that ends in `.parquet` writes Parquet.

    >>> gu.write_csv(gu.Predictions(probs=[[0.75, 0.25]], labels=[0], class_names=["cat", "dog"]), "out.csv")
    >>> print(open("out.csv").read(), end="")
    label,prob_cat,prob_dog
    cat,0.75,0.25
    """
    check_predictions(pred)
    write_table(prediction_columns(pred), path)
