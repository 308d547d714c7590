"""The committed results, and how a table is written."""

import os
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import pandas as pd

import gnncal_utils as gu
from gnncal_utils.experiments.sweep.summary import read_runs, summarise

ROOT = Path(__file__).parents[1]
MORE_DATA = Path(os.environ.get("GNNCAL_MORE_DATA", "."))  # docs/development.md lists its files
PLANETOID = ["cora", "citeseer", "pubmed"]
SEVEN = [*PLANETOID, "photo", "computers", "cs", "physics"]
OTHERS = ["tolokers", "chameleon_filtered", "minesweeper", "twitch_de", "citeseer_full", "flickr", "twitch_engb"]
BACKBONES = ["gcn", "gat"]


@cache
def runs(pattern: str) -> pd.DataFrame:
    return read_runs(ROOT / "results", pattern)


@cache
def summary() -> pd.DataFrame:
    return summarise(ROOT / "results")


@lru_cache(2)
def graph_named(name: str) -> Any:
    path = MORE_DATA / f"{name}.npz"
    return gu.load_graph(path if path.exists() else name)


def hsu_run(graph: Any, backbone: str = "gcn", seed: int = 0) -> gu.Predictions:
    """A model with Hsu's settings, on the split that has the seed's number."""
    config = gu.experiments.hsu_config(graph.name, backbone)
    return gu.experiments.stored_train(graph, gu.kfold_split(graph, seed), config, seed=seed, device="cpu")


def bias_in_points(mean_squares: Any) -> Any:
    """The local bias. Mean squares are unbiased and their roots are not, so average before this."""
    return 100 * mean_squares.clip(lower=0) ** 0.5


def is_near(table: pd.DataFrame) -> pd.Series:
    """Whether ours is within two published standard deviations or, where that is wider, the printed rounding."""
    return (table["mean"] - table["mean_quoted"]).abs() <= (2 * table["sd_quoted"]).clip(lower=0.005)


@cache
def cells(*, inferred: bool = False) -> pd.DataFrame:
    """Each published cell (`mean_quoted`, `sd_quoted`) with ours, and whether ours `is_near`.

    With `inferred`, a cell that was rerun with an inferred setting has that rerun as ours.
    """
    keys = ["paper", "dataset", "backbone", "method", "metric", "bins", "gamma"]
    quoted = gu.experiments.published().astype({"bins": "Int64"})
    recipes = ["inferred", "published"] if inferred else ["published"]
    ours = pd.concat(summary()[summary()["recipe"] == recipe] for recipe in recipes).drop_duplicates(keys)
    both = quoted.merge(ours, on=keys, suffixes=("_quoted", ""))
    return both.assign(near=is_near(both))


def in_order(table: pd.DataFrame) -> pd.DataFrame:
    """Rows by data set, backbone and source, as the docs list them."""
    names = [*SEVEN, "corafull", *OTHERS, *BACKBONES, "gat, inferred", "ours", "published"]
    order = {name: place for place, name in enumerate(names)}
    return table.sort_index(key=lambda level: level.map(order))


def above_published(ours: pd.DataFrame, published: pd.DataFrame) -> pd.DataFrame:
    """Each row of `ours`, with the row of `published` for the same data set and backbone under it."""
    both = pd.concat({"ours": ours, "published": published.loc[ours.index]}, names=["source"])
    return in_order(both.reorder_levels(["dataset", "backbone", "source"]))


def spread(values: pd.Series, digits: int = 2, sign: str = "") -> str:
    return f"{values.mean():{sign}.{digits}f} ± {values.std(ddof=0):.{digits}f}"


def _cell(value: Any, digits: int) -> str:
    """The first rounding keeps a mean of 1.45 from falling either way, by the order in which pandas adds."""
    if pd.isna(value):
        return ""
    return f"{round(value, 9):.{digits}f}" if isinstance(value, float) else str(value)


def markdown(table: pd.DataFrame, digits: int = 2) -> str:
    table = table.reset_index(drop=table.index.names == [None])
    rows = [list(map(str, table.columns)), ["---"] * table.shape[1]]
    for row in table.itertuples(index=False):
        rows.append([_cell(value, digits) for value in row])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
