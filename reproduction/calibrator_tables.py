"""The tables of docs/results/calibrators.md, mostly from the rows of `calibrator_runs`. Changes are paired by run."""

from functools import cache

import pandas as pd

import gnncal_utils as gu

from .sources import OTHERS, ROOT, SEVEN, bias_in_points, in_order, markdown, runs

RUN = ["dataset", "backbone", "seed"]
PAIR = RUN[:2]
METHOD = ["method", "inputs"]
GIVEN = {"all": "with features", "no features": "without features", "neither": "without features or embedding"}
GROUPS = {"Hsu's seven": SEVEN, "seven others": OTHERS}
OURS = [("auto", inputs) for inputs in GIVEN]
FREE = ("consensus_free", "all")
TS = ("ts", "neither")
GATS = ("gats", "neither")
RETRAINED = ("retrained", "all")
LOCAL = {
    TS: "`ts`",
    ("multicalibration", "no features"): "multicalibration",
    ("local_net", "no features"): "LoCal Net",
    OURS[0]: "`auto`",
    OURS[1]: "`auto` without features",
    FREE: "`consensus_free`",
    ("free_multicalibration", "all"): "that, then multicalibration",
}
METRICS = ["nll", "brier", "accuracy", "ece", "ece_floor"]


@cache
def study(name: str) -> pd.DataFrame:
    return pd.read_csv(ROOT / "results/calibrators" / f"{name}.csv")


def by_run(metric: str) -> pd.DataFrame:
    """In percent: a row for each run of the comparison, and a column for each method and its inputs."""
    return 100 * study("comparison").pivot(index=RUN, columns=METHOD, values=metric)


def change(base: tuple[str, str]) -> pd.DataFrame:
    """The percent change in NLL from the method `base`."""
    nll = by_run("nll")
    return 100 * (nll.div(nll[base], axis=0) - 1)


def by_graph(table: pd.DataFrame, datasets: list[str]) -> pd.DataFrame:
    """Means over a backbone's runs and then over the backbones, so that each graph counts once."""
    return table.groupby(PAIR).mean().groupby("dataset").mean().loc[datasets]


def _label(method: str, inputs: str) -> str:
    return f"`{method}`" if method in ("uncalibrated", "ts", "gats") else f"`{method}`, {GIVEN[inputs]}"


def against_gats() -> str:
    ours = [*OURS, FREE, ("consensus_free", "neither")]
    rivals = [("logistic_stack", "all"), ("correct_smooth", "all"), ("correct_smooth", "neither")]
    methods = [("uncalibrated", "neither"), TS, GATS, *ours, *rivals]
    columns = {}
    for group, datasets in GROUPS.items():
        changes = by_graph(change(GATS), datasets)
        columns[f"{group}: NLL (%)"] = (changes.mean() if datasets == SEVEN else changes.median()).map("{:+.1f}".format)
        columns[f"{group}: ECE"] = by_graph(by_run("ece"), datasets).mean()
        columns[f"{group}: accuracy"] = by_graph(by_run("accuracy"), datasets).mean()
    table = pd.DataFrame(columns).loc[methods]
    table.index = pd.Index([_label(*method) for method in methods], name="method")
    retrained = by_graph(change(GATS)[RETRAINED], SEVEN).mean()
    return (
        f"{markdown(table)}\n\n{len(change(GATS).loc[SEVEN])} runs on Hsu's graphs, and "
        f"{len(change(GATS).loc[OTHERS])} on the others. In one run on each of Hsu's graphs, `retrained` changes "
        f"the NLL by {retrained:+.1f} %."
    )


def refinement_share() -> float:
    """The percent of `auto`'s gain over `ts` that is refinement, on Hsu's graphs."""
    gains = {part: by_run(part)[TS] - by_run(part)[OURS[0]] for part in ("nll", "refinement")}
    means = by_graph(pd.DataFrame(gains).div(by_run("nll")[TS], axis=0), SEVEN).mean()
    return 100 * means["refinement"] / means["nll"]


def kind_of_gain() -> str:
    return f"On Hsu's graphs, {refinement_share():.0f} % of the gain of `auto` over `ts` is refinement."


def _by_pair(table: pd.DataFrame, methods: list[tuple[str, str]]) -> pd.DataFrame:
    """The means of `methods` for each graph and backbone, with their labels as titles."""
    means = table[methods].groupby(PAIR).mean()
    return in_order(means.set_axis([_label(*method) for method in methods], axis=1))


def each_graph() -> str:
    nll = _by_pair(change(GATS), [*OURS, FREE]).map("{:+z.1f}".format)
    nll.insert(0, "runs", by_run("nll").groupby(PAIR).size())
    ece = _by_pair(by_run("ece"), [GATS, OURS[0]]).set_axis(["ECE of `gats`", "ECE of `auto`"], axis=1)
    return markdown(nll.join(ece), 1)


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


def local_bias_by_graph() -> pd.DataFrame:
    squares = by_run("local_mean_square").xs("gcn", level="backbone")[list(LOCAL)] / 100
    return bias_in_points(squares.groupby("dataset").mean()).loc[[*SEVEN, *OTHERS]]


def local_reduction(datasets: list[str]) -> pd.Series:
    """By what percent each method lowers the mean local bias of `ts`."""
    means = local_bias_by_graph().loc[datasets].mean()
    return 100 * (1 - means / means[TS])


def local_biases() -> str:
    table = local_bias_by_graph().map("{:.1f}".format)
    for group, datasets in GROUPS.items():
        table.loc[f"**% less than `ts`, {group}**"] = local_reduction(datasets).map("{:z.0f}".format)
    return markdown(table.set_axis(list(LOCAL.values()), axis=1))


def label_shares() -> str:
    squares = study("label_shares").pivot(index=["share", "dataset"], columns=METHOD, values="local_mean_square")
    methods = [method for method in LOCAL if method in squares]
    table = (
        bias_in_points(squares[methods]).groupby("share").mean().set_axis([LOCAL[method] for method in methods], axis=1)
    )
    return markdown(table.rename_axis("nodes that calibrate (%)"), 1)


def local_tests(suffix: str = "") -> pd.DataFrame:
    """The local tests after `ts` on Hsu's graphs, with whether each is `found` after a correction for their number."""
    rows = study("comparison").query("method == 'ts' and dataset in @SEVEN")
    return rows.assign(found=gu.adjust_p_values(rows[f"local_p{suffix}"]) <= 0.05)


def local_after_ts() -> str:
    columns = {}
    for suffix, words in (("", ""), ("_independent", ", if nodes were independent")):
        tests = local_tests(suffix)
        gcns = tests.query("backbone == 'gcn'").groupby("dataset")
        columns[f"local bias of the GCN{words}"] = bias_in_points(gcns[f"local_mean_square{suffix}"].mean())
        found = tests.groupby("dataset")["found"]
        columns[f"runs with a local error{words}"] = found.apply(lambda run: f"{run.sum()} of {len(run)}")
    return markdown(in_order(pd.DataFrame(columns)), 1)


def _first_runs(method: str) -> pd.DataFrame:
    """The reproduction's first run of each split. `ts` is the converged one, and `ts (Hsu's)` the paper's."""
    rows = runs("hsu-*").query(f"seed < 5 and dataset in {SEVEN}")
    names = rows["method"].mask((rows["method"] == "ts") & (rows["recipe"] == "published"), "ts (Hsu's)")
    return rows[names == method].set_index([*PAIR, "seed"])[METRICS].sort_index()


def published_calibrators() -> str:
    titles = {"nll": "NLL", "brier": "Brier", "ece": "ECE", "ece_floor": "floor"}
    gats = _first_runs("gats")
    rows = {}
    for method in [*runs("hsu-*")["method"].unique(), "ts (Hsu's)"]:
        scores = _first_runs(method)
        if len(scores) < len(gats):  # a mean over fewer graphs would not compare with the others
            continue
        changes = (scores[METRICS[:2]] / gats[METRICS[:2]] - 1).mean().rename(titles).add_suffix(" against GATS (%)")
        rows[method] = 100 * pd.concat([changes, scores[METRICS[2:]].mean().rename(titles)])
    return markdown(pd.DataFrame(rows).T.sort_values("NLL against GATS (%)").rename_axis("method"))


BLOCKS = (
    against_gats,
    kind_of_gain,
    each_graph,
    worst_cases,
    few_labels,
    local_biases,
    label_shares,
    local_after_ts,
    published_calibrators,
)
