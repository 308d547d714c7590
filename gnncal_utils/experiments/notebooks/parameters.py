"""Notebook parameters. Papermill may pass any of them as text, and it lets a misspelt name through."""

import ast
import difflib
import json
import sys
from collections.abc import Collection
from contextlib import suppress
from itertools import pairwise

from ...core.errors import InputError, check_choice, check_integer, check_number
from ...core.notes import Note, warn

COMMON = ("dataset", "profile", "seeds", "device", "output_dir")  # every notebook declares these
INJECTED = "# Parameters\n"  # papermill's mark on the cell that it adds after the defaults


def _assigned(source: str) -> set[str]:
    with suppress(SyntaxError):
        names = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name))
        return {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return set()


def _undeclared() -> set[str]:
    """The parameters that papermill has passed, and for which the notebook has no default."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    request = getattr(shell, "parent_header", None) or {}
    if shell is None or request.get("content", {}).get("allow_stdin", True):
        return set()  # a person runs the notebook: Jupyter can answer `input()`, and papermill cannot
    for defaults, cell in pairwise(shell.user_ns.get("In", [])):
        if cell.startswith(INJECTED) and "dataset" in _assigned(defaults):
            return {name for name in _assigned(cell) - _assigned(defaults) if not name.startswith("PAPERMILL_")}
    return set()


def refuse_unknown(known: Collection[str]) -> None:
    """Stop at a misspelt parameter. One that is unlike ours only gives a warning, since a user's cell may need it."""
    for name in sorted(_undeclared() - set(known)):
        if difflib.get_close_matches(name.lower(), known, cutoff=0.7):
            check_choice("a parameter's name", name, known)
        warn(Note("unknown_parameter", f"{name} is not among the study's parameters: {', '.join(known)}"))


def _parsed(value: object) -> object:
    if isinstance(value, str):
        with suppress(ValueError):
            return json.loads(value.lower().replace("none", "null"))
    return value


def as_seeds(value: object) -> list[int] | None:
    seeds = _parsed(f"[{value}]" if isinstance(value, str) and "," in value and "[" not in value else value)
    if seeds is None:
        return None
    if not isinstance(seeds, list | tuple | range) or not seeds:
        raise InputError(f"seeds must be a list such as [0, 1, 2], or None for the profile's; got {value!r}")
    checked = [check_integer("each of seeds", seed, 0, 2**32 - 1) for seed in seeds]
    if len(set(checked)) < len(checked):
        raise InputError(f"seeds must differ from each other; got {value!r}")
    return checked


def as_flag(name: str, value: object) -> bool:
    check_choice(name, flag := _parsed(value), (True, False))
    return bool(flag)


def as_number(name: str, value: object) -> float:
    return check_number(name, _parsed(value), 0)


def as_path(name: str, value: object) -> str | None:
    if value is not None and not isinstance(value, str):
        raise InputError(f"{name} must be the path of a file; got {value!r}")
    return value or None


def as_name(name: str, value: object) -> str | int | None:
    """A column or a class. Papermill turns a name such as 1 or True into that value."""
    if value is not None and not isinstance(value, str | int):
        raise InputError(f"{name} must be one name; got {value!r}")
    return None if value == "" else value


def as_names(name: str, value: object) -> list[str]:
    """Names of columns, from a list or from text such as `country`, `country, year` or `["country"]`."""
    if isinstance(value, str):
        value = [part.strip(" '\"") for part in value.strip("[] ").split(",") if part.strip()]
    if value is not None and not (isinstance(value, list | tuple) and all(isinstance(part, str) for part in value)):
        raise InputError(f"{name} must be a list of names, such as ['country']; got {value!r}")
    return list(value or [])


# The parameters that only some notebooks have, each with its conversion
EXTRAS = {
    "predictions": as_path,
    "edges": as_path,
    "features": as_path,
    "groups": as_names,
    "normalize": as_flag,
    "weight_decay": as_number,
    "label": as_name,
    "id": as_name,
    "split": as_name,
    "positive": as_name,
    "prob": as_names,
    "logit": as_names,
}
