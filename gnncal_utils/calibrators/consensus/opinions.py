"""Second opinions: two ridge regressions of the known labels on a node's description, one linear and one curved.

A node is described by a vector of its own, that vector averaged one and two steps away, and its degree. The
vector comes from one *source*: the features, the embedding or the logits.

The regressions learn from training and validation nodes alike. A validation node must not vouch for itself, so it gets
the opinion of the regression that leaves it out. Ridge regression gives that exactly, without fitting again.
"""

from collections.abc import Callable, Iterator

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from ...core.graph import degrees, neighbour_mean
from ...core.networks import Matrix
from ..features import learn_scales, times, unit_rows
from ..inputs import Inputs
from ..state import State, prefixed, within

MOST_COLUMNS = 128
LEAST_COLUMNS = 16
MOST_CELLS = 11_000_000  # so that a large graph gets fewer columns
MOST_ROWS = 8000  # from which the directions are learned
DEGREE_SCALE = 0.3  # of the standardised log-degrees, beside vectors of length 1
PENALTIES = (0.03, 0.1, 0.3, 1, 3, 10, 30, 100)
LANDMARKS = 300
Describer = Callable[[np.ndarray], Tensor]  # from n nodes to their descriptions


def _sources(inputs: Inputs) -> Iterator[tuple[str, Matrix]]:
    """The features, and the model's own picture of a node: its embedding, or else its logits."""
    if inputs.features is not None:
        yield "features", inputs.features
    if inputs.embedding is not None:
        yield "embedding", inputs.embedding.float().numpy()
    else:
        yield "logits", (inputs.logits - inputs.logits.mean(1, keepdim=True)).float().numpy()


def _log_degrees(edges: sp.csr_array) -> Tensor:
    """(N, 2): each node's own, and the mean of its neighbours'."""
    own = np.log1p(degrees(edges))
    return torch.from_numpy(np.column_stack([own, neighbour_mean(edges) @ own])).float()


def learn_descriptions(inputs: Inputs, rng: np.random.Generator) -> State:
    """For each source, its scales and its main directions (a truncated SVD). No label is used."""
    state: State = {}
    rows = np.sort(rng.permutation(len(inputs.logits))[:MOST_ROWS])
    for name, x in _sources(inputs):
        learned = {} if name == "logits" else learn_scales(x[rows] if isinstance(x, np.ndarray) else x)
        sample = x[rows] if name == "logits" else unit_rows(x[rows], learned)
        columns = sample.shape[1]
        width = int(np.clip(MOST_CELLS // max(x.shape[0], columns), LEAST_COLUMNS, MOST_COLUMNS))
        if columns > width:
            _, _, main = randomized_svd(sample, width, n_oversamples=0, n_iter=1, random_state=0)
            directions = torch.from_numpy(main.T).float().contiguous()
        else:
            directions = torch.eye(columns)
        spread = times(sample, directions).var(0, correction=0).sum().sqrt()
        learned["directions"] = directions / spread if spread > 1e-6 else 0 * directions
        state |= prefixed(learned, f"view_{name}_")
    if inputs.edges is not None:
        degree = _log_degrees(inputs.edges)
        state["degree_centre"] = degree.mean(0)
        state["degree_scale"] = DEGREE_SCALE / degree.std(0, correction=0).clamp(min=0.05)
    return state


def _with_surroundings(own: Tensor, edges: sp.csr_array | None, state: State) -> Describer:
    if edges is None:
        return lambda nodes: own[nodes]
    mean = neighbour_mean(edges)
    around = times(mean, own)
    degree = (_log_degrees(edges) - state["degree_centre"]) * state["degree_scale"]
    return lambda nodes: torch.cat([own[nodes], around[nodes], times(mean[nodes], around), degree[nodes]], dim=1)


def describers(inputs: Inputs, state: State) -> dict[str, Describer]:
    """One for each source, by its name. Logits keep their length, which is the model's confidence."""
    found = {}
    for name, x in _sources(inputs):
        view = within(state, f"view_{name}_")
        own = times(x if name == "logits" else unit_rows(x, view), view["directions"])
        found[name] = _with_surroundings(own, inputs.edges, state)
    return found


def ridge(x: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The weights, the intercept and each row's leave-one-out prediction, at the penalty that predicts best so.

    With the leverage h of a row, its error when left out is its ordinary error divided by 1 - h (Allen 1974).
    """
    centred = x - x.mean(0)
    deviations = targets - targets.mean(0)
    variances, axes = torch.linalg.eigh((centred.T @ centred).double())
    variances = variances.float().clamp(min=0)
    axes = axes.float()
    rotated = centred @ axes  # uncorrelated columns, in which every penalty is a division
    squares = rotated.square()
    covariances = rotated.T @ deviations

    fits = []
    for penalty in PENALTIES:
        slopes = covariances / (variances + penalty)[:, None]
        leverage = squares @ (1 / (variances + penalty)) + 1 / len(x)
        errors = (deviations - rotated @ slopes) / (1 - leverage).clamp(min=1e-3)[:, None]
        fits.append((slopes, errors))
    slopes, errors = min(fits, key=lambda fit: float(fit[1].square().sum()))
    weights = axes @ slopes
    return weights, targets.mean(0) - x.mean(0) @ weights, targets - errors


def _squared_distances(x: Tensor, landmarks: Tensor) -> Tensor:
    lengths = x.square().sum(1, keepdim=True) + landmarks.square().sum(1)
    return torch.addmm(lengths, x, landmarks.T, alpha=-2).clamp_(min=0)


def _closeness(x: Tensor, state: State) -> Tensor:
    """(n, landmarks): a Gaussian kernel between each description and each landmark."""
    return _squared_distances(x, state["landmarks"]).div_(-state["bandwidth"]).clamp_(min=-30).exp_()


def fit_opinions(x: Tensor, targets: Tensor, rng: np.random.Generator) -> tuple[State, dict[str, Tensor]]:
    """Both regressions on the descriptions `x`, and what leaving each row out adds to their predictions for it.

    The curved one is kernel ridge regression on some of the rows as landmarks (Williams and Seeger 2001).
    """
    landmarks = x[rng.permutation(len(x))[:LANDMARKS]]
    bandwidth = _squared_distances(landmarks, landmarks).median() / 2
    state = {"landmarks": landmarks, "bandwidth": bandwidth.clamp(min=0.01)}
    variances, axes = torch.linalg.eigh(_closeness(landmarks, state).double())
    whitening = (axes / variances.clamp(min=1e-3).sqrt()).float()

    state["linear"], state["linear_intercept"], linear = ridge(x, targets)
    weights, state["curved_intercept"], curved = ridge(_closeness(x, state) @ whitening, targets)
    state["curved"] = whitening @ weights
    in_sample = opinions(x, state)
    return state, {"linear": linear - in_sample["linear"], "curved": curved - in_sample["curved"]}


def opinions(x: Tensor, state: State) -> dict[str, Tensor]:
    """(n, K) each: roughly the probability of each class, though a regression may leave [0, 1]."""
    return {
        "linear": torch.addmm(state["linear_intercept"], x, state["linear"]),
        "curved": torch.addmm(state["curved_intercept"], _closeness(x, state), state["curved"]),
    }
