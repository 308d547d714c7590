"""Intervals and tests whose units are splits or graphs. Runs that share a split share most of their noise."""

import pandas as pd
from scipy import stats

from gnncal_utils.experiments.protocols.hsu import SPLITS
from gnncal_utils.experiments.protocols.tables import PAIR, margin


def by_split(values: pd.Series) -> pd.Series:
    """Means of `values`, which are indexed by data set, backbone and seed, for each of Hsu's splits."""
    rows = values.rename("value").reset_index()
    return rows.groupby([*PAIR, (rows["seed"] % SPLITS).rename("split")])["value"].mean()


def by_graph(values: pd.Series) -> pd.Series:
    """One mean for each graph, in which each backbone counts alike however many runs it has."""
    return values.groupby(PAIR).mean().groupby("dataset").mean()


def interval(units: pd.Series, digits: int = 2) -> str:
    mean = units.mean()
    return f"{mean:+.{digits}f} [{mean - margin(units):+.{digits}f}, {mean + margin(units):+.{digits}f}]"


def p_value(units: pd.Series) -> float:
    """Of the two-sided t test that the mean of `units` is 0."""
    return float(stats.ttest_1samp(units, 0).pvalue)


def span(counts: pd.Series) -> str:
    """Such as `15`, or `5 to 75`."""
    if counts.min() == counts.max():
        return f"{counts.min()}"
    return f"{counts.min()} to {counts.max()}"
