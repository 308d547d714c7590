"""Making a user's subclass mean what it says, with or without `@dataclass`, and checking that it can be saved."""

import inspect
import json
from dataclasses import MISSING, dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ..core.errors import InputError, check_choice
from ..core.fingerprint import fingerprint
from .inputs import OPTIONAL

if TYPE_CHECKING:
    from .base import Calibrator

DECLARATIONS = ("name", "summary", "preserves_class", "needs", "uses")


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith(f"{__package__}.")


def mend_annotations(kind: type["Calibrator"]) -> None:
    """A dataclass would take `name: str = "mine"` for an option, and ignore `heads = 4` as a new default."""
    annotations = dict(inspect.get_annotations(kind))
    annotations |= {name: ClassVar for name in DECLARATIONS if name in annotations}
    for option in fields(kind):
        if option.name in vars(kind):
            annotations.setdefault(option.name, option.type)
    kind.__annotations__ = annotations


def make_dataclass(kind: type) -> None:
    if "__dataclass_fields__" not in vars(kind):
        dataclass(kw_only=True)(kind)


def check_methods(kind: type["Calibrator"], base: type["Calibrator"]) -> None:
    """Each step is written once: as the public method or, as in the built-in calibrators, as the private one."""
    for public, private in (("learn", "_fit"), ("apply", "_logits")):
        written = [getattr(kind, name) is not getattr(base, name) for name in (public, private)]
        if not any(written):
            raise InputError(f"{kind.__name__} must have the methods learn and apply; see help(gu.Calibrator)")
        if all(written):
            raise InputError(
                f"{kind.__name__}.{public} would never be called, since its parent has a fit of its own. A subclass of "
                "a built-in calibrator can change its options; for a new method, subclass gu.Calibrator"
            )


def check_needs(kind: type["Calibrator"]) -> None:
    if not isinstance(kind.needs, tuple | list):
        raise InputError(f'{kind.__name__}.needs must be a tuple, such as ("edges",); got {kind.needs!r}')
    for name in kind.needs:
        check_choice(f"each of {kind.__name__}.needs", name, OPTIONAL)


def restored(kind: type["Calibrator"], options: dict[str, Any]) -> dict[str, Any]:
    """Options as JSON gave them back. A list becomes a tuple again where the default is one."""
    tuples = {option.name for option in fields(kind) if isinstance(option.default, tuple)}
    return {name: tuple(value) if name in tuples and type(value) is list else value for name, value in options.items()}


def saved_options(calibrator: "Calibrator") -> dict[str, Any]:
    """The options that go into a file, if they would come back from it unchanged."""
    names = [option.name for option in fields(calibrator) if option.name != "device" and option.init]
    options = {name: getattr(calibrator, name) for name in names}
    for name, value in options.items():
        try:
            stored = json.loads(json.dumps({name: value}, default=np.generic.item))
            same = restored(type(calibrator), stored)[name] == value
        except (TypeError, ValueError):
            same = False
        if not same:
            raise InputError(
                f"the option {name} of {calibrator.name} cannot be saved; use numbers, text, None or lists of them"
            )
    return options


def check_constructor(kind: type["Calibrator"]) -> None:
    """Sweeps and `load_calibrator` make a calibrator from its options alone."""
    options = [option for option in fields(kind) if option.init]
    if set(inspect.signature(kind.__init__).parameters) != {"self", *(option.name for option in options)}:
        raise InputError(
            f"{kind.__name__} has its own __init__; write each option in the class, as `share: float = 0.5`"
        )
    for option in options:
        if option.default is MISSING and option.default_factory is MISSING:
            raise InputError(f"the option {option.name} of {kind.__name__} needs a default")
    if not hasattr(kind(), "state"):
        raise InputError(f"{kind.__name__}.__post_init__ must call super().__post_init__()")


def check_reloads(calibrator: "Calibrator", registered: type | None) -> None:
    """A file holds a name, options and state. With these, the class `registered` under that name must act alike."""
    kind = type(calibrator)
    if registered is kind and is_built_in(kind):
        return
    if registered is None or registered.__qualname__ != kind.__qualname__ or is_built_in(registered):
        raise InputError(
            f"{kind.__name__} is not registered, so a file could not be loaded as {kind.__name__} again. "
            "Give the class a name of its own, and put @gu.register_calibrator above it"
        )
    if registered is not kind and fingerprint(registered) != fingerprint(kind):
        raise InputError(f"{kind.__name__} has been registered again with other code since this fit; fit it again")
    if extra := sorted(set(vars(calibrator)) - set(vars(kind(**saved_options(calibrator))))):
        raise InputError(f"a file would lack self.{extra[0]} of {kind.__name__}; return what is learned from learn")
