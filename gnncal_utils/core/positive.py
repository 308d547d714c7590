"""Which class is the positive one: the class that a model is there to find, such as fraud."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .arrays import UNLABELLED
from .errors import InputError
from .notes import Note, listed, option
from .split import Split
from .values import canonical

YES = ("1", "true", "yes")
GUESSED = "positive_guessed"


def named_class(value: object, class_names: Sequence[str]) -> str:
    """The class that a user means by `value`. It is a class's name, or else a whole number that gives its place."""
    if isinstance(value, Tensor | np.generic):
        value = value.item()
    for name in class_names:
        if name == value:
            return name
    for name in class_names:
        if canonical(name) == canonical(value):
            return name
    if canonical(value).lower() in YES and (yes := yes_class(class_names)):
        return yes
    if isinstance(value, int) and 0 <= value < len(class_names):
        return class_names[value]
    raise InputError(f"{option('positive', str(value))} names no class; the classes are {listed(class_names)}")


def yes_class(class_names: Sequence[str]) -> str | None:
    """The one of two classes that is called 1, True or yes, if there is one."""
    found = [name for name in class_names if canonical(name).lower() in YES]
    return found[0] if len(class_names) == 2 and len(found) == 1 else None


def rarer_class(class_names: Sequence[str], labels: Tensor, split: Split | None, probs: Tensor) -> tuple[str, Note]:
    """The rarer of two classes, and a note that says so. Test labels do not count where there is a split.

    Where the labels do not tell, the mean probabilities do, and then the names. The order of the classes never does.
    """
    known = labels != UNLABELLED
    if split is not None:
        known &= split.train | split.val | split.calib
    counts = torch.bincount(labels[known], minlength=2).tolist()
    *_, name = min(zip(counts, probs.mean(0).tolist(), class_names, strict=True))
    text = f"The positive class is taken to be {name!r}, the rarer one. To choose, pass {option('positive')}"
    return name, Note(GUESSED, text)
