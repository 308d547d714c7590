"""The fit that all calibrators with weights share: Adam on the validation nodes, with early stopping."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.errors import InputError
from ...core.networks import Noise, Weights, dropout, minimise
from ...core.numerics import pick_device
from .. import options
from ..base import Calibrator
from ..inputs import Inputs, Labelled
from ..state import State
from ..temperature import fit_temperature, fit_with_intercepts, obstacle

# From weights to the logits of fixed nodes, or to a loss on them. The noise is None except in a training step.
Network = Callable[[Weights, Noise | None], Tensor]
Loss = Network


class Learned(Calibrator):
    """A calibrator whose weights Adam fits. A subclass writes `_initial` and `_network`, and may change the loss.

    Adam lowers the loss on the validation nodes. `stop` names the nodes that say when to end: the `train` nodes, `val`
    itself, or a `holdout` third of it. `auto` is the calibrator's usual choice.
    """

    uses = ("train",)
    _usual_stop: ClassVar[str] = "train"
    lr: float = options.number(0.01)
    weight_decay: float = options.number(0.0)
    max_epochs: int = options.whole(2000)
    patience: int = options.whole(100)
    stop: str = options.one_of("auto", "train", "val", "holdout")

    def _initial(self, inputs: Inputs, noise: Noise) -> Weights:
        """The weights before the first step."""
        raise NotImplementedError

    def _network(self, inputs: Inputs, nodes: np.ndarray) -> Network:
        """The calibrated logits of `nodes`, as a function of the weights. What needs no weight is computed once."""
        raise NotImplementedError

    def _scored(self, inputs: Inputs, part: Labelled, score: Callable[..., Tensor] = F.cross_entropy) -> Loss:
        """`score(logits, labels)` of these nodes, which by default is their NLL."""
        network = self._network(inputs, part.nodes)
        labels = self.tensor(part.labels)
        return lambda weights, noise: score(inputs.masked(network(weights, noise), part.nodes), labels)

    _loss: ClassVar[Callable[..., Loss]] = _scored  # what Adam lowers
    _criterion: ClassVar[Callable[..., Loss]] = _scored  # what early stopping watches

    @property
    def _device(self) -> torch.device:
        return pick_device(self.device)

    def tensor(self, values: Any) -> Tensor:
        """On the calibrator's device, with floats as float32."""
        values = torch.as_tensor(values, device=self._device)
        return values.float() if values.is_floating_point() else values

    def _auto_stop(self, train: Labelled) -> str:
        """What `stop="auto"` stands for."""
        return "holdout" if self._usual_stop == "train" and not len(train.nodes) else self._usual_stop

    def _fitting_and_watched(self, inputs: Inputs, val: Labelled) -> tuple[Labelled, Labelled]:
        """The nodes to fit on, and the nodes to stop on."""
        train = inputs.possible(inputs.train)
        stop = self._auto_stop(train) if self.stop == "auto" else self.stop
        if stop == "holdout":
            return next(val.folds(self.seed, 3))
        if stop == "val":
            return val, val
        if not len(train.nodes):
            raise InputError(f"{self.name} has no training nodes to stop on; mark them, or set stop='val'")
        return val, train

    def _fit(self, inputs: Inputs, val: Labelled) -> State:
        fitting, watched = self._fitting_and_watched(inputs, val)
        noise = Noise(self.seed, self._device)
        weights = self._initial(inputs, noise)
        loss = self._loss(inputs, fitting)
        criterion = self._criterion(inputs, watched)
        minimise(
            [{"params": list(weights.values()), "lr": self.lr, "weight_decay": self.weight_decay}],
            lambda _: loss(weights, noise),
            lambda: criterion(weights, None),
            max_epochs=self.max_epochs,
            patience=self.patience,
        )
        return weights

    def _logits(self, inputs: Inputs, state: State, nodes: np.ndarray) -> Tensor:
        weights = {name: self.tensor(value) for name, value in state.items()}
        return self._network(inputs, nodes)(weights, None)


class WarmStarted(Learned):
    """Adam starts from logits that a temperature has calibrated already. That temperature is saved as `start`.

    With `recipe="hsu"` it starts from the model's own logits, and stops on the training nodes.
    """

    recipe: str = options.recipe()

    def _auto_stop(self, train: Labelled) -> str:
        return "train" if self.recipe == "hsu" else super()._auto_stop(train)

    def _warm_start(self, inputs: Inputs, val: Labelled) -> State:
        """The temperature `start`, and perhaps a `shift` for each class.

        A model that strongly favours one class looks uninformative to a temperature, which then flattens its logits
        more than Adam can undo. A calibrator that moves the intercept starts such a model with the shift.
        """
        if self.recipe == "hsu":
            return {"start": torch.tensor(1.0, dtype=torch.float64)}
        logits = inputs.exact(val.nodes)
        alone = fit_temperature(logits, val.labels)
        blocked = obstacle(logits, val.labels) is not None
        if self.moves_intercept and (blocked or alone > 2):
            temperature, shift = fit_with_intercepts(logits, val.labels)
            if blocked or alone > 4 * temperature:
                return {"start": torch.tensor(temperature, dtype=torch.float64), "shift": shift}
        return {"start": torch.tensor(alone, dtype=torch.float64)}

    def _fit(self, inputs: Inputs, val: Labelled) -> State:
        start = self._warm_start(inputs, val)
        return start | super()._fit(_started(inputs, start), val)

    def _logits(self, inputs: Inputs, state: State, nodes: np.ndarray) -> Tensor:
        return super()._logits(_started(inputs, state), state, nodes)


def _started(inputs: Inputs, state: State) -> Inputs:
    """The inputs after the warm start."""
    logits = inputs.logits / float(state["start"])
    if "shift" in state:
        logits = logits + state["shift"].to(logits.dtype)
    return replace(inputs, logits=logits, probs=inputs.masked(logits, inputs.everyone).softmax(1))


def perceptron(x: Tensor, weights: Weights, rate: float = 0, noise: Noise | None = None) -> Tensor:
    """The layers `hidden` and `output`, with ReLU and dropout between them."""
    hidden = torch.addmm(weights["hidden_bias"], x, weights["hidden_weight"]).relu_()
    return torch.addmm(weights["output_bias"], dropout(hidden, rate, noise), weights["output_weight"])
