"""`gnncal audit` and `gnncal calibrate`: the commands for a user's own files."""

import os
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import gnncal_utils as gu

from .common import Device, plain_errors, printable, tell

File = Annotated[Path, Argument(metavar="FILE", help="Predictions as CSV (also gzipped), Parquet, .xlsx or .npz.")]
Edges = Annotated[Path | None, Option(metavar="FILE", help="An edge list, by node id or else by row number.")]
Features = Annotated[Path | None, Option(metavar="FILE", help="Node features: a table, .npy or .npz.")]
Id = Annotated[str | None, Option("--id", metavar="COLUMN", help="The node ids, or none for row numbers.")]
Label = Annotated[str | None, Option("--label", metavar="COLUMN", help="The true classes, or none.")]
Parts = Annotated[
    str | None, Option("--split", metavar="COLUMN", help="Each row's train, val, calib or test; or none.")
]
Seed = Annotated[int, Option(help="Seed of every random choice.")]


def _check_outputs(inputs: list[Path | None], outputs: list[Path | None]) -> None:
    """Each output can be written, and is no input and no other output."""
    from ..core.storage import check_writable

    taken = [path for path in inputs if path]
    for output in filter(None, outputs):
        check_writable(output)
        for other in taken:
            linked = output.exists() and os.path.exists(other) and output.samefile(other)
            if linked or os.path.realpath(output) == os.path.realpath(other):
                raise gu.InputError(f"{output}: writing it would overwrite {other}; choose another name")
        taken.append(output)


def _check_suffix(option: str, path: Path | None, *suffixes: str) -> None:
    if path and not path.name.lower().endswith(suffixes):
        raise gu.InputError(f"{path}: {option} must end in {' or '.join(suffixes)}")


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
) -> None:
    """Say whether saved predictions are calibrated, where not, and what would help."""
    from ..core.storage import naming
    from ..files import prediction_files
    from ..files.table_columns import Choices
    from ..files.table_output import TABLE_SUFFIXES, frame_columns, write_table

    with plain_errors():
        _check_outputs([file, edges, features, against], [html, nodes])
        _check_suffix("--nodes", nodes, *TABLE_SUFFIXES)
        _check_suffix("--html", html, ".html", ".htm")
        loaded = prediction_files.load(file, edges, features, Choices(id, label, split, group or ()))
        pred = loaded.pred
        other = prediction_files.load_rival(against, loaded, label, split) if against else None
        if (pred.labels < 0).all():
            raise gu.InputError(f"{file}: no row has a label; add a column label, or name another with --label")
        with naming(file):
            report = gu.audit(pred, against=other, seed=seed, device=device)
        if html:
            report.save(html)
        if nodes:
            for note in write_table(frame_columns(report.node_table()), nodes):
                tell("note", note)
    typer.echo(report.to_json() if json else report)


def calibrate(
    file: File,
    out: Annotated[Path, Option(metavar="FILE", help="The calibrated predictions: .csv, .csv.gz, .parquet or .npz.")],
    edges: Edges = None,
    features: Features = None,
    id: Id = None,
    label: Label = None,
    split: Parts = None,
    method: Annotated[str | None, Option(help="A calibrator's name, such as ts or support_ts. [default: auto]")] = None,
    save: Annotated[Path | None, Option(metavar="FILE", help="Also save the fitted calibrator, as .npz.")] = None,
    load: Annotated[Path | None, Option(metavar="FILE", help="Apply a saved calibrator; needs no labels.")] = None,
    seed: Seed = 0,
    device: Device = "auto",
) -> None:
    """Fit a calibrator on the validation nodes, and write calibrated predictions for all rows."""
    from ..core.storage import naming
    from ..files import prediction_files
    from ..files.calibrated_files import write_calibrated
    from ..files.table_columns import Choices
    from ..files.table_output import TABLE_SUFFIXES

    with plain_errors() as warned:
        _check_outputs([file, edges, features, load], [out, save])
        _check_suffix("--out", out, *TABLE_SUFFIXES, ".npz")
        if load and method:
            raise gu.InputError("--load applies a saved calibrator, so --method cannot be given too")
        if load:
            calibrator = gu.load_calibrator(load, device=device)
        else:
            calibrator = gu.make_calibrator(method or "auto", seed=seed, device=device)
        loaded = prediction_files.load(file, edges, features, Choices(id, label, split))
        pred = loaded.pred
        if not load and (pred.labels < 0).all():
            raise gu.InputError(f"{file}: no row has a label; name their column with --label, or give --load")
        with naming(file):
            better = (calibrator if load else calibrator.fit(pred)).transform(pred)
        notes = [*better.notes, *write_calibrated(loaded, better, out)]
        if save:
            calibrator.save(save)
    for note in notes:
        if note not in warned:
            tell("note", note)
    chosen = getattr(calibrator, "chosen", calibrator.name)
    changed = int((better.probs.argmax(1) != pred.probs.argmax(1)).sum())
    typer.echo(
        f"Wrote {len(pred.labels):,} rows to {out}. Calibrator: {chosen}. Predicted classes changed: {changed:,}."
    )
    for topic, text in pred.reading.items():
        typer.echo(f"{topic.capitalize()}: {printable(text)}")
