"""The `gnncal` command. Each command imports what it needs, so that `--help` is instant."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import gnncal_utils as gu

app = typer.Typer(
    help="Measure and correct the calibration of graph neural networks.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Datasets = Annotated[
    list[str] | None, Option("--dataset", help="A catalogue name or an .npz file; may be repeated. [default: cora]")
]
Profile = Annotated[str, Option(help="smoke (not a result), quick or paper.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
File = Annotated[Path, Argument(metavar="FILE", help="Predictions as CSV (also gzipped), Parquet, .xlsx or .npz.")]
Edges = Annotated[Path | None, Option(metavar="FILE", help="An edge list, by node id or else by row number.")]
Features = Annotated[Path | None, Option(metavar="FILE", help="Node features: a table, .npy or .npz.")]
Id = Annotated[str | None, Option("--id", metavar="COLUMN", help="The node ids, or none for row numbers.")]
Label = Annotated[str | None, Option("--label", metavar="COLUMN", help="The true classes, or none.")]
Parts = Annotated[str | None, Option("--split", metavar="COLUMN", help="Each row's train, val or test, or none.")]
Seed = Annotated[int, Option(help="Seed of every random choice.")]


def _printable(message: object) -> str:
    return "".join(character if character.isprintable() else " " for character in str(message))


def _tell(kind: str, message: object) -> None:
    typer.echo(f"{kind}: {_printable(message)}", err=True)


@contextmanager
def _plain_errors() -> Iterator[list[str]]:
    """Bad input is one line on standard error and exit status 2. A warning is one line too, and is listed."""
    warned: list[str] = []

    def show(message: object, *_: object, **__: object) -> None:
        if str(message) not in warned:
            warned.append(str(message))
            _tell("warning", message)

    with warnings.catch_warnings():
        warnings.showwarning = show
        try:
            yield warned
        except (gu.InputError, OSError) as error:
            _tell("error", error)
            raise typer.Exit(2) from None


def _check_outputs(inputs: list[Path | None], outputs: list[Path | None]) -> None:
    """Each output can be written, and is no input and no other output."""
    from .storage import check_writable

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


@app.command()
def run(
    dataset: Datasets = None,
    profile: Profile = "quick",
    out: Annotated[Path, Option(help="Results go to OUT/NAME.")] = Path("output"),
    device: Device = "auto",
) -> None:
    """Run the seven notebooks, and keep their figures and tables."""
    from .experiments.job import run_notebooks
    from .experiments.notebooks import NotebookFailed

    with _plain_errors():
        try:
            for text in run_notebooks(dataset or [], profile, out, device):
                typer.echo(text)
        except NotebookFailed as error:
            _tell("error", error)
            raise typer.Exit(1) from None


@app.command()
def sweep(
    protocol: Annotated[str, Option(help="ferrini or hsu.")],
    dataset: Datasets = None,
    backbone: Annotated[list[str] | None, Option(help="gcn or gat; may be repeated (hsu). [default: both]")] = None,
    calibrator: Annotated[list[str] | None, Option(help="May be repeated (hsu). [default: all]")] = None,
    profile: Profile = "quick",
    runs: Annotated[
        int | None, Option(help="Runs, in place of the profile's. Hsu's 5 cover the splits, 15 the folds.")
    ] = None,
    jobs: Annotated[int | None, Option(help="Local processes. [default: one a core]")] = None,
    scheduler: Annotated[str | None, Option(help="A Dask scheduler's address, in place of local processes.")] = None,
    out: Annotated[Path, Option(help="Holds runs/ and summary.csv; rows there are not made again.")] = Path(
        "output/sweep"
    ),
    device: Device = "auto",
) -> None:
    """Run a paper's protocol many times, to tables. Run it again to continue."""
    from .experiments import sweep as sweeps

    with _plain_errors():
        failures = sweeps.sweep(
            protocol,
            dataset or ["cora"],
            out,
            profile=profile,
            backbones=backbone or (),
            calibrators=calibrator or (),
            runs=runs,
            jobs=jobs,
            scheduler=scheduler,
            device=device,
        )
    for failure in failures:
        _tell("failed", failure)
    typer.echo(f"Summary: {out / 'summary.csv'}\nRuns:    {out / 'runs'}")
    if profile == "smoke":
        typer.echo("The smoke profile is not a result.")
    raise typer.Exit(1 if failures else 0)


@app.command()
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
    json: Annotated[bool, Option("--json", help="Print JSON in place of text.")] = False,
    html: Annotated[Path | None, Option(metavar="FILE", help="Also write the report as one .html page.")] = None,
    seed: Seed = 0,
    device: Device = "auto",
) -> None:
    """Say whether saved predictions are calibrated, where not, and what would help."""
    from .storage import naming

    with _plain_errors():
        _check_outputs([file, edges, features], [html])
        _check_suffix("--html", html, ".html", ".htm")
        pred = gu.load_predictions(file, edges, features=features, id=id, label=label, split=split, groups=group or ())
        if (pred.labels < 0).all():
            raise gu.InputError(f"{file}: no row has a label; add a column label, or name another with --label")
        with naming(file):
            report = gu.audit(pred, seed=seed, device=device)
        if html:
            report.save(html)
    typer.echo(report.to_json() if json else report)


@app.command()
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
    from .data import prediction_files
    from .data.calibrated_files import fitted_titles, remember_features, with_features_as_fitted, write_calibrated
    from .data.table_columns import Choices
    from .data.table_output import TABLE_SUFFIXES
    from .storage import naming

    with _plain_errors() as warned:
        _check_outputs([file, edges, features, load], [out, save])
        _check_suffix("--out", out, *TABLE_SUFFIXES, ".npz")
        if load and method:
            raise gu.InputError("--load applies a saved calibrator, so --method cannot be given too")
        if load:
            calibrator = gu.load_calibrator(load, device=device)
        else:
            calibrator = gu.make_calibrator(method or "auto", seed=seed, device=device)
        loaded = prediction_files.load(file, edges, features, Choices(id, label, split))
        pred = with_features_as_fitted(loaded, load) if load else loaded.pred
        if not load and (pred.labels < 0).all():
            raise gu.InputError(f"{file}: no row has a label; name their column with --label, or give --load")
        with naming(file):
            better = (calibrator if load else calibrator.fit(pred)).transform(pred)
        notes = [*better.notes, *write_calibrated(loaded, better, out)]
        if save:
            calibrator.save(save)
            remember_features(fitted_titles(load) if load else loaded.feature_titles, save)
    for note in notes:
        if note not in warned:
            _tell("note", note)
    chosen = getattr(calibrator, "chosen", calibrator.name)
    changed = int((better.probs.argmax(1) != pred.probs.argmax(1)).sum())
    typer.echo(
        f"Wrote {len(pred.labels):,} rows to {out}. Calibrator: {chosen}. Predicted classes changed: {changed:,}."
    )
    for topic, text in pred.reading.items():
        typer.echo(f"{topic.capitalize()}: {_printable(text)}")
