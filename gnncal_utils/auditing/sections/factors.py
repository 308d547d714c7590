"""Confidence minus accuracy along the graph factors of Hsu et al."""

from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from ...metrics.factors import factor_curve
from ..blocks import Aside, Block, Heading, Picture, Row
from ..results import Results
from ..section import Need, Section
from ..subject import Subject

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEAST_AT_LEVEL = 10  # nodes; a level with fewer is too noisy to draw
LABELS = {
    "distance": "hops to a training node",
    "relative_confidence": "confidence minus neighbours'",
    "homophily": "homophily",
}
CAPTIONS = {
    "distance": "5 stands for five or more.",
    "relative_confidence": "To the right, a node is surer than its neighbours.",
    "homophily": "To the right, more neighbours share the true label. Even a calibrated model (dashed) falls.",
}


def _measure(subject: Subject, results: Results) -> None:
    factors = list(LABELS)
    if not subject.pred.mask("train").any():
        results.left_out["distance to training nodes"] = "Mark the training nodes in the split."
        factors.remove("distance")
    for factor in factors:
        draws = 5 if factor == "homophily" else 39  # homophily has no band, and so needs only a mean
        options = {"bins": subject.bins, "draws": draws, "seed": subject.seed}
        results.factors[factor] = factor_curve(subject.pred, factor, redraws=subject.checks.redraws, **options)


def _draw(factor: str, curve: pd.DataFrame, figure: "Figure") -> None:
    from ... import plots

    names = {"gap": "observed", "gap_redrawn": "floor", "gap_low": "low", "gap_high": "high"}
    shown = curve[curve["count"] >= min(LEAST_AT_LEVEL, curve["count"].max())].rename(columns=names)
    plots.floor_curve(shown, figure.subplots()).set(xlabel=LABELS[factor], ylabel="over-confidence (points)")


def _page(results: Results) -> list[Block]:
    if not results.factors:
        return []
    pictures = [
        Picture(partial(_draw, factor, curve), f"Over-confidence by {LABELS[factor]}", CAPTIONS[factor], (2.8, 2.4))
        for factor, curve in results.factors.items()
    ]
    how = "Over-confidence is confidence minus accuracy. A calibrated model stays in the grey band 95 % of the time."
    return [Heading("Along the graph"), Aside(f"{how} These curves are no part of the verdict."), Row(pictures)]


SECTION = Section(
    name="graph factors",
    needs=[
        Need(lambda subject: subject.pred.about == "nodes"),
        Need(lambda subject: subject.pred.edge_index is not None, "Give the edges (edge_index=, or --edges FILE)."),
    ],
    measure=_measure,
    page=_page,
)
