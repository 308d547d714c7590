"""Temperature scaling and its linear relatives. None looks at the graph."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from ..arrays import TINY
from ..predictions import Predictions
from ..tools.loop import Weights
from ..tools.noise import Noise
from .base import Labelled, State
from .learned import Learned, LearnedWithRecipe, Network, WithRecipe
from .temperature import fit_temperature


@dataclass(kw_only=True)
class _AdamTemperature(Learned):
    """Hsu's temperature: stopped on the training nodes, so not the one of lowest NLL."""

    name, preserves_class = "ts", True

    def _weights(self, pred: Predictions, noise: Noise) -> Weights:
        return {"temperature": self._on_device(1.0)}

    def _network(self, pred: Predictions, nodes: np.ndarray) -> Network:
        logits = self._on_device(pred.logits[nodes])
        return lambda weights, _: logits / weights["temperature"].clamp(min=1e-3)


@dataclass(kw_only=True)
class TemperatureScaling(WithRecipe):
    """z / T (Guo et al. 2017)."""

    name, preserves_class = "ts", True

    @property
    def temperature(self) -> float:
        self._check_fitted()
        return float(self.state["fallback" if "fallback" in self.state else "temperature"])

    def _fit(self, pred: Predictions, val: Labelled) -> State:
        if self.recipe == "hsu":
            fitted = _AdamTemperature(device=self.device, stop="train")._fit(pred, val)
            return {"temperature": fitted["temperature"].cpu().clamp(min=1e-3)}
        return {"temperature": torch.tensor(fit_temperature(pred.logits[val.nodes], val.labels), dtype=torch.float64)}

    def _logits(self, pred: Predictions, state: State, nodes: np.ndarray) -> Tensor:
        return pred.logits[nodes] / float(state["temperature"])


@dataclass(kw_only=True)
class EnsembleScaling(TemperatureScaling):
    """A mixture of the scaled, the original and the uniform distribution (Zhang et al. 2020)."""

    name = "ets"

    @staticmethod
    def _parts(logits: Tensor, state: State) -> list[Tensor]:
        logits = logits.double()
        return [
            (logits / state["temperature"]).softmax(1),
            logits.softmax(1),
            torch.full_like(logits, 1 / logits.shape[1]),
        ]

    def _fit(self, pred: Predictions, val: Labelled) -> State:
        state = super()._fit(pred, val)
        parts = self._parts(pred.logits[val.nodes], state)
        given = np.hstack([part.gather(1, val.labels[:, None]).numpy() for part in parts])
        result = minimize(
            lambda shares: -np.log(np.maximum(given @ shares, TINY)).mean(),
            [1.0, 0.0, 0.0],
            method="SLSQP",
            bounds=[(0, 1)] * 3,
            constraints={"type": "eq", "fun": lambda shares: shares.sum() - 1},
            tol=1e-12,
        )
        return state | {"shares": torch.from_numpy(result.x.clip(0, 1))}

    def _logits(self, pred: Predictions, state: State, nodes: np.ndarray) -> Tensor:
        parts, shares = self._parts(pred.logits[nodes], state), state["shares"]
        return (
            (parts[0].mul_(shares[0]).add_(parts[1].mul_(shares[1])).add_(parts[2].mul_(shares[2])))
            .clamp_(min=TINY)
            .log_()
        )


@dataclass(kw_only=True)
class VectorScaling(LearnedWithRecipe):
    """w ⊙ z + b (Guo et al. 2017). The code of Hsu et al. never trains b."""

    name, preserves_class, default_stop = "vs", False, "val"

    def _weights(self, pred: Predictions, noise: Noise) -> Weights:
        classes = pred.logits.shape[1]
        return {"scale": self._on_device(np.ones(classes)), "bias": self._on_device(np.zeros(classes))}

    def _network(self, pred: Predictions, nodes: np.ndarray) -> Network:
        logits = self._on_device(pred.logits[nodes])
        if self.recipe == "hsu":
            return lambda weights, _: logits * weights["scale"]
        return lambda weights, _: logits * weights["scale"] + weights["bias"]


@dataclass(kw_only=True)
class Dirichlet(LearnedWithRecipe):
    """W log p + b, with `penalty` on the off-diagonal and on b (ODIR; Kull et al. 2019)."""

    name, preserves_class, default_stop = "dirichlet", False, "val"
    penalty: float = 10.0

    def _weights(self, pred: Predictions, noise: Noise) -> Weights:
        classes = pred.logits.shape[1]
        if self.recipe == "hsu":
            return noise.linear("map", classes, classes)
        return {"map_weight": self._on_device(np.eye(classes)), "map_bias": self._on_device(np.zeros(classes))}

    def _network(self, pred: Predictions, nodes: np.ndarray) -> Network:
        log_probs = self._on_device(pred.logits[nodes].log_softmax(1))
        return lambda weights, _: torch.addmm(weights["map_bias"], log_probs, weights["map_weight"])

    def _criterion(self, pred: Predictions, part: Labelled) -> Network:
        nll, classes = super()._criterion(pred, part), pred.logits.shape[1]
        off_diagonal = self._on_device((1 - np.eye(classes)) / (classes * (classes - 1)))

        def criterion(weights: Weights, noise: Noise | None) -> Tensor:
            size = (weights["map_weight"].square() * off_diagonal).sum() + weights["map_bias"].square().mean()
            return nll(weights, noise) + self.penalty * size

        return criterion
