"""The default: `consensus`, `ts` or nothing, as the validation labels warrant."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.notes import Note
from .base import Calibrator, from_legacy, with_fit
from .consensus.calibrator import Consensus
from .inputs import Inputs, Labelled
from .matching import in_words
from .published.grouped import RatioBinned
from .published.scaling import EnsembleScaling, TemperatureScaling
from .state import Fit, State, prefixed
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
CANDIDATES: tuple[type[Calibrator] | str, ...] = (
    _Unchanged,
    TemperatureScaling,
    EnsembleScaling,
    RatioBinned,
    "SupportTemperature",  # in legacy/
    Consensus,
)


def _kind_at(place: int) -> type[Calibrator]:
    kind = CANDIDATES[place]
    return from_legacy(kind) if isinstance(kind, str) else kind


def _place_of(candidate: Calibrator) -> int:
    return CANDIDATES.index(type(candidate))


class _Preparations:
    """The inputs, and what each candidate has prepared from them so far."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self.by_name: dict[str, Any] = {}

    def of(self, candidate: Calibrator) -> Any:
        if candidate.name not in self.by_name:
            own_inputs = self.inputs.only(candidate.needs + candidate.uses)
            self.by_name[candidate.name] = candidate._prepare(own_inputs, candidate.state)
        return self.by_name[candidate.name]


def _fit_candidate(candidate: Calibrator, prepared: _Preparations, val: Labelled) -> Calibrator:
    candidate.state = candidate._learn(prepared.inputs.only(candidate.uses))
    candidate.state = candidate.state | candidate._fit(prepared.of(candidate), val)
    return candidate


def _cross_validated_nll(candidate: Calibrator, prepared: _Preparations, val: Labelled) -> Tensor:
    """The mean NLL of the validation nodes, each under a fit that left out its fold."""
    inputs = prepared.inputs
    own = prepared.of(candidate)

    def refit(fitting: np.ndarray, held: np.ndarray) -> Tensor:
        return candidate._logits(own, candidate._fit(own, val.take(fitting)), val.nodes[held])

    predict = candidate._refitting(own, val) if isinstance(candidate, Consensus) else refit
    logits = inputs.logits[val.nodes].double()
    for fitting, held in Labelled(np.arange(len(val.nodes)), val.labels).folds(candidate.seed):
        if not obstacle(inputs.exact(val.nodes[fitting.nodes]), fitting.labels):  # a real fit sharpens nothing then
            logits[held.nodes] = predict(fitting.nodes, held.nodes).double()
    return F.cross_entropy(inputs.masked(logits, val.nodes), val.labels, reduction="none").mean()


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
        return _kind_at(int(self.state["choice"])).name

    @property
    def scores(self) -> dict[str, float]:
        """The cross-validated NLL of `none`, `ts` and `consensus` on the validation nodes."""
        scores = self.state.get("scores", torch.empty(0)).tolist()
        return {_kind_at(place).name: score for place, score in enumerate(scores) if np.isfinite(score)}

    def _prepare(self, inputs: Inputs, state: State) -> _Preparations:
        return _Preparations(inputs)

    def _fit(self, prepared: _Preparations, val: Labelled) -> State:
        """The winner's state and its place as `choice`. `reserves` lists those that may have to stand in for it."""
        kinds = (_Unchanged, TemperatureScaling, Consensus)
        unchanged, scaled, consensus = (_fit_candidate(kind(seed=self.seed), prepared, val) for kind in kinds)
        scored = val.sample(MOST_FOR_CHOICE, self.seed)
        scores = torch.full([len(CANDIDATES)], torch.nan, dtype=torch.float64)
        for candidate in (unchanged, scaled, consensus):
            scores[_place_of(candidate)] = _cross_validated_nll(candidate, prepared, scored)

        calibrated, temperature, supports = consensus.state["main_log_chances"]
        simple = scaled if temperature > calibrated else unchanged
        simple_suffices = calibrated.exp() > 0.5 or supports.exp() < LEAST_CHANCE
        winner, reserves = (simple, []) if simple_suffices else (consensus, [simple])

        state = winner.state | {"choice": torch.tensor(_place_of(winner)), "scores": scores}
        state["reserves"] = torch.tensor([_place_of(reserve) for reserve in reserves], dtype=torch.long)
        for reserve in reserves:
            state |= prefixed(reserve.state, f"reserve{_place_of(reserve)}_")
        return state

    def _candidates(self, state: State) -> list[Calibrator]:
        """The winner, and then the reserves from best to simplest, each fitted."""
        fit = Fit(state, self.class_names, self.record)
        fits = [(int(state["choice"]), fit)]
        if "reserves" in state:
            fits += [(place, fit.part(f"reserve{place}_")) for place in state["reserves"].tolist()]
        elif "temperature" in state:  # format version 1 kept only the winner's starting point
            fits.append((CANDIDATES.index(TemperatureScaling), fit))
        return [with_fit(_kind_at(place)(seed=self.seed), each) for place, each in fits]

    def _candidate_for(self, state: State, given: Collection[str]) -> Calibrator:
        """The first one that the `given` inputs suffice for."""
        candidates = self._candidates(state)
        return next((each for each in candidates if set(each._relies_on(given)) <= set(given)), candidates[0])

    def _relies_on(self, given: Collection[str]) -> Collection[str]:
        return self._candidate_for(self.state, given)._relies_on(given)

    def _notes(self, given: Collection[str]) -> list[Note]:
        winner = self._candidates(self.state)[0]
        lacking = set(winner._relies_on(given)) - set(given)
        if not lacking:
            return winner._notes(given)
        reserve = self._candidate_for(self.state, given).name
        outcome = "the confidences were left as they are" if reserve == "none" else f"the simpler {reserve} was applied"
        text = f"These predictions lack {in_words(lacking)}, so auto left out {winner.name}, and {outcome}."
        return [Note("input_lacking", text)]

    def _logits(self, prepared: _Preparations, state: State, nodes: np.ndarray) -> Tensor:
        candidate = self._candidate_for(state, prepared.inputs.given)
        return candidate._logits(prepared.of(candidate), candidate.state, nodes)


def labels_needed(classes: int) -> int:
    """About how many validation labels `auto` needs for two thirds of its gain (see docs/results/calibrators.md).

    That was measured on two to seven classes. For more, ten labels a class is a rule of thumb.

    >>> labels_needed(7)
    100
    """
    return max(100, 10 * classes)
