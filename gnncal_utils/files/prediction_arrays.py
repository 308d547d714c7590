"""Predictions as `.npz`: what `Predictions.save` wrote, or a user's own arrays."""

from typing import Any

import numpy as np

from ..core import storage
from ..core.errors import InputError
from ..core.named_split import SEVERAL, split_from, split_names
from ..core.notes import listed
from ..core.predictions import Predictions, changed
from ..core.split import Split
from .matrix_files import as_strings
from .node_ids import Key, Nodes
from .row_kinds import kind_in_arrays
from .table_columns import ID_NAMES, LABEL_NAMES, NONE, Choices, named_as_usual, named_by_user
from .table_labels import read_labels, refuse_signed
from .table_split import SPLIT_NAMES, parts_text

# Each argument of `Predictions` that an array of the same name gives, and other usual names for it.
USUAL = {
    "logits": ("logit",),
    "probs": ("prob", "proba", "probabilities"),
    "edge_index": ("edgeindex", "edges"),
    "embedding": ("embeddings", "emb"),
    "features": ("x", "nodefeatures"),
    "class_names": ("classnames", "classes"),
}
SAVED = ("feature_names", "class_names", "floor", "notes", "name", "reading", "calibrated_by")
CSR_PARTS = ("data", "indices", "indptr", "shape")


class _Arrays:
    """The file's arrays, and which of them have not been used."""

    def __init__(self, arrays: storage.Arrays, notes: list[str]) -> None:
        self.all = arrays
        self.unused = list(arrays)
        self.notes = notes

    def use(self, *names: str) -> None:
        self.unused = [name for name in self.unused if name not in names]

    def find(self, field: str, usual: tuple[str, ...], name: str | None = None, option: str = "") -> str | None:
        """The name of the array that the user named, or `field`, or else the only usual one."""
        if name is not None:
            place = named_by_user(list(self.all), name, option)
            found = [] if place is None else [list(self.all)[place]]
        elif field in self.unused:
            found = [field]
        else:
            free = [one for one in self.unused if self.all[one].ndim]
            found = [free[place] for place in named_as_usual(free, (field, *usual))]
            if len(found) > 1:
                mend = f"say which with {option}" if option else f"name one {field}"
                raise InputError(f"any of the arrays {listed(found)} may be the {field}; {mend}")
            self.notes += [f"The array {one!r} was taken for the {field}." for one in found]
        self.use(*found)
        return found[0] if found else None


def _split(arrays: _Arrays, name: str | None, nodes: int) -> tuple[Split | None, str]:
    """The split, and the names that it came from. `name` is an array of words, or a number among several splits."""
    held = {key: value for key, value in arrays.all.items() if value.ndim}
    index = int(name) if name is not None and name.isdecimal() else None
    if name is not None and name.lower() == NONE:
        return None, ""
    source = None
    if name is not None and index is None:
        source = arrays.find("split", (), name, "--split")
    elif not split_names(held):
        source = next((key for key in arrays.unused if key in held and named_as_usual([key], SPLIT_NAMES)), None)
    if source is not None and source not in split_names(held):
        held = {"split": arrays.all[source]}
    try:
        split = split_from(held, nodes, index)
    except InputError as error:
        raise InputError(str(error).replace(SEVERAL, "say which one the model used with --split 0, 1, ...")) from None
    if split is None and (name is not None or source == "split"):
        raise InputError(f"{source or name!r} is no split: give the words train, val and test, or masks. See --split")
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


def _labels(labels: np.ndarray, parts: dict[str, Any], scores: np.ndarray, notes: list[str]) -> np.ndarray:
    """Class numbers, from numbers or from names."""
    classes = max(2, scores.shape[-1]) if scores.ndim > 1 else 2
    if labels.dtype.kind in "US":
        names = [str(name) for name in parts.get("class_names", range(classes))]
        return read_labels(as_strings("labels", labels), names, notes)
    if "floor" not in parts:  # our own files mean what they say
        refuse_signed(labels, classes)
    return labels


def read_arrays(path: storage.PathLike, choices: Choices, notes: list[str]) -> tuple[Predictions, Nodes, list[str]]:
    """The predictions, the way in which other files name their rows, and the arrays that were not used."""
    meta, held = storage.load(path, "predictions")
    arrays = _Arrays(held, notes)
    # Where masks hold several splits, a split goes by its number.
    several = [held[name].shape for name in split_names(held) if name in held and held[name].ndim == 2]
    choices = choices.among([*held, *map(str, range(min(several[0]) if several else 0))])
    found = {"labels": arrays.find("labels", LABEL_NAMES, choices.label, "--label")}
    found["node_ids"] = arrays.find("node_ids", ID_NAMES, choices.id, "--id")
    if "logits" in held or "probs" in held:  # beside a documented name, no other is looked for
        found |= {kind: arrays.find(kind, ()) for kind in ("logits", "probs")}
    found |= {field: arrays.find(field, usual) for field, usual in USUAL.items() if field not in found}
    parts: dict[str, Any] = {field: held[name] for field, name in found.items() if name is not None}
    if ("logits" in parts) == ("probs" in parts):
        raise InputError(f"it needs either logits or probs; it has {listed(held)}")
    if any(array.ndim == 0 or len(array) > storage.MAX_ROWS for array in parts.values()):
        raise InputError(f"its arrays must have from 1 to {storage.MAX_ROWS:,} rows")
    scores = parts["logits" if "logits" in parts else "probs"]

    parts |= {field: as_strings(field, parts[field]) for field in ("node_ids", "class_names") if field in parts}
    parts |= {field: meta[field] for field in SAVED if field in meta}
    # In a file of ours, -1 is known to mean unlabelled, even if every other label is 1.
    own_labels = parts.pop("labels") if meta and found["labels"] == "labels" else None
    if "labels" in parts:
        parts["labels"] = _labels(parts["labels"], parts, scores, notes)
    elif choices.label is None and own_labels is None:
        notes.append("There is no array labels, so every node is unlabelled; --label names another array.")
    if "edge_index" in parts and parts["edge_index"].shape[1:] == (2,) and len(parts["edge_index"]) != 2:
        parts["edge_index"] = parts["edge_index"].T
    parts |= kind_in_arrays(meta, held, len(scores), parts.get("edge_index"))
    if "links" in parts:
        arrays.use("pairs", "seen_edges")
    if "features_data" in held:
        parts["features"] = _features(arrays, bool(meta.get("dense_features")))
    saved_groups = {name: f"group_{place}" for place, name in enumerate(meta.get("groups", []))}
    if missing := set(saved_groups.values()) - set(held):
        raise InputError(f"the array {min(missing)} is missing")
    groups = saved_groups | {
        name: str(arrays.find("", (), name, "--group")) for name in choices.groups if name not in saved_groups
    }
    arrays.use(*groups.values())
    parts["groups"] = {name: as_strings(name, held[source]) for name, source in groups.items()}
    parts["split"], source = _split(arrays, choices.split, len(scores))
    if not meta or choices.split is not None:
        parts["reading"] = dict(parts.get("reading") or {}) | {"parts": parts_text(parts["split"], source)}

    pred = Predictions(**parts, copy=False)
    if own_labels is not None:
        pred = changed(pred, labels=own_labels)
    key = Key(len(scores), found["node_ids"] or "", pred.node_ids)
    settled = choices.id is not None or found["node_ids"] in (None, "node_ids")
    return pred, Nodes(key, settled, notes=notes), arrays.unused
