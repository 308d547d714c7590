"""A report as HTML, with its figures inside."""

import base64
import io
from typing import TYPE_CHECKING

import jinja2
import matplotlib as mpl
from matplotlib.figure import Figure

from .. import plots

if TYPE_CHECKING:
    from .report import Report

SHOWN_REGIONS = 8
FACTOR_LABELS = {
    "distance": "hops to a training node (5: or more)",
    "relative_confidence": "confidence minus the neighbours'",
    "homophily": "homophily (from true labels)",
}


def _encoded(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", metadata={"Software": None})
    return base64.b64encode(image.getvalue()).decode()


def _figures(report: "Report") -> dict[str, Figure]:
    figures = {"reliability": Figure((3.9, 3.7))}
    plots.reliability(report.reliability, figures["reliability"].subplots())
    if report.map is not None:
        figures["map"] = Figure((4.6, 3.7))
        plots.local_map(*report.map, figures["map"].subplots()).set(
            xlabel="principal component 1", ylabel="principal component 2"
        )
    if report.factors:
        figures["factors"] = Figure((8.8, 2.6))
        axes = figures["factors"].subplots(1, len(report.factors), squeeze=False)[0]
        for ax, (factor, curve) in zip(axes, report.factors.items(), strict=True):
            names = {"gap": "observed", "gap_redrawn": "floor", "gap_low": "low", "gap_high": "high"}
            shown = curve[curve["count"] >= min(10, curve["count"].max())].rename(columns=names)
            plots.floor_curve(shown, ax, label="redrawn labels (95 %)").set_xlabel(FACTOR_LABELS[factor])
        axes[0].set_ylabel("confidence − accuracy (points)")
        axes[-1].legend()
    return figures


def render(report: "Report", *, page: bool) -> str:
    with mpl.rc_context(plots.STYLE):
        images = {name: _encoded(figure) for name, figure in _figures(report).items()}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gnncal_utils", "auditing"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["percent"] = lambda value, digits=1: f"{100 * value:.{digits}f} %"
    regions = report.regions.head(SHOWN_REGIONS).to_dict("records")
    return environment.get_template("report.html").render(report=report, images=images, regions=regions, page=page)
