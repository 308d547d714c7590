"""A small model that scales and shifts logits, and its ridge-penalised fit."""

from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

MOST_STEPS = 50
LEAST_GAIN = 1e-3  # in the summed NLL
BARRED = -1e9  # added to the logit of a class that is ruled out


class Design(NamedTuple):
    """For weights (a, b), the calibrated logits of n nodes are exp(scaling · a) logits + shifting · b."""

    logits: np.ndarray  # (n, K)
    scaling: np.ndarray  # (n, A): terms of a node's log-factor
    shifting: np.ndarray  # (n, K, B): terms that are added to each class's logit
    ruled_out: np.ndarray | None = None  # (n, K) booleans

    @property
    def size(self) -> int:
        """The number of weights."""
        return self.scaling.shape[1] + self.shifting.shape[2]

    def take(self, rows: np.ndarray) -> "Design":
        ruled_out = None if self.ruled_out is None else self.ruled_out[rows]
        return Design(self.logits[rows], self.scaling[rows], self.shifting[rows], ruled_out)

    def apply(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scaled logits, and the log-probabilities after the shift."""
        a, b = np.split(weights, [self.scaling.shape[1]])
        scaled = np.exp(np.clip(self.scaling @ a, -10, 10))[:, None] * self.logits
        shifted = scaled + self.shifting @ b
        if self.ruled_out is not None:
            shifted[self.ruled_out] = BARRED
        return scaled, log_softmax(shifted, axis=1)

    def fit(self, labels: np.ndarray, penalty: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Lower the summed NLL plus wᵀ penalty w / 2, from `weights`.

        The method is Fisher scoring: Newton's, with the expected curvature. A step is halved until it gains.
        """
        truth = np.eye(self.logits.shape[1])[labels]

        def evaluate(trial: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
            scaled, log_probs = self.apply(trial)
            return trial @ penalty @ trial / 2 - (log_probs * truth).sum(), scaled, np.exp(log_probs)

        loss, scaled, probs = evaluate(weights)
        for _ in range(MOST_STEPS):
            # How each logit moves with each weight, against the node's mean under its probabilities.
            slopes = np.concatenate([scaled[:, :, None] * self.scaling[:, None], self.shifting], axis=2)
            slopes = (slopes - probs[:, None] @ slopes).reshape(-1, len(weights))
            gradient = (probs - truth).ravel() @ slopes + penalty @ weights
            curvature = (slopes.T * probs.ravel()) @ slopes + penalty
            step = np.linalg.solve(curvature, gradient)
            while gradient @ step > LEAST_GAIN:
                trial = evaluate(weights - step)
                if trial[0] < loss:
                    break
                step /= 2
            else:
                return weights
            weights = weights - step
            loss, scaled, probs = trial
        return weights
