"""Ferrini et al.: Tables 1 to 3, and the evidence on their two claims."""

import pandas as pd

import gnncal_utils as gu
from gnncal_utils.experiments.protocols.ferrini import SETTINGS

from .calibrator_tables import study
from .sources import PLANETOID, cells, markdown, runs, spread

FIVE = ["cagcn", "gats", "au_ls", "scar", "tuned"]


def choices() -> str:
    rows = []
    for dataset in PLANETOID:
        grid = runs(f"ferrini-grid-{dataset}")
        first = grid.query("stage == 1")
        rules = [
            ("grid, by accuracy", first, "val_error"),
            ("grid, by ECE", first, "val_ece"),
            ("grid, by NLL (`grid`)", first, "val_nll"),
            ("second stage, by NLL (`tuned`)", grid.query("stage == 2"), "val_nll"),
        ]
        if "raw_grid" in set(runs(f"ferrini-global-{dataset}")["method"]):  # so the raw grid is complete
            raw = runs(f"ferrini-rawgrid-{dataset}")
            rules += [("raw grid, by accuracy", raw, "val_error"), ("raw grid, by NLL (`raw_grid`)", raw, "val_nll")]
        for rule, stage, measure in rules:
            means = stage.assign(val_error=-stage["val_accuracy"]).groupby(SETTINGS).mean(numeric_only=True)
            best = means[measure].idxmin()
            settings = dict(zip(SETTINGS, map(str, best), strict=True))
            rows.append(
                {"dataset": dataset, "choice": rule, **settings, **(100 * means.loc[best, ["accuracy", "ece"]])}
            )
    return markdown(pd.DataFrame(rows))


def tuning_gain() -> str:
    methods = ["uncalibrated", "grid", "tuned", "raw_grid", "gats", "scar"]
    means = 100 * runs("ferrini-global-*").groupby(["method", "dataset"])[["ece", "accuracy", "ece_high"]].mean()
    errors = means["ece"].unstack().reindex(methods)[PLANETOID]
    errors.loc["a calibrated model, 39 times in 40, is under"] = means.loc["tuned", "ece_high"]
    accuracies = means["accuracy"].unstack()[PLANETOID]
    return markdown(errors.add_prefix("ECE, ").join(accuracies.add_prefix("accuracy, ")), 1)


def table1() -> str:
    quoted = cells().query("paper == 'ferrini' and table == 1").set_index(["dataset", "method"])
    tables = []
    for dataset in PLANETOID:
        rows = {}
        for method, group in runs(f"ferrini-global-{dataset}").groupby("method"):
            above_floor = group["ece"].mean() > group["ece_high"].mean()
            row = {"ECE": spread(100 * group["ece"]) + (" ↑" if above_floor else ""), "published": ""}
            if method in FIVE:
                theirs = quoted.loc[dataset, method]
                row["published"] = f"{theirs['mean_quoted']:.2f} ± {theirs['sd_quoted']:.2f}"
                if not theirs["near"]:
                    row["ECE"] = f"**{row['ECE']}**"
            rows[method] = row | {"floor": 100 * group["ece_floor"].mean(), "accuracy": 100 * group["accuracy"].mean()}
        first = [*FIVE, "uncalibrated", "raw", "grid", "raw_grid"]
        table = pd.DataFrame.from_dict(rows, orient="index").loc[first + sorted(set(rows) - set(first))]
        tables.append(f"#### {dataset.capitalize()}\n\n{markdown(table.rename_axis('method'), 1)}")
    return "\n\n".join(tables)


def _lce(rows: pd.DataFrame) -> pd.DataFrame:
    """The cells of Tables 2 and 3 for one model and reading."""
    groups = rows.dropna(subset="gamma").groupby(["gamma", "bins"])
    values = {
        "LCE": groups["lce"].apply(lambda lce: spread(100 * lce)),
        "floor": 100 * groups["floor"].mean(),
        "ESS": groups["ess"].mean(),
    }
    return pd.DataFrame(values)


def _judged(*, inferred: bool) -> pd.DataFrame:
    """Tables 2 and 3 as text, with the misses in bold."""
    table = cells(inferred=inferred).query("paper == 'ferrini' and table > 1")
    text = table["mean"].map("{:.2f}".format)
    table = table.assign(text=text.where(table["near"], "**" + text + "**"))
    return table.pivot(index=["gamma", "bins"], columns="metric", values="text")


def tables2_3() -> str:
    quoted = cells().query("paper == 'ferrini' and table > 1").set_index(["metric", "gamma", "bins"])
    quoted = quoted.apply(lambda cell: "{mean_quoted:.2f} ± {sd_quoted:.2f}".format(**cell), axis=1)
    written = _judged(inferred=False)
    inferred = _judged(inferred=True)
    columns = {
        "published LCE": quoted["lce"],
        "LCE as written": written["lce"],
        "floor as written": _lce(runs("ferrini-local-cora").query("method == 'tuned'"))["floor"],
        "LCE inferred": inferred["lce"],
        "floor inferred": _lce(runs("inferred-local-cora"))["floor"],
        "published ESS": quoted["ess"],
        "ESS as written": written["ess"],
        "ESS inferred": inferred["ess"],
    }
    return markdown(pd.DataFrame(columns).rename(index="{:g}".format, level="gamma"))


def tables2_3_others() -> str:
    parts = {}
    for (dataset, model), rows in runs("ferrini-local-*").groupby(["dataset", "method"]):
        if (dataset, model) != ("cora", "tuned"):
            parts[dataset, model] = _lce(rows).xs(15, level="bins").rename(index="{:g}".format)
    return markdown(pd.concat(parts, names=["dataset", "model"]))


def floor_shares() -> pd.Series:
    """For each inferred cell of Table 2, the floor as a percentage of the LCE."""
    means = runs("inferred-local-cora").groupby(["gamma", "bins"])[["lce", "floor"]].mean()
    return 100 * means["floor"] / means["lce"]


def ferrini_count() -> str:
    rows = {}
    for title, inferred in (("as written", False), ("inferred", True)):
        tables = cells(inferred=inferred).query("paper == 'ferrini'").groupby("table")["near"]
        rows[title] = tables.apply(lambda near: f"{near.sum()} of {len(near)}")
    table = pd.DataFrame(rows).T.add_prefix("Table ").rename_axis(index="cells that match", columns=None)
    table.loc["inferred", "Table 1"] = "no change"
    return markdown(table)


def locality() -> str:
    tests = study("ferrinis_gcn")
    tests = tests.assign(found=gu.adjust_p_values(tests["local_p"]) <= 0.05)
    rows = []
    for dataset in PLANETOID:
        local = tests.query("dataset == @dataset")
        lce = runs(f"ferrini-local-{dataset}").query("method == 'tuned' and gamma.isna() and on_graph == 1")
        overall = runs(f"ferrini-global-{dataset}").query("method == 'tuned'")
        means = {
            "LCE": lce["lce"].mean(),
            "its floor": lce["floor"].mean(),
            "overall gap": (overall["confidence"] - overall["accuracy"]).abs().mean(),
            "local bias": max(0, local["local_mean_square"].mean()) ** 0.5,
        }
        row = {"dataset": dataset} | {name: 100 * value for name, value in means.items()}
        rows.append(row | {"seeds with a local error": f"{local['found'].sum()} of {len(local)}"})
    shares = floor_shares()
    return (
        f"In the 18 inferred cells of Table 2, the floor is {shares.min():.0f} to {shares.max():.0f} % of the LCE. "
        f"The tuned GCNs, as written and at a mean ESS of 30:\n\n{markdown(pd.DataFrame(rows), 1)}"
    )


BLOCKS = (choices, tuning_gain, table1, tables2_3, tables2_3_others, ferrini_count, locality)
