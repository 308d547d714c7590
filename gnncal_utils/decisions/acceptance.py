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
from ..core.notes import Note
from ..core.predictions import Predictions, check_predictions, indices
from .estimate import Estimate, Estimated, Roles, assign_roles
from .rule import Check, Rule, percent

CANDIDATES = 100  # each accepts about 1 % of the rows more
ROUNDING = 1e-4  # in log-odds: a threshold lies just below a row's value, so that rounding cannot move that row across
GUESS_MARGIN = 0.2  # a guess of the error is raised by this share of the allowed error
NEARLY = 0.98  # of the best chance of passing
USUAL_START = 0.25  # share of the rows


def _at_or_above(log_odds: np.ndarray, values: np.ndarray, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each threshold: how many rows reach it, and the sum of their `values`."""
    order = np.argsort(-log_odds)
    counts = np.searchsorted(-log_odds[order], -thresholds, side="right")
    return counts, np.r_[0, np.cumsum(values[order])][counts]


def _chance_of_passing(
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
    counts, expected_mistakes = _at_or_above(log_odds, expit(-log_odds), thresholds)
    shares = counts / len(log_odds)
    guess = expected_mistakes / counts if calibrated else shares * error / 2
    passing = _chance_of_passing(shares, guess + GUESS_MARGIN * error, labels, error, confidence)
    good = np.flatnonzero(passing >= NEARLY * passing.max())
    return thresholds[good[np.abs(shares[good] - USUAL_START).argmin()] :]


def loosest_passing(
    candidates: np.ndarray, log_odds: np.ndarray, wrong: np.ndarray, error: float, confidence: float
) -> float:
    """The last threshold that these labelled rows pass before one fails; infinite if the first one fails.

    A threshold passes if so few mistakes would be rare (at most 1 - confidence) were its error as high as `error`.
    """
    kept, mistakes = _at_or_above(log_odds, wrong, candidates)
    passes = binom.cdf(mistakes, kept, error) <= 1 - confidence
    passed = candidates[np.logical_and.accumulate(passes)]
    return float(passed[-1]) if len(passed) else math.inf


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
    accepted, _ = _at_or_above(batch, np.zeros(len(batch)), thresholds)
    kept, mistakes = _at_or_above(log_odds, wrong, thresholds)
    steps = np.flatnonzero(np.diff(np.floor(error * accepted + 1e-9), prepend=0))
    steps = steps[:: math.ceil(len(steps) / CANDIDATES)] if len(steps) else np.zeros(1, dtype=int)

    _, expected = _at_or_above(log_odds, expit(-log_odds), thresholds[steps])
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

    def __post_init__(self) -> None:
        self.error = check_share("error", self.error)
        self.confidence = check_share("confidence", self.confidence)
        check_choice("score", self.score, ("auto", "model"))
        check_choice("per_batch", self.per_batch, (True, False))
        super().__post_init__()

    @property
    def labels_needed(self) -> int:
        """With fewer `calib` labels, nothing can be accepted. Several times as many are needed to accept much."""
        return math.ceil(math.log1p(-self.confidence) / math.log1p(-self.error))

    @property
    def threshold(self) -> float:
        """The least `chance` of an accepted row; infinite if none is accepted. `per_batch` sets stricter ones."""
        self._fitted()
        log_odds = float(self._state["thresholds"])
        return log_odds if log_odds == math.inf else float(expit(log_odds))

    def _fit(self, estimated: Estimated, roles: Roles) -> tuple[storage.Arrays, list[Note]]:
        rows, labels = roles.threshold
        log_odds = estimated.log_odds
        wrong = estimated.predicted[rows] != labels.numpy()
        candidates = candidate_thresholds(
            log_odds[roles.pool], len(rows), self.error, self.confidence, calibrated=estimated.calibrated
        )
        threshold = loosest_passing(candidates, log_odds[rows], wrong, self.error, self.confidence)

        problems = []
        aim = f"an error of at most {percent(self.error)} with {percent(self.confidence)} confidence"
        if len(rows) < self.labels_needed:
            text = f"nothing is accepted: {aim} {roles.shortage(self.labels_needed)}"
            problems.append(Note("too_few_threshold_labels", text))
        elif threshold == math.inf:
            surest = log_odds[rows] >= candidates[0]
            text = (
                f"nothing is accepted: the surest {surest.sum():,} of {len(rows):,} labelled rows, with "
                f"{wrong[surest].sum():,} wrong, cannot show {aim}. That needs at least {self.labels_needed:,} without "
                "a mistake, and more for each mistake. Label more rows at random and mark them calib"
            )
            problems.append(Note("nothing_accepted", text))
        state = {"thresholds": np.array(threshold)}
        if self.per_batch:
            state |= {"log_odds": log_odds[rows], "wrong": wrong, "calibrated": np.array(estimated.calibrated)}
        return state, problems

    def _decide(self, estimated: Estimated, rows: np.ndarray) -> np.ndarray:
        log_odds = estimated.log_odds[rows]
        without_graph = estimated.without_graph[rows]
        if not self.per_batch:
            of_graph_part, of_row_part = self._both_thresholds
            return log_odds >= np.where(without_graph, of_row_part, of_graph_part)
        part = "row_" if without_graph.mean() > 0.5 and "row_wrong" in self._state else ""
        known, wrong, calibrated = (self._state[part + name] for name in ("log_odds", "wrong", "calibrated"))
        options = {"error": self.error, "confidence": self.confidence}
        return log_odds >= threshold_for_batch(log_odds, known, wrong, **options, calibrated=bool(calibrated))

    def _check(self, pred: Predictions, estimated: Estimated, rows: np.ndarray) -> Check:
        kept = rows[self._decide(estimated, rows)]
        mistakes = int((pred.probs[kept].argmax(1) != pred.labels[kept]).sum())
        p_value = float(binom.sf(mistakes - 1, len(kept), self.error))
        return Check(len(kept), mistakes / len(kept) if len(kept) else math.nan, self.error, p_value)

    def evaluate(self, pred: Predictions) -> pd.DataFrame:
        """What the rule does on the labelled test rows: first on all, then by true class, degree and other regions.

        Args:
            pred: predictions with labelled test rows.

        Returns:
            A row for each `factor` and `region`, with its number of `rows`, the share `accepted`, and the `error`
            among those (NaN if there are none). Only the error of all rows together is guaranteed.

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
