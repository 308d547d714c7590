"""Running a model on batch after batch. The call is found on the first, and repeated on the others."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from ..core.errors import InputError
from .arguments import ONE_GRAPH
from .batches import KINDS, BatchInputs
from .call import Argument, Call, describe, given_call
from .inputs import Inputs, is_sparse
from .result import count_classes
from .running import Pass
from .scoring import Scorer

Hidden = tuple[str, Tensor] | None  # what the layer is, and its values


@dataclass
class Piece:
    """The rows that one batch gives. `features` and `edges` are there if the rows are nodes.

    `nodes` numbers the seed nodes in the whole graph.
    """

    part: str
    about: str
    scores: Tensor
    hidden: Hidden
    labels: Tensor | None
    features: Tensor | None = None
    edges: Tensor | None = None
    nodes: Tensor | None = None


def _repeated(argument: Argument, inputs: Inputs) -> Argument:
    """The same argument for another batch."""
    if argument.source == "data":
        value = inputs.data
    elif argument.source == ONE_GRAPH:
        value = torch.zeros(inputs.nodes() or 0, dtype=torch.long)
    elif argument.given:
        return argument
    elif (value := inputs.get(argument.key)) is None:
        raise InputError(f"the first batch has {argument.key}, which the model takes, but a later batch lacks it")
    return dataclasses.replace(argument, value=value)


@dataclass(kw_only=True)
class Passes:
    """The options are those of `from_loader`. After the first batch, `scorer` holds the notes and `call` the call."""

    model: nn.Module
    embedding: nn.Module | None
    args: Callable[[Any], Sequence[Any]] | None
    kwargs: Mapping[str, Any]
    output: int | str | None
    classes: int | None
    scorer: Scorer = field(init=False)
    call: Call | None = None
    reading: str = ""
    place: Any = None
    sampled: bool = False

    def _first(self, batch: BatchInputs) -> Pass:
        inputs = batch.inputs
        self.sampled = batch.seeds is not None
        self.scorer = Scorer(
            model=self.model,
            inputs=inputs,
            heights=batch.heights,
            embedding=self.embedding,
            classes=self.classes or count_classes(_classes_in(batch), None),
            output=None if self.output == getattr(inputs, "node_type", None) else self.output,
            notes=[],
        )
        self.call, result = self.scorer.result(self.args(inputs.data) if self.args else None, self.kwargs)
        self.place = self.scorer.scores(result)[0]
        self.reading = describe(self.model, self.call) + ("" if self.place is None else f"[{self.place!r}]")
        return result

    def run(self, batch: BatchInputs) -> tuple[Tensor, dict[int, tuple[str, Tensor]]]:
        """The batch's scores, and its hidden layers by their height."""
        if self.call is None:
            result = self._first(batch)
        elif self.sampled != (batch.seeds is not None):
            raise InputError(f"the loaders must all yield {KINDS}, not both")
        else:
            self.scorer = dataclasses.replace(self.scorer, inputs=batch.inputs, output=self.place)
            if self.args:
                call = given_call(self.model, batch.inputs, self.args(batch.inputs.data), self.kwargs)
            else:
                call = [_repeated(argument, batch.inputs) for argument in self.call]
            result = self.scorer.run(call)
        scores = self.scorer.scores(result)[1]
        # A model that squeezes its output takes the rows' axis off a batch of one.
        if scores.ndim == 0 or (batch.graphs == 1 and scores.ndim == 1 and not _labels_of_nodes(batch)):
            scores = scores.reshape(1, -1)
        if scores.ndim > 2 or len(scores) not in batch.heights:
            rows = f"{batch.seeds} seed nodes" if self.sampled else f"{batch.graphs} graphs"
            raise InputError(
                f"the model's output has shape {tuple(scores.shape)} for a batch of {rows} and {batch.nodes} nodes; "
                "expected one row for each. See args= and output="
            )
        return scores.reshape(len(scores), -1), result.hidden


def labels_in(batch: BatchInputs) -> Tensor | None:
    """The labels as the batch holds them."""
    names = batch.targets.names("labels")
    return torch.as_tensor(batch.targets.get(names[0])).detach().cpu().clone() if names else None


def _labels_of_nodes(batch: BatchInputs) -> bool:
    labels = labels_in(batch)
    return labels is not None and batch.nodes > 1 and len(labels) == batch.nodes


def _classes_in(batch: BatchInputs) -> Tensor | None:
    """Labels that show how many classes there are, for telling the scores from the model's other results."""
    labels = labels_in(batch)
    return torch.arange(labels.shape[1]) if labels is not None and labels.ndim == 2 and labels.shape[1] > 1 else labels


def dense_features(batch: BatchInputs, rows: int) -> Tensor | None:
    """The features of the batch's first `rows` nodes."""
    names = batch.targets.names("features")
    features = batch.targets.get(names[0]) if names else None
    if not isinstance(features, Tensor) or len(features) != batch.nodes:
        return None
    return (features.to_dense() if is_sparse(features) else features)[:rows].detach().cpu().clone()


def joined(name: str, values: Sequence[Tensor | None]) -> Tensor | None:
    """The values of all batches, one under the other. None if any batch has none."""
    tensors = [value for value in values if value is not None]
    if len(tensors) < len(values):
        return None
    if len({tensor.shape[1:] for tensor in tensors}) > 1:
        raise InputError(f"the batches give {name} of different shapes, such as {tuple(tensors[0].shape)}")
    return torch.cat(tensors)


def joined_labels(pieces: Sequence[Piece], notes: list[str]) -> Tensor | None:
    """One class a row. The rows of a batch without labels are unlabelled."""
    known = [piece.labels for piece in pieces if piece.labels is not None]
    labels = Inputs({"y": joined("labels", known)} if known else {}).labels(notes)
    if labels is None:
        return None
    has_label = torch.cat([torch.full([len(piece.scores)], piece.labels is not None) for piece in pieces])
    return torch.full(has_label.shape, -1.0, dtype=torch.float64).masked_scatter(has_label, labels.double())


def joined_hidden(pieces: Sequence[Piece]) -> Hidden:
    """The hidden layer of all rows, if every batch showed the same layer."""
    layers = [piece.hidden for piece in pieces if piece.hidden is not None]
    if len(layers) < len(pieces) or len({(text, values.shape[1]) for text, values in layers}) > 1:
        return None
    return layers[0][0], torch.cat([values for _, values in layers])
