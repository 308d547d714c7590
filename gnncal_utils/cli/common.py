"""What all commands share: one line for each error, warning and note."""

import io
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer
from typer import Option

import gnncal_utils as gu

Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]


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

    with warnings.catch_warnings():
        warnings.showwarning = show
        try:
            yield warned
        except (gu.InputError, OSError) as error:
            tell("error", error)
            raise typer.Exit(2) from None
