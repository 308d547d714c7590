"""A calibrator's options are dataclass fields, and each declares the values that it takes."""

import json
import math
from collections.abc import Callable
from dataclasses import field, fields, is_dataclass
from typing import Any

import numpy as np

from ..core.errors import InputError, check_choice, check_integer, check_number, check_positive


def _option(default: Any, check: Callable[[str, Any], object]) -> Any:
    return field(default=default, metadata={"check": check})


def whole(default: int, low: int = 1, high: int = 2**32 - 1) -> Any:
    """A whole number from `low` to `high`."""
    return _option(default, lambda name, value: check_integer(name, value, low, high))


def number(default: float, low: float = 0, below: float = math.inf) -> Any:
    """A number in [low, below)."""
    return _option(default, lambda name, value: check_number(name, value, low, below))


def positive_or_none() -> Any:
    """A number above 0. By default it is None, and the fit chooses it."""
    return _option(None, lambda name, value: value is None or check_positive(name, value))


def one_of(*choices: str) -> Any:
    """One of these texts, by default the first."""
    return _option(choices[0], lambda name, value: check_choice(name, value, choices))


def recipe() -> Any:
    """`hsu` fits as the code of Hsu et al. does; `default` is meant for use."""
    return one_of("default", "hsu")


def check_options(calibrator: Any) -> None:
    """A subclass that gives an option another default keeps the range of its parent."""
    for kind in filter(is_dataclass, type(calibrator).__mro__):
        for option in fields(kind):
            if "check" in option.metadata:
                option.metadata["check"](option.name, getattr(calibrator, option.name))


def restored_options(kind: type, options: dict[str, Any]) -> dict[str, Any]:
    """Options as JSON gave them back. A list becomes a tuple again where the default is one."""
    tuples = {option.name for option in fields(kind) if isinstance(option.default, tuple)}
    return {name: tuple(value) if name in tuples and type(value) is list else value for name, value in options.items()}


def saved_options(calibrator: Any) -> dict[str, Any]:
    """The options that go into a file, if they would come back from it unchanged."""
    names = [option.name for option in fields(calibrator) if option.name != "device" and option.init]
    options = {name: getattr(calibrator, name) for name in names}
    for name, value in options.items():
        try:
            stored = json.loads(json.dumps({name: value}, default=np.generic.item))
            same = restored_options(type(calibrator), stored)[name] == value
        except (TypeError, ValueError):
            same = False
        if not same:
            raise InputError(
                f"the option {name} of {calibrator.name} cannot be saved; use numbers, text, None or lists of them"
            )
    return options
