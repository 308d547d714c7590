"""The tables of docs/results/calibrators.md, mostly from the rows of `calibrator_runs`. Changes are paired by run."""

from functools import cache

import pandas as pd

from .sources import DESIGN, HELD_OUT, ROOT, SEVEN, in_order, markdown, runs

RUN = ["dataset", "backbone", "seed"]
PAIR = RUN[:2]
METHOD = ["method", "inputs"]
GIVEN = {"all": "with features", "no features": "without features", "neither": "without features or embedding"}
OURS = [(method, inputs) for method in ("auto", "consensus_free") for inputs in GIVEN]
TS = ("ts", "neither")
GATS = ("gats", "neither")
RERUNS = "after_mend"  # the study that ran `auto` again, with the limit on the expected ECE
METRICS = ["nll", "brier", "accuracy", "ece", "ece_floor", "local_bias"]
READ_FEATURES = ("support_ts", "support_stack", "consensus", "consensus_free", "auto", "gets")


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


def _by_pair(table: pd.DataFrame, methods: list[tuple[str, str]]) -> pd.DataFrame:
    """The means of `methods` for each graph and backbone, with their labels as titles."""
    means = table[methods].groupby(PAIR).mean().loc[[*SEVEN, *DESIGN, *HELD_OUT]]
    return in_order(means.set_axis([_label(*method) for method in methods], axis=1))


def each_graph() -> str:
    nll = _by_pair(change(GATS), [TS, *OURS[:3]]).map("{:+z.1f}".format)
    nll.insert(0, "runs", by_run("nll").groupby(PAIR).size())
    tables = {
        "NLL, as the percent change from GATS": nll,
        "The same for `consensus_free`": _by_pair(change(GATS), OURS[3:]).map("{:+z.1f}".format),
        "ECE": _by_pair(by_run("ece"), [TS, GATS, *OURS[:3]]),
        "Accuracy": _by_pair(by_run("accuracy"), [("uncalibrated", "neither"), *OURS[3:]]),
    }
    return "\n\n".join(f"### {title}\n\n{markdown(table, 1)}" for title, table in tables.items())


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


def rerun_gain(dataset: str) -> float:
    """By what percent `auto`, with features and with the limit on the expected ECE, lowers the NLL of GATS."""
    ratios = by_run("nll", RERUNS)["auto", "all"] / by_run("nll")[GATS]
    return by_graph(100 * (1 - ratios), [dataset]).item()


def reruns() -> str:
    again = by_run("nll", RERUNS)["auto"]
    differs = (again - by_run("nll")["auto"].loc[again.index]).abs().max(axis=1) > 0.01
    graphs = again.index.get_level_values("dataset")
    (dataset,) = set(graphs[differs])
    ece = by_graph(by_run("ece", RERUNS)["auto", "all"], [dataset]).item()
    return (
        f"Of {len(again)} runs on {graphs.nunique()} graphs that were also made with that limit, only the "
        f"{differs.sum()} on {dataset} differ.\n"
        f"With it, `auto` with features lowers the NLL there by {rerun_gain(dataset):.0f} % against GATS, "
        f"at an ECE of {ece:.1f} %."
    )


def rivals() -> str:
    others = [method for method in by_run("nll", "rivals") if method != ("retrained", "all")]
    return _summary([TS, GATS, ("retrained", "all"), *others, *OURS], "comparison", "rivals")


def few_labels() -> str:
    nll = study("few_labels").pivot(index=["world", "size", *RUN], columns=METHOD, values="nll")
    changes = 100 * (nll.div(nll["uncalibrated", "all"], axis=0) - 1)
    names = {("ts", "all"): "`ts`", OURS[0]: "`auto`", OURS[1]: "`auto` without features"}
    tables = []
    for world in ("real", "calibrated"):
        sizes = changes.loc[world].groupby("size")
        columns = {"runs": sizes.size()}
        for method, name in names.items():
            columns[f"{name}, mean"] = sizes.mean()[method].map("{:+.1f}".format)
            columns[f"{name}, worst"] = sizes.max()[method].map("{:+.1f}".format)
        tables.append(f"The {world} model:\n\n{markdown(pd.DataFrame(columns).rename_axis('validation nodes'))}")
    return "\n\n".join(tables)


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


def _first_runs(method: str) -> pd.DataFrame:
    """The reproduction's first run of each split. `ts` is the converged one, and `ts (Hsu's)` the paper's."""
    rows = runs("hsu-*").query(f"seed < 5 and dataset in {SEVEN}")
    names = rows["method"].mask((rows["method"] == "ts") & (rows["recipe"] == "published"), "ts (Hsu's)")
    return rows[names == method].set_index([*PAIR, "seed"])[METRICS].sort_index()


def all_calibrators() -> str:
    titles = {"nll": "NLL", "brier": "Brier", "ece": "ECE", "ece_floor": "floor", "local_bias": "local bias"}
    gats = _first_runs("gats")
    rows = {}
    for method in [*runs("hsu-*")["method"].unique(), "ts (Hsu's)"]:
        scores = _first_runs(method)
        if len(scores) < len(gats):  # a mean over fewer graphs would not compare with the others
            continue
        changes = (scores[METRICS[:2]] / gats[METRICS[:2]] - 1).mean().rename(titles).add_suffix(" against GATS (%)")
        label = f"{method} (reads features)" if method in READ_FEATURES else method
        rows[label] = 100 * pd.concat([changes, scores[METRICS[2:]].mean().rename(titles)])
    return markdown(pd.DataFrame(rows).T.sort_values("NLL against GATS (%)").rename_axis("method"))


BLOCKS = (
    against_gats,
    each_graph,
    worst_cases,
    reruns,
    rivals,
    few_labels,
    local_biases,
    label_shares,
    all_calibrators,
)
