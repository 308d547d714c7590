"""Hsu's calibrators, judged apart from the backbone: by paired differences on the same logits, and by ranks."""

import pandas as pd

import gnncal_utils as gu
from gnncal_utils.experiments.protocols.settings import HSU_CALIBRATORS

from .sources import SEVEN, above_published, cells, is_near, markdown, runs
from .units import PAIR, by_graph, by_split, interval, margin, p_value

TITLES = {"classwise_ece": "classwise ECE", "kde_ece": "KDE-ECE", "nll": "NLL", "brier": "Brier score", "ece": "ECE"}
SCALING = ["vs", "ets", "cagcn", "gats"]
# Each metric's base and the methods that its published table has. Table 7 lacks TS, so its base is GATS.
COMPARED = dict.fromkeys(TITLES, ("ts", SCALING)) | {"ece": ("gats", ["irm", "spline", "dirichlet", "oi"])}


def ours(metric: str, *, inferred: bool = False) -> pd.DataFrame:
    """A row a run and a column a method, in percent. With `inferred`, a GAT that was rerun so replaces the other."""
    rows = runs("hsu-*").query("recipe == 'published' and dataset in @SEVEN")
    if inferred:
        reruns = runs("inferred-gat-*").query("dataset in @SEVEN")
        replaced = (rows["backbone"] == "gat") & rows["dataset"].isin(reruns["dataset"])
        rows = pd.concat([rows[~replaced], reruns])
    return 100 * rows.pivot(index=[*PAIR, "seed"], columns="method", values=metric)


def theirs(metric: str) -> pd.DataFrame:
    """The published means: a row for each graph and backbone, and a column a method."""
    return gu.experiments.published(paper="hsu", metric=metric).pivot(index=PAIR, columns="method", values="mean")


def _differences(metric: str, method: str, *, inferred: bool = False) -> tuple[pd.Series, pd.Series]:
    """`method` minus the metric's base: ours for each split, and the published one for each graph and backbone."""
    base, _ = COMPARED[metric]
    table = ours(metric, inferred=inferred)
    quoted = theirs(metric).loc[SEVEN]
    return by_split(table[method] - table[base]), quoted[method] - quoted[base]


def _tolerance(splits: pd.Series) -> pd.Series:
    """Our interval's margin, widened by √2 because a published difference has the noise of five splits too."""
    rounding = 0.01  # of two printed figures
    return 2**0.5 * splits.groupby(PAIR).apply(margin) + rounding


def _agrees(metric: str, method: str, *, inferred: bool = False) -> pd.Series:
    splits, quoted = _differences(metric, method, inferred=inferred)
    return (splits.groupby(PAIR).mean() - quoted).abs() <= _tolerance(splits)


def cells_by_ts() -> str:
    """What the count of cells would be if none of the other calibrators had been implemented."""
    table = cells().query("paper == 'hsu' and dataset in @SEVEN")
    means = pd.concat({metric: ours(metric)["ts"].groupby(PAIR).mean() for metric in table["metric"].unique()})
    replaced = pd.Series(means.loc[pd.MultiIndex.from_frame(table[["metric", *PAIR]])].to_numpy(), table.index)
    near = is_near(table.assign(mean=table["mean"].where(table["method"] == "uncalibrated", replaced)))
    return f"With `ts` in place of all nine calibrators, {near.sum()} of the {len(near)} cells still pass."


def paired_differences() -> str:
    rows = []
    for metric, (base, methods) in COMPARED.items():
        for method in methods:
            splits, quoted = _differences(metric, method)
            row = {"metric": TITLES[metric], "difference": f"{method} − {base}", "ours": interval(by_graph(splits))}
            row["published"] = f"{by_graph(quoted).mean():+.2f}"
            row["pairs that agree"] = int(_agrees(metric, method).sum())
            row["with the inferred GAT"] = int(_agrees(metric, method, inferred=True).sum())
            row["if ours were 0"] = int((quoted.abs() - _tolerance(splits) <= 0).sum())
            rows.append(row)
    table = pd.DataFrame(rows)
    written, inferred, nothing = table.iloc[:, -3:].sum()
    total = (
        f"In all, {written} of {2 * len(SEVEN) * len(table)} differences agree, and {inferred} with the inferred GAT. "
        f"A difference of 0 everywhere would agree with {nothing}."
    )
    return f"{markdown(table)}\n\n{total}"


def paired_tables() -> str:
    parts = []
    for metric, (base, methods) in COMPARED.items():
        found = {}
        published = {}
        for method in methods:
            splits, quoted = _differences(metric, method)
            text = splits.groupby(PAIR).apply(interval)
            found[method] = text.where(_agrees(metric, method), "**" + text + "**")
            published[method] = quoted.map("{:+.2f}".format)
        table = above_published(pd.DataFrame(found), pd.DataFrame(published))
        parts.append(f"### {TITLES[metric]} minus that of `{base}`\n\n{markdown(table)}")
    return "\n\n".join(parts)


def rank_agreement() -> str:
    rows = []
    for metric, (base, others) in COMPARED.items():
        quoted = theirs(metric).loc[SEVEN, [base, *others]]
        row = {"metric": TITLES[metric]}
        for title, inferred in (("as written", False), ("with the inferred GAT", True)):
            means = ours(metric, inferred=inferred)[quoted.columns].groupby(PAIR).mean().loc[quoted.index]
            correlations = means.corrwith(quoted, axis=1, method="spearman")
            winners = sum(
                quoted.loc[pair, best] == quoted.loc[pair].min() for pair, best in means.idxmin(axis=1).items()
            )
            row[f"rank correlation, {title}"] = interval(by_graph(correlations))
            row[f"same winner, {title}"] = f"{winners} of {len(quoted)}"
        rows.append(row)
    return markdown(pd.DataFrame(rows))


def gats_lead() -> str:
    table = pd.DataFrame(index=pd.Index(HSU_CALIBRATORS, name="method"))
    for metric in ("ece", "nll"):
        values = ours(metric)[table.index]
        table[f"{TITLES[metric]}: mean rank"] = values.groupby(PAIR).mean().rank(axis=1).mean()
        gaps = {name: by_graph(values[name] - values["gats"]) for name in table.index.drop("gats")}
        table[f"{TITLES[metric]} minus GATS's"] = pd.Series({name: interval(gap) for name, gap in gaps.items()})
        table[f"{TITLES[metric]}: p"] = pd.Series({name: f"{p_value(gap):.4f}" for name, gap in gaps.items()})
    lead = (theirs("kde_ece")["ts"] - theirs("kde_ece")["gats"]).sort_values()
    dataset, backbone = lead.index[-1]
    caveat = (
        f"GATS's largest published lead over `ts` is on `{dataset}` with a {backbone.upper()}: "
        f"{lead.iloc[-1]:.2f} points of KDE-ECE, against at most {lead.loc[SEVEN].max():.2f} on the seven graphs here."
    )
    return f"{markdown(table.sort_values('ECE: mean rank', kind='stable'))}\n\n{caveat}"


BLOCKS = (cells_by_ts, paired_differences, paired_tables, rank_agreement, gats_lead)
