"""Which predictions to accept, and which to send to a person."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from ..core import storage
from ..core.errors import check_choice, check_share
from ..core.predictions import Predictions
from . import ladder
from .estimate import View
from .roles import Roles
from .rule import Rule, by_part, percent


@dataclass(eq=False)
class Acceptance(Rule):
    """Accept as many predictions as possible, while at most `error` of the accepted ones are wrong.

    Rows are ranked by the chance that the model's own class is right, and the threshold is found by learn-then-test
    (Angelopoulos et al. 2021). The guarantee is for rows that are drawn like the `calib` rows, taken all together.
    `predict` gives (N,) booleans. Where the labels cannot show the error to be low enough, nothing is accepted.

    Args:
        error: the largest share of wrong predictions among the accepted ones.
        confidence: the least probability, over the draw of the `calib` rows, that the error is that low.
        score: `auto` estimates the chance with `consensus_free`, from whichever of edges, features and embedding are
            given. `model` takes the confidences as they are.
        seed: of every random choice.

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

    def __post_init__(self) -> None:
        self.error = check_share("error", self.error)
        self.confidence = check_share("confidence", self.confidence)
        check_choice("score", self.score, ("auto", "model"))
        super().__post_init__()

    @property
    def labels_needed(self) -> int:
        """With fewer `calib` labels, nothing can be accepted. Several times as many are needed to accept much."""
        return ladder.labels_needed(self.error, self.confidence)

    @property
    def threshold(self) -> float:
        """The least `chance` of an accepted row; infinite if none is accepted."""
        self._fitted()
        log_odds = float(self._state["thresholds"])
        return log_odds if log_odds == math.inf else float(expit(log_odds))

    def _fit(self, view: View, roles: Roles) -> tuple[storage.Arrays, list[str]]:
        rows, labels = roles.threshold
        log_odds = view.log_odds
        wrong = view.predicted[rows] != labels.numpy()
        steps = ladder.build(log_odds[roles.pool], len(rows), self.error, self.confidence, calibrated=view.calibrated)
        threshold = ladder.walk(steps, log_odds[rows], wrong, self.error, self.confidence)

        problems = []
        aim = f"an error of at most {percent(self.error)} with {percent(self.confidence)} confidence"
        if len(rows) < self.labels_needed:
            problems.append(f"nothing is accepted: {aim} {roles.shortage(self.labels_needed)}")
        elif threshold == math.inf:
            first = log_odds[rows] >= steps[0]
            problems.append(
                f"nothing is accepted: the surest {first.sum():,} of {len(rows):,} labelled rows, with "
                f"{wrong[first].sum():,} wrong, cannot show {aim}. That needs at least {self.labels_needed:,} without "
                "a mistake, and more for each mistake. Label more rows at random and mark them calib"
            )
        return {"thresholds": np.array(threshold)}, problems

    def _decide(self, view: View) -> np.ndarray:
        return view.log_odds >= self._state["thresholds"]

    def evaluate(self, pred: Predictions) -> pd.DataFrame:
        """What the rule does on the labelled test rows: first on all, then by true class, degree and other regions.

        Returns:
            A row for each `factor` and `region`, with its number of `rows`, the share `accepted`, and the `error`
            among those (NaN if there are none). Only the error of all rows together is guaranteed.

        >>> split = gu.Split(calib=range(50), test=range(50, 54))
        >>> pred = gu.Predictions(probs=[0.99] * 53 + [0.6], labels=[1] * 54, split=split)
        >>> gu.Acceptance().fit(pred).evaluate(pred).loc[0, ["accepted", "error"]].astype(float).tolist()
        [1.0, 0.0]
        """
        accepted = self.predict(pred).numpy()
        rows, parts = self._parts(pred)
        wrong = (pred.probs.argmax(1) != pred.labels).numpy()
        records = {}
        for name, inside in parts.items():
            kept = rows[inside & accepted[rows]]
            error = wrong[kept].mean() if len(kept) else math.nan
            records[name] = {"rows": int(inside.sum()), "accepted": len(kept) / inside.sum(), "error": error}
        return by_part(records)
