"""One call of a model: its arguments, and where each is from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

from torch import nn

from .inputs import Inputs
from .signature import class_name, parameters_of


@dataclass(frozen=True, eq=False)
class Argument:
    """The `value` for the parameter `name`. `source` says where it is from, as in `data.x`."""

    name: str
    source: str
    value: Any
    by_name: bool = False
    given: bool = False  # by the user

    @property
    def key(self) -> str:
        """The name under which `data` holds the value, if it does."""
        return self.source.removeprefix("data.")


Call = list[Argument]


def describe(model: nn.Module, call: Call) -> str:
    return f"{class_name(model)}({', '.join(f'{argument.name}={argument.source}' for argument in call)})"


def given_argument(name: str, value: Any, inputs: Inputs, by_name: bool) -> Argument:
    sources = [f"data.{key}" for key, held in inputs.held.items() if held is value]
    if value is inputs.data:
        sources = ["data"]
    elif value is None or isinstance(value, bool | int | float):
        sources = [repr(value)]
    return Argument(name, sources[0] if sources else f"<your {type(value).__name__}>", value, by_name, given=True)


def given_call(model: nn.Module, inputs: Inputs, args: Any, kwargs: Mapping[str, Any]) -> Call:
    """The call that the user spelt out."""
    values = args if isinstance(args, Sequence) else [args]
    names = [parameter.name for parameter in parameters_of(model) if parameter.kind <= Parameter.POSITIONAL_OR_KEYWORD]
    names += [f"args[{place}]" for place in range(len(names), len(values))]
    call = [given_argument(name, value, inputs, False) for name, value in zip(names, values, strict=False)]
    return call + [given_argument(name, value, inputs, True) for name, value in kwargs.items()]
