"""Reading predictions, whichever way they were saved, with the edges and features that go with them."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..core import storage
from ..core.arrays import UNLABELLED
from ..core.errors import InputError
from ..core.notes import CalibrationWarning, listed
from ..core.predictions import Predictions, changed
from .edge_table import read_edges
from .feature_files import read_features
from .prediction_arrays import read_arrays
from .prediction_table import read_table
from .table_columns import Choices
from .table_layout import Layout, unused_titles
from .table_split import parts_text

MANY_ROWS = 100  # among so many rows of logits, some value lies outside [0, 1]


class Loaded(NamedTuple):
    """Predictions, with what is known of their file. `layout` is None for an `.npz`, whose `unused` are arrays."""

    pred: Predictions
    name: str
    layout: Layout | None
    unused: list[str]
    id_title: str | None


def _probabilities_as_logits(pred: Predictions) -> bool:
    logits = pred.logits
    if pred.rows.scores.kind != "logits" or logits.min() < 0:
        return False
    totals = logits.sum(1)
    if any(((totals / whole - 1).abs() < 0.03).all() for whole in (1, 100)):
        return True
    return len(logits) >= MANY_ROWS and bool(0 < logits.max() <= 1)


def _reading(pred: Predictions, name: str) -> dict[str, str]:
    """What was read. A saved file remembers how its content was first read, and that is kept."""
    labelled = int((pred.labels != UNLABELLED).sum())
    kind = "logits" if pred.rows.scores.kind == "logits" else "probabilities"
    scores = f"{kind} of {len(pred.class_names)} classes"
    reading = {"rows": f"{len(pred.labels):,} from {name} ({labelled:,} labelled), with {scores}"}
    reading["parts"] = parts_text(pred.split, name)
    reading["edges"] = "none"
    if pred.edge_index is not None:
        reading["edges"] = f"{pred.edge_index.shape[1]:,} from {name}, matched by row number, from 0"
    elif pred.about != "nodes":
        del reading["edges"]
    if pred.features is not None:
        reading["features"] = f"{pred.features.shape[1]:,} from {name}"
    return reading | pred.reading


def load(
    path: storage.PathLike, edges: storage.PathLike | None, features: storage.PathLike | None, choices: Choices
) -> Loaded:
    """`load_predictions`, with what is needed to write the same table again."""
    name = Path(path).name
    notes: list[str] = []
    layout = None
    with storage.naming(path):
        if Path(path).suffix.lower() == ".npz":
            pred, nodes, unused = read_arrays(path, choices, notes)
        else:
            pred, nodes, layout = read_table(path, choices, notes)
    if _probabilities_as_logits(pred):
        mend = "name the columns prob_CLASS" if layout else "name the array probs"
        notes.append(
            f"The logits in {name} look like probabilities, but were read as logits, which makes the model seem "
            f"under-confident. If they are probabilities, {mend}."
        )
        warnings.warn(notes[-1], CalibrationWarning, stacklevel=3)

    reading = _reading(pred, name)
    first_key = nodes.key
    fields: dict[str, Any] = {}
    if edges is not None and pred.about != "nodes":
        mend = ". For the edges that the model saw, save the result of from_links as .npz" if pred.links else ""
        raise InputError(f"edges join rows that are nodes, but the rows of {name} are {pred.about}{mend}")
    if edges is not None:
        fields["edge_index"], reading["edges"] = read_edges(edges, nodes)
    else:
        nodes.take_index()
    if features is not None:
        fields["features"], reading["features"], fields["feature_names"] = read_features(
            features, nodes, pred.labels.numpy()
        )
    for field, what in (("edge_index", "edges"), ("features", "features")):
        if field in fields and getattr(pred, field) is not None:
            notes.append(f"The {what} in {name} were replaced by those given.")
    if layout is not None:
        unused = unused_titles(layout, nodes)
    if nodes.key is not first_key:  # the edges or the features showed which column holds the ids
        fields["node_ids"] = nodes.key.ids
    if unused:
        notes.append(f"In {name}, these {'columns' if layout else 'arrays'} were not used: {listed(unused)}.")
    notes = list(dict.fromkeys([*pred.notes, *notes]))
    pred = changed(pred, **fields, name=pred.name or name, notes=notes, reading=reading)
    return Loaded(pred, name, layout, unused, nodes.key.title or None)


def load_rival(path: storage.PathLike, loaded: Loaded, label: str | None, split: str | None) -> Predictions:
    """Predictions to compare with those `loaded`, which take over the notes. The same columns apply, where present."""
    rival = load(path, None, None, Choices(loaded.id_title, label, split, optional=True))
    if loaded.pred.node_ids is None or rival.pred.node_ids is None:
        loaded.pred.notes += (f"The rows of {rival.name} were matched by their order, since not both files have ids.",)
    loaded.pred.notes += tuple(f"Compared file: {note}" for note in rival.pred.notes if note not in loaded.pred.notes)
    if rival.pred.name == loaded.pred.name:
        rival.pred.name = str(path)
    return rival.pred


def load_predictions(
    path: storage.PathLike,
    edges: storage.PathLike | None = None,
    *,
    features: storage.PathLike | None = None,
    id: str | None = None,
    label: str | None = None,
    split: str | int | None = None,
    groups: Sequence[str] = (),
) -> Predictions:
    """Read predictions from a table or an `.npz` file. docs/formats.md has the layouts.

    Args:
        path: CSV (also gzipped), Parquet, `.xlsx` or `.npz`, with one row a node.
        edges: a table of edges, or an `.npy` or `.npz` file of them. It names nodes by id, or else by row number.
        features: a table or a matrix (`.npy`, `.npz`, also sparse) with one row a node, matched by id where possible.
        id, label, split: the column or array that holds the ids, the labels or the split; "none" if there is none.
            By default each is found by its usual names. Where an `.npz` holds several splits, `split` is a number.
        groups: columns or arrays, such as a country, whose values an audit tests one by one.

    Returns:
        The predictions. Their `reading` says what was read, and their `notes` what was guessed or ignored.

    >>> from pathlib import Path
    >>> _ = Path("pred.csv").write_text("paper,label,prob_cat,prob_dog\\n7,cat,0.8,0.2\\n5,,0.4,0.6\\n")
    >>> _ = Path("edges.csv").write_text("source,target\\n5,7\\n")
    >>> pred = gu.load_predictions("pred.csv", "edges.csv", id="paper")
    >>> pred.edge_index.tolist(), pred.reading["edges"]
    ([[1], [0]], "1 from edges.csv, matched by the ids in 'paper'")
    """
    for option, value in (("path", path), ("edges", edges), ("features", features)):
        if not (isinstance(value, str) or hasattr(value, "__fspath__") or (value is None and option != "path")):
            raise InputError(f"{option} must be a file's name; for values in memory use Predictions or pred.replace")
    names = [None if name is None else str(name) for name in (id, label, split)]
    groups = [groups] if isinstance(groups, str) else [str(name) for name in groups or ()]
    return load(path, edges, features, Choices(names[0], names[1], names[2], groups)).pred
