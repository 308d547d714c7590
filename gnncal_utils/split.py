"""Which nodes train a model, which fit a calibrator, and which are scored."""

import torch
from torch import Tensor

from .arrays import ArrayLike, as_indices, as_tensor, refuse_rows
from .errors import InputError
from .storage import MAX_ROWS

PARTS = ("train", "val", "test")


def _is_mask(part: Tensor) -> bool:
    """Booleans, or more zeros and ones than a list of distinct indices could hold."""
    return part.dtype == torch.bool or (len(part) > 2 and bool(((part == 0) | (part == 1)).all()))


def as_part(name: str, value: ArrayLike) -> Tensor:
    """A boolean mask, or else node indices."""
    part = as_tensor(name, [] if value is None else value)
    if part.ndim == 0 or part.numel() != len(part):
        raise InputError(f"{name} has shape {tuple(part.shape)}; pass one mask or one list of node indices")
    part = part.reshape(-1)
    return (
        part.bool().clone()
        if _is_mask(part)
        else as_indices(name, part.clone(), 0, MAX_ROWS, "node indices start at 0")
    )


class Split:
    """Disjoint sets of training, validation and test nodes, held as boolean masks.

    Each part is a mask, a list of node indices or None. A split made of index lists alone grows
    to the size of the graph that it is used with.

    Args:
        train: the nodes whose labels trained the model.
        val: the nodes that stop its training and fit calibrators.
        test: the nodes that are scored.
        num_nodes: the size of the graph, where no part is a mask.

    >>> split = gu.Split(train=[0], val=[1, 2], num_nodes=4)
    >>> split.val.tolist()
    [False, True, True, False]
    """

    def __init__(
        self, train: ArrayLike = None, val: ArrayLike = None, test: ArrayLike = None, *, num_nodes: int | None = None
    ) -> None:
        self._given = [as_part(name, part) for name, part in zip(PARTS, (train, val, test), strict=True)]
        sizes = [len(part) for part in self._given if part.dtype == torch.bool]
        if num_nodes is None:
            num_nodes = sizes[0] if sizes else max(int(part.max()) + 1 if len(part) else 0 for part in self._given)
        if any(size != num_nodes for size in sizes):
            raise InputError(f"the split's masks have lengths {sizes}; expected {num_nodes}, one entry a node")
        masks = []
        for name, part in zip(PARTS, self._given, strict=True):
            if part.dtype != torch.bool:
                as_indices(name, part, 0, num_nodes - 1, f"nodes run from 0 to {num_nodes - 1}")
                part = torch.zeros(num_nodes, dtype=torch.bool).index_fill_(0, part, True)
            masks.append(part)
        self.train, self.val, self.test = masks
        overlap = (self.train & self.val) | (self.test & (self.train | self.val))
        refuse_rows("split", overlap, "the node is in two of train, val and test; the parts must not overlap")

    def __repr__(self) -> str:
        return f"Split({', '.join(f'{name}={int(getattr(self, name).sum())}' for name in PARTS)})"


def sized(split: object, nodes: int) -> Split:
    """`split`, checked against a graph of `nodes` nodes."""
    if not isinstance(split, Split):
        raise InputError(f"split must be a Split(train, val, test); got {type(split).__name__}")
    return split if len(split.train) == nodes else Split(*split._given, num_nodes=nodes)
