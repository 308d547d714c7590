"""Linear maps of the scores, with weights for each class. They can change the predicted class."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...core.loop import Weights
from ...core.randomness import Noise
from .. import options
from ..inputs import Inputs, Labelled
from .learned import Loss, Network, WarmStarted


@dataclass(kw_only=True)
class VectorScaling(WarmStarted):
    """w ⊙ z + b (Guo et al. 2017). The code of Hsu et al. never trains b."""

    name = "vs"
    summary = "scales and shifts each class's logit, which can make a class more or less likely everywhere"
    preserves_class = False
    _usual_stop = "val"

    @property
    def moves_intercept(self) -> bool:
        return self.recipe != "hsu"

    def _initial(self, inputs: Inputs, noise: Noise) -> Weights:
        return {"scale": self.tensor(np.ones(inputs.classes)), "bias": self.tensor(np.zeros(inputs.classes))}

    def _network(self, inputs: Inputs, nodes: np.ndarray) -> Network:
        logits = self.tensor(inputs.logits[nodes])
        if self.recipe == "hsu":
            return lambda weights, _: logits * weights["scale"]
        return lambda weights, _: logits * weights["scale"] + weights["bias"]


@dataclass(kw_only=True)
class Dirichlet(WarmStarted):
    """W log p + b, with `penalty` on the off-diagonal and on b (ODIR; Kull et al. 2019)."""

    name = "dirichlet"
    summary = "maps the log-probabilities of all classes linearly to new ones"
    preserves_class = False
    _usual_stop = "val"
    penalty: float = options.number(10.0)

    @property
    def moves_intercept(self) -> bool:
        return self.recipe != "hsu"

    def _initial(self, inputs: Inputs, noise: Noise) -> Weights:
        classes = inputs.classes
        if self.recipe == "hsu":
            return noise.linear("map", classes, classes)
        return {"map_weight": self.tensor(np.eye(classes)), "map_bias": self.tensor(np.zeros(classes))}

    def _network(self, inputs: Inputs, nodes: np.ndarray) -> Network:
        # A class that is ruled out gets 0, and so adds nothing to the others.
        log_probs = self.tensor(inputs.exact(nodes).log_softmax(1).nan_to_num(neginf=0))
        return lambda weights, _: torch.addmm(weights["map_bias"], log_probs, weights["map_weight"])

    def _loss(self, inputs: Inputs, part: Labelled) -> Loss:
        nll = self._nll(inputs, part)
        classes = inputs.classes
        off_diagonal = self.tensor((1 - np.eye(classes)) / (classes * (classes - 1)))

        def size(weights: Weights) -> Tensor:
            return (weights["map_weight"].square() * off_diagonal).sum() + weights["map_bias"].square().mean()

        return lambda weights, noise: nll(weights, noise) + self.penalty * size(weights)
