"""Our two calibrators: a few ridge-penalised weights on the support for each class."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import log_softmax
from torch import Tensor

from ..errors import InputError, check_positive
from ..predictions import Predictions
from .base import Calibrator, Labelled, State, cautious_choice
from .evidence import Evidence, gather_evidence
from .temperature import fit_temperature

PENALTIES = (1e6, 500, 150, 50, 15)  # on the summed NLL; the first leaves plain temperature scaling
MOST_FOR_CHOICE, MOST_FOR_FIT = 2000, 30_000  # validation nodes; a dozen weights need no more


class Design(NamedTuple):
    """The calibrated logits are exp(scaling · a) · logits + shifting · b, for weights (a, b)."""

    logits: np.ndarray  # (n, K)
    scaling: np.ndarray  # (n, A)
    shifting: np.ndarray  # (n, K, B)

    def take(self, rows: np.ndarray) -> "Design":
        return Design(*(part[rows] for part in self))

    def apply(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scaled logits, and the log-probabilities after the shift."""
        a, b = np.split(weights, [self.scaling.shape[1]])
        scaled = np.exp(np.clip(self.scaling @ a, -10, 10))[:, None] * self.logits
        return scaled, log_softmax(scaled + self.shifting @ b, axis=1)

    def fit(self, labels: np.ndarray, penalty: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Fisher scoring with step halving, from `weights`."""
        truth = np.eye(self.logits.shape[1])[labels]

        def evaluate(trial: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
            scaled, log_probs = self.apply(trial)
            return trial @ penalty @ trial / 2 - (log_probs * truth).sum(), scaled, np.exp(log_probs)

        loss, scaled, probs = evaluate(weights)
        for _ in range(50):
            slopes = np.concatenate([scaled[:, :, None] * self.scaling[:, None], self.shifting], axis=2)
            slopes = (slopes - probs[:, None] @ slopes).reshape(-1, len(weights))
            gradient = (probs - truth).ravel() @ slopes + penalty @ weights
            step = np.linalg.solve((slopes.T * probs.ravel()) @ slopes + penalty, gradient)
            while gradient @ step > 1e-3 and not (trial := evaluate(weights - step))[0] < loss:
                step /= 2
            if not gradient @ step > 1e-3:
                break
            weights, (loss, scaled, probs) = weights - step, trial
        return weights


@dataclass(kw_only=True)
class SupportTemperature(Calibrator):
    """A node's log-temperature is linear in how much more support its class has than the rivals.

    Without `penalty`, the ridge penalty is chosen by cross-validation on the validation nodes.
    """

    name, preserves_class = "support_ts", True
    shifts: ClassVar[bool] = False
    penalty: float | None = None

    def _inputs(self, pred: Predictions) -> Evidence:
        return gather_evidence(pred)

    def _design(self, evidence: Evidence, state: State, nodes: np.ndarray, *, measure: bool = False) -> Design:
        """Standardised terms. Their centres and spreads are kept in `state`; `measure` puts them there."""
        logits = evidence.logits[nodes].double() / state["temperature"]
        predicted = logits.argmax(1, keepdim=True)
        contrast = F.one_hot(predicted[:, 0], logits.shape[1]) - logits.scatter(1, predicted, -torch.inf).softmax(1)
        terms = {name: values[nodes].double() for name, values in (evidence.by_node | evidence.by_class).items()}
        for name in evidence.by_class:
            terms[name] = (
                terms[name] - terms[name].mean(1, keepdim=True) if self.shifts else (terms[name] * contrast).sum(1)
            )
        if measure:
            state |= {f"term_{name}": torch.stack([t.mean(), t.std(correction=0) + 1e-6]) for name, t in terms.items()}
        used = sorted(key.removeprefix("term_") for key in state if key.startswith("term_"))
        if missing := [name for name in used if name not in terms]:
            raise InputError(
                f"{self.name} was fitted with {', '.join(missing)}; give the same edges, features and split"
            )
        standard = [(terms[name] - state[f"term_{name}"][0]) / state[f"term_{name}"][1] for name in used]
        scaling = [torch.ones_like(logits[:, 0]), *(term.clamp(-4, 4) for term in standard if term.ndim == 1)]
        shifting = [logits[:, :, None][:, :, :0], *(term[:, :, None] for term in standard if term.ndim == 2)]
        centred = logits - logits.mean(1, keepdim=True)
        return Design(centred.numpy(), torch.stack(scaling, dim=1).numpy(), torch.cat(shifting, dim=2).numpy())

    @staticmethod
    def _ridge(design: Design, strength: float) -> np.ndarray:
        """The overall temperature is nearly free, and the shifts' common level costs a tenth."""
        scales, shifts = design.scaling.shape[1], design.shifting.shape[2]
        penalty = strength * np.eye(scales + shifts)
        penalty[scales:, scales:] -= 0.9 * strength / max(shifts, 1)
        penalty[0, 0] = 0.1
        return penalty

    def _choose(self, design: Design, labels: Tensor) -> float:
        losses = []
        for fitting, held in (
            Labelled(np.arange(len(labels)), labels).sample(MOST_FOR_CHOICE, self.seed).folds(self.seed)
        ):
            part, weights, scores = design.take(fitting.nodes), np.zeros(len(self._ridge(design, 1))), []
            for strength in PENALTIES:
                weights = part.fit(fitting.labels.numpy(), self._ridge(design, strength), weights)
                scores.append(
                    -design.take(held.nodes).apply(weights)[1][np.arange(len(held.nodes)), held.labels.numpy()]
                )
            losses.append(scores)
        return PENALTIES[cautious_choice(np.hstack(losses))]

    def _fit(self, evidence: Evidence, val: Labelled) -> State:
        val = val.sample(MOST_FOR_FIT, self.seed)
        state = {
            "temperature": torch.tensor(fit_temperature(evidence.logits[val.nodes], val.labels), dtype=torch.float64)
        }
        design = self._design(evidence, state, val.nodes, measure=True)
        strength = self._choose(design, val.labels) if self.penalty is None else check_positive("penalty", self.penalty)
        penalty = self._ridge(design, strength)
        weights = design.fit(val.labels.numpy(), penalty, np.zeros(len(penalty)))
        return state | {"weights": torch.from_numpy(weights), "penalty": torch.tensor(float(strength))}

    def _logits(self, evidence: Evidence, state: State, nodes: np.ndarray) -> Tensor:
        parts = np.array_split(nodes, 1 + len(nodes) // 20_000)
        log_probs = (self._design(evidence, state, part).apply(state["weights"].numpy())[1] for part in parts)
        return torch.cat([torch.from_numpy(part).to(evidence.logits.dtype) for part in log_probs])


@dataclass(kw_only=True)
class SupportStack(SupportTemperature):
    """Each class's support is added to its logit, so the predicted class may change."""

    name, preserves_class, shifts = "support_stack", False, True
