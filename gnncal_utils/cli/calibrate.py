"""`gnncal calibrate`: from a file of predictions to a better one."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import gnncal_utils as gu

from .common import (
    Device,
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
    Multilabel,
    Parts,
    Positive,
    Prob,
    Seed,
    check_labelled,
)


def _predicted(pred: "gu.Predictions | gu.MultiLabel") -> Any:
    return pred.probs > 0.5 if isinstance(pred, gu.MultiLabel) else pred.probs.argmax(1)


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
    positive: Positive = None,
    multilabel: Multilabel = False,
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
        multilabel = multilabel or bool(calibrator.tasks)
        choices = Choices(id, label, split, (), prob or (), logit or (), positive=positive, multilabel=multilabel)
        loaded = load_file(Source(file, "file", encoding, decimal), edges, features, choices)
        pred = loaded.pred
        if not load:
            check_labelled(pred, file, ", or give --load")
        with naming(file), failing_on(fail_on):
            better = (calibrator if load else calibrator.fit(pred)).transform(pred)  # type: ignore[type-var]
        notes = [*better.notes, *write_calibrated(loaded, better, out)]
        if save:
            calibrator.save(save)
    tell_notes(notes, warned)
    chosen = getattr(calibrator, "chosen", calibrator.name)
    changed = int((_predicted(better) != _predicted(pred)).sum())
    typer.echo(
        f"Wrote {len(pred.labels):,} rows to {out}. Calibrator: {chosen}. Predicted classes changed: {changed:,}."
    )
    tell_reading(pred.reading)
