"""Step 2 for several yes/no tasks: weigh their supports together, so that a task with few positives learns from others.

With the model's log odds z, at one temperature for all tasks, a task's new log odds are

    (z + shift) + w_0 + w_1 · z + Σ w_s · support_s.

The shift makes the task's mean probability its rate among the training labels, which undoes a loss with `pos_weight`.
Each weight of a task is taken to be a draw from a normal distribution that all tasks share. That prior's mean and
spread are fitted too (empirical Bayes). So a task with many positives gets its own weights, and one with few gets
about the common ones.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.special import expit

from ...core.multilabel import MultiLabel
from ..inputs import MASK_BOUNDS, Labelled
from ..state import State, within
from ..temperature import fit_with_intercepts
from .parts import Part
from .weighing import Design, posterior

# Standard deviations, for the intercept, the factor of z, and each support.
COMMON_SPREADS = (1, 1, 0.15)  # of the common weights, around 0
OWN_SPREADS = (0.3, 0.2, 0.05)  # of a task's weights around the common ones, before any label is seen
PRIOR_TASKS = 2  # how many tasks that first guess is worth
ROUNDS = 12
LEAST_FOR_TEMPERATURE = 10  # validation labels of yes, and of no
YES = np.array([0.0, 1.0])  # adds to the log odds


@dataclass(frozen=True)
class Task:
    """One task's regression. Its terms are 1, z and each of its `supports`, less their `centres`."""

    design: Design
    labels: np.ndarray
    supports: list[str]
    temperature: float
    shift: float
    centres: np.ndarray

    @classmethod
    def of(cls, part: Part, val: Labelled, unlabelled: np.ndarray, train: Labelled) -> "Task":
        temperature = float(part.fitted["temperature"])
        designs = [part.design(nodes) for nodes in (unlabelled, val.nodes)]
        usual, known = (replace(design, logits=design.logits / temperature) for design in designs)
        usual_terms = _terms(usual)
        shift = _shift(usual_terms[:, 1], train.labels.numpy())

        # The rows in doubt carry the loss. With terms that are centred on those, the intercept need not offset a slope.
        chance = expit(usual_terms[:, 1] + shift)
        centres = np.average(usual_terms, axis=0, weights=chance * (1 - chance) + 1e-12)
        centres[0] = 0
        terms = (_terms(known) - centres)[:, None, :] * YES[:, None]
        design = Design(known.logits + shift * YES, terms, known.allowed)
        return cls(design, val.labels.numpy(), sorted(within(part.fitted, "spread_")), temperature, shift, centres)

    def state(self, weights: np.ndarray) -> State:
        """The weights as a `Part` applies them."""
        intercept = self.shift + weights[0] - weights @ self.centres
        factor = (1 + weights[1]) / self.temperature
        return {"weights": torch.tensor([factor, *weights[2:]]), "intercepts": torch.tensor(intercept * YES)}


def common_temperature(tasks: MultiLabel) -> float:
    """The temperature that suits the validation rows of all tasks together, beside one intercept."""
    logits = torch.cat([task.logits[task.mask("val")] for _, task in tasks.items()])
    labels = torch.cat([task.labels[task.mask("val")] for _, task in tasks.items()])
    possible = logits.diff().abs()[:, 0] < MASK_BOUNDS[0]
    if min(labels[possible].bincount(minlength=2)) < LEAST_FOR_TEMPERATURE:
        return 1.0
    return fit_with_intercepts(logits[possible], labels[possible])[0]


def _terms(design: Design) -> np.ndarray:
    """(n, 2 + S): 1, z, and how far each support favours yes over no."""
    return np.column_stack([np.ones(len(design.logits)), np.diff(design.logits), np.diff(design.terms, axis=1)[:, 0]])


def _shift(log_odds: np.ndarray, train_labels: np.ndarray) -> float:
    if not len(train_labels):
        return 0.0
    rate = (train_labels.sum() + 0.5) / (len(train_labels) + 1)
    reach = np.abs(log_odds).max() + 30
    return brentq(lambda shift: expit(log_odds + shift).mean() - rate, -reach, reach)


def weigh_tasks(tasks: list[Task]) -> list[State]:
    """Each task's weights. In turn, the tasks are fitted under the prior, and the prior to the tasks."""
    supports = sorted({name for task in tasks for name in task.supports})
    columns = [np.array([0, 1, *(2 + supports.index(name) for name in task.supports)]) for task in tasks]
    common_variance, first_variance = (
        np.repeat(spreads, [1, 1, len(supports)]) ** 2 for spreads in (COMMON_SPREADS, OWN_SPREADS)
    )
    common = np.zeros(2 + len(supports))
    variance = first_variance
    weights = [common[own] for own in columns]
    for _ in range(ROUNDS):
        # Newton's step for the common weights, with each task's own ones integrated out.
        slope = common / common_variance
        curvature = np.diag(1 / common_variance)
        scatter = PRIOR_TASKS * first_variance
        counts = np.full(len(common), PRIOR_TASKS)
        for place, (task, own) in enumerate(zip(tasks, columns, strict=True)):
            prior = np.diag(variance[own])
            weights[place], doubt, _ = posterior(task.design, task.labels, common[own], prior)
            deviations = weights[place] - common[own]
            slope[own] -= deviations / variance[own]
            curvature[np.ix_(own, own)] += (prior - doubt) / np.outer(variance[own], variance[own])
            scatter[own] += deviations**2 + doubt.diagonal()
            counts[own] += 1
        common = common - np.linalg.solve(curvature, slope)
        variance = scatter / counts
    return [task.state(own) for task, own in zip(tasks, weights, strict=True)]
