"""The commands for a user's own files: `gnncal audit`, `calibrate`, `decide` and `graph`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import gnncal_utils as gu

from .common import (
    Device,
    check_outputs,
    check_save,
    check_suffix,
    failing_on,
    plain_errors,
    printable,
    tell_notes,
    tell_reading,
)

File = Annotated[Path, Argument(metavar="FILE", help="Predictions as CSV (also packed), Parquet, .xlsx or .npz.")]
Edges = Annotated[Path | None, Option(metavar="FILE", help="An edge list, by node id or else by row number.")]
Features = Annotated[Path | None, Option(metavar="FILE", help="Node features: a table, .npy or .npz.")]
Id = Annotated[str | None, Option("--id", metavar="COLUMN", help="The node ids, or none for row numbers.")]
Label = Annotated[str | None, Option("--label", metavar="COLUMN", help="The true classes, or none.")]
Parts = Annotated[
    str | None, Option("--split", metavar="COLUMN", help="Each row's train, val, calib or test; or none.")
]
Seed = Annotated[int, Option(help="Seed of every random choice.")]
Prob = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="A column of probabilities: one for each class, or one alone for two classes."),
]
Logit = Annotated[list[str] | None, Option(metavar="COLUMN", help="The same for logits.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="Of text files that are not Unicode, such as cp1251.")]
Decimal = Annotated[str | None, Option(metavar="MARK", help="The decimal mark, . or , where 1,234 leaves a doubt.")]
FailOn = Annotated[
    str | None, Option(metavar="shift", help="Write nothing, and exit with 1, if the rows are unlike those of the fit.")
]


def _check_labelled(pred: "gu.Predictions", file: Path, remedy: str = "") -> None:
    if (pred.labels < 0).all():
        raise gu.InputError(f"{file}: no row has a label; name their column with --label{remedy}")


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
        _check_labelled(pred, file)
        with naming(file):
            report = gu.audit(pred, against=other, seed=seed, device=device)
        if html:
            report.save(html)
        if nodes:
            tell_notes(write_table(frame_columns(report.node_table()), nodes), warned)
    typer.echo(report.to_json() if json else report)


def calibrate(
    file: File,
    out: Annotated[Path, Option(metavar="FILE", help="The calibrated predictions: .csv, .csv.gz, .parquet or .npz.")],
    edges: Edges = None,
    features: Features = None,
    id: Id = None,
    label: Label = None,
    split: Parts = None,
    method: Annotated[str | None, Option(help="A calibrator's name, such as ts or gats. [default: auto]")] = None,
    save: Annotated[Path | None, Option(metavar="FILE", help="Also save the fitted calibrator, as .npz.")] = None,
    load: Annotated[Path | None, Option(metavar="FILE", help="Apply a saved calibrator; needs no labels.")] = None,
    seed: Seed = 0,
    device: Device = "auto",
    encoding: Encoding = None,
    decimal: Decimal = None,
    prob: Prob = None,
    logit: Logit = None,
    fail_on: FailOn = None,
) -> None:
    """Fit a calibrator on the validation nodes, and write calibrated predictions for all rows."""
    from ..core.storage import naming
    from ..files.columns import Choices
    from ..files.predictions import load_file
    from ..files.sources import Source
    from ..files.writing import TABLE_SUFFIXES, write_calibrated

    with plain_errors() as warned:
        check_outputs([file, edges, features, load], [out, save])
        check_save(save)
        check_suffix("--out", out, *TABLE_SUFFIXES, ".npz")
        if load and method:
            raise gu.InputError("--load applies a saved calibrator, so --method cannot be given too")
        if load:
            calibrator = gu.load_calibrator(load, device=device)
        else:
            calibrator = gu.make_calibrator(method or "auto", seed=seed, device=device)
        choices = Choices(id, label, split, (), prob or (), logit or ())
        loaded = load_file(Source(file, "file", encoding, decimal), edges, features, choices)
        pred = loaded.pred
        if not load:
            _check_labelled(pred, file, ", or give --load")
        with naming(file), failing_on(fail_on):
            better = (calibrator if load else calibrator.fit(pred)).transform(pred)
        notes = [*better.notes, *write_calibrated(loaded, better, out)]
        if save:
            calibrator.save(save)
    tell_notes(notes, warned)
    chosen = getattr(calibrator, "chosen", calibrator.name)
    changed = int((better.probs.argmax(1) != pred.probs.argmax(1)).sum())
    typer.echo(
        f"Wrote {len(pred.labels):,} rows to {out}. Calibrator: {chosen}. Predicted classes changed: {changed:,}."
    )
    tell_reading(pred.reading)


def _new_rules(
    coverage: float | None, error: float | None, confidence: float | None, by: str | None, seed: int, per_batch: bool
) -> dict[str, Any]:
    """The rules that were asked for, by kind. If neither was, both."""
    both = coverage is None and error is None
    rules: dict[str, Any] = {}
    if both or error is not None:
        options = {"error": error, "confidence": confidence, "seed": seed, "per_batch": per_batch}
        given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        rules["acceptance"] = gu.Acceptance(**given)
    elif confidence is not None or per_batch:
        raise gu.InputError(f"{'--per-batch' if per_batch else '--confidence'} belongs to --error, which is not given")
    if both or coverage is not None:
        rules["sets"] = gu.PredictionSets(
            gu.PredictionSets.coverage if coverage is None else coverage, by=by, seed=seed
        )
    elif by is not None:
        raise gu.InputError("--by belongs to --coverage, which is not given")
    return rules


def _describe(rules: dict[str, Any], decided: Any, pred: "gu.Predictions") -> tuple[dict[str, Any], list[str]]:
    """The new columns, and a line on each rule. Labelled test rows only add to that line."""
    import numpy as np

    from ..decisions.rule import percent
    from ..files.writing import set_texts

    predicted = pred.probs.argmax(1).numpy()
    labels = pred.labels.numpy()
    test = pred.mask().numpy()
    columns = {"predicted": np.array(pred.class_names, dtype=object)[predicted], "chance_right": decided.chance}
    lines = []
    if rule := rules.get("acceptance"):
        accepted = columns["accept"] = decided.by_kind["acceptance"]
        among = "of them" if rule.per_batch else "in the long run"
        aim = f"at most {percent(rule.error)} wrong {among}, with {percent(rule.confidence)} confidence"
        lines.append(f"Accepted: {accepted.sum():,} rows ({100 * accepted.mean():.1f} %), for {aim}.")
        if len(wrong := (predicted != labels)[test & accepted]):
            lines[-1] += f" Of the {len(wrong):,} accepted test rows, {100 * wrong.mean():.1f} % are wrong."
    if rule := rules.get("sets"):
        sets = decided.by_kind["sets"]
        columns |= {"prediction_set": set_texts(sets, pred.class_names), "set_size": sets.sum(1)}
        lines.append(f"Sets: {sets.sum(1).mean():.2f} classes on average, for a coverage of {percent(rule.coverage)}.")
        if len(covered := sets[test, labels[test]]):
            lines[-1] += f" Of the {len(covered):,} test rows, {100 * covered.mean():.1f} % are covered."
    return columns, lines


def decide(
    file: File,
    out: Annotated[Path, Option(metavar="FILE", help="The input with its decisions: .csv, .csv.gz or .parquet.")],
    coverage: Annotated[
        float | None, Option(metavar="P", help="Make sets that hold the true class with this probability, such as 0.9.")
    ] = None,
    error: Annotated[
        float | None,
        Option(metavar="P", help="Accept rows while at most this share is wrong in the long run, such as 0.05."),
    ] = None,
    confidence: Annotated[
        float | None, Option(metavar="P", help="The probability that --error is kept. [default: 0.9]")
    ] = None,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Keep --coverage for each of this column's values, or each 'class'.")
    ] = None,
    edges: Edges = None,
    features: Features = None,
    id: Id = None,
    label: Label = None,
    split: Parts = None,
    save: Annotated[Path | None, Option(metavar="FILE", help="Also save the fitted rules, as .npz.")] = None,
    load: Annotated[Path | None, Option(metavar="FILE", help="Apply saved rules; needs no labels.")] = None,
    seed: Seed = 0,
    encoding: Encoding = None,
    decimal: Decimal = None,
    prob: Prob = None,
    logit: Logit = None,
    per_batch: Annotated[
        bool, Option("--per-batch", help="Keep --error among the rows of each file, and not only in the long run.")
    ] = False,
    fail_on: FailOn = None,
) -> None:
    """Write each row's chance of being right, whether to accept it, and its set of plausible classes.

    The calib rows, or else the val rows, set the thresholds. Without --coverage, --error and --load, it takes
    --coverage 0.9 and --error 0.05.
    """
    from ..core.storage import naming
    from ..decisions.rule import decide_together, load_together, save_together
    from ..files.columns import Choices
    from ..files.predictions import load_file
    from ..files.sources import Source
    from ..files.writing import TABLE_SUFFIXES, write_decided

    with plain_errors() as warned:
        check_outputs([file, edges, features, load], [out, save])
        check_save(save)
        check_suffix("--out", out, *TABLE_SUFFIXES)
        options = {
            "--coverage": coverage,
            "--error": error,
            "--confidence": confidence,
            "--by": by,
            "--seed": seed or None,
            "--per-batch": per_batch or None,
        }
        if load and (given := [name for name, value in options.items() if value is not None]):
            raise gu.InputError(f"--load applies saved rules, so {given[0]} cannot be given too")
        rules = load_together(load) if load else _new_rules(coverage, error, confidence, by, seed, per_batch)
        by = getattr(rules.get("sets"), "by", None)
        groups = () if by in (None, "class") else [str(by)]
        choices = Choices(id, label, split, groups, prob or (), logit or ())
        loaded = load_file(Source(file, "file", encoding, decimal), edges, features, choices)
        pred = loaded.pred
        if not load:
            _check_labelled(pred, file, ", or give --load")
        each = list(rules.values())
        with naming(file), failing_on(fail_on):
            decided = decide_together(each, pred, fit=not load)
        columns, lines = _describe(rules, decided, pred)
        notes = [*pred.notes, *decided.notes, *write_decided(loaded, columns, out)]
        if save:
            save_together(each, save)
    tell_notes(notes, warned)
    typer.echo("\n".join([f"Wrote {len(pred.labels):,} rows to {out}.", *lines]))
    tell_reading(pred.reading)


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
