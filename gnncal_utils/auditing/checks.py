"""The tests of `metrics/verdict.py`, and for two classes one more: is the positive class's rate right in each group?

Confidence cannot show that. A group in which every probability of fraud is too high is too sure of its frauds and too
modest about the rest, and the two cancel. The test of the rates takes half of the level of the test of the classes.
"""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..core.numerics import bin_of
from ..core.predictions import Predictions, positive_column
from ..metrics.classes import group_rates
from ..metrics.ece import binned_test, independent_eces
from ..metrics.outcomes import Outcomes
from ..metrics.significance import NullTest
from ..metrics.verdict import BUDGET, Checker, Checks, claims
from .results import Options

DRAWS = 999


@dataclass(frozen=True)
class Tested:
    """`tests` has each test's p-value, level and result. `groups` has the rows of `checks.all_regions` that are the
    user's groups, and for two classes their rates."""

    checks: Checks
    tests: dict[str, dict[str, Any]]
    groups: pd.DataFrame

    def rejected(self, test: str) -> bool:
        return test in self.tests and self.tests[test]["rejected"]


def claims_of(pred: Predictions) -> tuple[np.ndarray, np.ndarray]:
    """The `claims` about the scored nodes. With two classes they concern the positive one."""
    return claims(Outcomes(*pred.scored()), positive_column(pred) if len(pred.class_names) == 2 else None)


def top_label_test(checks: Checks, options: Options) -> NullTest:
    """The ECE of the predicted class beside its floor, whatever the number of classes."""
    outcomes = checks.checker.outcomes
    node_bins = bin_of(outcomes.confidence, options.bins)
    independent = independent_eces(outcomes.confidence, node_bins, DRAWS, options.seed)
    return binned_test(outcomes.confidence, outcomes.correct, node_bins, independent, checks.redraws)


def outcome(p_value: float, level: float) -> dict[str, Any]:
    return {"p_value": float(p_value), "level": level, "rejected": bool(p_value <= level)}


def _with_rates(pred: Predictions, checks: Checks, groups: pd.DataFrame) -> pd.DataFrame:
    regions = checks.checker.regions
    names = regions.names.query("factor == 'group'")
    rates = group_rates(regions.cells[names.index], names["column"].to_numpy(), *claims_of(pred), checks.redraws)
    rates = rates.drop(columns="size").set_axis(pd.MultiIndex.from_frame(names[["column", "region"]]))
    return groups.join(rates, on=["column", "region"])


def _judged_by_rates(groups: pd.DataFrame, level: float, off_everywhere: bool) -> pd.DataFrame:
    """Where the whole model is off, the groups with an error of their own are those that are unlike the others."""
    off = groups["p_value"] <= level
    own = off | groups["beyond_global"]
    if off_everywhere:
        own = (groups["p_unusual"] <= level) | (groups["beyond_global"] & ~off)
    return groups.assign(found=groups["found"] | off | own, beyond_global=own).drop(columns="p_unusual")


def run_tests(pred: Predictions, options: Options, like: Tested | None = None) -> Tested:
    """`like` holds the tests of the same nodes with other scores."""
    checks = Checker(pred, like=like.checks.checker if like else None, **asdict(options)).run()
    binary = len(pred.class_names) == 2
    groups = checks.all_regions.query("factor == 'group'")
    by_rates = binary and len(groups) > 0
    level = BUDGET["classes"] / 2 if by_rates else BUDGET["classes"]
    tests = {
        "overall": outcome(checks.overall.p_value, BUDGET["overall"]),
        "classes": outcome(checks.classes["p_value"].min(), level),
    }
    if by_rates:
        groups = _with_rates(pred, checks, groups)
        groups = _judged_by_rates(groups, level, tests["overall"]["rejected"] or tests["classes"]["rejected"])
        tests["groups"] = outcome(groups["p_value"].min(), level)
        regions = checks.all_regions.copy()
        regions.loc[groups.index, "beyond_global"] = groups["beyond_global"]
        classes = checks.classes.assign(rejected=tests["classes"]["rejected"])
        checks = replace(checks, classes=classes, all_regions=regions)
    if checks.local is not None:
        tests["local"] = outcome(checks.local.test.p_value, BUDGET["local"])
    if len(checks.all_regions):  # they are judged by intervals alone
        tests["regions"] = {"p_value": None, "level": BUDGET["regions"], "rejected": bool(checks.rejected["regions"])}
    return Tested(checks, tests, groups.sort_values("beyond_global", ascending=False, kind="stable"))
