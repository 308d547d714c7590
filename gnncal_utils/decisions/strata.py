"""A *stratum* is what has a threshold of its own: all rows, or with `by=` each class or each group."""

import numpy as np
import pandas as pd

from ..core.errors import InputError
from ..core.notes import Note, listed, option, warn
from ..core.predictions import Predictions
from ..core.values import ABSENT, places_of
from .estimate import Estimated

ALL = np.array(["all"])


def check_by(by: object) -> None:
    if not isinstance(by, str | None):
        raise InputError("by must be None, 'class', or the name of one of the predictions' groups")


def _groups(pred: Predictions, by: str) -> np.ndarray:
    if by not in pred.groups:
        known = f"they have {listed(pred.groups)}" if pred.groups else "pass groups={NAME: values}"
        raise InputError(f"{option('by', by)} is neither 'class' nor a group of these predictions; {known}")
    return pred.groups[by]


def stratum_names(pred: Predictions, by: str | None) -> np.ndarray:
    """The strata of a fit on `pred`."""
    if by is None:
        return ALL
    return np.array(pred.class_names if by == "class" else sorted(set(_groups(pred, by))), dtype=str)


def strata_of(estimated: Estimated, by: str | None, names: np.ndarray) -> np.ndarray:
    """(N,): the place of each row's stratum among the `names`, or ABSENT for a new group. Its class is the model's."""
    if by is None:
        return np.zeros_like(estimated.predicted)
    if by == "class":
        return estimated.predicted
    group_of_row, groups = pd.factorize(_groups(estimated.pred, by))
    return np.array(places_of(groups, names.tolist()))[group_of_row]


def warn_of_new_groups(pred: Predictions, by: str | None, rows: np.ndarray, strata: np.ndarray, outcome: str) -> None:
    """`strata` are those of the `rows`, and `outcome` is what becomes of a row in a group that the fit did not have."""
    if (strata == ABSENT).any():
        unseen = listed(np.unique(_groups(pred, str(by))[rows[strata == ABSENT]]), 5)
        warn(Note("unseen_group", f"the fit had no row whose {by} is {unseen}, so {outcome}"))
