"""Reading predictions, whichever way they were saved, with the edges and features that go with them."""

import csv
import dataclasses
import io
import os
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

from ..core import storage
from ..core.arrays import UNLABELLED
from ..core.errors import InputError
from ..core.multilabel import MultiLabel, with_fields
from ..core.notes import Note, option
from ..core.predictions import Predictions, changed
from .columns import Choices
from .edges import read_edges
from .features import Labels, read_features
from .prediction_arrays import read_prediction_arrays
from .prediction_tables import Layout, read_prediction_table
from .sources import Source
from .splits import parts_text

MANY_ROWS = 100  # among so many rows of logits, some value lies outside [0, 1]


class Loaded(NamedTuple):
    """Predictions, with what is known of their file. `layout` is None for an `.npz`, whose `unused` are arrays.

    `choices` are the user's, with the column of ids that was found, and `multilabel` if the file was saved so.
    """

    pred: Predictions | MultiLabel
    source: Source
    choices: Choices
    layout: Layout | None
    unused: list[str]


def _probabilities_as_logits(pred: Predictions | MultiLabel) -> bool:
    logits = pred.logits
    if pred.score_kind != "logits" or logits.min() < 0:
        return False
    totals = logits.sum(1)
    if any(((totals / whole - 1).abs() < 0.03).all() for whole in (1, 100)):
        return True
    return len(logits) >= MANY_ROWS and bool(0 < logits.max() <= 1)


def _reading(pred: Predictions | MultiLabel, name: str) -> dict[str, str]:
    """What was read. A saved file remembers how its content was first read, and that is kept."""
    known = pred.labels != UNLABELLED
    labelled = int(known.reshape(len(known), -1).any(1).sum())
    kind = "logits" if pred.score_kind == "logits" else "probabilities"
    columns = f"{len(pred):,} yes/no tasks" if isinstance(pred, MultiLabel) else f"{len(pred.class_names)} classes"
    reading = {"rows": f"{len(known):,} from {name} ({labelled:,} labelled), with {kind} of {columns}"}
    reading["parts"] = parts_text(pred.split, name)
    reading["edges"] = "none"
    if pred.edge_index is not None:
        reading["edges"] = f"{pred.edge_index.shape[1]:,} from {name}, matched by row number, from 0"
    elif pred.about != "nodes":
        del reading["edges"]
    if pred.features is not None:
        reading["features"] = f"{pred.features.shape[1]:,} from {name}"
    return reading | pred.reading


def _with_positive(pred: Predictions | MultiLabel, choices: Choices) -> Predictions | MultiLabel:
    if isinstance(pred, MultiLabel):
        raise InputError(f"{option('positive')} names a class, but these are yes/no tasks, whose positive class is yes")
    with suppress(InputError) if choices.optional else nullcontext():  # a rival's classes may have other names
        pred = changed(pred, positive=choices.positive)
    return pred


def load_file(
    source: Source, edges: storage.PathLike | None, features: storage.PathLike | None, choices: Choices
) -> Loaded:
    """`load_predictions`, with what is needed to write the same table again."""
    if choices.prob and choices.logit:
        raise InputError(f"give either {option('prob')} or {option('logit')}")
    name = source.name
    layout = None
    with storage.naming(str(source)):
        if name.lower().endswith(".npz"):
            pred, nodes, unused = read_prediction_arrays(source, choices)
        else:
            pred, nodes, layout = read_prediction_table(source, choices)
        if choices.positive is not None:
            pred = _with_positive(pred, choices)
    if isinstance(pred, MultiLabel) and (pred.labels == 1).any() and not (pred.labels == 0).any():
        source.warn("only_yes_labels", f"Every known label in {name} is yes. If an empty cell means no, write 0 there.")
    if _probabilities_as_logits(pred):
        note = (
            f"The logits in {name} look like probabilities, but were read as logits, which makes the model seem "
            f"under-confident. If they are probabilities, name them with {option('prob')}."
        )
        source.warn("logits_like_probabilities", note)

    reading = _reading(pred, name)
    first_key = nodes.key
    fields: dict[str, Any] = {}
    if edges is not None and pred.about != "nodes":
        remedy = ". For the edges that the model saw, save the result of from_links as .npz" if pred.links else ""
        raise InputError(f"edges join rows that are nodes, but the rows of {name} are {pred.about}{remedy}")
    if edges is not None:
        fields["edge_index"], reading["edges"] = read_edges(source.beside(edges, "edges"), nodes)
    else:
        nodes.take_index()
    if features is not None:
        found = read_features(source.beside(features, "features"), nodes, Labels(pred.labels.numpy()))
        fields["features"], reading["features"], fields["feature_names"] = found
    for field, what in (("edge_index", "edges"), ("features", "features")):
        if field in fields and getattr(pred, field) is not None:
            source.note("input_replaced", f"The {what} in {name} were replaced by those given.")
    if nodes.key is not first_key:  # the edges or the features showed which column holds the ids
        fields["node_ids"] = nodes.key.ids
    if layout is not None:
        unused = layout.unused_titles(nodes)
    source.note_unused(unused, "columns" if layout else "arrays")
    notes = list(dict.fromkeys([*pred.notes, *source.notes]))
    pred = with_fields(pred, **fields, name=pred.name or name, notes=notes, reading=reading)
    choices = dataclasses.replace(choices, id=nodes.key.title or None, multilabel=isinstance(pred, MultiLabel))
    return Loaded(pred, source, choices, layout, unused)


def load_rival(path: storage.PathLike, loaded: Loaded) -> Predictions | MultiLabel:
    """Predictions to compare with those `loaded`, which take over the notes. The same columns apply, where present."""
    source = dataclasses.replace(loaded.source, given=path, notes=[])
    rival = load_file(source, None, None, dataclasses.replace(loaded.choices, groups=(), optional=True)).pred
    pred = loaded.pred
    notes = [Note(note.code, f"Compared file: {note}") for note in rival.notes if note not in pred.notes]
    if pred.node_ids is None or rival.node_ids is None:
        note = f"The rows of {source.name} were matched by their order, since not both files have ids."
        notes.insert(0, Note("compared_by_row_order", note))
    pred.notes += tuple(notes)
    if rival.name == pred.name:
        rival.name = str(path)
    return rival


def _names(names: str | Sequence[object] | None) -> list[str]:
    return [] if names is None else [names] if isinstance(names, str) else list(map(str, names))


def _as_line(names: Sequence[object]) -> str:
    """Several names as the command line takes them: with commas between, and in quotes if they hold one."""
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(names)
    return line.getvalue()


def load_predictions(
    path: storage.PathLike,
    edges: storage.PathLike | None = None,
    *,
    features: storage.PathLike | None = None,
    id: str | None = None,
    label: str | Sequence[str] | None = None,
    split: str | int | None = None,
    groups: Sequence[str] = (),
    encoding: str | None = None,
    decimal: str | None = None,
    prob: str | Sequence[str] = (),
    logit: str | Sequence[str] = (),
    positive: str | int | None = None,
    multilabel: bool = False,
) -> Predictions | MultiLabel:
    """Read predictions from a table or an `.npz` file. docs/reference/files.md has the layouts.

    Args:
        path: CSV (also packed), Parquet (also a folder of parts), `.xlsx` or `.npz`, with one row a node.
        edges: a table of edges, or an `.npy` or `.npz` file of them. It names nodes by id, or else by row number.
        features: a table or a matrix (`.npy`, `.npz`, also sparse) with one row a node, matched by id where possible.
        id, label, split: the column or array that holds the ids, the labels or the split; "none" if there is none.
            By default each is found by its usual names. Where an `.npz` holds several splits, `split` is a number.
        groups: columns or arrays, such as a country, whose values an audit tests one by one.
        encoding: of the text files, such as "cp1251". By default they are Unicode, or else Windows-1252 with a warning.
        decimal: "." or ",". It is needed only for a cell such as 1,234, where no other cell shows the decimal mark.
        prob, logit: the columns of probabilities, or of logits, where they are not `prob_CLASS` or `logit_CLASS`. For
            two classes, one column is enough.
        positive: the class that the model is there to find. By default it is the one saved in the file, or else as in
            `Predictions`. A single column of scores is about this class, unless its title names the other.
        multilabel: whether each column of scores is a yes/no task of its own. Its labels are in the column `label_TASK`
            or `TASK`, unless `label` lists one for each task. A saved `MultiLabel` needs no such word.

    Returns:
        `Predictions`, or a `MultiLabel`. Their `reading` says what was read, and their `notes` what was guessed.

    >>> from pathlib import Path
    >>> _ = Path("pred.csv").write_text("paper,label,prob_cat,prob_dog\\n7,cat,0.8,0.2\\n5,,0.4,0.6\\n")
    >>> _ = Path("edges.csv").write_text("source,target\\n5,7\\n")
    >>> pred = gu.load_predictions("pred.csv", "edges.csv", id="paper")
    >>> pred.edge_index.tolist(), pred.reading["edges"]
    ([[1], [0]], "1 from edges.csv, matched by the ids in 'paper'")
    """
    for argument, value in (("path", path), ("edges", edges), ("features", features)):
        if not isinstance(value, str | os.PathLike) and (value is not None or argument == "path"):
            raise InputError(f"{argument} must be a file's name; for values in memory use Predictions or pred.replace")
    label = _as_line(label) if isinstance(label, list | tuple) else label
    id, label, split = (None if name is None else str(name) for name in (id, label, split))
    choices = Choices(id, label, split, _names(groups), _names(prob), _names(logit), False, positive, multilabel)
    return load_file(Source(path, "path", encoding, decimal), edges, features, choices).pred
