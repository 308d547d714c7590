"""Predictions as CSV: one row a node."""

import csv
import gzip
import re
import unicodedata
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .. import storage
from ..arrays import UNLABELLED
from ..errors import InputError, RowError
from ..predictions import Predictions, check_predictions
from ..split import PARTS, Split
from .text_table import Table, TextFile, escape

COLUMN = re.compile(r"(node|label|split)|(prob|logit)(?:\s*_\s*|\s+)(.+)|(emb)[\s_]+(\d+)", re.IGNORECASE | re.DOTALL)
UNKNOWN = ("", "na", "n/a", "#n/a", "<na>", "nan", "none", "null", "?", "-")
SPLITS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "test": 2, "testing": 2}
SPLITS |= dict.fromkeys((*UNKNOWN, "unused", "unlabelled", "unlabeled"), -1)


def _columns(header: list[str], row: int) -> dict[str, dict[str, int]]:
    """For each kind of column, the place of each by its class name or number."""
    columns: dict[str, dict[str, int]] = {}
    for place, title in enumerate(header):
        if match := COLUMN.fullmatch(title):
            kind, *name = filter(None, match.groups())
            if columns.setdefault(kind.lower(), {}).setdefault("".join(name), place) != place:
                raise InputError(f"row {row}: the column {title!r} appears twice")
    if "prob" in columns and "logit" in columns:
        raise InputError(f"row {row}: there are both prob_ and logit_ columns; keep one kind")
    if "label" not in columns:
        raise InputError(f"row {row}: there is no label column; add one, with empty cells for unknown labels")
    if len(columns.get("prob") or columns["logit"]) < 2:
        raise InputError(f"row {row}: there is a column for only one class; give one for every class")
    return columns


def whole_number(text: str) -> int | None:
    """2 for `2`, `2.0` and `2,0`."""
    match = re.fullmatch(r"([+-]?\d{1,15})(?:[.,]0*)?", text.strip())
    return int(match[1]) if match else None


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _labels(table: Table, column: int, names: list[str]) -> np.ndarray:
    """Each row's class, by name or else by index. A name takes the letter case that the labels give it."""
    codes, found = pd.factorize(table.texts(column))
    texts, numbers = [text.strip() for text in found], [whole_number(name) for name in names]

    def by_name(text: str) -> int | None:
        number = whole_number(text)
        for options, key in ((names, text), (list(map(_folded, names)), _folded(text)), (numbers, number)):
            if key is not None and list(options).count(key) == 1:
                return list(options).index(key)
        return UNLABELLED if text.lower() in UNKNOWN or number == UNLABELLED else None

    def by_index(text: str) -> int | None:
        number = whole_number(text)
        return by_name(text) if number is None else number if UNLABELLED <= number < len(names) else None

    classes = [by_name(text) for text in texts[: 10 * len(names) + 100]]
    if None in classes:
        # Where class names are numbers too, the labels are all names or all indices.
        indexed = [by_index(text) for text in texts[: len(classes)]]
        if None in indexed:
            position = int(np.argmax(codes == (classes if any(numbers) else indexed).index(None)))
            known = (
                f"a class of the columns ({', '.join(map(repr, names[:8]))}) nor an index from 0 to {len(names) - 1}"
            )
            raise table.fault(position, f"the label {texts[codes[position]][:40]!r} is neither {known}")
        classes = indexed
    if len(classes) < len(texts):
        raise InputError(f"the label column holds {len(texts)} different texts for {len(names)} classes")
    for text, label in zip(texts, classes, strict=True):
        if label is not None and label >= 0 and _folded(text) == _folded(names[label]) and names[label] not in texts:
            names[label] = text
    return np.array(classes)[codes]


def _split(table: Table, column: int) -> Split:
    codes, found = pd.factorize(table.texts(column))
    roles = np.array([SPLITS.get(text.strip().lower(), -2) for text in found])[codes]
    if (roles == -2).any():
        position = int(roles.argmin())
        raise table.fault(
            position, f"the split {found[codes[position]][:40]!r} is not one of train, val, test or empty"
        )
    return Split(*(roles == role for role in range(3)))


def read_csv(path: storage.PathLike) -> Predictions:
    file = TextFile(path)

    def is_header(cells: list[str], least: int) -> bool:
        matches = [match for cell in cells if (match := COLUMN.fullmatch(cell))]
        return len(matches) >= least and any(match[2] for match in matches)

    found = file.find(lambda cells: is_header(cells, 2)) or file.find(lambda cells: is_header(cells, 1))
    if found is None:
        raise InputError("no header row was found; it needs label, and prob_CLASS or logit_CLASS for each class")
    delimiter, number, header = found
    columns = _columns(header, number + 1)
    kind = "prob" if "prob" in columns else "logit"
    embedding = [place for _, place in sorted(columns.get("emb", {}).items(), key=lambda item: int(item[0]))]
    table = file.read(delimiter, number + 1, header, [*columns[kind].values(), *embedding])
    if table.cells.empty:
        raise InputError("there are no rows below the header")
    names = list(columns[kind])
    parts: dict[str, Any] = {f"{kind}s": np.column_stack([table.numbers(place) for place in columns[kind].values()])}
    parts["labels"] = _labels(table, columns["label"][""], names)
    if embedding:
        parts["embedding"] = np.column_stack([table.numbers(place) for place in embedding])
    if "split" in columns:
        parts["split"] = _split(table, columns["split"][""])
    if "node" in columns:
        parts["node_ids"] = ids = table.texts(columns["node"][""]).to_numpy()
        if (ids == "").any():
            raise table.fault(int((ids == "").argmax()), "the node id is empty")
    try:
        return Predictions(**parts, class_names=names)
    except RowError as error:
        raise table.fault(
            error.row, f"{'the node id' if error.name == 'node_ids' else 'the row'} {error.problem}"
        ) from None


def write_csv(pred: Predictions, path: storage.PathLike) -> None:
    """Write ids, labels, split, probabilities and embedding as a table; `.gz` packs it. Edges and features stay out.

    A text that a spreadsheet would run as a formula gets an apostrophe before it, which `load_predictions` removes.
    """
    check_predictions(pred)
    columns: dict[str, Any] = {} if pred.node_ids is None else {"node": list(map(escape, pred.node_ids))}
    columns["label"] = np.array([*map(escape, pred.class_names), ""], dtype=object)[pred.labels.numpy()]
    if pred.split is not None:
        columns["split"] = np.select([getattr(pred.split, part).numpy() for part in PARTS], PARTS, "")
    columns |= {f"prob_{name}": values for name, values in zip(pred.class_names, pred.probs.numpy().T, strict=True)}
    if pred.embedding is not None:
        columns |= {f"emb_{place}": values for place, values in enumerate(pred.embedding.numpy().T)}
    texts = "".join([*pred.class_names, *columns.get("node", [])])
    quoting = csv.QUOTE_MINIMAL if texts.isascii() and not re.search(r"[\s;|]", texts) else csv.QUOTE_NONNUMERIC
    packed, marked = Path(path).suffix.lower() == ".gz", not texts.isascii()  # Excel needs the mark to read UTF-8
    with storage.atomic(path) as file, gzip.GzipFile("", "wb", 6, file, 0) if packed else nullcontext(file) as target:
        pd.DataFrame(columns).to_csv(
            target,
            index=False,
            quoting=quoting,
            lineterminator="\n",
            encoding="utf-8-sig" if marked else "utf-8",
            mode="wb",
        )
