"""One part of a fit: its second opinions, its weights and its ties. The two parts differ only in their `View`.

The part's state is `fitted`. Applying it takes only tensor operations, so a serving head runs this very code.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..inputs import Labelled
from ..state import State, prefixed, within
from ..ties import FOCUS, Ties
from .evidence import View
from .opinions import fit_opinions, opinions
from .weighing import MASKED, Design, weigh

LEAST_EXAMPLES = 10  # labelled nodes, without which there is no second opinion
NO_EXAMPLE = -1
# Leaving a node out moves an opinion slightly away from its label. An opinion that hardly varies otherwise must not be
# magnified, or the weights would read the label from that trace.
LEAST_OPINION_SPREAD = 0.1


@dataclass(frozen=True)
class Part:
    """A `view` of N rows, and what was `fitted` for it. Methods take `nodes`: row numbers, or a slice.

    `example` (N,) says which of the opinions' validation examples a row is, where that is known. Such a row gets the
    opinions that leave it out.
    """

    view: View
    fitted: State
    example: Tensor | None = None
    focus: float = FOCUS

    def supports(self, nodes: Any) -> dict[str, Tensor]:
        """(n, K) each, by name."""
        found = {name: values[nodes] for name, values in self.view.supports.items()}
        logits, allowed, _ = self.view.scores.take(nodes)
        probs = (logits.masked_fill(~allowed, -torch.inf) / self.fitted["temperature"]).softmax(1).float()
        found["own_belief"] = (probs + 0.02).log()  # unlike a logit, it has a floor
        for source, describe in self.view.describers.items():
            if not (learned := within(self.fitted, f"opinion_{source}_")):
                continue
            for kind, opinion in opinions(describe(nodes), learned).items():
                if self.example is not None:
                    example = self.example[nodes]
                    opinion[example != NO_EXAMPLE] += learned[f"{kind}_correction"][example[example != NO_EXAMPLE]]
                found[f"{source}_{kind}"] = (opinion.clamp(min=0) + 0.1).log()
        return found

    def _terms(self, nodes: Any) -> tuple[Tensor, Tensor]:
        """The centred logits, and (n, K, S) supports, each centred and divided by its spread in the fit."""
        found = self.supports(nodes)
        spreads = within(self.fitted, "spread_")
        stacked = torch.stack([found[name] / spreads[name] for name in sorted(spreads)], dim=2)
        bound = 3 * stacked.shape[1] ** 0.5  # three times what a support scores that always names one class
        standard = (stacked - stacked.mean(1, keepdim=True)).clamp(-bound, bound)
        logits = self.view.scores.logits[nodes].double()
        return logits - logits.mean(1, keepdim=True), standard.double()

    def design(self, nodes: np.ndarray) -> Design:
        logits, terms = self._terms(nodes)
        return Design(logits.numpy(), terms.numpy(), self.view.scores.allowed[nodes].numpy())

    def log_probs(self, nodes: Any) -> Tensor:
        """The consensus. The first weight is the factor of the logits, and the others are those of the supports."""
        logits, terms = self._terms(nodes)
        weights = self.fitted["weights"]
        total = weights[0] * logits + terms @ weights[1:] + self.fitted.get("intercepts", 0)
        return total.masked_fill(~self.view.scores.allowed[nodes], MASKED).log_softmax(1)

    def ties(self, nodes: Any, log_probs: Tensor) -> Ties:
        _, allowed, predicted = self.view.scores.take(nodes)
        return Ties(log_probs.exp(), predicted, allowed, self.focus)

    def logits(self, nodes: Any, log_probs: Tensor | None = None) -> Tensor:
        """The consensus, with the model's class on top if the fit has a `rule` for ties. `log_probs` may be known."""
        log_probs = self.log_probs(nodes) if log_probs is None else log_probs
        return self.ties(nodes, log_probs).logits(self.fitted["rule"]) if "rule" in self.fitted else log_probs

    def with_fitted(self, **values: Tensor) -> "Part":
        return replace(self, fitted=self.fitted | values)

    def with_opinions(self, val: Labelled, train: Labelled, rng: np.random.Generator) -> "Part":
        """Fit the second opinions to these examples."""
        nodes = np.concatenate([val.nodes, train.nodes])
        if len(nodes) < LEAST_EXAMPLES:
            return self
        targets = F.one_hot(torch.cat([val.labels, train.labels]), self.view.scores.logits.shape[1]).float()
        learned: State = {}
        for source, describe in self.view.describers.items():
            fitted, corrections = fit_opinions(describe(nodes), targets, rng)
            fitted |= {f"{kind}_correction": values[: len(val.nodes)].clone() for kind, values in corrections.items()}
            learned |= prefixed(fitted, f"opinion_{source}_")
        return self.with_fitted(**learned)

    def with_spreads(self, unlabelled: np.ndarray) -> "Part":
        """Learn how much each support varies on a sample of nodes."""
        spreads = {}
        for name, values in self.supports(unlabelled).items():
            least = 1e-3 if name in (*self.view.supports, "own_belief") else LEAST_OPINION_SPREAD
            spreads[f"spread_{name}"] = (values - values.mean(1, keepdim=True)).std(correction=0).clamp(min=least)
        return self.with_fitted(**spreads)

    def with_weights(self, val: Labelled, unlabelled: np.ndarray, keep_class: bool) -> "Part":
        """Fit the weights. `unlabelled` is a sample of nodes like those in `val`, for all that needs no label."""
        weights, log_chances = weigh(self.design(val.nodes), val.labels.numpy(), self.design(unlabelled))
        part = self.with_fitted(weights=torch.from_numpy(weights), log_chances=torch.from_numpy(log_chances))
        if not keep_class:
            return part
        return part.with_fitted(rule=part.ties(unlabelled, part.log_probs(unlabelled)).best_correction())
