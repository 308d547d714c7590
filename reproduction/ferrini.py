"""Ferrini et al.: Tables 1 to 3, and the evidence on their two claims."""

import pandas as pd

import gnncal_utils as gu
from gnncal_utils.experiments.ferrini import SETTINGS

from .sources import PLANETOID, cells, markdown, runs, spread, summary

FIVE = ["cagcn", "gats", "au_ls", "scar", "tuned"]


def choices() -> str:
    rows = []
    for dataset in PLANETOID:
        grid = runs(f"ferrini-grid-{dataset}").groupby(["stage", *SETTINGS]).mean(numeric_only=True)
        first, second = grid.loc[1], grid.loc[2]
        for rule, stage, best in (
            ("grid, by accuracy", first, first["val_accuracy"].idxmax()),
            ("grid, by ECE", first, first["val_ece"].idxmin()),
            ("grid, by NLL (`grid`)", first, first["val_nll"].idxmin()),
            ("second stage, by NLL (`tuned`)", second, second["val_nll"].idxmin()),
        ):
            settings = {
                name: f"{value:g}" if name != "normalize" else value for name, value in zip(SETTINGS, best, strict=True)
            }
            rows.append(
                {"dataset": dataset, "choice": rule, **settings, **(100 * stage.loc[best, ["accuracy", "ece"]])}
            )
    return markdown(pd.DataFrame(rows))


def table1() -> str:
    quoted, rows = cells().query("paper == 'ferrini' and table == 1").set_index(["dataset", "method"]), {}
    everything = runs("ferrini-global-*")
    for (dataset, method), group in everything.groupby(["dataset", "method"]):
        cell = spread(100 * group["ece"]) + ("" if group["ece"].mean() <= group["ece_high"].mean() else " ↑")
        if method in FIVE:
            theirs = quoted.loc[dataset, method]
            cell = (
                f"{cell if theirs['near'] else f'**{cell}**'} ({theirs['mean_quoted']:.2f} ± {theirs['sd_quoted']:.2f})"
            )
        more = 100 * group[["ece_floor", "accuracy"]].mean()
        rows.setdefault(method, {}).update(
            {dataset: cell, f"{dataset}: floor, accuracy": "{:.1f}, {:.1f}".format(*more)}
        )
    order = [*FIVE, "uncalibrated", "raw", "grid"]
    table = pd.DataFrame(rows).T.loc[order + sorted(set(rows) - set(order))]
    columns = [column for dataset in PLANETOID for column in (dataset, f"{dataset}: floor, accuracy")]
    return markdown(table[columns].rename_axis("method"))


def _lce(dataset: str) -> pd.DataFrame:
    rows = runs(f"ferrini-local-{dataset}").dropna(subset="gamma")
    groups = rows.assign(gamma=rows["gamma"].map("{:g}".format)).groupby(["method", "gamma", "bins"])
    values = {
        "LCE": groups["lce"].apply(lambda lce: spread(100 * lce)),
        "floor": 100 * groups["floor"].mean(),
        "ESS": groups["ess"].mean().map(lambda ess: f"{ess:.1f} †" if ess < 30 else f"{ess:.1f}"),
    }
    return pd.concat([pd.DataFrame(values).loc[model].add_prefix(f"{model} ") for model in ("tuned", "raw")], axis=1)


def tables2_3() -> str:
    table = _lce("cora")
    for metric in ("lce", "ess"):
        quoted = cells().query("metric == @metric").sort_values(["gamma", "bins"])
        table[f"quoted {metric.upper()}"] = [
            f"{mean:.2f} ± {sd:.2f}" for mean, sd in quoted[["mean_quoted", "sd_quoted"]].to_numpy()
        ]
    return markdown(table)


def tables2_3_others() -> str:
    return markdown(
        pd.concat({dataset: _lce(dataset).xs(15, level="bins") for dataset in PLANETOID[1:]}, names=["dataset"])
    )


def ferrini_count() -> str:
    counts = cells().query("paper == 'ferrini'").groupby("table")["near"].agg(["sum", "size"])
    each = ", ".join(f"{near} of {size} in Table {table}" for table, (near, size) in counts.iterrows())
    raw = summary().query("dataset == 'cora' and method == 'raw'")[["metric", "bins", "gamma", "mean"]]
    both = cells().query("paper == 'ferrini' and table > 1").drop(columns="mean").merge(raw)
    lce, ess = ((both["mean"] - both["mean_quoted"]).abs() <= 2 * both["sd_quoted"]).groupby(both["table"]).sum()
    return (
        f"Within two published standard deviations: {each}. "
        f"With the two-layer GCN on raw features in place of the tuned one, Table 2 has {lce} and Table 3 has {ess}."
    )


def locality() -> str:
    tests = runs("ferrini-local-*").query("dataset in @PLANETOID and method == 'tuned' and gamma.isna()")
    tests = tests.assign(adjusted=gu.adjust_p_values(tests["local_p"]))
    rows = []
    for dataset in PLANETOID:
        local = tests.query("dataset == @dataset")
        overall = runs(f"ferrini-global-{dataset}").query("method == 'tuned'")
        means = {
            "ECE": overall["ece"],
            "its floor": overall["ece_floor"],
            "LCE": local["lce"],
            "LCE's floor": local["floor"],
        }
        row = {"dataset": dataset} | {name: 100 * values.mean() for name, values in means.items()}
        row["overall gap"] = 100 * (overall["confidence"] - overall["accuracy"]).abs().mean()
        found = f"{(local['adjusted'] <= 0.05).sum()} of {len(local)}"
        rows.append(row | {"local bias": spread(100 * local["local_bias"]), "seeds with a local error": found})
    return markdown(pd.DataFrame(rows))


BLOCKS = (choices, table1, tables2_3, tables2_3_others, ferrini_count, locality)
