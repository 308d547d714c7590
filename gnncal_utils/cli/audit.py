"""`gnncal audit`: is a file of predictions calibrated?"""

from pathlib import Path
from typing import Annotated, cast

import typer
from typer import Option

import gnncal_utils as gu

from .common import (
    Device,
    check_outputs,
    check_suffix,
    plain_errors,
    tell,
    tell_notes,
)
from .options import (
    Decimal,
    Edges,
    Encoding,
    Features,
    File,
    Id,
    Label,
    Logit,
    Multilabel,
    Parts,
    Positive,
    Prob,
    Seed,
    check_labelled,
)

PASSING = ("calibrated", "too_few_nodes")


def _flags(**values: object) -> list[str]:
    """The options that were given, as on the command line."""
    words = []
    for name, value in values.items():
        for each in value if isinstance(value, list) else [value]:
            if each is True:
                words.append(f"--{name}")
            elif each is not None and each is not False:
                words += [f"--{name}", each.as_posix() if isinstance(each, Path) else str(each)]
    return words


def _check_gate(fail_on: str | None, max_ece: float | None) -> None:
    if fail_on not in (None, "miscalibrated"):
        raise gu.InputError(f"--fail-on must be miscalibrated; got {fail_on!r}")
    if max_ece is not None and not 0 <= max_ece <= 1:
        raise gu.InputError(f"--max-ece must be a fraction from 0 to 1, such as 0.05 for 5 %; got {max_ece:g}")
    if max_ece == 1:
        tell("warning", "--max-ece 1 allows an ECE of 100 %, so it cannot fail; 1 % is 0.01")


def _fails(report: "gu.Report", fail_on: str | None, max_ece: float | None) -> bool:
    """Whether the report fails the gate. Each reason is told, and so is a result that proves little."""
    reasons = []
    if fail_on and report.findings[0] not in PASSING:
        reasons.append(f"--fail-on miscalibrated: the findings are {', '.join(report.findings)}")
    elif fail_on and report.findings[0] == "too_few_nodes":
        tell("warning", "--fail-on miscalibrated found nothing, but the tests cannot tell whether it is calibrated")

    ece, subject = report.errors["ece"], "the ECE"
    if report.tasks is not None:
        worst = report.tasks.loc[report.tasks["ece"].idxmax()]
        ece, subject = worst["ece"], f"the ECE of the task {worst['task']!r}"
    if max_ece is not None and ece > max_ece:
        reasons.append(f"--max-ece {max_ece:g}: {subject} is {ece:.4g}")
        if max_ece < (noise := report.errors.get("ece_high", 0)):
            reasons[-1] += f". On these rows, chance alone can give a calibrated model {noise:.2g}"
    for reason in reasons:
        tell("failed", reason)
    return bool(reasons)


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
    positive: Positive = None,
    multilabel: Multilabel = False,
    fail_on: Annotated[
        str | None,
        Option(metavar="miscalibrated", help="Exit with 1 if a test finds an error, or the labels are suspect."),
    ] = None,
    max_ece: Annotated[
        float | None,
        Option(metavar="P", help="Exit with 1 if the report's ECE, or any task's, is above this, such as 0.05."),
    ] = None,
) -> None:
    """Say whether saved predictions are calibrated, where not, and what would help."""
    from ..auditing.results import CommandLine
    from ..core.storage import naming
    from ..files.columns import Choices
    from ..files.predictions import load_file, load_rival
    from ..files.sources import Source
    from ..files.writing import TABLE_SUFFIXES, frame_columns, write_table

    with plain_errors() as warned:
        _check_gate(fail_on, max_ece)
        check_outputs([file, edges, features, against], [html, nodes])
        check_suffix("--nodes", nodes, *TABLE_SUFFIXES)
        check_suffix("--html", html, ".html", ".htm")
        choices = Choices(
            id, label, split, group or (), prob or (), logit or (), positive=positive, multilabel=multilabel
        )
        loaded = load_file(Source(file, "file", encoding, decimal), edges, features, choices)
        pred = loaded.pred
        other = load_rival(against, loaded) if against and isinstance(pred, gu.Predictions) else None
        if against and not isinstance(other, gu.Predictions):
            raise gu.InputError("--against compares one task at a time; name its columns with --label and --prob")
        check_labelled(pred, file)
        with naming(file):
            report = gu.audit(pred, against=cast(gu.Predictions | None, other), seed=seed, device=device)
        reading = _flags(edges=edges, features=features, id=id, label=label, split=split, prob=prob, logit=logit)
        reading += _flags(
            encoding=encoding, decimal=decimal, positive=positive, multilabel=multilabel, seed=seed or None
        )
        on_device = _flags(device=None if device == "auto" else device)
        by_command = {"calibrate": on_device, "audit": on_device + _flags(group=group)}
        report.command_line = CommandLine(file, reading, by_command, wrote_nodes=nodes is not None)
        if html:
            report.save(html)
        if nodes:
            tell_notes(write_table(frame_columns(report.node_table()), nodes), warned)
    typer.echo(report.to_json() if json else report)
    if _fails(report, fail_on, max_ece):
        raise typer.Exit(1)
