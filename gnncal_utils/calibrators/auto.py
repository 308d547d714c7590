"""Choosing a calibrator on the validation nodes."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..predictions import Predictions
from .base import Calibrator, Labelled, State, cautious_choice
from .grouped import RatioBinned
from .scaling import EnsembleScaling, TemperatureScaling
from .support import SupportTemperature
from .temperature import obstacle

MOST_FOR_CHOICE = 3000


@dataclass(kw_only=True)
class _Unchanged(Calibrator):
    name, preserves_class = "none", True

    def _fit(self, pred: Predictions, val: Labelled) -> State:
        return {}

    def _logits(self, pred: Predictions, state: State, nodes: np.ndarray) -> Tensor:
        return pred.logits[nodes]


# Saved files name the winner by its place here, so add new candidates at the end.
CANDIDATES: tuple[type[Calibrator], ...] = (
    _Unchanged,
    TemperatureScaling,
    EnsembleScaling,
    RatioBinned,
    SupportTemperature,
)


@dataclass(kw_only=True)
class Auto(Calibrator):
    """The cheap class-preserving calibrator of lowest cross-validated NLL, or none if no gain exceeds its noise."""

    name, preserves_class = "auto", True

    @property
    def chosen(self) -> str:
        """The winner's name, or `none`."""
        self._check_fitted()
        if "fallback" in self.state:
            return "none" if self.state["fallback"] == 1 else "ts"
        return CANDIDATES[int(self.state["choice"])].name

    @property
    def scores(self) -> dict[str, float]:
        """Each candidate's cross-validated NLL."""
        scores = self.state.get("scores", torch.empty(0)).tolist()
        return {kind.name: score for kind, score in zip(CANDIDATES, scores, strict=False) if np.isfinite(score)}

    def _fit(self, pred: Predictions, val: Labelled) -> State:
        candidates = [
            kind(seed=self.seed) for kind in CANDIDATES if kind is not RatioBinned or pred.edge_index is not None
        ]
        inputs, losses = [candidate._inputs(pred) for candidate in candidates], []
        for fitting, held in val.sample(MOST_FOR_CHOICE, self.seed).folds(self.seed):
            if obstacle(pred.logits[fitting.nodes], fitting.labels):  # as in a real fit, nothing is sharpened then
                logits = [pred.logits[held.nodes]] * len(candidates)
            else:
                logits = [c._logits(x, c._fit(x, fitting), held.nodes) for c, x in zip(candidates, inputs, strict=True)]
            losses.append([F.cross_entropy(z.double(), held.labels, reduction="none").numpy() for z in logits])
        places, best = (
            [CANDIDATES.index(type(candidate)) for candidate in candidates],
            cautious_choice(np.hstack(losses)),
        )
        scores = torch.full([len(CANDIDATES)], torch.nan, dtype=torch.float64)
        scores[places] = torch.from_numpy(np.hstack(losses).mean(1))
        return candidates[best]._fit(inputs[best], val) | {"choice": torch.tensor(places[best]), "scores": scores}

    def _logits(self, pred: Predictions, state: State, nodes: np.ndarray) -> Tensor:
        winner = CANDIDATES[int(state["choice"])](seed=self.seed)
        return winner._logits(winner._inputs(pred), state, nodes)
