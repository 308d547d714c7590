"""An ensemble (Lakshminarayanan et al. 2017): the mean of several models' probabilities for the same rows.

The mean is one line. The rest of this file sees to it that the members speak of the same rows, classes and graph.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any, overload

import numpy as np
import torch

from ..core.arrays import UNLABELLED
from ..core.errors import InputError
from ..core.links import Links
from ..core.multilabel import MultiLabel, of_tasks
from ..core.notes import Note, listed, warn_and_keep
from ..core.predictions import Predictions, changed, indices, taken
from ..core.split import ALL_PARTS, Split
from ..core.values import ABSENT, places_of
from .matching import in_order_of


@overload
def ensemble(preds: Iterable[Predictions]) -> Predictions: ...
@overload
def ensemble(preds: Iterable[MultiLabel]) -> MultiLabel: ...
def ensemble(preds: Iterable[Any]) -> Predictions | MultiLabel:
    """The mean of several models' probabilities, such as those of one model trained from several seeds.

    The mean is less confident than its members are. So calibrate it afterwards, like any model.

    Args:
        preds: the members, all `Predictions` or all `MultiLabel`. Rows are matched by `node_ids`, and classes and
            tasks by name; if a member has none, by position. Members may lack labels, edges or a split, but those
            that they have must agree. No row may be in one part of a member's split and in another part of another's.

    Returns:
        Predictions in the order of the first member, with the labels, split and groups of all. The embedding and
        the features are those of the first member that has them.

    >>> from gnncal_utils.calibrators.ensemble import ensemble
    >>> one = gu.Predictions(probs=[[0.75, 0.25]], class_names=["cat", "dog"])
    >>> two = gu.Predictions(probs=[[0.5, 0.5]], class_names=["dog", "cat"])
    >>> ensemble([one, two]).probs.tolist()
    [[0.625, 0.375]]
    """
    if isinstance(preds, MultiLabel | str) or not isinstance(preds, Iterable):
        raise InputError(f"preds must be a list with the predictions of each model; got one {type(preds).__name__}")
    members = list(preds)
    if members and all(isinstance(member, MultiLabel) for member in members):
        return _of_tasks(members)
    if not members or not all(isinstance(member, Predictions) for member in members):
        kinds = listed(dict.fromkeys(type(member).__name__ for member in members)) or "none"
        raise InputError(f"preds must hold only Predictions, or only MultiLabel; got {kinds}")

    names = _shared_names("classes", [member.class_names for member in members])
    members = _in_one_row_order([in_order_of("the ensemble", names, member)[0] for member in members])
    for (one, a), (other, b) in combinations(enumerate(members), 2):
        if problem := _disagreement(a, b):
            raise InputError(f"preds[{one}] and preds[{other}] {problem}")
    return changed(members[0], **_mean_scores(members), **_merged(members))


def _of_tasks(members: list[MultiLabel]) -> MultiLabel:
    names = _shared_names("tasks", [member.task_names for member in members])
    tasks = [[member[place] for place in _places(names, member.task_names)] for member in members]
    return of_tasks({name: ensemble(of_members) for name, *of_members in zip(names, *tasks, strict=True)})


def _are_positions(names: Sequence[str]) -> bool:
    """Classes and tasks without names are called 0, 1, ..."""
    return places_of(names, [str(place) for place in range(len(names))]) == list(range(len(names)))


def _places(names: Sequence[str], own: Sequence[str]) -> list[int]:
    """Where each of `names` stands among a member's `own`: by name, or by position if the member has none."""
    places = places_of(names, own)
    return list(range(len(own))) if ABSENT in places and _are_positions(own) else places


def _shared_names(what: str, of_members: list[list[str]]) -> list[str]:
    """The names of the classes or tasks, which every member must have, or else have as many without names."""
    names = next((own for own in of_members if not _are_positions(own)), of_members[0])
    in_order = list(range(len(names)))
    for number, own in enumerate(of_members):
        if len(own) != len(names) or sorted(_places(names, own)) != in_order:
            raise InputError(f"preds[{number}] has the {what} {listed(own)}, and another member has {listed(names)}")
    if not any(ABSENT in places_of(names, own) for own in of_members):
        return of_members[0]
    if any(_places(names, own) != in_order for own in of_members):
        raise InputError(f"some members have no names for their {what}, and the others differ in order; name them all")
    return names


def _in_one_row_order(members: list[Predictions]) -> list[Predictions]:
    counts = [len(member.labels) for member in members]
    if len(set(counts)) > 1:
        raise InputError(f"the members have {counts} rows; each must have scored the same rows")
    with_ids = [member.node_ids.tolist() for member in members if member.node_ids is not None]
    result = []
    for number, member in enumerate(members):
        in_order = np.arange(counts[0])
        rows = in_order if member.node_ids is None else np.array(places_of(with_ids[0], member.node_ids.tolist()))
        if not np.array_equal(np.sort(rows), in_order):
            lacking = [with_ids[0][row] for row in np.flatnonzero(rows == ABSENT)]
            raise InputError(f"preds[{number}] lacks node_ids that an earlier member has: {listed(lacking, 3)}")
        if np.array_equal(rows, in_order):
            result.append(member)
        elif len(with_ids) < len(members):
            raise InputError("some members have no node_ids, and the others differ in order; give all their node_ids")
        else:
            new_number = torch.from_numpy(np.argsort(rows))
            edges = None if member.edge_index is None else new_number[member.edge_index]
            result.append(changed(taken(member, rows), edge_index=edges))
    return result


def _disagreement(a: Predictions, b: Predictions) -> str | None:
    """What two members with rows and classes in one order contradict each other in, if anything."""
    # Rows of "nodes" without edges may be a table that does not say what it is about, so they go with any kind.
    if len({pred.about for pred in (a, b) if pred.about != "nodes" or pred.edge_index is not None}) > 1:
        return f"are about different things: {a.about} and {b.about}"
    if a.links is not None and b.links is not None and not _same_links(a.links, b.links):
        return "have other pairs, or saw other edges; score the same pairs in one order, on one graph"
    differs = (a.labels != b.labels) & (a.labels != UNLABELLED) & (b.labels != UNLABELLED)
    if differs.any():
        hint = "if their rows or classes are in different orders, give both node_ids and class_names"
        return f"give different labels to {_some_rows(a, differs)}; {hint}"
    if a.adjacency is not None and b.adjacency is not None and (a.adjacency != b.adjacency).nnz:
        return "have different edges. If one saw a changed copy of the same graph, pass its replace(edge_index=None)"
    if a.split is not None and b.split is not None:
        for first, second in combinations(ALL_PARTS, 2):
            both = getattr(a.split, first) & getattr(b.split, second)
            both |= getattr(a.split, second) & getattr(b.split, first)
            if both.any():
                return (
                    f"have different splits: {first} in one is {second} in the other for {_some_rows(a, both)}, so "
                    "labels would leak. Train all on one split, or give each a split whose train has every row that "
                    "any member learned from"
                )
    if a.positive_told and b.positive_told and a.positive != b.positive:
        return f"have different positive classes: {a.positive!r} and {b.positive!r}"
    if (a.base_rate is None) != (b.base_rate is None) or not math.isclose(a.base_rate or 0, b.base_rate or 0):
        return f"have different base rates: {a.base_rate} and {b.base_rate}. Apply with_base_rate to the ensemble"
    return None


def _some_rows(pred: Predictions, mask: torch.Tensor) -> str:
    rows = indices(mask)
    first = f"row {rows[0]}" if pred.node_ids is None else f"id {listed(pred.node_ids[rows[:1]].tolist())}"
    return f"{len(rows):,} of {len(mask):,} rows (first {first})"


def _same_links(a: Links, b: Links) -> bool:
    def ends(pairs: torch.Tensor) -> torch.Tensor:
        return pairs if a.bipartite else pairs.sort(0).values  # among nodes of one kind, (u, v) is (v, u)

    if a.bipartite != b.bipartite or not torch.equal(ends(a.pairs), ends(b.pairs)):
        return False
    if a.seen is None or b.seen is None:
        return True
    of_a, of_b = (np.unique(ends(seen).numpy(), axis=1) for seen in (a.seen, b.seen))
    return np.array_equal(of_a, of_b)


def _mean_scores(members: list[Predictions]) -> dict[str, Any]:
    floor = sum(member.floor for member in members) / len(members)
    if any(member.score_kind == "probs" for member in members):
        return {"probs": torch.stack([member.probs for member in members]).mean(0), "floor": floor}
    # The same mean in logarithms, which keep probabilities that would round to 0.
    log_probs = torch.stack([member.logits.log_softmax(1) for member in members])
    return {"logits": log_probs.logsumexp(0) - math.log(len(members)), "floor": floor}


def _merged(members: list[Predictions]) -> dict[str, Any]:
    """All fields but the scores, from members that agree."""

    def first_with(field: str) -> Predictions:
        return next((member for member in members if getattr(member, field) is not None), members[0])

    fields = {name: getattr(first_with(name), name) for name in ("edge_index", "embedding", "features", "node_ids")}
    notes = list(dict.fromkeys(note for member in members for note in member.notes))
    splits = [member.split for member in members if member.split is not None]
    if splits:
        parts: dict[str, Any] = {
            part: torch.stack([getattr(split, part) for split in splits]).any(0) for part in ALL_PARTS
        }
        fields["split"] = Split(**parts)
    if 0 < len(splits) < len(members):
        text = "Some members of the ensemble have no split. They are taken to have been trained on that of the others."
        warn_and_keep(Note("ensemble_split_assumed", text), notes)
    links = [member.links for member in members if member.links is not None]
    calibrators = dict.fromkeys(member.calibrated_by for member in members if member.calibrated_by)
    return fields | {
        "labels": torch.stack([member.labels for member in members]).amax(0),  # a known label is above UNLABELLED
        "feature_names": first_with("features").feature_names,
        "groups": {name: values for member in reversed(members) for name, values in member.groups.items()},
        "about": next((member.about for member in members if member.about != "nodes"), "nodes"),
        "links": max(links, key=lambda each: each.seen is not None, default=None),
        "positive": next((member.positive for member in members if member.positive_told), None),
        "base_rate": members[0].base_rate,
        "calibrated_by": " and ".join(calibrators) or None,
        "name": f"ensemble of {len(members)}",
        "notes": notes,
        "reading": {},
    }
