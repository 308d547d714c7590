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
    printable,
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
    Multilabel,
    Parts,
    Positive,
    Prob,
    Seed,
    check_labelled,
)


def _new_threshold(aims: dict[str, Any], options: dict[str, Any]) -> "gu.Threshold":
    """`aims` and `options` are those that were given."""
    if others := [name for name in ("coverage", "error", "per_batch") if name in options]:
        raise gu.InputError(f"{_flag(next(iter(aims)))} cannot be given with {_flag(others[0])}; run once for each")
    if "costs" in aims:
        if "confidence" in options:
            raise gu.InputError("--costs carries no guarantee, so it takes no --confidence")
        try:
            false_alarm, miss = map(float, aims["costs"].split(","))
        except ValueError:
            raise gu.InputError(f"--costs takes two numbers, such as 1,10; got {aims['costs']!r}") from None
        aims = aims | {"costs": (false_alarm, miss)}
    return gu.Threshold(**aims, **options)


def _new_rules(options: dict[str, Any]) -> dict[str, Any]:
    """By kind, the rules that the given `options` ask for. If they ask for none, acceptance and sets."""

    def given(*names: str) -> dict[str, Any]:
        return {name: options[name] for name in names if name in options}

    if aims := given("precision", "recall", "costs"):
        return {"threshold": _new_threshold(aims, given(*(name for name in options if name not in aims)))}
    if "coverage" not in options and "error" in options:
        return {"acceptance": gu.Acceptance(**options)}
    sets = {"sets": gu.PredictionSets(**given("coverage", "by", "seed"))}
    if "coverage" not in options or "error" in options:
        return {"acceptance": gu.Acceptance(**given("error", "confidence", "seed", "per_batch"))} | sets
    if stray := given("per_batch", "confidence"):
        raise gu.InputError(f"{_flag(next(iter(stray)))} belongs to --error, which is not given")
    return sets


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _class_of_column(title: str, rule: "gu.Threshold") -> str | None:
    """The class that a single column of scores is about: the one that its title names, or else the rule's.

    A new file may have no labels that show the classes, but the saved rule knows them.
    """
    from ..files.columns import plain
    from ..files.prediction_tables import SCORE_WORDS

    named = plain(SCORE_WORDS.sub("", title))
    return next((name for name in rule.class_names if plain(name) == named), rule.positive)


def _describe_flags(rule: "gu.Threshold", decided: Any, pred: Any) -> tuple[dict[str, Any], list[str]]:
    """As `_describe`, for a threshold. Each task gets its own columns and its own line."""
    flags = decided.by_kind["threshold"]
    if not rule.tasks:
        columns = {"chance_positive": decided.chance, "flag": flags}
        return columns, [*str(rule).splitlines(), f"Flagged: {_outcome(rule, flags, pred)}"]
    columns = {}
    lines = str(rule).splitlines()
    for (name, task), flagged, chance in zip(pred.items(), flags.T, decided.chance.T, strict=True):
        columns |= {f"chance_{name}": chance, f"flag_{name}": flagged}
        lines.append(f"Flagged for {name!r}: {_outcome(rule, flagged, task)}")
    return columns, lines


def _outcome(rule: "gu.Threshold", flagged: Any, pred: "gu.Predictions") -> str:
    text = f"{flagged.sum():,} rows ({100 * flagged.mean():.1f} %)."
    test = pred.mask().numpy()
    if not test.any():
        return text
    positive = pred.labels.numpy()[test] == (1 if rule.tasks else rule.positive_in(pred))
    found = flagged[test] & positive
    return (
        f"{text} Among the {test.sum():,} test rows: {found.sum():,} of {positive.sum():,} positives, "
        f"and {(flagged[test] & ~positive).sum():,} false alarms."
    )


def _describe(rules: dict[str, Any], decided: Any, pred: Any) -> tuple[dict[str, Any], list[str]]:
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
        aim += f", for each {rule.by}" if rule.by else ""
        lines.append(f"Accepted: {accepted.sum():,} rows ({100 * accepted.mean():.1f} %), for {aim}.")
        if len(wrong := (predicted != labels)[test & accepted]):
            lines[-1] += f" Of the {len(wrong):,} accepted test rows, {100 * wrong.mean():.1f} % are wrong."
    if rule := rules.get("sets"):
        sets = decided.by_kind["sets"]
        columns |= {"prediction_set": set_texts(sets, pred.class_names), "set_size": sets.sum(1)}
        aim = f"a coverage of {percent(rule.coverage)}" + (f" for each {rule.by}" if rule.by else "")
        lines.append(f"Sets: {sets.sum(1).mean():.2f} classes on average, for {aim}.")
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
        float | None,
        Option(metavar="P", help="The probability that --error, --precision or --recall is kept. [default: 0.9]"),
    ] = None,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Keep the promise for each of this column's values, or each 'class'.")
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
    precision: Annotated[
        float | None, Option(metavar="P", help="Flag rows, of which at least this share is of the positive class.")
    ] = None,
    recall: Annotated[
        float | None, Option(metavar="P", help="Flag at least this share of the positive class, such as 0.9.")
    ] = None,
    costs: Annotated[
        str | None, Option(metavar="A,B", help="Flag at the least cost, if a false alarm costs A and a miss B.")
    ] = None,
    positive: Positive = None,
    multilabel: Multilabel = False,
) -> None:
    """Write whether to accept each row and its set of plausible classes, or whether to flag it as positive.

    The calib rows, or else the val rows, set the thresholds. If no rule is asked for or loaded, it takes
    --coverage 0.9 and --error 0.05.
    """
    from ..core.notes import Note
    from ..core.positive import GUESSED
    from ..core.predictions import changed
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
        options = {"coverage": coverage, "error": error, "precision": precision, "recall": recall, "costs": costs}
        options |= {"confidence": confidence, "by": by, "seed": seed or None, "per_batch": per_batch or None}
        options = {name: value for name, value in options.items() if value is not None}
        if load and options:
            raise gu.InputError(f"--load applies saved rules, so {_flag(next(iter(options)))} cannot be given too")
        rules: dict[str, Any] = load_together(load) if load else _new_rules(options)
        each = list(rules.values())
        threshold = rules.get("threshold")
        has_tasks = bool(threshold and threshold.tasks)

        scores = prob or logit or []
        reads_by_rule = load and threshold and not has_tasks and len(scores) == 1 and not multilabel
        reads_by_rule = reads_by_rule and positive in (None, rules["threshold"].positive)
        positive = _class_of_column(scores[0], rules["threshold"]) if reads_by_rule else positive
        groups = [rule.by for rule in each if rule.by not in (None, "class")]
        choices = Choices(id, label, split, groups, prob or (), logit or (), False, positive, multilabel or has_tasks)
        loaded = load_file(Source(file, "file", encoding, decimal), edges, features, choices)
        pred: Any = changed(loaded.pred, positive=None) if reads_by_rule else loaded.pred  # type: ignore[arg-type]
        if isinstance(pred, gu.MultiLabel) and not (has_tasks if load else threshold):
            remedy = f"{load} was fitted on one task" if load else "give --precision, --recall or --costs"
            raise gu.InputError(f"{file} was read as several yes/no tasks, which need a threshold each; {remedy}")
        if not load:
            check_labelled(pred, file, ", or give --load")

        with naming(file), failing_on(fail_on):
            decided = threshold.decide(pred, fit=not load) if threshold else decide_together(each, pred, fit=not load)
        columns, lines = _describe_flags(threshold, decided, pred) if threshold else _describe(rules, decided, pred)
        notes = [note for note in pred.notes if note.code != GUESSED or (threshold and not load)]
        notes += [*decided.notes, *write_decided(loaded._replace(pred=pred), columns, out)]
        if by and len(rules) > 1:
            notes.append(Note("by_only_for_sets", "--by applies to the sets. For acceptance too, run --error alone."))
        if save:
            save_together(each, save)
    tell_notes(notes, warned)
    typer.echo("\n".join(map(printable, [f"Wrote {len(pred.labels):,} rows to {out}.", *lines])))
    tell_reading(pred.reading)
