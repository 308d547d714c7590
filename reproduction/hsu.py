"""Hsu et al.: Tables 3 to 8, and the evidence on their claims."""

import pandas as pd

import gnncal_utils as gu
from gnncal_utils.experiments.settings import HSU_CALIBRATORS

from .sources import ROOT, SEVEN, cells, in_order, markdown, runs, spread

TITLES = {3: "classwise ECE", 4: "KDE-ECE", 5: "NLL", 6: "Brier score", 7: "ECE", 8: "accuracy"}
PAIR = ["dataset", "backbone"]


def compared() -> pd.DataFrame:
    return cells().query(f"paper == 'hsu' and dataset in {SEVEN}")


def hsu_count() -> str:
    near = compared()["near"]
    groups = compared().groupby(PAIR)
    table = in_order(groups.agg(runs=("runs", "max"), cells=("near", "size"), within=("near", "sum"))).unstack()
    table = pd.DataFrame(
        {f"{b.upper()} {name}": table[name, b] for b in ("gcn", "gat") for name in ("runs", "within", "cells")}
    )
    count = f"**{near.sum()} of {len(near)} cells ({near.mean():.1%})**"
    return f"{count} lie within two published standard deviations.\n\n{markdown(in_order(table))}"


def hsu_tables() -> str:
    def text(cell: pd.Series) -> str:
        ours = "not run" if not cell["runs"] else f"{cell['mean']:.2f}" if cell["near"] else f"**{cell['mean']:.2f}**"
        return f"{ours} ({cell['mean_quoted']:.2f})"

    parts = []
    for number, table in cells().query("paper == 'hsu'").groupby("table"):
        wide = table.assign(text=table.apply(text, axis=1)).pivot(index=PAIR, columns="method", values="text")
        parts.append(f"### Table {number}: {TITLES[number]}\n\n{markdown(in_order(wide[table['method'].unique()]))}")
    return "\n\n".join(parts)


def hsu_misses() -> str:
    misses = compared().query("not near").assign(z=lambda c: (c["mean"] - c["mean_quoted"]) / c["sd_quoted"])
    groups = misses.groupby(PAIR)
    table = groups.agg(
        misses=("z", "size"),
        lower=("z", lambda z: (z < 0).sum()),
        furthest=("z", lambda z: f"{max(z, key=abs):+.1f} sd"),
    )
    names = {
        column: groups[column].apply(lambda names: ", ".join(sorted(set(names)))) for column in ("method", "metric")
    }
    return markdown(in_order(table.assign(**names)).rename(columns={"lower": "below the published value"}))


def their_splits() -> str:
    theirs, rows = pd.read_csv(ROOT / "results/their_splits.csv"), []
    for (dataset, backbone), group in theirs.groupby(PAIR):
        ours = runs(f"hsu-{backbone}-{dataset}").query("method == 'uncalibrated'")
        quoted = cells().query(
            "paper == 'hsu' and method == 'uncalibrated' and dataset == @dataset and backbone == @backbone"
        )
        key = {"dataset": dataset, "backbone": backbone}
        sources = {"our splits": ours, "their splits": group.query("layers == 'ours'")}
        sources["their splits, PyG's layers"] = group.query("layers == 'pyg'")
        for name, part in ((name, part) for name, part in sources.items() if len(part)):
            rows.append(
                key
                | {"source": name, "runs": len(part)}
                | {m: spread(100 * part[m]) for m in ("accuracy", "nll", "ece")}
            )
        published = {c.metric: f"{c.mean_quoted:.2f} ± {c.sd_quoted:.2f}" for c in quoted.itertuples()}
        rows.append(key | {"source": "quoted", "runs": 75} | {m: published[m] for m in ("accuracy", "nll", "ece")})
    return markdown(pd.DataFrame(rows))


def under_confidence() -> str:
    def evidence(rows: pd.DataFrame) -> pd.Series:
        gap = 100 * (rows["accuracy"] - rows["confidence"])
        errors = f"{100 * rows['ece'].mean():.2f} ({100 * rows['ece_floor'].mean():.2f})"
        return pd.Series(
            {
                "accuracy − confidence": spread(gap, sign="+"),
                "runs under": f"{(gap > 0).sum()} of {len(gap)}",
                "ECE (floor)": errors,
            }
        )

    return markdown(in_order(runs("hsu-*").query("method == 'uncalibrated'").groupby(PAIR).apply(evidence)))


def factors() -> str:
    def evidence(rows: pd.DataFrame) -> str:
        observed, floor = 100 * rows[["observed", "floor"]].mean()
        sizes = f"{observed:.1f} ({floor:.1f})"
        return sizes if rows["adjusted"].isna().all() else f"{sizes}, {(rows['adjusted'] <= 0.05).sum()}/{len(rows)}"

    tests = runs("factors-*")
    tests = tests.assign(adjusted=gu.adjust_p_values(tests["p_value"].where(tests["factor"] != "homophily")))
    table = tests.groupby([*PAIR, "factor"]).apply(evidence).unstack()
    return markdown(in_order(table[["entropy", "distance", "relative_confidence", "homophily"]]))


def nine_ranked() -> str:
    rows = runs("hsu-*").query(f"recipe == 'published' and method in {HSU_CALIBRATORS} and dataset in {SEVEN}")
    means, columns = rows.groupby([*PAIR, "method"])[["ece", "nll", "brier"]].mean(), {}
    for metric, title in (("ece", "ECE"), ("nll", "NLL"), ("brier", "Brier")):
        ranks = means[metric].groupby(PAIR).rank().groupby("method")
        columns |= {
            f"{title}: mean rank": ranks.mean(),
            f"{title}: wins": ranks.apply(lambda rank: int((rank == 1).sum())),
        }
    table = pd.DataFrame(columns).assign(**{"mean ECE": 100 * means["ece"].groupby("method").mean()})
    return markdown(table.sort_values("ECE: mean rank", kind="stable"))


BLOCKS = (hsu_count, hsu_tables, hsu_misses, their_splits, under_confidence, factors, nine_ranked)
