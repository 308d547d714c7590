"""A digest of a user's model or class that changes when what it does may have changed.

It reads the code that is running, not the source file, which may be newer or may be a notebook. It follows that code
to the user's other functions, classes and values. Libraries count by name only. Comments and line numbers do not count.
"""

import dis
import functools
import hashlib
import re
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import joblib
import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
OURS = __name__.partition(".")[0]
# PyG adds these to a layer's class, for speed, when the layer is first made.
ADDED = ("propagate", "_orig_propagate", "edge_updater", "_orig_edge_updater")


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _code_parts(code: CodeType, function: FunctionType) -> Iterator[Any]:
    """Each instruction, and the global values and modules that it reads."""
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            yield from _code_parts(step.argval, function)
            continue
        yield step.opname
        yield step.argval
        if step.opname == "LOAD_GLOBAL":
            yield function.__globals__.get(step.argval)
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError, ValueError):
                yield __import__(step.argval, fromlist=["_"])


def _function_parts(function: FunctionType) -> Iterator[Any]:
    yield from _code_parts(function.__code__, function)
    yield function.__defaults__
    yield function.__kwdefaults__
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # an empty cell
            yield cell.cell_contents


def _members(owner: type | ModuleType) -> Iterator[Any]:
    for name, member in sorted(vars(owner).items()):
        if name not in ADDED and (isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))):
            yield name
            yield member


def _module_parts(module: nn.Module) -> Iterator[Any]:
    """A lazy layer has no weights yet, and its bias holds whatever was in memory."""
    lazy = any(map(nn.parameter.is_lazy, module.parameters(recurse=False)))
    for name, member in vars(module).items():
        yield name
        if name.endswith("_hooks"):  # filed under numbers that count up, as are their options in `_hooks_...`
            yield list(member.values())
        elif "_hooks_" not in name and not (lazy and name in ("_parameters", "_buffers")):
            yield member


def _tensor_parts(tensor: Tensor) -> Iterator[Any]:
    yield from (str(tensor.dtype), tensor.requires_grad)
    if nn.parameter.is_lazy(tensor):
        return
    values = tensor.detach().cpu()
    if values.layout != torch.strided:
        entries = values.to_sparse_coo().coalesce()
        yield entries.indices()
        values = entries.values()
    yield (values.float() if values.dtype == torch.bfloat16 else values).numpy()


class _Reader:
    """Feeds a value and all that it refers to into one digest. `own` is a package that counts even if installed."""

    def __init__(self, own: str) -> None:
        self.own = own
        self.digest = hashlib.sha256()
        self.open: list[int] = []  # the values being read, so that a cycle ends
        self.read_before: dict[int, Any] = {}  # code, which is read once

    def _is_library(self, module: str | None) -> bool:
        package = _package(module)
        if package in (OURS, "torch", "torch_geometric", *sys.builtin_module_names):
            return True
        file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
        return package != self.own and file.startswith(LIBRARY_FOLDERS)

    def _definition(self, value: FunctionType | type | ModuleType) -> Iterator[Any]:
        module = value.__name__ if isinstance(value, ModuleType) else value.__module__
        name = getattr(value, "__qualname__", value.__name__)
        yield name
        if id(value) in self.read_before:
            return
        self.read_before[id(value)] = value
        if isinstance(value, FunctionType) and hasattr(value, "__wrapped__"):
            yield value.__wrapped__
        if _package(module) == OURS:
            from ..legacy.modules import RELEASED_MODULE

            yield RELEASED_MODULE.get(name, module)
        elif self._is_library(module):
            yield module
        elif isinstance(value, FunctionType):
            yield from _function_parts(value)
        else:
            yield from getattr(value, "__bases__", ())
            yield from _members(value)

    def _parts(self, value: Any) -> Iterator[Any]:
        """The simpler values that `value` is made of."""
        if isinstance(value, FunctionType | type | ModuleType):
            yield from self._definition(value)
            return
        yield type(value)
        if isinstance(value, MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, property):
            yield value.fget
        elif isinstance(value, functools.partial | functools.cached_property):
            yield from (getattr(value, name, None) for name in ("func", "args", "keywords"))
        elif isinstance(value, Tensor):
            yield from _tensor_parts(value)
        elif isinstance(value, np.ndarray) or sp.issparse(value):
            yield joblib.hash(value)
        elif isinstance(value, Mapping):
            yield from value.items()
        elif isinstance(value, set | frozenset):
            yield from sorted(value, key=repr)
        elif isinstance(value, list | tuple):
            yield from value
        elif isinstance(value, nn.Module):
            yield from _module_parts(value)
        elif hasattr(value, "__wrapped__"):  # a static method, a class method, or a cached function
            yield value.__wrapped__
        elif hasattr(value, "__dict__") and not self._is_library(type(value).__module__):
            yield vars(value)
        elif hasattr(type(value), "to_dict"):  # a table or a PyG graph
            yield value.to_dict()
        else:
            yield re.sub(r" at 0x\w+", "", repr(value))

    def read(self, value: Any) -> None:
        if value is None or type(value) in (str, bytes, int, float, bool):
            self.digest.update(f"{value!r},".encode())
        elif id(value) not in self.open:
            self.open.append(id(value))
            for part in self._parts(value):
                self.read(part)
            self.open.pop()
            self.digest.update(b";")


def fingerprint(value: object, origin: object = None) -> str:
    """The digest of `value`. The package that defines `origin`, or else `value`, is the user's wherever it lies."""
    reader = _Reader(_package(getattr(origin or value, "__module__", None)))
    reader.read(value)
    return reader.digest.hexdigest()[:16]
