"""Finding the class scores in what a model returns, and checking that they can be class scores."""

from collections.abc import Container
from itertools import permutations
from typing import Any

import torch
from torch import Tensor

from ..core.arrays import UNLABELLED, as_labels
from ..core.errors import InputError
from ..core.notes import Note
from ..core.split import ALL_PARTS, Split
from .data import IF_TASKS, members_of

SCORE_NAMES = ("logits", "logit", "log_probs", "probs")
MASKED = -1e4  # a logit at or below this rules its class out, as -inf and -1e9 do
LIKE_PROBABILITIES = "the model's output looks like probabilities; say returns='probs', or returns='logits'"
ROUNDING_STEPS = 4  # how far two passes in low precision may lie apart, in roundings of the largest score


def same_scores(first: Tensor, second: Tensor, epsilon: float) -> bool:
    """Equal up to the rounding of sums taken in another order, in arithmetic with the relative error `epsilon`.

    A small score may be the difference of large terms, so the error is measured against the largest score.
    """
    if first.shape != second.shape:
        return False
    epsilon = max(epsilon, torch.finfo(first.dtype).eps) if first.is_floating_point() else 0
    first, second = first.float(), second.float()
    sizes = first[first.isfinite() & (first > MASKED)].abs()
    rounding = ROUNDING_STEPS * epsilon * float(sizes.max()) if len(sizes) else 0
    return torch.allclose(first, second, rtol=1e-4, atol=max(1e-5, rounding), equal_nan=True)


def _rows(tensor: Tensor) -> Tensor:
    """Dense graph layers add a batch of one, which is taken off."""
    tensor = tensor.detach().cpu()
    return tensor[0] if tensor.ndim == 3 and len(tensor) == 1 else tensor


def class_count(scores: Tensor) -> int:
    """One column stands for two classes."""
    return 2 if scores.ndim == 1 else max(2, scores.shape[1])


def _candidates(tensors: dict[Any, Tensor], labels: Tensor | None, epsilon: float) -> list[Any]:
    """The places of those `tensors` that may be the scores: by their name, their columns, or their probabilities."""
    if named := [name for name in SCORE_NAMES if name in tensors]:
        return named[:1]
    places = list(tensors)
    if len(places) > 1 and labels is not None and (classes := int(labels.nan_to_num(posinf=0).max()) + 1):
        columns = {place: class_count(part) for place, part in tensors.items()}
        places = [place for place in places if columns[place] == max(2, classes)]
        if not places:  # the cause may be the labels, such as regression targets
            as_labels(labels, len(labels), max(columns.values()))
    if len(places) == 2:
        for logits, other in permutations(places):
            forms = (tensors[logits].softmax(-1), tensors[logits].log_softmax(-1), tensors[logits].sigmoid())
            if any(same_scores(form, tensors[other], epsilon) for form in forms):
                return [logits]
    return places


def find_scores(
    output: Any, key: int | str | None, rows: Container[int] | None, labels: Tensor | None, epsilon: float
) -> tuple[Any, Tensor]:
    """The place of the scores in `output` (None if it is a tensor), and the scores.

    `key` is the user's choice. Scores have one of the numbers of `rows`, and a column for each class of the `labels`.
    """
    if isinstance(output, Tensor):
        if key is not None:
            raise InputError(f"output={key!r} chooses among several results, but the model returned one tensor")
        return None, _rows(output)
    members = members_of(output)
    if isinstance(key, int) and key not in members and -len(members) <= key < len(members):
        key = list(members)[key]
    tensors = {place: _rows(part) for place, part in members.items() if isinstance(part, Tensor)}
    listing = ", ".join(f"{place!r} of shape {tuple(part.shape)}" for place, part in tensors.items()) or "no tensor"
    returned = f"the model returned a {type(output).__name__} with {listing}"
    if not tensors:
        raise InputError(f"{returned} for the nodes to classify; it must return their class scores")
    if key is None:
        floats = {place: part for place, part in tensors.items() if part.is_floating_point() and part.ndim in (1, 2)}
        fitting = {place: part for place, part in floats.items() if rows is None or len(part) in rows}
        places = _candidates(fitting, labels, epsilon)
        if len(places) != 1:
            raise InputError(f"{returned}; say which holds the class scores with output=, as in output=0")
        key = places[0]
    if key not in tensors:
        raise InputError(f"output={key!r} is not there: {returned}")
    return key, tensors[key]


def check_no_regression(scores: Tensor, labels: Tensor | None) -> None:
    """One score a row can tell only two classes apart. Ratings from 1 to 5 are whole numbers, but no classes."""
    if labels is not None and scores[0].numel() == 1 and (count := len(labels[labels >= 0].unique())) > 2:
        raise InputError(
            f"the model gives one number a row, for labels with {count:,} values. That looks like regression, "
            "and only classes can be scored"
        )


def _sum_to_one(probs: Tensor) -> bool:
    """Whether the columns share one probability, as after a softmax."""
    return probs[0].numel() > 1 and bool((probs.float().sum(1) - 1).abs().max() < 0.01)


def check_one_choice(scores: Tensor, labels: Tensor, split: Split | None) -> None:
    """For `labels` from one-hot rows. A row without a 1 is unlabelled, or else says no to each of several tasks.

    It is unlabelled if the scores are those of one choice, or if no part of the split has rows of both kinds.
    """
    if _sum_to_one(scores) or _sum_to_one(scores.exp()):
        return
    empty = labels == UNLABELLED
    parts = [empty] if split is None else [empty[getattr(split, part)] for part in ALL_PARTS]
    if any(part.any() and not part.all() for part in parts):
        raise InputError(
            f"the labels have a column for each score, and no 1 in {int(empty.sum()):,} of {len(empty):,} rows. "
            f"{IF_TASKS}. If those rows are unlabelled, give y as class numbers, with -1 for them"
        )


def check_task_logits(scores: Tensor) -> None:
    """Scores of an unstated kind are taken as the logits of tasks only if no sigmoid or softmax has made them."""
    if 0 <= scores.min() <= scores.max() <= 1:
        raise InputError(LIKE_PROBABILITIES)
    if _sum_to_one(scores.exp()):
        raise InputError("the model's output is a log-softmax, which makes one choice; multilabel=True needs logits")


def check_logits(scores: Tensor, notes: list[Note]) -> None:
    """Scores of an unstated kind are taken as logits only if they cannot be probabilities."""
    if not 0 <= scores.min() <= scores.max() <= 1:
        return
    if scores[0].numel() == 1 or _sum_to_one(scores):
        raise InputError(LIKE_PROBABILITIES)
    text = f"All scores lie between 0 and 1, as after a sigmoid, yet were taken as logits. {IF_TASKS}."
    notes.append(Note("logits_like_probabilities", text))


def spare_columns(probs: Tensor, labels: Tensor) -> Note | None:
    """A note on the columns past the last label."""
    labelled = labels >= 0
    classes = max(2, int(labels.max()) + 1)
    spare = int((probs[:, classes:].amax(0) > 0).sum())  # a class that is ruled out everywhere does no harm
    if not labelled.any() or not spare:
        return None
    sizes = f"The model's output has {probs.shape[1]} columns, but the labels run only from 0 to {int(labels.max())}."
    share_predicted = (probs[labelled].argmax(1) >= classes).float().mean()
    if spare == 1 and share_predicted < 0.05:
        return Note("class_without_nodes", f"{sizes} The last column was taken as a class that no node has.")
    return Note(
        "more_columns_than_classes",
        f"{sizes} If it is an encoder, these are not class scores: pass the model with its classifier. "
        "If all columns are classes, say so with class_names=.",
    )
