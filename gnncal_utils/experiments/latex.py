"""Tables for a paper."""

from numbers import Integral, Real

import pandas as pd

from ..core.errors import InputError, check_integer

# Brackets and a star are in braces because, at the start of a row, they would belong to the `\\` before them.
ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}
    | {character: f"${character}$" for character in "<>|"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " ", "\r": " "}
    | {"−": "$-$", "±": r"$\pm$", "×": r"$\times$", "γ": r"$\gamma$", "≤": r"$\leq$", "≥": r"$\geq$"}
)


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
    head, *body = (
        " & ".join(_cell(value, digits) for value in row) + r" \\"
        for row in [table.columns, *table.itertuples(index=False, name=None)]
    )
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", head, r"\midrule", *body, r"\bottomrule"]
    lines.append(r"\end{tabular}")
    if caption is not None:
        lines = [
            r"\begin{table}",
            r"\centering\small",
            rf"\caption{{{_cell(caption, digits)}}}",
            *lines,
            r"\end{table}",
        ]
    return "\n".join(lines)
