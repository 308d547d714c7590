"""Sparse features that leave most of their columns empty, as hashed ones do.

A fit keeps weights for each column. With millions of empty columns, it keeps them only for the columns in use, and
lists those in its state as `columns`. Any other column has no weight, though it still counts in a row's length.
"""

import numpy as np
import scipy.sparse as sp

from ..core.gcn import Matrix

MOST_EMPTY = 2**16  # up to here, empty columns cost little and keep their weights


def columns_in_use(x: Matrix) -> np.ndarray | None:
    """The columns that hold a value, in rising order. None means that all columns are kept."""
    if not isinstance(x, sp.csr_array) or x.shape[1] <= MOST_EMPTY:
        return None
    used = np.unique(x.indices).astype(np.int64) if x.nnz else np.zeros(1, dtype=np.int64)
    return used if x.shape[1] - len(used) > MOST_EMPTY else None


def places_among(columns: np.ndarray, x: sp.csr_array) -> np.ndarray:
    """For each stored value of `x`, the place of its column among `columns`, or -1."""
    places = np.searchsorted(columns, x.indices).clip(max=len(columns) - 1)
    return np.where(columns[places] == x.indices, places, -1)


def narrowed(x: Matrix, columns: np.ndarray | None) -> Matrix:
    """`x[:, columns]`, at a cost that does not grow with the width of `x`.

    >>> import scipy.sparse as sp
    >>> narrowed(sp.csr_array([[1, 0, 2], [0, 3, 4]]), np.array([0, 2])).toarray().tolist()
    [[1, 2], [0, 4]]
    """
    if columns is None:
        return x
    x = sp.csr_array(x)
    places = places_among(columns, x)
    kept = places >= 0
    row_starts = np.r_[0, kept.cumsum()][x.indptr]
    return sp.csr_array((x.data[kept], places[kept], row_starts), shape=(x.shape[0], len(columns)))
