"""The contract that every calibrator keeps, and the one place where labels are hidden."""

import dataclasses
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from .. import storage
from ..arrays import UNLABELLED
from ..errors import CalibrationWarning, InputError, check_integer, check_number
from ..predictions import Predictions, changed, check_predictions, indices
from ..sparse import pick_device
from ..split import Split
from ..tools.streams import generator
from .temperature import fit_temperature, obstacle

State = dict[str, Tensor]
FOLDS = 5


class Labelled(NamedTuple):
    """Nodes whose labels a fit may use."""

    nodes: np.ndarray
    labels: Tensor

    @classmethod
    def of(cls, pred: Predictions, part: str) -> "Labelled":
        return cls(indices(pred.mask(part)), pred.labels[pred.mask(part)])

    def take(self, chosen: np.ndarray) -> "Labelled":
        return Labelled(self.nodes[chosen], self.labels[chosen])

    def sample(self, most: int, seed: int) -> "Labelled":
        return self.take(np.sort(generator(seed, 6).permutation(len(self.nodes))[:most]))

    def folds(self, seed: int, count: int = FOLDS) -> Iterator[tuple["Labelled", "Labelled"]]:
        """Pairs of nodes to fit on and nodes held out."""
        dealt = generator(seed, 5).permutation(len(self.nodes)) % count
        for fold in range(min(count, len(self.nodes))):
            yield self.take(dealt != fold), self.take(dealt == fold)


def cautious_choice(losses: np.ndarray) -> int:
    """The best row of held-out losses (candidate, node), after each pays one standard error of its gain over row 0."""
    gains = losses - losses[0]
    return int(np.argmin(gains.mean(1) + gains.std(1) / gains.shape[1] ** 0.5))


def without_labels(pred: Predictions) -> Predictions:
    """`pred` with the labels of training nodes only. Its training nodes are the labelled ones."""
    train = pred.mask("train")
    hidden = changed(pred, split=Split(train))
    hidden.rows = dataclasses.replace(hidden.rows, labels=torch.where(train, pred.labels, UNLABELLED))
    return hidden


def check_width(name: str, given: Tensor | None, width: int) -> None:
    if given is None or given.shape[1] != width:
        found = "none" if given is None else f"{given.shape[1]} columns"
        raise InputError(f"the calibrator was fitted with {name} of {width} columns, but the predictions have {found}")


def _break_ties(logits: Tensor, predicted: Tensor) -> Tensor:
    """Give the predicted class back its lead where rounding has taken it."""
    top, own = logits.amax(1), logits.gather(1, predicted[:, None])[:, 0]
    step = 1e-5 * top.abs().clamp(min=1)
    lost = (logits.softmax(1).argmax(1) != predicted) & (top - own <= step)
    return logits.index_put((lost.nonzero()[:, 0], predicted[lost]), (top + step)[lost])


@dataclass(kw_only=True)
class Calibrator(ABC):
    """A map from `Predictions` to better calibrated ones, fitted on the validation nodes.

    A subclass lists its options as fields and writes `_fit` and `_logits`. It is handed predictions
    that hold the training labels alone; the validation labels reach `_fit` as an argument.
    """

    name: ClassVar[str]
    preserves_class: ClassVar[bool]
    seed: int = 0
    device: str = "auto"

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            if option.type is int:
                check_integer(option.name, value, 0 if option.name == "seed" else 1, 2**32 - 1)
            elif option.type is float or (option.type == float | None and value is not None):
                check_number(option.name, value, 0, 1 if option.name == "dropout" else float("inf"))
        pick_device(self.device)
        self.state: State = {}
        self.class_names: list[str] = []

    def _inputs(self, pred: Predictions) -> Any:
        """Whatever `_fit` and `_logits` need of the predictions, computed once."""
        return pred

    @abstractmethod
    def _fit(self, inputs: Any, val: Labelled) -> State: ...

    @abstractmethod
    def _logits(self, inputs: Any, state: State, nodes: np.ndarray) -> Tensor: ...

    def fit(self, pred: Predictions) -> Self:
        """Fit on the validation nodes. Test labels are never seen."""
        check_predictions(pred)
        val = Labelled.of(pred, "val")
        if not len(val.nodes):
            raise InputError(
                "calibration needs labelled validation nodes; mark them with val in the split column, "
                "with val_mask, or with Split(train, val, test)"
            )
        inputs, logits = self._inputs(without_labels(pred)), pred.logits[val.nodes]
        if cause := obstacle(logits, val.labels):
            temperature = max(1, fit_temperature(logits, val.labels, 100))
            outcome = "are left as they are" if temperature == 1 else f"are only softened (T = {temperature:.3g})"
            warnings.warn(
                f"{self.name} cannot be fitted: {cause}. Confidences {outcome}", CalibrationWarning, stacklevel=2
            )
            self.state = {"fallback": torch.tensor(float(temperature))}
        else:
            self.state = {name: value.detach().cpu() for name, value in self._fit(inputs, val).items()}
        self.class_names = pred.class_names
        return self

    def _check_fitted(self) -> None:
        if not self.state:
            raise InputError(f"{self.name} is not fitted yet; call fit(pred) first")

    def transform(self, pred: Predictions) -> Predictions:
        """New predictions for all nodes. Only the labels of training nodes are seen."""
        check_predictions(pred)
        self._check_fitted()
        ours, theirs = self.class_names, pred.class_names
        unnamed = [str(label) for label in range(len(ours))]
        if len(ours) != len(theirs) or (ours != theirs and unnamed not in (ours, theirs)):
            raise InputError(f"{self.name} was fitted on the classes {ours}, but the predictions have {theirs}")
        if "fallback" in self.state:
            logits = pred.logits / self.state["fallback"]
        else:
            with torch.no_grad():
                logits = self._logits(self._inputs(without_labels(pred)), self.state, np.arange(len(pred.logits)))
        logits = logits.to("cpu", pred.logits.dtype)
        if not logits.isfinite().all():
            raise InputError(f"{self.name} gave values that are not finite; the inputs are far from those of its fit")
        return changed(pred, logits=_break_ties(logits, pred.probs.argmax(1)) if self.preserves_class else logits)

    def save(self, path: storage.PathLike) -> None:
        """Write options and fitted values to an `.npz` file, which `load_calibrator` reads."""
        self._check_fitted()
        options = {option.name: getattr(self, option.name) for option in fields(self) if option.name != "device"}
        meta = {"name": self.name, "options": options, "class_names": self.class_names}
        storage.save(path, "calibrator", meta, {f"state_{name}": value for name, value in self.state.items()})
