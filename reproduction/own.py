"""Our calibrators against their targets, and every calibrator side by side. All comparisons are on the same logits."""

import pandas as pd

from .hsu import PAIR, compared
from .sources import BACKBONES, BEYOND, SEVEN, in_order, markdown, runs, spread

OURS = ["support_ts", "support_stack"]
METRICS = ["nll", "brier", "accuracy", "ece", "ece_floor", "local_bias"]


def by_run(method: str) -> pd.DataFrame:
    """`ts` is the converged one, and `ts (Hsu's)` the paper's."""
    rows = runs("hsu-*")
    names = rows["method"].mask((rows["method"] == "ts") & (rows["recipe"] == "published"), "ts (Hsu's)")
    return rows[names == method].set_index([*PAIR, "seed"])[METRICS].sort_index()


def change(method: str, base: str, metric: str) -> pd.DataFrame:
    """Percent change of a metric, as a mean for each split (columns) of each graph and backbone."""
    ratio = (100 * (by_run(method)[metric] / by_run(base)[metric] - 1)).dropna().reset_index()
    return ratio.groupby([*PAIR, ratio["seed"] % 5])[metric].mean().unstack()


def targets() -> str:
    rows = []

    def add(target: str, result: str, met: bool) -> None:
        rows.append({"target": target, "result": result, "": "met" if met else "**missed**"})

    for backbone in BACKBONES:
        nll, brier, stack = (
            change(method, "gats", metric).mean(axis=1).xs(backbone, level=1)[SEVEN]
            for method, metric in (("support_ts", "nll"), ("support_ts", "brier"), ("support_stack", "nll"))
        )
        wins, name = int(((nll < 0) & (brier < 0)).sum()), backbone.upper()
        add(f"{name}: `support_ts` beats GATS in NLL and Brier on 6 of 7 graphs", f"{wins} of 7", wins >= 6)
        add(f"{name}: its NLL is 3 % lower on average", f"{nll.mean():+.1f} %", nll.mean() <= -3)
        add(f"{name}: the NLL of `support_stack` is 7 % lower on average", f"{stack.mean():+.1f} %", stack.mean() <= -7)
    for dataset in BEYOND:
        for method in OURS:
            nll, brier = (change(method, "ts", metric).loc[dataset, "gcn"].mean() for metric in ("nll", "brier"))
            add(
                f"{dataset}: `{method}` is at most 2 % worse than TS",
                f"NLL {nll:+.1f} %, Brier {brier:+.1f} %",
                max(nll, brier) <= 2,
            )
    return markdown(pd.DataFrame(rows))


def _against_gats(method: str) -> str:
    nll, brier, ours = change(method, "gats", "nll"), change(method, "gats", "brier"), by_run(method)
    columns = {
        "runs": ours.groupby(PAIR).size(),
        "NLL change (%)": nll.apply(spread, axis=1, digits=1, sign="+"),
        "Brier change (%)": brier.apply(spread, axis=1, digits=1, sign="+"),
        "splits won (NLL, Brier)": (nll < 0).sum(axis=1).astype(str) + ", " + (brier < 0).sum(axis=1).astype(str),
    }
    for metric, title in (("accuracy", "accuracy"), ("ece", "ECE"), ("local_bias", "local bias")):
        both = (
            100 * pd.concat([ours[metric], by_run("gats")[metric]], axis=1, keys=[0, 1]).dropna().groupby(PAIR).mean()
        )
        columns[f"{title} (GATS)"] = both.apply(lambda pair: "{:.2f} ({:.2f})".format(*pair), axis=1)
    return markdown(in_order(pd.DataFrame(columns)))


def support_ts() -> str:
    return _against_gats("support_ts")


def support_stack() -> str:
    return _against_gats("support_stack")


def all_calibrators() -> str:
    rows, titles = {}, {"nll": "NLL", "brier": "Brier", "ece": "ECE", "ece_floor": "floor", "local_bias": "local bias"}
    for method in [*runs("hsu-*")["method"].unique(), "ts (Hsu's)"]:
        ours, gats = (by_run(name).query(f"seed < 5 and dataset in {SEVEN}") for name in (method, "gats"))
        ratios = 100 * (ours[["nll", "brier"]] / gats[["nll", "brier"]] - 1).mean().rename(titles).add_suffix(
            " against GATS (%)"
        )
        rows[method] = pd.concat([ratios, 100 * ours[METRICS[2:]].mean().rename(titles)])
    return markdown(pd.DataFrame(rows).T.sort_values("NLL against GATS (%)").rename_axis("method"))


def headlines() -> str:
    table1 = runs("ferrini-global-cora").query("method in ('cagcn', 'gats', 'au_ls', 'scar', 'tuned')")
    errors, low, high = 100 * table1.groupby("method")["ece"].mean(), *(100 * table1[["ece_low", "ece_high"]].mean())
    tuned = runs("ferrini-local-*").query("method == 'tuned' and gamma.isna()")
    scaled = runs("hsu-*").query(f"method == 'ts' and recipe == 'default' and seed < 5 and dataset in {SEVEN}")
    lce, floor = 100 * tuned.query("dataset == 'cora'")[["lce", "floor"]].mean()
    found = [f"{(rows['local_p'] <= 0.05).sum()} of {len(rows)}" for rows in (tuned, scaled)]
    gains = [-change(method, "gats", "nll").loc[SEVEN].mean(axis=None) for method in OURS]
    near = compared()["near"]
    return (
        "- **Much of a published error is noise.** On Cora's 1,000 test nodes a perfectly calibrated model scores an\n"
        f"  ECE of {low:.1f} to {high:.1f} %. The five methods of Ferrini's Table 1, rerun, score "
        f"{errors.min():.1f} to {errors.max():.1f} % (10 seeds).\n"
        f"- **LCE overstates local error, but local error exists.** The tuned GCN's LCE on Cora is {lce:.1f} %,\n"
        f"  where a calibrated model scores {floor:.1f} %. A test that removes noise and global error finds local\n"
        f"  error in {found[0]} tuned runs, and in {found[1]} temperature-scaled runs on Hsu's larger test sets.\n"
        f"- **Hsu's tables mostly reproduce.** {near.sum()} of {len(near)} cells on seven graphs lie within two\n"
        "  published standard deviations (5 to 75 runs a cell).\n"
        "- **A dozen weights beat GATS in NLL.** Over those graphs, with GCN and GAT, our `support_ts` lowers it by "
        f"{gains[0]:.1f} %\n  and keeps every prediction. `support_stack`, which may change them, lowers it by "
        f"{gains[1]:.1f} % (5 or 15 runs a graph)."
    )


BLOCKS = (targets, support_ts, support_stack, all_calibrators, headlines)
