"""The tables of docs/results/backbones.md, from the rows of `backbone_runs`."""

from functools import cache

import pandas as pd

from .backbone_runs import PATH, RUNS
from .sources import bias_in_points, markdown

QUOTED = dict(zip(RUNS, (85.10, 73.14, 81.12, 46.29, 96.10, 97.86), strict=True))  # Luo et al.'s accuracy or AUC
METHODS = ["uncalibrated", "gats", "gats, hsu", "auto, neither", "auto, no features", "auto"]
ENSEMBLES = ["ensemble, ts", "ensemble, auto"]


@cache
def _rows() -> pd.DataFrame:
    return pd.read_csv(PATH)


def _of(method: str) -> "pd.api.typing.DataFrameGroupBy":
    return _rows().query("method == @method").groupby("dataset", sort=False)


def means(metric: str) -> pd.DataFrame:
    """In percent: a row for each graph, and a column for each method."""
    return 100 * _rows().pivot_table(metric, "dataset", "method", sort=False)


def change(metric: str = "nll") -> pd.DataFrame:
    """The change from `ts` in the NLL or in one of its parts, in percent of the NLL after `ts`."""
    return 100 * means(metric).sub(means(metric)["ts"], axis=0).div(means("nll")["ts"], axis=0)


def gain_over_gats(method: str) -> pd.Series:
    """On each graph, by what percent the NLL is below that of the better recipe of GATS."""
    nll = means("nll")
    return 100 * (1 - nll[method] / nll[["gats", "gats, hsu"]].min(axis=1))


def refinement_share() -> float:
    """The percent of `auto`'s gain over `ts` that is refinement."""
    return 100 * change("refinement")["auto"].mean() / change()["auto"].mean()


def run_count() -> int:
    return int(_of("auto").size().sum())


def _counted(runs: pd.Series) -> str:
    return f"{runs.sum():.0f} of {len(runs)}"


def backbone_confidence() -> str:
    model = _of("uncalibrated")
    columns = {
        "accuracy, or AUC": 100 * model["score"].mean(),
        "quoted": pd.Series(QUOTED),
        "confidence − accuracy": (means("confidence") - means("accuracy"))["uncalibrated"].map("{:+.1f}".format),
        "ECE": means("ece")["uncalibrated"],
        "runs that an audit faults": model["miscalibrated"].agg(_counted),
    }
    return markdown(pd.DataFrame(columns).rename_axis("dataset"), 1)


def backbone_locality() -> str:
    sizes = bias_in_points(means("local_mean_square") / 100)
    columns = {}
    for method in ("uncalibrated", "ts", "auto"):
        columns[f"`{method}`: local bias"] = sizes[method]
        columns[f"`{method}`: runs called local"] = _of(method)["local"].agg(_counted)
    return markdown(pd.DataFrame(columns).loc[list(RUNS)], 1)


def backbone_calibrators() -> str:
    table = change()[[*METHODS, *ENSEMBLES]].T
    table["mean"] = table.mean(axis=1)
    table["of that, calibration"] = change("calibration").mean()
    table["of that, refinement"] = change("refinement").mean()
    table = table.map("{:+z.1f}".format).assign(**{"mean ECE": means("ece").mean()})
    auto = _rows().query("method == 'auto'")
    return (
        f"{markdown(table, 1)}\n\nThe mean ECE after `ts` is {means('ece')['ts'].mean():.1f}. By the 95 % interval of "
        f"`gu.compare`, `auto` is clearly better than `ts` in {_counted(auto['high'] < 0)} runs, and clearly worse in "
        f"{(auto['low'] > 0).sum()}."
    )


BLOCKS = (backbone_confidence, backbone_locality, backbone_calibrators)
