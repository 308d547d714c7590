"""What prediction sets and acceptance rules share: fitting, applying, saving and loading, alone or together."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..calibrators.state import Fit, prefixed, saved_fit, within
from ..core import storage
from ..core.errors import InputError, check_choice, check_integer
from ..core.notes import Note, codes_of, saved_notes, warn
from ..core.predictions import Predictions, check_predictions, indices
from ..metrics.regions import Regions
from .estimate import Estimate, Estimated, Roles, assign_roles


def percent(share: float) -> str:
    return f"{100 * share:.6g} %"


class Rule(ABC):
    """A threshold on an estimate. `fit` keeps all that it learns, and `predict` learns nothing and reads no label.

    A subclass is a dataclass of its options, and `kind` is its name in a file.
    """

    kind: ClassVar[str]
    score: str
    seed: int

    def __post_init__(self) -> None:
        check_integer("seed", self.seed, 0, 2**32 - 1)
        self.notes: list[Note] = []
        self._estimate: Estimate | None = None
        self._state: storage.Arrays = {}

    @abstractmethod
    def _fit(self, estimated: Estimated, roles: Roles) -> tuple[storage.Arrays, list[Note]]:
        """The thresholds, from the labels in `roles.threshold`; and what to warn of."""

    @abstractmethod
    def _decide(self, estimated: Estimated) -> np.ndarray:
        """Booleans for all rows, with any classes in the caller's order."""

    def fit(self, pred: Predictions) -> Self:
        """Set the threshold on the labelled `calib` rows, and return the rule. Test labels are never seen.

        The `val` rows fit the estimate of `score="auto"`. Without `calib` rows they are divided between the two
        jobs, and `notes` says so. A `CalibrationWarning` says when the labels cannot support what was asked.

        Args:
            pred: predictions with labelled `calib` or `val` rows.
        """
        _fit_together([self], pred)
        return self

    def _fitted(self) -> Estimate:
        if self._estimate is None:
            raise InputError(f"this {type(self).__name__} is not fitted yet; call fit(pred) first")
        return self._estimate

    def _estimated(self, pred: Predictions) -> Estimated:
        check_predictions(pred)
        return self._fitted().apply(pred)

    def predict(self, pred: Predictions) -> Tensor:
        """The decision for every row of `pred`, as booleans. It needs no labels and no split.

        A `ShiftWarning` says if the scores differ from those of the fit. The guarantee may not hold then.

        Args:
            pred: predictions with the classes and the inputs of the fit.
        """
        return torch.from_numpy(self._decide(self._estimated(pred)))

    def chance(self, pred: Predictions) -> Tensor:
        """(N,): the estimated chance that the class which `pred` predicts is right. It carries no guarantee."""
        return torch.from_numpy(self._estimated(pred).chance)

    def dump_fit(self) -> Fit:
        """Plain values and arrays: the estimate, and under the rule's `kind` its options, notes and thresholds."""
        estimate, arrays = self._fitted().dump_fit()
        options = asdict(self)  # type: ignore[call-overload]
        own = {"options": options, "notes": self.notes, "note_codes": codes_of(self.notes)}
        meta = {"estimate": estimate, "rules": {self.kind: own}}
        return meta, prefixed(arrays, "estimate_") | prefixed(self._state, f"{self.kind}_")

    def load_fit(self, meta: dict[str, Any], arrays: dict[str, Any]) -> Self:
        """Take over the plain values `meta` and the `arrays` that `dump_fit` gave, and return the rule."""
        own = meta["rules"][self.kind]
        self.notes = saved_notes(own)
        self._estimate = Estimate.load_fit(meta["estimate"], within(arrays, "estimate_"))
        self._state = within(arrays, f"{self.kind}_")
        if "thresholds" not in self._state:
            raise KeyError("thresholds")
        return self

    def save(self, path: storage.PathLike) -> None:
        """Write options and fitted values to the `.npz` file `path`, for `load_rule`."""
        save_together([self], path)

    def _by_region(self, pred: Predictions, measure: Callable[[np.ndarray], dict[str, float]]) -> pd.DataFrame:
        """What `measure` gives for the labelled test rows: for all, each true class, and each region of an audit."""
        rows = indices(pred.mask())
        if not len(rows):
            raise InputError("evaluate needs labelled test rows, and these predictions have none")
        labels = pred.labels.numpy()[rows]
        parts = {("all", "all"): rows}
        for label in np.unique(labels):
            parts["label", f"true class {pred.class_names[label]}"] = rows[labels == label]
        regions = Regions(pred, seed=self.seed)
        for place, name in enumerate(regions.names.itertuples()):
            parts[name.factor, name.region] = rows[regions.cells[[place]].toarray()[0] > 0]
        return pd.DataFrame(
            {"factor": factor, "region": region, "rows": len(part), **measure(part)}
            for (factor, region), part in parts.items()
        )


def _fit_together(rules: Sequence[Rule], pred: Predictions) -> tuple[Estimated, list[Note]]:
    """Fit rules that share the first one's estimate. Returns it for `pred`, and the notes that are no warnings."""
    check_predictions(pred)
    learns = rules[0].score == "auto"
    roles = assign_roles(pred, learns=learns, seed=rules[0].seed)
    estimate = Estimate.fit(pred, roles.fit, rules[0].seed)
    estimated = estimate.apply(pred, new=False)
    unlearned = []
    if learns and estimate.consensus is None:
        text = "Too few val rows have labels to fit an estimate, so the model's probabilities are used."
        unlearned.append(Note("estimate_not_fitted", text))
    for rule in rules:
        rule._state, problems = rule._fit(estimated, roles)
        rule._estimate = estimate
        sentences = [Note(problem.code, f"{problem[0].upper()}{problem[1:]}.") for problem in problems]
        rule.notes = [*roles.notes, *sentences, *unlearned]
        for problem in problems:
            warn(problem)
    return estimated, [*roles.notes, *unlearned]


class Decided(NamedTuple):
    by_kind: dict[str, np.ndarray]  # what each rule's `predict` gives
    chance: np.ndarray  # (N,): what `chance` gives
    notes: list[Note]  # each once, and none that has just been given as a warning


def decide_together(rules: Sequence[Rule], pred: Predictions, *, fit: bool) -> Decided:
    """Apply rules that share one estimate, which is worked out once. With `fit`, they are first fitted on `pred`."""
    if fit:
        estimated, notes = _fit_together(rules, pred)
    else:
        estimated = rules[0]._estimated(pred)
        notes = [Note(note.code, f"When the rule was fitted: {note}") for rule in rules for note in rule.notes]
    by_kind = {rule.kind: rule._decide(estimated) for rule in rules}
    return Decided(by_kind, estimated.chance, list(dict.fromkeys([*estimated.notes, *notes])))


def save_together(rules: Sequence[Rule], path: storage.PathLike) -> None:
    """One file for rules of different kinds that share an estimate."""
    (meta, arrays), *others = (rule.dump_fit() for rule in rules)
    for other_meta, other_arrays in others:
        meta["rules"] |= other_meta["rules"]
        arrays |= other_arrays
    storage.save(path, "rule", meta, arrays)


def load_together(path: storage.PathLike) -> dict[str, Rule]:
    """What `save_together` wrote, by kind."""
    kinds: dict[str, Any] = {rule.kind: rule for rule in Rule.__subclasses__()}
    with saved_fit(path, "rule") as (meta, arrays):
        if not meta["rules"]:
            raise InputError("this is not a saved rule")
        return {kind: kinds[kind](**saved["options"]).load_fit(meta, arrays) for kind, saved in meta["rules"].items()}


def load_rule(path: storage.PathLike, kind: str | None = None) -> Rule:
    """An `Acceptance` or `PredictionSets` as `save` wrote it, ready to `predict`.

    Args:
        path: an `.npz` file. It holds arrays and text, and never code.
        kind: `sets` or `acceptance`. It is needed only where `gnncal decide` saved both in one file.

    >>> pred = gu.Predictions(probs=[0.99] * 50, labels=[1] * 50, split=gu.Split(calib=range(50)))
    >>> gu.Acceptance(error=0.05).fit(pred).save("rule.npz")
    >>> gu.load_rule("rule.npz").predict(gu.Predictions(probs=[0.99, 0.6])).tolist()
    [True, False]
    """
    rules = load_together(path)
    if kind is None and len(rules) > 1:
        raise InputError(f"{path} holds two rules; say which with kind='sets' or kind='acceptance'")
    kind = next(iter(rules)) if kind is None else kind
    with storage.naming(path):
        check_choice("kind", kind, rules)
    return rules[kind]
