"""A folder for the results of one audit, so that they never replace or join those of other predictions."""

import hashlib
import re
from pathlib import Path

from ..core import storage
from ..core.predictions import Predictions
from ..core.split import parts_of

RECORD = "audit-source.txt"
RESULTS = ("audit.html", "calibrated.npz", "calibrator.npz")


def folder_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name)[:60].strip("._") or "model"


def fingerprint(pred: Predictions) -> str:
    """Eight characters that stand for the scores, the labels and the split."""
    digest = hashlib.sha256()
    for values in (pred.logits, pred.labels, *map(pred.mask, parts_of(pred.split))):
        digest.update(values.numpy().tobytes())
    return digest.hexdigest()[:8]


def claim(folder: Path, source: str, *, unmarked_is_ours: bool) -> Path:
    """`folder`, unless it holds the results of another `source`; then a folder inside it, named after the source.

    `unmarked_is_ours` says whose results are those that were written before folders recorded their source.
    """
    with storage.naming(folder):
        if (folder / RECORD).exists():
            ours = (folder / RECORD).read_text(encoding="utf-8", errors="replace").strip() == source.strip()
        else:
            ours = unmarked_is_ours
        taken = not ours and any((folder / name).exists() for name in RESULTS)
    if taken:
        folder = folder / f"{folder_name(source.split(' ')[0])}-{hashlib.sha256(source.encode()).hexdigest()[:8]}"
    storage.write_text(folder / RECORD, f"{source}\n")
    return folder
