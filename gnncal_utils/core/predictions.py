"""`Predictions`: what a model said about every node, with whatever else is known about the graph."""

import copy as copying
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import numpy as np
import scipy.sparse as sp
import torch
from scipy.stats import binomtest
from torch import Tensor

from . import storage
from .arrays import (
    TINY,
    UNLABELLED,
    ArrayLike,
    as_edges,
    as_features,
    as_groups,
    as_labels,
    as_logits,
    as_matrix,
    as_probs,
    as_tensor,
    as_texts,
    rounding_step,
)
from .errors import InputError, check_choice, check_number, check_share
from .graph import adjacency
from .links import Links
from .notes import Note, as_note, codes_of
from .sparse import compact
from .split import ALL_PARTS, Split, parts_of, sized


class Scores:
    """Logits and probabilities, kept in step. `kind` names the one that was given; the other follows from it.

    PyTorch counts the changes that are made to a tensor in place. If one of the two was changed so,
    as by `logits[3] = 0`, it becomes the given one, and the other is computed again.
    """

    def __init__(self, kind: str, values: Tensor, floor: float = TINY) -> None:
        self.floor = floor
        self._take(kind, values)

    def _take(self, kind: str, values: Tensor) -> None:
        self._kind = kind
        self._logits = values if kind == "logits" else values.clamp(min=self.floor).log()
        self._probs = values if kind == "probs" else values.softmax(1)
        self._count_changes()

    def _count_changes(self) -> None:
        self._logit_changes = self._logits._version
        self._prob_changes = self._probs._version

    def _catch_up(self) -> None:
        if self._logits._version != self._logit_changes:
            self._take("logits", as_logits(self._logits))
        elif self._probs._version != self._prob_changes:
            self._take("probs", as_probs(self._probs))

    def __getstate__(self) -> dict[str, Any]:
        self._catch_up()
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Copied tensors count their changes anew."""
        vars(self).update(state)
        self._count_changes()

    @property
    def kind(self) -> str:
        self._catch_up()
        return self._kind

    @property
    def logits(self) -> Tensor:
        self._catch_up()
        return self._logits

    @property
    def probs(self) -> Tensor:
        self._catch_up()
        return self._probs

    @property
    def given(self) -> Tensor:
        return self.logits if self.kind == "logits" else self.probs


@dataclass(frozen=True, eq=False)
class Rows:
    """Checked values, one for each of N rows. An unknown label is -1."""

    scores: Scores
    labels: Tensor
    class_names: list[str]
    split: Split | None = None
    embedding: Tensor | None = None
    node_ids: np.ndarray | None = None
    groups: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    @property
    def logits(self) -> Tensor:
        return self.scores.logits

    @property
    def probs(self) -> Tensor:
        return self.scores.probs

    @property
    def floor(self) -> float:
        return self.scores.floor


NOUNS = {"nodes": "node", "pairs": "pair", "graphs": "graph"}  # what rows can be about, and what one is called


@dataclass(eq=False)
class Context:
    """Checked edges and features of `nodes` rows. Either may be unknown.

    Row i is node i only if the rows are `about` nodes. Other rows have no `edge_index`, so nothing can take them
    for nodes. For pairs, `links` says which they are.
    """

    nodes: int
    edge_index: Tensor | None = None
    features: Tensor | None = None
    feature_names: list[str] | None = None
    about: str = "nodes"
    links: Links | None = None
    _built: tuple[int, sp.csr_array] | None = dataclasses.field(default=None, init=False, repr=False)

    @property
    def adjacency(self) -> sp.csr_array | None:
        """The symmetric 0/1 matrix, shared by all its users. It is built again only if the edges change in place."""
        if self.edge_index is None:
            return None
        changes = self.edge_index._version
        if self._built is None or self._built[0] != changes:
            self._built = (changes, adjacency(as_edges(self.edge_index, self.nodes), self.nodes))
        return self._built[1]


ROW_FIELDS = ("logits", "probs", "floor", "labels", "split", "embedding", "node_ids", "class_names", "groups")
CONTEXT_FIELDS = ("edge_index", "features", "feature_names", "about", "links")
FEW_ROWS = 10  # up to here, labels of only -1 and 1 may be chance

ROUNDED = (
    "The model's probabilities came rounded to steps of {step:g}. Rows were renormalised to sum to 1, "
    "and their NLL and calibration use a floor of {floor:g} in place of 0."
)
SIGNED = "labels are -1 and 1, but classes run from 0 to 1, and -1 marks an unlabelled node"

Fields = dict[str, Any]


def _owned(tensor: Tensor, copy: bool) -> Tensor:
    return tensor.clone() if copy or tensor.is_inference() else tensor


def _scores(old: Scores | None, fields: Fields, copy: bool, notes: list[str]) -> Scores:
    kinds = [kind for kind in ("logits", "probs") if fields.get(kind) is not None]
    floor = fields.get("floor")
    if floor is not None:
        floor = max(TINY, check_number("floor", floor, 0, 1))
    if old is not None and "logits" not in fields and "probs" not in fields:
        return Scores(old.kind, _owned(old.given, copy), floor or TINY) if "floor" in fields else old
    if len(kinds) != 1:
        raise InputError("pass either logits or probs: which kind the scores are is never guessed")
    if kinds == ["logits"]:
        return Scores("logits", _owned(as_logits(fields["logits"]), copy), floor or TINY)

    given = as_matrix("probs", fields["probs"])
    if old is not None and floor is None and torch.equal(given, old.probs):
        return old  # nothing is new, so the logits stay as they are
    probs = as_probs(given)
    if floor is None and (step := rounding_step(given)):
        floor = step / 2
        notes.append(ROUNDED.format(step=step, floor=floor))
    return Scores("probs", _owned(probs, copy), floor or TINY)


def _labels(value: Any, scores: Scores) -> Tensor:
    nodes, classes = scores.given.shape
    if value is None:
        return torch.full([nodes], UNLABELLED)
    given = as_tensor("labels", value)
    if given.shape[:1] != (nodes,):
        shapes = f"{scores.kind} has shape {(nodes, classes)} and labels has shape {tuple(given.shape)}"
        raise InputError(f"{shapes}; both need one row a node")
    return as_labels(given, nodes, classes)


def check_signs(rows: Rows) -> list[str]:
    """Refuse a user's labels that look like -1 and +1 for two classes. With few rows, give a note."""
    labels = rows.labels
    if len(rows.class_names) > 2 or (labels == 0).any() or labels.min() == labels.max():
        return []
    if len(labels) > FEW_ROWS:
        raise InputError(f"{SIGNED}. If -1 means the negative class, pass labels > 0")
    return [f"The {SIGNED}, so those rows are not scored."]


def checked_rows(old: Rows | None, fields: Fields, copy: bool) -> tuple[Rows, list[str]]:
    """`old` with those of `fields` that belong to the rows, and notes on what was guessed."""
    notes: list[str] = []
    scores = _scores(old.scores if old else None, fields, copy, notes)
    nodes, classes = scores.given.shape
    if old is not None and old.scores.given.shape != (nodes, classes):
        # All that was checked against the old shape is checked again. Class names that were never given start anew.
        kept = {field.name: getattr(old, field.name) for field in dataclasses.fields(old)}
        if old.class_names == [str(label) for label in range(len(old.class_names))]:
            kept["class_names"] = None
        fields = kept | fields

    checks = {
        "split": lambda value: sized(value, nodes),
        "embedding": lambda value: _owned(as_matrix("embedding", value, nodes), copy),
        "node_ids": lambda value: as_texts("node_ids", value, nodes),
    }
    new: Fields = {"scores": scores}
    if "labels" in fields:
        new["labels"] = _owned(_labels(fields["labels"], scores), copy)
    for name, check in checks.items():
        if name in fields:
            new[name] = None if fields[name] is None else check(fields[name])
    if "class_names" in fields:
        names = range(classes) if fields["class_names"] is None else fields["class_names"]
        new["class_names"] = as_texts("class_names", names, classes).tolist()
    if "groups" in fields:
        new["groups"] = as_groups(fields["groups"], nodes)
    return Rows(**new) if old is None else dataclasses.replace(old, **new), notes


def _feature_names(fields: Fields, features: Tensor | None) -> list[str] | None:
    """The given names, or else the titles of a pandas table. Numbers and repeated titles name nothing."""
    if features is None:
        return None
    if fields.get("feature_names") is not None:
        return as_texts("feature_names", fields["feature_names"], features.shape[1]).tolist()
    titles = list(getattr(fields.get("features"), "columns", []))
    named = all(isinstance(title, str) for title in titles) and len(set(titles)) == features.shape[1]
    return titles if named else None


def _kind(old: Context, fields: Fields, rows: int) -> Fields:
    """What the rows are about. Giving `links` makes them pairs."""
    links = fields.get("links", old.links)
    if links is None:
        about = fields.get("about", old.about) or "nodes"
        check_choice("about", about, NOUNS)
        if about == "pairs":
            raise InputError("rows that are pairs need their nodes; make them with from_links(pairs, ...)")
        return {"about": about, "links": None}
    if not isinstance(links, Links) or links.pairs.shape[1] != rows or fields.get("about") not in (None, "pairs"):
        raise InputError(f"these rows are pairs of nodes; for {rows:,} other rows, call from_links(pairs, ...) again")
    return {"about": "pairs", "links": links}


def checked_context(old: Context | None, fields: Fields, nodes: int, copy: bool) -> Context:
    """`old` with those of `fields` that belong to the context. Unchanged, it keeps the adjacency that it has built."""
    if old is None:
        old = Context(nodes)
    if old.nodes != nodes:
        fields = {name: getattr(old, name) for name in CONTEXT_FIELDS} | fields
    new: Fields = {}
    for name, check in (("edge_index", as_edges), ("features", as_features)):
        if name in fields:
            new[name] = None if fields[name] is None else _owned(check(fields[name], nodes), copy)
    if "features" in fields or "feature_names" in fields:
        new["feature_names"] = _feature_names(fields, new.get("features", old.features))
    if "about" in fields or "links" in fields:
        new |= _kind(old, fields, nodes)
    context = dataclasses.replace(old, nodes=nodes, **new) if new else old
    if context.about != "nodes" and context.edge_index is not None:
        mend = "; the edges that the model saw go to from_links(edge_index=)" if context.links else ""
        raise InputError(f"edges join rows that are nodes, but these rows are {context.about}{mend}")
    return context


Value = TypeVar("Value")
REMARKS = ("name", "notes", "reading", "calibrated_by", "base_rate")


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
        base_rate: the share of positives that `with_base_rate` has moved two classes' probabilities to. It stays
            with new scores, and goes with a new `calibrated_by`.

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
        base_rate: float | None = None,
    ) -> None:
        fields = {"logits": logits, "probs": probs, "floor": floor, "labels": labels, "split": split}
        fields |= {"embedding": embedding, "node_ids": node_ids, "class_names": class_names, "groups": groups}
        fields |= {"edge_index": edge_index, "features": features, "feature_names": feature_names}
        fields |= {"about": about, "links": links}
        fields |= {"name": name, "notes": notes, "reading": reading, "calibrated_by": calibrated_by}
        fields["base_rate"] = base_rate
        self._assign(fields, copy=copy)

    @torch.inference_mode(False)  # tensors that are made in that mode do not count their changes
    def _assign(self, fields: dict[str, Any], *, copy: bool, from_user: bool = True) -> None:
        """Check the fields and take them. After an error, nothing has changed."""
        for field in fields:
            check_choice("a field's name", field, (*ROW_FIELDS, *CONTEXT_FIELDS, *REMARKS))
        rows, found = checked_rows(getattr(self, "rows", None), fields, copy)
        if from_user and "labels" in fields:
            found += check_signs(rows)
        rate = getattr(self, "base_rate", None)
        if rate is not None and fields.get("calibrated_by", self.calibrated_by) != self.calibrated_by:
            rate = None
        if (rate := fields.get("base_rate", rate)) is not None:
            rate = check_share("base_rate", rate)
            if len(rows.class_names) != 2:
                raise InputError("base_rate is the share of one class among two; with more classes, make it None")
        self.context = checked_context(getattr(self, "context", None), fields, len(rows.labels), copy)
        self.rows = rows
        self.base_rate = rate

        remarks = vars(self) | fields
        notes = [remarks["notes"]] if isinstance(remarks["notes"], str) else remarks["notes"] or ()
        self.notes: tuple[Note, ...] = tuple(map(as_note, [*notes, *(note for note in found if note not in notes)]))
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
    def score_kind(self) -> str:
        """Which of `logits` and `probs` was given. The other follows from it."""
        return self.rows.scores.kind

    @property
    def adjacency(self) -> sp.csr_array | None:
        """(N, N): the symmetric 0/1 matrix of the edges, without loops. It is shared, so do not change it."""
        return self.context.adjacency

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
        return self.probs[mask], self.labels[mask]

    def save(self, path: storage.PathLike) -> None:
        """Write everything to an `.npz` file, which `load_predictions` reads."""
        if Path(path).suffix.lower() != ".npz":
            raise InputError(f"{path}: save() writes .npz; for a table use write_csv(pred, path)")
        meta = {name: getattr(self, name) for name in ("class_names", "feature_names", "floor", *REMARKS)}
        meta["note_codes"] = codes_of(self.notes)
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


def saved_fields(meta: Mapping[str, Any]) -> Fields:
    """The arguments of `Predictions` that a saved file holds in its metadata."""
    fields = {name: meta[name] for name in ("feature_names", "class_names", "floor", *REMARKS) if name in meta}
    if "notes" in meta:
        fields["notes"] = storage.saved_notes(meta)
    if meta.get("calibrated_by") and "base_rate" not in meta:
        from ..legacy.predictions import base_rate_in

        fields["base_rate"] = base_rate_in(str(meta["calibrated_by"]))
    return fields


def other_rate(pred: Predictions, part: str) -> float | None:
    """The share of positives among the labelled rows of `part`, if it is clearly not `pred.base_rate`. Else None."""
    stated = pred.base_rate
    labels = pred.labels[pred.mask(part)]
    if stated is None or not len(labels):
        return None
    positives = int((labels == 1).sum())
    rate = positives / len(labels)
    odds = (rate * (1 - stated), stated * (1 - rate))
    clear = max(odds) > 1.5 * min(odds) and binomtest(positives, len(labels), stated).pvalue < 0.001
    return rate if clear else None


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
