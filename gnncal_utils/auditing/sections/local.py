"""The local error: whether similar nodes share an error that their confidence does not explain."""

from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from sklearn.decomposition import PCA

from ...core.predictions import indices
from ...metrics.checks import LEAST_FOR_LOCAL
from ..blocks import Block, Cell, Heading, Paragraph, Picture, Row, Table
from ..results import Results
from ..section import Need, Section
from ..subject import Subject
from ..wording import noun, percent, points, reworded, span
from .regions import shown_regions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COMPACT = 0.75  # a region is numbered on the map if its spread is under this share of all nodes'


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


def _measure(subject: Subject, results: Results) -> None:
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
        results.notes.append(
            f"Local errors come from a sample of {subject.queries:,} query {subject.row}s, with all "
            f"{subject.scored:,} as neighbours. Its sampling error is ±{bias.sampling_error:.5f} on a mean squared "
            f"bias of {bias.mean_square:.5f}."
        )
    queried = bias.per_node.isfinite().numpy()
    results.map_nodes = indices(pred.mask())[queried]
    results.map = (_places(pred.embedding[results.map_nodes].double().numpy()), bias.per_node[queried].numpy())


def _spread(places: np.ndarray) -> float:
    return float(np.median(np.linalg.norm(places - np.median(places, axis=0), axis=1)))


def _draw(results: Results, figure: "Figure") -> None:
    from ... import plots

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
    rows = f"{noun(results)}s"
    if results.rejected("local"):
        size = f"{points(local['rms'])} (95 % interval {100 * local['low']:.1f} to {100 * local['high']:.1f})"
        return f"Beyond any overall error, similar {rows} share errors of about {size}."
    if results.regions["beyond_global"].any():
        return f"Some named regions have an error of their own, though similar {rows} in general share none that shows."
    return f"No local error was found, though one of up to {points(local['high'])} could be missed."


def _page(results: Results) -> list[Block]:
    if results.local is None:
        return []
    lce = results.local["lce"]
    meaning = (
        f"local calibration error: the gap between confidence and accuracy among about {results.local['ess']:g} "
        f"{noun(results)}s that are similar in the embedding and in confidence"
    )
    row = [
        Cell("LCE", meaning),
        Cell(percent(lce["observed"])),
        Cell(percent(lce["floor"]), span(lce["low"], lce["high"])),
    ]
    caption = (
        "Each dot is a node, placed by its embedding and coloured by the error around it, less the overall error. "
        "Single dots are noisy: look for patches. Far outliers are pulled in."
    )
    if len(results.regions):
        caption += " A number marks the middle of one of the regions below, if it lies in one place."
    how = "LCE adds up the overall error, the local error and the noise of so few nodes, so the verdict ignores it."
    table = Table(["Metric", "Observed", "If calibrated"], [row], reworded(how, noun(results)))
    caption = reworded(caption, noun(results))
    picture = Picture(partial(_draw, results), "The embedding, coloured by local error", caption)
    return [Heading("Local error"), Paragraph(_finding(results)), Row([picture, table])]


SECTION = Section(
    name="local error",
    needs=[
        Need(
            lambda subject: subject.pred.embedding is not None,
            "Give an embedding (embedding=, or columns emb_0, emb_1, ...).",
        ),
        Need(
            lambda subject: subject.scored >= max(LEAST_FOR_LOCAL, subject.ess),
            f"It needs at least {LEAST_FOR_LOCAL} scored nodes, and no fewer than ess.",
        ),
    ],
    measure=_measure,
    page=_page,
    text=lambda results: [_finding(results)] if results.local else [],
)
