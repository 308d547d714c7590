"""One forward pass of a user's model. It watches the layers, and leaves the model and the data as they were."""

import copy
import dis
import traceback
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import Linear, MessagePassing

from ..core.errors import InputError
from ..core.notes import listed
from .calls import Call, class_name
from .data import UserData, is_sparse
from .scores import same_scores

# Where PyG's layers keep the first graph that they saw, if made with cached=True.
CACHES = ("_cached_edge_index", "_cached_adj_t", "_cached_x", "_cached_h")
# The precision of each setting for float32 products. TF32 keeps as many digits as float16.
MATMUL_PRECISION = {"highest": torch.float32, "high": torch.float16, "medium": torch.bfloat16}
FEWEST_REPEATS = 3  # an attention layer may well transform the same input twice


class Hidden(NamedTuple):
    """A hidden layer's values, one row a node, and what they are."""

    values: Tensor
    source: str


@dataclass
class ForwardPass:
    """What one pass gave."""

    epsilon: float  # the relative rounding error of its coarsest arithmetic
    scores: Tensor = field(init=False)
    place: Any = None  # of the scores among several results
    random: bool = False  # whether it drew random numbers
    hidden: dict[int, Hidden] = field(default_factory=dict)  # the last hidden layer for each number of rows
    trace: list[tuple[str, str]] = field(default_factory=list)  # each layer that ran, with a summary of its result

    def agrees(self, other: "ForwardPass | None") -> bool:
        return other is not None and same_scores(self.scores, other.scores, self.epsilon)

    def repeats(self) -> int:
        """How often the model did the same work in a loop, as Monte Carlo dropout does once dropout is off."""
        runs = Counter(layer for layer, _ in self.trace)
        looped = [place for place, (layer, _) in enumerate(self.trace) if runs[layer] >= FEWEST_REPEATS]
        if not looped:
            return 1
        results = defaultdict(list)
        for layer, summary in self.trace[looped[0] : looped[-1] + 1]:
            results[layer].append(summary)
        return min(summaries.count(summaries[0]) for summaries in results.values())


def filled_caches(model: nn.Module) -> list[tuple[nn.Module, str]]:
    return [(module, name) for module in model.modules() for name in CACHES if getattr(module, name, None) is not None]


@contextmanager
def _evaluation_mode(model: nn.Module) -> Iterator[None]:
    """Afterwards each module has its own mode and caches back."""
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


def _random_state(device: torch.device) -> Tensor:
    on_gpu = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
    return torch.cat([torch.get_rng_state(), *on_gpu])


def _epsilon(tensor: Tensor) -> float:
    """The relative rounding error of arithmetic on `tensor`, under PyTorch's present settings."""
    device = tensor.device.type
    dtypes = [tensor.dtype, torch.float16] if device == "cuda" else [tensor.dtype]  # cuDNN uses TF32 by default
    try:
        dtypes.append(MATMUL_PRECISION[torch.get_float32_matmul_precision()])
    except RuntimeError:  # it has no answer once a backend's own `fp32_precision` is set
        dtypes.append(MATMUL_PRECISION["high"])
    if torch.is_autocast_enabled(device):
        dtypes.append(torch.get_autocast_dtype(device))
    return max(torch.finfo(dtype).eps for dtype in dtypes if dtype.is_floating_point)


def _layers(module: nn.Module, name: str = "") -> Iterator[tuple[str, nn.Module]]:
    """The outermost graph and linear layers, and handwritten layers with a weight matrix."""
    if isinstance(module, torch.jit.ScriptModule):  # it takes no hooks
        return
    if isinstance(module, MessagePassing | nn.Linear | Linear):
        yield name, module
        return
    inner = [layer for key, child in module.named_children() for layer in _layers(child, f"{name}.{key}".lstrip("."))]
    yield from inner
    weights_inside = any(list(layer.parameters()) for _, layer in inner)
    if name and not weights_inside and any(weight.ndim > 1 for weight in module.parameters(recurse=False)):
        yield name, module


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


@contextmanager
def _watching(
    model: nn.Module, embedding: nn.Module | None, data: UserData, arguments: list[Any], seen: ForwardPass
) -> Iterator[None]:
    """Fill `seen`. A hidden layer is the output of `embedding`, or else the input of a layer that has weights."""
    features = [part for value in arguments for part in _features_in(value)]

    def first_result(output: Any) -> Tensor | None:
        return _matrix(data.hidden_of_targets(output[0] if isinstance(output, tuple) and output else output))

    def keep(matrix: Tensor | None, source: str) -> None:
        if matrix is not None:
            seen.hidden[len(matrix)] = Hidden(matrix.clone(), source)

    def keep_input(name: str, _layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        values = [data.hidden_of_targets(value, name) for value in (*args, *kwargs.values())]
        matrices = [value for value in values if _matrix(value) is not None]
        # A dense adjacency may come before the hidden layer; it is square.
        matrices.sort(key=lambda value: value.ndim > 1 and value.shape[-1] == value.shape[-2])
        if matrices and matrices[0].ndim > 1 and not any(matrices[0] is value for value in features):
            keep(_matrix(matrices[0]), f"the input of {name}")

    def keep_output(name: str, _layer: nn.Module, _args: Any, output: Any) -> None:
        keep(first_result(output), f"the output of {name}")

    def trace(name: str, _layer: nn.Module, _args: Any, output: Any) -> None:
        if (matrix := first_result(output)) is not None:
            seen.epsilon = max(seen.epsilon, _epsilon(matrix))  # `forward` may turn autocast on
            # Either number alone may stay the same: spreading keeps the columns' sums, and normalising keeps the norm.
            sums, norm = matrix.float().sum(0).norm(), matrix.float().norm()
            seen.trace.append((name, f"{sums:.4g} {norm:.4g}"))  # on a GPU, the last digits vary

    with ExitStack() as hooks:
        for name, layer in _layers(model):
            hooks.enter_context(layer.register_forward_hook(partial(trace, name)))
            if embedding is None and list(layer.parameters()):
                hooks.enter_context(layer.register_forward_pre_hook(partial(keep_input, name), with_kwargs=True))
        if embedding is not None:
            name = next((name for name, module in model.named_modules() if module is embedding), "") or "the model"
            hooks.enter_context(embedding.register_forward_hook(partial(keep_output, name)))
        yield


def no_forward(module: nn.Module) -> InputError:
    inner = [name for name, child in module.named_children() if list(child.parameters())]
    return InputError(
        f"{class_name(module)} has no forward, so it cannot be called. Pass the inner network that gives the class "
        f"scores{f' (its parts are {listed(inner)})' if inner else ''}, or add a forward that returns them"
    )


def _refuse_missing_forward(error: Exception) -> None:
    """Raise if `error` is from a `forward` that never returns, such as that of `nn.Module` itself."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    module = next(iter(frame.f_locals.values()), None)  # its `self`
    if isinstance(module, nn.Module) and not any("RETURN" in step.opname for step in dis.Bytecode(frame.f_code)):
        forwards = (nn.Module.forward, type(module).forward)
        if frame.f_code in [getattr(forward, "__code__", None) for forward in forwards]:
            raise no_forward(module) from None


def run_once(
    model: nn.Module,
    call: Call,
    data: UserData,
    embedding: nn.Module | None,
    cached: bool = False,
    redraw: bool = False,
) -> tuple[Any, ForwardPass]:
    """The model's output, and what was seen. `cached` lets layers use caches; `redraw` gives other random numbers."""
    weight = next(chain(model.parameters(), model.buffers()), torch.empty(0))
    device = weight.device
    result = ForwardPass(_epsilon(weight))
    with (
        torch.no_grad(),
        torch.random.fork_rng(devices=[device] if device.type == "cuda" else []),
        torch.compiler.set_stance("force_eager"),  # hooks would make a compiled part compile again
        _evaluation_mode(model),
    ):
        if not cached:
            for module, name in filled_caches(model):
                setattr(module, name, None)
        if redraw:
            torch.rand(100)
            torch.rand(100, device=device)
        values = {argument: _copy_on(device, argument.value_in(data)) for argument in call}
        args = [value for argument, value in values.items() if not argument.by_name]
        kwargs = {argument.name: value for argument, value in values.items() if argument.by_name}
        before = _random_state(device)
        try:
            with _watching(model, embedding, data, list(values.values()), result):
                output = model(*args, **kwargs)
        except Exception as error:
            _refuse_missing_forward(error)
            raise
        result.random = not torch.equal(before, _random_state(device))
    return output, result
