"""`gnncal decide`: from a file of predictions to decisions."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import gnncal_utils as gu

from .common import (
    check_outputs,
    check_save,
    check_suffix,
    failing_on,
    plain_errors,
    tell_notes,
    tell_reading,
)
from .options import (
    Decimal,
    Edges,
    Encoding,
    FailOn,
    Features,
    File,
    Id,
    Label,
    Logit,
    Parts,
    Prob,
    Seed,
    check_labelled,
)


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
            check_labelled(pred, file, ", or give --load")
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
