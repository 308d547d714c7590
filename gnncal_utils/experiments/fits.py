"""Fitting a calibrator for a table. A notebook often wants the same fit again, so a study remembers the slow ones."""

import copy
import hashlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict
from typing import Any

from ..calibrators.base import Calibrator
from ..calibrators.registry import make_calibrator
from ..core.notes import CalibrationWarning
from ..core.predictions import Predictions

Fits = dict[str, Calibrator]
REMEMBERED = ("cagcn", "gats")  # they read nothing that `_key` leaves out
_memory: ContextVar[Fits | None] = ContextVar("fits", default=None)


@contextmanager
def remembering(fits: Fits) -> Iterator[None]:
    """Inside, `fitted` looks in `fits` first, and adds to them."""
    token = _memory.set(fits)
    try:
        yield
    finally:
        _memory.reset(token)


def _key(calibrator: Calibrator, pred: Predictions) -> str:
    digest = hashlib.sha256(repr([calibrator.name, asdict(calibrator), pred.class_names, pred.calibrated_by]).encode())
    for values in (pred.logits, pred.labels, pred.edge_index, *map(pred.mask, ("train", "val", "calib"))):
        digest.update(b"" if values is None else values.numpy().tobytes())
    return digest.hexdigest()


def fitted(pred: Predictions, name: str, **options: Any) -> Any:
    """The fitted calibrator. It does not warn of a worse NLL or an absent class, since a table shows their effect."""
    calibrator = make_calibrator(name, **options)
    fits = _memory.get()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* raises the NLL|no validation node has the class", CalibrationWarning)
        if fits is None or name not in REMEMBERED:
            return calibrator.fit(pred)
        key = _key(calibrator, pred)
        if key not in fits:
            fits[key] = calibrator.fit(pred)
    return copy.deepcopy(fits[key])
