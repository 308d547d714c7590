"""A user's own calibrator: making its class mean what it says, calling its two methods, and checking that it reloads.

`base` builds on this module, so a calibrator and its class have the type `Any` here.
"""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import MISSING, dataclass, fields
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ..core import storage
from ..core.arrays import UNLABELLED, as_tensor
from ..core.errors import InputError, check_choice
from ..core.fingerprint import fingerprint
from ..core.graph import edge_list
from ..core.numerics import pick_device, seeded
from ..core.predictions import Predictions, changed
from ..core.split import Split
from .inputs import NOBODY, OPTIONAL, Inputs, Labelled
from .options import saved_options
from .state import State

REGISTERED: dict[str, Any] = {}  # users' classes, by name
DECLARATIONS = ("name", "summary", "preserves_class", "needs", "uses")  # class attributes that are no options
NOTHING = "nothing_learned"  # an empty state would read as "not fitted"
ALWAYS_DENSE = 2 * 2**30  # bytes that sparse features may always fill when they are made dense


def is_built_in(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == __name__.partition(".")[0]


def correct_annotations(kind: Any) -> None:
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


def check_class(kind: Any, base: type) -> None:
    # Each step is written once: as the public method or, as in the built-in calibrators, as the private one.
    for public, private in (("learn", "_fit"), ("apply", "_logits")):
        written = [getattr(kind, name) is not getattr(base, name) for name in (public, private)]
        if not any(written):
            raise InputError(f"{kind.__name__} must have the methods learn and apply; see help(gu.Calibrator)")
        if all(written):
            raise InputError(
                f"{kind.__name__}.{public} would never be called, since its parent has a fit of its own. A subclass of "
                "a built-in calibrator can change its options; for a new method, subclass gu.Calibrator"
            )
    if not isinstance(kind.needs, tuple | list):
        raise InputError(f'{kind.__name__}.needs must be a tuple, such as ("edges",); got {kind.needs!r}')
    for name in kind.needs:
        check_choice(f"each of {kind.__name__}.needs", name, OPTIONAL)


def check_constructor(kind: Any) -> None:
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


def check_reloads(calibrator: Any) -> None:
    """A file holds a name, options and state. With these, the class registered under that name must act alike."""
    kind = type(calibrator)
    if is_built_in(kind):
        return
    registered = REGISTERED.get(kind.name)
    if registered is None or registered.__qualname__ != kind.__qualname__:
        raise InputError(
            f"{kind.__name__} is not registered, so a file could not be loaded as {kind.__name__} again. "
            "Give the class a name of its own, and put @gu.register_calibrator above it"
        )
    if registered is not kind and fingerprint(registered) != fingerprint(kind):
        raise InputError(f"{kind.__name__} has been registered again with other code since this fit; fit it again")
    if extra := sorted(set(vars(calibrator)) - set(vars(kind(**saved_options(calibrator))))):
        raise InputError(f"a file would lack self.{extra[0]} of {kind.__name__}; return what is learned from learn")


def check_dense_size(name: str, features: Any) -> None:
    """`learn` and `apply` get dense features. Refuse sparse ones whose dense form is out of all proportion."""
    if features.layout == torch.strided:
        return
    rows, columns = features.shape
    dense_bytes = 4 * rows * columns
    sparse_bytes = 8 * len(features.values())  # a value and its column
    if dense_bytes > np.clip(storage.MAX_EXPANSION * sparse_bytes, ALWAYS_DENSE, storage.MAX_BYTES):
        raise InputError(
            f"the features are too large for {name}, which gets them dense: {rows:,} rows of {columns:,} columns would "
            f"take {dense_bytes / 2**30:,.1f} GiB. Drop the empty columns, or pass dense features if they fit"
        )


def _visible(inputs: Inputs, val: Labelled) -> Predictions:
    """A copy of what the calibrator may see, which it is free to write to."""
    labels = torch.full([len(inputs.logits)], UNLABELLED)
    for part in (inputs.train, val):
        labels[part.nodes] = part.labels
    features = inputs.features.toarray() if isinstance(inputs.features, sp.csr_array) else copy(inputs.features)
    return changed(
        Predictions(logits=inputs.logits, embedding=inputs.embedding),
        labels=labels,
        split=Split(inputs.train_mask, np.isin(inputs.everyone, val.nodes)),
        edge_index=None if inputs.edges is None else edge_list(inputs.edges),
        features=features,
    )


@contextmanager
def _calling(calibrator: Any, method: str) -> Iterator[None]:
    """Seed the call. Refuse values that it leaves on the calibrator, since a saved file would lack them."""
    before = dict(vars(calibrator))
    try:
        with seeded(calibrator.seed, pick_device(calibrator.device)):
            yield
    except (TypeError, AttributeError) as error:
        if "NoneType" in str(error):
            error.add_note(
                f"{method} gets only the inputs that {calibrator.name} lists in `needs`; the others are None"
            )
        raise
    for name, value in vars(calibrator).items():
        if name not in before or value is not before[name]:
            raise InputError(f"{calibrator.name}.{method} sets self.{name}; return what is learned from learn instead")


def call_learn(calibrator: Any, inputs: Inputs, val: Labelled) -> State:
    with _calling(calibrator, "learn"), torch.enable_grad():
        learned = calibrator.learn(_visible(inputs, val))
    where = f"{calibrator.name}.learn"
    if not isinstance(learned, Mapping) or not all(isinstance(name, str) for name in learned):
        raise InputError(f"{where} must return a dict from names to numbers or arrays; got {type(learned).__name__}")
    if "fallback" in learned:
        raise InputError(f"{where} returns the name 'fallback', which the base class uses; choose another")
    state = {name: as_tensor(f"{name!r} of {where}", value).to_dense().clone() for name, value in learned.items()}
    return state or {NOTHING: torch.zeros(())}


def call_apply(calibrator: Any, inputs: Inputs, state: State) -> Tensor:
    copies = {name: value.clone() for name, value in state.items() if name != NOTHING}
    with _calling(calibrator, "apply"):
        result = calibrator.apply(_visible(inputs, NOBODY), copies)
    must = f"{calibrator.name}.apply must return logits of shape {tuple(inputs.logits.shape)}"
    if result is None or isinstance(result, Predictions):
        raise InputError(f"{must}; got {type(result).__name__}")
    logits = as_tensor(f"the result of {calibrator.name}.apply", result)
    if logits.shape != inputs.logits.shape:
        raise InputError(f"{must}; got shape {tuple(logits.shape)}")
    if logits.min() >= 0 and (logits.sum(1) - 1).abs().max() < 1e-4:
        raise InputError(f"{must}; got probabilities, so return their logarithm")
    return logits.to(inputs.logits.dtype)
