"""Fitting a calibrator's weights with Adam."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.errors import InputError
from ...core.loop import Weights, minimise
from ...core.randomness import Noise, dropout
from ...core.sparse import pick_device
from ..base import Calibrator, State
from ..inputs import Inputs
from ..labelled import Labelled
from ..options import number, one_of, whole
from ..temperature import fit_temperature, fit_with_intercepts, obstacle

# From weights to the logits of fixed nodes, or to a loss on them. The noise is None except in a training step.
Network = Callable[[Weights, Noise | None], Tensor]
Loss = Network


@dataclass(kw_only=True)
class Learned(Calibrator):
    """The options of the calibrators that Adam fits.

    Adam lowers a loss on the validation nodes. `stop` names the nodes that say when to end: the `train` nodes, `val`
    itself, or a `holdout` third of it. `auto` is the calibrator's usual choice.
    """

    uses = ("train",)
    lr: float = number(0.01)
    weight_decay: float = number(0.0)
    max_epochs: int = whole(2000)
    patience: int = whole(100)
    stop: str = one_of("auto", "train", "val", "holdout")

    def tensor(self, values: Any) -> Tensor:
        """On the calibrator's device, with floats as float32."""
        values = torch.as_tensor(values, device=pick_device(self.device))
        return values.float() if values.is_floating_point() else values

    def weights(self, state: State) -> Weights:
        return {name: self.tensor(value) for name, value in state.items()}


def perceptron(x: Tensor, weights: Weights, rate: float = 0, noise: Noise | None = None) -> Tensor:
    """The layers `hidden` and `output`, with ReLU and dropout between them."""
    hidden = torch.addmm(weights["hidden_bias"], x, weights["hidden_weight"]).relu_()
    return torch.addmm(weights["output_bias"], dropout(hidden, rate, noise), weights["output_weight"])


def barred(options: Learned, inputs: Inputs, nodes: np.ndarray) -> Callable[[Tensor], Tensor]:
    """`inputs.bar` for fixed nodes, with its mask kept on the device."""
    if inputs.ruled_out is None:
        return lambda logits: logits
    ruled_out = options.tensor(inputs.ruled_out[nodes])
    return lambda logits: logits.masked_fill(ruled_out, -torch.inf)


def nll_loss(options: Learned, inputs: Inputs, network: Network, part: Labelled) -> Loss:
    """The NLL of a `network` that gives the logits of the nodes of `part`."""
    labels = options.tensor(part.labels)
    bar = barred(options, inputs, part.nodes)
    return lambda weights, noise: F.cross_entropy(bar(network(weights, noise)), labels)


def _divide(options: Learned, inputs: Inputs, val: Labelled, usual_stop: str) -> tuple[Labelled, Labelled]:
    """The nodes to fit on, and the nodes to stop on."""
    train = inputs.possible(inputs.train)
    stop = options.stop
    if stop == "auto" and getattr(options, "recipe", None) == "hsu":
        stop = "train"
    elif stop == "auto":
        stop = "holdout" if usual_stop == "train" and not len(train.nodes) else usual_stop
    if stop == "holdout":
        return next(val.folds(options.seed, 3))
    if stop == "val":
        return val, val
    if not len(train.nodes):
        raise InputError(
            f"{options.name} would stop on the training nodes, and there are none; mark them, or set stop='val'"
        )
    return val, train


def fit_weights(
    options: Learned,
    inputs: Inputs,
    val: Labelled,
    *,
    usual_stop: str,
    initial: Callable[[Noise], Weights],
    loss_on: Callable[[Labelled], Loss],
    criterion_on: Callable[[Labelled], Loss] | None = None,
) -> Weights:
    """Lower the loss, and return the weights at which the stopping criterion was best. By default that is the loss."""
    fitting, watched = _divide(options, inputs, val, usual_stop)
    noise = Noise(options.seed, pick_device(options.device))
    weights = initial(noise)
    loss = loss_on(fitting)
    criterion = (criterion_on or loss_on)(watched)
    minimise(
        [{"params": list(weights.values()), "lr": options.lr, "weight_decay": options.weight_decay}],
        lambda _: loss(weights, noise),
        lambda: criterion(weights, None),
        max_epochs=options.max_epochs,
        patience=options.patience,
    )
    return weights


def warm_start(inputs: Inputs, val: Labelled, recipe: str, *, intercept: bool = False) -> State:
    """The temperature `start` that the logits are divided by before Adam sees them. Hsu's recipe has none.

    A model that strongly favours one class looks uninformative to a temperature, which then flattens its logits more
    than Adam can undo. With `intercept`, such a model also gets a `shift` for each class.
    """
    if recipe == "hsu":
        return {"start": torch.tensor(1.0, dtype=torch.float64)}
    logits = inputs.exact(val.nodes)
    alone = fit_temperature(logits, val.labels)
    blocked = obstacle(logits, val.labels) is not None
    if intercept and (blocked or alone > 2):
        temperature, shift = fit_with_intercepts(logits, val.labels)
        if blocked or alone > 4 * temperature:
            return {"start": torch.tensor(temperature, dtype=torch.float64), "shift": shift}
    return {"start": torch.tensor(alone, dtype=torch.float64)}


def started(inputs: Inputs, state: State) -> Inputs:
    """The inputs after `warm_start`."""
    logits = inputs.logits / float(state["start"])
    if "shift" in state:
        logits = logits + state["shift"].to(logits.dtype)
    return inputs.with_logits(logits)
