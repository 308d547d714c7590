"""Predictions as `.npz`: what `Predictions.save` or `MultiLabel.save` wrote, or a user's own arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import storage
from ..core.arrays import UNLABELLED, as_strings, as_tensor
from ..core.errors import InputError
from ..core.links import Links
from ..core.multilabel import OF_CLASSES, MultiLabel
from ..core.named_split import SeveralSplits, split_from, split_names
from ..core.notes import listed, option
from ..core.predictions import Predictions, changed, saved_fields
from ..core.split import Split
from .columns import ID_NAMES, LABEL_NAMES, NONE, Choices, find_title, named_as_usual, named_by_user
from .ids import Key, NodeIds
from .labels import check_minus_one, read_labels
from .sources import Source
from .splits import SPLIT_NAMES, parts_text

# Each argument of `Predictions` that an array of the same name gives, and other usual names for it.
SCORES = {"logits": ("logit",), "probs": ("prob", "proba", "probabilities")}
USUAL = {
    "edge_index": ("edgeindex", "edges"),
    "embedding": ("embeddings", "emb"),
    "features": ("x", "nodefeatures"),
    "class_names": ("classnames", "classes"),
}
CSR_PARTS = ("data", "indices", "indptr", "shape")


class _Arrays:
    """The file's arrays, and which of them have not been used."""

    def __init__(self, arrays: storage.Arrays, source: Source) -> None:
        self.all = arrays
        self.unused = list(arrays)
        self.source = source

    def use(self, *names: str) -> None:
        self.unused = [name for name in self.unused if name not in names]

    def named(self, name: str, argument: str) -> str | None:
        """The name of the array that the user named with that argument."""
        place = named_by_user(list(self.all), name, argument)
        if place is None:
            return None
        self.use(list(self.all)[place])
        return list(self.all)[place]

    def find(self, field: str, usual: tuple[str, ...], name: str | None = None, argument: str = "") -> str | None:
        """The name of the array that the user named, or `field`, or else the only usual one."""
        if name is not None:
            return self.named(name, argument)
        if field in self.unused:
            return self.named(field, argument)
        free = [one for one in self.unused if self.all[one].ndim]
        found = [free[place] for place in named_as_usual(free, (field, *usual))]
        if len(found) > 1:
            remedy = f"say which with {option(argument)}" if argument else f"name one {field}"
            raise InputError(f"any of the arrays {listed(found)} may be the {field}; {remedy}")
        if not found:
            return None
        self.source.note("array_guessed", f"The array {found[0]!r} was taken for the {field}.")
        self.use(*found)
        return found[0]


def _scores(arrays: _Arrays, choices: Choices) -> tuple[str, str]:
    """Their kind, `logits` or `probs`, and the name of their array."""
    if len(choices.prob) + len(choices.logit) > 1:
        raise InputError("in an .npz file, one array holds the scores of all classes; name only that")
    if choices.prob or choices.logit:
        argument = "prob" if choices.prob else "logit"
        found = {f"{argument}s": arrays.named((choices.prob or choices.logit)[0], argument)}
    else:
        documented = any(kind in arrays.all for kind in SCORES)  # then no other name is looked for
        found = {kind: arrays.find(kind, () if documented else usual) for kind, usual in SCORES.items()}
    given = [(kind, name) for kind, name in found.items() if name is not None]
    if len(given) != 1:
        name_it = f"name its array with {option('prob')} or {option('logit')}"
        raise InputError(f"it needs either logits or probs, and has {listed(arrays.all)}; {name_it}")
    return given[0]


def _split(arrays: _Arrays, name: str | None, nodes: int) -> tuple[Split | None, str]:
    """The split, and the names that it came from. `name` is an array of words, or a number among several splits."""
    held = {key: value for key, value in arrays.all.items() if value.ndim}
    index = int(name) if name is not None and name.isdecimal() else None
    if name is not None and name.lower() == NONE:
        return None, ""
    source = None
    if name is not None and index is None:
        source = arrays.named(name, "split")
    elif not split_names(held):
        source = next((key for key in arrays.unused if key in held and named_as_usual([key], SPLIT_NAMES)), None)
    if source is not None and source not in split_names(held):
        held = {"split": arrays.all[source]}
    try:
        split = split_from(held, nodes, index)
    except SeveralSplits as error:
        raise InputError(f"{error.problem}; say which one the model used, as in {option('split', '0')}") from None
    if split is None and (name is not None or source == "split"):
        raise InputError(f"{source or name!r} is no split: give the words train, val and test, or masks")
    if split is None:
        return None, ""
    names = list(dict.fromkeys(key.partition("[")[0] for key in split_names(held)))
    names = [source] if source and names == ["split"] else names
    arrays.use(*names)
    return split, listed(names) + ("" if index is None else f", number {index}")


def _features(arrays: _Arrays, dense: bool) -> Any:
    features = storage.unpack_csr("features", arrays.all)
    arrays.use(*(f"features_{part}" for part in CSR_PARTS))
    size = 4 * features.shape[0] * features.shape[1]
    fits = size <= min(storage.MAX_BYTES, max(storage.ALWAYS_UNPACKED, 4000 * features.nnz))
    return features.toarray() if dense and fits else features


def _labels(labels: np.ndarray, fields: dict[str, Any], scores: np.ndarray, source: Source) -> np.ndarray:
    """Class numbers, from numbers or from names."""
    if labels.ndim == 2 and labels.shape[1] > 1:
        return labels  # `Predictions` refuses them for their shape
    classes = max(2, scores.shape[-1]) if scores.ndim > 1 else 2
    names = [str(name) for name in fields.get("class_names", range(classes))]
    if labels.dtype.kind in "US" or {name.lower() for name in names} == {"true", "false"}:
        return read_labels(as_strings("labels", labels), names, source)[0]
    check_minus_one(labels, classes, source)
    return labels


def _about(arrays: _Arrays, meta: dict[str, Any], rows: int, edges: Any) -> dict[str, Any]:
    """The arguments of `Predictions` that say what the rows are about.

    In a user's own file, an array `pairs` counts if it fits the rows. The `edges` are then those that the model saw.
    """
    pairs = arrays.all.get("pairs")
    if pairs is None or not (meta or pairs.shape in ((2, rows), (rows, 2))):
        return {"about": meta.get("about")}
    arrays.use("pairs", "seen_edges")
    links = Links.of(pairs, rows, arrays.all.get("seen_edges", edges), meta.get("bipartite", False))
    return {"links": links, "edge_index": None}


def _groups(arrays: _Arrays, saved: list[str], named: Sequence[str]) -> dict[str, np.ndarray]:
    held = list(arrays.all)
    groups = {name: f"group_{place}" for place, name in enumerate(saved)}
    if missing := set(groups.values()) - set(held):
        raise InputError(f"the array {min(missing)} is missing")
    groups |= {name: held[find_title(held, name, "groups", "group")] for name in named if name not in groups}
    arrays.use(*groups.values())
    return {name: as_strings(name, arrays.all[array]) for name, array in groups.items()}


def _tasks(fields: dict[str, Any], meta: dict[str, Any], own_labels: np.ndarray | None) -> MultiLabel:
    """The `fields` as tasks. In a user's own file, the names of classes may serve as theirs."""
    names = meta.get("task_names", fields.get("task_names", fields.get("class_names")))
    fields = {name: value for name, value in fields.items() if name not in OF_CLASSES}
    if own_labels is not None:
        fields["labels"] = np.where(own_labels == UNLABELLED, np.nan, as_tensor("labels", own_labels))
    return MultiLabel(**fields | {"task_names": names}, copy=False)


def read_prediction_arrays(source: Source, choices: Choices) -> tuple[Predictions | MultiLabel, NodeIds, list[str]]:
    """The predictions, the way in which other files name their rows, and the arrays that were not used."""
    meta, held = storage.load(source.given, "predictions")
    arrays = _Arrays(held, source)
    multilabel = "task_names" in meta or choices.multilabel
    if multilabel and "class_names" in meta:
        raise InputError(f"it was saved with one class a row, so {option('multilabel', True)} does not apply")
    # Where masks hold several splits, a split goes by its number.
    several = [held[name].shape for name in split_names(held) if name in held and held[name].ndim == 2]
    choices = choices.among([*held, *map(str, range(min(several[0]) if several else 0))])
    found = {"labels": arrays.find("labels", LABEL_NAMES, choices.label, "label")}
    found["node_ids"] = arrays.find("node_ids", ID_NAMES, choices.id, "id")
    kind, found[kind] = _scores(arrays, choices)
    found |= {field: arrays.find(field, usual) for field, usual in USUAL.items()}
    if multilabel:
        found["task_names"] = arrays.find("task_names", ("tasknames", "tasks"))
    elif "task_names" in held and found["labels"] is None:
        raise InputError(f"it has an array task_names; for several yes/no tasks, give {option('multilabel', True)}")
    fields: dict[str, Any] = {field: held[name] for field, name in found.items() if name is not None}
    if any(array.ndim == 0 or len(array) > storage.MAX_ROWS for array in fields.values()):
        raise InputError(f"its arrays must have from 1 to {storage.MAX_ROWS:,} rows")
    rows = len(fields[kind])

    texts = fields.keys() & {"node_ids", "class_names", "task_names"}
    fields |= {field: as_strings(field, fields[field]) for field in texts}
    fields |= saved_fields(meta)
    # In a file of ours, -1 is known to mean unlabelled, even if every other label is 1.
    own_labels = fields.pop("labels") if meta and found["labels"] == "labels" else None
    if "labels" in fields and not multilabel:
        fields["labels"] = _labels(fields["labels"], fields, fields[kind], source)
    elif choices.label is None and found["labels"] is None:
        note = f"There is no array labels, so every node is unlabelled; {option('label')} names another array."
        source.note("no_labels", note)
    if "edge_index" in fields and fields["edge_index"].shape[1:] == (2,) and len(fields["edge_index"]) != 2:
        fields["edge_index"] = fields["edge_index"].T
    fields |= _about(arrays, meta, rows, fields.get("edge_index"))
    if "features_data" in held:
        fields["features"] = _features(arrays, bool(meta.get("dense_features")))
    fields["groups"] = _groups(arrays, meta.get("groups", []), choices.groups)
    fields["split"], split_arrays = _split(arrays, choices.split, rows)
    if not meta or choices.split is not None:
        fields["reading"] = dict(fields.get("reading") or {}) | {"parts": parts_text(fields["split"], split_arrays)}

    pred = _tasks(fields, meta, own_labels) if multilabel else Predictions(**fields, copy=False)
    if own_labels is not None and isinstance(pred, Predictions):
        pred = changed(pred, labels=own_labels, positive=fields.get("positive"))  # the default follows the labels
    settled = choices.id is not None or found["node_ids"] in (None, "node_ids")
    return pred, NodeIds(source, Key(rows, found["node_ids"] or "", pred.node_ids), settled), arrays.unused
