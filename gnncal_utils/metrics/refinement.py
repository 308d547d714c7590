"""Is a lower NLL better calibration, or sharper probabilities? NLL is the sum of two parts (Bröcker 2009):

    refinement  = mean of -ln q_iy, for y = y_i     what would remain if the probabilities were calibrated;
    calibration = NLL - refinement                  what calibrating them would remove,

where q_ik is how often class k is the label among nodes with the probabilities p_i. Only new evidence, such as a
node's neighbours, lowers the refinement: no map of the probabilities alone can.

Nobody knows q, so we fit it. With r_i the probabilities after the best temperature,

    q_i = softmax over k of (1 + a_k) ln r_ik + b_k + g(r_ik),

where a_k and b_k are a slope and a bias for each class, and g is a curve of straight pieces. A ridge holds all three
near 0. The fit is cross-fitted: the nodes are dealt into folds, and each fold's q is fitted on the other folds.
"""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.interpolate import BSpline
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax

from ..core.arrays import TINY, ArrayLike, implied_floor
from ..core.errors import InputError
from ..core.numerics import generator
from .outcomes import Outcomes
from .scores import nll

FOLDS = 5
LEAST_ROWS = 50
KNOTS = [0, 0, 0.05, 0.2, 0.5, 0.8, 0.95, 1, 1]  # where g may bend; a spline of straight pieces has each end twice
RIDGE = 10.0  # as if each weight were known to be about 0 ± 0.3
STREAM = 41


def nll_parts(probs: ArrayLike, labels: ArrayLike, *, floor: float | None = None, seed: int = 0) -> pd.Series:
    """Split the NLL into calibration and refinement. To split a gain, subtract the parts after from those before.

    The calibration part errs low: it misses errors that the fitted map cannot follow, and the fit's own noise counts
    against it. So for calibrated probabilities of K classes it is a little below 0, by up to about (K + 3) / N.

    Args:
        probs: (N, K) probabilities, or (N,) probabilities of class 1.
        labels: (N,) classes from 0, at least 50 of them. A node whose label is -1 or NaN is skipped.
        floor: the least probability. By default a 0 counts as half the step of rounded `probs`, or else as 1e-38.
        seed: of the folds; by default 0. With one seed, two models of the same nodes get the same folds.

    Returns:
        `nll`, and the `calibration` and `refinement` that add up to it.

    >>> from gnncal_utils.metrics.refinement import nll_parts
    >>> labels = [1, 1, 1, 0] * 500
    >>> sure, fair = (nll_parts([p] * 2000, labels) for p in (0.95, 0.75))
    >>> (sure - fair).round(2).abs().to_dict()
    {'nll': 0.23, 'calibration': 0.23, 'refinement': 0.0}
    """
    total = nll(probs, labels, floor=floor)
    outcomes = Outcomes(probs, labels)
    rows = len(outcomes.labels)
    if rows < LEAST_ROWS:
        raise InputError(f"splitting the NLL needs at least {LEAST_ROWS} labelled rows; got {rows}")
    floor = max(TINY, implied_floor(outcomes.probs) if floor is None else floor)
    log_probs = outcomes.probs.double().clamp(min=floor).log().numpy()

    fold_of = generator(seed, STREAM).permutation(rows) % FOLDS
    losses = np.empty(rows)
    for fold in range(FOLDS):
        held_out = fold_of == fold
        log_q = _recalibrated(log_probs[held_out], log_probs[~held_out], outcomes.labels[~held_out])
        losses[held_out] = -log_q[np.arange(len(log_q)), outcomes.labels[held_out]]
    refinement = losses.clip(max=-np.log(floor)).mean()
    return pd.Series({"nll": total, "calibration": total - refinement, "refinement": refinement})


def _recalibrated(new: np.ndarray, log_probs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """ln q for the log-probabilities `new`, by a map that is fitted on `log_probs` and their `labels`."""
    rows, classes = log_probs.shape
    # One row's worth of doubt is spread over all targets. Else a fit on rows that are all right would be certain.
    targets = np.full((rows, classes), 1 / (classes * (rows + 1)))
    targets[np.arange(rows), labels] += rows / (rows + 1)

    def tempered(values: np.ndarray, log_t: float) -> np.ndarray:
        return log_softmax(values / np.exp(log_t), axis=1)

    search = minimize_scalar(lambda log_t: -(targets * tempered(log_probs, log_t)).sum(), bounds=(-12, 12))
    log_r = tempered(log_probs, search.x)
    design = _design(log_r)

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_q = log_softmax(log_r + (design @ weights).reshape(rows, classes), axis=1)
        loss = -(targets * log_q).sum() + RIDGE * weights @ weights / 2
        return loss, design.T @ (np.exp(log_q) - targets).ravel() + RIDGE * weights

    weights = minimize(loss_and_gradient, np.zeros(design.shape[1]), jac=True, method="L-BFGS-B").x
    new_log_r = tempered(new, search.x)
    return log_softmax(new_log_r + (_design(new_log_r) @ weights).reshape(new.shape), axis=1)


def _design(log_r: np.ndarray) -> sp.csr_array:
    """A row for each node and class, and a column for each weight: the a_k, the b_k, and g's height at each knot."""
    rows, classes = log_r.shape
    of_class = sp.eye_array(classes, format="csr")[np.tile(np.arange(classes), rows)]
    curve = BSpline.design_matrix(np.exp(log_r).ravel(), KNOTS, 1)
    return sp.hstack([of_class.multiply(log_r.reshape(-1, 1)), of_class, curve], format="csr")
