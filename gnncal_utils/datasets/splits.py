"""The two papers' ways to split a graph."""

import math
from typing import Any

import numpy as np

from ..core.arrays import as_labels
from ..core.errors import InputError, check_integer
from ..core.named_split import named_masks, named_parts, split_from
from ..core.notes import Note, warn
from ..core.split import PARTS, Split

PER_CLASS = 20
VALIDATION = 500
TEST = 1000


def _labels(graph: Any) -> np.ndarray:
    if getattr(graph, "y", None) is None:
        raise InputError("the graph has no labels y to draw a split by; make one with Split(train, val, test)")
    return as_labels(graph.y, len(graph.y), math.inf).numpy()


def _shuffled_classes(labels: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    return [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels[labels >= 0])]


def _checked(train: np.ndarray, val: np.ndarray, test: np.ndarray, nodes: int) -> Split:
    if not (len(train) and len(val) and len(test)):
        raise InputError("the graph has too few labelled nodes for this split; make one with Split(train, val, test)")
    return Split(train, val, test, num_nodes=nodes)


def _training_nodes(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    classes = _shuffled_classes(labels, rng)
    share = min(1, sum(map(len, classes)) / (PER_CLASS * len(classes) + VALIDATION + TEST))
    counts = [max(1, min(round(PER_CLASS * share), len(members) // 2)) for members in classes]
    taken = [node for members, count in zip(classes, counts, strict=True) for node in members[:count]]
    return np.array(taken, dtype=np.int64)


def _completed(labels: np.ndarray, given: dict[str, np.ndarray], seed: int) -> Split:
    """The `given` parts, and the others drawn from the labelled nodes that are in none of them."""
    rng = np.random.default_rng(seed)
    free = labels.copy()
    for nodes in given.values():
        free[nodes] = -1
    train = given["train"] if "train" in given else _training_nodes(free, rng)
    free[train] = -1
    rest = rng.permutation(np.flatnonzero(free >= 0))
    if "val" in given:
        return _checked(train, given["val"], given.get("test", rest[:TEST]), len(labels))
    pool = rest if len(rest) or "test" not in given else rng.permutation(given["test"])
    count = min(VALIDATION, max(1, len(pool) * VALIDATION // (VALIDATION + TEST)))
    val = pool[:count]
    test = np.setdiff1d(given["test"], val) if "test" in given else pool[count : count + TEST]
    return _checked(train, val, test, len(labels))


def _own_or_drawn(graph: Any, index: int) -> tuple[Split, Note | None]:
    """The split, and a note on what was drawn."""
    named = named_parts(graph)
    if not named:
        split = _completed(_labels(graph), {}, index)
        train, val, test = (int(getattr(split, part).sum()) for part in PARTS)
        sizes = f"{train:,} training, {val:,} validation and {test:,} test nodes"
        return split, Note("seeded_split", f"The graph has no public split, so a seeded one stands in: {sizes}.")
    nodes = graph.num_nodes if getattr(graph, "y", None) is None else len(graph.y)
    whole = set(PARTS) <= set(named)
    several = any(mask.shape[1] > 1 for mask in named_masks(graph, nodes).values())
    own = split_from(graph, nodes, index if whole or several else 0)
    assert own is not None
    if whole:
        return own, None
    given = {part: np.flatnonzero(getattr(own, part).numpy()) for part in PARTS if part in named}
    drawn = _completed(np.where(own.calib.numpy(), -1, _labels(graph)), given, index)
    split = Split(drawn.train, drawn.val, drawn.test, calib=own.calib)
    text = f"The graph's split lacks a part: it has only {' and '.join(named)} nodes, so the rest was drawn: {split}."
    return split, Note("split_completed", text)


def public_split(graph: Any, index: int = 0) -> Split:
    """The graph's own split, or else a seeded one of the Planetoid shape (Yang et al. 2016).

    That shape is 20 training nodes a class, 500 validation and 1,000 test nodes, all in proportion when the
    graph is smaller. If the graph has only some of the three parts, they stay and the rest is drawn, with a warning.

    Args:
        graph: a PyG `Data` of N nodes. Its split is found under the usual names, such as `train_mask`, `idx_val` or
            `test_idx`. Masks of shape (N, S) or (S, N) hold S splits.
        index: which of those splits to take; or the seed, for a graph without a split.

    Returns:
        A `Split` with masks of shape (N,).

    >>> gu.public_split(gu.load_graph("synthetic"))
    Split(train=120, val=500, test=1000)
    """
    split, note = _own_or_drawn(graph, check_integer("index", index))
    if note and note.code == "split_completed":
        warn(note)
    return split


def split_remark(graph: Any) -> Note | None:
    """What `public_split` puts in the place of a missing split; None if the graph has all three parts."""
    return None if set(PARTS) <= set(named_parts(graph)) else _own_or_drawn(graph, 0)[1]


def kfold_split(graph: Any, split: int = 0, fold: int = 0, *, seed: int = 0) -> Split:
    """The stratified split of Hsu et al. (2022), whatever split the graph itself has.

    15 % of each class is divided among three folds: one validates and the other two train. As in
    their code, the test nodes are 85 % of the rest (72 % of the graph), shared by the three folds.

    Args:
        graph: a PyG `Data` with labels `y` of shape (N,). Nodes labelled -1 are in no part.
        split: which draw of the 15 % to take; the paper uses 0 to 4.
        fold: the fold that validates, 0 to 2.
        seed: gives another series of draws.

    Returns:
        A `Split` with masks of shape (N,).

    >>> graph = gu.load_graph("synthetic")
    >>> torch.equal(gu.kfold_split(graph, fold=0).test, gu.kfold_split(graph, fold=1).test)
    True
    """
    check_integer("fold", fold, 0, 2)
    rng = np.random.default_rng([check_integer("seed", seed), check_integer("split", split)])
    observed = []
    test = []
    for members in _shuffled_classes(_labels(graph), rng):
        count = len(members) * 15 // 100
        observed.append(members[:count])
        test.append(members[count:][: (len(members) - count) * 85 // 100])
    if not observed:
        raise InputError("the graph has no labelled nodes")
    pool = np.concatenate(observed)
    if len(pool) < 2:
        raise InputError("the graph has too few labelled nodes for a split that takes 15 % of each class")
    validates = np.arange(len(pool)) % 3 == fold
    return _checked(pool[~validates], pool[validates], np.concatenate(test), len(graph.y))
