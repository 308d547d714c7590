"""`Predictions` from a user's own PyG-style model."""

import copy
import inspect
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import Linear, MessagePassing

from ..arrays import UNLABELLED, as_tensor
from ..errors import InputError, check_choice
from ..predictions import Predictions
from ..split import Split

SPLIT_NAMES = (("train",), ("val", "valid", "validation"), ("test",))


@contextmanager
def _borrowed(model: nn.Module) -> Iterator[None]:
    """Evaluation mode. Afterwards each module has its own mode and caches back."""
    before = [(module, dict(vars(module))) for module in model.modules()]
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            model.eval()
            yield
    finally:
        for module, attributes in before:
            vars(module).update(attributes)


def _arguments(model: nn.Module, data: Any) -> tuple[Any, ...]:
    """What `forward` asks for: the whole `Data`, or `x`, `edge_index` and any other required attribute."""
    parameters = list(inspect.signature(getattr(model, "_orig_mod", model).forward).parameters.values())
    names = [parameter.name for parameter in parameters]
    required = [
        p.name for p in parameters if p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    ]
    if len(required) == 1 and "edge_index" not in names:
        wanted = ["x"] if required[0] in ("x", "features") else []
    else:
        wanted = ["x", "edge_index", *required[2:]]
    for name in wanted:
        if getattr(data, name, None) is None:
            raise InputError(f"the model's forward needs {name}, which data lacks; pass its arguments as args=(...)")
    return tuple(getattr(data, name) for name in wanted) or (data,)


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    """The outermost graph and linear layers that have weights."""
    if not isinstance(module, MessagePassing | nn.Linear | Linear):
        yield from chain.from_iterable(map(_layers, module.children()))
    elif list(module.parameters()):
        yield module


def _run(
    model: nn.Module, data: Any, args: Sequence[Any], embedding: str | nn.Module | None
) -> tuple[Any, Tensor | None]:
    """The model's output, and the named module's output or else the input of its last layer."""
    seen: list[Tensor] = []
    features = getattr(data, "x", None)

    def keep(value: Any) -> None:
        value = value[0] if isinstance(value, tuple) and value else value
        by_node = isinstance(value, Tensor) and value.shape[:1] == (len(data.y),) and value.is_floating_point()
        if by_node and (embedding is not None or value is not features):
            seen[:] = [value.clone().reshape(len(value), -1)]

    with ExitStack() as hooks, _borrowed(model):
        if embedding is None:
            for layer in _layers(model):
                hooks.enter_context(
                    layer.register_forward_pre_hook(lambda _, a, k: keep(a or k.get("x")), with_kwargs=True)
                )
        else:
            modules = dict(model.named_modules())
            module = modules.get(embedding) if isinstance(embedding, str) else embedding
            if not isinstance(module, nn.Module):
                raise InputError(
                    f"embedding must be a module of the model or its name: {', '.join(filter(None, modules))}"
                )
            hooks.enter_context(module.register_forward_hook(lambda _module, _args, output: keep(output)))
        output = model(*args)
    if embedding is not None and not seen:
        raise InputError("the module named as embedding was not called, or does not give one row a node")
    return output, seen[0] if seen else None


def _split_of(data: Any) -> Split | None:
    parts = []
    for names in SPLIT_NAMES:
        keys = [f"{name}_{kind}" for name in names for kind in ("mask", "idx", "index")]
        parts.append(next((getattr(data, key) for key in keys if getattr(data, key, None) is not None), None))
    if any(isinstance(part, Tensor) and part.numel() != len(part) for part in parts):
        raise InputError("data holds several splits; say which one was used with split=public_split(data, index)")
    return Split(*parts, num_nodes=len(data.y)) if any(part is not None for part in parts) else None


def from_model(
    model: nn.Module,
    data: Any,
    *,
    embedding: str | nn.Module | None = None,
    split: Split | None = None,
    returns: str | None = None,
    args: Sequence[Any] | None = None,
    class_names: Sequence[str] | None = None,
) -> Predictions:
    """Run a trained model once, in evaluation mode, and leave it and `data` as they were.

    Args:
        model: takes `(x, edge_index)` or a `Data`; returns logits, log-probabilities, or one logit for two classes.
        data: has `y`, and masks or index lists such as `val_mask` or `valid_idx`.
        embedding: the module (or its name) whose output is the embedding. By default the embedding is the
            input of the last layer, or the logits when there is no hidden layer.
        split: in place of the one in `data`.
        returns: `logits` or `probs`. Needed only when the output looks like probabilities.
        args: the arguments of `forward`, for a model that takes others.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module; got {type(model).__name__}")
    if getattr(data, "y", None) is None:
        raise InputError("data has no labels y; pass a PyG Data, with -1 for unlabelled nodes")
    check_choice("returns", returns, (None, "logits", "probs"))
    device = next(chain(model.parameters(), model.buffers()), torch.empty(0)).device
    local = copy.copy(data).to(device) if hasattr(data, "to") else data
    output, hidden = _run(model, local, _arguments(model, local) if args is None else args, embedding)
    if not isinstance(output, Tensor):
        raise InputError(f"the model returned a {type(output).__name__}; wrap it so that it returns the logits alone")
    rows = output.reshape(len(output), -1)
    if (
        returns is None
        and rows.min() >= 0
        and rows.max() <= 1
        and (rows.shape[1] == 1 or (rows.sum(1) - 1).abs().max() < 0.01)
    ):
        raise InputError("the model's output looks like probabilities; say returns='probs', or returns='logits'")
    labels, scores = as_tensor("y", data.y), {returns or "logits": output}
    return Predictions(
        labels=labels.nan_to_num(UNLABELLED) if labels.is_floating_point() else labels,
        logits=scores.get("logits"),
        probs=scores.get("probs"),
        split=_split_of(data) if split is None else split,
        edge_index=getattr(data, "edge_index", None),
        embedding=output if hidden is None else hidden,
        features=getattr(data, "x", None),
        class_names=class_names,
    )
