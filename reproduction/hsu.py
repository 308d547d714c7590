"""Hsu et al.: Tables 3 to 8, and the evidence on their claims about uncalibrated models."""

import pandas as pd

import gnncal_utils as gu

from .sources import ROOT, SEVEN, above_published, cells, in_order, markdown, runs, spread
from .units import PAIR, by_split, interval

TITLES = {3: "classwise ECE", 4: "KDE-ECE", 5: "NLL", 6: "Brier score", 7: "ECE", 8: "accuracy"}
BACKBONE_METRICS = ["accuracy", "nll", "ece"]
FACTORS = ["entropy", "distance", "relative_confidence", "homophily"]


def compared(*, inferred: bool = False) -> pd.DataFrame:
    return cells(inferred=inferred).query("paper == 'hsu' and dataset in @SEVEN")


def _reruns() -> pd.DataFrame:
    return compared(inferred=True).query("recipe == 'inferred'")


def _with_reruns(table: pd.DataFrame) -> pd.DataFrame:
    """The cells of `table`, and the inferred ones as those of a third backbone."""
    return pd.concat([table, _reruns().assign(backbone="gat, inferred")], ignore_index=True)


def hsu_count() -> str:
    groups = _with_reruns(compared()).groupby(PAIR)
    matches = groups["near"].apply(lambda near: f"{near.sum()} of {len(near)}").unstack()
    counts = groups["runs"].min().astype(str).unstack()
    columns = {}
    for backbone in ("gcn", "gat", "gat, inferred"):
        columns |= {backbone: matches[backbone], f"runs of {backbone}": counts[backbone]}
    written = compared()["near"]
    inferred = compared(inferred=True)["near"]
    return (
        f"As written, **{written.sum()} of {len(written)} cells** match. "
        f"With the inferred GAT where it was run, {inferred.sum()} do.\n\n{markdown(in_order(pd.DataFrame(columns)))}"
    )


def hsu_tables() -> str:
    parts = []
    for number, table in _with_reruns(cells().query("paper == 'hsu'")).groupby("table"):
        ours = table["mean"].map("{:.2f}".format)
        ours = ours.where(table["near"], "**" + ours + "**").where(table["runs"] > 0, "not run")
        texts = table.assign(ours=ours, published=table["mean_quoted"].map("{:.2f}".format))
        wide = texts.pivot(index=PAIR, columns="method", values=["ours", "published"])
        methods = table["method"].unique()
        both = above_published(wide["ours"][methods], wide["published"][methods])
        parts.append(f"### Table {number}: {TITLES[number]}\n\n{markdown(both)}")
    return "\n\n".join(parts)


def _backbone_rows(dataset: str, backbone: str, sources: dict[str, pd.DataFrame]) -> list[dict[str, object]]:
    """A row for each source of uncalibrated runs, and the published one."""
    key = {"dataset": dataset, "backbone": backbone}
    rows: list[dict[str, object]] = []
    for name, part in sources.items():
        if len(part):
            values = {metric: spread(100 * part[metric]) for metric in BACKBONE_METRICS}
            rows.append({**key, "source": name, "runs": len(part), **values})
    quoted = gu.experiments.published(paper="hsu", method="uncalibrated", **key).set_index("metric")
    values = {metric: "{mean:.2f} ± {sd:.2f}".format(**quoted.loc[metric]) for metric in BACKBONE_METRICS}
    return [*rows, {**key, "source": "published", "runs": 75, **values}]


def inferred_gat() -> str:
    rows = []
    reruns = runs("inferred-gat-*").query("method == 'uncalibrated'")
    for dataset in (name for name in SEVEN if name in set(reruns["dataset"])):
        written = runs(f"hsu-gat-{dataset}").query("method == 'uncalibrated'")
        sources = {"one output head, as written": written, "eight, inferred": reruns[reruns["dataset"] == dataset]}
        rows += _backbone_rows(dataset, "gat", sources)
    return markdown(pd.DataFrame(rows).drop(columns="backbone"))


def their_splits() -> str:
    rows = []
    for (dataset, backbone), group in pd.read_csv(ROOT / "results/their_splits.csv").groupby(PAIR):
        sources = {
            "our splits": runs(f"hsu-{backbone}-{dataset}").query("method == 'uncalibrated'"),
            "their splits": group.query("layers == 'ours'"),
            "their splits, PyG's layers": group.query("layers == 'pyg'"),
        }
        rows += _backbone_rows(dataset, backbone, sources)
    return markdown(pd.DataFrame(rows))


def under_confidence() -> str:
    rows = runs("hsu-*").query("method == 'uncalibrated'").set_index([*PAIR, "seed"])
    gaps = by_split(100 * (rows["confidence"] - rows["accuracy"]))
    table = gaps.groupby(PAIR).apply(interval, 1).unstack()[["gcn", "gat"]]
    return markdown(in_order(table))


def factor_tests() -> pd.DataFrame:
    """The factor tests' rows, with whether each is `found` after a correction for their number."""
    rows = runs("factors-*").query("on_graph == 1")
    return rows.assign(found=gu.adjust_p_values(rows["p_value"]) <= 0.05)


def factors() -> str:
    tables = []
    for factor in FACTORS:
        tests = factor_tests().query("factor == @factor")
        groups = tests.groupby(PAIR)
        columns = {"spread": 100 * groups["observed"].mean(), "floor": 100 * groups["floor"].mean()}
        if tests["p_value"].notna().any():
            columns["runs that show it"] = groups["found"].apply(lambda found: f"{found.sum()} of {len(found)}")
        title = factor.replace("_", " ").capitalize()
        tables.append(f"### {title}\n\n{markdown(in_order(pd.DataFrame(columns)), 1)}")
    return "\n\n".join(tables)


def _graphs_with_most(found: pd.Series) -> str:
    """The graphs on which more than half of the runs are `found`, which is indexed by graph."""
    shares = found.groupby("dataset").mean()
    return ", ".join(name for name in SEVEN if shares.get(name, 0) > 0.5) or "none"


def factor_counts() -> str:
    tests = factor_tests().query("dataset in @SEVEN").dropna(subset="p_value").set_index("dataset")
    rows = [
        {
            "factor": factor,
            "runs that show it": f"{group['found'].sum()} of {len(group)}",
            "graphs where most runs do": _graphs_with_most(group["found"]),
        }
        for factor, group in tests.groupby("factor")
    ]
    return markdown(pd.DataFrame(rows))


BLOCKS = (
    hsu_count,
    hsu_tables,
    inferred_gat,
    their_splits,
    under_confidence,
    factors,
    factor_counts,
)
