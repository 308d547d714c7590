"""`MultiLabel`: predictions for several yes/no questions about the same rows."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from . import arrays, storage
from .arrays import UNLABELLED, ArrayLike
from .errors import InputError, check_choice
from .notes import CalibrationWarning, Note, listed, option, warn
from .predictions import FIELDS, Predictions, changed, check_npz, check_signs, saved_parts
from .split import Split
from .values import ABSENT, places_of

BY_TASK = ("logits", "probs", "labels")
OF_CLASSES = ("class_names", "positive", "base_rate")  # fields of `Predictions` that a task has no use for
SHARED = tuple(name for name in FIELDS if name not in (*BY_TASK, *OF_CLASSES))
Result = TypeVar("Result")


class MultiLabel:
    """A model's output on N rows for T tasks. A task is a yes/no question, and a row may have any number of yeses.

    `tasks[name]` is that task's two-class `Predictions`, whose class 1 is yes. All tasks share one graph. Like a
    dict, a `MultiLabel` has a length, iterates over its names, and has `items`. The arguments are attributes too.

    Args:
        logits: (N, T) logits of yes.
        probs: (N, T) probabilities of yes, in place of `logits`.
        labels: (N, T) of 0 and 1. NaN or -1 marks an unknown label, and by default all are unknown.
        task_names: T distinct texts. A pandas table brings its own, and by default they are numbers.
        shared: what `Predictions` takes about the rows, such as `split`, `edge_index`, `features` and `node_ids`.

    >>> tasks = gu.MultiLabel(probs=[[0.75, 0.5], [0.25, 1]], labels=[[1, 0], [0, None]], task_names=["toxic", "oily"])
    >>> gu.ece(*tasks["toxic"].scored(), kind="positive")
    0.25
    """

    split: Split | None
    edge_index: Tensor | None
    embedding: Tensor | None
    features: Tensor | None
    feature_names: list[str] | None
    node_ids: np.ndarray | None
    groups: dict[str, np.ndarray]
    name: str | None
    about: str
    notes: tuple[Note, ...]
    reading: dict[str, str]
    calibrated_by: str | None
    _tasks: dict[str, Predictions]

    def __init__(
        self,
        *,
        logits: ArrayLike = None,
        probs: ArrayLike = None,
        labels: ArrayLike = None,
        task_names: Sequence[str] | None = None,
        **shared: Any,
    ) -> None:
        for name in shared:
            check_choice("an argument's name", name, (*BY_TASK, "task_names", *SHARED, "copy"))
        if (logits is None) == (probs is None):
            raise InputError("pass either logits or probs: which kind the scores are is never guessed")
        kind, given = ("logits", logits) if probs is None else ("probs", probs)
        scores = arrays.as_matrix(kind, given)
        rows, count = scores.shape
        titles = _titles(given)
        if titles and _titles(labels) and set(titles) == set(_titles(labels)):
            labels = labels[titles]
        if task_names is None:
            task_names = titles or _titles(labels) or range(count)  # type: ignore[assignment]
        known = _as_answers(labels, scores)
        names = arrays.as_texts("task_names", task_names, count)

        # All scores are checked at once, so that the tasks get one floor, and one note if they were rounded.
        stacked = {kind: _yes_and_no(kind, scores), "floor": shared.pop("floor", None)}
        longest = Predictions(**stacked)
        common = Predictions(**{kind: getattr(longest, kind)[:rows]}, floor=longest.floor, **shared)
        notes = [*common.notes, *(note for note in longest.notes if note not in common.notes)]
        notes += check_signs(known.flatten() if labels is None else arrays.as_tensor("labels", labels).flatten(), 2)
        kept = {"floor": longest.floor, "notes": notes, "calibrated_by": common.calibrated_by}
        by_task = zip(names, getattr(longest, kind).split(rows), known.T.contiguous(), strict=True)
        vars(self)["_tasks"] = {
            name: changed(common, **{kind: values}, labels=answers, **kept) for name, values, answers in by_task
        }

    @property
    def task_names(self) -> list[str]:
        return list(self._tasks)

    @property
    def probs(self) -> Tensor:
        """(N, T): the probabilities of yes. Like `logits` and `labels`, it is a copy: to change it, assign to it."""
        return torch.stack([task.probs[:, 1] for task in self._tasks.values()], dim=1)

    @property
    def logits(self) -> Tensor:
        """(N, T): the log odds of yes."""
        return torch.stack([task.logits[:, 1] - task.logits[:, 0] for task in self._tasks.values()], dim=1)

    @property
    def labels(self) -> Tensor:
        """(N, T): 1 for yes, 0 for no and -1 for unknown."""
        return torch.stack([task.labels for task in self._tasks.values()], dim=1)

    def __getitem__(self, task: str | int) -> Predictions:
        """One task, by its name or its place."""
        if task in self._tasks:
            return self._tasks[str(task)]
        if isinstance(task, int | np.integer) and -len(self) <= task < len(self):
            return self._tasks[self.task_names[task]]
        raise InputError(f"there is no task {task!r}; the tasks are {listed(self._tasks)}")

    def __len__(self) -> int:
        return len(self._tasks)

    def __iter__(self) -> Iterator[str]:
        return iter(self._tasks)

    def items(self) -> list[tuple[str, Predictions]]:
        return list(self._tasks.items())

    def __getattr__(self, name: str) -> Any:
        if name in (*SHARED, "adjacency", "score_kind"):
            return getattr(self[0], name)
        raise AttributeError(f"MultiLabel has no attribute {name}; a single task, tasks[name], may have it")

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self).update(vars(self.replace(**{name: value})))

    def replace(self, **fields: Any) -> Self:
        """A copy with other values for some of the constructor's arguments. None removes an optional one."""
        kept = {name: getattr(self, name) for name in (*SHARED, "task_names")}
        labels = self.labels.double()
        kept["labels"] = labels.masked_fill(labels == UNLABELLED, torch.nan)
        if "logits" in fields or "probs" in fields:
            del kept["floor"], kept["calibrated_by"]
        else:
            kept[self.score_kind] = getattr(self, self.score_kind)
        if "features" in fields:
            del kept["feature_names"]
        return type(self)(**kept | fields)

    def save(self, path: storage.PathLike) -> None:
        """Write everything to an `.npz` file, which `load_predictions` reads."""
        check_npz(path)
        meta, held = saved_parts(self[0])
        meta = {name: value for name, value in meta.items() if name not in OF_CLASSES}
        held |= {self.score_kind: getattr(self, self.score_kind), "labels": self.labels}
        storage.save(path, "predictions", meta | {"task_names": self.task_names}, held)

    def __repr__(self) -> str:
        named = f"{self.name!r}, " if self.name else ""
        return f"MultiLabel({named}{len(self[0].labels)} {self.about}, {len(self)} tasks, {self.split or 'no split'})"


def _titles(table: ArrayLike) -> list[str]:
    """The titles of a pandas table, if they are texts."""
    titles = list(getattr(table, "columns", []))
    return titles if all(isinstance(title, str) for title in titles) else []


def _yes_and_no(kind: str, scores: Tensor) -> Tensor:
    """(T N, 2): the scores of no and of yes, one task below the other. An error names the row in `scores`."""
    if kind == "probs":
        problem = "holds a value outside [0, 1]; pass logits as logits"
        arrays.refuse_rows(kind, (scores < 0) | (scores > 1 + 1e-6), problem)
    yes = scores.T.reshape(-1, 1)
    return arrays.as_logits(yes) if kind == "logits" else arrays.as_probs(yes)


def _as_answers(labels: ArrayLike, scores: Tensor) -> Tensor:
    """(N, T) labels of 1, 0 and -1."""
    if labels is None:
        return torch.full(scores.shape, UNLABELLED)
    given = arrays.as_tensor("labels", labels).to_dense()
    if given.shape != scores.shape and not (scores.shape[1] == 1 and given.shape == scores.shape[:1]):
        raise InputError(f"labels has shape {tuple(given.shape)}; expected {tuple(scores.shape)}, a column a task")
    if given.is_floating_point():
        given = given.masked_fill(given.isnan(), UNLABELLED)
    hint = "a task's labels are 0, 1, or NaN for unknown. A regression target or soft labels cannot be scored"
    return arrays.as_indices("labels", given.reshape(scores.shape), UNLABELLED, 1, hint).clone()


# For the rest of the package


def of_tasks(tasks: Mapping[str, Predictions], **remarks: Any) -> MultiLabel:
    """From two-class `Predictions` of the same rows. All get the notes of any, and the given `remarks`."""
    notes = list(dict.fromkeys(note for task in tasks.values() for note in task.notes))
    result = MultiLabel.__new__(MultiLabel)
    vars(result)["_tasks"] = {name: changed(task, **{"notes": notes} | remarks) for name, task in tasks.items()}
    return result


def for_each_task(names: Iterable[str], work: Callable[[str], Result]) -> dict[str, Result]:
    """`work(name)` for each task. An error names its task, and warnings of one kind become one that names theirs."""
    results = {}
    doubts: dict[str, dict[str, CalibrationWarning]] = {}  # by code, and then by task
    for name in names:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", CalibrationWarning)
            try:
                results[name] = work(name)
            except InputError as error:
                raise InputError(f"task {name!r}: {error}") from None
        for warning in caught:
            if isinstance(warning.message, CalibrationWarning):
                doubts.setdefault(warning.message.code, {})[name] = warning.message
            else:
                warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
    for code, by_task in doubts.items():
        first, *others = by_task
        likewise = f" (and likewise {listed(others, 5)})" if others else ""
        warn(Note(code, f"task {first!r}{likewise}: {by_task[first]}"), type(by_task[first]))
    return results


def match_tasks(name: str, fitted: list[str], given: object) -> dict[str, str]:
    """For each task of the `given` predictions, that of the fit `name`: by name, or by place if one side has none."""
    if not isinstance(given, MultiLabel):
        raise InputError(
            f"{name} was fitted on the tasks {listed(fitted)}, so it needs a MultiLabel; a file or a model gives one "
            f"with {option('multilabel')}. In Python, the fit of a single task is in .tasks[name]"
        )
    places = places_of(given.task_names, fitted)
    numbers = [str(place) for place in range(len(fitted))]
    if ABSENT in places and len(given) == len(fitted) and numbers in (fitted, given.task_names):
        places = list(range(len(fitted)))
    unnamed_part = given.task_names == numbers[: len(given)] and len(given) < len(fitted)
    if ABSENT in places or unnamed_part:
        raise InputError(f"{name} was fitted on the tasks {listed(fitted)}, but the predictions have {listed(given)}")
    return {task: fitted[place] for task, place in zip(given, places, strict=True)}


def with_fields(pred: Predictions | MultiLabel, **fields: Any) -> Predictions | MultiLabel:
    """`changed`, for either kind."""
    return pred.replace(**fields, copy=False) if isinstance(pred, MultiLabel) else changed(pred, **fields)
