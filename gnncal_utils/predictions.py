"""`Predictions`: what a model said about every node, with whatever else is known about the graph."""

import copy as copying
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from . import storage
from .arrays import UNLABELLED, ArrayLike
from .context import Context
from .errors import InputError, check_choice
from .links import Links
from .parts import CONTEXT_FIELDS, ROW_FIELDS, check_signs, checked_context, checked_rows
from .rows import Rows
from .sparse import compact
from .split import ALL_PARTS, Split, parts_of

Value = TypeVar("Value")
REMARKS = ("name", "notes", "reading", "calibrated_by")


class _Attribute(Generic[Value]):
    """An attribute that lives in the rows or the context. What is assigned to it is checked."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, pred: Any, owner: type) -> Value:
        if pred is None:
            return self  # type: ignore[return-value]
        return getattr(pred.context if self.name in CONTEXT_FIELDS else pred.rows, self.name)

    def __set__(self, pred: "Predictions", value: Any) -> None:
        pred._assign({self.name: value}, copy=True)


class Predictions:
    """A model's output on all N nodes, for K classes. Only one of `logits` and `probs` is needed.

    Every argument but `copy` is an attribute afterwards, and may be assigned to. Logits and
    probabilities stay in step.

    Args:
        logits: (N, K) logits or log-probabilities, or (N,) logits of class 1. -inf rules a class out.
        probs: (N, K) probabilities, or (N,) probabilities of class 1.
        labels: (N,) classes from 0; -1 marks an unlabelled node. By default all nodes are unlabelled.
        split: the training, validation and test nodes.
        edge_index: (2, E) edges, or a sparse (N, N) adjacency. Direction, weights, repeats and loops are ignored.
        embedding: (N, D) hidden vectors, which say what "local" means.
        features: (N, F) node features, dense or sparse.
        feature_names: F distinct texts, by which a calibrator finds its features. A pandas table brings its own.
        node_ids, class_names: distinct texts, carried into files and reports.
        groups: for each name, (N,) values such as a country. An audit tests each group.
        name: what a report calls the model.
        about: what the rows are: `nodes` (the default), whole `graphs`, or `pairs`. Only nodes have edges.
        links: for pairs, the `links` of predictions that `from_links` made.
        floor: the least probability that NLL and `logits` assume. By default half a step
            where `probs` is rounded to 2, 3 or 4 decimals, else the least normal float32.
        notes: what was guessed or ignored in the input. A report repeats them.
        reading: how the input was read, as short texts by topic. A report repeats them.
        calibrated_by: the calibrator that made these scores, if one did.
        copy: False saves memory by sharing the caller's arrays, which must then stay unchanged.

    >>> pred = gu.Predictions(probs=[[0.75, 0.25], [0.5, 0.5]], labels=[0, -1])
    >>> pred.scored()
    (tensor([[0.7500, 0.2500]], dtype=torch.float64), tensor([0]))
    """

    rows: Rows
    context: Context
    logits = _Attribute[Tensor]()
    probs = _Attribute[Tensor]()
    floor = _Attribute[float]()
    labels = _Attribute[Tensor]()
    split = _Attribute[Split | None]()
    embedding = _Attribute[Tensor | None]()
    node_ids = _Attribute[np.ndarray | None]()
    class_names = _Attribute[list[str]]()
    groups = _Attribute[dict[str, np.ndarray]]()
    edge_index = _Attribute[Tensor | None]()
    features = _Attribute[Tensor | None]()
    feature_names = _Attribute[list[str] | None]()
    about = _Attribute[str]()
    links = _Attribute[Links | None]()

    def __init__(
        self,
        *,
        labels: ArrayLike = None,
        logits: ArrayLike = None,
        probs: ArrayLike = None,
        split: Split | None = None,
        edge_index: ArrayLike = None,
        embedding: ArrayLike = None,
        features: ArrayLike = None,
        feature_names: Sequence[str] | None = None,
        node_ids: ArrayLike = None,
        class_names: Sequence[str] | None = None,
        groups: Mapping[str, ArrayLike] | None = None,
        name: str | None = None,
        about: str | None = None,
        links: Links | None = None,
        floor: float | None = None,
        notes: Sequence[str] = (),
        reading: Mapping[str, str] | None = None,
        calibrated_by: str | None = None,
        copy: bool = True,
    ) -> None:
        fields = {"logits": logits, "probs": probs, "floor": floor, "labels": labels, "split": split}
        fields |= {"embedding": embedding, "node_ids": node_ids, "class_names": class_names, "groups": groups}
        fields |= {"edge_index": edge_index, "features": features, "feature_names": feature_names}
        fields |= {"about": about, "links": links}
        fields |= {"name": name, "notes": notes, "reading": reading, "calibrated_by": calibrated_by}
        self._assign(fields, copy=copy)

    @torch.inference_mode(False)  # tensors that are made in that mode do not count their changes
    def _assign(self, fields: dict[str, Any], *, copy: bool, from_user: bool = True) -> None:
        """Check the fields and take them. After an error, nothing has changed."""
        for field in fields:
            check_choice("a field's name", field, (*ROW_FIELDS, *CONTEXT_FIELDS, *REMARKS))
        rows, found = checked_rows(getattr(self, "rows", None), fields, copy)
        if from_user and "labels" in fields:
            found += check_signs(rows)
        self.context = checked_context(getattr(self, "context", None), fields, len(rows.labels), copy)
        self.rows = rows

        remarks = vars(self) | fields
        notes = [remarks["notes"]] if isinstance(remarks["notes"], str) else remarks["notes"] or ()
        self.notes: tuple[str, ...] = (*map(str, notes), *(note for note in found if note not in notes))
        self.reading = {str(topic): str(text) for topic, text in (remarks["reading"] or {}).items()}
        self.name = None if remarks["name"] is None else str(remarks["name"])
        self.calibrated_by = None if remarks["calibrated_by"] is None else str(remarks["calibrated_by"])
        if "calibrated_by" not in fields and ("logits" in fields or "probs" in fields):
            self.calibrated_by = None
        if "reading" not in fields:  # what was said of the old edges or split is no longer true
            for field, topic in (("edge_index", "edges"), ("split", "parts"), ("features", "features")):
                if field in fields:
                    self.reading.pop(topic, None)

    @property
    def pairs(self) -> Tensor | None:
        """(2, N): the two nodes of each row, if the rows are pairs."""
        return None if self.links is None else self.links.pairs.clone()

    def replace(self, **fields: Any) -> Self:
        """A copy with other values for some of the constructor's arguments. None removes an optional one.

        The copy has its own scores and labels. It shares the edges, features and embedding that stay.

        >>> pred = gu.Predictions(logits=[[4.0, 0.0]])
        >>> pred.replace(logits=pred.logits / 2).probs.round(decimals=2).tolist()
        [[0.88, 0.12]]
        """
        result = copying.copy(self)
        result._assign(fields, copy=True)
        shared = [name for name in ("scores", "labels") if getattr(result.rows, name) is getattr(self.rows, name)]
        with torch.inference_mode(False):
            copies = {name: copying.deepcopy(getattr(self.rows, name)) for name in shared}
        result.rows = dataclasses.replace(result.rows, **copies)
        return result

    def mask(self, part: str = "test") -> Tensor:
        """(N,) booleans: the labelled nodes of `train`, `val`, `calib` or `test`. Without a split, all are `test`."""
        if part not in ALL_PARTS:
            raise InputError(f"part must be train, val, calib or test; got {part!r}")
        labelled = self.labels != UNLABELLED
        return labelled & (part == "test" if self.split is None else getattr(self.split, part))

    def scored(self, part: str = "test") -> tuple[Tensor, Tensor]:
        """`(probs, labels)` of that part, as the metrics take them: `ece(*pred.scored())`."""
        mask = self.mask(part)
        probs = self.probs[mask]
        vars(probs)["nll_floor"] = self.floor  # so that `nll` gives what a report gives
        return probs, self.labels[mask]

    def save(self, path: storage.PathLike) -> None:
        """Write everything to an `.npz` file, which `load_predictions` reads."""
        if Path(path).suffix.lower() != ".npz":
            raise InputError(f"{path}: save() writes .npz; for a table use write_csv(pred, path)")
        meta = {name: getattr(self, name) for name in ("class_names", "feature_names", "floor", *REMARKS)}
        meta["groups"] = list(self.groups)
        arrays = {name: getattr(self, name) for name in (self.rows.scores.kind, "labels", "edge_index", "embedding")}
        arrays |= {f"group_{place}": values.astype(str) for place, values in enumerate(self.groups.values())}
        if self.split is not None:
            arrays |= {f"{part}_mask": getattr(self.split, part) for part in parts_of(self.split)}
        if self.node_ids is not None:
            arrays["node_ids"] = self.node_ids.astype(str)
        if self.about != "nodes":
            meta["about"] = self.about
        if self.links is not None:
            arrays |= {"pairs": self.links.pairs, "seen_edges": self.links.seen}
            meta["bipartite"] = self.links.bipartite
        if self.features is not None:
            features = compact(self.features)
            arrays |= storage.pack_csr("features", features) if sp.issparse(features) else {"features": features}
            meta["dense_features"] = self.features.layout == torch.strided
        storage.save(path, "predictions", meta, {name: value for name, value in arrays.items() if value is not None})

    def __repr__(self) -> str:
        named = [repr(self.name)] if self.name else []
        size = f"{len(self.probs)} {self.about}, {len(self.class_names)} classes"
        split = repr(self.split) if self.split else "no split"
        parts = [name for name in ("edge_index", "embedding", "features") if getattr(self, name) is not None]
        return f"Predictions({', '.join([*named, size, split, *parts])})"


def check_predictions(pred: object) -> None:
    if not isinstance(pred, Predictions):
        raise InputError(f"expected Predictions, got {type(pred).__name__}; see Predictions and from_model")


def changed(pred: Predictions, **fields: Any) -> Predictions:
    """`replace` for the package's own use: it copies no array, and trusts that a label of -1 means unlabelled."""
    result = copying.copy(pred)
    result._assign(fields, copy=False, from_user=False)
    return result


def graph_of(pred: Predictions, user: str) -> sp.csr_array:
    """The adjacency matrix, which `user` cannot do without."""
    if pred.about != "nodes":
        raise InputError(f"{user} needs rows that are nodes with neighbours, but these rows are {pred.about}")
    matrix = pred.context.adjacency
    if matrix is None:
        raise InputError(f"{user} needs the graph; pass edge_index= (on the command line, --edges FILE)")
    return matrix


def indices(mask: Tensor) -> np.ndarray:
    return np.flatnonzero(mask.numpy())
