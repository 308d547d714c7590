"""Calibrators that Adam fits, and the two recipes of those that Hsu et al. compare."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import InputError, check_choice
from ..predictions import Predictions, changed
from ..sparse import pick_device
from ..tools.loop import Weights, minimise
from ..tools.noise import Noise, dropout
from .base import Calibrator, Labelled, State
from .temperature import fit_temperature

# From weights, and noise while training, to the logits of fixed nodes or to a loss.
Network = Callable[[Weights, Noise | None], Tensor]


def perceptron(x: Tensor, weights: Weights, rate: float = 0, noise: Noise | None = None) -> Tensor:
    """The layers `hidden` and `output`, with ReLU and dropout between them."""
    hidden = dropout(torch.addmm(weights["hidden_bias"], x, weights["hidden_weight"]).relu_(), rate, noise)
    return torch.addmm(weights["output_bias"], hidden, weights["output_weight"])


@dataclass(kw_only=True)
class WithRecipe(Calibrator):
    """`recipe="hsu"` fits as the code of Hsu et al. does; `default` is meant for use."""

    recipe: str = "default"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("recipe", self.recipe, ("default", "hsu"))


@dataclass(kw_only=True)
class Learned(Calibrator):
    """Adam on the validation nodes, stopped on the `train` nodes, on `val` itself, or on a `holdout` third of it."""

    default_stop: ClassVar[str] = "train"
    lr: float = 0.01
    weight_decay: float = 0.0
    max_epochs: int = 2000
    patience: int = 100
    stop: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("stop", self.stop, ("auto", "train", "val", "holdout"))

    def _on_device(self, values: Any) -> Tensor:
        values = torch.as_tensor(values, device=pick_device(self.device))
        return values.float() if values.is_floating_point() else values

    @abstractmethod
    def _weights(self, pred: Predictions, noise: Noise) -> Weights: ...

    @abstractmethod
    def _network(self, pred: Predictions, nodes: np.ndarray) -> Network:
        """Do once all that does not depend on the weights, and only for what `nodes` can see."""

    def _criterion(self, pred: Predictions, part: Labelled) -> Network:
        network, labels = self._network(pred, part.nodes), self._on_device(part.labels)
        return lambda weights, noise: F.cross_entropy(network(weights, noise), labels)

    def _loss(self, pred: Predictions, part: Labelled) -> Network:
        return self._criterion(pred, part)

    def _stop(self, has_train: bool) -> str:
        if self.stop != "auto":
            return self.stop
        return "holdout" if self.default_stop == "train" and not has_train else self.default_stop

    def _fit(self, pred: Predictions, val: Labelled) -> State:
        train = Labelled.of(pred, "train")
        stop = self._stop(len(train.nodes) > 0)
        if stop == "train" and not len(train.nodes):
            raise InputError(
                f"{self.name} would stop on the training nodes, and there are none; mark them, or set stop='val'"
            )
        val, watched = next(val.folds(self.seed, 3)) if stop == "holdout" else (val, train if stop == "train" else val)
        noise = Noise(self.seed, pick_device(self.device))
        weights, loss, criterion = self._weights(pred, noise), self._loss(pred, val), self._criterion(pred, watched)
        minimise(
            [{"params": list(weights.values()), "lr": self.lr, "weight_decay": self.weight_decay}],
            lambda _: loss(weights, noise),
            lambda: criterion(weights, None),
            max_epochs=self.max_epochs,
            patience=self.patience,
        )
        return weights

    def _logits(self, pred: Predictions, state: State, nodes: np.ndarray) -> Tensor:
        return self._network(pred, nodes)({name: self._on_device(value) for name, value in state.items()}, None)


@dataclass(kw_only=True)
class LearnedWithRecipe(WithRecipe, Learned):
    """By default these start from converged temperature scaling. Hsu's recipe stops on the training nodes."""

    def _stop(self, has_train: bool) -> str:
        return "train" if self.recipe == "hsu" and self.stop == "auto" else super()._stop(has_train)

    def _fit(self, pred: Predictions, val: Labelled) -> State:
        start = 1.0 if self.recipe == "hsu" else fit_temperature(pred.logits[val.nodes], val.labels)
        return super()._fit(changed(pred, logits=pred.logits / start), val) | {
            "start": torch.tensor(start, dtype=torch.float64)
        }

    def _logits(self, pred: Predictions, state: State, nodes: np.ndarray) -> Tensor:
        return super()._logits(changed(pred, logits=pred.logits / float(state["start"])), state, nodes)
