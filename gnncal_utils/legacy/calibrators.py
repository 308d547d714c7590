"""`support_ts` and `support_stack`, the forerunners of `consensus`; and calibrators saved in format version 1.

The two put a few ridge-penalised weights on the supports of `legacy/consensus.py`.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..calibrators import options
from ..calibrators.base import Calibrator
from ..calibrators.consensus.weighing import Design
from ..calibrators.inputs import Inputs, Labelled, lead_of
from ..calibrators.state import Record, State
from ..calibrators.temperature import fit_temperature
from ..core.graph import degrees
from ..core.notes import Note, warn
from .consensus import assign_folds, gather_evidence, learn_evidence

PENALTIES = (1e6, 500, 150, 50, 15)  # on the summed NLL; the first leaves plain temperature scaling
MOST_FOR_CHOICE = 2000  # validation nodes
MOST_FOR_FIT = 30_000  # a dozen weights need no more
ROWS_AT_ONCE = 20_000
TERM_OF = {"edges": "term_degree", "features": "term_centroid", "train": "term_class_share"}  # shows that a fit had it


class Evidence(NamedTuple):
    inputs: Inputs
    by_node: dict[str, Tensor]  # (N,) each
    by_class: dict[str, Tensor]  # (N, K) each: the supports


@dataclass(frozen=True)
class ScaledDesign(Design):
    """With the weights (a, b), the logits become exp(scaling @ a) logits + terms @ b."""

    scaling: np.ndarray  # (n, A)

    def _scaled(self, weights: np.ndarray) -> np.ndarray:
        return np.exp(np.clip(self.scaling @ weights[: self.scaling.shape[1]], -10, 10))[:, None] * self.logits

    def log_probs(self, weights: np.ndarray) -> np.ndarray:
        return Design(self._scaled(weights), self.terms, self.allowed).log_probs(weights[self.scaling.shape[1] :])

    def slopes(self, weights: np.ndarray) -> np.ndarray:
        return np.concatenate([self._scaled(weights)[:, :, None] * self.scaling[:, None], self.terms], axis=2)

    def ridge(self, labels: Tensor, strength: float, start: np.ndarray | None = None) -> np.ndarray:
        """The penalised fit. The overall temperature is nearly free, and the common level of b costs a tenth."""
        scales = self.scaling.shape[1]
        shifts = self.terms.shape[2]
        penalty = strength * np.eye(scales + shifts)
        penalty[scales:, scales:] -= 0.9 * strength / max(shifts, 1)
        penalty[0, 0] = 0.1
        return self.fit(labels.numpy(), penalty, np.zeros(scales + shifts) if start is None else start)


def _lead_over_rivals(support: Tensor, logits: Tensor) -> Tensor:
    """The predicted class's support minus the mean of its rivals', weighted by their probabilities."""
    predicted = logits.argmax(1, keepdim=True)
    rivals = logits.scatter(1, predicted, -torch.inf).softmax(1).nan_to_num()  # all may be ruled out
    return (support * (F.one_hot(predicted[:, 0], logits.shape[1]) - rivals)).sum(-1)


def _choose_penalty(design: ScaledDesign, labels: Tensor, seed: int) -> float:
    """By cross-validation. Each fit starts from that of the next stronger penalty."""
    losses = []
    for fitting, held in Labelled(np.arange(len(labels)), labels).sample(MOST_FOR_CHOICE, seed).folds(seed):
        weights = None
        by_penalty = []
        for strength in PENALTIES:
            weights = design.take(fitting.nodes).ridge(fitting.labels, strength, weights)
            log_probs = design.take(held.nodes).log_probs(weights)
            by_penalty.append(-log_probs[np.arange(len(held.nodes)), held.labels.numpy()])
        losses.append(by_penalty)
    # Only a gain over the first penalty that exceeds its standard error counts.
    by_node = np.hstack(losses)
    excess = by_node - by_node[0]
    return PENALTIES[np.argmin(excess.mean(1) + excess.std(1) / excess.shape[1] ** 0.5)]


class SupportTemperature(Calibrator):
    """A node's log-temperature is linear in how much more support its class has than the rivals.

    Without `penalty`, the ridge penalty is chosen by cross-validation on the validation nodes.
    """

    name = "support_ts"
    preserves_class = True
    uses = ("edges", "features", "train")
    penalty: float | None = options.positive_or_none()

    def _relies_on(self, given: Collection[str]) -> Collection[str]:
        return [name for name, term in TERM_OF.items() if term in self.state]

    def _learn(self, inputs: Inputs) -> State:
        return learn_evidence(inputs)

    def _prepare(self, inputs: Inputs, state: State) -> Evidence:
        folds = None
        if "sharpness" not in state:
            text = (
                "this calibrator was saved in format version 1, without the statistics of its graph, so they are taken "
                "from these nodes. That is right only on the graph of its fit; for other data, fit and save it again"
            )
            warn(Note("statistics_not_saved", text))
            state = learn_evidence(inputs)
            folds, _ = assign_folds(len(inputs.logits))
        logits = inputs.logits.float()
        by_node = {
            "range": (state["sharpness"] * (logits.amax(1) - logits.amin(1)) + 0.1).log(),
            "lead": (state["sharpness"] * lead_of(logits)).log1p(),
        }
        if inputs.edges is not None:
            by_node["degree"] = torch.from_numpy(np.log1p(degrees(inputs.edges)))
        return Evidence(inputs, by_node, gather_evidence(inputs, state, folds))

    def _terms(self, evidence: Evidence, temperature: Tensor, nodes: np.ndarray) -> dict[str, Tensor]:
        """What gets a weight. A term of shape (n,) scales the node's logits, and one of shape (n, K) shifts them."""
        terms = {name: values[nodes].double() for name, values in evidence.by_node.items()}
        if not evidence.by_class:
            return terms
        supports = torch.stack([values[nodes] for values in evidence.by_class.values()]).double()
        if self.preserves_class:
            supports = _lead_over_rivals(supports, evidence.inputs.exact(nodes).double() / temperature)
        else:
            supports -= supports.mean(-1, keepdim=True)
        return terms | dict(zip(evidence.by_class, supports, strict=True))

    def _design(self, evidence: Evidence, state: State, nodes: np.ndarray) -> ScaledDesign:
        """The terms, standardised by the mean and spread that they had on the validation nodes of the fit."""
        inputs = evidence.inputs
        logits = inputs.logits[nodes].double() / state["temperature"]
        scaling = [np.ones(len(nodes))]
        shifting = [np.empty((*logits.shape, 0))]
        for name, term in sorted(self._terms(evidence, state["temperature"], nodes).items()):
            mean, spread = state[f"term_{name}"]
            standard = ((term - mean) / spread).numpy()
            if term.ndim == 1:
                scaling.append(standard.clip(-4, 4))
            else:
                shifting.append(standard[:, :, None])
        centred = logits - logits.mean(1, keepdim=True)
        allowed = inputs.exact(nodes).isfinite().numpy()
        return ScaledDesign(centred.numpy(), np.concatenate(shifting, axis=2), allowed, np.stack(scaling, axis=1))

    def _fit(self, evidence: Evidence, val: Labelled) -> State:
        val = val.sample(MOST_FOR_FIT, self.seed)
        temperature = torch.tensor(fit_temperature(evidence.inputs.exact(val.nodes), val.labels), dtype=torch.float64)
        state = {"temperature": temperature}
        for name, term in self._terms(evidence, temperature, val.nodes).items():
            state[f"term_{name}"] = torch.stack([term.mean(), term.std(correction=0) + 1e-6])
        design = self._design(evidence, state, val.nodes)
        strength = self.penalty or _choose_penalty(design, val.labels, self.seed)
        weights = design.ridge(val.labels, strength)
        return state | {"weights": torch.from_numpy(weights), "penalty": torch.tensor(float(strength))}

    def _logits(self, evidence: Evidence, state: State, nodes: np.ndarray) -> Tensor:
        parts = []
        for part in np.array_split(nodes, 1 + len(nodes) // ROWS_AT_ONCE):
            log_probs = self._design(evidence, state, part).log_probs(state["weights"].numpy())
            parts.append(torch.from_numpy(log_probs).to(evidence.inputs.logits.dtype))
        return torch.cat(parts)


class SupportStack(SupportTemperature):
    """Each class's support is added to its logit, so the predicted class may change."""

    name = "support_stack"
    preserves_class = False


def upgrade(calibrator: Calibrator) -> None:
    """Version 1 kept no record of the data, so give the one that the fitted values imply. A width of 0 is unknown."""
    state = calibrator.state
    inputs = dict.fromkeys(calibrator.needs + calibrator.uses, 0)
    if "term_range" in state:  # the support calibrators, also inside auto
        inputs = {name: 0 for name, term in TERM_OF.items() if term in state}
    if "project" in state:  # gets
        inputs["features"] = state["project"].shape[1]
    if "points" in state:  # lore, whose points were the embedding, or the logits where there was none
        inputs["embedding"] = state["points"].shape[1]
        if inputs["embedding"] == len(calibrator.class_names):
            state["embedding_or_logits"] = state["points"].new_ones(())
    calibrator.record = Record(inputs)
