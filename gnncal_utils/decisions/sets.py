"""Conformal prediction sets."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..calibrators.cautions import match_classes
from ..core import storage
from ..core.errors import InputError, check_choice, check_share
from ..core.notes import warn
from ..core.predictions import Predictions
from ..core.randomness import generator
from . import conformal, lookalikes, scores
from .estimate import NAME, View
from .roles import Roles
from .rule import Rule, by_part, percent

UNSEEN = -1  # the stratum of a group that the fit did not have
STREAM = 81


def _some(names: Sequence[str]) -> str:
    shown = ", ".join(repr(str(name)[:60]) for name in names[:5])
    return shown + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")


@dataclass(eq=False)
class PredictionSets(Rule):
    """For each row, a set of classes that holds the true one with probability `coverage` (split conformal prediction).

    The guarantee is for rows that are drawn like the `calib` rows, on average over those. `predict` gives (N, K)
    booleans. A set may be empty, and never holds a class that the model rules out with a logit of -inf.

    Args:
        coverage: the least probability that a set holds the true class.
        score: `auto` is `lac` on the probabilities of `consensus_free`, which reads whichever of edges, features and
            embedding are given. The others take the probabilities as they are: `lac`, `aps`, `raps`, `daps` (needs
            edges) and `snaps` (edges and features; up to 50,000 nodes). docs/decisions.md defines them.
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
        if not isinstance(self.by, str | None):
            raise InputError("by must be None, 'class', or the name of one of the predictions' groups")
        super().__post_init__()

    @property
    def thresholds(self) -> pd.DataFrame:
        """A row for `all`, or for each class or group: its `threshold` on the score, and the `labels` that set it."""
        self._fitted()
        columns = {"threshold": self._state["thresholds"], "labels": self._state["labels"]}
        return pd.DataFrame(columns, index=self._state["strata"])

    def _groups(self, pred: Predictions) -> np.ndarray:
        if self.by not in pred.groups:
            known = f"they have {_some(list(pred.groups))}" if pred.groups else "pass groups={NAME: values}"
            raise InputError(f"by={self.by!r} is neither 'class' nor a group of these predictions; {known}")
        return pred.groups[self.by]

    def _strata(self, pred: Predictions, names: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Which of the thresholds, with their `names`, applies to each row and class. It broadcasts to (N, K)."""
        if self.by is None:
            return np.zeros((1, 1), dtype=int)
        if self.by == "class":
            return classes[None, :]
        return pd.Index(names, dtype=object).get_indexer(self._groups(pred))[:, None]

    def _fit(self, view: View, roles: Roles) -> tuple[storage.Arrays, list[str]]:
        rows = roles.threshold.nodes
        labels = roles.threshold.labels.numpy()
        if self.by in (None, "class"):
            names = np.array(view.pred.class_names if self.by else ["all"], dtype=str)
        else:
            names = np.unique(self._groups(view.pred).astype(str))
        state = scores.learn(self.score, view, self.seed)
        true_scores = scores.compute(self.score, view, state, self.seed, rows)[np.arange(len(rows)), labels]
        strata = self._strata(view.pred, names, np.arange(len(view.order)))
        strata = np.broadcast_to(strata, view.probs.shape)[rows, labels]
        counts = np.bincount(strata, minlength=len(names))
        by_stratum = np.split(true_scores[np.argsort(strata)], counts.cumsum()[:-1])
        thresholds = np.array([conformal.threshold(values, self.coverage) for values in by_stratum])
        state |= {"strata": names, "thresholds": thresholds, "labels": counts}
        return state, self._problems(state, roles, true_scores, thresholds[strata])

    def _problems(self, state: storage.Arrays, roles: Roles, true_scores: np.ndarray, own: np.ndarray) -> list[str]:
        """`own` has the threshold that applies to each of the `true_scores`."""
        problems = []
        aim = f"a coverage of {percent(self.coverage)}"
        needed = conformal.labels_needed(self.coverage)
        short = state["strata"][state["labels"] < needed].tolist()
        if short and self.by is None:
            problems.append(f"every set holds every class: {aim} {roles.shortage(needed)}")
        elif short:
            outcome = "every set holds them" if self.by == "class" else "their sets hold every class"
            problems.append(
                f"{aim} needs at least {needed:,} labels for each {self.by}. These have fewer, so {outcome}: "
                f"{_some(short)}. Label more rows, and mark them calib in the split"
            )
        if lost := np.count_nonzero(np.isinf(true_scores) & np.isinf(own)):
            problems.append(
                f"{aim} is not guaranteed: the model rules out the true class of {lost:,} of the {len(own):,} rows "
                "that set the threshold. Check the labels and the masks"
            )
        if self.score == "snaps" and lookalikes.all_alike(state):
            problems.append("snaps learns nothing from these features, since the same ones are above 0 in every row")
        return problems

    def _decide(self, view: View) -> np.ndarray:
        everyone = np.arange(len(view.probs))
        strata = self._strata(view.pred, self._state["strata"], np.arange(len(view.order)))
        if (strata == UNSEEN).any():
            unseen = np.unique(self._groups(view.pred)[strata[:, 0] == UNSEEN]).tolist()
            warn(f"the fit had no row whose {self.by} is {_some(unseen)}, so the sets of such rows hold every class")
        thresholds = np.append(self._state["thresholds"], np.inf)[strata]
        # A calibration row lies exactly on the threshold. A hair keeps it inside when sums are taken in another order.
        hair = 1e-12 + (1e-4 * np.minimum(thresholds, 1 - thresholds).clip(0) if self._fitted().consensus else 0)
        inside = scores.compute(self.score, view, self._state, self.seed, everyone) <= thresholds + hair
        return np.ascontiguousarray((inside & ~view.ruled_out)[:, np.argsort(view.order)])

    def evaluate(self, pred: Predictions) -> pd.DataFrame:
        """What the sets do on the labelled test rows: first on all, then by true class, degree and other regions.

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
        sets = self.predict(pred).numpy()
        rows, parts = self._parts(pred)
        labels = pred.labels.numpy()[rows]
        classes = np.argsort(match_classes(NAME, self._fitted().class_names, pred.class_names))
        strata = np.broadcast_to(self._strata(pred, self._state["strata"], classes), sets.shape)[rows, labels]
        counts = np.append(self._state["labels"], 0)  # an unseen group comes last
        covered = sets[rows, labels]
        sizes = sets[rows].sum(1)
        rng = generator(self.seed, STREAM)
        records = {}
        for name, inside in parts.items():
            members = np.bincount(strata[inside] % len(counts), minlength=len(counts))
            low, high = conformal.noise_floor(counts, members, self.coverage, rng)
            records[name] = {"rows": int(inside.sum()), "coverage": covered[inside].mean(), "low": low, "high": high}
            records[name] |= {"size": sizes[inside].mean(), "empty": (sizes[inside] == 0).mean()}
        return by_part(records)
