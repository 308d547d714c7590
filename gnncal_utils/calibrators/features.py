"""Arithmetic on node features, sparse or dense.

Hashed features leave millions of columns empty. A fit then keeps weights only for the columns in use, and lists those
in its state as `columns`. Any other column has no weight, though it still counts in a row's length.
"""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.arrays import MOST_EMPTY, ArrayLike
from ..core.networks import Matrix, divide_rows
from ..core.sparse import Operator
from .state import State

Product = Callable[[Tensor], Tensor]


def columns_in_use(x: Matrix) -> np.ndarray | None:
    """The columns that hold a value, in rising order. None means that all columns are kept."""
    if not isinstance(x, sp.csr_array) or x.shape[1] <= MOST_EMPTY:
        return None
    used = np.unique(x.indices).astype(np.int64) if x.nnz else np.zeros(1, dtype=np.int64)
    return used if x.shape[1] - len(used) > MOST_EMPTY else None


def _places_among(columns: ArrayLike, x: sp.csr_array) -> np.ndarray:
    """For each stored value of `x`, the place of its column among `columns`, or -1. None stands for all columns."""
    if columns is None:
        return x.indices
    columns = np.asarray(columns)
    places = np.searchsorted(columns, x.indices).clip(max=len(columns) - 1)
    return np.where(columns[places] == x.indices, places, -1)


def narrowed(x: Matrix, columns: ArrayLike) -> Matrix:
    """`x[:, columns]`, at a cost that does not grow with the width of `x`."""
    if columns is None:
        return x
    x = sp.csr_array(x)
    places = _places_among(columns, x)
    kept = places >= 0
    row_starts = np.r_[0, kept.cumsum()][x.indptr]
    return sp.csr_array((x.data[kept], places[kept], row_starts), shape=(x.shape[0], len(columns)))


def scrambled(bits: np.ndarray) -> np.ndarray:
    """The two rounds of SplitMix64, after which each bit of a 64-bit number depends on many others."""
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(multiplier)
    return bits


def row_hashes(x: Matrix) -> np.ndarray:
    """A 64-bit hash of each row: the bits of its values times an odd number for each column, summed with overflow.

    Zeros add nothing, so the sparse and the dense form of a row agree.
    """

    def factors(columns: np.ndarray) -> np.ndarray:
        return scrambled((columns.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)) | np.uint64(1)

    def bits(values: np.ndarray) -> np.ndarray:
        return (values.astype(np.float32) + np.float32(0)).view(np.uint32).astype(np.uint64)  # adding 0 turns -0 into 0

    columns = columns_in_use(x)
    x = narrowed(x, columns)
    odd = factors(np.arange(x.shape[1]) if columns is None else columns)
    if isinstance(x, sp.csr_array):
        return (sp.csr_array((bits(x.data), x.indices, x.indptr), x.shape) @ odd).view(np.int64)
    parts = np.array_split(x, 1 + x.size // 2**20)
    return np.concatenate([bits(part) @ odd for part in parts]).view(np.int64)


def learn_scales(x: Matrix) -> State:
    """Sparse features are weighted by their rarity (TF-IDF), and dense ones are standardised."""
    if not isinstance(x, sp.csr_array):
        spread = x.std(0)
        spread[spread < 1e-9] = np.inf  # a column that never varied in the fit says nothing
        return {"feature_mean": torch.from_numpy(x.mean(0)), "feature_spread": torch.from_numpy(spread)}
    columns = columns_in_use(x)
    width = x.shape[1] if columns is None else len(columns) + 1  # the last stands for all others
    counts = np.bincount(_places_among(columns, x), minlength=width)
    rarity = np.log((1 + x.shape[0]) / (1 + counts)) + 1
    state = {"rarity": torch.from_numpy(rarity).float()}
    return state if columns is None else state | {"columns": torch.from_numpy(columns)}


def unit_rows(x: Matrix | Tensor, state: State) -> sp.csr_array | Tensor:
    """The features at the scales of the fit, in rows of length 1. Dense ones become a tensor."""
    if "rarity" in state and not isinstance(x, Tensor):
        rows = sp.csr_array(x)
        rarity = state["rarity"].numpy()[_places_among(state.get("columns"), rows)]
        weighted = sp.csr_array((rows.data * rarity, rows.indices, rows.indptr), rows.shape)
        in_use = narrowed(weighted, columns_in_use(weighted))
        lengths = np.sqrt((in_use * in_use).sum(axis=1))
        return narrowed(divide_rows(weighted, np.maximum(lengths, 1e-9)), state.get("columns"))
    dense = torch.as_tensor(x.toarray() if isinstance(x, sp.csr_array) else x)
    if "rarity" not in state:
        return F.normalize((dense - state["feature_mean"]).div_(state["feature_spread"]), eps=1e-9)
    if "columns" not in state:
        return F.normalize(dense * state["rarity"], eps=1e-9)
    rarity = state["rarity"][-1].expand(dense.shape[1]).index_copy(0, state["columns"], state["rarity"][:-1])
    return F.normalize(dense * rarity, eps=1e-9)[:, state["columns"]]


def products(x: Matrix | Tensor) -> tuple[Product, Product]:
    """Functions that multiply a dense tensor by `x`, and by its transpose."""
    if sp.issparse(x):
        operator = Operator(x)
        return operator.times, operator.transposed_times
    dense = torch.as_tensor(x)
    return dense.matmul, dense.T.matmul


def times(x: Matrix | Tensor, dense: Tensor) -> Tensor:
    return x @ dense if isinstance(x, Tensor) else products(x)[0](dense)
