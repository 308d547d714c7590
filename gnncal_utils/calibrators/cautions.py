"""What a user is told about a fit, and about data that differs from the data of the fit."""

from collections.abc import Collection, Mapping

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.arrays import TINY
from ..core.errors import InputError
from ..core.notes import warn
from .inputs import OPTIONAL, Inputs
from .labelled import Labelled

NLL_TOLERANCE = 1e-4  # a smaller rise is rounding


def in_words(names: Collection[str]) -> str:
    """Optional inputs, as a message names them."""
    words = [OPTIONAL[name][0] for name in OPTIONAL if name in names]
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"


def match_classes(name: str, fitted: list[str], given: list[str]) -> list[int]:
    """Where each class of the fit stands among the `given` ones. Classes without names match by position."""
    if sorted(fitted) == sorted(given):
        return [given.index(each) for each in fitted]
    unnamed = [str(label) for label in range(len(fitted))]
    if len(fitted) != len(given) or unnamed not in (fitted, given):
        raise InputError(f"{name} was fitted on the classes {fitted}, but the predictions have {given}")
    return list(range(len(fitted)))


def match_features(name: str, fitted: list[str], given: list[str]) -> list[int]:
    """Where each feature of the fit stands among the `given` ones."""
    places = {title: place for place, title in enumerate(given)}
    if missing := [title for title in fitted if title not in places]:
        listed = ", ".join(map(repr, missing[:5])) + (", ..." if len(missing) > 5 else "")
        raise InputError(f"{name} was fitted with {len(fitted):,} features, of which the table lacks: {listed}")
    return [places[title] for title in fitted]


def check_inputs(name: str, wanted: Collection[str], fitted: Mapping[str, int], given: Mapping[str, int]) -> None:
    """Refuse predictions that lack a `wanted` input, or have it with another width than the fit had."""
    for each in sorted(wanted):
        what, how = OPTIONAL[each]
        width = fitted.get(each)
        described = f"{what} of {width:,} columns" if width else what
        if each not in given:
            raise InputError(f"{name} was fitted with {described}, which these predictions lack; {how}")
        if width and given[each] != width:
            raise InputError(f"{name} was fitted with {described}, but these predictions have {given[each]:,} columns")


def _nll(logits: Tensor, labels: Tensor) -> float:
    losses = F.cross_entropy(logits.double().cpu(), labels, reduction="none")
    return float(losses.clamp(max=-np.log(TINY)).mean())


def warn_if_worse(name: str, before: Tensor, after: Tensor, labels: Tensor) -> None:
    """`before` and `after` are the logits of the validation nodes."""
    old = _nll(before, labels)
    new = _nll(after, labels)
    if not new <= old * (1 + NLL_TOLERANCE):
        warn(
            f"{name} raises the NLL of the validation nodes from {old:.4g} to {new:.4g}, so it makes these "
            "confidences worse. Leave them as they are, or use auto"
        )


def warn_of_absent_classes(name: str, inputs: Inputs, val: Labelled, class_names: list[str]) -> None:
    absent = torch.bincount(val.labels, minlength=inputs.classes) == 0
    if inputs.ruled_out is not None:
        absent &= ~inputs.ruled_out.all(0)
    if absent.any():
        names = [class_names[label] for label in absent.nonzero()[:, 0].tolist()]
        warn(
            f"no validation node has the class {' or '.join(map(repr, names[:5]))}"
            f"{f' or one of {len(names) - 5} more' if len(names) > 5 else ''}, so {name} may learn to rule it out. "
            "Label nodes of every class, or use a calibrator that keeps the predictions, such as auto"
        )
