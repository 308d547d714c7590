"""`gnncal graph`: from tables to a graph that the notebooks take."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import gnncal_utils as gu

from .common import (
    check_outputs,
    check_suffix,
    plain_errors,
    printable,
    tell_notes,
)
from .options import (
    Decimal,
    Encoding,
)


def graph(
    nodes: Annotated[Path, Option(metavar="FILE", help="A table with one row a node: CSV, Parquet or .xlsx.")],
    edges: Annotated[Path, Option(metavar="FILE", help="An edge list, by node id or else by row number.")],
    out: Annotated[Path, Option(metavar="FILE.npz", help="The graph to write. Its name becomes the data set's.")],
    features: Annotated[
        str | None,
        Option(metavar="FILE", help="A table, .npy, .npz or .json; or none. [default: the node table's numbers]"),
    ] = None,
    column: Annotated[
        list[str] | None,
        Option("--column", metavar="COLUMN", help="A column of the node table to use as a feature; may be repeated."),
    ] = None,
    id: Annotated[
        str | None, Option("--id", metavar="COLUMN", help="The node ids, or none. [default: what the edges match]")
    ] = None,
    label: Annotated[str | None, Option("--label", metavar="COLUMN", help="The true classes.")] = None,
    split: Annotated[
        str | None, Option("--split", metavar="COLUMN", help="Each node's train, val or test, or none.")
    ] = None,
    standardize: Annotated[
        bool, Option("--standardize", help="Give each feature the mean 0 and the standard deviation 1.")
    ] = False,
    encoding: Encoding = None,
    decimal: Decimal = None,
) -> None:
    """Make a graph for --dataset from a node table, an edge list and features."""
    with plain_errors() as warned:
        if features and column:
            raise gu.InputError("give either --features or --column")
        check_suffix("--out", out, ".npz")
        check_outputs([nodes, edges, Path(features) if features else None], [out])
        data = gu.read_graph(
            nodes,
            edges,
            features or column or None,
            id,
            label,
            split=split,
            standardize=standardize,
            encoding=encoding,
            decimal=decimal,
        )
        gu.save_graph(data, out)
    tell_notes(data.notes, warned)
    for topic, text in data.reading.items():
        typer.echo(f"{topic:>8}: {printable(text)}")
    if "class_names" in data:
        typer.echo(f"\nNext: gnncal run --dataset {shlex.quote(str(out))}")
