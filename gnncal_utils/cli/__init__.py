"""The `gnncal` command. Each command imports what it needs, so that `--help` is instant."""

import typer

from .audit import audit
from .calibrate import calibrate
from .decide import decide
from .graph import graph
from .runs import run, sweep

app = typer.Typer(
    help="Measure and correct the calibration of graph neural networks.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

for command in (run, sweep, audit, calibrate, decide, graph):
    app.command()(command)
