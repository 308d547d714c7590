"""Step 2: weigh the supports. The new logits are a · logits + Σ b_s · support_s.

Three explanations of the validation labels compete: the model is calibrated (a = 1, b = 0), it needs a temperature
(b = 0), or the supports matter too. The weights are their mean under Bayes' rule. Few labels cannot overturn the
first explanation, so with few labels little changes.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.special import log_softmax, logsumexp, softmax
from scipy.stats import cauchy

from ..temperature import fit_temperature

PRIOR_LABELS = 400  # with n labels, the prior odds of 'calibrated' to each other explanation are 1 + PRIOR_LABELS / n
TEMPERATURE_PRIOR = cauchy(scale=0.5)  # of log T
LOGIT_SPREAD = 0.3  # the prior's standard deviation of a, as a share of 1 / T
# Normal priors for the weight of a standardised support, as (mean, standard deviation): from "all help a little" to
# "anything goes". Their common level is uncertain too, by half its mean.
SUPPORT_PRIORS = ((0.1, 0.05), (0.15, 0.15), (0.15, 0.45))
MOST_STEPS = 50  # of Fisher scoring
LEAST_GAIN = 1e-3  # of one step, in the summed NLL
MASKED = -1e9  # the logit of a class that is ruled out


class Design(NamedTuple):
    """A design matrix: with weights (a, b), the logits of n nodes become exp(scaling · a) logits + shifting · b."""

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
            shifted[self.ruled_out] = MASKED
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
            slopes = np.concatenate([scaled[:, :, None] * self.scaling[:, None], self.shifting], axis=2)
            slopes = (slopes - probs[:, None] @ slopes).reshape(-1, len(weights))  # of each log-probability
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


class Predictors(NamedTuple):
    """The logits and supports of n nodes, from which their labels are predicted."""

    logits: np.ndarray  # (n, K)
    supports: np.ndarray  # (n, K, S), standardised
    allowed: np.ndarray  # (n, K): False where the model rules the class out

    def take(self, rows: np.ndarray) -> "Predictors":
        return Predictors(self.logits[rows], self.supports[rows], self.allowed[rows])

    def log_probs(self, weights: np.ndarray) -> np.ndarray:
        """`weights` holds a, and then each b."""
        logits = weights[0] * self.logits + self.supports @ weights[1:]
        return log_softmax(np.where(self.allowed, logits, -np.inf), axis=1)


def weigh_temperature(logits: torch.Tensor, labels: torch.Tensor) -> tuple[float, float]:
    """The posterior mean of T, and the log of how much likelier the labels are with a temperature than without.

    Both are integrals over log T. The grid is fine around the best T, and coarse elsewhere.
    """
    best = np.log(fit_temperature(logits, labels))
    coarse = np.linspace(min(best, 0) - 3, max(best, 0) + 3, 21)
    grid = np.union1d(coarse, best + np.linspace(-8, 8, 17) / len(labels) ** 0.5)

    def log_likelihood(log_t: float) -> float:
        return -float(torch.nn.functional.cross_entropy(logits.double() / np.exp(log_t), labels, reduction="sum"))

    masses = np.array([log_likelihood(log_t) for log_t in grid])
    masses += TEMPERATURE_PRIOR.logpdf(grid) + np.log(np.gradient(grid))
    return float(np.exp(softmax(masses) @ grid)), logsumexp(masses) - log_likelihood(0)


def _posterior(
    predictors: Predictors, terms: np.ndarray, labels: np.ndarray, mean: np.ndarray, covariance: np.ndarray
) -> tuple[np.ndarray, float]:
    """The likeliest w for the logits `predictors.logits + terms @ w`, under a normal prior on w.

    With it comes the log of the labels' probability, averaged over the prior (Laplace's approximation).
    """
    precision = np.linalg.inv(covariance)
    design = Design(predictors.logits + terms @ mean, np.empty((len(labels), 0)), terms, ~predictors.allowed)
    shift = design.fit(labels, precision, np.zeros(len(mean)))
    _, log_probs = design.apply(shift)

    probs = np.exp(log_probs)
    deviations = (terms - probs[:, None] @ terms).reshape(-1, len(mean))
    curvature = (deviations.T * probs.ravel()) @ deviations + precision
    fit = log_probs[np.arange(len(labels)), labels].sum() - shift @ precision @ shift / 2
    return mean + shift, fit - np.linalg.slogdet(curvature @ covariance)[1] / 2


def _overlap(predictors: Predictors) -> np.ndarray:
    """(S,): each support's slope on the logits, among the classes that are likely. That much of it is no news."""
    probs = softmax(np.where(predictors.allowed, predictors.logits, MASKED), axis=1)
    deviations = predictors.logits - (probs * predictors.logits).sum(1, keepdims=True)
    return np.tensordot(probs * deviations, predictors.supports) / ((probs * deviations**2).sum() + 1e-3 * len(probs))


def weigh(predictors: Predictors, labels: np.ndarray, unlabelled: Predictors) -> tuple[np.ndarray, np.ndarray]:
    """The weights (a, and then each b), and the log-chances of the three explanations.

    `predictors` are those of validation nodes, and `unlabelled` those of a larger sample.
    """
    exact = torch.from_numpy(np.where(predictors.allowed, predictors.logits, -np.inf))
    temperature, for_temperature = weigh_temperature(exact, torch.from_numpy(labels))
    scaled = predictors._replace(logits=predictors.logits / temperature)

    # The first term corrects the temperature. The others are the supports, less what the logits say already.
    overlap = _overlap(unlabelled._replace(logits=unlabelled.logits / temperature))
    logit_term = scaled.logits[:, :, None]
    terms = np.concatenate([logit_term, predictors.supports - logit_term * overlap], axis=2)
    count = len(overlap)

    candidates = [np.r_[1, np.zeros(count)], np.r_[1 / temperature, np.zeros(count)]]
    log_odds = [np.log1p(PRIOR_LABELS / len(labels)), for_temperature]
    _, without_supports = _posterior(scaled, logit_term, labels, np.zeros(1), np.eye(1) * LOGIT_SPREAD**2)
    for mean, spread in SUPPORT_PRIORS:
        covariance = np.diag(np.r_[LOGIT_SPREAD, np.full(count, spread)] ** 2)
        covariance[1:, 1:] += (mean / 2) ** 2
        w, with_supports = _posterior(scaled, terms, labels, np.r_[0, np.full(count, mean)], covariance)
        candidates.append(np.r_[(1 + w[0] - overlap @ w[1:]) / temperature, w[1:]])
        log_odds.append(for_temperature + with_supports - without_supports - np.log(len(SUPPORT_PRIORS)))

    log_chances = log_softmax(log_odds)
    weights = np.exp(log_chances) @ np.array(candidates)
    return weights, np.r_[log_chances[:2], logsumexp(log_chances[2:])]
