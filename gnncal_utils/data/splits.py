"""The two papers' ways to split a graph."""

import math
from typing import Any

import numpy as np

from ..arrays import as_labels
from ..errors import InputError, check_integer
from ..split import Split
from .graph_file import MASKS

PER_CLASS, VALIDATION, TEST = 20, 500, 1000


def _shuffled_classes(graph: Any, rng: np.random.Generator) -> list[np.ndarray]:
    labels = as_labels(graph.y, len(graph.y), math.inf).numpy()
    return [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels[labels >= 0])]


def _checked(train: np.ndarray, val: np.ndarray, test: np.ndarray, nodes: int) -> Split:
    if not (len(train) and len(val) and len(test)):
        raise InputError("the graph has too few labelled nodes for this split; make one with Split(train, val, test)")
    return Split(train, val, test, num_nodes=nodes)


def public_split(graph: Any, index: int = 0) -> Split:
    """The graph's public split number `index`.

    A graph without one gets a split of the Planetoid shape, seeded by `index`: 20 training nodes a
    class, 500 validation and 1,000 test nodes, all in proportion when the graph is smaller.
    """
    check_integer("index", index)
    if all(getattr(graph, name, None) is not None for name in MASKS):
        masks = [getattr(graph, name).reshape(len(graph.y), -1) for name in MASKS]
        check_integer("index", index, 0, max(mask.shape[1] for mask in masks) - 1)
        return Split(*(mask[:, index % mask.shape[1]] for mask in masks))
    rng = np.random.default_rng(index)
    classes = _shuffled_classes(graph, rng)
    share = min(1, sum(map(len, classes)) / (PER_CLASS * len(classes) + VALIDATION + TEST))
    taken = [max(1, min(round(PER_CLASS * share), len(members) // 2)) for members in classes]
    train = np.concatenate([members[:count] for members, count in zip(classes, taken, strict=True)])
    rest = rng.permutation(np.setdiff1d(np.concatenate(classes), train))
    val = min(VALIDATION, len(rest) * VALIDATION // (VALIDATION + TEST))
    return _checked(train, rest[:val], rest[val : val + TEST], len(graph.y))


def kfold_split(graph: Any, split: int = 0, fold: int = 0, *, seed: int = 0) -> Split:
    """The stratified split of Hsu et al.

    15 % of each class is dealt into three folds: `fold` validates and the other two train. As in
    their code, the test nodes are 85 % of the rest (72 % of the graph), shared by the three folds.
    """
    check_integer("fold", fold, 0, 2)
    rng = np.random.default_rng([check_integer("seed", seed), check_integer("split", split)])
    observed, test = [], []
    for members in _shuffled_classes(graph, rng):
        count = len(members) * 15 // 100
        observed.append(members[:count])
        test.append(members[count:][: (len(members) - count) * 85 // 100])
    dealt = np.concatenate(observed)
    validates = np.arange(len(dealt)) % 3 == fold
    return _checked(dealt[~validates], dealt[validates], np.concatenate(test), len(graph.y))
