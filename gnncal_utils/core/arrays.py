"""The one validator: whatever container a user passes becomes a checked CPU tensor here."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from torch import Tensor

from .errors import InputError, RowError
from .sparse import sparse_tensor

ArrayLike = Any  # a list, NumPy array, pandas object or tensor
UNLABELLED = -1
MISSING_GROUP = "(missing)"
TINY = float(np.finfo(np.float32).tiny)


def as_tensor(name: str, value: ArrayLike) -> Tensor:
    if isinstance(value, Tensor):
        return value.detach().cpu()
    try:
        array = np.asarray(value)
        if array.dtype.kind == "O":
            array = array.astype(np.float64)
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
    matrix = as_tensor(name, value)
    if matrix.layout != torch.strided:
        matrix = matrix.to_dense()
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
        refuse_rows(name, ~matrix.isfinite(), "holds NaN or infinity; mend or drop the row")
    return matrix


def as_features(value: ArrayLike, rows: int) -> Tensor:
    """Like `as_matrix`, but sparse input stays sparse."""
    if sp.issparse(value):
        value = sparse_tensor(sp.csr_array(value))
    if not isinstance(value, Tensor) or value.layout == torch.strided:
        return as_matrix("features", value, rows)
    matrix = value.detach().cpu().to_sparse_csr().float()
    if matrix.shape[0] != rows or not matrix.values().isfinite().all():
        raise InputError(f"features must be finite, with {rows} rows; got shape {tuple(matrix.shape)}")
    return matrix


def as_logits(value: ArrayLike) -> Tensor:
    """Logits of shape (N, K). A single column is the logit of class 1 against class 0.

    Minus infinity rules a class out, and every row must leave one in.
    """
    logits = _as_floats("logits", value)
    if logits.shape[1] == 1:
        logits = torch.cat([torch.zeros_like(logits), logits], dim=1)
    refuse_rows("logits", ~logits.amax(1).isfinite(), "holds NaN or infinity; mend or drop the row")
    return logits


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
        problem = "holds a value outside [0, 1]; pass logits or log-probabilities as logits"
        refuse_rows("probs", (probs < 0) | (probs > 1 + 1e-6), problem + " (logits= or logit_ columns)")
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
        raise RowError("probs", row, f"sums to {total[row]:.4g}, not 1; give every class's probability")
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


def as_labels(value: ArrayLike, rows: int, classes: float) -> Tensor:
    labels = as_tensor("labels", value)
    if labels.shape not in ((rows,), (rows, 1)):
        raise InputError(f"labels has shape {tuple(labels.shape)}; expected ({rows},), one class a node")
    hint = f"classes run from 0 to {classes - 1}, and -1 marks an unlabelled node"
    return as_indices("labels", labels.reshape(-1), UNLABELLED, classes - 1, hint)


def as_scores(name: str, scores: ArrayLike, labels: ArrayLike) -> tuple[Tensor, Tensor]:
    """Checked `probs` or `logits`, as `name` says, with their labels."""
    scores, labels = as_tensor(name, scores), as_tensor("labels", labels)
    if scores.numel() == 0 or scores.shape[:1] != labels.shape[:1]:
        shapes = f"{name} has shape {tuple(scores.shape)} and labels has shape {tuple(labels.shape)}"
        raise InputError(f"{shapes}; both need one row a node, and at least one node")
    scores = as_probs(scores) if name == "probs" else as_logits(scores)
    return scores, as_labels(labels, *scores.shape)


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
    if sp.issparse(value) or (isinstance(value, Tensor) and value.layout != torch.strided):
        return _stored_positions(value, nodes)
    edges = as_tensor("edge_index", value)
    if edges.numel() == 0:
        return torch.empty((2, 0), dtype=torch.long)
    if edges.ndim != 2 or len(edges) != 2:
        raise InputError(
            f"edge_index has shape {tuple(edges.shape)}; expected a (2, edges) array, or a sparse adjacency"
        )
    return as_indices("edge_index", edges.T, 0, nodes - 1, f"nodes run from 0 to {nodes - 1}").T


def as_texts(name: str, values: ArrayLike, count: int) -> np.ndarray:
    """`count` distinct strings."""
    listed = values.tolist() if hasattr(values, "tolist") else values
    texts = np.array([str(value) for value in listed], dtype=object)
    if len(texts) != count:
        raise InputError(f"{name} has {len(texts)} entries; expected {count}")
    if len(set(texts)) < count:
        seen: dict[str, int] = {}
        row = next(row for row, text in enumerate(texts) if seen.setdefault(text, row) != row)
        raise RowError(name, row, f"{texts[row]!r} is repeated; each must appear once")
    return texts


def _group_text(value: object) -> str:
    """A column of whole numbers with gaps comes as floats, and 3.0 should still read 3."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value) or MISSING_GROUP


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
        texts = np.array([*map(_group_text, distinct), MISSING_GROUP], dtype=object)
        checked[str(name)] = texts[codes]
    return checked
