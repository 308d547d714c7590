"""What the package tells a user beside a result: notes and warnings, each with a code that programs can test."""

import inspect
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Self

from tqdm import tqdm

from .errors import InputError

PACKAGE = str(Path(__file__).parents[1])
UNCODED = "other"  # the code of a user's own text, and of a note that was saved without a code

_ON_COMMAND_LINE = ContextVar("on_command_line", default=False)


class Note(str):
    """A text for people, with a `code` for programs. The wording may change in a later release; the code stays."""

    code: str

    def __new__(cls, code: str, text: str) -> Self:
        note = super().__new__(cls, text)
        note.code = code
        return note

    def __reduce__(self) -> tuple[type[Self], tuple[str, str]]:
        return type(self), (self.code, str(self))


def as_note(text: object) -> Note:
    return text if isinstance(text, Note) else Note(UNCODED, str(text))


def codes_of(notes: Iterable[object]) -> list[str]:
    return [as_note(note).code for note in notes]


def saved_notes(meta: Mapping[str, Any]) -> list[Note]:
    """The notes in a file's metadata: the texts `notes`, and their `note_codes`, which older files lack."""
    try:
        texts = [str(text) for text in meta.get("notes") or ()]
        if "note_codes" in meta:
            return [Note(code, text) for code, text in zip(meta["note_codes"], texts, strict=True)]
    except (TypeError, ValueError):
        raise InputError("its header is damaged; save it again") from None
    from ..legacy.predictions import code_of

    return [Note(code_of(text), text) for text in texts]


class CalibrationWarning(UserWarning):
    """A result was computed, but the data cannot support what was asked. Its `code` says what kind of doubt it is."""

    @property
    def code(self) -> str:
        return as_note(self.args[0]).code if self.args else UNCODED


class ShiftWarning(CalibrationWarning):
    """New scores differ clearly from those of a fit, so the calibrator or rule may not hold for them.

    The message says what moved. It is no estimate of the new error: only labels give that.
    """


def warn(note: Note, category: type[CalibrationWarning] = CalibrationWarning) -> None:
    """Give the note as a warning, which points at the first caller outside the package."""
    frame = inspect.currentframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(PACKAGE):
        frame = frame.f_back
        level += 1
    warnings.warn(category(note), stacklevel=level)


def warn_and_keep(note: Note, notes: list[Note]) -> None:
    """Warn now, and keep the note for whoever sees the result later."""
    notes.append(note)
    warn(note)


@contextmanager
def caught_notes() -> Iterator[list[Note]]:
    """Collect the package's warnings, each once, in place of giving them. The list is filled when the block ends.

    Other libraries' warnings are passed on.
    """
    notes: list[Note] = []
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", CalibrationWarning)
            yield notes
    finally:
        for warning in caught:
            if not isinstance(warning.message, CalibrationWarning):
                warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
            elif str(warning.message) not in notes:
                notes.append(Note(warning.message.code, str(warning.message)))


@contextmanager
def command_line() -> Iterator[None]:
    """Inside this block, messages name flags in place of arguments."""
    token = _ON_COMMAND_LINE.set(True)
    try:
        yield
    finally:
        _ON_COMMAND_LINE.reset(token)


def option(name: str, value: str | bool | None = None, *, flag: str | None = None) -> str:
    """An option as this user would write it: `--id none` on the command line, and `id='none'` in Python.

    `flag` is its name on the command line, where that differs. The value True makes it a switch.
    """
    if _ON_COMMAND_LINE.get():
        return f"--{flag or name}" if value is None or value is True else f"--{flag or name} {value}"
    return f"{name}=" if value is None else f"{name}={value!r}"


def listed(names: Iterable[str], most: int = 8) -> str:
    """The names in quotes, and a count in place of those after the first `most`."""
    quoted = [repr(name[:40]) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def progress(items: Iterable[Any] | None, title: str, **options: Any) -> tqdm:
    """A progress bar. In a notebook it goes to standard output, since Jupyter paints the other stream red."""
    if type(sys.stdout).__module__.startswith("ipykernel"):
        options |= {"file": sys.stdout, "leave": False}
    return tqdm(items, title, mininterval=1, **options)
