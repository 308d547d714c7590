"""Choosing a calibrator on the validation nodes, with simpler ones in reserve for data that lacks an input."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .base import Calibrator, State
from .cautions import in_words
from .grouped import RatioBinned
from .inputs import Inputs
from .labelled import Labelled, cautious_scores
from .scaling import EnsembleScaling, TemperatureScaling
from .support import SupportTemperature
from .temperature import obstacle

MOST_FOR_CHOICE = 3000  # validation nodes


@dataclass(kw_only=True)
class _Unchanged(Calibrator):
    name = "none"
    preserves_class = True

    def _fit(self, inputs: Inputs, val: Labelled) -> State:
        return {}

    def _logits(self, inputs: Inputs, state: State, nodes: np.ndarray) -> Tensor:
        return inputs.logits[nodes]


# Saved files name a candidate by its place here, so add new ones at the end.
CANDIDATES: tuple[type[Calibrator], ...] = (
    _Unchanged,
    TemperatureScaling,
    EnsembleScaling,
    RatioBinned,
    SupportTemperature,
)


class Part(NamedTuple):
    """A candidate with its state."""

    calibrator: Calibrator
    state: State

    @property
    def place(self) -> int:
        return CANDIDATES.index(type(self.calibrator))

    def relies_on(self, given: Collection[str]) -> set[str]:
        return set(self.calibrator._relies_on(self.state, given))

    def prepare(self, inputs: Inputs) -> Any:
        return self.calibrator._prepare(inputs.only(self.calibrator.needs + self.calibrator.uses), self.state)


class Prepared(NamedTuple):
    """The inputs, and what each candidate has made of them so far, by its place."""

    inputs: Inputs
    by_place: dict[int, Any]

    def of(self, part: Part) -> Any:
        if part.place not in self.by_place:
            self.by_place[part.place] = part.prepare(self.inputs)
        return self.by_place[part.place]


def _held_out_losses(part: Part, prepared: Prepared, val: Labelled, seed: int) -> np.ndarray:
    """Each validation node's NLL under a fit that left out its fold."""
    inputs = prepared.inputs
    losses = []
    for fitting, held in val.folds(seed):
        if obstacle(inputs.exact(fitting.nodes), fitting.labels):  # as in a real fit, nothing is sharpened then
            logits = inputs.logits[held.nodes]
        else:
            state = part.state | part.calibrator._fit(prepared.of(part), fitting)
            logits = part.calibrator._logits(prepared.of(part), state, held.nodes)
        losses.append(F.cross_entropy(inputs.bar(logits, held.nodes).double(), held.labels, reduction="none").numpy())
    return np.concatenate(losses)


@dataclass(kw_only=True)
class Auto(Calibrator):
    """The cheap class-preserving calibrator of lowest cross-validated NLL, or none if no gain exceeds its noise.

    If the winner reads edges, features or training labels, the best candidates that do without are fitted too.
    They take over on new data that lacks those inputs, and a note says so.
    """

    name = "auto"
    summary = "chooses a calibrator by cross-validation"
    preserves_class = True
    uses = ("edges", "features", "train")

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

    def _prepare(self, inputs: Inputs, state: State) -> Prepared:
        return Prepared(inputs, {})

    def _fit(self, prepared: Prepared, val: Labelled) -> State:
        inputs = prepared.inputs
        candidates = [kind(seed=self.seed) for kind in CANDIDATES if inputs.given.issuperset(kind.needs)]
        parts = [Part(each, each._learn(inputs.only(each.needs + each.uses))) for each in candidates]
        sample = val.sample(MOST_FOR_CHOICE, self.seed)
        losses = np.stack([_held_out_losses(part, prepared, sample, self.seed) for part in parts])
        scores = torch.full([len(CANDIDATES)], torch.nan, dtype=torch.float64)
        scores[[part.place for part in parts]] = torch.from_numpy(losses.mean(1))

        # Best first. A candidate is kept unless a better one relies on no more than it does.
        kept: list[Part] = []
        for rank in np.argsort(cautious_scores(losses), kind="stable"):
            part = parts[rank]
            fitted = Part(part.calibrator, part.state | part.calibrator._fit(prepared.of(part), val))
            if not any(better.relies_on(inputs.given) <= fitted.relies_on(inputs.given) for better in kept):
                kept.append(fitted)
            if not kept[-1].relies_on(inputs.given):
                break
        winner, *reserves = kept
        state = winner.state | {"choice": torch.tensor(winner.place), "scores": scores}
        state["reserves"] = torch.tensor([part.place for part in reserves], dtype=torch.long)
        for part in reserves:
            state |= {f"reserve{part.place}_{name}": value for name, value in part.state.items()}
        return state

    def _parts(self, state: State) -> list[Part]:
        """The winner, and then the reserves from best to simplest."""
        parts = [Part(CANDIDATES[int(state["choice"])](seed=self.seed), state)]
        for place in state.get("reserves", torch.empty(0)).tolist():
            prefix = f"reserve{place}_"
            own = {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
            parts.append(Part(CANDIDATES[place](seed=self.seed), own))
        if "reserves" not in state and "temperature" in state:  # format version 1 kept only the winner's starting point
            parts.append(Part(TemperatureScaling(), state))
        return parts

    def _part_for(self, state: State, given: Collection[str]) -> Part:
        """The first part that the `given` inputs suffice for."""
        parts = self._parts(state)
        return next((part for part in parts if part.relies_on(given) <= set(given)), parts[0])

    def _relies_on(self, state: State, given: Collection[str]) -> Collection[str]:
        return self._part_for(state, given).relies_on(given)

    def _notes(self, given: Collection[str]) -> list[str]:
        winner = self._parts(self.state)[0]
        lacking = winner.relies_on(given) - set(given)
        if not lacking:
            return []
        reserve = self._part_for(self.state, given).calibrator.name
        outcome = "the confidences were left as they are" if reserve == "none" else f"the simpler {reserve} was applied"
        return [f"These predictions lack {in_words(lacking)}, so auto left out {self.chosen}, and {outcome}."]

    def _logits(self, prepared: Prepared, state: State, nodes: np.ndarray) -> Tensor:
        part = self._part_for(state, prepared.inputs.given)
        return part.calibrator._logits(prepared.of(part), part.state, nodes)
