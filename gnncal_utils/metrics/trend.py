"""Sets of nodes as a sparse matrix, and the bias that they could hold."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ..core.sparse import Operator
from .outcomes import GlobalCurve, Outcomes

MOST_CELLS = 200


def cells_of(*partitions: np.ndarray) -> sp.csr_array:
    """A 0/1 matrix (cells, nodes). Each partition numbers its cells from 0, and gives -1 to a node in none."""
    blocks = []
    for codes in partitions:
        inside = np.flatnonzero(codes >= 0)
        shape = (codes.max(initial=-1) + 1, len(codes))
        blocks.append(sp.csr_array((np.ones(len(inside), dtype=np.float32), (codes[inside], inside)), shape))
    return sp.vstack(blocks, format="csr")


class Trend:
    """What a bias could look like: a smooth function of confidence, plus a shift in each cell.

    It is taken out before the correlation is measured. Otherwise a region that is over-confident
    throughout would pass for neighbours that err together, and excuse itself.
    """

    def __init__(self, outcomes: Outcomes, cells: sp.csr_array) -> None:
        sizes = np.diff(cells.indptr)
        largest = np.argsort(-sizes, kind="stable")[: min(MOST_CELLS, cells.shape[1] // 10)]
        cells = cells[largest[sizes[largest] >= 10]].astype(np.float64)
        # A cell's shift may be the same at every confidence, or fade toward 1 as a shift of the logits does.
        fading = cells @ sp.diags_array(4 * outcomes.confidence * (1 - outcomes.confidence))
        spline = sp.csr_array(GlobalCurve(outcomes).basis.T * len(outcomes.confidence) ** 0.5)
        design = sp.vstack([spline, cells, fading], format="csr")
        self._inverse = torch.from_numpy(np.linalg.pinv((design @ design.T).toarray(), 1e-6, hermitian=True))
        self._sums = Operator(design)
        self._spread = Operator(design.T.tocsr())

    def remove(self, columns: Tensor) -> Tensor:
        """The least-squares residuals of (nodes, columns) values."""
        weights = self._inverse @ self._sums.times(columns).double()
        return columns - self._spread.times(weights.float())
