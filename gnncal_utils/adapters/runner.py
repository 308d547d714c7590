"""What `from_model` and `from_loader` share: finding the call, checking its scores, and making `Predictions`."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ..core.errors import InputError, check_choice
from ..core.notes import Note, as_note, warn
from ..core.predictions import Predictions, changed
from .calls import HINT, Call, CallPlanner, class_name, describe, given_call, unwrapped
from .data import PER_EDGE_ROLES, UserData, role_of
from .forward import FEWEST_REPEATS, ForwardPass, Hidden, NoForwardError, filled_caches, run_once
from .scores import MASKED, check_kind, columns_of, find_scores, same_scores, spare_columns

NO_FAULT_OF_THE_CALL = (MemoryError, torch.OutOfMemoryError, NoForwardError)

STALE_CACHE = Note(
    "stale_cache",
    "A layer with cached=True still holds other edges, weights or features than those of data. These scores were "
    "computed without that cache; the model itself goes on using it. Make such layers with cached=False.",
)
RANDOM_SCORES = Note(
    "random_scores",
    "The model gives other scores each time, even in evaluation mode, and these are one draw. The usual causes are "
    "F.dropout without training=self.training, and tracing a model in training mode.",
)


def _embedding_module(model: nn.Module, embedding: str | nn.Module) -> nn.Module:
    inner = dict(unwrapped(model).named_modules())
    module = (dict(model.named_modules()) | inner).get(embedding) if isinstance(embedding, str) else embedding
    if not isinstance(module, nn.Module):
        raise InputError(f"embedding must be a module of the model or its name: {', '.join(filter(None, inner))}")
    if isinstance(module, torch.jit.ScriptModule):
        raise InputError("TorchScript hides its layers; pass the model before scripting, or assign pred.embedding")
    return unwrapped(module)


def _splits_by_seed(data: UserData) -> bool:
    """Whether `data` is a neighbour batch whose `batch` vector numbers the seeds, as `disjoint=True` makes it."""
    held = data.targets.held
    if not {"batch", "batch_size", "n_id"} <= held.keys() or np.ndim(held["batch_size"]):
        return False
    seeds = int(held["batch_size"])
    return held["batch"][:seeds].tolist() == list(range(seeds))


class ModelRunner:
    """Runs a model with the options of `from_model`. The call is found on the first data, and repeated on the others.

    Attributes:
        notes: what was guessed.
        warnings: what casts doubt on the scores. They are given once the `Predictions` are made.
        call: the arguments that `forward` gets.
    """

    def __init__(
        self,
        model: nn.Module,
        embedding: str | nn.Module | None,
        returns: str | None,
        kwargs: Mapping[str, Any] | None,
        output: int | str | None,
        class_names: Sequence[str] | None,
    ) -> None:
        if not isinstance(model, nn.Module):
            raise InputError(f"model must be a torch.nn.Module; got {type(model).__name__}")
        if not isinstance(kwargs, Mapping | None):
            raise InputError(f"kwargs must map forward's parameters to their values; got {type(kwargs).__name__}")
        check_choice("returns", returns, (None, "logits", "probs"))
        self.model = unwrapped(model)
        self.embedding = None if embedding is None else _embedding_module(model, embedding)
        self.returns = returns
        self.kwargs = kwargs or {}
        self.output = output
        self.class_names = class_names
        self.notes: list[Note] = []
        self.warnings: list[Note] = []
        self.call: Call = []

    def run_first(
        self, data: UserData, args: Any, rows: Container[int] | None, labels: Tensor | None
    ) -> tuple[Tensor, dict[int, Hidden]]:
        """The scores, and the hidden layers by their number of rows.

        Scores have one of the numbers of `rows`. That and the `labels` tell them from the model's other results.
        """
        self._data = data
        self._rows = rows
        self._classes = None if labels is None else int(labels.nan_to_num(posinf=0).max()) + 1
        if self.class_names is not None:
            self._classes = len(self.class_names)
        if self.output == data.node_type:
            self.output = None
        if args is None:
            result = self._find_call()
        else:
            self.call = given_call(self.model, data, args, self.kwargs)
            result = self._run(self.call)

        if not result.random:
            self._note_dropout(result)
        elif not self._agrees(result, self._attempt(self.call, redraw=True)):
            self.warnings.append(RANDOM_SCORES)
        if filled_caches(self.model) and not self._agrees(result, self._attempt(self.call, cached=True)):
            self.warnings.append(STALE_CACHE)
        place, scores = self._scores(result)
        if place is not None and self.output is None:
            text = f"The model returned several things; [{place!r}] was taken as the scores. output= chooses another."
            self.notes.append(Note("scores_chosen", text))
        self.output = place
        self._description = describe(self.model, self.call) + ("" if place is None else f"[{place!r}]")
        return scores, result.hidden

    def run_next(self, data: UserData, args: Any) -> tuple[Tensor, dict[int, Hidden]]:
        """The same for a later batch."""
        self._data = data
        result = self._run(self.call if args is None else given_call(self.model, data, args, self.kwargs))
        return self._scores(result)[1], result.hidden

    def _run(self, call: Call, **options: bool) -> ForwardPass:
        return run_once(self.model, call, self._data, self.embedding, **options)

    def _scores(self, result: ForwardPass) -> tuple[Any, Tensor]:
        output = self._data.output_of_targets(result.output)
        return find_scores(output, self.output, self._rows, self._classes, result.epsilon)

    def _attempt(self, call: Call, **options: bool) -> ForwardPass | None:
        """Another pass, or None if the model gives no scores in it."""
        try:
            result = self._run(call, **options)
            self._scores(result)
        except NO_FAULT_OF_THE_CALL:
            raise
        except Exception:
            return None
        return result

    def _agrees(self, result: ForwardPass, other: ForwardPass | None) -> bool:
        return other is not None and same_scores(self._scores(result)[1], self._scores(other)[1], result.epsilon)

    def _alternative(self, result: ForwardPass, call: Call) -> ForwardPass | None:
        """The pass of another `call`, if its scores have the shape of those in `result`."""
        other = self._attempt(call)
        return other if other and self._scores(other)[1].shape == self._scores(result)[1].shape else None

    def _find_call(self) -> ForwardPass:
        """Take the first of the planner's calls that works, and check that no other one may be meant."""
        planner = CallPlanner(self.model, self._data, self.kwargs)
        calls = planner.calls()
        self.call, result = self._first_that_works(planner, calls)
        if _splits_by_seed(self._data):
            result = self._without_batch_vector(planner, result)
        self._check_additions(planner, result)
        self.notes += planner.guesses(calls[0], self.call)
        for argument in self.call:
            if argument.key in self._data.names("labels"):
                text = f"The model was given {argument.source}. If it reads test labels, its scores cheat."
                self.warnings.append(Note("labels_passed", text))
        return result

    def _first_that_works(self, planner: CallPlanner, calls: list[Call]) -> tuple[Call, ForwardPass]:
        errors: list[Exception] = []
        for call in calls:
            if not planner.may_follow(calls[0], call, errors):
                continue
            try:
                return call, self._run(call)
            except NO_FAULT_OF_THE_CALL:
                raise
            except Exception as error:
                errors.append(error)
        cause = f"{type(errors[0]).__name__}: {' '.join(str(errors[0]).split())[:300]}"
        raise InputError(f"{describe(self.model, calls[0])} failed ({cause}); {HINT}") from errors[0]

    def _without_batch_vector(self, planner: CallPlanner, result: ForwardPass) -> ForwardPass:
        """The whole graph has no such vector, so the model gets it only if it cannot do without."""
        passed = next((one for one in self.call if one.key in ("batch", "batch_dict") and not one.given), None)
        if passed is None:
            return result
        vector = "the sampler's batch vector, which makes each seed's neighbourhood a graph of its own"
        call = [replace(one, key="", given=True, value=None) if one is passed else one for one in self.call]
        if passed.name in planner.required or (other := self._alternative(result, call)) is None:
            text = f"The model was given {vector}. If training gave it another, say so with args=."
            self.notes.append(Note("sampler_batch_passed", text))
            return result
        if not self._agrees(result, other):
            text = (
                f"The model gives other scores with {vector}, than without. It ran without. Say how it was trained, "
                f"with args=lambda batch: (...) or with kwargs={{{passed.name!r}: None}}."
            )
            self.warnings.append(Note("sampler_batch_withheld", text))
        self.call = call
        return other

    def _check_additions(self, planner: CallPlanner, result: ForwardPass) -> None:
        """Refuse to choose where weights could be meant. Other values for each edge, such as times, get a warning."""
        without = ", ".join(argument.source for argument in self.call)
        for added in planner.possible_additions(self.call):
            other = self._alternative(result, [*self.call, added])
            if other is None or self._agrees(result, other):
                continue
            by_name = f"kwargs={{'{added.name}': {added.source}}}"
            by_position = f"args=({without}, {added.source})"
            problem = (
                f"model gives other scores with {added.source} as its {added.name} than without; "
                f"say how it was trained, with {by_name if added.by_name else by_position} or with args=({without})"
            )
            if role_of(added.key) in PER_EDGE_ROLES:
                raise InputError(f"the {problem}")
            self.warnings.append(Note("possible_edge_weights", f"The {problem}. It ran without."))

    def _note_dropout(self, result: ForwardPass) -> None:
        """Monte Carlo dropout averages passes with dropout on, which evaluation mode turns off."""
        dropouts = [module for module in self.model.modules() if isinstance(module, nn.Dropout) and module.p]
        if (repeats := result.repeats()) >= FEWEST_REPEATS:
            sign = f"The model repeats its layers {repeats} times, with the same result each time."
        elif not getattr(self.model, "training", True) and any(module.training for module in dropouts):
            sign = "The model came in evaluation mode, but with dropout layers in training mode."
        else:
            return
        text = (
            f"{sign} It ran with dropout off, so these are the scores of one plain pass. For Monte Carlo dropout, "
            "average the passes yourself, and assign the result to pred.probs."
        )
        self.notes.append(Note("dropout_turned_off", text))

    def embedding_from(self, hidden: Hidden | None, scores: Tensor) -> Hidden:
        """`hidden` is the last hidden layer with the rows of `scores`. Where there is none, the logits serve."""
        if hidden is None and self.embedding is not None:
            raise InputError("the module named as embedding was not called, or does not give one row a node")
        if hidden is None:
            scripted = any(isinstance(module, torch.jit.ScriptModule) for module in self.model.modules())
            cause = "TorchScript hides the model's layers" if scripted else "No hidden layer was found"
            text = f"{cause}, so the logits serve as the embedding. Assign pred.embedding for another."
            self.notes.append(Note("logits_as_embedding", text))
        elif not torch.equal(hidden.values.cpu(), scores):
            return hidden
        masked = scores <= MASKED
        if not masked.any() or masked.all():
            return Hidden(scores, "the logits")
        raised = torch.where(masked, scores[~masked].min(), scores)  # so that distances can be taken
        return Hidden(raised, "the logits, with masked ones raised to the lowest other")

    def _names_in(self, graph: UserData, field: str, count: int) -> Any:
        """The ids or class names that a graph carries, as those of `read_graph` do, if they fit."""
        names = graph.held.get(field)
        if not isinstance(names, Sequence | np.ndarray | pd.Index):
            return None
        if len(names) == len(set(map(str, names))) == count:
            return names
        text = f"{graph.title}.{field} was not used, since it does not hold {count:,} distinct names."
        self.notes.append(Note("names_not_used", text))
        return None

    def predictions(
        self, scores: Tensor, graph: UserData, reading: Mapping[str, str], name: str | None, **fields: Any
    ) -> Predictions:
        """The `Predictions` of these scores and `fields`, with the names and notes that `graph` carries."""
        check_kind(scores, self.returns, self.notes)
        if fields.get("node_ids") is None:
            fields["node_ids"] = self._names_in(graph, "node_ids", len(scores))
        class_names = self.class_names
        if class_names is None:
            class_names = self._names_in(graph, "class_names", max(2, columns_of(scores)))
        if isinstance(carried := graph.held.get("notes"), list | tuple):
            self.notes += [as_note(note) for note in carried if isinstance(note, str)]
        fields[self.returns or "logits"] = scores
        pred = Predictions(
            class_names=class_names,
            name=class_name(self.model) if name is None else name,
            reading={"model": self._description, **reading},
            notes=list(dict.fromkeys(self.notes)),
            **fields,
        )
        notes = list(pred.notes)
        if class_names is None and (spare := spare_columns(pred.probs, pred.labels)):
            (notes if spare.code == "class_without_nodes" else self.warnings).append(spare)
        warnings = list(dict.fromkeys(self.warnings))
        for warning in warnings:
            warn(warning)
        return changed(pred, notes=warnings + notes)
