"""`Predictions` from a user's own model."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..arrays import ArrayLike
from ..errors import CalibrationWarning, InputError, check_choice
from ..predictions import Predictions, changed
from ..split import Split
from .call import describe
from .graph import find_edges, find_features, find_split
from .inputs import Inputs
from .outputs import check_scores, spare_columns, unmasked
from .running import Pass
from .scoring import Scorer
from .signature import class_name, unwrapped


def _embedding_module(model: nn.Module, embedding: str | nn.Module | None) -> nn.Module | None:
    if embedding is None:
        return None
    inner = dict(unwrapped(model).named_modules())
    module = (dict(model.named_modules()) | inner).get(embedding) if isinstance(embedding, str) else embedding
    if not isinstance(module, nn.Module):
        raise InputError(f"embedding must be a module of the model or its name: {', '.join(filter(None, inner))}")
    if isinstance(module, torch.jit.ScriptModule):
        raise InputError("TorchScript hides its layers; pass the model before scripting, or assign pred.embedding")
    return unwrapped(module)


def _embedding(scorer: Scorer, result: Pass, scores: Tensor) -> tuple[Tensor, str]:
    """The embedding, and what it is."""
    if len(scores) in result.hidden:
        text, hidden = result.hidden[len(scores)]
        if not torch.equal(hidden.cpu(), scores):
            return hidden, text
    elif scorer.embedding is not None:
        raise InputError("the module named as embedding was not called, or does not give one row a node")
    else:
        scripted = any(isinstance(module, torch.jit.ScriptModule) for module in scorer.model.modules())
        cause = "TorchScript hides the model's layers" if scripted else "No hidden layer was found"
        scorer.notes.append(f"{cause}, so the logits serve as the embedding. Assign pred.embedding for another.")
    hidden, masked = unmasked(scores)
    return hidden, "the logits, with masked ones raised to the lowest other" if masked else "the logits"


def from_model(
    model: nn.Module,
    data: Any,
    *,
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
) -> Predictions:
    """Run a trained model on a graph of N nodes, in evaluation mode, and leave it and `data` as they were.

    Each parameter of `forward` gets what `data` holds under its name, optional ones such as `edge_weight` too.
    The result's `reading` says how the model was called and where each part is from, and its `notes` what was guessed.

    Args:
        model: returns (N, K) logits or log-probabilities, or (N,) logits of class 1; also inside a tuple or dict.
        data: a PyG `Data`, a dict or any object with such attributes. Labels `y` and a split under names such as
            `val_mask` or `idx_val` are optional. The graph is `edge_index`, or an adjacency such as `adj_t`.
        embedding: the module (or its name) whose output is the embedding. By default the embedding is the
            input of the last layer, or the logits when there is no hidden layer.
        split: a `Split`, or a dict of parts such as OGB's, in place of the one in `data`.
        returns: `logits` or `probs`. Needed only when the output looks like probabilities.
        args: all positional arguments of `forward`. Nothing is then taken from `data` for the call.
        kwargs: arguments of `forward` by name. Without `args`, the others are still taken from `data`.
        output: the position or key of the scores, if the model returns several things.
        class_names, node_ids, groups: as in `Predictions`.
        name: what a report calls the model; by default its class.

    Returns:
        `Predictions` for all N nodes, with the graph, the features and the embedding.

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
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module; got {type(model).__name__}")
    if not isinstance(kwargs, Mapping | None):
        raise InputError(f"kwargs must map the names of forward's parameters to values; got {type(kwargs).__name__}")
    check_choice("returns", returns, (None, "logits", "probs"))
    notes: list[str] = []
    inputs = Inputs(data)
    labels = inputs.labels(notes)
    classes = None if labels is None else int(labels.nan_to_num(posinf=0).max()) + 1
    if class_names is not None:
        classes = len(class_names)

    scorer = Scorer(unwrapped(model), inputs, _embedding_module(model, embedding), classes, output, notes)
    call, result = scorer.result(args, kwargs or {})
    place, scores = scorer.scores(result)
    check_scores(scores, inputs.nodes(), returns, notes)
    reading = {"model": describe(scorer.model, call) + ("" if place is None else f"[{place!r}]")}
    if place is not None and output is None:
        notes.append(
            f"The model returned several things; [{place!r}] was taken as the scores. output= chooses another."
        )

    nodes = len(scores)
    hidden, reading["embedding"] = _embedding(scorer, result, scores)
    split, reading["parts"] = find_split(inputs, split, nodes, notes)
    edges, reading["edges"] = find_edges(inputs, call, nodes, notes)
    features, reading["features"] = find_features(inputs, call, nodes, notes)
    pred = Predictions(
        labels=labels,
        logits=None if returns == "probs" else scores,
        probs=scores if returns == "probs" else None,
        split=split,
        edge_index=edges,
        embedding=hidden,
        features=features,
        node_ids=node_ids,
        class_names=class_names,
        groups=groups,
        name=class_name(scorer.model) if name is None else name,
        notes=notes,
        reading=reading,
    )

    remarks: list[str] = []
    if class_names is None and (spare := spare_columns(pred.probs, pred.labels)):
        remark, serious = spare
        (scorer.doubts if serious else remarks).append(remark)
    for doubt in scorer.doubts:
        warnings.warn(doubt, CalibrationWarning, stacklevel=2)
    return changed(pred, notes=[*scorer.doubts, *pred.notes, *remarks])
