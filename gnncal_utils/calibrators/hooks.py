"""Calling the two methods that a user writes, `learn` and `apply`, and checking what they return."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ..core.arrays import UNLABELLED, as_tensor
from ..core.errors import InputError
from ..core.graph import edge_list
from ..core.predictions import Predictions, changed
from ..core.randomness import seeded
from ..core.sparse import pick_device
from ..core.split import Split
from .inputs import NOBODY, Inputs
from .labelled import Labelled

if TYPE_CHECKING:
    from .base import Calibrator, State

NOTHING = "nothing_learned"  # an empty state would read as "not fitted"


def _visible(inputs: Inputs, val: Labelled) -> Predictions:
    """A copy of what the calibrator may see, which it is free to write to."""
    labels = torch.full([len(inputs.logits)], UNLABELLED)
    for part in (inputs.train, val):
        labels[part.nodes] = part.labels
    features = inputs.features
    if features is not None:
        features = features.copy() if isinstance(features, np.ndarray) else features.toarray()
    return changed(
        Predictions(logits=inputs.logits, embedding=inputs.embedding),
        labels=labels,
        split=Split(
            inputs.train_mask, torch.zeros_like(inputs.train_mask).index_fill(0, torch.tensor(val.nodes), True)
        ),
        edge_index=None if inputs.edges is None else edge_list(inputs.edges),
        features=features,
    )


@contextmanager
def _calling(calibrator: "Calibrator", method: str) -> Iterator[None]:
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


def call_learn(calibrator: "Calibrator", inputs: Inputs, val: Labelled) -> "State":
    with _calling(calibrator, "learn"), torch.enable_grad():
        learned = calibrator.learn(_visible(inputs, val))
    where = f"{calibrator.name}.learn"
    if not isinstance(learned, Mapping) or not all(isinstance(name, str) for name in learned):
        raise InputError(f"{where} must return a dict from names to numbers or arrays; got {type(learned).__name__}")
    if "fallback" in learned:
        raise InputError(f"{where} returns the name 'fallback', which the base class uses; choose another")
    state = {name: as_tensor(f"{name!r} of {where}", value).to_dense().clone() for name, value in learned.items()}
    return state or {NOTHING: torch.zeros(())}


def call_apply(calibrator: "Calibrator", inputs: Inputs, state: "State") -> Tensor:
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
