"""Finding the class scores in what a model returns, and checking that they can be class scores."""

from collections.abc import Container, Mapping
from itertools import permutations
from typing import Any

import torch
from torch import Tensor

from ..core.errors import InputError
from ..core.named_split import attributes

SCORE_NAMES = ("logits", "logit", "log_probs", "probs")
MASKED = -1e4  # a logit at or below this rules its class out, as -inf and -1e9 do


def same_scores(first: Tensor, second: Tensor) -> bool:
    """Equal up to the rounding of sums taken in another order."""
    return first.shape == second.shape and torch.allclose(first.float(), second.float(), 1e-4, 1e-5, equal_nan=True)


def _rows(tensor: Tensor) -> Tensor:
    """Dense graph layers add a batch of one, which is taken off."""
    tensor = tensor.detach().cpu()
    return tensor[0] if tensor.ndim == 3 and len(tensor) == 1 else tensor


def members_of(output: Any) -> dict[Any, Any]:
    """The parts of a tuple, dict or record, by position or name."""
    if isinstance(output, Mapping):
        return dict(output)
    if hasattr(output, "_asdict"):
        return output._asdict()
    if isinstance(output, tuple | list):
        return dict(enumerate(output))
    return {name: value for name, value in attributes(output).items() if not callable(value)}


def _width(scores: Tensor) -> int:
    return 1 if scores.ndim == 1 else scores.shape[1]


def _logits_of_pair(pair: dict[Any, Tensor]) -> Any:
    """The place of the logits, if the other tensor is their softmax or its logarithm. Else None."""
    for logits, other in permutations(pair):
        if any(same_scores(form(pair[logits], -1), pair[other]) for form in (torch.softmax, torch.log_softmax)):
            return logits
    return None


def find_scores(
    output: Any, heights: Container[int] | None, classes: int | None, key: int | str | None
) -> tuple[Any, Tensor]:
    """The place of the scores in `output` (None if it is a tensor), and the scores.

    `heights` are the numbers of rows that scores may have, if those are known. `key` is the user's choice.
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
    if key is not None:
        if key not in tensors:
            raise InputError(f"output={key!r} is not there: {returned}")
        return key, tensors[key]

    found = {place: part for place, part in tensors.items() if part.is_floating_point() and part.ndim in (1, 2)}
    found = {place: part for place, part in found.items() if heights is None or len(part) in heights}
    for name in SCORE_NAMES:
        if name in found:
            return name, found[name]
    if len(found) > 1 and classes:
        widths = (1, 2) if classes <= 2 else (classes,)
        found = {place: part for place, part in found.items() if _width(part) in widths}
    if len(found) == 2 and (logits := _logits_of_pair(found)) is not None:
        return logits, found[logits]
    if not tensors:
        raise InputError(f"{returned} for the nodes to classify; it must return their class scores")
    if len(found) != 1:
        raise InputError(f"{returned}; say which holds the class scores with output=, as in output=0")
    return found.popitem()


def check_scores(scores: Tensor, nodes: int | None, returns: str | None, notes: list[str]) -> None:
    if scores.ndim not in (1, 2) or not scores.numel() or nodes not in (None, len(scores)):
        wanted = "one row a node" if nodes is None else f"one row for each of the {nodes} nodes"
        raise InputError(
            f"the model's output has shape {tuple(scores.shape)}; expected {wanted}. See args= and output=; "
            "for a model that classifies whole graphs, see from_loader"
        )
    if not scores.is_floating_point():
        raise InputError(f"the model's output has the type {scores.dtype}; it must return scores, not chosen classes")
    rows = scores.reshape(len(scores), -1).float()
    in_range = rows.min() >= 0 and rows.max() <= 1
    if returns is None and in_range and (rows.shape[1] == 1 or (rows.sum(1) - 1).abs().max() < 0.01):
        raise InputError("the model's output looks like probabilities; say returns='probs', or returns='logits'")
    if returns is None and in_range:
        notes.append("All scores lie between 0 and 1, as after a sigmoid, yet were taken as logits.")


def spare_columns(probs: Tensor, labels: Tensor) -> tuple[str, bool] | None:
    """A remark on the columns past the last label, and whether they suggest that these are no class scores."""
    labelled = labels >= 0
    classes = max(2, int(labels.max()) + 1)
    spare = int((probs[:, classes:].amax(0) > 0).sum())  # a class that is ruled out everywhere does no harm
    if not labelled.any() or not spare:
        return None
    sizes = f"The model's output has {probs.shape[1]} columns, but the labels run only from 0 to {int(labels.max())}."
    share_predicted = (probs[labelled].argmax(1) >= classes).float().mean()
    if spare == 1 and share_predicted < 0.05:
        return f"{sizes} The last column was taken as a class that no node has.", False
    return (
        f"{sizes} If it is an encoder, these are not class scores: pass the model with its classifier. "
        "If all columns are classes, say so with class_names=."
    ), True


def unmasked(logits: Tensor) -> tuple[Tensor, bool]:
    """Logits that distances can be taken between, and whether any was masked. Those get the lowest of the others."""
    masked = logits <= MASKED
    if not masked.any() or masked.all():
        return logits, False
    return torch.where(masked, logits[~masked].min(), logits), True
