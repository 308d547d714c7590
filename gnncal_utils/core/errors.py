"""The package's errors, and checks of single options."""

import math
import re
from collections.abc import Collection
from numbers import Integral, Real


class InputError(ValueError):
    """Input that cannot be used. The message names the argument or file, the row and what to do.

    >>> gu.ece([[0.5, 0.5]], [2])  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    gnncal_utils.core.errors.RowError: labels, row 0: 2 is out of range; classes run from 0 to 1, and -1 marks an ...
    """


class RowError(InputError):
    """A fault in one row of an array. File readers restate it with the file's own row number."""

    def __init__(self, name: str, row: int, problem: str) -> None:
        super().__init__(name, row, problem)
        self.name, self.row, self.problem = name, row, problem

    def __str__(self) -> str:
        return f"{self.name}, row {self.row}: {self.problem}"


def check_integer(name: str, value: object, low: int = 0, high: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        span = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        raise InputError(f"{name} must be a whole number, {span}; got {value!r}")
    return int(value)


def check_number(name: str, value: object, low: float = -math.inf, below: float = math.inf) -> float:
    """A finite number in [low, below)."""
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number; got {value!r}")
    if not low <= float(value) < below:
        raise InputError(f"{name} must lie in [{low:g}, {below:g}); got {value!r}")
    return float(value)


def check_positive(name: str, value: object) -> float:
    number = check_number(name, value)
    if number <= 0:
        raise InputError(f"{name} must be above 0; got {value!r}")
    return number


def check_share(name: str, value: object, example: str = "0.05 for 5 %") -> float:
    share = check_number(name, value)
    if not 0 < share < 1:
        raise InputError(f"{name} must be a fraction between 0 and 1, such as {example}; got {value!r}")
    return share


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise InputError(f"{name} must be one of {', '.join(map(str, choices))}; got {value!r}")


def check_name(kind: str, name: object, taken: Collection[str]) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_.+-]{0,49}", name):
        raise InputError(f"a {kind}'s name must be a letter, then up to 49 letters, digits and _.+-; got {name!r}")
    if name.lower() in taken:
        raise InputError(f"the name {name!r} is taken by a built-in {kind}; choose another")
