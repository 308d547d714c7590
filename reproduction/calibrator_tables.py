"""The tables of docs/calibrators.md, from the rows of `calibrator_runs`. Every change is paired by run."""

from functools import cache

import pandas as pd

from .sources import DESIGN, HELD_OUT, ROOT, SEVEN, in_order, markdown

RUN = ["dataset", "backbone", "seed"]
PAIR = RUN[:2]
METHOD = ["method", "inputs"]
GIVEN = {"all": "with features", "no features": "without features", "neither": "without features or embedding"}
OURS = [(method, inputs) for method in ("auto", "consensus_free") for inputs in GIVEN]
TS = ("ts", "neither")
GATS = ("gats", "neither")


@cache
def study(name: str) -> pd.DataFrame:
    return pd.read_csv(ROOT / "results/calibrators" / f"{name}.csv")


def by_run(metric: str, *studies: str) -> pd.DataFrame:
    """In percent: a row for each run that all `studies` have, and a column for each method and its inputs."""
    tables = [study(name).pivot(index=RUN, columns=METHOD, values=metric) for name in studies or ["comparison"]]
    return 100 * pd.concat(tables, axis=1, join="inner")


def change(base: tuple[str, str], *studies: str) -> pd.DataFrame:
    """The percent change in NLL from the method `base`."""
    nll = by_run("nll", *studies)
    return 100 * (nll.div(nll[base], axis=0) - 1)


def by_graph(table: pd.DataFrame, datasets: list[str]) -> pd.DataFrame:
    """Means over a backbone's runs and then over the backbones, so that each graph counts once."""
    return table.groupby(PAIR).mean().groupby("dataset").mean().loc[datasets]


def _label(method: str, inputs: str) -> str:
    if method in ("uncalibrated", "ts", "gats", "retrained"):
        return f"`{method}`"
    return f"`{method}`, {GIVEN[inputs]}"


def _summary(methods: list[tuple[str, str]], *studies: str) -> str:
    columns = {}
    counts = []
    for group, datasets in (("seven", SEVEN), ("held out", HELD_OUT)):
        nll = by_graph(change(GATS, *studies), datasets)
        columns[f"{group}: NLL (%)"] = (nll.mean() if group == "seven" else nll.median()).map("{:+.1f}".format)
        columns[f"{group}: ECE"] = by_graph(by_run("ece", *studies), datasets).mean()
        columns[f"{group}: accuracy"] = by_graph(by_run("accuracy", *studies), datasets).mean()
        counts.append(len(by_run("nll", *studies).loc[datasets]))
    table = pd.DataFrame(columns).loc[methods]
    table.index = pd.Index([_label(*method) for method in methods], name="method")
    return f"{markdown(table)}\n\n{counts[0]} runs on the seven graphs, and {counts[1]} on the held-out ones."


def against_gats() -> str:
    return _summary([("uncalibrated", "neither"), TS, GATS, *OURS])


def _joined(table: pd.DataFrame, columns: list, form: str) -> pd.Series:
    """For each graph and backbone, the means of some columns in one cell."""
    return table[columns].groupby(PAIR).mean().apply(lambda row: " / ".join(map(form.format, row)), axis=1)


def each_graph() -> str:
    columns = {
        "runs": by_run("nll").groupby(PAIR).size(),
        "NLL of `ts`": _joined(change(GATS), [TS], "{:+.1f}"),
        "NLL of `auto`": _joined(change(GATS), OURS[:3], "{:+.1f}"),
        "NLL of `consensus_free`": _joined(change(GATS), OURS[3:], "{:+.1f}"),
        "ECE of `ts` / `gats`": _joined(by_run("ece"), [TS, GATS], "{:.1f}"),
        "ECE of `auto`": _joined(by_run("ece"), OURS[:3], "{:.1f}"),
        "accuracy of the model": _joined(by_run("accuracy"), [TS], "{:.1f}"),
        "of `consensus_free`": _joined(by_run("accuracy"), OURS[3:], "{:.1f}"),
    }
    return markdown(in_order(pd.DataFrame(columns).loc[[*SEVEN, *DESIGN, *HELD_OUT]]))


def worst_cases() -> str:
    ece = by_run("ece")
    lines = []
    for what, table, unit in (("NLL", change(TS), "%"), ("ECE", ece.sub(ece[TS], axis=0), "points")):
        means = table["auto"].groupby(PAIR).mean().stack()
        dataset, backbone, inputs = means.idxmax()
        lines.append(
            f"- The worst mean {what} of `auto` against `ts` is {means.max():+.1f} {unit} ({dataset}, "
            f"{backbone.upper()}, {GIVEN[inputs]}). In a single run it is {table['auto'].max(axis=None):+.1f} {unit}."
        )
    return "\n".join(lines)


def after_mend() -> str:
    def both(metric: str) -> pd.DataFrame:
        again = by_run(metric, "after_mend")["auto"]
        first = by_run(metric).loc[again.index]
        return pd.concat({"ts": first[[TS]].droplevel(0, axis=1), "before": first["auto"], "after": again}, axis=1)

    nll = both("nll")
    moved = (nll["after"] - nll["before"]).abs().max(axis=1) > 0.01
    changes = 100 * (nll.div(nll["ts", "neither"], axis=0) - 1)
    columns = {"runs": nll.groupby(PAIR).size()}
    for title, table, form in (("NLL against `ts` (%)", changes, "{:+.1f}"), ("ECE", both("ece"), "{:.1f}")):
        for when in ("before", "after"):
            columns[f"{title}, {when}"] = _joined(table[when], list(GIVEN), form)
    table = pd.DataFrame(columns)[moved.groupby(PAIR).any()]
    graphs = nll.index.get_level_values("dataset").nunique()
    summary = f"Of {len(nll)} runs on {graphs} graphs that were made again, {moved.sum()} changed:"
    return f"{summary}\n\n{markdown(in_order(table))}"


def rivals() -> str:
    others = [method for method in by_run("nll", "rivals") if method != ("retrained", "all")]
    return _summary([TS, GATS, ("retrained", "all"), *others, *OURS], "comparison", "rivals")


def few_labels() -> str:
    nll = study("few_labels").pivot(index=["world", "size", *RUN], columns=METHOD, values="nll")
    changes = 100 * (nll.div(nll["uncalibrated", "all"], axis=0) - 1)
    names = {("ts", "all"): "`ts`", OURS[0]: "`auto`", OURS[1]: "`auto` without features"}
    columns = {"runs": changes.loc["real"].groupby("size").size()}
    for world, title in (("real", "real model"), ("calibrated", "calibrated model")):
        for method, name in names.items():
            sizes = changes.loc[world][method].groupby("size")
            columns[f"{title}: {name}"] = sizes.apply(lambda runs: f"{runs.mean():+.1f} ({runs.max():+.1f})")
    return markdown(pd.DataFrame(columns).rename_axis("validation nodes"))


def _root(mean_squares: pd.DataFrame) -> pd.DataFrame:
    """The local bias in points. Mean squares are unbiased and their roots are not, so average before this."""
    methods = [TS, *OURS[:2], *OURS[3:5]]
    roots = 100 * mean_squares[methods].clip(lower=0) ** 0.5
    return roots.set_axis([_label(*method) for method in methods], axis=1)


def local_bias_by_graph() -> pd.DataFrame:
    return _root(by_graph(by_run("local_mean_square", "local_biases") / 100, SEVEN))


def local_biases() -> str:
    table = local_bias_by_graph()
    table.loc["mean"] = table.mean()
    less = 100 * (1 - table.loc["mean"] / table.loc["mean", "`ts`"])
    text = table.map("{:.1f}".format)
    text.loc["less than `ts` (%)"] = less.map("{:.0f}".format)
    return f"{markdown(text)}\n\n{len(by_run('nll', 'local_biases'))} runs of a GCN."


def label_shares() -> str:
    rows = study("label_shares")
    squares = rows.pivot(index=["share", *RUN], columns=METHOD, values="local_mean_square")
    table = _root(squares.groupby(["share", "dataset"]).mean()).groupby("share").mean()
    table.insert(0, "runs", squares.groupby("share").size())
    return markdown(table.rename_axis("labelled nodes (%)"), 1)


BLOCKS = (against_gats, each_graph, worst_cases, after_mend, rivals, few_labels, local_biases, label_shares)
