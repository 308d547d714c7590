"""The options that name a user's files and their columns."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import gnncal_utils as gu

File = Annotated[Path, Argument(metavar="FILE", help="Predictions as CSV (also packed), Parquet, .xlsx or .npz.")]
Edges = Annotated[Path | None, Option(metavar="FILE", help="An edge list, by node id or else by row number.")]
Features = Annotated[Path | None, Option(metavar="FILE", help="Node features: a table, .npy or .npz.")]
Id = Annotated[str | None, Option("--id", metavar="COLUMN", help="The node ids, or none for row numbers.")]
Label = Annotated[
    str | None, Option("--label", metavar="COLUMN", help="The true classes, or none. For several tasks: A,B.")
]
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
Positive = Annotated[
    str | None, Option(metavar="CLASS", help="The class to find. [default: 1, True or yes; else the rarer of two]")
]
Multilabel = Annotated[bool, Option("--multilabel", help="Each column of scores is a yes/no task of its own.")]
FailOn = Annotated[
    str | None, Option(metavar="shift", help="Write nothing, and exit with 1, if the rows are unlike those of the fit.")
]


def check_labelled(pred: "gu.Predictions | gu.MultiLabel", file: Path, remedy: str = "") -> None:
    if (pred.labels < 0).all():
        raise gu.InputError(f"{file}: no row has a label; name their column with --label{remedy}")
