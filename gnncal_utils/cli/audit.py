"""`gnncal audit`: is a file of predictions calibrated?"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import gnncal_utils as gu

from .common import (
    Device,
    check_outputs,
    check_suffix,
    plain_errors,
    tell_notes,
)
from .options import Decimal, Edges, Encoding, Features, File, Id, Label, Logit, Parts, Prob, Seed, check_labelled


def audit(
    file: File,
    edges: Edges = None,
    features: Features = None,
    id: Id = None,
    label: Label = None,
    split: Parts = None,
    group: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Also test each of this column's values; may be repeated.")
    ] = None,
    against: Annotated[
        Path | None, Option(metavar="FILE", help="Other predictions for the same nodes, to compare with.")
    ] = None,
    nodes: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a row for each node, as .csv or .parquet.")
    ] = None,
    json: Annotated[bool, Option("--json", help="Print JSON in place of text.")] = False,
    html: Annotated[Path | None, Option(metavar="FILE", help="Also write the report as one .html page.")] = None,
    seed: Seed = 0,
    device: Device = "auto",
    encoding: Encoding = None,
    decimal: Decimal = None,
    prob: Prob = None,
    logit: Logit = None,
) -> None:
    """Say whether saved predictions are calibrated, where not, and what would help."""
    from ..core.storage import naming
    from ..files.columns import Choices
    from ..files.predictions import load_file, load_rival
    from ..files.sources import Source
    from ..files.writing import TABLE_SUFFIXES, frame_columns, write_table

    with plain_errors() as warned:
        check_outputs([file, edges, features, against], [html, nodes])
        check_suffix("--nodes", nodes, *TABLE_SUFFIXES)
        check_suffix("--html", html, ".html", ".htm")
        choices = Choices(id, label, split, group or (), prob or (), logit or ())
        loaded = load_file(Source(file, "file", encoding, decimal), edges, features, choices)
        pred = loaded.pred
        other = load_rival(against, loaded) if against else None
        check_labelled(pred, file)
        with naming(file):
            report = gu.audit(pred, against=other, seed=seed, device=device)
        if html:
            report.save(html)
        if nodes:
            tell_notes(write_table(frame_columns(report.node_table()), nodes), warned)
    typer.echo(report.to_json() if json else report)
