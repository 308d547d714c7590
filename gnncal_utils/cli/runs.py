"""`gnncal run` and `gnncal sweep`: the notebooks and the papers' protocols."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from .common import Device, plain_errors, tell

Datasets = Annotated[
    list[str] | None, Option("--dataset", help="A catalogue name or an .npz file; may be repeated. [default: cora]")
]
Profile = Annotated[str, Option(help="smoke (not a result), quick or paper.")]


def run(
    dataset: Datasets = None,
    profile: Profile = "quick",
    out: Annotated[Path, Option(help="Results go to OUT/NAME.")] = Path("output"),
    device: Device = "auto",
) -> None:
    """Run the notebooks, and keep their figures and tables."""
    from ..experiments.notebooks.execution import NotebookFailed
    from ..experiments.notebooks.run import run_notebooks

    with plain_errors():
        try:
            for text in run_notebooks(dataset or [], profile, out, device):
                typer.echo(text)
        except NotebookFailed as error:
            tell("error", error)
            raise typer.Exit(1) from None
        except KeyboardInterrupt as interrupt:
            tell("interrupted", str(interrupt) or "no notebook was running")
            raise typer.Exit(130) from None


def sweep(
    protocol: Annotated[str, Option(help="ferrini or hsu.")],
    dataset: Datasets = None,
    backbone: Annotated[
        list[str] | None,
        Option(help="gcn, gat, sage, modern_gcn or a plugin's; may be repeated (hsu). [default: gcn and gat]"),
    ] = None,
    calibrator: Annotated[list[str] | None, Option(help="May be repeated (hsu). [default: all]")] = None,
    profile: Profile = "quick",
    runs: Annotated[
        int | None, Option(help="Runs, in place of the profile's. Hsu's 5 cover the splits, 15 the folds.")
    ] = None,
    jobs: Annotated[int | None, Option(help="Local processes on the CPU. [default: one a core]")] = None,
    scheduler: Annotated[str | None, Option(help="A Dask scheduler's address, in place of local processes.")] = None,
    out: Annotated[Path, Option(help="Holds runs/ and the tables; rows there are not made again.")] = Path(
        "output/sweep"
    ),
    device: Device = "auto",
    recipe: Annotated[
        str,
        Option(
            help="published, or inferred: only the cells that change with settings inferred from the papers' numbers "
            "(Hsu's GAT with 8 output heads; Ferrini's Tables 2 and 3 on the logits)."
        ),
    ] = "published",
    plugin: Annotated[
        list[str] | None,
        Option(metavar="MODULE", help="A module or .py file that registers your own methods; may be repeated (hsu)."),
    ] = None,
    stack: Annotated[
        int | None, Option(help="The most runs to train side by side. [default: as many as suit the device]")
    ] = None,
) -> None:
    """Run a paper's protocol many times, to tables. Run it again to continue."""
    from ..experiments.sweep.run import sweep as run_sweep

    with plain_errors():
        failures = run_sweep(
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
            recipe=recipe,
            plugins=plugin or (),
            stack=stack,
        )
    for failure in failures:
        tell("failed", failure)
    typer.echo(f"Summary: {out / 'summary.csv'}\nRuns:    {out / 'runs'}")
    if (out / "paired.csv").exists():
        typer.echo(f"Paired:  {out / 'paired.csv'}, and paired.tex")
    if profile == "smoke":
        typer.echo("The smoke profile is not a result.")
    raise typer.Exit(1 if failures else 0)
