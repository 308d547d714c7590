"""Paired differences between calibrators. The units are Hsu's splits, since runs on one split share most noise."""

from typing import Any

import pandas as pd
from scipy import stats

from ..core.errors import InputError, check_choice
from .hsu import SPLITS

PAIR = ["dataset", "backbone"]
METHOD = ["method", "recipe"]
METRICS = ["accuracy", "nll", "brier", "ece"]
COLUMNS = [*PAIR, *METHOD, "metric", "mean", "against", "difference", "low", "high", "runs", "splits"]


def margin(units: Any) -> Any:
    """Half the width of the 95 % t interval for the mean of `units`, or of each group of them. One unit gives NaN."""
    return stats.t.ppf(0.975, units.count() - 1) * units.sem()


def _check(rows: object, against: str) -> None:
    wanted = {*PAIR, *METHOD, "seed", "run", *METRICS}
    if not isinstance(rows, pd.DataFrame) or not wanted <= set(rows):
        raise InputError("rows must be the table of Study.hsu_table, or a sweep's runs/hsu-*.csv")
    if len(rows.query("method == 'uncalibrated' and recipe == 'default'")):
        raise InputError("these rows are of Ferrini's protocol, whose runs all share one split; use Hsu's")
    if rows.duplicated([*PAIR, *METHOD, "seed"]).any():
        raise InputError("rows holds a method twice for one run; give each table once")
    check_choice("against", against, list(rows["method"].unique()))


def paired_table(rows: pd.DataFrame, against: str = "ts") -> pd.DataFrame:
    """Each calibrator against one of them, on the same logits, with 95 % t intervals over the splits.

    An interval covers the draw of the split and the training on this one graph. It says nothing of other graphs.

    Args:
        rows: the table of `Study.hsu_table`, or a sweep's `runs/hsu-*.csv`. Several may be concatenated.
        against: the method to subtract, such as `ts`, `gats` or `uncalibrated`. Of a method with two recipes,
            `default` is taken.

    Returns:
        A row for each `dataset`, `backbone`, `method`, `recipe` and `metric`, in percent. `mean` is the method's own
        value, `difference` that minus the value of `against`, and `low` to `high` the interval of the difference.
        They come from the `runs` that both have, whose `splits` count alike. One split gives no interval.

    >>> rows = gu.experiments.Study("synthetic", "smoke", seeds=[0, 1]).hsu_table("gcn", ["ts"], local=False)
    >>> table = gu.experiments.paired_table(rows, against="uncalibrated")
    >>> table.query("method == 'ts' and metric == 'accuracy'")[["recipe", "difference", "splits"]].values.tolist()
    [['default', 0.0, 2], ['published', 0.0, 2]]
    """
    _check(rows, against)
    values = rows.melt([*PAIR, *METHOD, "seed", "run"], METRICS, "metric", "mean")
    values["mean"] *= 100
    base = values[values["method"] == against]
    base = base[base["recipe"] == base.groupby(PAIR)["recipe"].transform("min")]  # `default` sorts first
    both = values.merge(base.drop(columns=METHOD).rename(columns={"mean": "base"}))
    both = both.assign(difference=both["mean"] - both["base"], split=both["seed"] % SPLITS)

    cell = [*PAIR, *METHOD, "metric"]
    splits = both.groupby([*cell, "split"])[["mean", "difference"]].mean().groupby(cell)
    table = splits.mean().assign(against=against, runs=both.groupby(cell).size(), splits=splits.size())
    half_width = margin(splits["difference"])
    table = table.assign(low=table["difference"] - half_width, high=table["difference"] + half_width)
    return table.reset_index()[COLUMNS]


def for_print(table: pd.DataFrame) -> pd.DataFrame:
    """A `paired_table` of one graph and backbone, with a row for each method."""

    def with_interval(row: pd.Series) -> str:
        interval = "" if pd.isna(row["low"]) else f" [{row['low']:+.2f}, {row['high']:+.2f}]"
        return f"{row['difference']:+.2f}{interval}".replace("-", "−")

    columns = {}
    for metric, title in (("accuracy", "accuracy"), ("nll", "NLL"), ("ece", "ECE")):
        rows = table[table["metric"] == metric].set_index(METHOD)
        columns[title] = rows["mean"]
        if metric != "accuracy":
            columns[f"{title} − {rows['against'].iloc[0]}"] = rows.apply(with_interval, axis=1)
    return pd.DataFrame(columns).join(rows[["runs", "splits"]])
