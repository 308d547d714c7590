"""`Predictions`: what a model said about every node, with whatever else is known about the graph."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from . import storage
from .arrays import TINY, UNLABELLED, ArrayLike, as_edges, as_features, as_matrix, as_scores, as_texts, rounding_step
from .errors import InputError, check_number
from .graph import adjacency
from .sparse import compact
from .split import PARTS, Split, sized

ROUNDED = (
    "The model's probabilities came rounded to steps of {step:g}. Rows were renormalised to sum to 1, "
    "and their NLL and calibration use a floor of {floor:g} in place of 0."
)


class Predictions:
    """A model's output on all N nodes. Only `labels` and one of `logits` and `probs` are needed.

    Args:
        labels: (N,) classes from 0; -1 marks an unlabelled node.
        logits: (N, K) logits or log-probabilities, or (N,) logits of class 1.
        probs: (N, K) probabilities, or (N,) probabilities of class 1.
        split: the training, validation and test nodes.
        edge_index: (2, E) edges; direction, repeats and loops are ignored.
        embedding: (N, D) hidden vectors, which say what "local" means.
        features: (N, F) node features, dense or sparse.
        node_ids, class_names: distinct texts, carried into files and reports.
        floor: the least probability that NLL and `logits` assume. By default half a step
            where `probs` is rounded to 2, 3 or 4 decimals, else the least normal float32.
        notes: remarks on the input that a report should repeat.
    """

    def __init__(
        self,
        *,
        labels: ArrayLike,
        logits: ArrayLike = None,
        probs: ArrayLike = None,
        split: Split | None = None,
        edge_index: ArrayLike = None,
        embedding: ArrayLike = None,
        features: ArrayLike = None,
        node_ids: ArrayLike = None,
        class_names: Sequence[str] | None = None,
        floor: float | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        if (logits is None) == (probs is None):
            raise InputError("pass either logits or probs: which kind the scores are is never guessed")
        self._kind = "logits" if probs is None else "probs"
        scores, self.labels = as_scores(self._kind, logits if probs is None else probs, labels)
        if floor is None and probs is not None and (step := rounding_step(as_matrix("probs", probs))):
            floor = step / 2
            notes = [*notes, ROUNDED.format(step=step, floor=floor)]
        self.floor = max(TINY, check_number("floor", floor or 0, 0, 1))
        self.logits = scores if probs is None else scores.clamp(min=self.floor).log()
        self.probs = scores.softmax(1) if probs is None else scores
        nodes, classes = scores.shape
        self.split = None if split is None else sized(split, nodes)
        self.edge_index = None if edge_index is None else as_edges(edge_index, nodes)
        self.embedding = None if embedding is None else as_matrix("embedding", embedding, nodes)
        self.features = None if features is None else as_features(features, nodes)
        self.node_ids = None if node_ids is None else as_texts("node_ids", node_ids, nodes)
        names = range(classes) if class_names is None else class_names
        self.class_names: list[str] = as_texts("class_names", names, classes).tolist()
        self.notes = tuple(map(str, notes))

    def mask(self, part: str = "test") -> Tensor:
        """The labelled nodes of `train`, `val` or `test`. Without a split, all of them are test nodes."""
        if part not in PARTS:
            raise InputError(f"part must be train, val or test; got {part!r}")
        labelled = self.labels != UNLABELLED
        return labelled & (part == "test" if self.split is None else getattr(self.split, part))

    def scored(self, part: str = "test") -> tuple[Tensor, Tensor]:
        """`(probs, labels)` of that part, as the metrics take them: `ece(*pred.scored())`."""
        mask = self.mask(part)
        return self.probs[mask], self.labels[mask]

    def save(self, path: storage.PathLike) -> None:
        """Write everything to an `.npz` file, which `load_predictions` reads."""
        if Path(path).suffix.lower() != ".npz":
            raise InputError(f"{path}: save() writes .npz; for a table use write_csv(pred, path)")
        arrays = {name: getattr(self, name) for name in (self._kind, "labels", "edge_index", "embedding")}
        if self.split is not None:
            arrays |= {f"{part}_mask": getattr(self.split, part) for part in PARTS}
        if self.features is not None:
            features = compact(self.features)
            arrays |= storage.pack_csr("features", features) if sp.issparse(features) else {"features": features}
        meta: dict[str, Any] = {"class_names": self.class_names, "floor": self.floor, "notes": self.notes}
        if self.node_ids is not None:
            arrays["node_ids"] = self.node_ids.astype(str)
        if self.features is not None:
            meta["dense_features"] = self.features.layout == torch.strided
        storage.save(path, "predictions", meta, {name: value for name, value in arrays.items() if value is not None})

    def __repr__(self) -> str:
        parts = [name for name in ("edge_index", "embedding", "features") if getattr(self, name) is not None]
        size = f"{len(self.probs)} nodes, {len(self.class_names)} classes"
        return f"Predictions({', '.join([size, repr(self.split) if self.split else 'no split', *parts])})"


def check_predictions(pred: object) -> None:
    if not isinstance(pred, Predictions):
        raise InputError(f"expected Predictions, got {type(pred).__name__}; see Predictions and from_model")


def changed(pred: Predictions, **fields: Any) -> Predictions:
    """A shallow copy with fields that are valid already. New `logits` bring their probabilities."""
    result = copy.copy(pred)
    if "logits" in fields:
        fields = {"probs": fields["logits"].softmax(1), "_kind": "logits", "floor": TINY, **fields}
    vars(result).update(fields)
    return result


def graph_of(pred: Predictions, user: str) -> sp.csr_array:
    """The adjacency matrix, which `user` cannot do without."""
    if pred.edge_index is None:
        raise InputError(f"{user} needs the graph; pass edge_index= (on the command line, --edges FILE)")
    return adjacency(pred.edge_index, len(pred.probs))


def indices(mask: Tensor) -> np.ndarray:
    return np.flatnonzero(mask.numpy())
