"""`consensus` and `consensus_free`."""

from collections.abc import Callable, Collection
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ...core.multilabel import MultiLabel, for_each_task
from ...core.notes import Note, warn
from ...core.numerics import generator
from ..base import UNCHANGED, Calibrator
from ..inputs import Inputs, Labelled
from ..neighbours import has_graph, id_hashes, learn_sizes, places_among, trusted
from ..shift import SKEWED, are_skewed
from ..state import State, prefixed, within
from .evidence import View, graph_view, learn_evidence, own_view
from .parts import NO_EXAMPLE, Part
from .tasks import Task, common_temperature, weigh_tasks
from .weighing import weigh, weigh_temperature

MOST_CELLS = 120_000  # nodes times classes, in a sample to fit on: some fifteen weights need no more
LEAST_NODES = 1000
MOST_NODES = 10_000
MOST_TASK_CELLS = 1_000_000  # nodes times tasks: a rare task needs many nodes
MOST_EXAMPLES = 6000  # for the second opinions
LEAST_FOR_GRAPH = 10  # validation nodes with their neighbourhood
ROWS_AT_ONCE = 10_000
STREAM = 60


class Prepared:
    """What is computed once for all N rows. `example` is that of `Part`."""

    def __init__(self, inputs: Inputs, state: State) -> None:
        self.inputs = inputs
        self.state = state
        self.example: Tensor | None = None
        if inputs.node_ids is not None and "example_hashes" in state:
            self.example = torch.from_numpy(places_among(id_hashes(inputs.node_ids), state["example_hashes"]))

    @cached_property
    def row(self) -> View:
        inputs = self.inputs
        return own_view(inputs.scores, inputs.embedding, inputs.features, self.state)

    @cached_property
    def graph(self) -> View:
        return graph_view(self.row, self.inputs.edges, self.state)

    def part(self, name: str, state: State) -> Part:
        """The part `graph` or `row`."""
        return Part(getattr(self, name), within(state, f"{name}_"), self.example)


def _rows_of_parts(prepared: Prepared, val: Labelled) -> dict[str, np.ndarray]:
    """For each part, a mask of the rows that its weights are fitted on. The row part may get any row of a batch."""
    parts = {"row": np.ones(len(prepared.inputs.logits), dtype=bool)}
    whole = trusted(prepared.inputs, prepared.state)
    return parts | {"graph": whole} if whole[val.nodes].sum() >= LEAST_FOR_GRAPH else parts


def main_part(state: State) -> State:
    """The graph part, or else the row part. A fit of format version 2 has only one, called `main`."""
    return within(state, "graph_") or within(state, "row_") or within(state, "main_")


class FreeConsensus(Calibrator):
    """A weighted sum of the model's logits and of all else that speaks for each class. Predictions may change.

    It reads whichever of edges, features and embedding are given, and has no options of its own. A row whose
    neighbourhood is cut off is judged by its own inputs alone. After a fit, `weights` says what counted.
    docs/methods/calibrators.md explains the method.
    """

    name = "consensus_free"
    summary = "weighs the scores against the other evidence at hand, such as neighbours, and may change a prediction"
    uses = ("edges", "features", "embedding", "train")

    @property
    def weights(self) -> dict[str, float]:
        """The factor of the model's `logits`, and the weight of each standardised support, on a whole graph."""
        self._check_single()
        if "fallback" in self.state:
            return {"logits": 1 / float(self.state["fallback"])}
        fitted = main_part(self.state)
        return dict(zip(["logits", *sorted(within(fitted, "spread_"))], fitted["weights"].tolist(), strict=True))

    def _relies_on(self, given: Collection[str]) -> Collection[str]:
        signs = {"edges": "degree_centre", "features": "centroids", "embedding": "view_embedding_directions"}
        return [name for name, sign in signs.items() if sign in self.state]

    def _notes(self, given: Collection[str]) -> list[Note]:
        if "train" in given or "unlabelled_weights" not in self.state:
            return []
        text = f"These predictions lack training labels, so {self.name} left out the propagation of labels."
        return [Note("no_training_labels", text)]

    def _without_graph(self, inputs: Inputs) -> np.ndarray | None:
        return ~trusted(inputs, self.state) if "graph_weights" in self.state else None

    def _learn(self, inputs: Inputs) -> State:
        return learn_evidence(inputs, generator(self.seed, STREAM)) | (learn_sizes(inputs) if has_graph(inputs) else {})

    def _prepare(self, inputs: Inputs, state: State) -> Prepared:
        return Prepared(inputs, state)

    def _fit(self, prepared: Prepared, val: Labelled) -> State:
        inputs = prepared.inputs
        most = int(np.clip(MOST_CELLS // inputs.classes, LEAST_NODES, MOST_NODES))
        sample = val.sample(most, self.seed)
        temperature, _ = weigh_temperature(inputs.exact(sample.nodes), sample.labels)
        state, parts = self._unweighed(prepared, val, most, temperature)
        for name, (part, labelled, unlabelled) in parts.items():
            state |= prefixed(part.with_weights(labelled, unlabelled, self.preserves_class).fitted, f"{name}_")
        return state

    def _unweighed(
        self, prepared: Prepared, val: Labelled, most: int, temperature: float
    ) -> tuple[State, dict[str, tuple[Part, Labelled, np.ndarray]]]:
        """Step 1: the state that the parts share; and each part, with `most` nodes of `val` and of all to weigh it."""
        inputs = prepared.inputs
        sample = val.sample(most, self.seed)
        untrained = np.setdiff1d(inputs.everyone, inputs.train.nodes, assume_unique=True)
        shuffled = generator(self.seed, STREAM + 1).permutation(untrained)
        start = {"temperature": torch.tensor(temperature, dtype=torch.float64)}

        val_examples = val.sample(max(MOST_EXAMPLES // 2, MOST_EXAMPLES - len(inputs.train.nodes)), self.seed)
        train_examples = inputs.train.sample(MOST_EXAMPLES - len(val_examples.nodes), self.seed)
        prepared.example = torch.full([len(inputs.logits)], NO_EXAMPLE)
        prepared.example[val_examples.nodes] = torch.arange(len(val_examples.nodes))

        state = {}
        if inputs.node_ids is not None:
            state["example_hashes"] = torch.from_numpy(id_hashes(inputs.node_ids[val_examples.nodes]))
        parts = {}
        for name, rows in _rows_of_parts(prepared, sample).items():
            part = prepared.part(name, prefixed(start, f"{name}_"))
            part = part.with_opinions(val_examples, train_examples, generator(self.seed, STREAM + 2))
            unlabelled = shuffled[rows[shuffled]][:most]
            parts[name] = (part.with_spreads(unlabelled), sample.take(rows[sample.nodes]), unlabelled)
        return state, parts

    def _fit_tasks(self, tasks: MultiLabel, names: list[str]) -> dict[str, Calibrator]:
        """Each task collects its own supports, and then all are weighed together."""
        if self.preserves_class:
            return super()._fit_tasks(tasks, names)
        most = max(MOST_NODES // 2, MOST_TASK_CELLS // len(tasks))
        temperature = common_temperature(tasks)
        to_weigh: dict[str, dict[str, Task]] = {"row": {}, "graph": {}}

        def collect(name: str) -> Calibrator:
            inputs, val, meta = self._for_fit(tasks[name])
            if are_skewed(inputs, val):
                warn(SKEWED)
                return self._for_task().load_fit(meta, UNCHANGED)
            learned = self._learn(inputs)
            state, parts = self._unweighed(Prepared(inputs, learned), val, most, temperature)
            for kind, (part, labelled, unlabelled) in parts.items():
                state |= prefixed(part.fitted, f"{kind}_")
                to_weigh[kind][name] = Task.of(part, labelled, unlabelled, inputs.train)
            return self._for_task().load_fit(meta, learned | state)

        fits = for_each_task(names, collect)
        for kind, by_name in to_weigh.items():
            for name, state in zip(by_name, weigh_tasks(list(by_name.values())), strict=True):
                fits[name].state |= prefixed(state, f"{kind}_")
        return fits

    def _logits(self, prepared: Prepared, state: State, nodes: np.ndarray) -> Tensor:
        if "main_weights" in state:
            from ...legacy.consensus import only_part

            parts = [(only_part(self.name, prepared.inputs, state, nodes), np.ones(len(nodes), dtype=bool))]
        else:
            whole = trusted(prepared.inputs, state)[nodes] & ("graph_weights" in state)
            rows_of = {"graph": whole, "row": ~whole}
            parts = [(prepared.part(name, state), own) for name, own in rows_of.items() if own.any()]
        logits = prepared.inputs.logits[nodes]
        for part, own in parts:
            for places in np.array_split(np.flatnonzero(own), 1 + own.sum() // ROWS_AT_ONCE):
                logits[places] = part.logits(nodes[places]).to(logits.dtype)
        return logits

    def _refitting(self, prepared: Prepared, state: State, val: Labelled) -> Callable[..., Tensor]:
        """For cross-validation: a function that fits the weights on some rows of `val`, and gives others' logits.

        The supports need no new fit, since they leave each node's own label out already.
        """
        part = prepared.part("graph" if "graph_weights" in state else "row", state)
        design = part.design(val.nodes)

        def predict(fitting: np.ndarray, held: np.ndarray) -> Tensor:
            weights, _ = weigh(design.take(fitting), val.labels.numpy()[fitting], design)
            return part.with_fitted(weights=torch.from_numpy(weights)).logits(val.nodes[held])

        return predict


class Consensus(FreeConsensus):
    """`consensus_free`, with the model's class put back on top wherever another overtook it."""

    name = "consensus"
    summary = "sets each confidence by how well the evidence at hand, such as neighbours or features, agrees"
    preserves_class = True
    _ties_classes = True
