"""The first and the last steps of `from_model` and `from_loader`: checking options, and making `Predictions`."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ..core.errors import InputError, check_choice
from ..core.notes import CalibrationWarning
from ..core.predictions import Predictions, changed
from .inputs import Inputs
from .outputs import spare_columns, unmasked
from .scoring import Scorer
from .signature import unwrapped


def check_options(model: object, kwargs: object, returns: object) -> None:
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module; got {type(model).__name__}")
    if not isinstance(kwargs, Mapping | None):
        raise InputError(f"kwargs must map the names of forward's parameters to values; got {type(kwargs).__name__}")
    check_choice("returns", returns, (None, "logits", "probs"))


def count_classes(labels: Tensor | None, class_names: Sequence[str] | None) -> int | None:
    if class_names is not None:
        return len(class_names)
    return None if labels is None else int(labels.nan_to_num(posinf=0).max()) + 1


def embedding_module(model: nn.Module, embedding: str | nn.Module | None) -> nn.Module | None:
    if embedding is None:
        return None
    inner = dict(unwrapped(model).named_modules())
    module = (dict(model.named_modules()) | inner).get(embedding) if isinstance(embedding, str) else embedding
    if not isinstance(module, nn.Module):
        raise InputError(f"embedding must be a module of the model or its name: {', '.join(filter(None, inner))}")
    if isinstance(module, torch.jit.ScriptModule):
        raise InputError("TorchScript hides its layers; pass the model before scripting, or assign pred.embedding")
    return unwrapped(module)


def embedding_of(scorer: Scorer, seen: tuple[str, Tensor] | None, scores: Tensor) -> tuple[Tensor, str]:
    """The embedding, and what it is. `seen` is the last hidden layer with the rows of `scores`, if there was one."""
    if seen is not None:
        text, hidden = seen
        if not torch.equal(hidden.cpu(), scores):
            return hidden, text
    elif scorer.embedding is not None:
        raise InputError("the module named as embedding was not called, or does not give one row a node")
    else:
        scripted = any(isinstance(module, torch.jit.ScriptModule) for module in scorer.model.modules())
        cause = "TorchScript hides the model's layers" if scripted else "No hidden layer was found"
        scorer.notes.append(f"{cause}, so the logits serve as the embedding. Assign pred.embedding for another.")
    hidden, masked = unmasked(scores)
    return hidden, "the logits, with masked ones raised to the lowest other" if masked else "the logits"


def with_own_names(own: Inputs, scores: Tensor, fields: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    """`fields`, with the ids and class names that a graph carries, as those of `read_graph` do, where they fit."""
    sizes = {"node_ids": len(scores), "class_names": max(2, scores.reshape(len(scores), -1).shape[1])}
    for field, size in sizes.items():
        values = own.held.get(field)
        if fields.get(field) is None and isinstance(values, Sequence | np.ndarray | pd.Index):
            if len(values) == len(set(map(str, values))) == size:
                fields = fields | {field: values}
            else:
                notes.append(f"{own.title}.{field} was not used, since it does not hold {size:,} distinct names.")
    if isinstance(own_notes := own.held.get("notes"), list | tuple):
        notes += [note for note in own_notes if isinstance(note, str)]
    return fields


def finished(scorer: Scorer, scores: Tensor, returns: str | None, **fields: Any) -> Predictions:
    """The `Predictions` of these scores and `fields`. The scorer's doubts become warnings, and lead the notes."""
    fields["probs" if returns == "probs" else "logits"] = scores
    pred = Predictions(notes=list(dict.fromkeys(scorer.notes)), **fields)
    remarks: list[str] = []
    if fields["class_names"] is None and (spare := spare_columns(pred.probs, pred.labels)):
        remark, serious = spare
        (scorer.doubts if serious else remarks).append(remark)
    for doubt in scorer.doubts:
        warnings.warn(doubt, CalibrationWarning, stacklevel=3)
    return changed(pred, notes=[*scorer.doubts, *pred.notes, *remarks])
