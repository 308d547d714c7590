"""What a fit leaves behind.

Everything that is fitted hands its fit over in one way, be it to a file, a rule or another calibrator: `dump_fit`
gives plain values and arrays, and `load_fit` takes them.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from torch import Tensor

from ..core import storage
from ..core.errors import InputError

State = dict[str, Tensor]  # the learned values, by name
Fit = tuple[dict[str, Any], dict[str, Any]]  # values for JSON, and arrays
Value = TypeVar("Value")


@dataclass(frozen=True)
class Record:
    """What the data of a fit was like."""

    inputs: dict[str, int] = field(default_factory=dict)  # the optional inputs that it had, with their widths
    lead: float = 1.0  # see `usual_lead`
    calibrated_by: str | None = None  # the calibrator that had made its scores
    feature_names: list[str] | None = None
    scores: dict[str, Any] | None = None  # see `summarise`; files of format version 1 have none
    positive: str | None = None  # the positive class
    positive_told: bool = False


def prefixed(values: Mapping[str, Value], prefix: str) -> dict[str, Value]:
    """Several states can share one dict or file, each under a prefix of its own."""
    return {prefix + name: value for name, value in values.items()}


def within(values: Mapping[str, Value], prefix: str) -> dict[str, Value]:
    """The entries that were `prefixed` so, under their own names again."""
    return {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}


def joined_fits(fits: Mapping[str, Fit]) -> Fit:
    """The fits of several tasks, by name, as one."""
    arrays: dict[str, Any] = {}
    for place, (_, values) in enumerate(fits.values()):
        arrays |= prefixed(values, f"task{place}_")
    return {"tasks": [[name, meta] for name, (meta, _) in fits.items()]}, arrays


def fits_within(meta: Mapping[str, Any], arrays: Mapping[str, Any]) -> dict[str, Fit]:
    """The fits that `joined_fits` joined. There are none if this is the fit of a single task."""
    tasks = enumerate(meta.get("tasks", ()))
    return {name: (own, within(arrays, f"task{place}_")) for place, (name, own) in tasks}


@contextmanager
def saved_fit(path: storage.PathLike, kind: str) -> Iterator[Fit]:
    """The file's contents. If the block cannot make sense of them, the error says that the file is damaged."""
    with storage.naming(path):
        meta, arrays = storage.load(path, kind)
        if not meta:
            raise InputError(f"this is not a saved {kind}")
        try:
            yield meta, arrays
        except InputError:
            raise
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise InputError(f"this saved {kind} is damaged, or from a newer gnncal; save it again") from error
