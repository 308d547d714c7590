"""Which nodes train a model, which fit a calibrator, which set a threshold, and which are scored."""

import numpy as np
import torch
from torch import Tensor

from .arrays import ArrayLike, as_indices, as_tensor, refuse_rows
from .errors import InputError
from .storage import MAX_ROWS

PARTS = ("train", "val", "test")
ALL_PARTS = (*PARTS, "calib")  # most splits have no calib nodes


def as_part(name: str, value: ArrayLike) -> Tensor:
    """A boolean mask, or else node indices. More zeros and ones than distinct indices could hold are a mask."""
    part = as_tensor(name, [] if value is None else value)
    if part.ndim == 0 or part.numel() != len(part):
        raise InputError(f"{name} has shape {tuple(part.shape)}; pass one mask or one list of node indices")
    part = part.reshape(-1).clone()
    if part.dtype == torch.bool or (len(part) > 2 and ((part == 0) | (part == 1)).all()):
        return part.bool()
    return as_indices(name, part, 0, MAX_ROWS, "node indices start at 0")


def as_mask(name: str, part: Tensor, nodes: int) -> Tensor:
    """The result of `as_part` as a mask of shape (nodes,)."""
    if part.dtype != torch.bool:
        as_indices(name, part, 0, nodes - 1, f"nodes run from 0 to {nodes - 1}")
        return torch.zeros(nodes, dtype=torch.bool).index_fill_(0, part, True)
    if len(part) != nodes:
        raise InputError(f"{name} is a mask of {len(part)} entries; expected {nodes}, one a node")
    return part


def as_rows(rows: ArrayLike, count: int) -> np.ndarray:
    """Some of `count` rows, as row numbers in the given order. `rows` may be a mask or a slice, or None for all."""
    if rows is None or isinstance(rows, slice):
        numbers = np.arange(count)[rows or slice(None)]
    else:
        part = as_part("rows", rows)
        mask = as_mask("rows", part, count)
        numbers = (mask.nonzero()[:, 0] if part.dtype == torch.bool else part).numpy()
    if not len(numbers):
        raise InputError("rows names no row")
    return numbers


class Split:
    """Disjoint sets of training, validation and test nodes, held as boolean masks.

    Each part is a mask, a list of node indices or None. A split made of index lists alone grows
    to the size of the graph that it is used with.

    Args:
        train: the nodes whose labels trained the model.
        val: the nodes that stop its training and fit calibrators.
        test: the nodes that are scored.
        calib: the nodes that set the thresholds of `Acceptance` and `PredictionSets`, and serve nothing else.
        num_nodes: the size of the graph, where no part is a mask.

    >>> split = gu.Split(train=[0], val=[1, 2], num_nodes=4)
    >>> split.val.tolist()
    [False, True, True, False]
    """

    def __init__(
        self,
        train: ArrayLike = None,
        val: ArrayLike = None,
        test: ArrayLike = None,
        *,
        calib: ArrayLike = None,
        num_nodes: int | None = None,
    ) -> None:
        given = zip(ALL_PARTS, (train, val, test, calib), strict=True)
        self._given = {name: as_part(name, part) for name, part in given}
        if num_nodes is None:
            parts = self._given.values()
            sizes = [len(part) for part in parts if part.dtype == torch.bool]
            num_nodes = sizes[0] if sizes else max(int(part.max()) + 1 if len(part) else 0 for part in parts)
        masks = [as_mask(name, part, num_nodes) for name, part in self._given.items()]
        self.train, self.val, self.test, self.calib = masks
        overlap = (self.train & self.val) | (self.test & (self.train | self.val))
        refuse_rows("split", overlap, "the node is in two of train, val and test; the parts must not overlap")
        reused = self.calib & (self.train | self.val | self.test)
        refuse_rows("split", reused, "the node is in calib and in another part; calib nodes must serve nothing else")

    def __repr__(self) -> str:
        return f"Split({', '.join(f'{name}={int(getattr(self, name).sum())}' for name in parts_of(self))})"


def parts_of(split: Split | None) -> tuple[str, ...]:
    """The names of the parts to show or save: calib is among them only if it has nodes."""
    return ALL_PARTS if split is not None and split.calib.any() else PARTS


def sized(split: object, nodes: int) -> Split:
    """`split`, checked against a graph of `nodes` nodes."""
    if not isinstance(split, Split):
        raise InputError(f"split must be a Split(train, val, test); got {type(split).__name__}")
    return split if len(split.train) == nodes else Split(**split._given, num_nodes=nodes)
