"""What all commands share: one line for each error, warning and note, and the checks on their outputs."""

import io
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import gnncal_utils as gu

from ..core.notes import command_line

Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
OTHER_FORMATS = (".csv", ".tsv", ".txt", ".gz", ".parquet", ".xlsx", ".xls", ".json", ".yaml", ".yml", ".html", ".npy")


def printable(message: object) -> str:
    return "".join(character if character.isprintable() else " " for character in str(message))


def tell(kind: str, message: object) -> None:
    typer.echo(f"{kind}: {printable(message)}", err=True)


@contextmanager
def plain_errors() -> Iterator[list[str]]:
    """Bad input is one line on standard error and exit status 2. A warning is one line too, and is listed."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows, redirected output lacks most characters
        sys.stdout.reconfigure(errors="backslashreplace")
    warned: list[str] = []

    def show(message: object, *_: object, **__: object) -> None:
        if str(message) not in warned:
            warned.append(str(message))
            tell("warning", message)

    with command_line(), warnings.catch_warnings():
        warnings.showwarning = show
        try:
            yield warned
        except (gu.InputError, OSError) as error:
            tell("error", error)
            raise typer.Exit(2) from None


@contextmanager
def failing_on(fail_on: str | None) -> Iterator[None]:
    """With `--fail-on shift`, a `ShiftWarning` inside the block ends the command with exit status 1."""
    if fail_on not in (None, "shift"):
        raise gu.InputError(f"--fail-on must be shift; got {fail_on!r}")
    with warnings.catch_warnings():
        if fail_on:
            warnings.simplefilter("error", gu.ShiftWarning)
        try:
            yield
        except gu.ShiftWarning as shift:
            tell("error", f"{shift}. Nothing was written")
            raise typer.Exit(1) from None


def tell_notes(notes: Iterable[str], warned: list[str]) -> None:
    for note in dict.fromkeys(notes):
        if note not in warned:
            tell("note", note)


def tell_reading(reading: Mapping[str, str]) -> None:
    for topic, text in reading.items():
        typer.echo(f"{topic.capitalize()}: {printable(text)}")


def check_suffix(flag: str, path: Path | None, *suffixes: str) -> None:
    if path and not path.name.lower().endswith(suffixes):
        raise gu.InputError(f"{path}: {flag} must end in {' or '.join(suffixes)}")


def check_save(path: Path | None) -> None:
    """A fit is saved as `.npz`, under any name that does not pass it off as another format."""
    if path and path.suffix.lower() in OTHER_FORMATS:
        raise gu.InputError(f"{path}: --save writes an .npz archive, and no {path.suffix} file; end the name in .npz")


def check_outputs(inputs: list[Path | None], outputs: list[Path | None]) -> None:
    """Each output can be written, and is no input and no other output."""
    from ..core.storage import check_writable

    taken = [path for path in inputs if path]
    for output in filter(None, outputs):
        check_writable(output)
        for other in taken:
            linked = output.exists() and os.path.exists(other) and output.samefile(other)
            if linked or os.path.realpath(output) == os.path.realpath(other):
                raise gu.InputError(f"{output}: writing it would overwrite {other}; choose another name")
        taken.append(output)
