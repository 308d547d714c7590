"""Tables for a paper: paired differences between calibrators, CSV and LaTeX."""

from numbers import Integral, Real
from typing import Any

import pandas as pd
from scipy import stats

from ...core.errors import InputError, check_choice, check_integer
from ...files.cells import escape
from .hsu import SPLITS

PAIR = ["dataset", "backbone"]
METHOD = ["method", "recipe"]
METRICS = ["accuracy", "nll", "brier", "ece"]
COLUMNS = [*PAIR, *METHOD, "metric", "mean", "against", "difference", "low", "high", "runs", "splits"]

# pandas' own escaping leaves `<`, `>`, `|`, `[` and `*` as they are, which LaTeX does not print as text.
# Brackets and a star are in braces because, at the start of a row, they would belong to the `\\` before them.
ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}
    | {character: f"${character}$" for character in "<>|"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " ", "\r": " "}
    | {"−": "$-$", "±": r"$\pm$", "×": r"$\times$", "γ": r"$\gamma$", "≤": r"$\leq$", "≥": r"$\geq$"}
)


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

    The units are the splits, since the runs on one split share most of their noise. An interval covers the draw of the
    split and the training on this one graph. It says nothing of other graphs.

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


def to_csv(table: pd.DataFrame) -> str:
    """Without the index. Text that a spreadsheet would run as a formula, such as a file's name, stays text."""
    table = table.copy()
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].map(lambda cell: escape(cell) if isinstance(cell, str) else cell)
    return table.to_csv(index=False, lineterminator="\n")


def _cell(value: object, digits: int) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if isinstance(value, tuple):  # a column under two headings
        return " ".join(_cell(part, digits) for part in value).strip()
    if isinstance(value, Real) and not isinstance(value, bool):
        return (str(value) if isinstance(value, Integral) else f"{value:z.{digits}f}").replace("-", "$-$")
    return str(value).translate(ESCAPES)


def to_latex(table: pd.DataFrame, caption: str | None = None, *, digits: int = 2) -> str:
    r"""The table as LaTeX, for the package `booktabs`. All text is escaped, so `my_method & co` prints as it is.

    Args:
        table: any table. Its index is printed, unless it is mere row numbers. A missing value is an empty cell.
        caption: plain text. With it, the `tabular` stands in a `table` environment.
        digits: decimals of the numbers that are not whole.

    >>> import pandas as pd
    >>> print(gu.experiments.to_latex(pd.DataFrame({"method": ["my_ts"], "ECE %": [1.234]})))
    \begin{tabular}{lr}
    \toprule
    method & ECE \% \\
    \midrule
    my\_ts & 1.23 \\
    \bottomrule
    \end{tabular}
    """
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"table must be a pandas DataFrame; got {type(table).__name__}")
    check_integer("digits", digits, 0, 15)
    if table.index.names != [None] or not pd.api.types.is_integer_dtype(table.index):
        table = table.reset_index(names=[name or "" for name in table.index.names], allow_duplicates=True)
    alignment = "".join("r" if pd.api.types.is_numeric_dtype(kind) else "l" for kind in table.dtypes)
    cells = table.astype(object).map(_cell, digits=digits)
    cells.columns = [_cell(title, digits) for title in table.columns]
    tabular = cells.to_latex(index=False, column_format=alignment, escape=False).rstrip()
    if caption is None:
        return tabular
    title = rf"\caption{{{_cell(caption, digits)}}}"
    return "\n".join([r"\begin{table}", r"\centering\small", title, tabular, r"\end{table}"])
