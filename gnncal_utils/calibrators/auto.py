"""The default: `consensus`, `ts` or nothing, as the validation labels warrant."""

from collections.abc import Collection
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.multilabel import MultiLabel
from ..core.notes import Note, warn
from .base import Calibrator, from_legacy
from .consensus.calibrator import Consensus, FreeConsensus, main_part
from .inputs import Inputs, Labelled, in_words
from .published.nodewise import RatioBinned
from .published.scaling import EnsembleScaling, TemperatureScaling
from .shift import SKEWED, are_skewed
from .state import State, prefixed, within
from .temperature import obstacle

MOST_FOR_CHOICE = 3000  # validation nodes that are scored
LEAST_CHANCE = 0.05  # that the supports matter; below it, a temperature does as well and is simpler
Shared = tuple[Inputs, dict[str, Any]]  # the inputs, and what each candidate prepared, for the check of the fit


class _Unchanged(Calibrator):
    name = "none"
    preserves_class = True

    def _fit(self, inputs: Inputs, val: Labelled) -> State:
        return {}

    def _logits(self, inputs: Inputs, state: State, nodes: np.ndarray) -> Tensor:
        return inputs.logits[nodes]


# Saved files name a candidate by its place here, so add new ones at the end.
# Only a saved fit can have chosen ets, rbs or support_ts, which is in legacy/.
CANDIDATES = (_Unchanged, TemperatureScaling, EnsembleScaling, RatioBinned, "SupportTemperature", Consensus)
NONE, TS, CONSENSUS = map(CANDIDATES.index, (_Unchanged, TemperatureScaling, Consensus))


def _kind_at(place: int) -> Any:
    kind = CANDIDATES[place]
    return from_legacy(kind) if isinstance(kind, str) else kind


def _cross_validated_nll(candidate: Calibrator, prepared: Any, state: State, inputs: Inputs, val: Labelled) -> Tensor:
    """The mean NLL of the validation nodes, under fits that left out their fold."""

    def refit(fitting: np.ndarray, held: np.ndarray) -> Tensor:
        return candidate._logits(prepared, candidate._fit(prepared, val.take(fitting)), val.nodes[held])

    predict = candidate._refitting(prepared, state, val) if isinstance(candidate, Consensus) else refit
    logits = inputs.logits[val.nodes].double()
    for fitting, held in Labelled(np.arange(len(val.nodes)), val.labels).folds(candidate.seed):
        if not obstacle(inputs.exact(val.nodes[fitting.nodes]), fitting.labels):  # a real fit sharpens nothing then
            logits[held.nodes] = predict(fitting.nodes, held.nodes).double()
    return F.cross_entropy(inputs.masked(logits, val.nodes), val.labels, reduction="none").mean()


class Auto(Calibrator):
    """`consensus`, or something simpler where that explains the validation labels as well. No prediction changes.

    The fit of `consensus` gives the chances that the model is calibrated, that it needs only a temperature, and that
    the supports matter. `auto` changes nothing if the first is over a half, and takes `ts` if the last is slight.
    It also changes nothing, with a warning, if the validation nodes are far from a random sample of the classes.
    On new data that lacks the features or embedding of the fit, `ts` or nothing takes over, and a note says so.

    The tasks of a `MultiLabel` get `consensus_free`, which weighs them together. There a yes or no may change.
    """

    name = "auto"
    preserves_class = True
    uses = Consensus.uses
    _ties_classes = True

    @property
    def chosen(self) -> str:
        """The winner's name, or `none`."""
        self._check_fitted()
        if self._tasks:
            return FreeConsensus.name
        if "fallback" in self.state:
            return "none" if self.state["fallback"] == 1 else "ts"
        return _kind_at(int(self.state["choice"])).name

    @property
    def scores(self) -> dict[str, float]:
        """The cross-validated NLL of `none`, `ts` and `consensus` on the validation nodes."""
        scores = self.state.get("scores", torch.empty(0)).tolist()
        return {_kind_at(place).name: score for place, score in enumerate(scores) if np.isfinite(score)}

    def _for_task(self) -> Calibrator:
        return FreeConsensus(seed=self.seed, device=self.device)

    def _fit_tasks(self, tasks: MultiLabel, names: list[str]) -> dict[str, Calibrator]:
        return self._for_task()._fit_tasks(tasks, names)

    def _prepare(self, inputs: Inputs, state: State) -> Shared:
        return inputs, {}

    def _fit(self, shared: Shared, val: Labelled) -> State:
        """The winner's state and its place as `choice`. `reserves` lists those that may have to stand in for it."""
        inputs, by_name = shared
        states = {}
        scores = torch.full([len(CANDIDATES)], torch.nan, dtype=torch.float64)
        scored = val.sample(MOST_FOR_CHOICE, self.seed)
        for place in (NONE, TS, CONSENSUS):
            candidate = _kind_at(place)(seed=self.seed)
            learned = candidate._learn(inputs)
            prepared = by_name[candidate.name] = candidate._prepare(inputs, learned)
            states[place] = learned | candidate._fit(prepared, val)
            scores[place] = _cross_validated_nll(candidate, prepared, states[place], inputs, scored)

        calibrated, temperature, supports = main_part(states[CONSENSUS])["log_chances"]
        simple = TS if temperature > calibrated else NONE
        declines = are_skewed(inputs, val)  # of which the base class has warned
        if not declines and are_skewed(inputs, val, in_doubt=bool(scores[CONSENSUS] > scores[[NONE, TS]].max())):
            declines = True
            warn(SKEWED)
        if declines:
            simple = NONE
        if declines or calibrated.exp() > 0.5 or supports.exp() < LEAST_CHANCE:
            state = states[simple] | {"choice": torch.tensor(simple), "reserves": torch.empty(0, dtype=torch.long)}
        else:
            state = states[CONSENSUS] | {"choice": torch.tensor(CONSENSUS), "reserves": torch.tensor([simple])}
            state |= prefixed(states[simple], f"reserve{simple}_")
        return state | {"scores": scores}

    def _candidates(self, state: State) -> list[Calibrator]:
        """The winner, and then the reserves from best to simplest, each fitted."""
        fits = [(int(state["choice"]), state)]
        if "reserves" in state:
            fits += [(place, within(state, f"reserve{place}_")) for place in state["reserves"].tolist()]
        elif "temperature" in state:  # format version 1 kept only the winner's starting point
            fits.append((TS, state))
        meta = {"class_names": self.class_names}
        return [_kind_at(place)(seed=self.seed).load_fit(meta, arrays) for place, arrays in fits]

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

    def _without_graph(self, inputs: Inputs) -> np.ndarray | None:
        return self._candidate_for(self.state, inputs.given)._without_graph(inputs)

    def _logits(self, shared: Shared, state: State, nodes: np.ndarray) -> Tensor:
        inputs, by_name = shared
        candidate = self._candidate_for(state, inputs.given)
        prepared = by_name.get(candidate.name) or candidate._prepare(inputs, candidate.state)
        return candidate._logits(prepared, candidate.state, nodes)


def labels_needed(classes: int) -> int:
    """About how many validation labels `auto` needs for two thirds of its gain (see docs/results/calibrators.md).

    That was measured on two to seven classes. For more, ten labels a class is a rule of thumb.
    """
    return max(100, 10 * classes)
