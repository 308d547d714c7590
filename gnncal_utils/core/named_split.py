"""Finding a split under its usual names, on a `Data` or among the arrays of a file."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .arrays import as_tensor
from .errors import InputError, check_integer
from .notes import option
from .split import ALL_PARTS, Split, as_mask, as_part

PART_OF_WORD = {
    **dict.fromkeys(("train", "training", "trn", "tr"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "va"), "val"),
    **dict.fromkeys(("test", "testing", "tst", "te"), "test"),
    **dict.fromkeys(("calib", "calibration", "cal"), "calib"),
}
ID_WORDS = {"id", "ids"}
# What may stand beside a part's word: train_mask, idx_train, valid_node_ids, is_test, trainIdx.
KIND_WORDS = {"mask", "masks", "idx", "idxs", "ind", "inds", "index", "indexes", "indices", "nid", "nids"}
KIND_WORDS |= {"node", "nodes", "set", "split", "is"} | ID_WORDS
# These hold all the parts: as a dict, like OGB's, or as one word for each node.
WHOLE_SPLITS = ("split", "splits", "split_idx", "idx_split", "split_dict", "split_masks", "masks")


class SeveralSplits(InputError):
    """Masks hold several splits, and none was chosen. `problem` is the message without its remedy."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.problem}; say which one was used with split=public_split(data, index), or keep only that one"


def attributes(holder: Any) -> dict[str, Any]:
    """What a mapping, a PyG `Data` or a plain object holds, by name. None counts as absent."""
    if isinstance(holder, Mapping):
        found = dict(holder)
    elif hasattr(holder, "to_dict"):
        found = holder.to_dict()
    else:
        names = [name for name in dir(holder) if not name.startswith("_")]
        found = {name: getattr(holder, name, None) for name in names}
    return {name: value for name, value in found.items() if isinstance(name, str) and value is not None}


def words_of(name: str) -> list[str]:
    """`idx_train`, `idx-train` and `idxTrain` all give idx and train."""
    return re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


def _part_of(name: str) -> str | None:
    others = [word for word in words_of(name) if word not in KIND_WORDS]
    return PART_OF_WORD.get(others[0]) if len(others) == 1 else None


def _masks_of_words(name: str, value: Any) -> dict[str, np.ndarray]:
    """A mask for each part that an array such as ["train", "test", "", ...] names."""
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    if not isinstance(value, list | tuple) and kind not in ("U", "S", "O"):
        return {}
    texts = np.asarray(value).astype(str)
    return {f"{name}[{text}]": texts == text for text in np.unique(texts) if text.strip().lower() in PART_OF_WORD}


def named_parts(mapping: Any) -> dict[str, dict[str, Any]]:
    """For each part that `mapping` holds, its values by the names that they stand under."""
    held = attributes(mapping)
    arrays = {name: value for name, value in held.items() if hasattr(value, "__len__") and not isinstance(value, str)}
    parts: dict[str, dict[str, Any]] = {}
    for name, value in arrays.items():
        if (part := _part_of(name)) and len(words_of(name)) > 1:
            parts.setdefault(part, {})[name] = value
    # Alone, or beside fuller names, a word such as `valid` may mean something else.
    bare = {name: PART_OF_WORD[name.lower()] for name in arrays if name.lower() in PART_OF_WORD}
    if not parts and len(set(bare.values())) > 1:
        for name, part in bare.items():
            parts.setdefault(part, {})[name] = arrays[name]
    for name in WHOLE_SPLITS:
        if isinstance(arrays.get(name), Mapping):
            inner = {f"{name}[{key}]": value for key, value in attributes(arrays[name]).items()}
        else:
            inner = _masks_of_words(name, arrays.get(name))
        for key, value in inner.items():
            if part := _part_of(key.removeprefix(name)):
                parts.setdefault(part, {})[key] = value
    return {part: parts[part] for part in ALL_PARTS if part in parts}


def split_names(mapping: Any) -> list[str]:
    """The names that `split_from` reads, for saying where a split came from."""
    return [name for values in named_parts(mapping).values() for name in values]


def _alternatives(name: str, value: Any, nodes: int) -> list[Any]:
    """One mask or list of indices for each split that `value` holds."""
    if isinstance(value, set | frozenset):
        return [sorted(value)]
    if isinstance(value, list | tuple) and value and np.ndim(value[0]) == 1 and len(value[0]) > 1:
        return list(value)
    array = as_tensor(name, value)
    if array.ndim == 1 or (array.ndim == 2 and 1 in array.shape):
        return [array.reshape(-1)]
    masks = bool(((array == 0) | (array == 1)).all())
    if array.ndim == 2 and masks and nodes in array.shape:
        return list(array.T if len(array) == nodes else array)
    if array.ndim == 2 and not masks and len(array) < array.shape[1]:
        return list(array)
    raise InputError(
        f"{name} has shape {tuple(array.shape)}; expected a mask of shape ({nodes},), a list of node indices, "
        "or one of these for each split"
    )


def named_masks(mapping: Any, nodes: int) -> dict[str, Tensor]:
    """For each part that `mapping` holds, masks of shape (nodes, S). S is the number of splits, or 1."""
    masks: dict[str, Tensor] = {}
    for part, values in named_parts(mapping).items():
        for name, value in values.items():
            if ID_WORDS & set(words_of(name)) and "node_ids" in attributes(mapping):
                raise InputError(f"{name} may hold node_ids or row numbers; give a mask named {part}_mask instead")
            columns = [as_mask(name, as_part(name, one), nodes) for one in _alternatives(name, value, nodes)]
            found = torch.stack(columns, dim=1)
            if not torch.equal(masks.setdefault(part, found), found):
                names = " and ".join(values)
                raise InputError(f"{names} name different nodes; keep one, or say which with {option('split')}")
    counts = {part: mask.shape[1] for part, mask in masks.items()}
    if len(set(counts.values()) - {1}) > 1:
        raise InputError(f"the parts hold different numbers of splits: {counts}")
    return masks


def split_from(mapping: Any, nodes: int, index: int | None = None) -> Split | None:
    """The split that a PyG `Data`, a dict or any object holds under the usual names. None if it holds none.

    Names are such as `train_mask`, `idx_val` or `test_index`; or `split`, for a dict of the parts or a word for each
    node. Masks of shape (N, S) or (S, N) hold several splits, and need an `index`.

    >>> split_from({"idx_train": [0, 1], "valid_mask": [False, False, True, False]}, 4)
    Split(train=2, val=1, test=0)
    """
    masks = named_masks(mapping, nodes)
    if not masks:
        return None
    count = max(mask.shape[1] for mask in masks.values())
    if index is None and count > 1:
        raise SeveralSplits(f"{', '.join(split_names(mapping))} hold several splits ({count})")
    column = check_integer("index", index or 0, 0, count - 1)
    # A part with one column, such as WikiCS's test nodes, is shared by all splits.
    return Split(**{part: mask[:, column % mask.shape[1]].clone() for part, mask in masks.items()}, num_nodes=nodes)
