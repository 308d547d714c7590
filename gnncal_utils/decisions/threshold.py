"""Which rows to flag as positive. Rows are ranked by the estimated log-odds of the positive class, and then cut.

- *Precision* is the share of positives among the flagged rows. It is bounded by learn-then-test, as in acceptance.py,
  where a flagged negative is a mistake.
- *Recall* is the share of the positives that is flagged. The threshold is the j-th lowest score of the n labelled
  positives. It misses too many only if fewer than j of those lie in the lowest 1 - recall of all positives, and that
  count is Binomial(n, 1 - recall).
- With *costs* a for a false alarm and b for a miss, a flag pays where the calibrated P(positive) is above a / (a + b).
"""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
import torch
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import binom, norm
from torch import Tensor

from ..calibrators.inputs import lead_of
from ..calibrators.state import Fit, fits_within, joined_fits
from ..calibrators.ties import LEAST_LEAD
from ..core import storage
from ..core.arrays import ArrayLike
from ..core.errors import InputError, check_choice, check_positive, check_share
from ..core.multilabel import MultiLabel, for_each_task, match_tasks
from ..core.notes import Note, listed, option
from ..core.predictions import Predictions, check_predictions, positive_column
from .acceptance import GUESS_MARGIN, NEARLY, ROUNDING, at_or_above, chance_of_passing, loosest_passing
from .estimate import NAME, Estimate, Estimated, Roles, as_chance
from .rule import Check, Decided, Rule, check_mistakes, decide_together, labels_for_bound, percent
from .strata import check_by, strata_of, stratum_names, warn_of_new_groups

AIMS = ("precision", "recall", "costs")
GROWTH = 1.05  # each candidate for a precision flags so many times the rows of the one before
GUESS_WEIGHT = 0.5  # the share of the tests' level that goes to the candidate that looks best
LEAST_FOR_COSTS = 10  # positives; with fewer, the recalibration is mostly its prior
WIDE_PRIOR = np.array([1.0, 2.0])  # standard deviations of the log slope and of the intercept
GROUP_PRIOR = np.array([0.25, 0.75])  # of a group's, around those of all rows
MOST_LOG_ODDS = 30
MOST_TIED = 0.01  # share of the rows
Result = TypeVar("Result")


def recall_threshold(positives: np.ndarray, recall: float, confidence: float) -> float:
    """From the log-odds of the labelled `positives`. If they are too few it is -inf, which flags every row."""
    ranks = np.flatnonzero(binom.cdf(np.arange(len(positives)), len(positives), 1 - recall) <= 1 - confidence)
    return float(np.sort(positives)[ranks[-1]]) - ROUNDING if len(ranks) else -math.inf


def precision_candidates(
    log_odds: np.ndarray, labels: int, precision: float, confidence: float
) -> tuple[np.ndarray, np.ndarray]:
    """The thresholds to test, strictest first, and the share of the level that each starts with.

    They are for rows with these `log_odds`, of which `labels` will be labelled. Only a narrow range can pass when
    positives are rare: stricter ones flag too few labelled rows, and looser ones too many negatives. Half of the level
    goes where the log-odds expect that range. They may be wrong, so the rest is spread over counts that double.
    """
    least = min(labels_for_bound(1 - precision, confidence), labels)
    steps = np.arange(math.ceil(math.log(labels / least, GROWTH)) + 1)
    shares = np.minimum(least * GROWTH**steps / labels, 1)
    thresholds = np.unique(np.quantile(log_odds, 1 - shares, method="lower"))[::-1] - ROUNDING
    counts, negatives = at_or_above(log_odds, expit(-log_odds), thresholds)
    shares = counts / len(log_odds)

    guess = negatives / counts + GUESS_MARGIN * (1 - precision)
    passing = chance_of_passing(shares, guess, labels, 1 - precision, confidence)
    weights = np.zeros(len(thresholds))
    weights[np.flatnonzero(passing >= NEARLY * passing.max())[-1 if passing.max() else 0]] = GUESS_WEIGHT
    doubling = least * 2.0 ** np.arange(1, max(2, math.log2(labels / least)))
    starts = np.unique(np.searchsorted(shares * labels, doubling).clip(max=len(shares) - 1))
    weights[starts] += (1 - GUESS_WEIGHT) / len(starts)
    return thresholds, weights


def precision_threshold(
    pool: np.ndarray, log_odds: np.ndarray, positive: np.ndarray, precision: float, confidence: float
) -> float:
    """From the `log_odds` of labelled rows, which were drawn from those of the `pool`. Infinite if none passes."""
    if not len(log_odds):
        return math.inf
    candidates, weights = precision_candidates(pool, len(log_odds), precision, confidence)
    return loosest_passing(candidates, log_odds, ~positive, 1 - precision, confidence, weights)


def _platt(log_odds: np.ndarray, positive: np.ndarray, mean: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """The log slope and the intercept that calibrate these `log_odds` (Platt 1999), under a normal prior."""

    def loss_and_gradient(steps: np.ndarray) -> tuple[float, np.ndarray]:
        """`steps` are in standard deviations of the prior."""
        log_slope, intercept = mean + spreads * steps
        scaled = np.exp(log_slope) * log_odds
        errors = expit(scaled + intercept) - positive
        loss = np.logaddexp(0, scaled + intercept).sum() - (scaled + intercept) @ positive
        return loss + steps @ steps / 2, spreads * [errors @ scaled, errors.sum()] + steps

    return mean + spreads * minimize(loss_and_gradient, np.zeros(2), jac=True, bounds=[(-10, 10)] * 2).x


def cost_thresholds(
    log_odds: np.ndarray, positive: np.ndarray, members: list[np.ndarray], costs: tuple[float, float], floor: float
) -> np.ndarray:
    """The log-odds at which a flag begins to pay: for the `members` of each stratum, and then for all rows."""
    limit = min(MOST_LOG_ODDS, -math.log(floor))  # a probability of 0 or 1 is taken to be rounded
    log_odds = log_odds.clip(-limit, limit)
    overall = _platt(log_odds, positive, np.zeros(2), WIDE_PRIOR)
    own = [_platt(log_odds[rows], positive[rows], overall, GROUP_PRIOR) for rows in members]
    log_slopes, intercepts = np.transpose([*own, overall])
    thresholds = (math.log(costs[0]) - math.log(costs[1]) - intercepts) / np.exp(log_slopes)
    return np.where(abs(thresholds) > limit, np.copysign(np.inf, thresholds), thresholds)


@dataclass(eq=False)
class Threshold(Rule):
    """Flag the rows that may be of the positive class: for a `precision`, for a `recall`, or at the least `costs`.

    Give one of those three. The class is `pred.positive`, against all others, and the rule keeps it. The guarantee is
    for rows that are drawn like the `calib` rows, in the long run. `predict` gives (N,) booleans.

    Fitted on a `MultiLabel`, it has a rule for each task in `tasks`, and `predict` gives (N, T) booleans. Each task's
    bound holds on its own, as does each group's. For all T at once, take `confidence=1 - 0.1 / T`.

    Args:
        precision: the least share of positives among the flagged rows. If the labels cannot show it, none is flagged.
        recall: the least share of the positives that is flagged. With too few positives, every row is flagged.
        costs: the cost of a false alarm, and that of a miss. This carries no guarantee.
        confidence: the least probability, over the draw of the `calib` rows, that the precision or recall is reached.
        by: None for one threshold, or the name of one of `pred.groups`, to give each group its own.
        seed: of every random choice.
        score: `auto` ranks by `consensus_free`, if there are edges, features or an embedding for it to read. `model`
            always ranks by the model's probability of the positive class.

    Attributes:
        notes: what the fit had to do without, in words.
        tasks: after a fit on a `MultiLabel`, the rule of each task, by name.

    >>> probs, labels = [0.02, 0.02, 0.02, 0.3] * 25, [0, 0, 0, 1] * 25
    >>> pred = gu.Predictions(probs=probs, labels=labels, split=gu.Split(calib=range(100)))
    >>> rule = gu.Threshold(recall=0.9).fit(pred)
    >>> round(rule.threshold, 3), rule.predict(pred)[:4].tolist()
    (0.3, [False, False, False, True])
    """

    kind = "threshold"
    finds_positives = True
    precision: float | None = None
    recall: float | None = None
    costs: tuple[float, float] | None = None
    confidence: float = 0.9
    by: str | None = None
    seed: int = 0
    score: str = "auto"

    def __post_init__(self) -> None:
        if sum(getattr(self, aim) is not None for aim in AIMS) != 1:
            raise InputError(f"give exactly one of {', '.join(map(option, AIMS))}: one threshold serves one aim")
        for aim in ("precision", "recall"):
            if getattr(self, aim) is not None:
                setattr(self, aim, check_share(aim, getattr(self, aim), "0.9 for 90 %"))
        if self.costs is not None:
            if np.shape(np.array(self.costs, dtype=object)) != (2,):
                raise InputError(f"costs must be two numbers, for a false alarm and for a miss; got {self.costs!r}")
            self.costs = (check_positive("costs", self.costs[0]), check_positive("costs", self.costs[1]))
        self.confidence = check_share("confidence", self.confidence, "0.9 for 90 %")
        check_choice("score", self.score, ("auto", "model"))
        check_by(self.by)
        if self.by == "class":
            raise InputError(f"a threshold is for one class, so {option('by')} must name a group of rows")
        super().__post_init__()
        self.tasks: dict[str, Self] = {}

    @property
    def labels_needed(self) -> int:
        """The least number of *positives* among the `calib` rows, in all or in each group of `by`."""
        level = self.precision or self.recall
        return LEAST_FOR_COSTS if level is None else labels_for_bound(1 - level, self.confidence)

    @property
    def aim(self) -> str:
        """What the rule is for, in words."""
        if self.costs:
            return f"the least cost ({self.costs[0]:g} a false alarm, {self.costs[1]:g} a miss)"
        measure = "precision" if self.precision else "recall"
        return f"a {measure} of at least {percent(getattr(self, measure))} with {percent(self.confidence)} confidence"

    @property
    def threshold(self) -> float:
        """The least `chance` of a flagged row: 0 if every row is flagged, and infinite if none is."""
        if self.by or self.tasks:
            raise InputError("this rule has a threshold for each group or task; they are in .thresholds")
        return float(self.thresholds["threshold"].iloc[0])

    @property
    def thresholds(self) -> pd.DataFrame:
        """For `all`, or each task and group: its `threshold` on `chance`, and the `labels` and `positives` that set it.

        `on` says what that chance is: the `model`'s own probability, or the rule's `estimate`.
        """
        if self.tasks:
            table = pd.concat({name: rule.thresholds for name, rule in self.tasks.items()}, names=["task", self.by])
            return table if self.by else table.droplevel(1)
        on = "model" if self._fitted().consensus is None else "estimate"
        counts = {name: self._state[name] for name in ("labels", "positives")}
        columns = {"threshold": as_chance(self._state["thresholds"]), "on": on} | counts
        return pd.DataFrame(columns, index=self._state["strata"])

    def __str__(self) -> str:
        if self._estimate is None and not self.tasks:
            return repr(self)
        if self.by or self.tasks:
            sought = "" if self.tasks else f" to find {self.positive!r}"
            return f"Thresholds{sought}, each on its own for {self.aim}:\n{self.thresholds.to_string()}"
        source = "the model" if self._fitted().consensus is None else "the rule's estimate"
        digits = 6 if self.threshold < 0.99 else 15
        which = f"rows where {source} gives {self.positive!r} a probability of at least {self.threshold:.{digits}g}"
        return f"Flag {({0: 'every row', math.inf: 'no row'}).get(self.threshold, which)}, for {self.aim}."

    # One task

    def _fitted(self) -> Estimate:
        if self.tasks:
            raise InputError("this rule was fitted on several tasks; the rule of each is in .tasks[name]")
        return super()._fitted()

    def positive_in(self, pred: Predictions) -> int:
        """For the package: where the positive class of the fit stands among the classes of `pred`."""
        return self._fitted().positive_in(pred)

    def _learns(self, pred: Predictions) -> bool:
        """With only two classes' scores to read, no estimate ranks better. All labels then go to the threshold."""
        inputs = (pred.edge_index, pred.features, pred.embedding)
        return self.score == "auto" and (len(pred.class_names) > 2 or any(each is not None for each in inputs))

    def _chance(self, estimated: Estimated) -> np.ndarray:
        return estimated.probs[:, estimated.positive]

    def _safer(self, of_row_part: np.ndarray, of_graph_part: np.ndarray) -> np.ndarray:
        if self.costs:
            return of_row_part
        return np.minimum(of_row_part, of_graph_part) if self.recall else np.maximum(of_row_part, of_graph_part)

    def _fit(self, estimated: Estimated, roles: Roles) -> tuple[storage.Arrays, list[Note]]:
        names = stratum_names(estimated.pred, self.by)
        strata = strata_of(estimated, self.by, names)
        rows = roles.threshold.nodes
        log_odds = estimated.positive_log_odds[rows]
        positive = roles.threshold.labels.numpy() == estimated.positive
        members = [np.flatnonzero(strata[rows] == place) for place in range(len(names))]
        state = {"strata": names, "labels": np.array([len(own) for own in members])}
        state["positives"] = np.array([positive[own].sum() for own in members])

        if self.costs:
            found = cost_thresholds(log_odds, positive, members if self.by else [], self.costs, estimated.pred.floor)
            thresholds, for_new_group = found[: len(names)], found[-1]
            paid = self._paid(log_odds >= thresholds[strata[rows]], positive)
            state["paid"] = np.array([paid.sum(), paid @ paid]) / max(1, len(paid))
        elif self.recall:
            scores = [log_odds[own[positive[own]]] for own in members]
            thresholds = np.array([recall_threshold(own, self.recall, self.confidence) for own in scores])
            for_new_group = -math.inf
        elif self.precision:
            thresholds = np.empty(len(names))
            for place, own in enumerate(members):
                pool = estimated.positive_log_odds[roles.pool[strata[roles.pool] == place]]
                thresholds[place] = precision_threshold(
                    pool, log_odds[own], positive[own], self.precision, self.confidence
                )
            for_new_group = math.inf
        state |= {"thresholds": thresholds, "for_new_group": np.array(for_new_group)}
        all_flagged = np.array([(log_odds[own] >= least).all() for own, least in zip(members, thresholds, strict=True)])
        return state, [*self._problems(state, roles, all_flagged), *_tied_by_calibrator(estimated)]

    def _problems(self, state: storage.Arrays, roles: Roles, all_flagged: np.ndarray) -> list[Note]:
        """`all_flagged` marks the strata in which each labelled row reaches the threshold."""

        def where(strata: np.ndarray) -> str:
            return f" where {self.by} is {listed(state['strata'][strata].tolist(), 5)}" if self.by else ""

        problems = []
        short = state["positives"] < self.labels_needed
        if short.any():
            outcome = "every row is flagged" if self.recall else "no row is flagged"
            outcome = "the threshold is little more than a guess" if self.costs else outcome
            positives, labels = (int(state[name][short][0]) for name in ("positives", "labels"))
            text = (
                f"{outcome}{where(short)}. For {self.aim}, a threshold needs at least {self.labels_needed:,} "
                f"positives, and {'the first' if short.sum() > 1 else 'it'} has {positives:,} among {labels:,} labels "
                f"(from {roles.source}). "
            )
            if positives:
                text += f"At that rate it takes about {math.ceil(labels * self.labels_needed / positives):,} labels. "
            problems.append(Note("too_few_positives", f"{text}Label more rows at random, and mark them calib"))
        if self.precision and (failed := np.isinf(state["thresholds"]) & ~short).any():
            text = (
                f"no row is flagged{where(failed)}: the labelled rows with the highest scores are too few, or hold "
                f"too many negatives, to show {self.aim}. Ask for less, or label more rows at random"
            )
            problems.append(Note("nothing_flagged", text))
        if self.recall and (useless := all_flagged & ~short).any():
            text = (
                f"every labelled row is flagged{where(useless)}: too many positives have the lowest score for "
                f"{self.aim}. If the scores were rounded, save more digits; or else ask for less"
            )
            problems.append(Note("everything_flagged", text))
        return problems

    def _decide(self, estimated: Estimated, rows: np.ndarray) -> np.ndarray:
        strata = strata_of(estimated, self.by, self._state["strata"])[rows]
        outcome = "all such rows are flagged" if self.recall else "no such row is flagged"
        outcome = "such rows get a threshold that was set on all groups" if self.costs else outcome
        warn_of_new_groups(estimated.pred, self.by, rows, strata, outcome)
        thresholds = self._thresholds_of(estimated.without_graph[rows], strata, float(self._state["for_new_group"]))
        return estimated.positive_log_odds[rows] >= thresholds

    def _paid(self, flagged: np.ndarray, positive: np.ndarray) -> np.ndarray:
        """What each row costs."""
        return np.where(flagged != positive, np.take(self.costs or (), positive.astype(int)), 0)

    def _check(self, pred: Predictions, estimated: Estimated, rows: np.ndarray) -> Check:
        flagged = self._decide(estimated, rows)
        positive = pred.labels.numpy()[rows] == estimated.order[estimated.positive]
        if self.costs:  # nothing was promised, so the mean cost is compared with that of the fit, by a z-test
            paid = self._paid(flagged, positive)
            before, mean_square = self._state["paid"]
            variance = max(mean_square - before**2, paid.var(), 1e-300)
            noise = math.sqrt(variance * (1 / len(rows) + 1 / max(1, self._state["labels"].sum())))
            return Check(len(rows), float(paid.mean()), float(before), float(norm.sf((paid.mean() - before) / noise)))
        counted = flagged if self.precision else positive
        level = float(self.precision or self.recall or 0)
        strata = strata_of(estimated, self.by, self._state["strata"])[rows]
        errors = check_mistakes((flagged != positive)[counted], strata[counted], 1 - level)
        return Check(errors.rows, 1 - errors.observed, level, errors.p_value)

    # One task or several

    def _for_tasks(self, given: Any, work: Callable[[Self, Predictions], Result]) -> dict[str, Result]:
        """`work` with each of the `given` tasks and its rule."""
        fitted = match_tasks(NAME, list(self.tasks), given)
        return for_each_task(fitted, lambda name: work(self.tasks[fitted[name]], given[name]))

    def _with_tasks(self, tasks: dict[str, Self]) -> Self:
        self.__post_init__()
        self.tasks = tasks
        self.notes = _notes_of_tasks({name: rule.notes for name, rule in tasks.items()})
        return self

    def decide(self, pred: Predictions | MultiLabel, *, fit: bool) -> Decided:
        """For the package: `decide_together` for this rule alone. Several tasks give a column each."""
        if not (isinstance(pred, MultiLabel) or (self.tasks and not fit)):
            if fit:
                check_predictions(pred)
                positive_column(pred)  # refuses several classes, of which none is named
                self.tasks = {}
            return decide_together([self], pred, fit=fit)
        if fit:
            decided = self._fit_tasks(pred)
        else:
            decided = self._for_tasks(pred, lambda rule, task: decide_together([rule], task, fit=False))
        flags = np.column_stack([each.by_kind[self.kind] for each in decided.values()])
        chance = np.column_stack([each.chance for each in decided.values()])
        notes = _notes_of_tasks({name: each.notes for name, each in decided.items()})
        return Decided({self.kind: flags}, chance, notes)

    def _fit_tasks(self, tasks: Any) -> dict[str, Decided]:
        """A task without labels gets the rule for too few positives, unless no task has any."""
        unlabelled = not any((task.mask("val") | task.mask("calib")).any() for _, task in tasks.items())
        rules = {name: replace(self) for name in tasks}
        decided = for_each_task(
            tasks, lambda name: decide_together([rules[name]], tasks[name], fit=True, needs_labels=unlabelled)
        )
        self._with_tasks(rules)
        return decided

    def fit(self, pred: Predictions | MultiLabel) -> Self:
        """Set the threshold on the labelled `calib` rows, and return the rule. Test labels are never seen.

        The `val` rows fit the estimate. Without `calib` rows they set the threshold, or half of them if an estimate is
        fitted. A `CalibrationWarning` says when there are too few positives, and how many are needed.

        Args:
            pred: predictions for one task or several, with labelled `calib` or `val` rows.
        """
        self.decide(pred, fit=True)
        return self

    def predict(self, pred: Predictions | MultiLabel, rows: ArrayLike = None) -> Tensor:
        """(N,) booleans that flag a row, or (N, T) for the tasks of `pred`. It needs no labels and no split.

        A `ShiftWarning` says if the rows differ from those of the fit. The guarantee may not hold then.

        Args:
            pred: predictions with the classes or tasks, and the inputs, of the fit.
            rows: the rows to decide, as numbers or a mask; by default all. The others are only their context.
        """
        return self._columns(Rule.predict, pred, rows)

    def chance(self, pred: Predictions | MultiLabel, rows: ArrayLike = None) -> Tensor:
        """The probability of the positive class that the threshold cuts, as (N,) or (N, T). It carries no guarantee.

        Args:
            pred: predictions with the classes or tasks, and the inputs, of the fit.
            rows: the rows that are asked for, as numbers or a mask; by default all.
        """
        return self._columns(Rule.chance, pred, rows)

    def _columns(self, method: Callable[..., Tensor], pred: Any, rows: ArrayLike) -> Tensor:
        if not self.tasks:
            return method(self, pred, rows)
        return torch.stack(list(self._for_tasks(pred, lambda rule, task: method(rule, task, rows)).values()), dim=1)

    def check(self, new: Any, rows: ArrayLike = None) -> Any:
        """Test the promise on new labels. It gives a `Check`, or one for each task that has labels, by name.

        For `costs`, it tests whether a row costs more on average than one of the fit did.

        Args:
            new: predictions with labels for a random sample of their rows. Training rows do not count.
            rows: the rows that the sample was drawn from, as numbers or a mask; by default all. The others are context.
        """
        if not self.tasks:
            return super().check(new, rows)
        checks = self._for_tasks(new, lambda rule, task: None if _left_out(task, new) else rule.check(task, rows))
        return {name: check for name, check in checks.items() if check}

    def update(self, new: Any, rows: ArrayLike = None) -> Self:
        """A new rule, whose threshold is set on new labels. A task that has none keeps its rule.

        Args:
            new: predictions with labels for a random sample of their rows. If they have a split, its `calib` rows
                serve, or else its `val` rows; `train` and `test` never do.
            rows: the rows that the sample was drawn from, as numbers or a mask; by default all. The others are context.
        """
        if not self.tasks:
            return super().update(new, rows)
        rules = self._for_tasks(new, lambda rule, task: rule if _left_out(task, new) else rule.update(task, rows))
        fitted = match_tasks(NAME, list(self.tasks), new)
        return replace(self)._with_tasks(self.tasks | {fitted[name]: rule for name, rule in rules.items()})

    def evaluate(self, pred: Any) -> pd.DataFrame:
        """What the rule does on the labelled test rows: first on all, then by true class, degree and other regions.

        Args:
            pred: predictions with labelled test rows.

        Returns:
            A row for each `factor` and `region`, with its numbers of `rows` and `positives`, the share `flagged`, the
            `precision`, the `recall`, and with `costs` the mean `cost`. For several tasks, a row for each `task`.
        """
        if self.tasks:
            rows = self._for_tasks(pred, lambda rule, task: rule._measure(task)(np.flatnonzero(task.mask())))
            return pd.DataFrame({"task": name, "rows": int(pred[name].mask().sum())} | rows[name] for name in rows)
        return self._by_region(pred, self._measure(pred))

    def _measure(self, pred: Predictions) -> Callable[[np.ndarray], dict[str, float]]:
        """A function that gives the outcome on some of the labelled test rows."""
        check_predictions(pred)
        test = np.flatnonzero(pred.mask())
        flagged = np.zeros(len(pred.labels), dtype=bool)
        if len(test):
            flagged[test] = self.predict(pred, test).numpy()
        positive = pred.labels.numpy() == self.positive_in(pred)

        def measure(rows: np.ndarray) -> dict[str, float]:
            found = outcome_of(flagged[rows], positive[rows])
            return found | {"cost": _mean(self._paid(flagged[rows], positive[rows]))} if self.costs else found

        return measure

    def dump_fit(self) -> Fit:
        if not self.tasks:
            return super().dump_fit()
        meta, arrays = joined_fits({name: rule.dump_fit() for name, rule in self.tasks.items()})
        return meta | {"rules": {self.kind: {"options": asdict(self)}}}, arrays

    def load_fit(self, meta: dict[str, Any], arrays: dict[str, Any]) -> Self:
        if fits := fits_within(meta, arrays):
            return self._with_tasks({name: replace(self).load_fit(*fit) for name, fit in fits.items()})
        self.tasks = {}
        return super().load_fit(meta, arrays)


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else math.nan


def outcome_of(flagged: np.ndarray, positive: np.ndarray) -> dict[str, float]:
    """For labelled rows. A share of no rows is NaN."""
    shares = {"flagged": _mean(flagged), "precision": _mean(positive[flagged]), "recall": _mean(flagged[positive])}
    return {"positives": int(positive.sum())} | shares


def _notes_of_tasks(notes: dict[str, list[Note]]) -> list[Note]:
    """One note of each kind. Unless all tasks have the same one, it is the first task's, and names the others."""
    by_code: dict[str, dict[str, Note]] = {}
    for name, own in notes.items():
        for note in own:
            by_code.setdefault(note.code, {})[name] = note
    merged = []
    for code, by_task in by_code.items():
        first, *others = by_task
        shared = len(by_task) == len(notes) and len(set(by_task.values())) == 1
        likewise = f" (and likewise {listed(others, 5)})" if others else ""
        merged.append(by_task[first] if shared else Note(code, f"Task {first!r}{likewise}: {by_task[first]}"))
    return merged


def _left_out(task: Predictions, tasks: MultiLabel) -> bool:
    """Whether this task has no label, while another has."""
    return bool((task.labels < 0).all() and (tasks.labels >= 0).any())


def _tied_by_calibrator(estimated: Estimated) -> list[Note]:
    """A calibrator that keeps the model's class gives a tie to each row where it prefers another."""
    pred = estimated.pred
    if not pred.calibrated_by:
        return []
    tied = float((lead_of(pred.logits) < 2 * LEAST_LEAD).double().mean())
    text = (
        f"{pred.calibrated_by} has tied the leading classes of {tied:.0%} of the rows, so their order is lost. "
        "Set the threshold on the model's own output"
    )
    return [Note("ranking_tied", text)] if tied > MOST_TIED else []
