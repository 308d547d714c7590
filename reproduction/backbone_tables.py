"""The tables of docs/results/backbones.md, from the rows of `backbone_runs`."""

from functools import cache
from typing import Any

import pandas as pd

import gnncal_utils as gu

from .backbone_runs import DATASETS, MODELS, PATH
from .sources import markdown
from .units import PAIR, interval, margin

AUTOS = ["auto", "auto, no features"]


@cache
def _rows() -> pd.DataFrame:
    rows = pd.read_csv(PATH)
    return rows.assign(
        dataset=pd.Categorical(rows["dataset"], DATASETS), backbone=pd.Categorical(rows["backbone"], MODELS)
    )


def _by_method(metric: str) -> pd.DataFrame:
    """A row a split and a column a method, in percent."""
    return 100 * _rows().pivot(index=[*PAIR, "seed"], columns="method", values=metric)


def _each(values: pd.Series | pd.DataFrame) -> Any:
    return values.groupby(PAIR, observed=True)


def backbone_confidence() -> str:
    accuracy, confidence, ece = (_by_method(name)["uncalibrated"] for name in ("accuracy", "confidence", "ece"))
    model = _rows().query("method == 'uncalibrated'").set_index(PAIR)
    found = pd.Series(gu.adjust_p_values(model["local_p"]), model.index) <= 0.05
    columns = {
        "accuracy": _each(accuracy).mean(),
        "confidence − accuracy": _each(confidence - accuracy).apply(interval, 1),
        "ECE": _each(ece).mean(),
        "local bias": 100 * _each(model["local_mean_square"]).mean().clip(lower=0) ** 0.5,
        "splits where it is found": _each(found).apply(lambda splits: f"{splits.sum()} of {len(splits)}"),
    }
    return markdown(pd.DataFrame(columns), 1)


def backbone_calibrators() -> str:
    nll, ece = _by_method("nll"), _by_method("ece")
    columns = {"NLL: ts": _each(nll["ts"]).mean()}
    columns |= {f"{name} − ts": _each(nll[name] - nll["ts"]).apply(interval, 1) for name in ("gats", *AUTOS)}
    columns |= {f"ECE: {name}": _each(ece[name]).mean() for name in ("ts", "gats", *AUTOS)}
    return markdown(pd.DataFrame(columns), 1)


def backbone_wins() -> str:
    """How many intervals lie wholly on one side of 0, over the graphs and the backbones other than the GCN."""
    rows = []
    for method in AUTOS:
        for metric in ("nll", "ece"):
            values = _by_method(metric).drop("gcn", level="backbone")
            for rival in ("ts", "gats"):
                gaps = _each(values[method] - values[rival])
                better = int((gaps.mean() + gaps.apply(margin) < 0).sum())
                worse = int((gaps.mean() - gaps.apply(margin) > 0).sum())
                counts = {"better": better, "undecided": gaps.ngroups - better - worse, "worse": worse}
                rows.append({"method": method, "metric": metric.upper(), "against": rival} | counts)
    return markdown(pd.DataFrame(rows))


BLOCKS = (backbone_confidence, backbone_calibrators, backbone_wins)
