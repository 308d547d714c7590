"""The tables of docs/results/serving.md, from the rows of serving_runs.py."""

import pandas as pd

from .sources import ROOT, markdown


def _rows(study: str) -> pd.DataFrame:
    return pd.read_csv(ROOT / f"results/serving/{study}.csv")


def _against_ts(rows: pd.DataFrame, name: str) -> pd.DataFrame:
    """The percent change in NLL, and the change in ECE in points."""
    changes = {"nll": rows[f"{name}_nll"] / rows["ts_nll"] - 1, "ece": rows[f"{name}_ece"] - rows["ts_ece"]}
    return rows.assign(**{metric: 100 * values for metric, values in changes.items()})


def calibrators_on_parts() -> str:
    rows = _rows("parts").dropna(subset="ts_nll")
    columns = {}
    for name in ("auto", "consensus_free"):
        by_case = _against_ts(rows, name).groupby("case", sort=False)
        columns[f"`{name}`: NLL, median"] = by_case["nll"].median()
        columns[f"`{name}`: NLL, worst"] = by_case["nll"].max()
        columns[f"`{name}`: ECE, worst"] = by_case["ece"].max()
    moved = _rows("parts")["moved"].max()
    return (
        markdown(pd.DataFrame(columns), 1)
        + f"\n\nRounding logits, embedding and features to half precision moves `auto`'s probabilities by at most "
        f"{moved:.4f}, where it leaves the predicted class."
    )


def rules_on_parts() -> str:
    by_case = _rows("parts").dropna(subset="coverage").groupby("case", sort=False)
    columns = {
        "coverage, median": by_case["coverage"].median(),
        "coverage, worst": by_case["coverage"].min(),
        "accepted, median": by_case["accepted"].median(),
        "error, worst": by_case["error"].max(),
        "batches with a warning": by_case["warned"].mean(),
    }
    return markdown(100 * pd.DataFrame(columns), 1)


def batch_bounds() -> str:
    rows = _rows("batch_bounds")
    table = 100 * rows.pivot_table(["fails", "accepted"], "graph", ["size", "rule"], sort=False)
    columns = {
        f"{size} rows: {what}{suffix}": table[what, size, rule]
        for size in (100, 500)
        for what in ("fails", "accepted")
        for rule, suffix in (("population", ""), ("per_batch", ", `per_batch`"))
    }
    shown = pd.DataFrame(columns)
    shown.loc["mean"] = shown.mean()
    return markdown(shown, 1)


def updates() -> str:
    means = 100 * _rows("updates").groupby(["when", "graph"], sort=False).mean()
    before, after = means.loc["before"], means.loc["after"]
    columns = {}
    for metric, title in (("ece", "ECE"), ("nll", "NLL × 100"), ("coverage", "coverage")):
        columns |= {f"{title}, before": before[metric], f"{title}, after": after[metric]}
    columns["`check` finds it broken"] = after["found_broken"]
    shown = pd.DataFrame(columns).rename_axis("shift")
    shown.loc["mean"] = shown.mean()
    return markdown(shown, 1)


BLOCKS = (calibrators_on_parts, rules_on_parts, batch_bounds, updates)
