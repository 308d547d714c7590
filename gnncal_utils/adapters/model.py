"""`Predictions` from a user's own model. `from_loader` uses the same `ModelRunner`, batch by batch."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ..core.arrays import UNLABELLED, ArrayLike
from ..core.errors import InputError, check_choice
from ..core.multilabel import MultiLabel, with_fields
from ..core.named_split import split_from
from ..core.notes import Note, as_note, codes_of, listed, warn
from ..core.predictions import Predictions
from ..core.split import Split
from .calls import HINT, Call, CallPlanner, class_name, describe, given_call, passed_arrays, unwrapped
from .data import ONE_HOT, PER_EDGE_ROLES, UserData, read_data, role_of, shape_of
from .forward import FEWEST_REPEATS, ForwardPass, Hidden, filled_caches, no_forward, run_once
from .scores import (
    MASKED,
    check_logits,
    check_no_regression,
    check_one_choice,
    check_task_logits,
    class_count,
    find_scores,
    spare_columns,
)

OUT_OF_MEMORY = (MemoryError, torch.OutOfMemoryError)

STALE_CACHE = Note(
    "stale_cache",
    "A layer with cached=True still holds other edges, weights or features than those of data. These scores were "
    "computed without that cache; the model itself goes on using it. Make such layers with cached=False.",
)
RANDOM_SCORES = Note(
    "random_scores",
    "The model gives other scores each time, even in evaluation mode, and these are one draw. The usual causes are "
    "F.dropout without training=self.training, and tracing a model in training mode.",
)
ONE_BATCH = Note(
    "one_neighbour_batch",
    "data is one batch of a neighbour loader. All its nodes became rows, though only the seed nodes have their "
    "neighbours. Use from_loader.",
)


def _embedding_module(model: nn.Module, embedding: str | nn.Module) -> nn.Module:
    inner = dict(unwrapped(model).named_modules())
    module = (dict(model.named_modules()) | inner).get(embedding) if isinstance(embedding, str) else embedding
    if not isinstance(module, nn.Module):
        raise InputError(f"embedding must be a module of the model or its name: {', '.join(filter(None, inner))}")
    if isinstance(module, torch.jit.ScriptModule):
        raise InputError("TorchScript hides its layers; pass the model before scripting, or assign pred.embedding")
    return unwrapped(module)


@dataclass
class ModelRunner:
    """Runs a model with the options of `from_model`. The call is found on the first data, and repeated on others."""

    model: nn.Module
    embedding: Any  # a module, its name, or None
    returns: str | None
    kwargs: Mapping[str, Any]
    output: int | str | None
    class_names: Sequence[str] | None
    positive: str | int | None
    multilabel: bool
    call: Call = field(default_factory=list)
    description: str = ""  # of the call, once it is found
    reading: dict[str, str] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    warnings: list[Note] = field(default_factory=list)  # they are given once the `Predictions` are made

    def __post_init__(self) -> None:
        if not isinstance(self.model, nn.Module):
            raise InputError(f"model must be the network itself, a torch.nn.Module; got {type(self.model).__name__}")
        if not hasattr(self.model, "forward"):  # a scripted module does not inherit one
            raise no_forward(self.model)
        if not isinstance(self.kwargs, Mapping):
            raise InputError(f"kwargs must map forward's parameters to their values; got {type(self.kwargs).__name__}")
        check_choice("returns", self.returns, (None, "logits", "probs"))
        if self.multilabel and self.positive is not None:
            raise InputError("positive= names a class, but with multilabel=True each task's positive class is yes")
        self.embedding = None if self.embedding is None else _embedding_module(self.model, self.embedding)
        self.model = unwrapped(self.model)

    def run(self, data: UserData, args: Any, rows: Container[int] | None, labels: Tensor | None) -> ForwardPass:
        """A pass on `data`. The possible numbers of `rows`, and the `labels`, tell the scores from other results."""
        self._data, self._rows = data, rows
        self._labels = self._classes(labels)
        if args is not None:
            self.call = given_call(self.model, data, args, self.kwargs)
        if self.description:  # a later batch
            return self._run(self.call)

        if self.output == data.node_type:
            self.output = None
        result = self._find_call() if args is None else self._run(self.call)
        if result.random and not result.agrees(self._attempt(result, self.call, redraw=True)):
            self.warnings.append(RANDOM_SCORES)
        else:
            self._note_dropout(result)
        if filled_caches(self.model) and not result.agrees(self._attempt(result, self.call, cached=True)):
            self.warnings.append(STALE_CACHE)
        place = "" if result.place is None else f"[{result.place!r}]"
        if place and self.output is None:
            text = f"The model returned several things; {place} was taken as the scores. output= chooses another."
            self.notes.append(Note("scores_chosen", text))
        self.output = result.place
        self.description = describe(self.model, self.call) + place
        return result

    def _classes(self, labels: Tensor | None) -> Tensor | None:
        """Labels that show how many columns the scores have. A matrix of labels shows it by its width."""
        if self.class_names is not None:
            return torch.arange(len(self.class_names))
        if labels is not None and labels.ndim == 2 and (self.multilabel or labels.shape[1] > 1):
            return torch.arange(labels.shape[1])
        return None if self.multilabel else labels

    def _run(self, call: Call, **options: bool) -> ForwardPass:
        output, result = run_once(self.model, call, self._data, self.embedding, **options)
        output = self._data.output_of_targets(output)
        result.place, result.scores = find_scores(output, self.output, self._rows, self._labels, result.epsilon)
        return result

    def _attempt(self, result: ForwardPass, call: Call, **options: bool) -> ForwardPass | None:
        """Another pass, if it gives scores of the same shape as `result`."""
        try:
            other = self._run(call, **options)
        except OUT_OF_MEMORY:
            raise
        except Exception:
            return None
        return other if other.scores.shape == result.scores.shape else None

    def _find_call(self) -> ForwardPass:
        """Take the first of the planner's calls that works, and check that no other one may be meant."""
        planner = CallPlanner(self.model, self._data, self.kwargs)
        calls = planner.calls()
        self.call, result = self._first_that_works(planner, calls)
        result = self._without_sampler_batch(planner, result)
        self._check_additions(planner, result)
        self.notes += planner.guesses(calls[0], self.call)
        for argument in self.call:
            if argument.key in self._data.names("labels"):
                text = f"The model was given {argument.source}. If it reads test labels, its scores cheat."
                self.warnings.append(Note("labels_passed", text))
        return result

    def _first_that_works(self, planner: CallPlanner, calls: list[Call]) -> tuple[Call, ForwardPass]:
        errors: list[Exception] = []
        for call in calls:
            if not planner.may_follow(calls[0], call, errors):
                continue
            try:
                return call, self._run(call)
            except (InputError, *OUT_OF_MEMORY):
                raise
            except Exception as error:
                errors.append(error)
        cause = f"{type(errors[0]).__name__}: {' '.join(str(errors[0]).split())[:300]}"
        raise InputError(f"{describe(self.model, calls[0])} failed ({cause}); {HINT}") from errors[0]

    def _without_sampler_batch(self, planner: CallPlanner, result: ForwardPass) -> ForwardPass:
        """The whole graph lacks the `batch` vector of `disjoint=True`, so a model gets it only if it needs it."""
        passed = next((one for one in self.call if one.key in ("batch", "batch_dict") and not one.given), None)
        if passed is None or not self._data.targets.is_disjoint():
            return result
        vector = "the sampler's batch vector, which makes each seed's neighbourhood a graph of its own"
        call = [replace(one, key="", given=True, value=None) if one is passed else one for one in self.call]
        if passed.name in planner.required or (other := self._attempt(result, call)) is None:
            text = f"The model was given {vector}. If training gave it another, say so with args=."
            self.notes.append(Note("sampler_batch_passed", text))
            return result
        if not result.agrees(other):
            text = f"The model ran without {vector}, and that matters. Say how it was trained, with args=."
            self.warnings.append(Note("sampler_batch_withheld", text))
        self.call = call
        return other

    def _check_additions(self, planner: CallPlanner, result: ForwardPass) -> None:
        """Refuse to choose where weights could be meant. Other values for each edge, such as times, get a warning."""
        without = ", ".join(argument.source for argument in self.call)
        for added in planner.possible_additions(self.call):
            other = self._attempt(result, [*self.call, added])
            if other is None or result.agrees(other):
                continue
            by_name = f"kwargs={{'{added.name}': {added.source}}}"
            by_position = f"args=({without}, {added.source})"
            problem = (
                f"model gives other scores with {added.source} as its {added.name} than without; "
                f"say how it was trained, with {by_name if added.by_name else by_position} or with args=({without})"
            )
            if role_of(added.key) in PER_EDGE_ROLES:
                raise InputError(f"the {problem}")
            self.warnings.append(Note("possible_edge_weights", f"The {problem}. It ran without."))

    def _note_dropout(self, result: ForwardPass) -> None:
        """Monte Carlo dropout averages passes with dropout on, which evaluation mode turns off."""
        dropouts = [module for module in self.model.modules() if isinstance(module, nn.Dropout) and module.p]
        if (repeats := result.repeats()) >= FEWEST_REPEATS:
            sign = f"The model repeats its layers {repeats} times, with the same result each time."
        elif not getattr(self.model, "training", True) and any(module.training for module in dropouts):
            sign = "The model came in evaluation mode, but with dropout layers in training mode."
        else:
            return
        text = (
            f"{sign} It ran with dropout off, so these are the scores of one plain pass. For Monte Carlo dropout, "
            "average the passes yourself, and assign the result to pred.probs."
        )
        self.notes.append(Note("dropout_turned_off", text))

    def _embedding(self, hidden: Hidden | None, scores: Tensor) -> Hidden:
        """`hidden` is the last hidden layer with the rows of `scores`. Where there is none, the logits serve."""
        if hidden is None and self.embedding is not None:
            raise InputError("the module named as embedding was not called, or does not give one row a node")
        if hidden is None:
            scripted = any(isinstance(module, torch.jit.ScriptModule) for module in self.model.modules())
            cause = "TorchScript hides the model's layers" if scripted else "No hidden layer was found"
            text = f"{cause}, so the logits serve as the embedding. Assign pred.embedding for another."
            self.notes.append(Note("logits_as_embedding", text))
        elif not torch.equal(hidden.values.cpu(), scores):
            return hidden
        masked = scores <= MASKED
        if not masked.any() or masked.all():
            return Hidden(scores, "the logits")
        raised = torch.where(masked, scores[~masked].min(), scores)  # so that distances can be taken
        return Hidden(raised, "the logits, with masked ones raised to the lowest other")

    def _names_in(self, graph: UserData, key: str, count: int) -> Any:
        """The ids or class names that a graph carries, as those of `read_graph` do, if they fit."""
        names = graph.held.get(key)
        if not isinstance(names, Sequence | np.ndarray | pd.Index):
            return None
        if len(names) == len(set(map(str, names))) == count:
            return names
        text = f"{graph.title}.{key} was not used, since it does not hold {count:,} distinct names."
        self.notes.append(Note("names_unused", text))
        return None

    def predictions(
        self, graph: UserData, scores: Tensor, hidden: Hidden | None, name: str | None, **fields: Any
    ) -> Predictions | MultiLabel:
        """The predictions of these scores and `fields`, with the names and notes that `graph` carries."""
        if not scores.is_floating_point():
            raise InputError(f"the model's output has the type {scores.dtype}; it must return scores, not classes")
        check_no_regression(scores, fields["labels"])
        fields[self.returns or "logits"] = scores
        fields["embedding"], source = self._embedding(hidden, scores)
        if isinstance(fields["split"], Mapping):
            fields["split"] = split_from({"split": fields["split"]}, len(scores)) or fields["split"]
        if fields.get("node_ids") is None:
            fields["node_ids"] = self._names_in(graph, "node_ids", len(scores))
        names = self.class_names
        if names is None:
            names = self._names_in(graph, "class_names", scores[0].numel() if self.multilabel else class_count(scores))
        if isinstance(carried := graph.held.get("notes"), list | tuple):
            self.notes += [as_note(note) for note in carried if isinstance(note, str)]
        fields["name"] = class_name(self.model) if name is None else name
        fields["reading"] = {"model": self.description, "embedding": source, **self.reading}
        pred: Predictions | MultiLabel
        if self.multilabel:
            pred = MultiLabel(task_names=names, notes=self.notes, **fields)
        else:
            pred = Predictions(class_names=names, positive=self.positive, notes=self.notes, **fields)

        notes = list(pred.notes)
        if (pred.labels == UNLABELLED).all():
            notes.append(Note("no_labels", "The data has no labels y, so every node is unlabelled."))
        if ONE_HOT in codes_of(notes):
            check_one_choice(scores, pred.labels, pred.split)
        if self.returns is None and self.multilabel:
            check_task_logits(scores)
        elif self.returns is None:
            check_logits(scores, notes)
        if names is None and not self.multilabel and (spare := spare_columns(pred.probs, pred.labels)):
            (notes if spare.code == "class_without_nodes" else self.warnings).append(spare)
        for warning in dict.fromkeys(self.warnings):
            warn(warning)
        return with_fields(pred, notes=list(dict.fromkeys(self.warnings + notes)))


def _check_rows_are_nodes(data: UserData, scores: Tensor) -> None:
    nodes = data.nodes()
    if scores.ndim not in (1, 2) or not scores.numel() or nodes not in (None, len(scores)):
        wanted = "one row a node" if nodes is None else f"one row for each of the {nodes} nodes"
        raise InputError(
            f"the model's output has shape {tuple(scores.shape)}; expected {wanted}. See args= and output=; "
            "for a model that classifies whole graphs, see from_loader"
        )
    # Without an (N, F) matrix of features, a batch's labels were taken to count its nodes, and may count its graphs.
    rows = len(scores)
    features = shape_of(data.targets.first("features"))
    dense_batch = len(features) == 3 and shape_of(data.targets.get("adj")) == (rows, features[1], features[1])
    batch = data.targets.get("batch")
    sparse_batch = batch is not None and len(batch) != rows and getattr(data.original, "num_graphs", None) == rows
    if dense_batch or sparse_batch:
        raise InputError("the model gives one row for each graph of a batch; use from_loader(model, test=[data])")


def from_model(
    model: nn.Module,
    data: Any,
    *,
    node_type: str | None = None,
    embedding: str | nn.Module | None = None,
    split: Split | Mapping[str, ArrayLike] | None = None,
    returns: str | None = None,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    output: int | str | None = None,
    class_names: Sequence[str] | None = None,
    node_ids: ArrayLike = None,
    groups: Mapping[str, ArrayLike] | None = None,
    name: str | None = None,
    positive: str | int | None = None,
    multilabel: bool = False,
) -> Predictions | MultiLabel:
    """Run a trained model on a graph of N nodes, in evaluation mode, and leave it and `data` as they were.

    Each parameter of `forward` gets what `data` holds under its name, optional ones such as `edge_weight` too.
    The result's `reading` says how the model was called and where each part is from, and its `notes` what was guessed.

    Args:
        model: returns (N, K) logits or log-probabilities, or (N,) logits of class 1; also inside a tuple or dict.
        data: a PyG `Data` or `HeteroData`, a dict or any object with such attributes. Labels `y` and a split under
            names such as `val_mask` are optional. The graph is `edge_index`, or an adjacency such as `adj_t`.
        node_type: for a `HeteroData`, the type that the model classifies. The rows are its nodes, and the graph
            is made of all edge types that join two of them. The model gets `x_dict`, `edge_index_dict` and so on.
        embedding: the module (or its name) whose output is the embedding. By default the embedding is the
            input of the last layer, or the logits when there is no hidden layer.
        split: a `Split`, or a dict of parts such as OGB's, in place of the one in `data`.
        returns: `logits` or `probs`. Needed only when the output looks like probabilities.
        args: all positional arguments of `forward`. Nothing is then taken from `data` for the call.
        kwargs: arguments of `forward` by name. Without `args`, the others are still taken from `data`.
        output: the position or key of the scores, if the model returns several things.
        class_names: a distinct text for each column of the scores; by default those of `data`, if it has them.
        node_ids: a distinct text for each node; by default those of `data`, if it has them.
        groups: for each name, (N,) values such as a country. An audit tests each group.
        name: what a report calls the model; by default its class.
        positive: the class that the model is there to find, by name or number; by default as in `Predictions`.
        multilabel: whether each of the T columns is the logit of a yes/no task. `y` is then (N, T), with NaN or -1
            for an unknown label, and `class_names` names the tasks.

    Returns:
        `Predictions`, or a `MultiLabel`, for all N nodes, with the graph, the features and the embedding.

    Raises:
        InputError: if the model cannot be called, or if two ways to call it give different scores.

    Warns:
        CalibrationWarning: for a cached layer that holds another graph, random scores, or more columns than classes.

    >>> from torch_geometric.nn import GCN
    >>> data = gu.load_graph("synthetic")
    >>> data.edge_weight = torch.rand(data.num_edges)
    >>> pred = gu.from_model(GCN(400, 16, 2, 6), data, split=gu.public_split(data))
    >>> pred.reading["model"]
    'GCN(x=data.x, edge_index=data.edge_index, edge_weight=data.edge_weight)'
    >>> pred.reading["embedding"]
    'the input of convs.1'
    """
    kwargs = {} if kwargs is None else kwargs
    runner = ModelRunner(model, embedding, returns, kwargs, output, class_names, positive, multilabel)
    notes, reading = runner.notes, runner.reading
    graph = read_data(data, node_type)
    targets = graph.targets
    labels = targets.labels(notes, multilabel)
    known_nodes = graph.nodes()
    result = runner.run(graph, args, None if known_nodes is None else [known_nodes], labels)
    _check_rows_are_nodes(graph, result.scores)
    nodes = len(result.scores)
    if "n_id" in targets.held and targets.held.get("batch_size", nodes) < nodes:
        runner.warnings.append(ONE_BATCH)
    if node_type is not None:
        reading["node type"] = node_type
        alike = [kind for kind, store in graph.original.node_items() if UserData(store).nodes() == nodes]
        if embedding is None and len(alike) > 1:  # hidden layers are told apart by their number of rows
            text = f"The types {listed(alike)} have equally many nodes, so check which layer is the embedding."
            notes.append(Note("node_types_of_equal_size", text))

    passed_graphs, passed_features = passed_arrays(runner.call, graph, nodes)
    split, reading["parts"] = targets.split(nodes, notes) if split is None else (split, "from split=")
    edges, reading["edges"] = graph.edges(nodes, notes, passed_graphs)
    features, reading["features"] = targets.features(nodes, notes, passed_features)
    fields = {"labels": labels, "split": split, "edge_index": edges, "features": features, "node_ids": node_ids}
    return runner.predictions(targets, result.scores, result.hidden.get(nodes), name, groups=groups, **fields)
