"""Getting the model's own scores: finding a call that works, and checking that it is the only reading."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from ..core.errors import InputError
from .arguments import HINT, Planner
from .call import Call, describe, given_call
from .inputs import Inputs
from .outputs import find_scores, same_scores
from .running import Pass, filled_caches, run
from .signature import PER_EDGE_ROLES, role_of

STALE = (
    "A layer with cached=True still holds other edges, weights or features than those of data. These scores were "
    "computed without that cache; the model itself goes on using it. Make such layers with cached=False."
)
RANDOM = (
    "The model gives other scores each time, even in evaluation mode, and these are one draw. The usual causes are "
    "F.dropout without training=self.training, and tracing a model in training mode."
)


@dataclass
class Scorer:
    """Runs `model` on `inputs`. What it guesses goes to `notes`, and what casts doubt on the scores to `doubts`.

    `heights` are the numbers of rows that the scores may have, or None if they are unknown.
    """

    model: nn.Module
    inputs: Inputs
    heights: Container[int] | None
    embedding: nn.Module | None
    classes: int | None
    output: int | str | None
    notes: list[str]
    doubts: list[str] = field(default_factory=list)

    def scores(self, result: Pass) -> tuple[Any, Tensor]:
        return find_scores(self.inputs.of_rows(result.output), self.heights, self.classes, self.output)

    def run(self, call: Call) -> Pass:
        return run(self.model, call, self.inputs.layer_input, self.embedding, fresh=True)

    def _other_scores(self, call: Call, **options: bool) -> Tensor | None:
        """The scores of another pass, or None if the model cannot make it."""
        try:
            return self.scores(run(self.model, call, self.inputs.layer_input, None, **options))[1]
        except (MemoryError, torch.OutOfMemoryError):
            raise
        except Exception:
            return None

    def _first_that_works(self, planner: Planner, calls: list[Call]) -> tuple[Call, Pass]:
        errors: list[Exception] = []
        for call in calls:
            if not planner.may_follow(calls[0], call, errors):
                continue
            try:
                return call, self.run(call)
            except (MemoryError, torch.OutOfMemoryError):
                raise
            except Exception as error:
                errors.append(error)
        cause = f"{type(errors[0]).__name__}: {' '.join(str(errors[0]).split())[:300]}"
        raise InputError(f"{describe(self.model, calls[0])} failed ({cause}); {HINT}") from errors[0]

    def _note_guesses(self, planner: Planner, first: Call, call: Call) -> None:
        for argument in call:
            key = argument.key
            plain = key in (argument.name, f"{argument.name}_dict", "data")
            plain = plain or role_of(key) == role_of(argument.name) == "features"
            if not plain and not argument.given:
                self.notes.append(f"The parameter {argument.name} of forward was given {argument.source}.")
            if key in self.inputs.names("labels"):
                self.doubts.append(f"The model was given {argument.source}. If it reads test labels, its scores cheat.")
        passed = {argument.name for argument in call}
        dropped = [argument.name for argument in first if argument.name not in passed]
        if dropped and "data" not in passed:
            self.notes.append(f"The model fails when it is given {' and '.join(dropped)}, so it ran without.")
        for parameter in planner.parameters:
            if parameter.name in planner.withheld:
                self.notes.append(f"The optional {parameter.name} was not given to the model; kwargs= gives it.")
        if unused := [key for key in planner.unused(call) if key not in dropped]:
            listed = " and ".join(f"data.{key}" for key in unused)
            self.notes.append(f"The model was not given {listed}. If training used that, say so with args=.")
        if not call:
            self.notes.append("The model takes no arguments. The graph that it holds was taken to be that of data.")

    def _check_rivals(self, planner: Planner, call: Call, scores: Tensor) -> None:
        """Refuse to choose where weights could be meant. Other values for each edge, such as times, get a warning."""
        for rival in planner.rivals(call):
            other = self._other_scores(rival, fresh=True)
            if other is None or other.shape != scores.shape or same_scores(scores, other):
                continue
            added = rival[-1]
            without = ", ".join(argument.source for argument in call)
            option = (
                f"kwargs={{'{added.name}': {added.source}}}" if added.by_name else f"args=({without}, {added.source})"
            )
            problem = (
                f"model gives other scores with {added.source} as its {added.name} than without; "
                f"say how it was trained, with {option} or with args=({without})"
            )
            if role_of(added.key) in PER_EDGE_ROLES:
                raise InputError(f"the {problem}")
            self.doubts.append(f"The {problem}. It ran without.")

    def result(self, args: Any, kwargs: Mapping[str, Any]) -> tuple[Call, Pass]:
        """The call that was made, and its pass."""
        if args is None:
            planner = Planner(self.model, self.inputs, kwargs)
            calls = planner.calls()
            call, result = self._first_that_works(planner, calls)
            self._check_rivals(planner, call, self.scores(result)[1])
            self._note_guesses(planner, calls[0], call)
        else:
            call = given_call(self.model, self.inputs, args, kwargs)
            result = self.run(call)
        scores = self.scores(result)[1]

        def differs(**options: bool) -> bool:
            other = self._other_scores(call, **options)
            return other is None or not same_scores(scores, other)

        if result.random and differs(fresh=True, redraw=True):
            self.doubts.append(RANDOM)
        if filled_caches(self.model) and differs():
            self.doubts.append(STALE)
        place = self.scores(result)[0]
        if place is not None and self.output is None:
            self.notes.append(
                f"The model returned several things; [{place!r}] was taken as the scores. output= chooses another."
            )
        return call, result
