"""Notebook parameters. Papermill may pass any of them as text, and it lets a misspelt name through."""

import ast
import difflib
import json
import sys
import warnings
from collections.abc import Collection
from contextlib import suppress
from itertools import pairwise

from ..core.errors import InputError, check_choice, check_integer, check_number


def _unattended_cells() -> list[str]:
    """The cells that this kernel has run. There are none if a person runs it, since then papermill injected nothing."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    request = getattr(shell, "parent_header", None) or {}
    if request.get("content", {}).get("allow_stdin", True):  # Jupyter can answer `input()`, and papermill cannot
        return []
    return shell.user_ns.get("In", []) if shell else []


def _assigned(source: str) -> set[str]:
    with suppress(SyntaxError):
        names = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name))
        return {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return set()


def refuse_unknown(known: Collection[str]) -> None:
    """Stop at a misspelt name in the cell that papermill injects, and warn of any other that nothing declares.

    That cell starts with `# Parameters` and follows the cell of defaults. A user's own cell may do both, which is why
    a name unlike ours does not stop the notebook.
    """
    for defaults, cell in pairwise(_unattended_cells()):
        if not cell.startswith("# Parameters\n") or "dataset" not in _assigned(defaults):
            continue
        for name in sorted(_assigned(cell) - _assigned(defaults) - set(known)):
            if difflib.get_close_matches(name.lower(), known, cutoff=0.7):
                check_choice("a parameter's name", name, known)
            if not name.startswith("PAPERMILL_"):
                warnings.warn(f"{name} is not among the study's parameters: {', '.join(known)}", stacklevel=3)
        return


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


def as_names(name: str, value: object) -> list[str]:
    """Names of columns, from a list or from text such as `country`, `country, year` or `["country"]`."""
    if isinstance(value, str):
        value = [part.strip(" '\"") for part in value.strip("[] ").split(",") if part.strip()]
    if value is not None and not (isinstance(value, list | tuple) and all(isinstance(part, str) for part in value)):
        raise InputError(f"{name} must be a list of names, such as ['country']; got {value!r}")
    return list(value or [])
