"""`gnncal decide`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import gnncal_utils as gu

from .common import plain_errors, printable, tell
from .files import Edges, Features, File, Id, Label, Parts, Seed, _check_outputs, _check_suffix


def _new_rules(
    coverage: float | None, error: float | None, confidence: float | None, by: str | None, seed: int
) -> dict[str, Any]:
    """The rules that were asked for, by kind. If neither was, both."""
    both = coverage is None and error is None
    rules: dict[str, Any] = {}
    if both or error is not None:
        options = {"error": error, "confidence": confidence, "seed": seed}
        given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        rules["acceptance"] = gu.Acceptance(**given)
    elif confidence is not None:
        raise gu.InputError("--confidence belongs to --error, which is not given")
    if both or coverage is not None:
        rules["sets"] = gu.PredictionSets(
            gu.PredictionSets.coverage if coverage is None else coverage, by=by, seed=seed
        )
    elif by is not None:
        raise gu.InputError("--by belongs to --coverage, which is not given")
    return rules


def _apply(rules: dict[str, Any], view: Any, pred: "gu.Predictions") -> tuple[dict[str, Any], list[str]]:
    """The new columns, and a line on each rule. Labelled test rows only add to that line."""
    import numpy as np

    from ..decisions.rule import percent
    from ..files.decided_files import set_texts

    predicted = pred.probs.argmax(1).numpy()
    labels = pred.labels.numpy()
    test = pred.mask().numpy()
    columns = {"predicted": np.array(pred.class_names, dtype=object)[predicted], "chance_right": view.chance}
    lines = []
    if rule := rules.get("acceptance"):
        accepted = columns["accept"] = rule._decide(view)
        aim = f"at most {percent(rule.error)} wrong, with {percent(rule.confidence)} confidence"
        lines.append(f"Accepted: {accepted.sum():,} rows ({100 * accepted.mean():.1f} %), for {aim}.")
        if len(wrong := (predicted != labels)[test & accepted]):
            lines[-1] += f" Of the {len(wrong):,} accepted test rows, {100 * wrong.mean():.1f} % are wrong."
    if rule := rules.get("sets"):
        sets = rule._decide(view)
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
        float | None, Option(metavar="P", help="Accept rows while at most this share is wrong, such as 0.05.")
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
) -> None:
    """Write each row's chance of being right, whether to accept it, and its set of plausible classes.

    The calib rows, or else the val rows, set the thresholds. Without --coverage, --error and --load, it takes
    --coverage 0.9 and --error 0.05.
    """
    from ..core.storage import naming
    from ..decisions.loading import load_together
    from ..decisions.rule import fit_together, save_together
    from ..files import prediction_files
    from ..files.decided_files import write_decided
    from ..files.table_columns import Choices
    from ..files.table_output import TABLE_SUFFIXES

    with plain_errors() as warned:
        _check_outputs([file, edges, features, load], [out, save])
        _check_suffix("--out", out, *TABLE_SUFFIXES)
        options = {
            "--coverage": coverage,
            "--error": error,
            "--confidence": confidence,
            "--by": by,
            "--seed": seed or None,
        }
        if load and (given := [name for name, value in options.items() if value is not None]):
            raise gu.InputError(f"--load applies saved rules, so {given[0]} cannot be given too")
        rules = load_together(load) if load else _new_rules(coverage, error, confidence, by, seed)
        by = getattr(rules.get("sets"), "by", None)
        groups = () if by in (None, "class") else [str(by)]
        loaded = prediction_files.load(file, edges, features, Choices(id, label, split, groups))
        pred = loaded.pred
        if not load and (pred.labels < 0).all():
            raise gu.InputError(f"{file}: no row has a label; name their column with --label, or give --load")
        each = list(rules.values())
        with naming(file):
            view = each[0]._view(pred) if load else fit_together(each, pred)
            columns, lines = _apply(rules, view, pred)
        of_fit = [f"When the rule was fitted: {note}" if load else note for rule in each for note in rule.notes]
        notes = [*pred.notes, *view.notes, *of_fit, *write_decided(loaded, columns, out)]
        if save:
            save_together(each, save)
    said = {warning.lower().rstrip(".") for warning in warned}
    for note in dict.fromkeys(notes):
        if note.lower().rstrip(".") not in said:
            tell("note", note)
    typer.echo("\n".join([f"Wrote {len(pred.labels):,} rows to {out}.", *lines]))
    for topic, text in pred.reading.items():
        typer.echo(f"{topic.capitalize()}: {printable(text)}")
