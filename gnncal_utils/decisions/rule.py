"""What all rules share: fitting, applying, saving and loading, alone or together."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from scipy.stats import binom
from torch import Tensor

from ..calibrators.matching import in_order_of
from ..calibrators.shift import check_random_sample
from ..calibrators.state import Fit, prefixed, saved_fit, within
from ..calibrators.updating import untrained_rows
from ..core import storage
from ..core.arrays import ArrayLike
from ..core.errors import InputError, check_choice, check_integer
from ..core.notes import Note, codes_of, saved_notes, warn
from ..core.predictions import Predictions, changed, check_predictions, indices
from ..core.split import as_rows
from ..metrics.regions import Regions
from .estimate import NAME, Estimate, Estimated, Roles, assign_roles, roles_in_update


def percent(share: float) -> str:
    return f"{100 * share:.6g} %"


def labels_for_bound(error: float, confidence: float) -> int:
    """How many labelled rows, without a mistake, show that the share of mistakes is at most `error`."""
    return math.ceil(math.log1p(-confidence) / math.log1p(-error))


@dataclass(frozen=True)
class Check:
    """What new labels say of a rule's promise.

    Attributes:
        rows: how many labelled rows count: all for sets and costs, the accepted ones for acceptance, the flagged
            ones for a precision, and the positives for a recall.
        observed: their coverage, error, precision, recall or mean cost; NaN without rows.
        promised: the rule's own value for that. For costs, it is the mean cost in the fit.
        p_value: the chance of a result so bad if the promise held.
        broken: whether that is at most 5 %. If not, the labels may just be too few to show it.
    """

    rows: int
    observed: float
    promised: float
    p_value: float
    broken: bool = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "broken", self.p_value <= 0.05)


def check_mistakes(wrong: np.ndarray, strata: np.ndarray, error: float) -> Check:
    """Are more than `error` of these rows `wrong`? Each of their `strata` gets a binomial test (Bonferroni)."""
    if not len(wrong):
        return Check(0, math.nan, error, 1.0)
    _, stratum, counts = np.unique(strata, return_inverse=True, return_counts=True)
    p_values = binom.sf(np.bincount(stratum, wrong) - 1, counts, error)
    return Check(len(wrong), float(wrong.mean()), error, min(1.0, len(counts) * float(p_values.min())))


class Rule(ABC):
    """A threshold on an estimate. `fit` keeps all that it learns, and `predict` learns nothing and reads no label.

    A subclass is a dataclass of its options, and `kind` is its name in a file.
    """

    kind: ClassVar[str]
    finds_positives: ClassVar[bool] = False  # whether it ranks the rows for the positive class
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
    def _decide(self, estimated: Estimated, rows: np.ndarray) -> np.ndarray:
        """Booleans for these rows, with any classes in the caller's order."""

    @abstractmethod
    def _check(self, pred: Predictions, estimated: Estimated, rows: np.ndarray) -> Check:
        """The test of the promise on these labelled rows."""

    @property
    @abstractmethod
    def labels_needed(self) -> int:
        """With fewer labels for its threshold, the rule is of no use."""

    def _learns(self, pred: Predictions) -> bool:
        """Whether a fit on `pred` learns an estimate."""
        return self.score == "auto"

    def _chance(self, estimated: Estimated) -> np.ndarray:
        return estimated.chance

    def _safer(self, of_row_part: np.ndarray, of_graph_part: np.ndarray) -> np.ndarray:
        """The thresholds for rows that may belong to either part."""
        return np.maximum(of_row_part, of_graph_part)

    def _fit_parts(self, estimated: Estimated, by_row: Estimated | None, roles: Roles) -> list[Note]:
        """Set the thresholds, and return what to warn of.

        An estimate with two parts gets a second threshold, from the same labels, for the rows that its row part judges
        (`by_row`). Such a row may be cut out of the graph, or may simply have few neighbours. So it gets the safer of
        the two thresholds.
        """
        state, problems = self._fit(estimated, roles)
        if by_row is not None:
            state |= prefixed(self._fit(by_row, roles)[0], "row_")
            state["row_thresholds"] = self._safer(state["row_thresholds"], state["thresholds"])
        self._state = state
        return problems

    def fit(self, pred: Predictions) -> Self:
        """Set the threshold on the labelled `calib` rows, and return the rule. Test labels are never seen.

        The `val` rows fit the estimate of `score="auto"`. Without `calib` rows they are divided between the two
        jobs, and `notes` says so. A `CalibrationWarning` says when the labels cannot support what was asked.

        Args:
            pred: predictions with labelled `calib` or `val` rows.
        """
        fit_together([self], pred)
        return self

    def _fitted(self) -> Estimate:
        if self._estimate is None:
            raise InputError(f"this {type(self).__name__} is not fitted yet; call fit(pred) first")
        return self._estimate

    @property
    def positive(self) -> str | None:
        """The positive class of the fit, if it had one. New data cannot change it."""
        return self._fitted().positive

    @property
    def class_names(self) -> list[str]:
        """The classes of the fit."""
        return self._fitted().class_names

    def _fitted_for(self, pred: Predictions) -> Estimate:
        """The estimate, once `pred` is found to suit it."""
        check_predictions(pred)
        self._fitted().check_positive(pred, decides=self.finds_positives)
        return self._fitted()

    @property
    def _both_thresholds(self) -> tuple[np.ndarray, np.ndarray]:
        """For rows that come with their neighbourhood, and for those that do not."""
        return self._state["thresholds"], self._state.get("row_thresholds", self._state["thresholds"])

    def _thresholds_of(self, without_graph: np.ndarray, strata: np.ndarray, for_new_group: float) -> np.ndarray:
        """The threshold of each row, by its part and its stratum. ABSENT picks the last."""
        of_graph_part, of_row_part = (np.append(each, for_new_group)[strata] for each in self._both_thresholds)
        return np.where(without_graph, of_row_part, of_graph_part)

    def _estimated(self, pred: Predictions, rows: ArrayLike) -> tuple[Estimated, np.ndarray]:
        """The estimate for new data, and the numbers of the `rows`. It warns if those are unlike the fit's."""
        estimated = self._fitted_for(pred).apply(pred)
        asked = as_rows(rows, len(pred.labels))
        self._fitted().warn_if_unlike(pred, asked)
        return estimated, asked

    def predict(self, pred: Predictions, rows: ArrayLike = None) -> Tensor:
        """The decision for each row, as booleans. It needs no labels and no split.

        A `ShiftWarning` says if the rows differ from those of the fit. The guarantee may not hold then.

        Args:
            pred: predictions with the classes and the inputs of the fit.
            rows: the rows to decide, as numbers or a mask; by default all. The others are only their context.
        """
        return torch.from_numpy(self._decide(*self._estimated(pred, rows)))

    def chance(self, pred: Predictions, rows: ArrayLike = None) -> Tensor:
        """For each row, the estimated chance that the class which `pred` predicts is right. It carries no guarantee.

        Args:
            pred: predictions with the classes and the inputs of the fit.
            rows: the rows that are asked for, as numbers or a mask; by default all.
        """
        estimated, asked = self._estimated(pred, rows)
        return torch.from_numpy(self._chance(estimated)[asked])

    def check(self, new: Predictions, rows: ArrayLike = None) -> Check:
        """Test the promise on new labels. The result's `broken` says whether they show that it fails.

        Args:
            new: predictions with labels for a random sample of their rows. Training rows do not count.
            rows: the rows that the sample was drawn from, as numbers or a mask; by default all. The others are context.
        """
        check_predictions(new)
        pool = untrained_rows(new, rows)
        labelled = pool[new.labels.numpy()[pool] >= 0]
        if not len(labelled):
            raise InputError("a check needs labelled rows that the model was not trained on")
        estimated = self._fitted_for(new).apply(new)
        check_random_sample(new, labelled, pool)
        return self._check(new, estimated, labelled)

    def update(self, new: Predictions, rows: ArrayLike = None) -> Self:
        """A new rule for data that has moved, from this one and a few labels. This one stays as it is.

        Some of the labels correct the estimate of `score="auto"`, and the others set a new threshold. So the guarantee
        holds for rows that are drawn as the labelled ones were. From then on, a shift is judged against `new`.

        Args:
            new: predictions with labels for a random sample of their rows, such as 100. If they have a split, its
                `calib` rows serve, or else its `val` rows; `train` and `test` never do.
            rows: the rows that the sample was drawn from, as numbers or a mask; by default all. The others are context.
        """
        estimate = self._fitted_for(new)
        pred, _ = in_order_of(NAME, estimate.class_names, new)
        learns = estimate.consensus is not None and not self.finds_positives  # a correction hardly moves that ranking
        roles = roles_in_update(
            pred, untrained_rows(pred, rows), learns=learns, needed=self.labels_needed, seed=self.seed
        )
        rule = replace(self)  # type: ignore[type-var]
        _set_thresholds([rule], estimate.update(pred, roles), pred, roles)
        return rule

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


def _set_thresholds(rules: Sequence[Rule], estimate: Estimate, pred: Predictions, roles: Roles) -> Estimated:
    """Fit rules on the `estimate`, and return it for `pred`."""
    estimated = estimate.apply(pred)
    by_row = estimate.apply(changed(pred, edge_index=None)) if estimate.has_two_parts else None
    not_random = check_random_sample(pred, roles.threshold.nodes, roles.pool) if len(roles.threshold.nodes) else []
    for rule in rules:
        problems = rule._fit_parts(estimated, by_row, roles)
        rule._estimate = estimate
        sentences = [Note(problem.code, f"{problem[0].upper()}{problem[1:]}.") for problem in problems]
        rule.notes = [*roles.notes, *not_random, *sentences]
        for problem in problems:
            warn(problem)
    return estimated


def fit_together(
    rules: Sequence[Rule], pred: Predictions, *, needs_labels: bool = True
) -> tuple[Estimated, list[Note]]:
    """Fit rules that share the first one's estimate. Returns it for `pred`, and the notes that are no warnings."""
    check_predictions(pred)
    learns = rules[0]._learns(pred)
    roles = assign_roles(pred, learns=learns, seed=rules[0].seed, needs_labels=needs_labels)
    estimate = Estimate.fit(pred, roles.fit, rules[0].seed)
    estimated = _set_thresholds(rules, estimate, pred, roles)
    unlearned = []
    if learns and estimate.consensus is None:
        text = "Too few val rows have labels to fit an estimate, so the model's probabilities are used."
        unlearned.append(Note("estimate_not_fitted", text))
    for rule in rules:
        rule.notes += unlearned
    return estimated, [*roles.notes, *unlearned]


class Decided(NamedTuple):
    by_kind: dict[str, np.ndarray]  # what each rule's `predict` gives
    chance: np.ndarray  # (N,): what `chance` gives
    notes: list[Note]  # each once, and none that has just been given as a warning


def decide_together(rules: Sequence[Rule], pred: Predictions, *, fit: bool, needs_labels: bool = True) -> Decided:
    """Apply rules that share one estimate, which is worked out once. With `fit`, they are first fitted on `pred`."""
    if fit:
        estimated, notes = fit_together(rules, pred, needs_labels=needs_labels)
    else:
        estimated, _ = rules[0]._estimated(pred, None)
        notes = [Note(note.code, f"When the rule was fitted: {note}") for rule in rules for note in rule.notes]
    by_kind = {rule.kind: rule._decide(estimated, np.arange(len(pred.labels))) for rule in rules}
    return Decided(by_kind, rules[0]._chance(estimated), list(dict.fromkeys([*estimated.notes, *notes])))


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
    """An `Acceptance`, `PredictionSets` or `Threshold` as `save` wrote it, ready to `predict`.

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
