"""Step 2: weigh the supports. The new logits are a · logits + Σ b_s · support_s.

Three explanations of the validation labels compete: the model is calibrated (a = 1, b = 0), it needs a temperature
(b = 0), or the supports matter too. The weights are their mean under Bayes' rule. Few labels cannot overturn the
first explanation, so with few labels little changes.
"""

from dataclasses import dataclass, replace
from typing import Self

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


@dataclass(frozen=True)
class Design:
    """A softmax regression on n nodes: with S weights w, their logits become `logits + terms @ w`."""

    logits: np.ndarray  # (n, K)
    terms: np.ndarray  # (n, K, S)
    allowed: np.ndarray  # (n, K): False where the model rules the class out

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(values[rows] for values in vars(self).values()))

    def log_probs(self, weights: np.ndarray) -> np.ndarray:
        return log_softmax(np.where(self.allowed, self.logits + self.terms @ weights, MASKED), axis=1)

    def slopes(self, weights: np.ndarray) -> np.ndarray:
        """(n, K, S): the derivative of each new logit by each weight."""
        return self.terms

    def derivatives(self, weights: np.ndarray, probs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient of the summed NLL and its expected curvature, at `weights`, which give the `probs`."""
        slopes = self.slopes(weights)
        slopes = (slopes - probs[:, None] @ slopes).reshape(-1, len(weights))  # now of each log-probability
        errors = probs - np.eye(probs.shape[1])[labels]
        return errors.ravel() @ slopes, (slopes.T * probs.ravel()) @ slopes

    def fit(self, labels: np.ndarray, penalty: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Lower the summed NLL plus wᵀ penalty w / 2, from `weights`.

        The method is Fisher scoring: Newton's, with the expected curvature. A step is halved until it gains.
        """
        truth = np.eye(self.logits.shape[1])[labels]

        def evaluate(trial: np.ndarray) -> tuple[float, np.ndarray]:
            log_probs = self.log_probs(trial)
            return trial @ penalty @ trial / 2 - (log_probs * truth).sum(), np.exp(log_probs)

        loss, probs = evaluate(weights)
        for _ in range(MOST_STEPS):
            gradient, curvature = self.derivatives(weights, probs, labels)
            gradient += penalty @ weights
            step = np.linalg.solve(curvature + penalty, gradient)
            while gradient @ step > LEAST_GAIN:
                new_loss, probs = evaluate(weights - step)
                if new_loss < loss:
                    break
                step /= 2
            else:
                return weights
            weights = weights - step
            loss = new_loss
        return weights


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


def posterior(
    design: Design, labels: np.ndarray, mean: np.ndarray, cov: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """The likeliest weights under a normal prior with that `mean` and the covariance matrix `cov`.

    With them come their own covariance, and the log of the labels' probability, averaged over the prior (both by
    Laplace's approximation).
    """
    precision = np.linalg.inv(cov)
    design = replace(design, logits=design.logits + design.terms @ mean)
    shift = design.fit(labels, precision, np.zeros(len(mean)))
    log_probs = design.log_probs(shift)
    _, curvature = design.derivatives(shift, np.exp(log_probs), labels)
    fit = log_probs[np.arange(len(labels)), labels].sum() - shift @ precision @ shift / 2
    curvature += precision
    return mean + shift, np.linalg.inv(curvature), fit - np.linalg.slogdet(curvature @ cov)[1] / 2


def _overlap(design: Design, temperature: float) -> np.ndarray:
    """(S,): each support's slope on the logits, among the classes that are likely. That much of it is no news."""
    logits = design.logits / temperature
    probs = softmax(np.where(design.allowed, logits, MASKED), axis=1)
    deviations = logits - (probs * logits).sum(1, keepdims=True)
    return np.tensordot(probs * deviations, design.terms) / ((probs * deviations**2).sum() + 1e-3 * len(probs))


def weigh(val: Design, labels: np.ndarray, unlabelled: Design) -> tuple[np.ndarray, np.ndarray]:
    """The weights (a, and then each b), and the log-chances of the three explanations.

    The terms are the standardised supports: of validation nodes in `val`, and of a larger sample in `unlabelled`.
    """
    exact = torch.from_numpy(np.where(val.allowed, val.logits, -np.inf))
    temperature, for_temperature = weigh_temperature(exact, torch.from_numpy(labels))
    logits = val.logits / temperature

    # The first term corrects the temperature. The others are the supports, less what the logits say already.
    overlap = _overlap(unlabelled, temperature)
    logit_term = logits[:, :, None]
    alone = Design(logits, logit_term, val.allowed)
    supported = Design(logits, np.concatenate([logit_term, val.terms - logit_term * overlap], axis=2), val.allowed)
    count = len(overlap)

    candidates = [np.r_[1, np.zeros(count)], np.r_[1 / temperature, np.zeros(count)]]
    log_odds = [np.log1p(PRIOR_LABELS / len(labels)), for_temperature]
    *_, without_supports = posterior(alone, labels, np.zeros(1), np.eye(1) * LOGIT_SPREAD**2)
    for mean, spread in SUPPORT_PRIORS:
        covariance = np.diag(np.r_[LOGIT_SPREAD, np.full(count, spread)] ** 2)
        covariance[1:, 1:] += (mean / 2) ** 2
        w, _, with_supports = posterior(supported, labels, np.r_[0, np.full(count, mean)], covariance)
        candidates.append(np.r_[(1 + w[0] - overlap @ w[1:]) / temperature, w[1:]])
        log_odds.append(for_temperature + with_supports - without_supports - np.log(len(SUPPORT_PRIORS)))

    log_chances = log_softmax(log_odds)
    weights = np.exp(log_chances) @ np.array(candidates)
    return weights, np.r_[log_chances[:2], logsumexp(log_chances[2:])]
