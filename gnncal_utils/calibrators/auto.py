"""The default: `consensus`, `ts` or nothing, as the validation labels warrant."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .base import Calibrator, State
from .cautions import in_words
from .consensus.calibrator import Consensus
from .inputs import Inputs
from .labelled import Labelled
from .nesting import prefixed, within
from .published.grouped import RatioBinned
from .published.scaling import EnsembleScaling, TemperatureScaling
from .support import SupportTemperature
from .temperature import obstacle

MOST_FOR_CHOICE = 3000  # validation nodes that are scored
LEAST_CHANCE = 0.05  # that the supports matter; below it, a temperature does as well and is simpler


@dataclass(kw_only=True)
class _Unchanged(Calibrator):
    name = "none"
    preserves_class = True

    def _fit(self, inputs: Inputs, val: Labelled) -> State:
        return {}

    def _logits(self, inputs: Inputs, state: State, nodes: np.ndarray) -> Tensor:
        return inputs.logits[nodes]


# Saved files name a candidate by its place here, so add new ones at the end.
# A new fit no longer tries ets, rbs and support_ts, but a saved one may have chosen them.
CANDIDATES: tuple[type[Calibrator], ...] = (
    _Unchanged,
    TemperatureScaling,
    EnsembleScaling,
    RatioBinned,
    SupportTemperature,
    Consensus,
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


def _held_out_losses(part: Part, prepared: Prepared, val: Labelled) -> Tensor:
    """Each validation node's NLL under a fit that left out its fold."""
    inputs = prepared.inputs
    calibrator = part.calibrator
    logits = inputs.logits[val.nodes].double()
    if isinstance(calibrator, Consensus):
        predict = calibrator._refitting(prepared.of(part), part.state, val)
    else:

        def predict(fitting: np.ndarray, held: np.ndarray) -> Tensor:
            state = calibrator._fit(prepared.of(part), val.take(fitting))
            return calibrator._logits(prepared.of(part), state, val.nodes[held])

    for fitting, held in Labelled(np.arange(len(val.nodes)), val.labels).folds(calibrator.seed):
        if not obstacle(inputs.exact(val.nodes[fitting.nodes]), fitting.labels):  # a real fit sharpens nothing then
            logits[held.nodes] = predict(fitting.nodes, held.nodes).double()
    return F.cross_entropy(inputs.bar(logits, val.nodes), val.labels, reduction="none")


@dataclass(kw_only=True)
class Auto(Calibrator):
    """`consensus`, or something simpler where that explains the validation labels as well. No prediction changes.

    The fit of `consensus` gives the chances that the model is calibrated, that it needs only a temperature, and that
    the supports matter. `auto` changes nothing if the first is over a half, and takes `ts` if the last is slight.
    On new data that lacks the edges, features or embedding of the fit, `ts` or nothing takes over, and a note says so.
    """

    name = "auto"
    summary = "chooses between consensus, temperature scaling and doing nothing"
    preserves_class = True
    uses = Consensus.uses

    @property
    def chosen(self) -> str:
        """The winner's name, or `none`."""
        self._check_fitted()
        if "fallback" in self.state:
            return "none" if self.state["fallback"] == 1 else "ts"
        return CANDIDATES[int(self.state["choice"])].name

    @property
    def scores(self) -> dict[str, float]:
        """The cross-validated NLL of `none`, `ts` and `consensus` on the validation nodes."""
        scores = self.state.get("scores", torch.empty(0)).tolist()
        return {kind.name: score for kind, score in zip(CANDIDATES, scores, strict=False) if np.isfinite(score)}

    def _prepare(self, inputs: Inputs, state: State) -> Prepared:
        return Prepared(inputs, {})

    def _fitted(self, kind: type[Calibrator], prepared: Prepared, val: Labelled) -> Part:
        calibrator = kind(seed=self.seed)
        learned = calibrator._learn(prepared.inputs.only(calibrator.uses))
        return Part(calibrator, learned | calibrator._fit(prepared.of(Part(calibrator, learned)), val))

    def _fit(self, prepared: Prepared, val: Labelled) -> State:
        parts = [self._fitted(kind, prepared, val) for kind in (_Unchanged, TemperatureScaling, Consensus)]
        unchanged, scaled, consensus = parts
        scores = torch.full([len(CANDIDATES)], torch.nan, dtype=torch.float64)
        for part in parts:
            scores[part.place] = _held_out_losses(part, prepared, val.sample(MOST_FOR_CHOICE, self.seed)).mean()

        calibrated, temperature, supports = consensus.state["main_log_chances"]
        simple = scaled if temperature > calibrated else unchanged
        if calibrated.exp() > 0.5 or supports.exp() < LEAST_CHANCE:
            state = simple.state | {"choice": torch.tensor(simple.place), "reserves": torch.empty(0, dtype=torch.long)}
        else:
            state = consensus.state | {
                "choice": torch.tensor(consensus.place),
                "reserves": torch.tensor([simple.place]),
            }
            state |= prefixed(simple.state, f"reserve{simple.place}_")
        return state | {"scores": scores}

    def _parts(self, state: State) -> list[Part]:
        """The winner, and then the reserves from best to simplest."""
        parts = [Part(CANDIDATES[int(state["choice"])](seed=self.seed), state)]
        for place in state.get("reserves", torch.empty(0)).tolist():
            parts.append(Part(CANDIDATES[place](seed=self.seed), within(state, f"reserve{place}_")))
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
            return winner.calibrator._notes_of(winner.state, given) if isinstance(winner.calibrator, Consensus) else []
        reserve = self._part_for(self.state, given).calibrator.name
        outcome = "the confidences were left as they are" if reserve == "none" else f"the simpler {reserve} was applied"
        return [f"These predictions lack {in_words(lacking)}, so auto left out {self.chosen}, and {outcome}."]

    def _logits(self, prepared: Prepared, state: State, nodes: np.ndarray) -> Tensor:
        part = self._part_for(state, prepared.inputs.given)
        return part.calibrator._logits(prepared.of(part), part.state, nodes)


def labels_needed(classes: int) -> int:
    """About how many validation labels `auto` needs for two thirds of its gain (docs/calibrators.md has the curve).

    That was measured on two to seven classes. For more, ten labels a class is a rule of thumb.

    >>> labels_needed(7)
    100
    """
    return max(100, 10 * classes)
