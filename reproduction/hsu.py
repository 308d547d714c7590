"""Hsu et al.: Tables 3 to 8, and the evidence on their claims about uncalibrated models."""

import pandas as pd

import gnncal_utils as gu

from .sources import ROOT, SEVEN, cells, in_order, markdown, runs, spread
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
    def text(group: pd.DataFrame) -> str:
        return f"{group['near'].sum()} of {len(group)} ({group['runs'].min()} runs)"

    table = _with_reruns(compared()).groupby(PAIR).apply(text).unstack()[["gcn", "gat", "gat, inferred"]]
    written = compared()["near"]
    inferred = compared(inferred=True)["near"]
    return (
        f"As written, **{written.sum()} of {len(written)} cells** lie within two published standard deviations. "
        f"With the inferred GAT where it was run, {inferred.sum()} do.\n\n{markdown(in_order(table))}"
    )


def hsu_tables() -> str:
    def text(cell: pd.Series) -> str:
        ours = f"{cell['mean']:.2f}"
        if not cell["runs"]:
            ours = "not run"
        elif not cell["near"]:
            ours = f"**{ours}**"
        return f"{ours} ({cell['mean_quoted']:.2f})"

    parts = []
    for number, table in _with_reruns(cells().query("paper == 'hsu'")).groupby("table"):
        wide = table.assign(text=table.apply(text, axis=1)).pivot(index=PAIR, columns="method", values="text")
        wide = wide[table["method"].unique()]
        wide.insert(0, "runs", table.groupby(PAIR)["runs"].min())
        parts.append(f"### Table {number}: {TITLES[number]}\n\n{markdown(in_order(wide))}")
    return "\n\n".join(parts)


def hsu_misses() -> str:
    misses = _with_reruns(compared()).query("not near")
    groups = misses.assign(z=(misses["mean"] - misses["mean_quoted"]) / misses["sd_quoted"]).groupby(PAIR)
    table = groups.agg(
        misses=("z", "size"),
        lower=("z", lambda z: (z < 0).sum()),
        furthest=("z", lambda z: f"{max(z, key=abs):+.1f} sd"),
    )
    for column in ("method", "metric"):
        table[column] = groups[column].apply(lambda names: ", ".join(sorted(set(names))))
    return markdown(in_order(table).rename(columns={"lower": "below the published value"}))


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
    gaps = by_split(100 * (rows["accuracy"] - rows["confidence"]))
    table = gaps.groupby(PAIR).apply(interval, 1).unstack()[["gcn", "gat"]]
    return markdown(in_order(table))


def factor_tests() -> pd.DataFrame:
    """The factor tests' rows, with whether each is `found` after a correction for their number."""
    rows = runs("factors-*").query("on_graph == 1")
    return rows.assign(found=gu.adjust_p_values(rows["p_value"]) <= 0.05)


def factors() -> str:
    def evidence(rows: pd.DataFrame) -> str:
        sizes = "{observed:.1f} ({floor:.1f})".format(**100 * rows[["observed", "floor"]].mean())
        if rows["p_value"].isna().all():
            return sizes
        return f"{sizes}, {rows['found'].sum()}/{len(rows)}"

    return markdown(in_order(factor_tests().groupby([*PAIR, "factor"]).apply(evidence).unstack()[FACTORS]))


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


def local_tests(on_graph: int = 1) -> pd.DataFrame:
    """The local tests after temperature scaling, with whether each is `found` after a correction for their number."""
    rows = runs("local-*").query("on_graph == @on_graph and dataset in @SEVEN")
    return rows.assign(found=gu.adjust_p_values(rows["local_p"]) <= 0.05)


def local_after_ts() -> str:
    columns = {}
    for on_graph, suffix in ((1, ""), (0, ", if nodes were independent")):
        graphs = local_tests(on_graph).groupby("dataset")
        columns[f"local bias{suffix}"] = 100 * graphs["local_mean_square"].mean().clip(lower=0) ** 0.5
        columns[f"runs with a local error{suffix}"] = graphs["found"].apply(lambda run: f"{run.sum()} of {len(run)}")
    return markdown(in_order(pd.DataFrame(columns)), 1)


BLOCKS = (
    hsu_count,
    hsu_tables,
    hsu_misses,
    inferred_gat,
    their_splits,
    under_confidence,
    factors,
    factor_counts,
    local_after_ts,
)
