"""What a fit leaves behind, in the one form in which it is handed to a file, a rule or another calibrator."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypeVar

from torch import Tensor

from ..core.arrays import ArrayLike, as_tensor
from .shift import Summary

State = dict[str, Tensor]  # the learned values, by name
Value = TypeVar("Value")


def prefixed(values: Mapping[str, Value], prefix: str) -> dict[str, Value]:
    """Several states can share one dict or file, each under a prefix of its own."""
    return {prefix + name: value for name, value in values.items()}


def within(values: Mapping[str, Value], prefix: str) -> dict[str, Value]:
    """The entries that were `prefixed` so, under their own names again."""
    return {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}


@dataclass(frozen=True)
class Record:
    """What the data of a fit was like."""

    inputs: dict[str, int] = field(default_factory=dict)  # the optional inputs that it had, with their widths
    lead: float = 1.0  # see `usual_lead`
    calibrated_by: str | None = None  # the calibrator that had made its scores
    feature_names: list[str] | None = None
    scores: Summary | None = None  # files of format version 1 have none


@dataclass(frozen=True)
class Fit:
    """All that a fitted calibrator has and a new one lacks. `base.fit_of` takes it, and `base.with_fit` gives it."""

    state: State
    class_names: list[str]
    record: Record

    def part(self, prefix: str) -> "Fit":
        """Another fit to the same data, which this one keeps in its state under `prefix`."""
        return replace(self, state=within(self.state, prefix))

    def pack(self) -> tuple[dict[str, Any], State]:
        """Plain values and arrays, for a file."""
        return {"class_names": self.class_names, "record": asdict(self.record)}, self.state

    @classmethod
    def unpack(cls, meta: Mapping[str, Any], arrays: Mapping[str, ArrayLike]) -> "Fit":
        state = {name: as_tensor(name, values) for name, values in arrays.items()}
        return cls(state, meta["class_names"], Record(**meta.get("record", {})))
