"""The `gnncal` command. Each command imports what it needs, so that `--help` is instant."""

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
File = Annotated[Path, Argument(metavar="FILE", help="Predictions as CSV (also gzipped) or .npz.")]
Edges = Annotated[Path | None, Option(help="An edge list, by node id or else by row number.")]
Seed = Annotated[int, Option(help="Seed of every random choice.")]


def _tell(kind: str, message: object) -> None:
    typer.echo(f"{kind}: " + "".join(c if c.isprintable() else " " for c in str(message)), err=True)


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Bad input is one line on standard error and exit status 2. A warning is one line too."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _tell("warning", message)
        try:
            yield
        except gu.InputError as error:
            _tell("error", error)
            raise typer.Exit(2) from None


def _refuse_overwriting(inputs: list[Path | None], outputs: list[Path | None]) -> None:
    taken = [path for path in inputs if path]
    for output in filter(None, outputs):
        for other in taken:
            if output.resolve() == other.resolve() or (output.exists() and other.exists() and output.samefile(other)):
                raise gu.InputError(f"{output}: writing it would overwrite {other}; choose another name")
        taken.append(output)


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
    typer.echo(
        f"Summary: {out / 'summary.csv'}\nRuns:    {out / 'runs'}"
        + "\nThe smoke profile is not a result." * (profile == "smoke")
    )
    raise typer.Exit(1 if failures else 0)


@app.command()
def audit(
    file: File,
    edges: Edges = None,
    json: Annotated[bool, Option("--json", help="Print JSON in place of text.")] = False,
    html: Annotated[Path | None, Option(help="Also write the report as one .html page.")] = None,
    seed: Seed = 0,
    device: Device = "auto",
) -> None:
    """Say whether saved predictions are calibrated, where not, and what would help."""
    from .storage import naming

    with _plain_errors():
        _refuse_overwriting([file, edges], [html])
        if html and html.suffix.lower() not in (".html", ".htm"):
            raise gu.InputError(f"{html}: --html takes a name that ends in .html")
        pred = gu.load_predictions(file, edges)
        with naming(file):
            report = gu.audit(pred, seed=seed, device=device)
        if html:
            report.save(html)
    typer.echo(report.to_json() if json else report)


@app.command()
def calibrate(
    file: File,
    out: Annotated[Path, Option(help="The calibrated predictions: .csv, .csv.gz or .npz.")],
    edges: Edges = None,
    method: Annotated[str | None, Option(help="A calibrator's name, such as ts or support_ts. [default: auto]")] = None,
    save: Annotated[Path | None, Option(help="Also save the fitted calibrator, as .npz.")] = None,
    load: Annotated[Path | None, Option(help="Apply a saved calibrator in place of fitting one.")] = None,
    seed: Seed = 0,
    device: Device = "auto",
) -> None:
    """Fit a calibrator on the validation nodes, and write calibrated predictions for all rows."""
    from .storage import naming

    with _plain_errors():
        _refuse_overwriting([file, edges, load], [out, save])
        if not out.name.lower().endswith((".csv", ".csv.gz", ".npz")):
            raise gu.InputError(f"{out}: --out must end in .csv, .csv.gz or .npz")
        if load and method:
            raise gu.InputError("--load applies a saved calibrator, so --method cannot be given too")
        calibrator = (
            gu.load_calibrator(load, device=device)
            if load
            else gu.make_calibrator(method or "auto", seed=seed, device=device)
        )
        pred = gu.load_predictions(file, edges)
        with naming(file):
            better = (calibrator if load else calibrator.fit(pred)).transform(pred)
        if out.suffix.lower() == ".npz":
            better.save(out)
        else:
            gu.write_csv(better, out)
        if save:
            calibrator.save(save)
    for note in pred.notes:
        _tell("note", note)
    chosen = getattr(calibrator, "chosen", calibrator.name)
    changed = int((better.probs.argmax(1) != pred.probs.argmax(1)).sum())
    typer.echo(
        f"Wrote {len(pred.labels):,} rows to {out}. Calibrator: {chosen}. Predicted classes changed: {changed:,}."
    )
