"""`consensus` and `consensus_free`."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...core.notes import Note
from ...core.numerics import generator
from ..base import Calibrator
from ..inputs import Inputs, Labelled
from ..state import State, prefixed, within
from .evidence import learn_evidence
from .opinions import learn_descriptions
from .supports import Prepared, Supports, learn_opinions, remember
from .ties import Ties
from .weighing import Design, weigh, weigh_temperature

MOST_CELLS = 120_000  # nodes times classes, in a sample to fit on: some fifteen weights need no more
LEAST_NODES = 1000
MOST_NODES = 10_000
ROWS_AT_ONCE = 10_000
STREAM = 60
# Leaving a node out moves an opinion slightly away from its label. An opinion that hardly varies otherwise must not be
# magnified, or the weights would read the label from that trace.
LEAST_OPINION_SPREAD = 0.1


def _design(supports: Supports, spreads: State, nodes: np.ndarray) -> Design:
    """Each support is centred in its row and divided by its spread in the fit. Outliers are cut back."""
    inputs = supports.prepared.inputs
    found = supports.of(nodes)
    stacked = torch.stack([found[name] / spreads[name] for name in sorted(spreads)], dim=2)
    bound = 3 * inputs.classes**0.5  # three times what a support scores that always names one class
    standard = (stacked - stacked.mean(1, keepdim=True)).clamp_(-bound, bound)
    logits = inputs.logits[nodes].double()
    centred = logits - logits.mean(1, keepdim=True)
    return Design(centred.numpy(), standard.double().numpy(), inputs.exact(nodes).isfinite().numpy())


def _log_probs(design: Design, weights: np.ndarray) -> np.ndarray:
    """The first weight is the factor of the logits, and the others are those of the supports."""
    return replace(design, logits=weights[0] * design.logits).log_probs(weights[1:])


def _ties(design: Design, weights: np.ndarray, probs: Tensor) -> Ties:
    """`probs` are the model's own, for the nodes of the `design`."""
    return Ties(np.exp(_log_probs(design, weights)), probs.argmax(1).numpy(), design.allowed)


class FreeConsensus(Calibrator):
    """A weighted sum of the model's logits and of all else that speaks for each class. Predictions may change.

    It reads whichever of edges, features, embedding and training labels are given, and has no options of its own.
    After a fit, `weights` says what counted. docs/methods/calibrators.md explains the method.
    """

    name = "consensus_free"
    uses = ("edges", "features", "embedding", "train")

    @property
    def weights(self) -> dict[str, float]:
        """The factor of the model's `logits`, and the weight of each standardised support."""
        self._check_fitted()
        if "fallback" in self.state:
            return {"logits": 1 / float(self.state["fallback"])}
        names = ["logits", *sorted(within(self.state, "main_spread_"))]
        return dict(zip(names, self.state["main_weights"].tolist(), strict=True))

    def _relies_on(self, given: Collection[str]) -> Collection[str]:
        signs = {"edges": "degree_centre", "features": "centroids", "embedding": "view_embedding_directions"}
        return [name for name, sign in signs.items() if sign in self.state]

    def _notes(self, given: Collection[str]) -> list[Note]:
        if "train" in given or "unlabelled_weights" not in self.state:
            return []
        text = f"These predictions lack training labels, so {self.name} left out the propagation of labels."
        return [Note("no_training_labels", text)]

    def _learn(self, inputs: Inputs) -> State:
        return learn_evidence(inputs) | learn_descriptions(inputs, generator(self.seed, STREAM))

    def _prepare(self, inputs: Inputs, state: State) -> Prepared:
        return Prepared(inputs, state)

    def _fit_weights(self, supports: Supports, val: Labelled, unlabelled: np.ndarray) -> State:
        """`unlabelled` is a sample of nodes like those in `val`, for all that needs no label."""
        spreads = {}
        for name, values in supports.of(unlabelled).items():
            least = LEAST_OPINION_SPREAD if name in supports.opinion_names else 1e-3
            spreads[name] = (values - values.mean(1, keepdim=True)).std(correction=0).clamp(min=least)
        reference = _design(supports, spreads, unlabelled)
        weights, log_chances = weigh(_design(supports, spreads, val.nodes), val.labels.numpy(), reference)
        fitted = {"weights": torch.from_numpy(weights), "log_chances": torch.from_numpy(log_chances)}
        if self.preserves_class:
            ties = _ties(reference, weights, supports.prepared.inputs.probs[unlabelled])
            fitted["rule"] = torch.tensor(ties.best_correction(), dtype=torch.float64)
        return fitted | prefixed(spreads, "spread_")

    def _fit(self, prepared: Prepared, val: Labelled) -> State:
        inputs = prepared.inputs
        most = int(np.clip(MOST_CELLS // inputs.classes, LEAST_NODES, MOST_NODES))
        sample = val.sample(most, self.seed)
        untrained = np.setdiff1d(inputs.everyone, inputs.train.nodes, assume_unique=True)
        unlabelled = generator(self.seed, STREAM + 1).permutation(untrained)[:most]

        temperature, _ = weigh_temperature(inputs.exact(sample.nodes), sample.labels)
        state = {"temperature": torch.tensor(temperature, dtype=torch.float64)} | remember(prepared.signatures, val)
        state |= learn_opinions(prepared, state, self.seed, generator(self.seed, STREAM + 2))
        state |= prefixed(self._fit_weights(Supports(prepared, state), sample, unlabelled), "main_")
        if "propagation" in prepared.evidence:  # a second set of weights, for a new graph that has no labels
            supports = Supports(prepared.without_training_labels(), state)
            state |= prefixed(self._fit_weights(supports, sample, unlabelled), "unlabelled_")
        return state

    def _weighted(self, design: Design, fitted: State, probs: Tensor) -> Tensor:
        """The new logits, under the `fitted` weights."""
        weights = fitted["weights"].numpy()
        if not self.preserves_class:
            return torch.from_numpy(_log_probs(design, weights))
        return torch.from_numpy(_ties(design, weights, probs).logits(*fitted["rule"].tolist()))

    def _logits(self, prepared: Prepared, state: State, nodes: np.ndarray) -> Tensor:
        lacks_labels = "unlabelled_weights" in state and "propagation" not in prepared.evidence
        fitted = within(state, "unlabelled_" if lacks_labels else "main_")
        supports = Supports(prepared, state)
        parts = []
        for part in np.array_split(nodes, 1 + len(nodes) // ROWS_AT_ONCE):
            design = _design(supports, within(fitted, "spread_"), part)
            parts.append(self._weighted(design, fitted, prepared.inputs.probs[part]).to(prepared.inputs.logits.dtype))
        return torch.cat(parts)

    def _refitting(self, prepared: Prepared, state: State, val: Labelled) -> Callable[..., Tensor]:
        """For cross-validation: a function that fits the weights on some rows of `val`, and gives others' logits.

        The supports need no new fit, since they leave each node's own label out already.
        """
        fitted = within(state, "main_")
        design = _design(Supports(prepared, state), within(fitted, "spread_"), val.nodes)

        def predict(fitting: np.ndarray, held: np.ndarray) -> Tensor:
            weights, _ = weigh(design.take(fitting), val.labels.numpy()[fitting], design)
            refitted = fitted | {"weights": torch.from_numpy(weights)}
            return self._weighted(design.take(held), refitted, prepared.inputs.probs[val.nodes[held]])

        return predict


class Consensus(FreeConsensus):
    """`consensus_free`, with the model's class put back on top wherever another overtook it."""

    name = "consensus"
    summary = "sets each confidence by how well the evidence at hand, such as neighbours or features, agrees"
    preserves_class = True
