"""Linear maps of the scores, with weights for each class. They can change the predicted class."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...core.loop import Weights
from ...core.randomness import Noise
from .. import options
from ..base import State
from ..inputs import Inputs
from ..labelled import Labelled
from .learned import Learned, Loss, Network, fit_weights, nll_loss, started, warm_start


@dataclass(kw_only=True)
class VectorScaling(Learned):
    """w ⊙ z + b (Guo et al. 2017). The code of Hsu et al. never trains b."""

    name = "vs"
    summary = "scales and shifts each class's logit, which can make a class more or less likely everywhere"
    preserves_class = False
    recipe: str = options.recipe()

    @property
    def moves_intercept(self) -> bool:
        return self.recipe != "hsu"

    def _network(self, inputs: Inputs, nodes: np.ndarray) -> Network:
        logits = self.tensor(inputs.logits[nodes])
        if self.recipe == "hsu":
            return lambda weights, _: logits * weights["scale"]
        return lambda weights, _: logits * weights["scale"] + weights["bias"]

    def _fit(self, inputs: Inputs, val: Labelled) -> State:
        start = warm_start(inputs, val, self.recipe, intercept=True)
        inputs = started(inputs, start)

        def initial(_: Noise) -> Weights:
            return {"scale": self.tensor(np.ones(inputs.classes)), "bias": self.tensor(np.zeros(inputs.classes))}

        def loss_on(part: Labelled) -> Loss:
            return nll_loss(self, inputs, self._network(inputs, part.nodes), part)

        return start | fit_weights(self, inputs, val, usual_stop="val", initial=initial, loss_on=loss_on)

    def _logits(self, inputs: Inputs, state: State, nodes: np.ndarray) -> Tensor:
        return self._network(started(inputs, state), nodes)(self.weights(state), None)


@dataclass(kw_only=True)
class Dirichlet(Learned):
    """W log p + b, with `penalty` on the off-diagonal and on b (ODIR; Kull et al. 2019)."""

    name = "dirichlet"
    summary = "maps the log-probabilities of all classes linearly to new ones"
    preserves_class = False
    recipe: str = options.recipe()
    penalty: float = options.number(10.0)

    @property
    def moves_intercept(self) -> bool:
        return self.recipe != "hsu"

    def _network(self, inputs: Inputs, nodes: np.ndarray) -> Network:
        # A class that is ruled out gets 0, and so adds nothing to the others.
        log_probs = self.tensor(inputs.exact(nodes).log_softmax(1).nan_to_num(neginf=0))
        return lambda weights, _: torch.addmm(weights["map_bias"], log_probs, weights["map_weight"])

    def _fit(self, inputs: Inputs, val: Labelled) -> State:
        start = warm_start(inputs, val, self.recipe, intercept=True)
        inputs = started(inputs, start)
        classes = inputs.classes
        off_diagonal = self.tensor((1 - np.eye(classes)) / (classes * (classes - 1)))

        def initial(noise: Noise) -> Weights:
            if self.recipe == "hsu":
                return noise.linear("map", classes, classes)
            return {"map_weight": self.tensor(np.eye(classes)), "map_bias": self.tensor(np.zeros(classes))}

        def size(weights: Weights) -> Tensor:
            return (weights["map_weight"].square() * off_diagonal).sum() + weights["map_bias"].square().mean()

        def loss_on(part: Labelled) -> Loss:
            nll = nll_loss(self, inputs, self._network(inputs, part.nodes), part)
            return lambda weights, noise: nll(weights, noise) + self.penalty * size(weights)

        return start | fit_weights(self, inputs, val, usual_stop="val", initial=initial, loss_on=loss_on)

    def _logits(self, inputs: Inputs, state: State, nodes: np.ndarray) -> Tensor:
        return self._network(started(inputs, state), nodes)(self.weights(state), None)
