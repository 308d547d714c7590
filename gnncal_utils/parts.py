"""From the arguments of `Predictions` to its two checked parts. Making, replacing and assigning all come here."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from .arrays import (
    TINY,
    UNLABELLED,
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
from .context import NOUNS, Context
from .errors import InputError, check_choice, check_number
from .links import Links
from .rows import Rows, Scores
from .split import sized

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
