"""`Predictions`: what a model said about every node, with whatever else is known about the graph.

Every value enters through `Predictions._assign`, whether by the constructor, by `replace` or by assignment.
"""

import copy as copying
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import scipy
import scipy.sparse as sp
import torch
from torch import Tensor

from . import arrays, storage
from .arrays import TINY, UNLABELLED, ArrayLike
from .errors import InputError, check_choice, check_number, check_share
from .graph import adjacency
from .links import Links
from .notes import Note, as_note, codes_of, option, saved_notes, warn
from .positive import GUESSED, named_class, rarer_class, yes_class
from .sparse import compact, scipy_csr
from .split import ALL_PARTS, Split, parts_of, sized

NOUNS = {"nodes": "node", "pairs": "pair", "graphs": "graph"}  # what rows can be about, and what one is called
FEW_ROWS = 10  # up to here, labels of only -1 and 1 may be chance

# The constructor's arguments. Those in ARRAYS must fit the shape of the scores.
SCORES = ("logits", "probs", "floor")
ARRAYS = ("labels", "split", "edge_index", "embedding", "features", "node_ids", "class_names", "groups")
REMARKS = ("name", "notes", "reading", "calibrated_by", "base_rate")
FIELDS = (*SCORES, *ARRAYS, "feature_names", "about", "links", "positive", *REMARKS)
Fields = dict[str, Any]


class _Scores:
    """Logits and probabilities. `kind` names the one that was given, and the other follows from it."""

    def __init__(self, kind: str, values: Tensor, floor: float) -> None:
        self.floor = floor
        self._take(kind, values)

    def _take(self, kind: str, values: Tensor) -> None:
        self.kind = kind
        self.logits = values if kind == "logits" else values.clamp(min=self.floor).log()
        self.probs = values if kind == "probs" else values.softmax(1)
        self._versions = (self.logits._version, self.probs._version)

    @torch.inference_mode(False)  # tensors that are made in that mode have no version
    def in_step(self) -> Self:
        """A change in place, such as `logits[3] = 0`, raises a tensor's version. That one then counts as given."""
        if self.logits._version != self._versions[0]:
            self._take("logits", arrays.as_logits(self.logits))
        elif self.probs._version != self._versions[1]:
            self._take("probs", arrays.as_probs(self.probs))
        return self

    def __getstate__(self) -> Fields:
        return vars(self.in_step())

    def __setstate__(self, state: Fields) -> None:
        vars(self).update(state)
        self._versions = (self.logits._version, self.probs._version)  # those of copies start anew


def _of_scores(name: str) -> Any:
    return property(lambda pred: getattr(pred._scores.in_step(), name))


class Predictions:
    """A model's output on all N nodes, for K classes. Only one of `logits` and `probs` is needed.

    Every argument but `copy` is an attribute afterwards, and may be assigned to. Logits and
    probabilities stay in step.

    Args:
        logits: (N, K) logits or log-probabilities, or (N,) logits of class 1. -inf rules a class out.
        probs: (N, K) probabilities, or (N,) probabilities of class 1.
        labels: (N,) classes from 0; -1, NaN or None marks an unlabelled node. By default all are unlabelled.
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
        positive: the name of the class that the model is there to find. For two classes it is by default the one
            called 1, True or yes, and else the rarer one, with a note. For more it is by default None.

    >>> pred = gu.Predictions(probs=[[0.75, 0.25], [0.5, 0.5]], labels=[0, -1])
    >>> pred.scored()
    (tensor([[0.7500, 0.2500]], dtype=torch.float64), tensor([0]))
    """

    logits: Tensor = _of_scores("logits")
    probs: Tensor = _of_scores("probs")
    floor: float = _of_scores("floor")
    labels: Tensor
    split: Split | None
    edge_index: Tensor | None
    embedding: Tensor | None
    features: Tensor | None
    feature_names: list[str] | None
    node_ids: np.ndarray | None
    class_names: list[str]
    groups: dict[str, np.ndarray]
    name: str | None
    about: str
    links: Links | None
    notes: tuple[Note, ...]
    reading: dict[str, str]
    calibrated_by: str | None
    base_rate: float | None
    positive: str | None
    positive_told: bool  # False if `positive` is the default
    _scores: _Scores
    _built: Fields  # the adjacency, shared by all copies that have the same edges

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
        positive: str | int | None = None,
    ) -> None:
        arguments = locals()
        self._assign({field: arguments[field] for field in FIELDS}, copy=copy)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in FIELDS:
            self._assign({name: value}, copy=True)
            return
        super().__setattr__(name, value)
        if not name.startswith("_"):
            text = f"Predictions has no attribute {name}, so nothing will use it. It has {', '.join(FIELDS)}"
            warn(Note("unknown_attribute", text))

    @torch.inference_mode(False)
    def _assign(self, fields: Fields, *, copy: bool, from_user: bool = True) -> None:
        """Check the fields and take them. After an error, nothing has changed."""
        for name in fields:
            check_choice("a field's name", name, FIELDS)
        old = vars(self)
        notes: list[Note] = []
        scores = _checked_scores(old.get("_scores"), fields, copy, notes)
        shape = scores.probs.shape

        unchecked = fields
        if "_scores" in old and self.probs.shape != shape:
            kept = {name: old[name] for name in (*ARRAYS, "feature_names")}
            if self.class_names == [str(label) for label in range(len(self.class_names))]:
                kept["class_names"] = None
            unchecked = kept | fields
        new = old | {name: value for name, value in fields.items() if name not in SCORES}
        new["_scores"] = scores
        for name in ARRAYS:
            if name in unchecked:
                new[name] = _owned(_checked_array(name, unchecked[name], scores), copy)
        if from_user and fields.get("labels") is not None:
            notes += check_signs(fields["labels"], shape[1])
        if "features" in unchecked or "feature_names" in unchecked:
            new["feature_names"] = _feature_names(unchecked, new["features"])
        if "edge_index" in unchecked:
            new["_built"] = {}
        new["about"], new["links"] = _checked_about(new, fields)
        _settle_remarks(new, old, fields, notes)
        _settle_positive(new, old, fields, from_user)
        old.update(new)

    @property
    def score_kind(self) -> str:
        """Which of `logits` and `probs` was given. The other follows from it."""
        return self._scores.in_step().kind

    @property
    def adjacency(self) -> sp.csr_array | None:
        """(N, N): the symmetric 0/1 matrix of the edges, without loops. It is shared, so do not change it."""
        if self.edge_index is None:
            return None
        source = (id(self.edge_index), self.edge_index._version)
        if self._built.get("source") != source:
            nodes = len(self.labels)
            self._built.update(matrix=adjacency(arrays.as_edges(self.edge_index, nodes), nodes), source=source)
        return self._built["matrix"]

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
        with torch.inference_mode(False):
            for name in ("_scores", "labels"):
                if getattr(result, name) is getattr(self, name):
                    vars(result)[name] = copying.deepcopy(getattr(self, name))
        return result

    def mask(self, part: str = "test") -> Tensor:
        """(N,) booleans: the labelled nodes of `train`, `val`, `calib` or `test`. Without a split, all are `test`."""
        check_choice("part", part, ALL_PARTS)
        labelled = self.labels != UNLABELLED
        return labelled & (part == "test" if self.split is None else getattr(self.split, part))

    def scored(self, part: str = "test") -> tuple[Tensor, Tensor]:
        """`(probs, labels)` of that part, as the metrics take them: `ece(*pred.scored())`."""
        mask = self.mask(part)
        return self.probs[mask], self.labels[mask]

    def save(self, path: storage.PathLike) -> None:
        """Write everything to an `.npz` file, which `load_predictions` reads."""
        check_npz(path)
        storage.save(path, "predictions", *saved_parts(self))

    def __repr__(self) -> str:
        named = [repr(self.name)] if self.name else []
        size = f"{len(self.probs)} {self.about}, {len(self.class_names)} classes"
        split = repr(self.split) if self.split else "no split"
        parts = [name for name in ("edge_index", "embedding", "features") if getattr(self, name) is not None]
        return f"Predictions({', '.join([*named, size, split, *parts])})"


# Checking the fields


def _owned(value: Any, copy: bool) -> Any:
    return value.clone() if isinstance(value, Tensor) and (copy or value.is_inference()) else value


def _checked_scores(old: _Scores | None, fields: Fields, copy: bool, notes: list[Note]) -> _Scores:
    floor = fields.get("floor")
    if floor is not None:
        floor = max(TINY, check_number("floor", floor, 0, 1))
    if old is not None:
        old.in_step()
        if "logits" not in fields and "probs" not in fields:
            return _Scores(old.kind, _owned(getattr(old, old.kind), copy), floor or TINY) if "floor" in fields else old
    if (fields.get("logits") is None) == (fields.get("probs") is None):
        raise InputError("pass either logits or probs: which kind the scores are is never guessed")
    if fields.get("logits") is not None:
        return _Scores("logits", _owned(arrays.as_logits(fields["logits"]), copy), floor or TINY)

    given = arrays.as_matrix("probs", fields["probs"])
    if old is not None and floor is None and torch.equal(given, old.probs):
        return old  # nothing is new, so the logits stay as they are
    probs = arrays.as_probs(given)
    if floor is None and (step := arrays.rounding_step(given)):
        floor = step / 2
        text = (
            f"The model's probabilities came rounded to steps of {step:g}. Rows were renormalised to sum to 1, "
            f"and their NLL and calibration use a floor of {floor:g} in place of 0."
        )
        notes.append(Note("rounded_probabilities", text))
    return _Scores("probs", _owned(probs, copy), floor or TINY)


def _checked_array(name: str, value: Any, scores: _Scores) -> Any:
    nodes, classes = scores.probs.shape
    match name:
        case "labels" if value is None:
            return torch.full([nodes], UNLABELLED)
        case "labels":
            labels = arrays.as_tensor(name, value)
            arrays.check_rows(scores.kind, scores.probs, labels)
            return arrays.as_labels(labels, nodes, classes)
        case "class_names":
            return arrays.as_texts(name, range(classes) if value is None else value, classes).tolist()
        case "groups":
            return arrays.as_groups(value, nodes)
        case _ if value is None:
            return None
        case "split":
            return sized(value, nodes)
        case "edge_index":
            return arrays.as_edges(value, nodes)
        case "embedding":
            return arrays.as_matrix(name, value, nodes)
        case "features":
            return arrays.as_features(value, nodes)
        case "node_ids":
            return arrays.as_texts(name, value, nodes)


def check_signs(value: ArrayLike, classes: int) -> list[Note]:
    """Refuse labels that look like -1 and +1 for two classes. With few rows, give a note."""
    labels = arrays.as_tensor("labels", value)
    if classes > 2 or (labels == 0).any() or not ((labels == -1).any() and (labels == 1).any()):
        return []
    problem = "labels are -1 and 1, but classes run from 0 to 1, and -1 marks an unlabelled node"
    if len(labels) > FEW_ROWS:
        raise InputError(f"{problem}. If -1 means the negative class, pass labels > 0; if not, pass NaN for it")
    return [Note("signed_labels", f"The {problem}, so those rows are not scored.")]


def _feature_names(fields: Fields, features: Tensor | None) -> list[str] | None:
    """The given names, or else the titles of a pandas table. Numbers and repeated titles name nothing."""
    if features is None:
        return None
    if fields.get("feature_names") is not None:
        return arrays.as_texts("feature_names", fields["feature_names"], features.shape[1]).tolist()
    titles = list(getattr(fields.get("features"), "columns", []))
    named = all(isinstance(title, str) for title in titles) and len(set(titles)) == features.shape[1]
    return titles if named else None


def _checked_about(new: Fields, fields: Fields) -> tuple[str, Links | None]:
    """What the rows are about, and their links. Giving `links` makes them pairs."""
    rows = len(new["labels"])
    links = new["links"]
    about = new["about"] or "nodes"
    if links is None:
        check_choice("about", about, NOUNS)
        if about == "pairs":
            raise InputError("rows that are pairs need their nodes; make them with from_links(pairs, ...)")
    elif isinstance(links, Links) and links.pairs.shape[1] == rows and fields.get("about") in (None, "pairs"):
        about = "pairs"
    else:
        raise InputError(f"these rows are pairs of nodes; for {rows:,} other rows, call from_links(pairs, ...) again")
    if about != "nodes" and new["edge_index"] is not None:
        remedy = "; the edges that the model saw go to from_links(edge_index=)" if links else ""
        raise InputError(f"edges join rows that are nodes, but these rows are {about}{remedy}")
    return about, links


def _settle_remarks(new: Fields, old: Fields, fields: Fields, found: list[Note]) -> None:
    """Check the remarks in `new`, add the `found` notes, and drop what the assigned `fields` have made untrue."""
    notes = [new["notes"]] if isinstance(new["notes"], str) else list(new["notes"] or ())
    notes += [note for note in found if note not in notes]
    new["notes"] = tuple(map(as_note, notes))
    new["reading"] = {str(topic): str(text) for topic, text in (new["reading"] or {}).items()}
    for name in ("name", "calibrated_by"):
        new[name] = None if new[name] is None else str(new[name])

    for field, topic in (("edge_index", "edges"), ("split", "parts"), ("features", "features")):
        if field in fields and "reading" not in fields:
            new["reading"].pop(topic, None)
    if "calibrated_by" not in fields and ("logits" in fields or "probs" in fields):
        new["calibrated_by"] = None
    elif "base_rate" not in fields and new["calibrated_by"] != old["calibrated_by"]:
        new["base_rate"] = None
    if new["base_rate"] is not None:
        new["base_rate"] = check_share("base_rate", new["base_rate"])
        if len(new["class_names"]) != 2:
            raise InputError("base_rate is the share of one class among two; with more classes, make it None")


def _settle_positive(new: Fields, old: Fields, fields: Fields, from_user: bool) -> None:
    """Set `positive` in `new`. One that was told stays. A default is found again when a user changes the data."""
    names = new["class_names"]
    told = fields.get("positive")
    if "positive" not in fields:
        same_classes = set(names) == set(old["class_names"])
        if same_classes and (old["positive_told"] or not from_user or not fields.keys() & {"labels", "split"}):
            return
        if old["positive_told"] and old["positive"] in names:
            told = old["positive"]
        elif old["positive_told"] and len(names) == len(old["class_names"]):  # the classes have new names
            told = names[old["class_names"].index(old["positive"])]
    if told is None and new["base_rate"] is not None:
        told = names[1]  # whose share a base rate is, unless another class is named

    new["positive_told"] = told is not None
    new["positive"] = yes_class(names) if told is None else named_class(told, names)
    new["notes"] = tuple(note for note in new["notes"] if note.code != GUESSED)
    if new["positive"] is None and len(names) == 2 and new["about"] == "pairs":
        new["positive"] = names[1]  # a link
    elif new["positive"] is None and len(names) == 2:
        new["positive"], note = rarer_class(names, new["labels"], new["split"], new["_scores"].probs)
        new["notes"] += (note,)
    moved = bool(old) and old["positive"] in names and new["positive"] != old["positive"]
    if moved and "base_rate" not in fields and new["base_rate"] is not None:
        new["base_rate"] = 1 - new["base_rate"]


# For the rest of the package


def check_predictions(pred: object) -> None:
    if hasattr(pred, "task_names"):
        raise InputError("this takes one task at a time, but got a MultiLabel; pass tasks[name]")
    if not isinstance(pred, Predictions):
        raise InputError(f"expected Predictions, got {type(pred).__name__}; see Predictions and from_model")


def positive_column(pred: Predictions) -> int:
    """The place of the positive class among the classes."""
    if pred.positive is None:
        raise InputError(
            f"there are {len(pred.class_names)} classes, so name the one to find with {option('positive')}"
        )
    return pred.class_names.index(pred.positive)


def changed(pred: Predictions, **fields: Any) -> Predictions:
    """`replace` for the package's own use: it copies no array, and trusts that a label of -1 means unlabelled."""
    result = copying.copy(pred)
    result._assign(fields, copy=False, from_user=False)
    return result


def taken(pred: Predictions, rows: np.ndarray) -> Predictions:
    """These rows of `pred`, in this order. They have no edges, since their neighbours are gone."""
    fields = {name: getattr(pred, name) for name in (pred.score_kind, "labels", "embedding", "features", "node_ids")}
    if pred.features is not None and pred.features.layout != torch.strided:
        fields["features"] = scipy_csr(pred.features)
    fields = {name: None if values is None else values[rows] for name, values in fields.items()}
    fields["groups"] = {name: values[rows] for name, values in pred.groups.items()}
    if pred.split is not None:
        fields["split"] = Split(**{part: getattr(pred.split, part)[rows] for part in ALL_PARTS})
    if pred.links is not None:
        fields["links"] = dataclasses.replace(pred.links, pairs=pred.links.pairs[:, rows])
    kept = {name: getattr(pred, name) for name in ("floor", "feature_names", "calibrated_by", "base_rate")}
    return changed(pred, **fields, **kept, edge_index=None, reading={})


def check_npz(path: storage.PathLike) -> None:
    if Path(path).suffix.lower() != ".npz":
        raise InputError(f"{path}: save() writes .npz; for a table use write_csv(pred, path)")


def saved_parts(pred: Predictions) -> tuple[Fields, Fields]:
    """What a file holds: the metadata, and the arrays."""
    meta = {name: getattr(pred, name) for name in ("class_names", "feature_names", "floor", *REMARKS)}
    meta |= {"note_codes": codes_of(pred.notes), "groups": list(pred.groups)}
    held = {name: getattr(pred, name) for name in (pred.score_kind, "labels", "edge_index", "embedding")}
    held |= {f"group_{place}": values.astype(str) for place, values in enumerate(pred.groups.values())}
    if pred.split is not None:
        held |= {f"{part}_mask": getattr(pred.split, part) for part in parts_of(pred.split)}
    if pred.node_ids is not None:
        held["node_ids"] = pred.node_ids.astype(str)
    if pred.about != "nodes":
        meta["about"] = pred.about
    if pred.links is not None:
        held |= {"pairs": pred.links.pairs, "seen_edges": pred.links.seen}
        meta["bipartite"] = pred.links.bipartite
    if pred.features is not None:
        features = compact(pred.features)
        held |= storage.pack_csr("features", features) if sp.issparse(features) else {"features": features}
        meta["dense_features"] = pred.features.layout == torch.strided
    meta["positive"] = pred.positive if pred.positive_told else None
    return meta, {name: value for name, value in held.items() if value is not None}


def saved_fields(meta: Mapping[str, Any]) -> Fields:
    """The arguments of `Predictions` that a saved file holds in its metadata."""
    names = ("feature_names", "class_names", "positive", "floor", *REMARKS)
    fields = {name: meta[name] for name in names if name in meta}
    if "notes" in meta:
        fields["notes"] = saved_notes(meta)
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
    positives = int((labels == positive_column(pred)).sum())
    rate = positives / len(labels)
    odds = (rate * (1 - stated), stated * (1 - rate))
    clear = max(odds) > 1.5 * min(odds) and scipy.stats.binomtest(positives, len(labels), stated).pvalue < 0.001
    return rate if clear else None


def graph_of(pred: Predictions, user: str) -> sp.csr_array:
    """The adjacency matrix, which `user` cannot do without."""
    if pred.about != "nodes":
        raise InputError(f"{user} needs rows that are nodes with neighbours, but these rows are {pred.about}")
    if pred.adjacency is None:
        raise InputError(f"{user} needs the graph; pass {option('edge_index', flag='edges')}")
    return pred.adjacency


def indices(mask: Tensor) -> np.ndarray:
    return np.flatnonzero(mask.numpy())
