"""The evidence on Hsu's Appendices D to H, from the tables of `further_runs appendix`."""

import pandas as pd

from .judging import ours
from .sources import in_order, markdown, runs
from .units import PAIR, by_split, interval


def _values(method: str, column: str, share: float = 1) -> pd.Series:
    rows = runs("appendix-*")
    rows = rows[(rows["method"] == method) & (rows["share"] == share)]
    return rows.set_index([*PAIR, "seed"])[column]


def _counts() -> pd.Series:
    return _values("gats", "ece").groupby(PAIR).size()


def appendix_d() -> str:
    columns = {"runs": _counts()}
    for name in ("ets", "cagcn", "gats"):
        for title, share in (("quarter", 0.25), ("all", 1)):
            columns[f"{name}, {title}"] = 100 * _values(name, "ece", share).groupby(PAIR).mean()
    return markdown(in_order(pd.DataFrame(columns)))


def appendix_e() -> str:
    columns = {"validation nodes": _values("gats", "val_nodes").groupby(PAIR).mean().map("{:.0f}".format)}
    for name in ("cagcn", "gats"):
        columns[f"{name}: gap where sure"] = (100 * _values(name, "sure_gap")).groupby(PAIR).apply(interval, 1)
    errors = ours("ece")
    columns["ECE: cagcn − gats"] = by_split(errors["cagcn"] - errors["gats"]).groupby(PAIR).apply(interval, 1)
    return markdown(in_order(pd.DataFrame(columns).xs("gcn", level="backbone").fillna("not run")))


def _by_graph(columns: dict[str, pd.Series]) -> str:
    """Means over each graph's runs, of both backbones."""
    table = pd.DataFrame({title: values.groupby("dataset").mean() for title, values in columns.items()})
    table.insert(0, "runs", _counts().groupby("dataset").sum())
    return markdown(in_order(table))


def appendix_f() -> str:
    return _by_graph(
        {
            "rank correlation of a weight's size with its logit's rank": _values("gats", "rank_correlation"),
            "share of runs where the top logit's is largest": _values("gats", "top_is_largest"),
        }
    )


def appendix_g() -> str:
    titles = {
        "distance_confidence": "distance, relative confidence",
        "distance_homophily": "distance, homophily",
        "confidence_homophily": "relative confidence, homophily",
        "confidence_negative_homophily": "the same, where homophily is negative",
    }
    return _by_graph({title: _values("uncalibrated", column) for column, title in titles.items()})


def appendix_h() -> str:
    titles = {
        "within_two_hops": "within two hops of a training node",
        "close_to_neighbours": "relative confidence within ±0.1",
        "positive_homophily": "positive homophily",
    }
    return _by_graph({title: _values("uncalibrated", column) for column, title in titles.items()})


BLOCKS = (appendix_d, appendix_e, appendix_f, appendix_g, appendix_h)
