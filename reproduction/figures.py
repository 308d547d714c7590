"""The figures of the README and the docs."""

import matplotlib as mpl
from matplotlib.figure import Figure

import gnncal_utils as gu

from .calibrator_tables import GATS, by_graph, change
from .ferrini import FIVE
from .hsu import compared
from .sources import OTHERS, ROOT, SEVEN, cells, runs


def headline() -> Figure:
    figure = Figure((12, 3.7))
    first, second, third = figure.subplots(1, 3)
    methods = runs("ferrini-global-cora").groupby("method")
    table = methods.mean(numeric_only=True).rename(columns={"ece": "observed", "ece_low": "low", "ece_high": "high"})
    quoted = cells().query("table == 1 and dataset == 'cora'").set_index("method")["mean_quoted"] / 100
    table = table.assign(sd=methods["ece"].std(ddof=0), published=quoted).loc[["uncalibrated", "ts", *FIVE]]
    gu.plots.against_floor(table, first, label="ECE (%) on Cora, mean ± sd of 10 seeds")
    first.set_title("Ferrini's Table 1 against its noise floor", pad=22)

    curve = runs("inferred-local-cora").query("bins == 15").groupby("gamma").mean(numeric_only=True)
    gu.plots.floor_curve(curve.rename(columns={"lce": "observed"}), second)
    second.plot(
        *cells().query("metric == 'lce' and bins == 15")[["gamma", "mean_quoted"]].to_numpy().T,
        "D",
        color="C1",
        ms=4.5,
        label="quoted",
    )
    second.set(xscale="log", xlabel="bandwidth γ (Cora, with the inferred kernel)", ylabel="LCE (%)", ylim=0)
    second.set_xticks(curve.index, [f"{gamma:g}" for gamma in curve.index])
    second.set_title("Their local error against its noise floor", pad=22)

    graphs = [*SEVEN, *OTHERS]
    changes = by_graph(change(GATS)["auto"], graphs)
    labels = {"all": "with features", "no features": "without", "neither": "nor embedding"}
    for (inputs, label), colour, marker in zip(labels.items(), ("C2", "C3", "C0"), "osx", strict=True):
        third.plot(changes[inputs], range(len(graphs)), marker, color=colour, ms=4.5, label=label)
    third.axvline(0, color="grey", linewidth=0.8)
    third.axhline(len(SEVEN) - 0.5, color="grey", linewidth=0.8, linestyle=":")
    third.set_yticks(range(len(graphs)), graphs)
    third.set(xlabel="change in test NLL (%); above the line: Hsu's graphs", ylim=(len(graphs) - 0.5, -0.5))
    third.set_title("Our default calibrator against GATS", pad=22)
    for ax in (second, third):
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0, columnspacing=1, handletextpad=0.4)
    return figure


def hsu_cells() -> Figure:
    figure = Figure((8, 3.6))
    ax = figure.subplots()
    parts = {
        "GCN": compared().query("backbone == 'gcn'"),
        "GAT": compared().query("backbone == 'gat'"),
        "GAT, inferred": compared(inferred=True).query("recipe == 'inferred'"),
    }
    ax.axhspan(-2, 2, color="0.87", linewidth=0)
    for (label, part), shift, marker in zip(parts.items(), (-0.28, 0, 0.28), "o^s", strict=True):
        x = part["dataset"].map(SEVEN.index) + shift + (part["table"] - 5.5) * 0.04
        ax.scatter(x, (part["mean"] - part["mean_quoted"]) / part["sd_quoted"], 9, marker=marker, label=label)
    ax.set_xticks(range(len(SEVEN)), SEVEN)
    ax.set(
        ylabel="ours − published, in published sd",
        title="Every cell of Hsu's Tables 3 to 8 (left to right in each group)",
    )
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def draw() -> None:
    with mpl.rc_context(gu.plots.STYLE):
        for make in (headline, hsu_cells):
            make().savefig(ROOT / "figures" / f"{make.__name__}.png", metadata={"Software": None})
