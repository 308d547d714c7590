"""The tables of docs/results/decisions.md, from the rows of `decision_runs`."""

from functools import cache

import numpy as np
import pandas as pd

from .sources import ROOT, SEVEN, in_order, markdown

OURS = {"all": "`auto`", "no embedding": "`auto`, no embedding", "edges": "`auto`, edges only"}
GROUPS = {"Hsu's seven": SEVEN, "the other three": ["citeseer_full", "flickr", "twitch_engb"]}
SIDES = {
    ("ours", "auto"): "ours",
    ("ours", "model"): "ours, model's scores",
    ("mapie", "model"): "MAPIE",
    ("mapie with val", "model"): "MAPIE, also `val` labels",
    ("mapie in sequence", "model"): "MAPIE, fixed sequence",
    ("mapie", "auto"): "MAPIE, our estimate",
}


@cache
def _study(name: str) -> pd.DataFrame:
    return pd.read_csv(ROOT / "results/decisions" / f"{name}.csv")


def _rows(rule: str) -> pd.DataFrame:
    table = _study("comparison")
    return table[table["rule"] == rule]


def _runs() -> pd.Series:
    return _study("comparison").groupby("dataset")["seed"].nunique()


def _change(ratios: pd.Series) -> str:
    return f"{100 * (np.exp(np.log(ratios).mean()) - 1):+.1f} %"


def accepted_shares() -> str:
    rows = _rows("acceptance")
    shares = 100 * in_order(rows.pivot_table("accepted", "dataset", ["level", "given"]))
    at_five = shares[0.05]
    table = pd.DataFrame({"Runs": _runs(), "Accuracy": 100 * rows.groupby("dataset")["accuracy"].mean()}, shares.index)
    table = table.assign(**{"`ts`": at_five["ts"], OURS["edges"]: at_five["edges"], OURS["all"]: at_five["all"]})
    table = table.assign(**{f"`auto` at {100 * level:.0f} %": shares[level, "all"] for level in (0.01, 0.1)})

    middling = at_five[at_five["ts"].between(10, 75)]
    ratios = middling.div(middling["ts"], axis=0).mean()
    by_run = rows[rows["given"] == "all"]
    worst = 100 * by_run[["over_in_pool", "over_in_test", "over_beyond_noise"]].max()
    return (
        f"{markdown(table.rename_axis('Graph'), 1)}\n\n"
        f"Where `ts` accepts between 10 and 75 % ({', '.join(middling.index)}), `auto` accepts {ratios['all']:.2f} "
        f"times as many on average, and {ratios['edges']:.2f} times with edges only.\n\n"
        f"In the worst of `auto`'s {len(by_run)} cases (run and error level), the bound failed in "
        f"{worst['over_in_pool']:.1f} % of the divisions, judged on all divided nodes; 10 % is allowed. On the test "
        f"nodes alone, which add noise of their own, the error was over the bound in up to {worst['over_in_test']:.1f} "
        f"%, and significantly so (binomial test at 5 %) in up to {worst['over_beyond_noise']:.1f} %."
    )


def set_sizes() -> str:
    rows = _rows("sets")
    sizes = in_order(rows[rows["level"] == 0.95].pivot_table("size", "dataset", ["given", "score"]))
    table = sizes["ts"][["aps", "raps", "daps", "snaps", "lac"]].rename(columns="`{}`".format)
    table = table.assign(**{OURS[given]: sizes[given, "auto"] for given in ("edges", "all")})

    rivals = {"`snaps`, model's scores": ("model", "snaps"), "`snaps` after `ts`": ("ts", "snaps")}
    rivals["`lac` after `ts`"] = ("ts", "lac")
    changes = {
        (title, group): {
            name: _change((sizes[given, "auto"] / sizes[rival]).loc[graphs]) for name, rival in rivals.items()
        }
        for group, graphs in GROUPS.items()
        for given, title in OURS.items()
    }
    against = pd.DataFrame.from_dict(changes, orient="index").rename_axis(["Ours", "On"])
    gap = 100 * (rows["coverage"] - rows["level"])
    return (
        f"{markdown(table.rename_axis('Graph'))}\n\n"
        f"The change in size from each rival, as a geometric mean over the graphs:\n\n{markdown(against)}\n\n"
        f"Over all {len(rows)} cases (run, score, and 90 or 95 %), the mean coverage lies from {gap.min():+.2f} to "
        f"{gap.max():+.2f} points from the promised one. It is within its 95 % noise floor in "
        f"{100 * rows['within_floor'].mean():.1f} % of the divisions."
    )


def stopping_on_the_threshold() -> str:
    table = (
        100 * _study("stopping").pivot(index=["dataset", "stop", "size"], columns="nodes")[["coverage", "over_in_pool"]]
    )
    columns = {
        "Coverage, fresh": table["coverage", "fresh"],
        "Coverage, same": table["coverage", "same"],
        "Bound fails, fresh": table["over_in_pool", "fresh"],
        "Bound fails, same": table["over_in_pool", "same"],
    }
    return markdown(pd.DataFrame(columns).rename_axis(["Graph", "Stopped by", "Nodes"]), 1)


def flagging() -> str:
    """For a recall, the percent of rows flagged. For a precision, the percent of positives found."""
    rows = _study("thresholds")
    rows = rows.assign(value=100 * rows["flagged"].where(rows["aim"] == "recall", rows["recall"]))
    case = ["aim", "level", "dataset"]
    values = rows.pivot(index=case, columns=["side", "given"], values="value")
    table = pd.DataFrame({title: values[side] for side, title in SIDES.items()})
    ours = rows.query("side == 'ours' and given == 'auto'").set_index(case)
    table["our bound fails"] = 100 * ours["fails_in_pool"]
    worst = 100 * ours[["fails_in_draws", "fails_in_test"]].max()
    return (
        f"{markdown(table.rename(index='{:g}'.format, level='level'), 1)}\n\n"
        "The last column judges our bound on all divided nodes, where 10 % of failures are allowed. With `calib` nodes "
        f"drawn with replacement, as the guarantee assumes, it fails in at most {worst['fails_in_draws']:.1f} % of "
        f"1,000 draws. On the noisier test half alone, it falls short in up to {worst['fails_in_test']:.1f} %."
    )


BLOCKS = (accepted_shares, flagging, set_sizes, stopping_on_the_threshold)
