"""Backbones by name: the two fast ones, and those that are a `torch.nn.Module`."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING

from torch import nn

from ..core.errors import InputError, check_choice, check_name
from ..core.fingerprint import fingerprint
from ..core.randomness import seeded
from ..core.sparse import CPU

if TYPE_CHECKING:
    from .config import TrainConfig

Builder = Callable[[int, int, "TrainConfig"], nn.Module]
FAST = ("gcn", "gat")  # these compute only what the labelled nodes can see, and have no builder
BUILT_IN = (*FAST, "sage", "modern_gcn")


def _sage(features: int, classes: int, config: "TrainConfig") -> nn.Module:
    from .networks import Sage  # importing PyG's layers takes seconds

    return Sage(features, classes, config)


def _modern_gcn(features: int, classes: int, config: "TrainConfig") -> nn.Module:
    from .networks import ModernGCN

    return ModernGCN(features, classes, config)


BUILDERS: dict[str, Builder] = {"sage": _sage, "modern_gcn": _modern_gcn}


def register_backbone(name: str, build: Builder) -> None:
    """Make a model of your own a backbone, for `TrainConfig(name)`, `Study` and `gnncal sweep`.

    Training seeds the model, and leaves the global random state as it was. The embedding is the input of the model's
    last layer. Registering a name again replaces the model, and stored runs of another version of it are not reused.

    Args:
        name: a letter, then letters, digits and `_.+-`. The built-in backbones' names are taken.
        build: `build(features, classes, config)` gets the numbers of features F and classes K and the `TrainConfig`,
            and returns a new `torch.nn.Module`. That is called as `model(x, edge_index)`, with dense (N, F) features
            and (2, E) edges in both directions, and returns (N, K) logits or log-probabilities.

    >>> from torch_geometric.nn import GIN
    >>> gu.register_backbone("gin", lambda features, classes, config: GIN(features, config.hidden, 2, classes))
    >>> graph = gu.load_graph("synthetic")
    >>> gu.train(graph, gu.public_split(graph), gu.TrainConfig("gin", hidden=8, max_epochs=2)).embedding.shape
    torch.Size([2000, 8])
    """
    check_name("backbone", name, BUILT_IN)
    how = "build must be a function of (features, classes, config) that makes a new model"
    if isinstance(build, nn.Module) or not callable(build):
        raise InputError(f"{how}; got a {type(build).__name__}")
    try:
        inspect.signature(build).bind(1, 2, None)
    except TypeError as error:
        raise InputError(f"{how} ({error})") from None
    BUILDERS[name] = build


def check_backbone(name: object) -> None:
    check_choice("backbone", name, [*FAST, *BUILDERS])


@contextmanager
def _no_cached_sequential() -> Iterator[None]:
    """PyG caches the `forward` of a `Sequential` under a random name. With one seed, two models would share it."""

    def take_out() -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if "_Sequential_" in name}

    earlier = take_out()
    try:
        yield
    finally:
        take_out()
        sys.modules.update(earlier)


def built(config: "TrainConfig", features: int, classes: int) -> nn.Module:
    """A new model. A weight that outlived its run would carry the labels of one split into the next."""
    check_backbone(config.backbone)
    with _no_cached_sequential():
        model, another = (BUILDERS[config.backbone](features, classes, config) for _ in range(2))
    if not isinstance(model, nn.Module):
        raise InputError(f"backbone {config.backbone} must be built as a torch.nn.Module; got {type(model).__name__}")
    trained = {id(weight) for weight in model.parameters() if weight.requires_grad}
    if model is another or any(id(weight) in trained for weight in another.parameters()):
        raise InputError(
            f"backbone {config.backbone} has the same weights each time it is built, so one run would continue "
            "another. Make the model inside the function, or return copy.deepcopy(model)"
        )
    return model


def model_digest(config: "TrainConfig", features: int, classes: int) -> str | None:
    """A digest of a user's model before training: its layers, settings, weights and code. None for a built-in one."""
    if config.backbone in BUILT_IN:
        return None
    with seeded(0, CPU):
        return fingerprint(built(config, features, classes), BUILDERS[config.backbone])
