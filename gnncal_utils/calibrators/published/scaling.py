"""Maps of a node's own logits: temperature scaling and its extensions. None looks at the graph."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from torch import Tensor

from ...core.arrays import TINY
from ...core.networks import Noise, Weights
from .. import options
from ..base import Calibrator
from ..inputs import Inputs, Labelled
from ..state import State
from ..temperature import fit_temperature
from .learned import Learned, Loss, Network, WarmStarted, perceptron

LEAST_TEMPERATURE = 1e-3  # for one that Adam fits


class _AdamTemperature(Learned):
    """Hsu's temperature: stopped on the training nodes, so not the one of lowest NLL."""

    name = "ts"

    def _initial(self, inputs: Inputs, noise: Noise) -> Weights:
        return {"temperature": self.tensor(1.0)}

    def _network(self, inputs: Inputs, nodes: np.ndarray) -> Network:
        logits = self.tensor(inputs.logits[nodes])
        return lambda weights, _: logits / weights["temperature"].clamp(min=LEAST_TEMPERATURE)


class TemperatureScaling(Calibrator):
    """z / T (Guo et al. 2017)."""

    name = "ts"
    summary = "divides all logits by one number, the temperature"
    preserves_class = True
    uses = ("train",)  # Hsu's recipe stops on them
    recipe: str = options.recipe()

    @property
    def temperature(self) -> float:
        """T. Above 1 it softens the confidences, and below 1 it sharpens them."""
        self._check_fitted()
        fitted = float(self.state["fallback" if "fallback" in self.state else "temperature"])
        return fitted / float(self.state["update_weights"][0].exp()) if "update_weights" in self.state else fitted

    def _fit(self, inputs: Inputs, val: Labelled) -> State:
        if self.recipe == "hsu":
            fitted = _AdamTemperature(device=self.device, stop="train")._fit(inputs, val)
            return {"temperature": fitted["temperature"].cpu().clamp(min=LEAST_TEMPERATURE)}
        return {"temperature": torch.tensor(fit_temperature(inputs.exact(val.nodes), val.labels), dtype=torch.float64)}

    def _logits(self, inputs: Inputs, state: State, nodes: np.ndarray) -> Tensor:
        return inputs.logits[nodes] / float(state["temperature"])


def _three_distributions(logits: Tensor, temperature: Tensor) -> list[Tensor]:
    """The scaled, the original and the uniform one."""
    logits = logits.double()
    allowed = logits.isfinite().double()
    return [(logits / temperature).softmax(1), logits.softmax(1), allowed.div_(allowed.sum(1, keepdim=True))]


class EnsembleScaling(TemperatureScaling):
    """A mixture of the scaled, the original and the uniform distribution (Zhang et al. 2020)."""

    name = "ets"
    summary = "mixes the model's probabilities with sharpened or softened ones, and with equal ones"

    def _fit(self, inputs: Inputs, val: Labelled) -> State:
        state = super()._fit(inputs, val)
        parts = _three_distributions(inputs.exact(val.nodes), state["temperature"])
        of_label = np.hstack([part.gather(1, val.labels[:, None]).numpy() for part in parts])
        result = minimize(
            lambda shares: -np.log(np.maximum(of_label @ shares, TINY)).mean(),
            [1.0, 0.0, 0.0],
            method="SLSQP",
            bounds=[(0, 1)] * 3,
            constraints={"type": "eq", "fun": lambda shares: shares.sum() - 1},
            tol=1e-12,
        )
        return state | {"shares": torch.from_numpy(result.x.clip(0, 1))}

    def _logits(self, inputs: Inputs, state: State, nodes: np.ndarray) -> Tensor:
        scaled, original, uniform = _three_distributions(inputs.exact(nodes), state["temperature"])
        shares = state["shares"]
        mixture = scaled.mul_(shares[0])  # in place, since each part may be gigabytes
        mixture += original.mul_(shares[1])
        mixture += uniform.mul_(shares[2])
        return mixture.clamp_(min=TINY).log_()


class VectorScaling(WarmStarted):
    """w ⊙ z + b (Guo et al. 2017). The code of Hsu et al. never trains b."""

    name = "vs"
    summary = "scales and shifts each class's logit, which can make a class more or less likely everywhere"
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


class Dirichlet(VectorScaling):
    """W log p + b, with `penalty` on the off-diagonal and on b (ODIR; Kull et al. 2019)."""

    name = "dirichlet"
    summary = "maps the log-probabilities of all classes linearly to new ones"
    penalty: float = options.number(10.0)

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
        nll = self._scored(inputs, part)
        classes = inputs.classes
        off_diagonal = self.tensor((1 - np.eye(classes)) / (classes * (classes - 1)))

        def size(weights: Weights) -> Tensor:
            return (weights["map_weight"].square() * off_diagonal).sum() + weights["map_bias"].square().mean()

        return lambda weights, noise: nll(weights, noise) + self.penalty * size(weights)

    _criterion = _loss


class OrderInvariant(WarmStarted):
    """A small network stretches each gap between the sorted logits, and keeps their order (Rahimi et al. 2020)."""

    name = "oi"
    preserves_class = True
    _usual_stop = "holdout"
    weight_decay: float = options.number(0.01)

    def _initial(self, inputs: Inputs, noise: Noise) -> Weights:
        classes = inputs.classes
        return noise.linear("hidden", classes, classes) | noise.linear("output", classes, classes)

    def _network(self, inputs: Inputs, nodes: np.ndarray) -> Network:
        rising, order = self.tensor(inputs.logits[nodes]).sort(1)
        falling = rising.flip(1)
        gaps = rising.diff()
        ranks = order.argsort(1)

        def network(weights: Weights, _: Noise | None) -> Tensor:
            stretch = F.softplus(perceptron(falling, weights)[:, 1:])
            rebuilt = F.pad((gaps * stretch).cumsum(1), (1, 0))  # the lowest logit becomes 0
            return rebuilt.gather(1, ranks)

        return network
