"""Which predictions to accept, and which to send to a person.

The threshold is found by learn-then-test (Angelopoulos et al. 2021): candidates are tested in a fixed order, from
strict to loose, until one fails. The order is set without labels. If a threshold that errs too often is passed, then
so was the first such candidate. That is one test, so its level is the level of the whole sequence, however long.

That bounds the error among all rows to come. One batch can fare worse, so `per_batch` tests each batch on its own.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import binom, hypergeom

from ..calibrators.auto import Auto
from ..calibrators.base import Calibrator
from ..core import storage
from ..core.arrays import ArrayLike, as_tensor, refuse_rows
from ..core.errors import InputError, check_choice, check_share
from ..core.notes import Note, listed, option
from ..core.predictions import Predictions, check_predictions, indices
from .estimate import Estimate, Estimated, Roles, as_chance, assign_roles
from .rule import Check, Rule, check_mistakes, labels_for_bound, percent
from .strata import ALL, check_by, strata_of, stratum_names, warn_of_new_groups

CANDIDATES = 100  # each accepts about 1 % of the rows more
ROUNDING = 1e-4  # in log-odds: a threshold lies just below a row's value, so that rounding cannot move that row across
GUESS_MARGIN = 0.2  # a guess of the error is raised by this share of the allowed error
NEARLY = 0.98  # of the best chance of passing
USUAL_START = 0.25  # share of the rows
RARE = 2 / 3  # a class is rare if it has less than this much of an even share


def at_or_above(log_odds: np.ndarray, values: np.ndarray, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each threshold: how many rows reach it, and the sum of their `values`."""
    order = np.argsort(-log_odds)
    counts = np.searchsorted(-log_odds[order], -thresholds, side="right")
    return counts, np.r_[0, np.cumsum(values[order])][counts]


def chance_of_passing(
    shares: np.ndarray, risks: np.ndarray, labels: int, error: float, confidence: float
) -> np.ndarray:
    """For thresholds that accept these `shares` of the rows, of which the shares `risks` are wrong."""
    kept = binom.ppf(np.linspace(0.1, 0.9, 5)[:, None], labels, shares)  # five typical counts of accepted labels
    allowed_mistakes = binom.ppf(1 - confidence, kept, error) - 1
    return binom.cdf(allowed_mistakes, kept, np.minimum(risks, 1)).mean(0)


def candidate_thresholds(
    log_odds: np.ndarray, labels: int, error: float, confidence: float, *, calibrated: bool
) -> np.ndarray:
    """The thresholds to test, strictest first, for rows with these `log_odds`, of which `labels` will be labelled.

    The first matters most, since nothing is accepted if that fails. One that is too strict keeps too few labels to
    pass, and one that is too loose keeps too many mistakes. So each threshold's error is guessed, and with it the
    chance of passing. Of those with nearly the best chance, the first is the one nearest to a quarter of the rows.

    Log-odds that are `calibrated` give the guess. Otherwise the error is taken to grow evenly with the accepted share.
    A wrong guess costs accepted rows, and never the guarantee.
    """
    thresholds = np.unique(np.quantile(log_odds, np.arange(CANDIDATES) / CANDIDATES, method="lower"))[::-1] - ROUNDING
    counts, expected_mistakes = at_or_above(log_odds, expit(-log_odds), thresholds)
    shares = counts / len(log_odds)
    guess = expected_mistakes / counts if calibrated else shares * error / 2
    passing = chance_of_passing(shares, guess + GUESS_MARGIN * error, labels, error, confidence)
    good = np.flatnonzero(passing >= NEARLY * passing.max())
    return thresholds[good[np.abs(shares[good] - USUAL_START).argmin()] :]


def loosest_passing(
    candidates: np.ndarray,
    log_odds: np.ndarray,
    wrong: np.ndarray,
    error: float,
    confidence: float,
    weights: np.ndarray | None = None,
) -> float:
    """The last threshold that these labelled rows pass; infinite if none does.

    A threshold passes if so few mistakes would be rare, at its level, were its error as high as `error`. The level
    1 - confidence is divided among the candidates by `weights`; by default the first has all. One that passes hands its
    level on to the next, and one that fails loses it (the fallback procedure of Wiens 2003).
    """
    kept, mistakes = at_or_above(log_odds, wrong, candidates)
    weights = np.arange(len(candidates)) == 0 if weights is None else weights
    loosest = math.inf
    level = 0.0
    for candidate, p_value, weight in zip(candidates, binom.cdf(mistakes, kept, error), weights, strict=True):
        level += weight * (1 - confidence)
        if level and p_value <= level:
            loosest = float(candidate)
        else:
            level = 0.0
    return loosest


def batch_p_values(accepted: np.ndarray, kept: np.ndarray, mistakes: np.ndarray, error: float) -> np.ndarray:
    """For thresholds that accept so many rows of a batch, and keep so many labelled rows with so many `mistakes`.

    Suppose that the accepted rows held the fewest mistakes that break the bound. If the labelled rows and the batch are
    a random division of one pool, the labelled rows' part of all mistakes is hypergeometric. This is its lower tail.
    """
    too_many = np.floor(error * accepted + 1e-9) + 1
    return hypergeom.cdf(mistakes, kept + accepted, mistakes + too_many, kept)


def threshold_for_batch(
    batch: np.ndarray, log_odds: np.ndarray, wrong: np.ndarray, error: float, confidence: float, *, calibrated: bool
) -> float:
    """The threshold for a `batch` of log-odds, given the `log_odds` of the labelled rows and which are `wrong`.

    A test is easiest where the batch has just grown enough to allow one more mistake. So the walk goes from one such
    size to the next, and starts at the one that looks easiest without the labels. Past the last that passes, it goes on
    row by row, at half the level: those rows add little, and each is one more chance to break the bound.
    """
    thresholds = np.unique(batch)[::-1]
    accepted, _ = at_or_above(batch, np.zeros(len(batch)), thresholds)
    kept, mistakes = at_or_above(log_odds, wrong, thresholds)
    steps = np.flatnonzero(np.diff(np.floor(error * accepted + 1e-9), prepend=0))
    steps = steps[:: math.ceil(len(steps) / CANDIDATES)] if len(steps) else np.zeros(1, dtype=int)

    _, expected = at_or_above(log_odds, expit(-log_odds), thresholds[steps])
    guess = expected if calibrated else kept[steps] ** 2 / len(log_odds) * error / 2
    guess = np.minimum(np.ceil(guess + GUESS_MARGIN * error * kept[steps]), kept[steps])
    steps = steps[np.argmin(batch_p_values(accepted[steps], kept[steps], guess, error)) :]

    def passed(places: np.ndarray, level: float) -> np.ndarray:
        passes = batch_p_values(accepted[places], kept[places], mistakes[places], error) <= level
        return places[np.logical_and.accumulate(passes)]

    good = passed(steps, 1 - confidence)
    if not len(good):
        return math.inf
    following = steps[len(good)] if len(good) < len(steps) else len(thresholds)
    further = passed(np.arange(good[-1] + 1, following), (1 - confidence) / 2)
    return float(thresholds[max([good[-1], *further])])


@dataclass(eq=False)
class Acceptance(Rule):
    """Accept as many predictions as possible, while at most `error` of the accepted ones are wrong.

    Rows are ranked by the chance that the model's own class is right, and the threshold is found by learn-then-test
    (Angelopoulos et al. 2021). The guarantee is for rows that are drawn like the `calib` rows, taken all together:
    in one batch of them the error may be higher, unless `per_batch` is set.
    `predict` gives (N,) booleans. Where the labels cannot show the error to be low enough, nothing is accepted.

    Args:
        error: the largest share of wrong predictions among the accepted ones.
        confidence: the least probability, over the draw of the `calib` rows, that the error is that low.
        score: `auto` estimates the chance with `consensus_free`, from whichever of edges, features and embedding are
            given. `model` takes the confidences as they are.
        seed: of every random choice.
        per_batch: if True, the bound holds among the rows of each call of `predict`, which then gets its own threshold.
            Fewer rows are accepted, the more so in small batches. The batch must be a random sample too.
        by: None for one threshold. `class`, or the name of one of `pred.groups`, gives each *predicted* class or each
            group its own, and with it its own guarantee.

    Attributes:
        notes: what the fit had to do without, in words.

    The model is always right where it is 99 % sure, and wrong on half of the rest:

    >>> probs, labels = [0.99, 0.99, 0.6, 0.6] * 50, [1, 1, 1, 0] * 50
    >>> pred = gu.Predictions(probs=probs, labels=labels, split=gu.Split(calib=range(200)))
    >>> gu.Acceptance(error=0.05).fit(pred).predict(pred)[:4].tolist()
    [True, True, False, False]
    """

    kind = "acceptance"
    error: float = 0.05
    confidence: float = 0.9
    score: str = "auto"
    seed: int = 0
    per_batch: bool = False
    by: str | None = None

    def __post_init__(self) -> None:
        self.error = check_share("error", self.error)
        self.confidence = check_share("confidence", self.confidence)
        check_choice("score", self.score, ("auto", "model"))
        check_choice("per_batch", self.per_batch, (True, False))
        check_by(self.by)
        super().__post_init__()

    @property
    def labels_needed(self) -> int:
        """With fewer `calib` labels, nothing can be accepted. Several times as many are needed to accept much."""
        return labels_for_bound(self.error, self.confidence)

    @property
    def threshold(self) -> float:
        """The least `chance` of an accepted row; infinite if none is accepted. `per_batch` sets stricter ones."""
        if self.by:
            raise InputError(f"this rule has a threshold for each {self.by}; they are in .thresholds")
        return float(self.thresholds["threshold"].iloc[0])

    @property
    def thresholds(self) -> pd.DataFrame:
        """A row for `all`, or for each class or group, with its `threshold` on `chance`."""
        self._fitted()
        return pd.DataFrame({"threshold": as_chance(self._state["thresholds"].reshape(-1))}, index=self._names)

    @property
    def _names(self) -> np.ndarray:
        return self._state.get("strata", ALL)

    def _fit(self, estimated: Estimated, roles: Roles) -> tuple[storage.Arrays, list[Note]]:
        rows, labels = roles.threshold.nodes, roles.threshold.labels.numpy()
        log_odds = estimated.log_odds[rows]
        wrong = estimated.predicted[rows] != labels
        names = stratum_names(estimated.pred, self.by)
        strata = strata_of(estimated, self.by, names)
        counts = np.bincount(strata[rows], minlength=len(names))
        bound = (self.error, self.confidence)
        thresholds = np.full(len(names), math.inf)
        strictest = thresholds.copy()
        for place in np.flatnonzero(counts):
            own = strata[rows] == place
            pool = estimated.log_odds[roles.pool[strata[roles.pool] == place]]
            candidates = candidate_thresholds(pool, counts[place], *bound, calibrated=estimated.calibrated)
            strictest[place] = candidates[0]
            thresholds[place] = loosest_passing(candidates, log_odds[own], wrong[own], *bound)

        state = {"strata": names, "thresholds": thresholds}
        if self.per_batch:
            state |= {"log_odds": log_odds, "wrong": wrong, "calibrated": np.array(estimated.calibrated)}
            state["stratum"] = strata[rows]
        short = counts < self.labels_needed
        failed = np.isinf(thresholds) & ~short
        surest = failed[strata[rows]] & (log_odds >= strictest[strata[rows]])
        problems = self._problems(roles, names[short], names[failed], wrong[surest], counts[failed].sum())
        accepted = log_odds >= thresholds[strata[rows]]
        return state, problems + self._rare_class_problems(estimated.pred.class_names, labels, accepted, wrong)

    def _problems(
        self, roles: Roles, short: np.ndarray, failed: np.ndarray, surest_wrong: np.ndarray, labels: int
    ) -> list[Note]:
        """For the strata that are `short` of labels, and those whose surest rows `failed` the first test."""
        problems = []
        aim = f"an error of at most {percent(self.error)} with {percent(self.confidence)} confidence"
        if len(short):
            text = f"nothing is accepted: {aim} {roles.shortage(self.labels_needed)}"
            if self.by:
                text = (
                    f"nothing is accepted where {self.by} is {listed(short.tolist(), 5)}: {aim} needs at least "
                    f"{self.labels_needed:,} labels for each {self.by}. Label more rows, and mark them calib"
                )
            problems.append(Note("too_few_threshold_labels", text))
        if len(failed):
            where = f" where {self.by} is {listed(failed.tolist(), 5)}" if self.by else ""
            text = (
                f"nothing is accepted{where}: the surest {len(surest_wrong):,} of {labels:,} labelled rows, with "
                f"{surest_wrong.sum():,} wrong, cannot show {aim}. That needs at least {self.labels_needed:,} without "
                "a mistake, and more for each mistake. Label more rows at random and mark them calib"
            )
            problems.append(Note("nothing_accepted", text))
        return problems

    def _rare_class_problems(
        self, class_names: list[str], labels: np.ndarray, accepted: np.ndarray, wrong: np.ndarray
    ) -> list[Note]:
        """A note if one rare class bears most of the accepted mistakes, and its own error is clearly too high."""
        mistakes = np.bincount(labels[accepted & wrong], minlength=len(class_names))
        worst = int(mistakes.argmax())
        kept = int((accepted & (labels == worst)).sum())
        is_rare = (labels == worst).mean() < RARE / len(class_names)
        is_clear = binom.sf(mistakes[worst] - 1, kept, self.error) <= 0.01
        if not (is_rare and is_clear and mistakes[worst] > mistakes.sum() / 2):
            return []
        text = (
            f"the mistakes fall mostly on the rare class {class_names[worst]!r}: {mistakes[worst]:,} of its {kept:,} "
            f"accepted labelled rows ({mistakes[worst] / kept:.0%}) pass as another class. The bound of "
            f"{percent(self.error)} is not for each true class. To find that class, flag rows "
            f"by a Threshold, with {option('recall')}"
        )
        return [Note("mistakes_on_rare_class", text)]

    def _decide(self, estimated: Estimated, rows: np.ndarray) -> np.ndarray:
        log_odds = estimated.log_odds[rows]
        without_graph = estimated.without_graph[rows]
        strata = strata_of(estimated, self.by, self._names)[rows]
        warn_of_new_groups(estimated.pred, self.by, rows, strata, "no such row is accepted")
        if not self.per_batch:
            return log_odds >= self._thresholds_of(without_graph, strata, math.inf)
        part = "row_" if without_graph.mean() > 0.5 and "row_wrong" in self._state else ""
        known, wrong, calibrated = (self._state[part + name] for name in ("log_odds", "wrong", "calibrated"))
        known_strata = self._state.get("stratum", np.zeros(len(known), dtype=int))
        accepted = np.zeros(len(rows), dtype=bool)
        for stratum in np.intersect1d(strata, known_strata):
            batch, own = log_odds[strata == stratum], known_strata == stratum
            accepted[strata == stratum] = batch >= threshold_for_batch(
                batch, known[own], wrong[own], self.error, self.confidence, calibrated=bool(calibrated)
            )
        return accepted

    def _check(self, pred: Predictions, estimated: Estimated, rows: np.ndarray) -> Check:
        kept = rows[self._decide(estimated, rows)]
        wrong = (pred.probs[kept].argmax(1) != pred.labels[kept]).numpy()
        return check_mistakes(wrong, strata_of(estimated, self.by, self._names)[kept], self.error)

    def evaluate(self, pred: Predictions) -> pd.DataFrame:
        """What the rule does on the labelled test rows: first on all, then by true class, degree and other regions.

        Args:
            pred: predictions with labelled test rows.

        Returns:
            A row for each `factor` and `region`, with its number of `rows`, the share `accepted`, and the `error`
            among those (NaN if there are none). Only the error of all rows together, or of each of `by`, is guaranteed.

        >>> split = gu.Split(calib=range(50), test=range(50, 54))
        >>> pred = gu.Predictions(probs=[0.99] * 53 + [0.6], labels=[1] * 54, split=split)
        >>> gu.Acceptance().fit(pred).evaluate(pred).loc[0, ["accepted", "error"]].astype(float).tolist()
        [1.0, 0.0]
        """
        check_predictions(pred)
        test = pred.mask().numpy()
        accepted = np.zeros(len(test), dtype=bool)
        if test.any():
            accepted[test] = self.predict(pred, test).numpy()
        return self._by_region(pred, lambda rows: _outcome(pred, accepted, rows))


def _outcome(pred: Predictions, accepted: np.ndarray, rows: np.ndarray) -> dict[str, float]:
    """The share of `rows` that is accepted, and the error among those."""
    kept = rows[accepted[rows]]
    wrong = pred.probs[kept].argmax(1) != pred.labels[kept]
    return {"accepted": len(kept) / len(rows), "error": float(wrong.double().mean())}


def acceptance_levels(
    pred: Predictions, calibrator: Calibrator | None, errors: Sequence[float], confidence: float, seed: int
) -> dict[str, Any]:
    """For an audit: the share of the test rows that is accepted at each of the `errors`, and how many are wrong.

    It fits no estimate of its own. `consensus_free` has the weights of `consensus`, so a `calibrator` that chose that
    serves. It has learned from the val labels, so it may rank the rows only if calib labels set the thresholds.
    """
    roles = assign_roles(pred, learns=False, seed=seed)
    serves = roles.source == "calib" and isinstance(calibrator, Auto) and calibrator.chosen == "consensus"
    estimated = Estimate.fit(pred, roles.fit, seed, calibrator if serves else None).apply(pred)
    everyone = np.arange(len(pred.labels))
    levels = []
    for error in errors:
        rule = Acceptance(error, confidence)
        rule._state, _ = rule._fit(estimated, roles)
        accepted, wrong = _outcome(pred, rule._decide(estimated, everyone), indices(pred.mask())).values()
        levels.append({"error": error, "accepted": accepted, "wrong": wrong, "labels_needed": rule.labels_needed})
    score = "auto" if serves else "model"
    labels = len(roles.threshold.nodes)
    return {"confidence": confidence, "score": score, "part": roles.source, "labels": labels, "levels": levels}


def risk_coverage(pred: Predictions, chance: ArrayLike = None, *, part: str = "test") -> pd.DataFrame:
    """The error among the k surest predictions, for every k. It describes labelled rows, and guarantees nothing.

    Args:
        pred: predictions with labels.
        chance: (N,) values for all rows that rank them, surest highest, such as `rule.chance(pred)`. By default the
            model's confidence.
        part: the labelled rows to score.

    Returns:
        A row for each k, with the k-th highest value as `threshold`, the share of rows that k is as `coverage`, and
        the error among them as `risk`. Tied rows count as if in random order. The mean of `risk` is the area under the
        curve (AURC), and lower is better.

    >>> pred = gu.Predictions(probs=[0.9, 0.8, 0.7, 0.6], labels=[1, 1, 0, 1])
    >>> gu.risk_coverage(pred)["risk"].round(2).tolist()
    [0.0, 0.0, 0.33, 0.25]
    """
    check_predictions(pred)
    rows = indices(pred.mask(part))
    if not len(rows):
        raise InputError(f"the risk needs labelled {part} rows, and these predictions have none")
    values = pred.probs.amax(1) if chance is None else as_tensor("chance", chance)
    if values.shape not in ((len(pred.labels),), (len(pred.labels), 1)):
        raise InputError(f"chance has shape {tuple(values.shape)}; expected ({len(pred.labels)},), one value a row")
    values = values.double().reshape(-1)
    refuse_rows("chance", values.isnan() & pred.mask(part), "the value is NaN")

    wrong = (pred.probs.argmax(1) != pred.labels).numpy()[rows]
    negated, level, counts = np.unique(-values.numpy()[rows], return_inverse=True, return_counts=True)
    mistakes = np.repeat(np.bincount(level, wrong) / counts, counts)  # tied rows share theirs
    kept = np.arange(1, len(rows) + 1)
    columns = {"threshold": np.repeat(-negated, counts), "coverage": kept / len(rows), "risk": mistakes.cumsum() / kept}
    return pd.DataFrame(columns)
