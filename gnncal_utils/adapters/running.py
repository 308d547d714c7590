"""Running a user's model once, so that the model and the data are left as they were."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import Linear, MessagePassing

from .call import Call
from .inputs import is_sparse

# Where PyG's layers keep the first graph that they saw, if made with cached=True.
CACHES = ("_cached_edge_index", "_cached_adj_t", "_cached_x", "_cached_h")
Pick = Callable[[str, Any], Any]  # `Inputs.layer_input`


@dataclass
class Pass:
    """One forward pass: its `output`, whether it drew random numbers, and what the watched layers saw.

    `hidden` holds the last matrix of each height, with a text that says what it is. The height that
    counts, the number of nodes, may be known only from the output.
    """

    output: Any = None
    random: bool = False
    hidden: dict[int, tuple[str, Tensor]] = field(default_factory=dict)


def filled_caches(model: nn.Module) -> list[tuple[nn.Module, str]]:
    return [(module, name) for module in model.modules() for name in CACHES if getattr(module, name, None) is not None]


@contextmanager
def _borrowed(model: nn.Module) -> Iterator[None]:
    """Evaluation mode. Afterwards each module has its own mode and caches back."""
    was_training = getattr(model, "training", False)
    plain = [(module, dict(vars(module))) for module in model.modules()]
    # TorchScript keeps its attributes outside Python, where `vars` does not see them.
    scripted = [
        (module, name, getattr(module, name))
        for module in model.modules()
        if isinstance(module, torch.jit.ScriptModule)
        for name in ("training", *CACHES)
        if hasattr(module, name)
    ]
    try:
        with suppress(NotImplementedError):  # an exported program has one fixed mode
            model.eval()
        yield
    finally:
        with suppress(NotImplementedError):
            model.train(was_training)  # a model's own `train` may do more than set the flag
        for module, attributes in plain:
            vars(module).clear()
            vars(module).update(attributes)
        for module, name, value in scripted:
            setattr(module, name, value)


def _layers(module: nn.Module, name: str = "") -> Iterator[tuple[str, nn.Module]]:
    """The outermost graph and linear layers that have weights, and handwritten layers with a weight matrix."""
    if isinstance(module, torch.jit.ScriptModule):  # it takes no hooks
        return
    if isinstance(module, MessagePassing | nn.Linear | Linear):
        if list(module.parameters()):
            yield name, module
        return
    inner = [layer for key, child in module.named_children() for layer in _layers(child, f"{name}.{key}".lstrip("."))]
    yield from inner
    if name and not inner and any(weight.ndim > 1 for weight in module.parameters(recurse=False)):
        yield name, module


def _copy_on(device: torch.device, value: Any) -> Any:
    """A copy that the model may write to."""
    if isinstance(value, Tensor | Data | HeteroData):
        moved = value.to(device) if isinstance(value, Tensor) else copy.copy(value).to(device)
        return moved if is_sparse(value) else moved.clone()
    if hasattr(value, "to") and not isinstance(value, nn.Module):
        return copy.copy(value).to(device)
    if isinstance(value, dict):
        value = copy.copy(value)
        value.update({key: _copy_on(device, part) for key, part in value.items() if isinstance(part, Tensor)})
    return value


def _matrix(value: Any) -> Tensor | None:
    """`value` with one row a node, if it can be a hidden layer. Dense graph layers add a batch of one."""
    if not isinstance(value, Tensor) or is_sparse(value) or not value.is_floating_point() or not value.numel():
        return None
    value = value[0] if value.ndim == 3 and len(value) == 1 else value
    return value.reshape(len(value), -1) if value.ndim else None


def _features_in(value: Any) -> list[Any]:
    """What a layer may get of this argument, unchanged."""
    if isinstance(value, HeteroData):
        return [store.get("x") for store in value.node_stores]
    return list(value.values()) if isinstance(value, Mapping) else [value, getattr(value, "x", None)]


def _watch(
    model: nn.Module, embedding: nn.Module | None, pick: Pick, given: list[Any], seen: Pass, hooks: ExitStack
) -> None:
    """Record the output of `embedding`, or else the input of each layer, unless that is one of the model's inputs."""
    inputs = [part for value in given for part in _features_in(value)]

    def keep(text: str, value: Any) -> None:
        if (matrix := _matrix(value)) is not None:
            seen.hidden[len(matrix)] = (text, matrix.clone())

    def before(name: str, _layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        values = [pick(name, value) for value in (*args, *kwargs.values())]
        matrices = [value for value in values if _matrix(value) is not None]
        # A dense adjacency may come before the hidden layer; it is square.
        matrices.sort(key=lambda value: value.ndim > 1 and value.shape[-1] == value.shape[-2])
        if matrices and matrices[0].ndim > 1 and not any(matrices[0] is value for value in inputs):
            keep(f"the input of {name}", matrices[0])

    def after(name: str, _layer: nn.Module, _args: Any, output: Any) -> None:
        keep(f"the output of {name}", pick("", output[0] if isinstance(output, tuple) and output else output))

    if embedding is None:
        for name, layer in _layers(model):
            hooks.enter_context(layer.register_forward_pre_hook(partial(before, name), with_kwargs=True))
    else:
        name = next((name for name, module in model.named_modules() if module is embedding), "") or "the model"
        hooks.enter_context(embedding.register_forward_hook(partial(after, name)))


def _random_state(device: torch.device) -> Tensor:
    states = [torch.get_rng_state()]
    if device.type == "cuda":
        states.append(torch.cuda.get_rng_state(device))
    return torch.cat(states)


def run(
    model: nn.Module,
    call: Call,
    pick: Pick,
    embedding: nn.Module | None = None,
    *,
    fresh: bool = False,
    redraw: bool = False,
) -> Pass:
    """One pass without gradients. `fresh` empties the layers' caches, and `redraw` gives other random numbers."""
    tensor = next(chain(model.parameters(), model.buffers()), None)
    device = torch.device("cpu") if tensor is None else tensor.device
    result = Pass()
    with ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.random.fork_rng(devices=[device] if device.type == "cuda" else []))
        stack.enter_context(torch.compiler.set_stance("force_eager"))  # hooks would make a compiled part compile again
        stack.enter_context(_borrowed(model))
        if fresh:
            for module, name in filled_caches(model):
                setattr(module, name, None)
        if redraw:
            torch.rand(100)
            torch.rand(100, device=device)
        values = {argument: _copy_on(device, argument.value) for argument in call}
        _watch(model, embedding, pick, list(values.values()), result, stack)
        before = _random_state(device)
        args = [value for argument, value in values.items() if not argument.by_name]
        result.output = model(*args, **{argument.name: value for argument, value in values.items() if argument.by_name})
        result.random = not torch.equal(before, _random_state(device))
    return result
