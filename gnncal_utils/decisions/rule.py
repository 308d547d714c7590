"""The contract that prediction sets and acceptance rules share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..core import storage
from ..core.errors import InputError, check_integer
from ..core.notes import warn
from ..core.predictions import Predictions, check_predictions, indices
from ..metrics.regions import Regions
from .estimate import Estimate, View
from .roles import Roles, deal


def percent(share: float) -> str:
    return f"{100 * share:.6g} %"


class Rule(ABC):
    """A threshold on an estimate. `fit` keeps all that it learns, and `predict` learns nothing and reads no label.

    A subclass is a dataclass of its options.
    """

    kind: ClassVar[str]
    score: str
    seed: int

    def __post_init__(self) -> None:
        check_integer("seed", self.seed, 0, 2**32 - 1)
        self.notes: list[str] = []
        self._estimate: Estimate | None = None
        self._state: storage.Arrays = {}

    @abstractmethod
    def _fit(self, view: View, roles: Roles) -> tuple[storage.Arrays, list[str]]:
        """The thresholds, from the labels in `roles.threshold`; and what to warn of."""

    @abstractmethod
    def _decide(self, view: View) -> np.ndarray:
        """Booleans for all rows, with any classes in the caller's order."""

    def fit(self, pred: Predictions) -> Self:
        """Set the threshold on the labelled `calib` rows, and return the rule. Test labels are never seen.

        The `val` rows fit the estimate of `score="auto"`. Without `calib` rows they are divided between the two
        jobs, and `notes` says so. A `CalibrationWarning` says when the labels cannot support what was asked.
        """
        fit_together([self], pred)
        return self

    def _settle(self, estimate: Estimate, view: View, roles: Roles) -> None:
        self._state, problems = self._fit(view, roles)
        self._estimate = estimate
        self.notes = [*roles.notes, *(f"{problem[0].upper()}{problem[1:]}." for problem in problems)]
        if self.score == "auto" and estimate.consensus is None:
            self.notes.append("Too few val rows have labels to fit an estimate, so the model's probabilities are used.")
        for problem in problems:
            warn(problem)

    def _fitted(self) -> Estimate:
        if self._estimate is None:
            raise InputError(f"this {type(self).__name__} is not fitted yet; call fit(pred) first")
        return self._estimate

    def _view(self, pred: Predictions) -> View:
        check_predictions(pred)
        return self._fitted().view(pred)

    def predict(self, pred: Predictions) -> Tensor:
        """The decision for every row of `pred`, as booleans. It needs no labels and no split.

        A `ShiftWarning` says if the scores differ from those of the fit. The guarantee may not hold then.
        """
        return torch.from_numpy(self._decide(self._view(pred)))

    def chance(self, pred: Predictions) -> Tensor:
        """(N,): the estimated chance that the class which `pred` predicts is right. It carries no guarantee."""
        return torch.from_numpy(self._view(pred).chance)

    def save(self, path: storage.PathLike) -> None:
        """Write options and fitted values to an `.npz` file, which `load_rule` reads."""
        save_together([self], path)

    def _parts(self, pred: Predictions) -> tuple[np.ndarray, dict[tuple[str, str], np.ndarray]]:
        """The labelled test rows, and which of them lie in each part: all, each true class, and an audit's regions."""
        rows = indices(pred.mask())
        if not len(rows):
            raise InputError("evaluate needs labelled test rows, and these predictions have none")
        labels = pred.labels.numpy()[rows]
        parts = {("all", "all"): np.ones(len(rows), dtype=bool)}
        parts |= {("label", f"true class {pred.class_names[label]}"): labels == label for label in np.unique(labels)}
        regions = Regions(pred, seed=self.seed)
        for place, region in enumerate(regions.names.itertuples()):
            parts[region.factor, region.region] = regions.cells[[place]].toarray()[0] > 0
        return rows, parts


def by_part(records: dict[tuple[str, str], dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame([{"factor": factor, "region": region, **row} for (factor, region), row in records.items()])


def fit_together(rules: Sequence[Rule], pred: Predictions) -> View:
    """Fit rules that share one estimate: that of the first. Returns their view of `pred`."""
    check_predictions(pred)
    roles = deal(pred, learns=rules[0].score == "auto", seed=rules[0].seed)
    estimate = Estimate.fit(pred, roles.fit, rules[0].seed)
    view = estimate.view(pred, new=False)
    for rule in rules:
        rule._settle(estimate, view, roles)
    return view


def save_together(rules: Sequence[Rule], path: storage.PathLike) -> None:
    """One file for rules of different kinds that share an estimate."""
    estimate, state = rules[0]._fitted().pack()
    meta: dict[str, Any] = {"estimate": estimate, "rules": {}}
    arrays = {f"estimate_{name}": values for name, values in state.items()}
    for rule in rules:
        meta["rules"][rule.kind] = {"options": asdict(rule), "notes": rule.notes}  # type: ignore[call-overload]
        arrays |= {f"{rule.kind}_{name}": values for name, values in rule._state.items()}
    storage.save(path, "rule", meta, arrays)
