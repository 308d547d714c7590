"""Prediction sets by split conformal prediction: a class is in a row's set if its score is at most a threshold."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import betabinom, binom

from ..core import storage
from ..core.errors import check_choice, check_share
from ..core.notes import Note, listed
from ..core.numerics import generator
from ..core.predictions import Predictions
from . import scores
from .estimate import Estimated, Roles
from .rule import Check, Rule, percent
from .strata import check_by, strata_of, stratum_names, warn_of_new_groups

ROUNDING = 1e-9  # 0.9 * 10 must count as 9
DOUBLE_ROUNDING = 1e-12  # of a score that was computed in double precision
SINGLE_ROUNDING = 1e-4  # the relative error of one that was computed in single precision
DRAWS = 2000
STREAM = 81


def _rank(labels: int, coverage: float) -> int:
    """The threshold is the score of this rank, counted from 1. Beyond `labels` it is infinite."""
    return max(1, math.ceil((labels + 1) * coverage - ROUNDING))


def conformal_threshold(true_scores: np.ndarray, coverage: float) -> float:
    """`true_scores` are those of the calibration rows' true classes."""
    place = _rank(len(true_scores), coverage) - 1
    return float(np.partition(true_scores, place)[place]) if place < len(true_scores) else math.inf


def coverage_range(labels: np.ndarray, rows: np.ndarray, coverage: float, rng: np.random.Generator) -> np.ndarray:
    """The range in which a correct method's measured coverage lies 95 % of the time.

    Each threshold was set on so many `labels`, and is measured on so many `rows`. Its true coverage has a beta
    distribution (Vovk 2012), and the count of covered rows is binomial given that.
    """
    covered = np.zeros(DRAWS)
    for size, count in zip(labels[rows > 0], rows[rows > 0], strict=True):
        place = _rank(size, coverage)
        covered += count if place > size else rng.binomial(count, rng.beta(place, size + 1 - place, DRAWS))
    return np.quantile(covered, [0.025, 0.975], method="inverted_cdf") / rows.sum()


@dataclass(eq=False)
class PredictionSets(Rule):
    """For each row, a set of classes that holds the true one with probability `coverage` (split conformal prediction).

    The guarantee is for rows that are drawn like the `calib` rows, on average over those. `predict` gives (N, K)
    booleans. A set may be empty, and never holds a class that the model rules out with a logit of -inf.

    Args:
        coverage: the least probability that a set holds the true class.
        score: `auto` is `lac` on the probabilities of `consensus_free`, which reads whichever of edges, features and
            embedding are given. The others take the probabilities as they are: `lac`, `aps`, `raps`, `daps` (needs
            edges) and `snaps` (edges and features; up to 50,000 nodes). docs/methods/decisions.md defines them.
        by: None for one threshold. `class`, or the name of one of `pred.groups`, gives each class or group its own,
            and with it its own guarantee.
        seed: of every random choice.

    Attributes:
        notes: what the fit had to do without, in words.

    >>> probs = [[0.9, 0.1, 0.0], [0.5, 0.4, 0.1]] * 10
    >>> pred = gu.Predictions(probs=probs, labels=[0, 1, 0, 0] * 5, split=gu.Split(calib=range(20)))
    >>> gu.PredictionSets(coverage=0.9, score="lac").fit(pred).predict(pred)[:2].tolist()
    [[True, False, False], [True, True, False]]
    """

    kind = "sets"
    coverage: float = 0.9
    score: str = "auto"
    by: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        self.coverage = check_share("coverage", self.coverage)
        check_choice("score", self.score, scores.SCORES)
        check_by(self.by)
        super().__post_init__()

    @property
    def labels_needed(self) -> int:
        """With fewer `calib` labels, in all or in a class or group of `by`, every set holds every class."""
        return max(1, math.ceil((self.coverage - ROUNDING) / (1 - self.coverage)))

    @property
    def thresholds(self) -> pd.DataFrame:
        """A row for `all`, or for each class or group: its `threshold` on the score, and the `labels` that set it."""
        self._fitted()
        columns = {"threshold": self._state["thresholds"], "labels": self._state["labels"]}
        return pd.DataFrame(columns, index=self._state["strata"])

    def _strata(self, estimated: Estimated, names: np.ndarray) -> np.ndarray:
        """(N, K): which threshold applies to each row and each class of the fit, or ABSENT for a new group."""
        strata = np.arange(len(names)) if self.by == "class" else strata_of(estimated, self.by, names)[:, None]
        return np.broadcast_to(strata, estimated.probs.shape)

    def _fit(self, estimated: Estimated, roles: Roles) -> tuple[storage.Arrays, list[Note]]:
        rows = roles.threshold.nodes
        labels = roles.threshold.labels.numpy()
        names = stratum_names(estimated.pred, self.by)
        state = scores.learn(self.score, estimated, self.seed)
        true_scores = scores.compute(self.score, estimated, state, self.seed, rows)[np.arange(len(rows)), labels]

        strata = self._strata(estimated, names)[rows, labels]
        counts = np.bincount(strata, minlength=len(names))
        by_stratum = np.split(true_scores[np.argsort(strata)], counts.cumsum()[:-1])
        thresholds = np.array([conformal_threshold(values, self.coverage) for values in by_stratum])
        state |= {"strata": names, "thresholds": thresholds, "labels": counts}
        return state, self._problems(state, roles, true_scores, thresholds[strata])

    def _problems(self, state: storage.Arrays, roles: Roles, true_scores: np.ndarray, own: np.ndarray) -> list[Note]:
        """`own` has the threshold that applies to each of the `true_scores`."""
        problems = []
        aim = f"a coverage of {percent(self.coverage)}"
        needed = self.labels_needed
        if short := state["strata"][state["labels"] < needed].tolist():
            if self.by is None:
                text = f"every set holds every class: {aim} {roles.shortage(needed)}"
            else:
                outcome = "every set holds them" if self.by == "class" else "their sets hold every class"
                text = (
                    f"{aim} needs at least {needed:,} labels for each {self.by}. These have fewer, so {outcome}: "
                    f"{listed(short, 5)}. Label more rows, and mark them calib in the split"
                )
            problems.append(Note("too_few_threshold_labels", text))
        if lost := np.count_nonzero(np.isinf(true_scores) & np.isinf(own)):
            text = (
                f"{aim} is not guaranteed: the model rules out the true class of {lost:,} of the {len(own):,} rows "
                "that set the threshold. Check the labels and the masks"
            )
            problems.append(Note("true_class_ruled_out", text))
        if self.score == "snaps" and scores.all_alike(state):
            text = "snaps learns nothing from these features, since the same ones are above 0 in every row"
            problems.append(Note("features_all_alike", text))
        return problems

    def _with_tolerance(self, thresholds: np.ndarray) -> np.ndarray:
        """Raise each threshold by the rounding error of a score.

        A threshold equals the score of one calibration row. Computed again, that score may come out slightly larger,
        and the row would lose its class. The consensus works in single precision, so its error is the larger one.
        That error shrinks as a score nears 0 or 1, where the scores of a sure model crowd, and so does the tolerance.
        """
        relative = 0 if self._fitted().consensus is None else SINGLE_ROUNDING
        distance_to_end = np.minimum(thresholds, 1 - thresholds).clip(min=0)  # 0 for an infinite threshold
        return thresholds + (DOUBLE_ROUNDING + relative * distance_to_end)

    def _decide(self, estimated: Estimated, rows: np.ndarray) -> np.ndarray:
        strata = self._strata(estimated, self._state["strata"])[rows]
        warn_of_new_groups(estimated.pred, self.by, rows, strata[:, 0], "the sets of such rows hold every class")
        of_graph_part, of_row_part = (
            np.append(self._with_tolerance(thresholds), np.inf)[strata]  # ABSENT picks the last
            for thresholds in self._both_thresholds
        )
        thresholds = np.where(estimated.without_graph[rows, None], of_row_part, of_graph_part)
        found = scores.compute(self.score, estimated, self._state, self.seed, rows)
        inside = (found <= thresholds) & ~estimated.ruled_out[rows]
        return inside.take(np.argsort(estimated.order), axis=1)

    def _own_strata(self, pred: Predictions, estimated: Estimated, rows: np.ndarray) -> np.ndarray:
        """For labelled rows, which threshold applies to their true class. An unseen group comes after all others."""
        strata = self._strata(estimated, self._state["strata"])
        return strata[rows, np.argsort(estimated.order)[pred.labels.numpy()[rows]]] % (len(self._state["labels"]) + 1)

    def _check(self, pred: Predictions, estimated: Estimated, rows: np.ndarray) -> Check:
        """The count of covered rows is beta-binomial, as in `coverage_range`. Each stratum is tested (Bonferroni)."""
        covered = self._decide(estimated, rows)[np.arange(len(rows)), pred.labels.numpy()[rows]]
        strata = self._own_strata(pred, estimated, rows)
        p_values = []
        for stratum in np.unique(strata):
            labels = np.append(self._state["labels"], 0)[stratum]
            place = _rank(labels, self.coverage)
            hits = covered[strata == stratum]
            by_threshold = betabinom(len(hits), place, labels + 1 - place)
            p_values.append((by_threshold if place <= labels else binom(len(hits), self.coverage)).cdf(hits.sum()))
        return Check(len(rows), float(covered.mean()), self.coverage, min(1.0, len(p_values) * float(min(p_values))))

    def evaluate(self, pred: Predictions) -> pd.DataFrame:
        """What the sets do on the labelled test rows: first on all, then by true class, degree and other regions.

        Args:
            pred: predictions with labelled test rows.

        Returns:
            A row for each `factor` and `region`, with its number of `rows`, their `coverage`, the mean `size` of their
            sets and the share that is `empty`. `low` to `high` is the noise floor: with these numbers of labels and
            rows, a coverage that is as promised is measured in that range 95 % of the time. It is promised only for
            all rows together, and for each of `by`. Tied scores can lift it above the range.

        >>> split = gu.Split(calib=range(50), test=range(50, 100))
        >>> pred = gu.Predictions(logits=np.linspace(-3, 3, 50).tolist() * 2, labels=[0, 1] * 50, split=split)
        >>> table = gu.PredictionSets(0.9, "lac").fit(pred).evaluate(pred)
        >>> table.loc[0, ["low", "coverage", "high"]].astype(float).tolist()
        [0.76, 0.92, 1.0]
        """
        estimated, everyone = self._estimated(pred, None)
        sets = self._decide(estimated, everyone)
        counts = np.append(self._state["labels"], 0)  # an unseen group comes last
        rng = generator(self.seed, STREAM)

        def measure(rows: np.ndarray) -> dict[str, float]:
            labels = pred.labels.numpy()[rows]
            own_strata = self._own_strata(pred, estimated, rows)
            low, high = coverage_range(counts, np.bincount(own_strata, minlength=len(counts)), self.coverage, rng)
            covered = sets[rows, labels].mean()
            sizes = sets[rows].sum(1)
            return {"coverage": covered, "low": low, "high": high, "size": sizes.mean(), "empty": (sizes == 0).mean()}

        return self._by_region(pred, measure)
