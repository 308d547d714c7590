"""Where the error lies: among nodes that are similar in the embedding, and along the graph factors of Hsu et al.

A local error is one that similar nodes share, and that their confidence does not explain.
"""

from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

from ... import plots
from ...core.notes import Note
from ...core.predictions import indices
from ...metrics.factors import factor_curve
from ...metrics.verdict import LEAST_FOR_LOCAL
from ..page import Aside, Block, Cell, Heading, PageTable, Paragraph, Picture, SideBySide
from ..section import Need, Results, Section
from ..subject import Subject
from ..wording import percent, points, span
from .regions import shown_regions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COMPACT = 0.75  # a region is numbered on the map if its spread is under this share of all nodes'
LEAST_AT_LEVEL = 10  # nodes; a level with fewer is too noisy to draw
FACTOR_AXES = {
    "distance": "hops to a training node",
    "relative_confidence": "confidence minus neighbours'",
    "homophily": "homophily",
}
FACTOR_CAPTIONS = {
    "distance": "5 stands for five or more.",
    "relative_confidence": "To the right, a node is surer than its neighbours.",
    "homophily": "To the right, more neighbours share the true label. Even a calibrated model (dashed) falls.",
}


def _pulled_in(embedding: np.ndarray) -> np.ndarray:
    """The vectors from the median, with far outliers shortened so that none of them decides the map's axes."""
    vectors = embedding - np.median(embedding, axis=0)
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    if not lengths.any():
        return vectors
    longest = 2 * np.quantile(lengths[lengths > 0], 0.8)
    return vectors * (longest / np.maximum(lengths, longest))


def _places(embedding: np.ndarray) -> np.ndarray:
    """(M, 2) positions on the map: the first two principal components."""
    vectors = np.pad(_pulled_in(embedding), [(0, 0), (0, 1)])  # a one-column embedding needs a second
    with np.errstate(invalid="ignore"):
        return PCA(2, svd_solver="full").fit_transform(vectors)


def _measure_local(subject: Subject, results: Results) -> None:
    pred = subject.pred
    checks = subject.checks
    bias = checks.local
    error = checks.checker.lce(checks.redraws)
    assert pred.embedding is not None
    assert bias is not None
    assert error is not None
    sizes = ("rms", "low", "high", "mean_square", "gamma", "sampling_error")
    results.local = {name: getattr(bias, name) for name in sizes} | {
        "p_value": bias.test.p_value,
        "ess": subject.ess,
        "queries": min(subject.scored, subject.queries),
        "lce": asdict(error),
    }
    if subject.scored > subject.queries:
        text = (
            f"Local errors come from a sample of {subject.queries:,} query {subject.row}s, with all "
            f"{subject.scored:,} as neighbours. Its sampling error is ±{bias.sampling_error:.5f} on a mean squared "
            f"bias of {bias.mean_square:.5f}."
        )
        results.notes.append(Note("queries_sampled", text))
    queried = bias.per_node.isfinite().numpy()
    results.map_nodes = indices(pred.mask())[queried]
    results.map = (_places(pred.embedding[results.map_nodes].double().numpy()), bias.per_node[queried].numpy())


def _spread(places: np.ndarray) -> float:
    return float(np.median(np.linalg.norm(places - np.median(places, axis=0), axis=1)))


def _draw_map(results: Results, figure: "Figure") -> None:
    """The map, with the number of each compact region at its middle. A number moves right until it has room."""
    assert results.map is not None
    places, errors = results.map
    ax = plots.local_map(places, errors, figure.subplots())
    ax.set(xlabel="principal component 1", ylabel="principal component 2")
    room = 0.08 * np.ptp(places, axis=0)
    taken: list[np.ndarray] = []
    for number, members in enumerate(shown_regions(results)["nodes"], 1):
        inside = places[np.isin(results.map_nodes, members)]
        if len(inside) and _spread(inside) < COMPACT * _spread(places):
            place = np.median(inside, axis=0)
            while any(np.all(np.abs(place - other) < room) for other in taken):
                place[0] += room[0] / 4
            taken.append(place)
            ring = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "alpha": 0.85}
            ax.text(place[0], place[1], str(number), ha="center", va="center", weight="bold", bbox=ring)


def _finding(results: Results) -> str:
    assert results.local is not None
    local = results.local
    rows = f"{results.row}s"
    if results.rejected("local"):
        size = f"{points(local['rms'])} (95 % interval {100 * local['low']:.1f} to {100 * local['high']:.1f})"
        return f"Beyond any overall error, similar {rows} share errors of about {size}."
    if results.regions["beyond_global"].any():
        return f"Some named regions have an error of their own, though similar {rows} in general share none that shows."
    return f"No local error was found, though one of up to {points(local['high'])} could be missed."


def _local_page(results: Results) -> list[Block]:
    if results.local is None:
        return []
    rows = f"{results.row}s"
    lce = results.local["lce"]
    meaning = (
        f"local calibration error: the gap between confidence and accuracy among about {results.local['ess']:g} "
        f"{rows} that are similar in the embedding and in confidence"
    )
    row = [
        Cell("LCE", meaning),
        Cell(percent(lce["observed"])),
        Cell(percent(lce["floor"]), span(lce["low"], lce["high"])),
    ]
    caption = (
        f"Each dot is a {results.row}, placed by its embedding and coloured by the error around it, less the overall "
        "error. Single dots are noisy: look for patches. Far outliers are pulled in."
    )
    if len(results.regions):
        caption += " A number marks the middle of one of the regions below, if it lies in one place."
    how = f"LCE adds up the overall error, the local error and the noise of so few {rows}, so the verdict ignores it."
    table = PageTable(["Metric", "Observed", "If calibrated"], [row], how)
    picture = Picture(partial(_draw_map, results), "The embedding, coloured by local error", caption)
    return [Heading("Local error"), Paragraph(_finding(results)), SideBySide([picture, table])]


LOCAL_ERROR = Section(
    name="local error",
    needs=[
        Need(
            lambda subject: subject.pred.embedding is not None,
            "Give an embedding (embedding=, or columns emb_0, emb_1, ...).",
        ),
        Need(
            lambda subject: subject.scored >= max(LEAST_FOR_LOCAL, subject.ess),
            f"It needs at least {LEAST_FOR_LOCAL} scored {{row}}s, and no fewer than ess.",
        ),
    ],
    measure=_measure_local,
    page=_local_page,
    text=lambda results: [_finding(results)] if results.local else [],
)


def _measure_factors(subject: Subject, results: Results) -> None:
    factors = list(FACTOR_AXES)
    if not subject.pred.mask("train").any():
        results.left_out["distance to training nodes"] = "Mark the training nodes in the split."
        factors.remove("distance")
    for factor in factors:
        draws = 5 if factor == "homophily" else 39  # homophily has no band, and so needs only a mean
        options = {"bins": subject.bins, "draws": draws, "seed": subject.seed}
        results.factors[factor] = factor_curve(subject.pred, factor, redraws=subject.checks.redraws, **options)


def _draw_factor(factor: str, curve: pd.DataFrame, figure: "Figure") -> None:
    names = {"gap": "observed", "gap_redrawn": "floor", "gap_low": "low", "gap_high": "high"}
    shown = curve[curve["count"] >= min(LEAST_AT_LEVEL, curve["count"].max())].rename(columns=names)
    ax = plots.floor_curve(shown, figure.subplots())
    ax.set(xlabel=FACTOR_AXES[factor], ylabel="over-confidence (points)")


def _factors_page(results: Results) -> list[Block]:
    if not results.factors:
        return []
    pictures = []
    for factor, curve in results.factors.items():
        description = f"Over-confidence by {FACTOR_AXES[factor]}"
        pictures.append(Picture(partial(_draw_factor, factor, curve), description, FACTOR_CAPTIONS[factor], (2.8, 2.4)))
    how = "Over-confidence is confidence minus accuracy. A calibrated model stays in the grey band 95 % of the time."
    return [Heading("Along the graph"), Aside(f"{how} These curves are no part of the verdict."), SideBySide(pictures)]


GRAPH_FACTORS = Section(
    name="graph factors",
    needs=[
        Need(lambda subject: subject.pred.about == "nodes"),
        Need(lambda subject: subject.pred.edge_index is not None, "Give the edges (edge_index=, or --edges FILE)."),
    ],
    measure=_measure_factors,
    page=_factors_page,
)
