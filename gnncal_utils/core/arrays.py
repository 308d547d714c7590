"""The one validator: whatever container a user passes becomes a checked CPU tensor here."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from torch import Tensor

from . import storage
from .errors import InputError, RowError
from .notes import Note, option
from .sparse import scipy_csr, sparse_tensor
from .values import canonical

ArrayLike = Any  # a list, NumPy array, pandas object or tensor
UNLABELLED = -1
MISSING_GROUP = "(missing)"
TINY = float(np.finfo(np.float32).tiny)
MOST_EMPTY = 2**16  # up to here, feature columns that hold no value cost little
NOT_FINITE = "holds NaN or infinity; correct or drop the row"


def as_tensor(name: str, value: ArrayLike) -> Tensor:
    if isinstance(value, Tensor):
        return value.detach().cpu()
    try:
        array = np.asarray(value.tolist() if np.ma.is_masked(value) else value)  # a masked entry becomes None
        if array.dtype.kind == "O":
            array = np.where(pd.isna(array), np.nan, array).astype(np.float64)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"found values of type {array.dtype}")
        dtype = np.int64 if array.dtype.kind == "u" else array.dtype.newbyteorder("=")
        return torch.from_numpy(np.require(array, dtype, ["C", "W"]))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers ({error})") from None


def refuse_rows(name: str, bad: Tensor, problem: str) -> None:
    """Raise for the first row where `bad` is set."""
    if bad.any():
        raise RowError(name, int(bad.nonzero()[0, 0]), problem)


def _as_floats(name: str, value: ArrayLike, rows: int | None = None) -> Tensor:
    """Floats of shape (N, D); a vector becomes one column. Only float64 stays float64."""
    matrix = as_tensor(name, value).to_dense()
    if matrix.dtype != torch.float64:
        matrix = matrix.float()
    if matrix.ndim not in (1, 2) or matrix.numel() == 0 or rows not in (None, len(matrix)):
        wanted = "one row a node" if rows is None else f"{rows} rows, one a node"
        raise InputError(f"{name} has shape {tuple(matrix.shape)}; expected {wanted}")
    return matrix.reshape(len(matrix), -1)


def as_matrix(name: str, value: ArrayLike, rows: int | None = None) -> Tensor:
    """Finite floats of shape (N, D)."""
    matrix = _as_floats(name, value, rows)
    if not matrix.sum().isfinite():
        refuse_rows(name, ~matrix.isfinite(), NOT_FINITE)
    return matrix


def _is_sparse(value: ArrayLike) -> bool:
    return sp.issparse(value) or (isinstance(value, Tensor) and value.layout != torch.strided)


def as_features(value: ArrayLike, rows: int) -> Tensor:
    """Like `as_matrix`, but sparse input stays sparse: CSR, with each row's columns once and in order."""
    if not _is_sparse(value):
        return as_matrix("features", value, rows)
    if isinstance(value, Tensor):
        value = scipy_csr(value.detach().cpu().to_sparse_csr().float())
    matrix = sp.csr_array(value, dtype=np.float32)
    if not matrix.has_canonical_format:  # SciPy would later sort it in place, under matrices that share its columns
        matrix = matrix.copy()
        matrix.sum_duplicates()
    if matrix.ndim != 2 or matrix.shape[0] != rows or not np.isfinite(matrix.data).all():
        raise InputError(f"features must be finite, with {rows} rows; got shape {matrix.shape}")
    return sparse_tensor(matrix)


def dense_features(value: ArrayLike, nodes: int, notes: list[Note]) -> Tensor:
    """A checked float32 copy. A very wide sparse matrix loses its empty columns, and `notes` then says so."""
    x = as_features(value, nodes)
    if not _is_sparse(x):
        return as_matrix("features", x.to(torch.float32, copy=True))
    matrix = scipy_csr(x)
    width = matrix.shape[1]
    if width > MOST_EMPTY and 4 * nodes * width > storage.ALWAYS_UNPACKED:
        used, places = np.unique(matrix.indices, return_inverse=True)
        if len(used) and width - len(used) > max(MOST_EMPTY, len(used)):
            matrix = sp.csr_array((matrix.data, places, matrix.indptr), (nodes, len(used)))
            text = f"Only {len(used):,} of the {width:,} feature columns hold a value, so x has just those, in order."
            notes.append(Note("empty_columns_dropped", text))
    storage.check_dense_size(matrix)
    return as_matrix("features", matrix.toarray())


def as_logits(value: ArrayLike) -> Tensor:
    """Logits of shape (N, K). A single column is the logit of class 1 against class 0.

    Minus infinity rules a class out, and every row must leave one in.
    """
    logits = _as_floats("logits", value)
    if logits.shape[1] == 1:
        logits = torch.cat([torch.zeros_like(logits), logits], dim=1)
    refuse_rows("logits", ~logits.amax(1).isfinite(), NOT_FINITE)
    return logits


def _if_tasks() -> str:
    told = option("multilabel", True)
    return f"If each column is a yes/no task of its own, read the file or model with {told}, or make a MultiLabel"


def rounding_step(probs: Tensor) -> float:
    """0.01, 0.001 or 0.0001 if every value was rounded to that step, else 0."""
    for step in (1e-2, 1e-3, 1e-4):
        if all(((part / step - (part / step).round()).abs() < 1e-6 / step).all() for part in (probs[:100], probs)):
            return step
    return 0.0


def implied_floor(probs: Tensor) -> float:
    """Half the step to which (N, K) probabilities were rounded, even if `as_probs` has renormalised them. Else TINY.

    A rounded row is whole numbers divided by their sum, which is near 100, 1,000 or 10,000.
    """
    rows = probs[probs.amax(1) < 1][:100].double()  # rows of 0 and 1 show no step
    leeway = min(probs.shape[1] // 2, 25)
    for total in (100, 1000, 10_000):
        sums = torch.arange(total - leeway, total + leeway + 1)
        counts = rows[:, None, :] * sums[:, None]
        whole = (counts - counts.round()).abs() < 1e-6 * total
        if len(rows) and whole.all(2).any(1).all():
            return 0.5 / total
    return TINY


def as_probs(value: ArrayLike) -> Tensor:
    """Probabilities of shape (N, K). A single column is P(class 1). Rounded rows are renormalised."""
    probs = as_matrix("probs", value)
    low, high = probs.aminmax()
    if low < 0 or high > 1 + 1e-6:
        how = f"{option('logits', flag='logit')} or logit_ columns"
        problem = f"holds a value outside [0, 1]; pass logits or log-probabilities as logits ({how})"
        if low >= 0 and probs.shape[1] > 1 and abs(probs.sum(1).median() - 100) < 3:
            problem = "holds percentages, since the rows sum to about 100; divide them by 100"
        elif low >= 0 and high <= 100 and probs.shape[1] == 1:
            problem += ", and divide percentages by 100"
        refuse_rows("probs", (probs < 0) | (probs > 1 + 1e-6), problem)
    if high > 1:
        probs = probs.clamp(max=1)
    if probs.shape[1] == 1:
        return torch.cat([1 - probs, probs], dim=1)
    total = probs @ probs.new_ones(probs.shape[1])
    error = (total - 1).abs_()
    if error.max() <= 1e-5:
        return probs
    # 0.01 covers half precision; each rounded value may be off by half a step.
    wrong = error > max(0.01, min(0.25, probs.shape[1] * rounding_step(probs) / 2)) + 1e-6
    if wrong.any():
        row = int(wrong.nonzero()[0])
        raise RowError("probs", row, f"sums to {total[row]:.4g}, not 1; give every class's probability. {_if_tasks()}")
    return torch.where(error[:, None] > 1e-5, probs / total[:, None], probs)


def as_indices(name: str, values: Tensor, low: int, high: float, hint: str) -> Tensor:
    """Whole numbers from `low` to `high`, as int64."""
    if values.is_floating_point():
        refuse_rows(name, (values != values.round()) | values.isinf(), f"is not a whole number; {hint}")
    values = values.long()
    if values.numel() and (values.min() < low or values.max() > high):
        bad = (values < low) | (values > high)
        refuse_rows(name, bad, f"{int(values[bad][0])} is out of range; {hint}")
    return values


def _fractions(values: Tensor) -> int:
    """How many values are no whole numbers."""
    return int((values.frac().abs() > 0).sum()) if values.is_floating_point() else 0


def _check_no_regression(labels: Tensor) -> None:
    """A few fractions are a slip, and are refused by their row."""
    if 4 * _fractions(labels) > labels.isfinite().sum():
        raise InputError("labels hold fractions, as a regression target or soft labels do; only classes can be scored")


def as_labels(value: ArrayLike, rows: int, classes: float) -> Tensor:
    """Classes of shape (N,). A missing value becomes -1."""
    labels = as_tensor("labels", value)
    _check_no_regression(labels)
    if labels.shape not in ((rows,), (rows, 1)):
        several = f". {_if_tasks()}" if labels.ndim == 2 else ""
        raise InputError(f"labels has shape {tuple(labels.shape)}; expected ({rows},), one class a node{several}")
    if labels.is_floating_point():
        labels = labels.masked_fill(labels.isnan(), UNLABELLED)
    hint = f"classes run from 0 to {classes - 1}, and -1 marks an unlabelled node"
    if (labels >= 2 * classes).any() and len(labels.unique()) > 20:
        hint += ". If their many values are a regression target, such as a count, they cannot be scored"
    return as_indices("labels", labels.reshape(-1), UNLABELLED, classes - 1, hint)


def check_rows(name: str, scores: Tensor, labels: Tensor) -> None:
    if scores.numel() == 0 or scores.shape[:1] != labels.shape[:1]:
        shapes = f"{name} has shape {tuple(scores.shape)} and labels has shape {tuple(labels.shape)}"
        raise InputError(f"{shapes}; both need one row a node, and at least one node")


def as_scores(probs: ArrayLike, labels: ArrayLike) -> tuple[Tensor, Tensor]:
    """Checked probabilities, with their labels."""
    probs = as_tensor("probs", probs)
    labels = as_tensor("labels", labels)
    check_rows("probs", probs, labels)
    like_probs = labels.numel() > probs.numel() or (_fractions(labels) and labels.min() >= 0 and labels.max() <= 1)
    if like_probs and not _fractions(probs):
        raise InputError("the arguments seem swapped: the order is (probs, labels), unlike scikit-learn's")
    _check_no_regression(labels)  # before the probabilities, which would be refused for a lesser cause
    probs = as_probs(probs)
    return probs, as_labels(labels, *probs.shape)


def _stored_positions(matrix: Any, nodes: float) -> Tensor:
    """The (2, E) positions of a sparse adjacency matrix's entries other than 0."""
    rows, columns = matrix.shape[0], matrix.shape[-1]
    if rows != columns or nodes not in (rows, math.inf):
        raise InputError(f"edge_index is a sparse matrix of shape {tuple(matrix.shape)}; expected (nodes, nodes)")
    if sp.issparse(matrix):
        return torch.from_numpy(np.stack(matrix.nonzero()).astype(np.int64))
    entries = matrix.detach().cpu().to_sparse_coo().coalesce()
    return entries.indices()[:, entries.values() != 0]


def as_edges(value: ArrayLike, nodes: float) -> Tensor:
    """Edges of shape (2, E), from such an array or from a sparse adjacency matrix."""
    if _is_sparse(value):
        return _stored_positions(value, nodes)
    edges = as_tensor("edge_index", value)
    if edges.numel() == 0:
        return torch.empty((2, 0), dtype=torch.long)
    if edges.ndim != 2 or len(edges) != 2:
        raise InputError(f"edge_index has shape {tuple(edges.shape)}; expected (2, edges), or a sparse adjacency")
    return as_indices("edge_index", edges.T, 0, nodes - 1, f"nodes run from 0 to {nodes - 1}").T


def as_strings(name: str, array: np.ndarray) -> np.ndarray:
    """One string for each entry of a vector of texts, bytes or numbers."""
    if array.ndim == 0 or array.size != len(array):
        raise InputError(f"{name} has shape {array.shape}; expected one value a node")
    if array.dtype.kind == "S":
        array = np.char.decode(array, "utf-8", "replace")
    return array.reshape(-1).astype(str).astype(object)


def as_texts(name: str, values: ArrayLike, count: int) -> np.ndarray:
    """`count` distinct strings. Texts keep their spelling, and the number 2019.0 becomes `2019`."""
    listed = values.tolist() if hasattr(values, "tolist") else values
    texts = np.array(
        [str(value) if isinstance(value, str | int) else canonical(value) for value in listed], dtype=object
    )
    if len(texts) != count:
        raise InputError(f"{name} has {len(texts)} entries; expected {count}")
    if len(set(texts)) < count:
        row = int(pd.Index(texts).duplicated().argmax())
        raise RowError(name, row, f"{texts[row]!r} is repeated; each must appear once")
    return texts


def as_groups(groups: Mapping[str, ArrayLike] | pd.DataFrame | None, rows: int) -> dict[str, np.ndarray]:
    """For each name, one text a row. An empty value becomes the group `(missing)`."""
    if groups is None:
        return {}
    if not isinstance(groups, Mapping | pd.DataFrame):
        raise InputError("groups must map names to one value a node, as in groups={'country': values}")
    checked = {}
    for name, given in groups.items():
        values = np.asarray(given.detach().cpu() if isinstance(given, Tensor) else given, dtype=object)
        if values.shape not in ((rows,), (rows, 1)):
            raise InputError(f"group {name!r} has shape {values.shape}; expected ({rows},), one value a node")
        codes, distinct = pd.factorize(values.reshape(-1))  # a missing value has the code -1
        texts = [canonical(value) or MISSING_GROUP for value in distinct]
        checked[str(name)] = np.array([*texts, MISSING_GROUP], dtype=object)[codes]
    return checked
